"""Tells the runners when to commit the results that they hold, and which commits to merge."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from duologue.actors.runner import MAX_ACTOR_LOSSES
from duologue.core.units import Result
from duologue.errors import RunError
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
    """One runner's results by cell, with the futures that their commit will end."""

    since: float = field(default_factory=time.monotonic)
    units: dict[int, list[tuple[str, asyncio.Future[None]]]] = field(default_factory=dict)
    size: int = 0


class Committer:
    """The rows stay on the runners. Only numbers and unit ids pass through here."""

    def __init__(
        self,
        cells: Sequence[Cell],
        runners: RunnerPool,
        on_done: Callable[[BaseException | None], None],
    ) -> None:
        self._num_uncommitted = self._uncommitted_size = 0
        self._cells, self._runners = cells, runners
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

    def stored(self, runner: RunnerClient, cell: int, result: Result) -> asyncio.Future[None]:
        """Ends when the result is committed, or with `ActorLost` if its runner dies first."""
        held = self._held.get(runner) or self._held.setdefault(runner, _Held())
        future = asyncio.get_running_loop().create_future()
        held.units.setdefault(cell, []).append((result.unit_id, future))
        held.size += (size := 1 + result.held_bytes // BYTES_PER_UNIT)
        self._uncommitted_size += size
        self._num_uncommitted += 1
        return future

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

    async def _commit_cell(
        self, runner: RunnerClient, cell: int, units: list[tuple[str, asyncio.Future[None]]]
    ) -> None:
        log, tables, loss = self._cells[cell].commit_log, [], None
        while log.num_unfinished_merges >= MAX_UNFINISHED_MERGES and not self._is_closing:
            self._has_merged.clear()
            await self._has_merged.wait()
        self._cells[cell].check_lock()
        commit = log.begin(len(units))
        try:
            tables = await runner.call("commit", cell, commit, [id for id, _ in units])
        except ActorLost as error:
            loss = error
        self._end(cell, commit.number, tables)
        self._num_uncommitted -= len(units)
        for _, future in units:
            if not future.done():
                future.set_exception(loss) if loss else future.set_result(None)

    def _end(self, cell: int, number: int, tables: Sequence[str]) -> None:
        if (merge := self._cells[cell].commit_log.end(number, tables)) and not self._is_closing:
            self._tasks.spawn(self._merge(cell, merge))

    async def _merge(self, cell: int, merge: Merge) -> None:
        for _ in range(MAX_ACTOR_LOSSES):
            try:
                await self._runners.choose(cell)  # This waits until there is one.
                await random.choice(self._runners.ready).call("merge", cell, merge)
            except ActorLost as error:
                if self._is_closing:
                    return
                lost = error
            else:
                self._end(cell, merge.commit.number, merge.tables)
                self._has_merged.set()
                return
        raise RunError(f"The runners keep dying: {lost}")
