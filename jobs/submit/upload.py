"""Packs a job: Duologue's code at the top, and the user's files in a folder that the job runs in.

So no file of the user's is on Python's path unasked, and a relative path means there what it means
here. Any other path gets a name that depends on its text alone, so every upload agrees on it.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from duologue.cluster.submission_code import code_files
from duologue.config.paths import RUN_FOLDER, WEIGHTS
from duologue.data.official import cache_folder
from duologue.errors import InputError
from duologue.jobs.submit.inputs import NamedPath, files_of
from duologue.paths import PACKAGE, is_relative, is_within
from duologue.store import manifest as run_json

# Before compression. Ray's dashboard takes no request over 100 MiB.
MAX_UPLOAD_BYTES = 100 * 10**6
INPUTS, MOVED, CACHE = "inputs", "uploaded", "sotopia-cache"


class Upload:
    """The files to upload with a job. The cluster sees the `shared` folders as they are here."""

    def __init__(self, out: str, shared: Sequence[str]) -> None:
        self._out, self._shared = out, [os.path.abspath(os.path.expanduser(one)) for one in shared]
        self._files: dict[str, Path] = {}
        # The size of what each of the user's paths brings.
        self.sizes: dict[str, int] = {}
        self.moved: dict[str, str] = {}

    def is_output(self, path: str) -> bool:
        return is_within(path, self._out)

    def is_on_cluster(self, named: NamedPath) -> bool:
        path = named.path
        if path in named.kind.built_in or is_relative(path):
            return False
        here = _local(path)
        return (
            named.kind.files is None
            or "://" in path.removeprefix("file://")
            or self.is_output(path)
            or any(is_within(str(here), folder) for folder in self._shared)
            or not os.path.exists(here)
        )

    def add(self, named: NamedPath) -> None:
        key, path, kind = named
        if path == "sotopia" and path in kind.built_in:
            self._add_official()
        if path in kind.built_in or self.is_on_cluster(named):
            return
        here = _local(path)
        if kind is RUN_FOLDER or (kind is WEIGHTS and os.path.exists(here)):
            raise InputError(
                f"{key}: '{path}' is relative, and a {kind.noun} is not uploaded. Give its "
                "absolute path on the cluster, after copying it there if need be."
            )
        if not (listed := files_of(kind)):
            return
        if not (files := [one for one in listed(here) if os.path.isfile(one)]):
            raise InputError(f"{key}: there is no {kind.noun} at {here.absolute()}. Correct it.")
        there = PurePath(path)
        if not is_relative(path) or os.pardir in there.parts or "://" in path:
            steps = PurePath(path.removeprefix("file://").lstrip("/")).parts
            there = PurePath(MOVED, *("_up" if step == os.pardir else step for step in steps))
            self.moved[path] = there.as_posix()
        names = (os.path.join(INPUTS, there, os.path.relpath(one, here)) for one in files)
        self._take(path, zip(names, files, strict=True))

    def add_module(self, name: str, file: Path) -> None:
        self._take(name, [(f"{INPUTS}/{name}", file)])

    def include(self, path: Path) -> None:
        """Beside the code too, which is where the actors run, and first on Python's path."""
        if path.is_absolute() or os.pardir in path.parts or not path.parts or not path.exists():
            raise InputError(f"--include: '{path}' should be a file or folder within this folder.")
        if path.parts[0].removesuffix(".py") in (PACKAGE.name, INPUTS, CACHE):
            raise InputError(f"--include: Duologue needs the name {path.parts[0]}. Rename yours.")
        files = [
            one
            for one in ([path] if path.is_file() else path.rglob("*"))
            if one.is_file()
            and not any(
                step.startswith((".", "__pycache__")) for step in one.relative_to(path).parts
            )
        ]
        if runs := [one.parent for one in files if one.name == run_json.FILE]:
            raise InputError(f"--include: {runs[0]} is a run folder. Name only the files needed.")
        self._take(str(path), [(f"{top}/{one}", one) for top in (".", INPUTS) for one in files])

    def _add_official(self) -> None:
        """The copy here, so that the cluster needs no download."""
        folder = cache_folder()
        there = PurePath(CACHE, *folder.parts[-2:])
        if files := [one for one in folder.glob("*") if one.is_file()]:
            self._take("SOTOPIA's tasks", [(str(there / one.name), one) for one in files])

    def _take(self, label: str, files: Iterable[tuple[str, Path]]) -> None:
        own = {os.path.normpath(name): file for name, file in files}
        self._files |= own
        self.sizes[label] = sum(file.stat().st_size for file in own.values())

    def write(self, target: Path, stem: str, config: dict[str, Any], command: str) -> str:
        """Gives the command line that gives the config in it to `duologue COMMAND`."""
        name = f"{stem}.submitted.json"
        made = code_files() | {f"{INPUTS}/{name}": json.dumps(config, indent=2).encode()}
        size = sum(map(len, made.values())) + sum(f.stat().st_size for f in self._files.values())
        if size > MAX_UPLOAD_BYTES:
            largest = max(self.sizes, key=self.sizes.__getitem__, default="Duologue's code")
            raise InputError(
                f"The upload would be {size / 1e6:,.0f} MB, and the limit is "
                f"{MAX_UPLOAD_BYTES / 1e6:,.0f} MB. The largest part is {largest}. Put it on the "
                "cluster's disk or in an object store, and give that path. If the cluster sees "
                "this path already, write it as an absolute one and name its folder in --shared."
            )
        with ZipFile(target, "w") as archive:
            for member in sorted({*made, *self._files}):
                # With no time on it, the same job is the same package, which Ray keeps once.
                entry = ZipInfo(member)
                entry.external_attr = 0o644 << 16
                data = made[member] if member in made else _read(self._files[member])
                archive.writestr(entry, data, ZIP_DEFLATED)
        has_cache = any(is_within(member, CACHE) for member in self._files)
        cache = f"DUOLOGUE_CACHE=../{CACHE} " if has_cache else ""
        return f"cd {INPUTS} && {cache}python -P -m duologue {command} {shlex.quote(name)}"


def with_texts(data: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """A config's plain data, with each text changed. `change` takes its key too."""
    if isinstance(data, dict):
        return {name: with_texts(item, change, str(name)) for name, item in data.items()}
    if isinstance(data, list):
        return [with_texts(item, change, key) for item in data]
    return change(key, data) if isinstance(data, str) else data


def safe_stem(config: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", PurePath(config).stem).strip("-")[:40] or "job"


def _local(path: str) -> Path:
    return Path(os.path.expanduser(path.removeprefix("file://")))


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}).") from None
