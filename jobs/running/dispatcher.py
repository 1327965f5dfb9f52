"""Takes one unit from its start to its commit, through the deaths of its runners."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence

from duologue.actors.runner import MAX_ACTOR_LOSSES
from duologue.actors.tally import Tallies
from duologue.core.scope import History
from duologue.core.units import Result
from duologue.errors import RunError
from duologue.jobs.running.cell import Cell, Placed
from duologue.jobs.running.committer import MAX_COMMIT_UNITS, Committer
from duologue.jobs.running.isolation import Isolation, crash_of, has_crashed
from duologue.jobs.running.runner_pool import MIN_LINGER_S, RunnerPool
from duologue.serving.batching import Batcher
from duologue.serving.channel import ActorLost

# For a dead runner's last entries, which a writer actor may still be writing.
RECOVERY_WAIT_S = 0.25


class Dispatcher:
    """Sends units to runners. One that is lost before its commit is replayed from the journal."""

    def __init__(
        self,
        cells: Sequence[Cell],
        runners: RunnerPool,
        committer: Committer,
        isolation: Isolation | None,
    ) -> None:
        self._cells, self._runners, self._committer = cells, runners, committer
        self._isolation = isolation
        # By cell, the ids of the units that have started and are not committed.
        self._open: dict[int, set[str]] = defaultdict(set)
        self._history_of = Batcher(self._read_histories, MAX_COMMIT_UNITS, MIN_LINGER_S)
        # Never full, so it always waits.
        self._recover = Batcher(self._adopt_journals, sys.maxsize, RECOVERY_WAIT_S)

    async def run(
        self, placed: Placed, on_finish: Callable[[Result, Tallies], bool]
    ) -> Result | None:
        """Gives the result once it is committed.

        `on_finish` is called each time that the unit ends on a runner, and says whether to keep it.
        """
        (number, unit), isolation = placed, self._isolation
        cell, id = self._cells[number], unit.id
        self._open[number].add(id)
        history = await self._history_of(placed) if id in cell.histories else None
        group = isolation.alone() if isolation and has_crashed(history) else None
        crash = None
        for _ in range(MAX_ACTOR_LOSSES):
            result, own_group = None, group
            try:
                runner = await (group.runner() if group else self._runners.choose(number))
                result, usage = await runner.run((number, unit, history, crash))
                if group:
                    group.num_running -= 1
                if not on_finish(result, usage):
                    return None
                await self._committer.stored(runner, number, result)
            except ActorLost as error:
                lost = error
                if group and group.num_running == 1 and not result:
                    crash = crash_of(cell.config.plugin_timeout_s)
                group = isolation.group_after(error) if isolation and not crash else None
                await self._recover(number)
                history = await self._history_of(placed)
            else:
                self._open[number].discard(id)
                cell.histories.journal.release(id)
                return result
            finally:
                if own_group:
                    own_group.leave()
        raise RunError(f"The runners keep dying: {lost}")

    async def _adopt_journals(self, cells: list[int]) -> list[None]:
        """One read of a journal serves all the units that a runner lost together."""
        for number in set(cells):
            cell, live = self._cells[number], [one.shard for one in self._runners.every]
            is_open = self._open[number].__contains__
            await asyncio.to_thread(cell.histories.journal.adopt, cell.folder, is_open, live)
        return [None] * len(cells)

    async def _read_histories(self, units: list[Placed]) -> list[History]:
        ids: dict[int, set[str]] = defaultdict(set)
        for cell, unit in units:
            ids[cell].add(unit.id)
        found = {
            cell: await asyncio.to_thread(self._cells[cell].histories.read, own)
            for cell, own in ids.items()
        }
        return [found[cell][unit.id] for cell, unit in units]
