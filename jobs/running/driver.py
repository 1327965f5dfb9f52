"""Admits units and keeps their counts. Neither a call nor a row passes through it."""

import asyncio
import gc
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from duologue.actors.pools import Pools
from duologue.actors.sizes import report_interval_s
from duologue.actors.tally import Tallies, add_tallies
from duologue.core.model import MODEL_DOWN_REASONS
from duologue.core.units import Result
from duologue.errors import DuologueError, RunError
from duologue.jobs.running.admission import Admission
from duologue.jobs.running.background import TaskSet
from duologue.jobs.running.budget import Budget
from duologue.jobs.running.cell import Cell, Placed
from duologue.jobs.running.committer import Committer
from duologue.jobs.running.dispatcher import Dispatcher
from duologue.jobs.running.isolation import Isolation
from duologue.jobs.running.metrics import Metrics
from duologue.jobs.running.monitor import Monitor
from duologue.jobs.running.progress import Progress
from duologue.jobs.running.runner_pool import RunnerClient, RunnerPool
from duologue.jobs.running.stopping import StopRule
from duologue.serving.channel import GC_ALLOCATIONS, ActorLost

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
        self._units, self._others = TaskSet(self._on_done), TaskSet(self._on_done)
        self._committer = Committer(cells, self.runners, self._on_done)
        isolation = Isolation(self.runners, self._others) if pools.can_isolate else None
        self._dispatcher = Dispatcher(cells, self.runners, self._committer, isolation)
        self._stop_rule = StopRule()
        # The units that have started and are not committed.
        self._num_unfinished = 0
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
        if self._num_unfinished or self._admission.waiting():
            if exhaustion := self._budget.exhaustion():
                raise RunError(exhaustion)
        elif why := self._stop_rule.why_it_failed:
            raise RunError(why)

    async def _work(self, monitor: Monitor, on_tick: Callable[[], None]) -> None:
        admission, committer, chores_done_at = self._admission, self._committer, time.monotonic()
        replans = any(cell.job.observed_tables for cell in self._cells)
        while self._num_unfinished or admission.has_waiting or committer.is_busy:
            if self.stop.is_set() or self._budget.exhaustion():
                return
            self._admit()
            monitor.note_admission(is_writer_behind=committer.is_behind)
            is_urgent = not (admission.has_waiting and self._is_covered)
            committer.commit_due(self._num_unfinished, is_urgent=is_urgent or replans)
            if time.monotonic() - chores_done_at >= CHORES_INTERVAL_S:
                chores_done_at = time.monotonic()
                self.runners.pace(is_urgent=is_urgent)
                self._ask_quiet_runners()
                await self._do_chores()
                on_tick()
            await self._wait_for_a_change()

    async def _wait_for_a_change(self) -> None:
        timer = asyncio.get_running_loop().call_later(TICK_S, self._changed.set)
        await self._changed.wait()
        self._changed.clear()
        timer.cancel()

    @property
    def _is_covered(self) -> bool:
        """Whether the budget is likely to cover one more unit, and all follow-ups."""
        return not self._budget or self._budget.covers(self._num_unfinished + 1)

    def _admit(self) -> None:
        while not self._committer.is_behind:
            placed = self._admission.start_next(sparingly=not self._is_covered)
            if placed is None:
                return
            failed = self._cells[placed.cell].histories.failed
            if not (failed and placed.unit.id in failed):
                self._stop_rule.note_start(placed)
            self._num_unfinished += 1
            self._units.spawn(self._see_through(placed))

    def _on_done(self, error: BaseException | None) -> None:
        self._changed.set()
        if error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        while isinstance(cause := getattr(error, "cause", None), DuologueError):
            error = cause
        self._error = self._error or error
        self.stop.set()

    async def _see_through(self, placed: Placed) -> None:
        admission, has_place, is_replay = self._admission, True, False

        def on_finish(result: Result, usage: Tallies) -> bool:
            nonlocal has_place, is_replay
            self._count(usage)
            self._changed.set()
            if result.reason in MODEL_DOWN_REASONS and self._error:
                return False  # It stays pending, since the fault was not its own.
            # On a low budget, the place is kept for the unit's follow-ups.
            if has_place and self._is_covered:
                admission.finish(placed)
                has_place = False
            is_news, is_replay = not is_replay or result.reason in MODEL_DOWN_REASONS, True
            if is_news and (
                why := self._stop_rule.why_to_stop(placed, result, admission.num_running)
            ):
                self._fail(RunError(why))
            return True

        run = self._cells[placed.cell].folder.label
        self._metrics.start(run, placed.unit.kind)
        if result := await self._dispatcher.run(placed, on_finish):
            self._num_unfinished -= 1
            if has_place:
                admission.finish(placed)
            admission.add_follow_ups(Placed(placed.cell, one) for one in result.follow_ups)
            self._progress.finish(result)
            self._budget.finish(result)
            self._metrics.finish(run, result)
            self._replan(placed.cell, result)

    def _replan(self, number: int, result: Result) -> None:
        cell = self._cells[number]
        if change := cell.job.replan_after(result):
            self._admission.add(map(partial(Placed, number), one) for one in change.streams)
            self._progress.skip(cell.todo, change.num_skipped)
            self._metrics.skip(cell.folder.label, cell.todo, change.num_skipped)
            self._replanned.add(number)

    def _count(self, tallies: Tallies) -> None:
        add_tallies(self._usage, tallies)
        for usage in tallies.values():
            self._budget.spend(usage)

    def _ask_quiet_runners(self) -> None:
        now = time.monotonic()
        for runner in self.runners.every:
            if now - runner.heard_at > report_interval_s(len(self.runners.ready)):
                runner.heard_at = now
                self._others.spawn(self._collect_usage(runner))

    async def _collect_usage(self, runner: RunnerClient) -> None:
        with suppress(ActorLost):
            self._count(await runner.call("take_usage"))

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
        self.runners.pace(is_urgent=True)
        began = time.monotonic()
        while not drained.done():
            if time.monotonic() - began > (
                HASTY_DRAIN_S if self.stop.is_set() else PATIENT_DRAIN_S
            ):
                return
            await asyncio.wait([drained], timeout=TICK_S)
        await asyncio.sleep(TICK_S)  # The last replies are on their way to the runners.

    async def _halt(self) -> None:
        if self.runners.num_running:
            await self._halt_runners()
        await self._committer.close()
        await self._units.cancel()
        await self._others.cancel()
        await self._halt_runners()
        self._metrics.halt()
        try:
            await self._do_chores()
        except DuologueError as error:
            self._fail(error)

    async def _halt_runners(self) -> None:
        async def halt(runner: RunnerClient) -> None:
            await runner.call("halt")
            await self._collect_usage(runner)

        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT_S):
                await asyncio.gather(*map(halt, list(self.runners.every)), return_exceptions=True)
