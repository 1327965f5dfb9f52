"""Admits ranges of units and keeps their counts. Neither a call nor a row passes through it."""

import asyncio
import gc
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from duologue.actors.messages import Committed
from duologue.actors.pools import Pools
from duologue.actors.tally import Tallies, add_tallies
from duologue.core.model import MODEL_DOWN_REASONS
from duologue.core.units import Result
from duologue.errors import DuologueError, RunError
from duologue.jobs.running.admission import Admission
from duologue.jobs.running.background import TaskSet
from duologue.jobs.running.budget import Budget
from duologue.jobs.running.cell import Cell, Placed
from duologue.jobs.running.dispatcher import Dispatcher, OpenUnit
from duologue.jobs.running.isolation import Isolation
from duologue.jobs.running.metrics import Metrics
from duologue.jobs.running.monitor import Monitor
from duologue.jobs.running.progress import Progress
from duologue.jobs.running.runner_pool import RunnerPool
from duologue.jobs.running.stopping import StopRule
from duologue.serving.channel import GC_ALLOCATIONS

TICK_S = 0.25
CHORES_INTERVAL_S = 0.5
# How long a job that is stopping waits for replies that it will be charged for anyway.
HASTY_DRAIN_S = 3.0
PATIENT_DRAIN_S = 120.0
FLUSH_TIMEOUT_S = 30.0


