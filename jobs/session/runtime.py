"""Keeps a session's models up, and runs the units that it is asked for."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack

from duologue.actors.caller import Caller
from duologue.actors.controller import ControllerActor
from duologue.core.questions import Answer, Ask, Call, answer
from duologue.core.scope import Entry, History, Ledger
from duologue.core.units import Result, Unit, run_unit, totals_of
from duologue.core.usage import Usage, add_call, usage_of
from duologue.errors import RunError
from duologue.jobs.running.budget import Budget
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.models import Demand, Ready, ready_models
from duologue.jobs.running.work import demand_of
from duologue.plugin import TIMEOUT_S
from duologue.threads import BackgroundLoop, result_of


class _SharedLedger(Ledger):
    """Its history also holds the calls of other branches and judgings, which are not its own."""

    def all_calls(self) -> list[Call]:
        return self.calls


class Runtime:
    """A session's models, budget and journal. The journal is kept in memory."""

    def __init__(self, cell: Cell) -> None:
        self._config, self._prompts = cell.config, cell.job.prompts
        self._budget = Budget(cell.config, cell.max_calls, cell.config.models)
        self._journals: dict[str, History] = defaultdict(History)
        self._stack, self._running = ExitStack(), set[str]()
        self._needs: set[object] | None = None
        self.usage: dict[str, Usage] = {}

    def start(self, cell: Cell) -> None:
        """Starts the models that the cell needs, unless they are all up."""
        demand = demand_of([cell], whole=True)
        if self._needs is not None and _needs_of(demand) <= self._needs:
            return
        self.stop()
        with ExitStack() as stack:
            ready = stack.enter_context(ready_models(cell.config, demand, self._prompts))
            self.loop = BackgroundLoop()
            stack.callback(self.loop.close)
            result_of(self.loop.submit(self._open(ready)))
            stack.callback(lambda: result_of(self.loop.submit(self._close())))
            self._stack, self._needs = stack.pop_all(), _needs_of(demand)
        self.served = {name: model.served_name for name, model in ready.models.items()}

    def stop(self) -> None:
        self._needs = None
        self._stack.close()

    async def run(
        self, unit: Unit, root: str, line: str, on_call: Callable[[Call], None] = lambda _: None
    ) -> Result:
        """Replays what the journal of `root` holds. A failure is raised, and can be tried again.

        Units of one `line` would make the same calls, so they run one after another.
        """
        async with self._changed:
            await self._changed.wait_for(lambda: self._may_start(line))
            self._running.add(line)
        journal, new, refused = self._journals[root], list[Entry](), list[Ask]()
        exhaustion = self._budget.exhaustion()

        async def replay_only(ask: Ask) -> Answer:
            refused.append(ask)
            replayed = await answer(ask, self._prompts, {})
            refused.remove(ask)
            return replayed

        def note(entry: Entry) -> None:
            if not refused:
                new.append(entry)
                journal.journalled.append(entry)
            if isinstance(entry, Call):
                add_call(self.usage, entry)
                self._budget.spend(usage_of([entry]))
                on_call(entry)

        TIMEOUT_S.set(self._config.plugin_timeout_s)
        ledger = _SharedLedger(
            root,
            unit.seed,
            replay_only if exhaustion else self._caller.answer,
            self._controller.decide,
            max_tries=self._config.max_tries,
            history=journal,
            on_new_entry=note,
        )
        try:
            result = await run_unit(unit, ledger)
        finally:
            self._running.discard(line)
            async with self._changed:
                self._changed.notify_all()
        if refused:
            raise RunError(f"{exhaustion} Save this session, and open another.")
        self._budget.finish(*totals_of([result]))
        if result.reason:
            journal.stored += new  # As for a stored failure, the next run gets its tries anew.
            raise RunError(f"{unit.kind} failed with {result.reason}: {result.error}")
        return result

    def _may_start(self, line: str) -> bool:
        count = len(self._running)
        has_room = count < self._config.concurrency and self._budget.num_covered >= count + 1
        return not count or (has_room and line not in self._running)

    async def _open(self, ready: Ready) -> None:
        self._caller = Caller(0, 1, self._prompts, ready.access(self._config), limiter=None)
        self._controller = ControllerActor(self._prompts, ready.services)
        self._changed = asyncio.Condition()

    async def _close(self) -> None:
        await self._caller.close()
        await self._controller.close()


def _needs_of(demand: Demand) -> set[object]:
    services = {"embedder": demand.embeds, "surrogate": demand.surrogates is not None}
    return {
        *(("model", one.model) for one in demand.samples),
        *((model, one.id) for model, own in demand.adapters.items() for one in own),
        *(name for name, is_needed in services.items() if is_needed),
        *(demand.surrogates or ()),
    }
