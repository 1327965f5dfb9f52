"""Tells the runners when to commit the results that they hold, and which commits to merge."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from duologue.actors.messages import Committed
from duologue.jobs.running.background import TaskSet
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.runner_pool import RunnerClient, RunnerPool
from duologue.serving.channel import ActorLost
from duologue.store.live_compaction import Merge

# For the whole job: each of several runners waits that many times as long, up to the maximum.
# Until its commit, a finished unit is safe in the journal.
COMMIT_INTERVAL_S, MAX_COMMIT_INTERVAL_S = 3.0, 30.0
# While the job waits for the results, they are held for only this share of that time, and not
# at all once they are this share of its unfinished units.
URGENT_INTERVAL_SHARE, URGENT_UNITS_SHARE = 0.1, 0.2
MAX_COMMIT_UNITS = 1000
# A result counts once more towards these limits for each time that it has this size.
BYTES_PER_UNIT = 8000
# Admission pauses while this many results wait for each runner, so a slow disk fills no memory.
MAX_UNCOMMITTED_UNITS = 2 * MAX_COMMIT_UNITS
# A folder's commits wait while this many of its merges are behind, so its files cannot pile up.
MAX_UNFINISHED_MERGES = 4


@dataclass
class _Held:
    """One runner's results by cell, as their units' numbers."""

    since: float = field(default_factory=time.monotonic)
    units: dict[int, list[int]] = field(default_factory=dict)
    size: int = 0


class Committer:
    """The rows stay on the runners. Only the numbers of commits and units pass through here."""

    def __init__(
        self,
        cells: Sequence[Cell],
        runners: RunnerPool,
        on_commit: Callable[[int, Sequence[int], Committed], None],
        on_loss: Callable[[Sequence[int], ActorLost], None],
        on_done: Callable[[BaseException | None], None],
    ) -> None:
        self._num_uncommitted = self._uncommitted_size = 0
        self._cells, self._runners = cells, runners
        self._on_commit, self._on_loss = on_commit, on_loss
        self._tasks = TaskSet(on_done)
        self._held: dict[RunnerClient, _Held] = {}
        self._committing: set[RunnerClient] = set()
        self._has_merged = asyncio.Event()
        self._is_closing = False

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    @property
    def is_behind(self) -> bool:
        return self._uncommitted_size >= MAX_UNCOMMITTED_UNITS * max(1, len(self._runners.ready))

    def hold(self, runner: RunnerClient, cell: int, number: int, num_bytes: int) -> None:
        """`on_commit` is called when the unit is stored, or `on_loss` if its runner dies first."""
        held = self._held.get(runner) or self._held.setdefault(runner, _Held())
        held.units.setdefault(cell, []).append(number)
        held.size += (size := 1 + num_bytes // BYTES_PER_UNIT)
        self._uncommitted_size += size
        self._num_uncommitted += 1

    def commit_due(self, num_unfinished: int, *, is_urgent: bool) -> None:
        """It is urgent if these results, or their follow-ups, decide what starts next."""
        interval_s = min(MAX_COMMIT_INTERVAL_S, COMMIT_INTERVAL_S * len(self._runners.ready))
        if is_urgent:
            are_few = self._num_uncommitted < URGENT_UNITS_SHARE * num_unfinished
            interval_s *= URGENT_INTERVAL_SHARE if are_few else 0
        due = time.monotonic() - interval_s
        for runner, held in list(self._held.items()):
            # A spare runner may die at any moment.
            is_due = held.since <= due or held.size >= MAX_COMMIT_UNITS or runner.index is None
            if (is_due or runner.loss) and runner not in self._committing:
                self._committing.add(runner)
                self._tasks.spawn(self._commit(runner, self._held.pop(runner)))

    async def close(self) -> None:
        """Commits all that is held, and waits until nothing is being written."""
        self._is_closing = True
        self._has_merged.set()
        while self._held or self._tasks:
            self.commit_due(0, is_urgent=True)
            await self._tasks.join()

    async def _commit(self, runner: RunnerClient, held: _Held) -> None:
        commits = (self._commit_cell(runner, *one) for one in held.units.items())
        errors = await asyncio.gather(*commits, return_exceptions=True)
        self._committing.remove(runner)
        self._uncommitted_size -= held.size
        for error in filter(None, errors):
            raise error

    async def _commit_cell(self, runner: RunnerClient, cell: int, units: list[int]) -> None:
        log = self._cells[cell].commit_log
        while log.num_unfinished_merges >= MAX_UNFINISHED_MERGES and not self._is_closing:
            self._has_merged.clear()
            await self._has_merged.wait()
        self._cells[cell].check_lock()
        commit = log.begin(len(units))
        try:
            committed = await runner.call("commit", cell, commit, units)
        except ActorLost as loss:
            self._end(cell, commit.number, [])
            self._on_loss(units, loss)
        else:
            self._end(cell, commit.number, committed.tables)
            self._on_commit(cell, units, committed)
        self._num_uncommitted -= len(units)

    def _end(self, cell: int, number: int, tables: Sequence[str]) -> None:
        if (merge := self._cells[cell].commit_log.end(number, tables)) and not self._is_closing:
            self._tasks.spawn(self._merge(cell, merge))

    async def _merge(self, cell: int, merge: Merge) -> None:
        with suppress(ActorLost):  # The job is stopping, and no runner is left.
            await self._runners.call_any("merge", cell, merge)
            self._end(cell, merge.commit.number, merge.tables)
            self._has_merged.set()
