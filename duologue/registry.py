"""The one list of methods. No other code names or imports a method's package.

Each package has a module `method` that holds `METHOD`, and may have a folder `templates`.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from duologue.errors import InputError, suggest

if TYPE_CHECKING:
    from duologue.kinds.base import JobKind
    from duologue.kinds.extension import Method
    from duologue.store.manifest import Manifest

PACKAGES = (
    "duologue.kinds",
    "duologue.methods.also",
    "duologue.methods.labels",
    "duologue.methods.toma",
    "duologue.methods.omega",
    "duologue.jobs.train",
)


@cache
def methods() -> list[Method]:
    return [import_module(f"{package}.method").METHOD for package in PACKAGES]


def folders() -> list[Path]:
    return [Path(str(files(package))) for package in PACKAGES]


def built_in_kinds() -> dict[str, type[JobKind]]:
    return {kind.name: kind for method in methods() for kind in method.kinds}


def kind_named(job: object, origin: str) -> type[JobKind]:
    """The kind of job that a config's `job` names: a built-in one, or `module:Class`."""
    name, kinds = "episodes" if job is None else str(job).strip(), built_in_kinds()
    if name in kinds:
        return kinds[name]
    if ":" in name:
        return import_module("duologue.kinds.user_kind").load_kind(name, f"{origin}: job")
    raise InputError(
        f"{origin}: job: Unknown kind of job '{name}'. {suggest(name, kinds)} "
        "Give your own as module:Class."
    )


def kind_of(manifest: Manifest) -> type[JobKind]:
    """The kind that reads this run. A user's run is read by the base class, without their code."""
    return built_in_kinds().get(manifest.fingerprint.job) or (
        import_module("duologue.kinds.base").JobKind
    )


def provider_of(key: str) -> Method:
    """The method that provides this key of a policy: `controller` or `search`."""
    for method in methods():
        if method.policy_key == key:
            return method
    raise InputError(f"No method in duologue/registry.py provides a policy's {key}.")
