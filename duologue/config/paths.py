"""Marks for the config fields that name files, so that `duologue submit` finds them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PathKind:
    """`files` gives what a job reads at such a path. Without it, the path is not uploaded."""

    noun: str
    files: Callable[[Path], list[Path]] | None = lambda path: [path]
    built_in: tuple[str, ...] = ()


FILE = PathKind("file")
TASK_SOURCE = PathKind("task source", built_in=("bundled", "sotopia"))
RUN_FOLDER = PathKind("run folder", None)
WEIGHTS = PathKind("model folder", None)
