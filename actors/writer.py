"""Writes finished files to a job's run folders.

A runner that can write to the folders has a `Writer` of its own. The others send their files to a
writer actor on the driver's node.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from duologue.core.decisions import Decision
from duologue.errors import DuologueError
from duologue.store.folder import Changes, Folder
from duologue.store.journal import read_journal
from duologue.store.live_compaction import Merge

# How the variables begin that pyarrow's S3, Google Cloud Storage and Azure clients read.
OBJECT_STORE_VARIABLES = ("AWS_", "GOOGLE_", "CLOUD_STORAGE_", "AZURE_")
# Holds the job's id, so that another folder at the same path is not taken for the driver's.
WRITE_CHECK = ".write-check"


class Storage(NamedTuple):
    """The folder of each of a job's cells, and the schemas of its tables.

    `keys` are the driver's object-store variables, since on an attached cluster a worker has its
    node's. They are an argument because Ray logs and lists a runtime_env, and not arguments.
    """

    addresses: Sequence[str]
    schemas: Sequence[Mapping[str, pa.Schema]]
    keys: Mapping[str, str] | None = None


class Writer:
    """Holds no state, and returns from a call only when it is done, so a restart loses nothing."""

    def __init__(self, storage: Storage) -> None:
        if storage.keys is not None:
            # Or the node's session token or profile would be mixed with the driver's key.
            for name in object_store_variables():
                del os.environ[name]
            os.environ.update(storage.keys)
        self._schemas = storage.schemas
        self._folder = cache(lambda cell: Folder(storage.addresses[cell], must_exist=True))

    def can_write(self, job: str) -> bool:
        try:
            if is_the_drivers := self._folder(0).read(WRITE_CHECK) == job.encode():
                self._folder(0).write(WRITE_CHECK, job.encode())
        except (DuologueError, OSError):
            return False
        return is_the_drivers

    async def apply(self, changes: Mapping[int, Changes]) -> None:
        await asyncio.gather(
            *(asyncio.to_thread(self._folder(cell).apply, own) for cell, own in changes.items())
        )

    async def merge(self, cell: int, merge: Merge) -> None:
        await asyncio.to_thread(merge.write, self._folder(cell), self._schemas[cell])

    async def decisions(self, cell: int, ending: str) -> list[str]:
        """The JSON of each stored or journalled decision whose place ends so, stored ones first."""
        return await asyncio.to_thread(_decisions, self._folder(cell), ending)


def object_store_variables() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k.startswith(OBJECT_STORE_VARIABLES)}


def _decisions(folder: Folder, ending: str) -> list[str]:
    from duologue.store.run import read_consistently  # Runners need not load polars.
    from duologue.store.snapshot import Snapshot

    # Before the tables, so that a unit which is committed meanwhile is in one of the two.
    journalled = read_journal(folder, bool)

    def read(stored: Snapshot) -> list[str]:
        rows = (
            piece.filter(pc.ends_with(piece["place"], ending))
            for piece in stored.pieces("decisions")
        )
        return [value for piece in rows for value in piece["value"].to_pylist()] + [
            entry.value
            for unit_id in journalled.keys() - stored.done
            for entry in journalled[unit_id]
            if isinstance(entry, Decision) and entry.place.endswith(ending)
        ]

    return read_consistently(folder, read)
