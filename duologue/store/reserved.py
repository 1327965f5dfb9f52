"""Refuses output paths that would corrupt a run's tables or block a pipeline's stage."""

from duologue.errors import InputError
from duologue.store import journal, manifest, pipeline
from duologue.store.folder import Folder, parent_of
from duologue.store.tables import unit_tables


def refuse_reserved(folder: Folder, option: str) -> None:
    """Refuses whatever lies below such a place too."""
    while "/" in folder.root.lstrip("/"):
        parent, name = parent_of(folder)
        is_of_a_run = name in reserved_names() and parent.exists(manifest.FILE)
        if is_of_a_run or (name in pipeline.stages_if_ours(parent) and not _has_started(folder)):
            raise InputError(f"{option}: {folder.label} is a job's own folder. Name another place.")
        folder = parent


def _has_started(stage: Folder) -> bool:
    return stage.exists(manifest.FILE) or stage.exists(pipeline.FILE)


def reserved_names() -> set[str]:
    """The folders that a run may hold its tables and its journal in."""
    return {"tasks", *unit_tables(), journal.DIRECTORY}
