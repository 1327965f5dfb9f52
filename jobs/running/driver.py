"""Feeds units to the runners and their results to the writer. It is not on the path of a turn."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec import structs

from duologue.actors.handles import ray_errors
from duologue.actors.pools import Pools
from duologue.actors.runner import MAX_ACTOR_LOSSES
from duologue.actors.tally import Tallies
from duologue.core.model import MODEL_DOWN_REASONS
from duologue.core.scope import Entry, History
from duologue.core.units import Result
from duologue.errors import DuologueError, RunError
from duologue.jobs.running.admission import Admission
from duologue.jobs.running.budget import Budget
from duologue.jobs.running.cell import Cell, Placed
from duologue.jobs.running.isolation import Isolation, crashed_result, has_crashed
from duologue.jobs.running.metrics import Metrics
from duologue.jobs.running.monitor import Monitor
from duologue.jobs.running.progress import Progress
from duologue.jobs.running.stopping import StopRule
from duologue.serving.batching import Batcher
from duologue.serving.channel import ActorLost, Channel
from duologue.store.journal import read_journal

T = TypeVar("T")
TICK_S = 0.25
# Units are few beside calls, so they can wait longer for others to travel with.
UNIT_LINGER_S = 0.02
# Until its commit, a finished unit is safe in the journal.
COMMIT_INTERVAL_S = 3.0
MAX_COMMIT_UNITS = 500
# Admission pauses while this many results wait, so a slow disk cannot fill the memory.
MAX_UNCOMMITTED_UNITS = 4 * MAX_COMMIT_UNITS
# How long a job that is stopping waits for replies that it will be charged for anyway.
HASTY_DRAIN_S = 3.0
PATIENT_DRAIN_S = 120.0
FLUSH_TIMEOUT_S = 30.0


class Driver:
    """Admits units, sends them to runners and commits their results, until `stop` is set."""

    def __init__(
        self,
        pools: Pools,
        cells: Sequence[Cell],
        admission: Admission,
        progress: Progress,
        budget: Budget,
        metrics: Metrics,
        monitor: Monitor,
        on_tick: Callable[[], None],
        stop: threading.Event,
    ) -> None:
        self.stop = stop
        self._pools = pools
        self._channels = [Channel(runner, "driver", UNIT_LINGER_S) for runner in pools.runners]
        self._cells = cells
        self._admission = admission
        self._progress = progress
        self._budget = budget
        self._metrics = metrics
        self._monitor = monitor
        self._on_tick = on_tick
        self._running: set[asyncio.Task[None]] = set()
        self._uncommitted: list[tuple[int, Result]] = []
        # The cells whose run.json is behind their plan.
        self._replanned: set[int] = set()
        self._changed = asyncio.Event()
        self._error: BaseException | None = None
        self._is_over = False
        self._stop_rule = StopRule()
        self._isolation = Isolation(pools.start_spare) if pools.start_spare else None
        self._history_of = Batcher(self._read_histories, MAX_COMMIT_UNITS, UNIT_LINGER_S)
        # Never full, so it always waits for the dead runner's last entries to be written.
        self._journal_of = Batcher(self._read_journals, sys.maxsize, TICK_S)

    async def run(self) -> None:
        """Ends when all is done, the budget is spent or `stop` is set, with all results stored."""
        watcher, committer = self._spawn(self._watch()), self._spawn(self._commit_until_over())
        monitoring = asyncio.create_task(self._monitor.run())
        while self._has_work and not self.stop.is_set() and not self._budget.exhaustion():
            self._changed.clear()
            self._admit()
            is_behind = len(self._uncommitted) >= MAX_UNCOMMITTED_UNITS
            self._monitor.note_admission(is_writer_behind=is_behind)
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_S):
                    await self._changed.wait()
        monitoring.cancel()
        if self._running:
            await self._drain()
        watcher.cancel()
        await self._halt()
        self._is_over = True
        await asyncio.wait([committer])
        self._metrics.publish()
        if self._error:
            raise self._error
        if (self._has_work or self._admission.waiting()) and (
            exhaustion := self._budget.exhaustion()
        ):
            raise RunError(exhaustion)

    @property
    def _has_work(self) -> bool:
        return bool(self._admission.num_running or self._admission.has_waiting)

    def _admit(self) -> None:
        admission = self._admission
        while len(self._uncommitted) < MAX_UNCOMMITTED_UNITS:
            is_covered = self._budget.covers(admission.num_running + 1)
            unit = admission.start_next(sparingly=not is_covered)
            if unit is None:
                return
            if unit.unit.id not in self._cells[unit.cell].histories.failed:
                self._stop_rule.note_start(unit)
            self._running.add(self._spawn(self._see_through(unit)))

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        self._changed.set()
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        while isinstance(cause := getattr(error, "cause", None), DuologueError):
            error = cause
        self._error = self._error or error
        self.stop.set()

    async def _see_through(self, placed: Placed) -> None:
        cell = self._cells[placed.cell]
        with self._metrics.in_flight(run := cell.folder.label, placed.unit.kind):
            history = await self._history_of(placed) if placed.unit.id in cell.histories else None
            result = await self._run_on_a_runner(placed, history)
        if result.reason in MODEL_DOWN_REASONS and self._error:
            return  # It stays pending, since the fault was not its own.
        # Results are committed in order, so a follow-up is never stored without its parent.
        self._uncommitted.append((placed.cell, structs.replace(result, follow_ups=())))
        self._admission.finish(placed, (Placed(placed.cell, one) for one in result.follow_ups))
        self._progress.finish(result)
        self._budget.finish(result)
        self._metrics.finish(run, result)
        self._replan(placed, result)
        # It is zero only after the job's last unit.
        num_running = self._admission.num_running or int(self._has_work)
        if why := self._stop_rule.why_to_stop(placed, result, num_running):
            self._fail(RunError(why))

    def _replan(self, placed: Placed, result: Result) -> None:
        cell = self._cells[placed.cell]
        if change := cell.job.replan_after(placed.unit, result):
            self._admission.add(map(partial(Placed, placed.cell), one) for one in change.streams)
            self._progress.skip(cell.todo, change.num_skipped)
            self._metrics.skip(cell.folder.label, cell.todo, change.num_skipped)
            self._replanned.add(placed.cell)

    async def _run_on_a_runner(self, placed: Placed, history: History | None) -> Result:
        cell, unit, isolation = placed.cell, placed.unit, self._isolation
        group = isolation.alone() if isolation and has_crashed(history) else None
        for _ in range(MAX_ACTOR_LOSSES):
            try:
                channel = group or min(self._channels, key=lambda channel: channel.num_open)
                result, usage = await channel.call((cell, unit, history))
            except ActorLost as error:
                lost, was_alone = error, bool(group and group.num_members == 1)
                group = isolation.group_after(error) if isolation and not was_alone else None
                history = history or History()
                history.journalled += await self._journal_of(placed)
                if was_alone:
                    timeout_s = self._cells[cell].config.plugin_timeout_s
                    return await crashed_result(unit, history, timeout_s)
            else:
                self._count(usage)
                return result
        raise RunError(f"The runners keep dying: {lost}")

    async def _read_journals(self, units: list[Placed]) -> list[list[Entry]]:
        """One read of the journal serves all the units that a runner lost together."""
        found = await self._read_by_cell(
            units, lambda cell, ids: read_journal(cell.folder, ids.__contains__)
        )
        return [found[cell].get(unit.id, []) for cell, unit in units]

    async def _read_histories(self, units: list[Placed]) -> list[History]:
        found = await self._read_by_cell(units, lambda cell, ids: cell.histories.read(ids))
        return [found[cell][unit.id] for cell, unit in units]

    async def _read_by_cell(
        self, units: list[Placed], read: Callable[[Cell, set[str]], T]
    ) -> dict[int, T]:
        ids: dict[int, set[str]] = {}
        for cell, unit in units:
            ids.setdefault(cell, set()).add(unit.id)
        return {cell: await asyncio.to_thread(read, self._cells[cell], ids[cell]) for cell in ids}

    async def _commit_until_over(self) -> None:
        last_commit = time.monotonic()
        while self._uncommitted or not self._is_over:
            is_due = self._is_over or time.monotonic() - last_commit >= COMMIT_INTERVAL_S
            if len(self._uncommitted) >= (1 if is_due else MAX_COMMIT_UNITS):
                batch = self._uncommitted[:MAX_COMMIT_UNITS]
                by_cell: dict[int, list[Result]] = {}
                for cell, result in batch:
                    by_cell.setdefault(cell, []).append(result)
                # A new plan is recorded only after all the results that led to it.
                due = self._replanned if len(batch) == len(self._uncommitted) else set()
                manifests = {cell: self._cells[cell].replanned() for cell in due}
                due.clear()
                self._check_locks()
                await self._pools.writer.commit.remote(by_cell)
                for cell, manifest in manifests.items():
                    await asyncio.to_thread(self._cells[cell].record, manifest)
                del self._uncommitted[: len(batch)]
                last_commit = time.monotonic()
            else:
                await asyncio.sleep(TICK_S / 4)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(2 * TICK_S)
            await self._collect_usage()
            self._check_locks()
            self._metrics.publish()
            self._on_tick()

    def _check_locks(self) -> None:
        for cell in self._cells:
            cell.check_lock()

    async def _collect_usage(self) -> None:
        for pending in [runner.take_usage.remote() for runner in self._pools.runners]:
            with suppress(*ray_errors("RayActorError")):
                self._count(await pending)

    def _count(self, tallies: Tallies) -> None:
        if not tallies:
            self._progress.add_usage({})  # A lull counts towards the rate too.
        for cell, usage in tallies.items():
            self._metrics.add_calls(self._cells[cell].folder.label, usage)
            self._progress.add_usage(usage)
            self._budget.spend(usage)

    async def _drain(self) -> None:
        drains = [caller.drain.remote() for caller in self._pools.callers]
        drained = asyncio.gather(*drains, return_exceptions=True)
        began = time.monotonic()
        while not drained.done():
            if time.monotonic() - began > (
                HASTY_DRAIN_S if self.stop.is_set() else PATIENT_DRAIN_S
            ):
                return
            await asyncio.wait([drained], timeout=TICK_S)
        await asyncio.sleep(TICK_S)  # The last replies are on their way to the runners.

    async def _halt(self) -> None:
        for task in self._running:
            task.cancel()
        with suppress(TimeoutError, *ray_errors("RayTaskError")):
            async with asyncio.timeout(FLUSH_TIMEOUT_S):
                spares = self._isolation.runners if self._isolation else ()
                halts = [runner.halt.remote() for runner in (*self._pools.runners, *spares)]
                await asyncio.gather(*halts, return_exceptions=True)
                await self._collect_usage()
