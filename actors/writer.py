"""The writer actor: the one process that adds to a run's tables and journal."""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from duologue.core.decisions import Decision
from duologue.core.units import Result
from duologue.store.folder import Folder
from duologue.store.journal import Batch, JournalWriter, read_journal
from duologue.store.manifest import FILE, read_manifest
from duologue.store.parts import PartWriter
from duologue.store.tables import unit_tables

# A unit's last calls can reach the journal a little after its commit.
NUM_COMMITS_REMEMBERED = 3
# How the variables begin that pyarrow's S3, Google Cloud Storage and Azure clients read.
OBJECT_STORE_VARIABLES = ("AWS_", "GOOGLE_", "CLOUD_STORAGE_", "AZURE_")


class Writer:
    """Returns from a call only when its data is stored, so a restart loses nothing.

    Callers send a batch again if the writer dies with it, and a batch stored twice does no harm.
    A job has a folder for each cell of its grid, and a cell goes by its place in `addresses`.

    `keys` are the driver's object-store variables, since on an attached cluster a worker has its
    node's. They are an argument because Ray logs and lists a runtime_env, and not arguments.
    """

    def __init__(
        self,
        addresses: Sequence[str],
        schemas: Mapping[str, pa.Schema],
        keys: Mapping[str, str] | None = None,
    ) -> None:
        if keys is not None:
            # Or the node's session token or profile would be mixed with the driver's key.
            for name in object_store_variables():
                del os.environ[name]
            os.environ.update(keys)
        self._cells = [_FolderWriter(Folder(one, must_exist=True), schemas) for one in addresses]

    async def journal(self, batches: Mapping[int, Batch]) -> None:
        await asyncio.gather(*(self._cells[cell].journal(one) for cell, one in batches.items()))

    async def commit(self, results: Mapping[int, Sequence[Result]]) -> None:
        await asyncio.gather(*(self._cells[cell].commit(some) for cell, some in results.items()))

    async def decisions(self, cell: int, ending: str) -> list[str]:
        """The JSON of each stored or journalled decision whose place ends so, oldest first."""
        return await asyncio.to_thread(self._cells[cell].decisions, ending)


def object_store_variables() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k.startswith(OBJECT_STORE_VARIABLES)}


class _FolderWriter:
    def __init__(self, folder: Folder, schemas: Mapping[str, pa.Schema]) -> None:
        self._folder, self._own_schemas = folder, schemas
        self._parts = PartWriter(folder)
        self._journal = JournalWriter(folder)
        self._journal_lock = asyncio.Lock()
        self._unwritten: list[Batch] = []
        self._recent_commits: deque[set[str]] = deque(maxlen=NUM_COMMITS_REMEMBERED)

    @cached_property
    def _schemas(self) -> Mapping[str, pa.Schema]:
        """Read at the first commit, when the job has written run.json."""
        has_fractions = self._folder.exists(FILE) and read_manifest(self._folder).has_fractions
        return {**self._own_schemas, **(unit_tables(True) if has_fractions else {})}

    async def journal(self, batch: Batch) -> None:
        """Batches that arrive during a write go into the next segment together."""
        self._unwritten.append(batch)
        async with self._journal_lock:
            if batches := self._unwritten[:]:
                await asyncio.to_thread(self._journal.append, batches)
                del self._unwritten[: len(batches)]

    async def commit(self, results: Sequence[Result]) -> None:
        await asyncio.to_thread(self._write_parts, results)
        self._recent_commits.append({result.unit_id for result in results})
        async with self._journal_lock:
            await asyncio.to_thread(self._journal.release, set().union(*self._recent_commits))

    def decisions(self, ending: str) -> list[str]:
        from duologue.store.snapshot import Snapshot

        # In this order, so that a unit which is committed meanwhile is in one of the two.
        journalled, stored = read_journal(self._folder, bool), Snapshot(self._folder)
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

    def _write_parts(self, results: Sequence[Result]) -> None:
        rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for result in results:
            for table, unit_rows in result.rows().items():
                rows[table] += unit_rows
        self._parts.commit(
            {table: [pa.Table.from_pylist(rows[table], self._schemas[table])] for table in rows},
            self._schemas.__getitem__,
        )
