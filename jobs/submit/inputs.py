"""Finds the files that a config names, and of a folder only those that the job reads."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from duologue.config.paths import RUN_FOLDER, TASK_SOURCE, PathKind
from duologue.config.schema import Config
from duologue.data.catalog import FILE_STEMS
from duologue.data.containers.kinds import CLASS_KINDS
from duologue.data.game_tasks import record_files


class NamedPath(NamedTuple):
    """A path that a config gives under `key`."""

    key: str
    path: str
    kind: PathKind


def _task_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    stems = {stem for some in FILE_STEMS.values() for stem in some}
    listed = [one for one in path.iterdir() if one.stem.lower() in stems]
    listed = listed or record_files(path)  # A game's.
    return listed + [one for name in CLASS_KINDS for one in (path / name).glob("*.json")]


def files_of(kind: PathKind) -> Callable[[Path], list[Path]] | None:
    return _task_files if kind is TASK_SOURCE else kind.files


def named_paths(config: Config) -> Iterator[NamedPath]:
    """Every path that a config gives. Built-in names and the ids of models are among them."""
    for key, field, value in _fields(config):
        for kind in (one for one in field.metadata if isinstance(one, PathKind)):
            # Where a list may stand in a file's place, it holds values and not paths.
            paths = [value] if isinstance(value, str) else value if kind is RUN_FOLDER else ()
            yield from (NamedPath(key, path, kind) for path in paths or ())


def plugin_modules(config: Config) -> dict[str, Path]:
    """The file of each `module:Class` in any section, by the name that it is looked for under."""
    found = {}
    for key, _, value in _fields(config):
        named = isinstance(value, str) and re.fullmatch(r"(\w+(?:\.\w+)*):\w+", value)
        if named and not key.endswith(".model"):
            stem = named[1].replace(".", "/")
            places = (
                (name, Path(place, name))
                for place in (os.curdir, *sys.path)
                for name in (f"{stem}/__init__.py", f"{stem}.py")
            )
            if first := next((one for one in places if os.path.isfile(one[1])), None):
                found[first[0]] = first[1]
    return found


def _fields(config: Config) -> Iterator[tuple[str, FieldInfo, Any]]:
    for key, section in config.sections():
        for name, field in type(section).model_fields.items():
            yield f"{key}.{name}".lstrip("."), field, getattr(section, name)