class Driver:
    """Runs one wave's units, until they are done or `stop` is set.

    A unit gives up its place when it ends. It is counted, and its follow-ups can start, only when
    it has been committed, so a judging is never stored without its episode.
    """

    def __init__(
        self,
        pools: Pools,
        cells: Sequence[Cell],
        admission: Admission,
        progress: Progress,
        budget: Budget,
        metrics: Metrics,
        stop: threading.Event,
    ) -> None:
        self.stop = stop
        self.runners = RunnerPool(pools, len(cells), self._on_done)
        self._pools, self._cells, self._admission = pools, cells, admission
        self._progress, self._budget, self._metrics = progress, budget, metrics
        self._others = TaskSet(self._on_done)
        isolation = Isolation(self.runners, self._others) if pools.can_isolate else None
        self._dispatcher = Dispatcher(cells, self.runners, isolation, self, self._on_done)
        self._committer = self._dispatcher.committer
        self._stop_rule = StopRule()
        # What the budget has been told of, and the progress and the metrics have not.
        self._usage: Tallies = {}
        # The cells whose run.json is behind their plan.
        self._replanned: set[int] = set()
        self._changed = asyncio.Event()
        self._error: BaseException | None = None

    async def start_actors(self) -> None:
        self._others.spawn(self.runners.open())
        while self._others and not self.stop.is_set():
            await self._wait_for_a_change()

    async def run(self, monitor: Monitor, on_tick: Callable[[], None]) -> None:
        """Ends when all is done, the budget is spent or `stop` is set, with all results stored."""
        monitoring = asyncio.create_task(monitor.run())
        # Thousands of open units make each pass of the collector slow, and it finds little.
        thresholds = gc.get_threshold()
        gc.set_threshold(GC_ALLOCATIONS)
        try:
            await self._work(monitor, on_tick)
        except Exception as error:
            self._fail(error)
        gc.set_threshold(*thresholds)
        monitoring.cancel()
        await self.runners.close()
        if self.runners.num_running:
            await self._drain()
        await self._halt()
        if self._error:
            raise self._error
        if self._dispatcher.num_open or self._admission.waiting():
            if exhaustion := self._budget.exhaustion():
                raise RunError(exhaustion)
        elif why := self._stop_rule.why_it_failed:
            raise RunError(why)

    async def _work(self, monitor: Monitor, on_tick: Callable[[], None]) -> None:
        admission, committer, chores_done_at = self._admission, self._committer, time.monotonic()
        replans = any(cell.job.observed_tables for cell in self._cells)
        while self._dispatcher.num_open or admission.has_waiting or committer.is_busy:
            if self.stop.is_set() or self._budget.exhaustion():
                return
            self._admit()
            monitor.note_admission(is_writer_behind=committer.is_behind)
            is_urgent = self.runners.is_urgent = not (admission.has_waiting and self._num_covered)
            committer.commit_due(self._dispatcher.num_open, is_urgent=is_urgent or replans)
            if time.monotonic() - chores_done_at >= CHORES_INTERVAL_S:
                chores_done_at = time.monotonic()
                await self._do_chores()
                on_tick()
            await self._wait_for_a_change()

    async def _wait_for_a_change(self) -> None:
        timer = asyncio.get_running_loop().call_later(TICK_S, self._changed.set)
        await self._changed.wait()
        self._changed.clear()
        timer.cancel()

    @property
    def _num_covered(self) -> int:
        """How many more units the budget is likely to cover, with all follow-ups.

        Each open unit holds a lease on the budget, of what a unit of this job usually costs.
        """
        return int(max(0, min(self._budget.num_covered - self._dispatcher.num_open, sys.maxsize)))

    def _admit(self) -> None:
        while not self._committer.is_behind and (
            started := self._admission.start_range(self._num_covered)
        ):
            by_cell: dict[int, list[OpenUnit]] = defaultdict(list)
            for placed in started:
                by_cell[placed.cell].append(unit := OpenUnit(placed, placed.unit.id))
                if unit.id not in self._cells[placed.cell].histories.failed:
                    self._stop_rule.note_start(placed)
            for cell, units in by_cell.items():
                kinds = (one.placed.unit.kind for one in units)
                self._metrics.start(self._cells[cell].folder.label, kinds)
                self._dispatcher.start(cell, units)

    def _on_done(self, error: BaseException | None) -> None:
        self._changed.set()
        if error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        while isinstance(cause := getattr(error, "cause", None), DuologueError):
            error = cause
        self._error = self._error or error
        self.stop.set()

    def on_report(
        self, usage: Tallies, ended: Sequence[tuple[OpenUnit, Result | None]]
    ) -> list[OpenUnit]:
        add_tallies(self._usage, usage)
        for by_model in usage.values():
            self._budget.spend(by_model)
        # On a low budget, a place is kept for its unit's follow-ups.
        if self._num_covered:
            self._free_places([unit for unit, _ in ended])
        dropped = []
        for unit, failure in ended:
            is_model_down = failure and failure.reason in MODEL_DOWN_REASONS
            if is_model_down and self._error:
                dropped.append(unit)  # It stays pending, since the fault was not its own.
            elif is_model_down or not unit.has_ended:
                self._check_stop_rule(unit.placed, failure)
        self._changed.set()
        return dropped

    def on_commit(self, cell: int, units: Sequence[OpenUnit], committed: Committed) -> None:
        self._free_places(units)
        self._admission.add_follow_ups(Placed(cell, one) for one in committed.follow_ups)
        for totals in committed.totals:
            self._progress.finish(totals)
            self._budget.finish(totals)
            self._metrics.finish(self._cells[cell].folder.label, totals)
        for result in committed.observed:
            self._replan(cell, result)

    def _free_places(self, units: Sequence[OpenUnit]) -> None:
        self._admission.finish(*(unit.placed for unit in units if unit.has_place))
        for unit in units:
            unit.has_place = False

    def _check_stop_rule(self, placed: Placed, failure: Result | None) -> None:
        if not failure:
            self._stop_rule.note_success(placed)
        elif why := self._stop_rule.why_to_stop(placed, failure, self._admission.num_running):
            self._fail(RunError(why))

    def _replan(self, number: int, result: Result) -> None:
        cell = self._cells[number]
        if change := cell.job.replan_after(result):
            self._admission.add(map(partial(Placed, number), one) for one in change.streams)
            self._progress.skip(cell.todo, change.num_skipped)
            self._metrics.skip(cell.folder.label, cell.todo, change.num_skipped)
            self._replanned.add(number)

    async def _do_chores(self) -> None:
        tallies, self._usage = self._usage, {}
        self._progress.add_usage({})  # A lull counts towards the rate too.
        for number, usage in tallies.items():
            self._progress.add_usage(usage)
            self._metrics.add_calls(self._cells[number].folder.label, usage)
        self._metrics.publish()
        for cell in self._cells:
            cell.check_lock()
        while self._replanned:
            cell = self._cells[self._replanned.pop()]
            await asyncio.to_thread(cell.record, cell.replanned())

    async def _drain(self) -> None:
        actors = [*(runner.actor for runner in self.runners.every), *self._pools.callers]
        drained = asyncio.gather(*(one.drain.remote() for one in actors), return_exceptions=True)
        self.runners.is_urgent = True
        began = time.monotonic()
        while not drained.done():
            if time.monotonic() - began > (
                HASTY_DRAIN_S if self.stop.is_set() else PATIENT_DRAIN_S
            ):
                return
            await asyncio.wait([drained], timeout=TICK_S)
        await asyncio.sleep(TICK_S)  # The last replies are on their way to the runners.

    async def _halt(self) -> None:
        await self._dispatcher.stop_sending()
        if self.runners.num_running:
            await self._halt_runners()
        await self._dispatcher.close()
        await self._others.cancel()
        await self._halt_runners()
        self._metrics.halt()
        try:
            await self._do_chores()
        except DuologueError as error:
            self._fail(error)

    async def _halt_runners(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT_S):
                halts = [runner.call("halt") for runner in self.runners.every]
                await asyncio.gather(*halts, return_exceptions=True)
                await self._dispatcher.last_reports()
