"""Duologue's own code as it travels to a cluster, and what it needs to find there.

This module runs before those needs are checked, so it imports only what Ray itself requires.
"""

import os
import tomllib
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from duologue.paths import PACKAGE

# Ray gives a submitted job's driver its runtime_env in this variable.
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


class Release(NamedTuple):
    """Duologue's version and its dependencies."""

    version: str
    # As a wheel lists them, with a marker on those of an extra.
    requires: list[str]

    def requirements(self, extra: str = "") -> list[Requirement]:
        wanted = []
        for one in map(Requirement, self.requires):
            if not one.marker or one.marker.evaluate({"extra": extra}):
                one.marker = None
                wanted.append(one)
        return wanted


def this_release() -> Release:
    """A checkout's own pyproject.toml comes first: it may be newer than what is installed."""
    settings = PACKAGE.parent / "pyproject.toml"
    project = tomllib.loads(settings.read_text("utf-8")).get("project") if settings.exists() else {}
    if not project or project.get("name") != "duologue":
        return Release(metadata.version("duologue"), metadata.requires("duologue") or [])
    extras = [
        f'{one}; extra == "{extra}"'
        for extra, some in project["optional-dependencies"].items()
        for one in some
    ]
    return Release(project["version"], [*project["dependencies"], *extras])


def code_files() -> dict[str, bytes]:
    """Duologue's files by their names in an upload, with metadata for run.json's version."""
    # In a checkout, some of the package's folders are links.
    walked = os.walk(PACKAGE, followlinks=True)
    files = {
        path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes()
        for path in (Path(folder, name) for folder, _, names in walked for name in names)
        if "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    version, requires = this_release()
    lines = ["Metadata-Version: 2.1", "Name: duologue", f"Version: {version}"]
    lines += [f"Requires-Dist: {one}" for one in requires]
    return files | {f"duologue-{version}.dist-info/METADATA": "\n".join([*lines, ""]).encode()}


def unmet(requirements: Iterable[Requirement]) -> Iterator[str]:
    for one in requirements:
        try:
            found = metadata.version(one.name)
        except metadata.PackageNotFoundError:
            yield str(one)
        else:
            if not one.specifier.contains(found, prereleases=True):
                yield f"{one} (it has {found})"


def is_submitted() -> bool:
    return JOB_VARIABLE in os.environ
