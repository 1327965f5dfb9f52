"""A runner's share of the writing: its journal, and the parts of its commits."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from duologue.actors.handles import LocalActor
from duologue.actors.sizes import report_interval_s
from duologue.actors.writer import Storage, Writer
from duologue.core.scope import Entry
from duologue.core.units import Result
from duologue.store.folder import Changes
from duologue.store.journal import JournalShard
from duologue.store.parts import Commit, encode_commit

# The journal files of all runners in one folder, and the bounds on one runner's.
JOURNAL_FILES = 256
MIN_SEGMENTS, MAX_SEGMENTS = 4, 32


class Shard:
    """Encodes a runner's files, and has them written by its own `Writer` or by a writer actor."""

    def __init__(self, name: str, storage: Storage, num_runners: int) -> None:
        self.writer: Any = LocalActor(Writer(storage))
        self._schemas = storage.schemas
        max_segments = min(MAX_SEGMENTS, max(MIN_SEGMENTS, JOURNAL_FILES // num_runners))
        self._journals: dict[int, JournalShard] = defaultdict(
            partial(JournalShard, name, max_segments)
        )
        self._journal_lock = asyncio.Lock()
        self._journalling = asyncio.ensure_future(self._journal(report_interval_s(num_runners)))

    def journal_of(self, cell: int) -> Callable[[Entry], None]:
        return self._journals[cell].add

    def check(self) -> None:
        """Raises if the journal could not be written."""
        if self._journalling.done():
            self._journalling.result()

    async def commit(self, cell: int, commit: Commit, results: Sequence[Result]) -> list[str]:
        """Gives the tables that got a part."""
        # A unit that was listed twice is stored once.
        by_id = {result.unit_id: result for result in results}
        files = await asyncio.to_thread(
            encode_commit, commit, [*by_id.values()], self._schemas[cell]
        )
        await self.writer.apply.remote({cell: Changes(files)})
        for id in by_id:
            self._journals[cell].release(id)
        return [name.partition("/")[0] for name in files]

    async def checkpoint(self) -> None:
        await self._write(JournalShard.checkpoint)

    async def _journal(self, interval_s: float) -> None:
        while True:
            await asyncio.sleep(interval_s)
            await self._write(JournalShard.flush)

    async def _write(self, changes_of: Callable[[JournalShard], Changes | None]) -> None:
        async with self._journal_lock:
            every = {cell: changes_of(journal) for cell, journal in self._journals.items()}
            if changes := {cell: own for cell, own in every.items() if own}:
                await self.writer.apply.remote(changes)
