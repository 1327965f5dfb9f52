"""Takes units from their start to their commit, through the deaths of their runners."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from duologue.actors.messages import Committed, Report, UnitRange
from duologue.actors.runner import MAX_ACTOR_LOSSES
from duologue.actors.tally import Tallies
from duologue.core.scope import History
from duologue.core.units import Result
from duologue.errors import Failure
from duologue.jobs.running.background import TaskSet
from duologue.jobs.running.cell import Cell, Placed
from duologue.jobs.running.committer import MAX_COMMIT_UNITS, Committer
from duologue.jobs.running.isolation import Group, Isolation, crash_of, has_crashed
from duologue.jobs.running.runner_pool import MIN_LINGER_S, RunnerClient, RunnerPool, keep_dying
from duologue.serving.batching import Batcher
from duologue.serving.channel import ActorLost

# For a dead runner's last entries, which a writer actor may still be writing.
RECOVERY_WAIT_S = 0.25


@dataclass(slots=True, eq=False)
class OpenUnit:
    """A unit that has started and is not committed. It is kept so that it can be sent again."""

    placed: Placed
    id: str
    has_place: bool = True
    # Whether it has ended before, on a runner that died with its result.
    has_ended: bool = False
    num_losses: int = 0
    group: Group | None = None
    # Once it has killed a runner that it had to itself, it is only recorded as failed.
    crash: Failure | None = None


class Listener(Protocol):
    """Is told of the units' progress, a batch at a time."""

    def on_report(
        self, usage: Tallies, ended: Sequence[tuple[OpenUnit, Result | None]]
    ) -> Iterable[OpenUnit]:
        """Only a unit that failed has a result here. Gives those that must not be committed."""
        ...

    def on_commit(self, cell: int, units: Sequence[OpenUnit], committed: Committed) -> None: ...


