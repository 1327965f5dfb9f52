r"""A config is a YAML or JSON file, or the name of a preset.

An unknown or repeated key is an error. The file is read first, and then each `key=value` override
in order. An override's value is YAML, and replaces the whole key. List items go by number, as in
`judge.1.temperature=0`. Last, OmegaConf resolves references, as in `out: runs/seed-${seed}`. Write
`\${` for the text `${`.

Paths are relative to the working directory. Names and sizes have
[limits](files.md#formats-and-limits).
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from duologue import registry
from duologue.config.grid import expand
from duologue.config.overrides import overridden, plain
from duologue.config.pipeline import Pipeline, overlay, stages_by_name
from duologue.config.rounds import with_rounds
from duologue.config.schema import Config
from duologue.errors import DuologueError, InputError, suggest
from duologue.files import read_document, same_name, user_path
from duologue.live_classes import with_names_for_classes
from duologue.paths import PACKAGE

ConfigSource = str | PathLike[str] | Mapping[str, Any]
PRESETS = PACKAGE / "configs"
MAX_EXTENSIONS = 8
# Elsewhere this would name one odd folder. In double quotes, the \n of runs\new is a line break.
_WINDOWS_PATH = re.compile(r"^[A-Za-z]:/(?!/)|\\(?!\$\{)|[\a\b\f\n\r\t\v](?=\S)")


def preset_names() -> list[str]:
    paths = PRESETS.rglob("*.yaml")
    return sorted(path.relative_to(PRESETS).with_suffix("").as_posix() for path in paths)


def config_origin(source: ConfigSource) -> str:
    """What messages call this config."""
    return "config" if isinstance(source, Mapping) else fspath(source)


@contextmanager
def naming(prefix: str, kind: type[DuologueError] = InputError) -> Iterator[None]:
    """Puts `prefix`, which says where in a config the cause lies, before an error's message."""
    try:
        yield
    except kind as error:
        raise kind(f"{prefix}{error}") from None


def load_config(
    source: ConfigSource, overrides: Sequence[str] = (), default_out: str | None = None
) -> Config:
    loaded = load(source, overrides, default_out)
    if isinstance(loaded, Pipeline):
        raise InputError(
            f"{config_origin(source)}: Should be one job here, with no stages or grid."
        )
    return loaded


def load(
    source: ConfigSource, overrides: Sequence[str] = (), default_out: str | None = None
) -> Config | Pipeline:
    origin = config_origin(source)
    data = read_extended(source)
    if "stages" in data:
        data["stages"] = stages_by_name(data["stages"], origin)
    data = overridden(data, overrides, origin)
    if os.sep == "/" and isinstance(data.get("out"), str) and _WINDOWS_PATH.search(data["out"]):
        raise InputError(f"{origin}: out: Is a Windows path. Write it with / and no drive letter.")
    if data.get("out") is None:
        if registry.kind_named(data.get("job"), origin).works_in_place and not data.get("source"):
            raise InputError(
                f"{origin}: out: Missing. Name the run folder that holds the episodes."
            )
        data["out"] = default_out or _new_folder(Path(origin).stem)
    label = f"{origin} (with overrides)" if overrides else origin
    return expand(with_rounds(data, label), overrides, label)


def read_extended(
    source: ConfigSource, folder: Path = Path(), extensions_left: int = MAX_EXTENSIONS
) -> dict[str, Any]:
    """A config's keys, over those of the config that it `extends`."""
    origin = config_origin(source)
    if isinstance(source, Mapping):
        data = with_names_for_classes(plain(source))
    else:
        path = _find(origin, folder)
        data, folder = read_document(path, config_key=""), path.parent
    if not isinstance(data, dict):
        raise InputError(f"{origin}: should be a mapping of keys such as models and policies.")
    if (base := data.pop("extends", None)) is None:
        return data
    if not isinstance(base, str):
        raise InputError(f"{origin}: extends: Should be the name of one file or preset.")
    if not extensions_left:
        raise InputError(f"{origin}: more than {MAX_EXTENSIONS} files deep. Is there a circle?")
    with naming(f"{origin}: extends: "):
        return overlay(read_extended(base, folder, extensions_left - 1), data)


def _find(name: str, folder: Path) -> Path:
    path = folder / user_path(name)
    if name in preset_names() and not os.path.isfile(path):
        return PRESETS / f"{name}.yaml"
    if not os.path.exists(path):
        advice = same_name(path).lstrip() or suggest(name, preset_names())
        raise InputError(f"{name}: no such file or preset. {advice}")
    return path


def _new_folder(name: str) -> str:
    stem = f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}"
    folder, copy = stem, 1
    while Path(folder).exists():
        copy += 1
        folder = f"{stem}-{copy}"
    return folder


def as_override_texts(overrides: Sequence[str] | Mapping[str, Any]) -> Sequence[str]:
    """From `key=value` texts, or a mapping from dotted keys to values."""
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else overrides
    values = with_names_for_classes(plain(overrides)).items()
    try:
        return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values]
    except TypeError as error:
        raise InputError(f"overrides: {error}. Give plain values or classes.") from None
