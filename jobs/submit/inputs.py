"""Finds the files that a config names, and of a folder only those that the job reads."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from duologue.config.controllers import TransferConfig
from duologue.config.labels import LabelConfig
from duologue.config.lookahead import ExportConfig, LookaheadConfig
from duologue.config.models import LocalModel, VllmModel
from duologue.config.omega import ScenariosConfig
from duologue.config.policies import AdapterConfig
from duologue.config.schema import JOB_SECTIONS, Config
from duologue.config.services import LocalEmbedder
from duologue.config.tasks import SPLITS, TasksConfig
from duologue.config.training import TrainConfig
from duologue.data import dataset
from duologue.data.catalog import FILE_STEMS
from duologue.data.containers.kinds import CLASS_KINDS
from duologue.jobs.label.job import EDITABLE
from duologue.methods import adapter
from duologue.methods.also.strategies import POOLS


class Kind(NamedTuple):
    """`files` gives what is read of a path. Without it, the path must be on the cluster."""

    noun: str
    files: Callable[[Path], list[Path]] | None
    built_in: tuple[str, ...] = ()


class Named(NamedTuple):
    key: str
    path: str
    kind: Kind


def _task_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    stems = {stem for some in FILE_STEMS.values() for stem in some}
    listed = [one for one in path.iterdir() if one.stem.lower() in stems]
    return listed + [one for name in CLASS_KINDS for one in (path / name).glob("*.json")]


def _adapter_files(path: Path) -> list[Path]:
    folder = path if (path / adapter.CONFIG).exists() else path / adapter.DIRECTORY
    return [folder / name for name in (adapter.CONFIG, adapter.WEIGHTS, adapter.RECORD)]


def _training_files(path: Path) -> list[Path]:
    found = [path / name for name in dataset.DEFAULT_NAMES if (path / name).exists()]
    data = found[0] if found else path
    return [data, Path(f"{data}{dataset.SUFFIX}")]


FILE = Kind("file", lambda path: [path])
TASKS = Kind("task source", _task_files, ("bundled", "sotopia"))
POOL = Kind("strategy pool", FILE.files, tuple(POOLS))
RUN = Kind("run folder", None)
WEIGHTS = Kind("model folder", None)
_KINDS: dict[tuple[type, str], Kind] = {
    (TasksConfig, "source"): TASKS,
    (TasksConfig, "split"): Kind("split file", FILE.files, SPLITS),
    (Config, "prompts"): Kind("folder of templates", lambda path: list(path.rglob("*.j2"))),
    (BaseModel, "strategies"): POOL,
    (AdapterConfig, "path"): Kind("adapter", _adapter_files),
    (TransferConfig, "path"): FILE,
    (ScenariosConfig, "topics"): FILE,
    (ScenariosConfig, "characters"): TASKS,
    (TrainConfig, "data"): Kind("training data", _training_files),
    (LabelConfig, "reuse"): Kind("folder of labels", lambda path: [path / one for one in EDITABLE]),
    (Config, "source"): RUN,
    (LookaheadConfig, "source"): RUN,
    (ExportConfig, "source"): RUN,
    (LabelConfig, "source"): RUN,
    (LocalModel, "model"): WEIGHTS,
    (VllmModel, "model"): WEIGHTS,
    (LocalEmbedder, "model"): WEIGHTS,
}


def named_paths(config: Config) -> Iterator[Named]:
    """Built-in names and the ids of models are among them."""
    for key, section, field, value in _fields(config):
        kinds = (v for (owner, k), v in _KINDS.items() if k == field and isinstance(section, owner))
        is_a_list_of_topics = field == "topics" and not isinstance(value, str)
        if (kind := next(kinds, None)) and value and not is_a_list_of_topics:
            for path in [value] if isinstance(value, str) else value:
                yield Named(key, path, kind)


def plugin_modules(config: Config) -> dict[str, Path]:
    """The file of each `module:Class` in any section, by the name that it is looked for under."""
    found = {}
    for _, _, field, value in _fields(config):
        named = isinstance(value, str) and re.fullmatch(r"(\w+(?:\.\w+)*):\w+", value)
        if named and field != "model":
            stem = named[1].replace(".", "/")
            places = (
                (name, Path(place, name))
                for place in (os.curdir, *sys.path)
                for name in (f"{stem}/__init__.py", f"{stem}.py")
            )
            if first := next((one for one in places if os.path.isfile(one[1])), None):
                found[first[0]] = first[1]
    return found


def _fields(value: Any, key: str = "") -> Iterator[tuple[str, BaseModel, str, Any]]:
    """Each field's key, section, name and value, but for the sections of other kinds of job."""
    if isinstance(value, BaseModel):
        for field in type(value).model_fields:
            if not (isinstance(value, Config) and field in JOB_SECTIONS and field != value.job):
                place = f"{key}.{field}".lstrip(".")
                yield place, value, field, getattr(value, field)
                yield from _fields(getattr(value, field), place)
    elif isinstance(value, dict | tuple | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(item, f"{key}.{name}")