class Dispatcher:
    """Sends ranges of units to runners. A unit that is lost is replayed from the journal."""

    def __init__(
        self,
        cells: Sequence[Cell],
        runners: RunnerPool,
        isolation: Isolation | None,
        listener: Listener,
        on_done: Callable[[BaseException | None], None],
    ) -> None:
        self.committer = Committer(cells, runners, self._on_commit, self._on_lost_commit, on_done)
        self._cells, self._runners = cells, runners
        self._isolation, self._listener, self._on_done = isolation, listener, on_done
        self._sending, self._following = TaskSet(on_done), TaskSet(on_done)
        self.num_open = self._num_sent = 0
        self._is_stopping = False
        # Those that are on a runner, by their numbers.
        self._sent: dict[int, OpenUnit] = {}
        self._open_ids: dict[int, set[str]] = defaultdict(set)
        self._followed: set[RunnerClient] = set()
        self._history_of = Batcher(self._read_histories, MAX_COMMIT_UNITS, MIN_LINGER_S)
        # Never full, so it always waits.
        self._recover = Batcher(self._adopt_journals, sys.maxsize, RECOVERY_WAIT_S)

    def start(self, cell: int, units: Sequence[OpenUnit]) -> None:
        histories, fresh = self._cells[cell].histories, []
        self.num_open += len(units)
        self._open_ids[cell].update(one.id for one in units)
        for one in units:
            if one.id in histories:
                self._sending.spawn(self._resume(one))
            else:
                fresh.append(one)
        if fresh and self._runners.ready:
            self._send(self._runners.choose(cell), fresh)
        elif fresh:
            self._sending.spawn(self._send_when_ready(fresh))

    async def stop_sending(self) -> None:
        """The units that wait for a runner, or lose theirs from now on, stay pending."""
        self._is_stopping = True
        await self._sending.cancel()

    async def close(self) -> None:
        """Call it when the runners have been halted. Commits all that they have finished."""
        await self._following.cancel()
        await self.committer.close()

    async def last_reports(self) -> None:
        await self._following.join()

    def _send(
        self, runner: RunnerClient, units: Sequence[OpenUnit], history: History | None = None
    ) -> None:
        first, self._num_sent = self._num_sent, self._num_sent + len(units)
        self._sent.update(enumerate(units, first))
        cell, plain = units[0].placed.cell, [one.placed.unit for one in units]
        runner.send(UnitRange(cell, first, plain, history, units[0].crash))
        if runner not in self._followed:
            self._followed.add(runner)
            self._following.spawn(self._follow(runner))

    async def _send_when_ready(
        self, units: Sequence[OpenUnit], history: History | None = None
    ) -> None:
        with suppress(ActorLost):  # The job is stopping, and they stay pending.
            await self._runners.wait_for_one()
            self._send(self._runners.choose(units[0].placed.cell), units, history)

    async def _resume(self, unit: OpenUnit, *, was_lost: bool = False) -> None:
        if was_lost:
            await self._recover(unit.placed.cell)
        history = await self._history_of(unit)
        if self._isolation and not was_lost and has_crashed(history):
            unit.group = self._isolation.alone()
        if unit.group:
            self._send(await unit.group.runner(), [unit], history)
        else:
            await self._send_when_ready([unit], history)

    async def _follow(self, runner: RunnerClient) -> None:
        try:
            while runner.running:
                self._take(runner, report := await runner.report())
                if report.is_last:
                    return
        except ActorLost as loss:
            lost, runner.running = runner.running, set()
            self._send_again(sorted(lost), loss, were_running=True)
        finally:
            self._followed.remove(runner)

    def _take(self, runner: RunnerClient, report: Report) -> None:
        ended = {number: self._sent[number] for number in report.ended}
        results = [(unit, report.failures.get(number)) for number, unit in ended.items()]
        dropped = set(self._listener.on_report(report.usage, results))
        for number, unit in ended.items():
            unit.has_ended = True
            if unit.group:
                unit.group.num_running -= 1
            if unit not in dropped:
                self.committer.hold(runner, unit.placed.cell, number, report.ended[number])
        if report.error:
            self._on_done(report.error)

    def _on_commit(self, cell: int, numbers: Sequence[int], committed: Committed) -> None:
        units, journal = list(map(self._sent.pop, numbers)), self._cells[cell].histories.journal
        self.num_open -= len(units)
        for unit in units:
            self._open_ids[cell].discard(unit.id)
            journal.release(unit.id)
            if unit.group:
                unit.group.leave()
        self._listener.on_commit(cell, units, committed)

    def _on_lost_commit(self, numbers: Sequence[int], loss: ActorLost) -> None:
        self._send_again(numbers, loss, were_running=False)

    def _send_again(self, numbers: Sequence[int], loss: ActorLost, *, were_running: bool) -> None:
        for unit in () if self._is_stopping else map(self._sent.pop, numbers):
            unit.num_losses += 1
            if unit.group:
                if unit.group.num_running == 1 and were_running:
                    unit.crash = crash_of(self._cells[unit.placed.cell].config.plugin_timeout_s)
                unit.group.leave()
            isolation = None if unit.crash else self._isolation
            unit.group = isolation.group_after(loss) if isolation else None
            if unit.num_losses < MAX_ACTOR_LOSSES:
                self._sending.spawn(self._resume(unit, was_lost=True))
            else:
                self._on_done(keep_dying(loss))

    async def _adopt_journals(self, cells: list[int]) -> list[None]:
        """One read of a journal serves all the units that a runner lost together."""
        for number in set(cells):
            cell, live = self._cells[number], [one.shard for one in self._runners.every]
            is_open = self._open_ids[number].__contains__
            await asyncio.to_thread(cell.histories.journal.adopt, cell.folder, is_open, live)
        return [None] * len(cells)

    async def _read_histories(self, units: list[OpenUnit]) -> list[History]:
        ids: dict[int, set[str]] = defaultdict(set)
        for unit in units:
            ids[unit.placed.cell].add(unit.id)
        found: Mapping[int, Mapping[str, History]] = {
            cell: await asyncio.to_thread(self._cells[cell].histories.read, own)
            for cell, own in ids.items()
        }
        return [found[unit.placed.cell][unit.id] for unit in units]
