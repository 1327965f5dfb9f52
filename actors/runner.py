"""The runner actor, which runs hundreds of units at once and writes their rows."""

import asyncio
import faulthandler
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

import msgspec
from msgspec import structs

from duologue.actors.caller import Caller
from duologue.actors.handles import ActorRef, get_actor
from duologue.actors.load import ActorLoad, CpuMeter
from duologue.actors.messages import Committed, Report, UnitRange
from duologue.actors.packed_unit import PackedUnit
from duologue.actors.shard import Shard
from duologue.actors.tally import Tallies, tally_call
from duologue.actors.writer import Storage
from duologue.core.decisions import Decide, Decided
from duologue.core.questions import Answer, Ask, Call
from duologue.core.scope import Entry, History, Ledger
from duologue.core.units import Result, Unit, run_unit, totals_of
from duologue.errors import Failure, RunError
from duologue.plugin import TIMEOUT_S, refusing_plugins
from duologue.serving.channel import ActorLost, Channel, own_actor_id, sendable, tune_actor_gc
from duologue.store.live_compaction import Merge
from duologue.store.parts import Commit

# A verdict takes long anyway, so these calls can wait longer for others to travel with.
JUDGE_ROLES = ("judge", "evaluator", "rater")
JUDGE_LINGER_S = 0.02
# A call that outlives this many of its actors is probably what kills them.
MAX_ACTOR_LOSSES = 20
# Beyond plugin_timeout_s, so that a busy machine is not taken for a plug-in that blocks.
BLOCKED_GRACE_S = 3.0
MAX_PLUGIN_THREADS = 10_000
# A runner reports at intervals of this share of a unit's time, and gets the next units in return.
# So a report covers many units, and places are idle for half of that share.
LINGER_SHARE = 0.05
# The number of latest units over which a unit's time is averaged.
LINGER_WINDOW = 100


class RunnerSettings(NamedTuple):
    """What all of a job's runners share. Give `plugin_timeout_s` only with plug-ins.

    The driver gets a result's rows only for the `observed_tables`.
    """

    storage: Storage
    max_tries: int
    plugin_timeout_s: float | None = None
    observed_tables: Sequence[str] = ()


class Peers(NamedTuple):
    """The actors that one runner talks to. Without agents, `make_caller` gives it its own."""

    controllers: Sequence[ActorRef]
    agents: Sequence[str] = ()
    judges: Sequence[str] = ()
    make_caller: Callable[[], Caller] | None = None


class Runner:
    """Its death loses the units that it has not committed. Others replay them from the journal.

    Its replacement has the same `name`, and a new `shard`.
    """

    def __init__(
        self, name: str, shard: str, num_runners: int, settings: RunnerSettings, peers: Peers
    ) -> None:
        tune_actor_gc()
        self._settings = settings
        self._agents = [Channel(get_actor(one), name) for one in peers.agents]
        self._judges = [Channel(get_actor(one), name, JUDGE_LINGER_S) for one in peers.judges]
        self._controllers = [Channel(get_actor(one), name) for one in peers.controllers]
        self._caller = peers.make_caller() if peers.make_caller else None
        self._shard = Shard(shard, settings.storage, num_runners)
        self._is_an_actor = bool(own_actor_id())
        self._usage: Tallies = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # By their units' numbers: the results that are not committed, and those not yet reported.
        self._results: dict[int, Result] = {}
        self._ended: list[int] = []
        self._error: Exception | None = None
        self._unit_s = 0.0
        self._has_news, self._is_halted = asyncio.Event(), asyncio.Event()
        self._cpu = CpuMeter()
        if timeout_s := settings.plugin_timeout_s:
            # In the default pool, a few threads that hang would hold up every other unit's.
            threads = ThreadPoolExecutor(MAX_PLUGIN_THREADS)
            asyncio.get_event_loop().set_default_executor(threads)
            if self._is_an_actor:
                self._watchdog = asyncio.ensure_future(_exit_if_blocked(timeout_s))

    async def can_write(self, job: str) -> bool:
        return await self._shard.writer.can_write.remote(job)

    async def use_writer(self, name: str) -> None:
        self._shard.writer = get_actor(name)

    async def start(self, ranges: Sequence[UnitRange]) -> None:
        for units in () if self._is_halted.is_set() else ranges:
            for number, unit in enumerate(units.units, units.first):
                self._tasks.add(task := asyncio.create_task(self._serve(units, number, unit)))
                task.add_done_callback(self._tasks.discard)

    async def report(
        self, ranges: Sequence[UnitRange], least_s: float, most_s: float, is_urgent: bool
    ) -> Report:
        """Starts the ranges. Waits up to `most_s` for a unit to end, and then a while for more."""
        await self.start(ranges)
        if await _wait(self._has_news, most_s):
            usual_s = 0 if is_urgent else min(most_s, LINGER_SHARE * self._unit_s)
            await _wait(self._is_halted, max(least_s, usual_s))
        self._shard.check()
        ended = {number: self._results[number] for number in self._ended}
        report = Report(
            self._usage,
            {number: len(result.packed_rows) for number, result in ended.items()},
            {number: _with_tables(one, ()) for number, one in ended.items() if one.reason},
            self._error,
            is_last=self._is_halted.is_set(),
        )
        self._usage, self._ended, self._error = {}, [], None
        if not report.is_last:
            self._has_news.clear()
        return report

    async def commit(self, cell: int, commit: Commit, numbers: Sequence[int]) -> Committed:
        results, observed = list(map(self._results.pop, numbers)), self._settings.observed_tables
        return Committed(
            await self._shard.commit(cell, commit, results),
            totals_of(results),
            [unit for result in results for unit in result.follow_ups],
            [_with_tables(result, observed) for result in results if observed],
        )

    async def merge(self, cell: int, merge: Merge) -> None:
        await self._shard.writer.merge.remote(cell, merge)

    async def take_load(self) -> ActorLoad:
        num_deciding = sum(channel.num_open for channel in self._controllers)
        models = (await self._caller.take_load()).models if self._caller else {}
        return ActorLoad("runner", *self._cpu.take(), models, num_deciding)

    async def drain(self) -> None:
        if self._caller:
            await self._caller.drain()

    async def halt(self) -> None:
        """Abandons the open units, and journals every reply that is not in a commit."""
        for task in self._tasks:
            task.cancel()
        self._is_halted.set()
        self._has_news.set()
        await self._shard.checkpoint()

    async def close(self) -> None:
        """For a runner whose process goes on."""
        if self._caller:
            await self._caller.close()

    async def _serve(self, units: UnitRange, number: int, unit: Unit) -> None:
        began = time.monotonic()
        try:
            result = await self._run(units.cell, unit, units.history, units.crash)
            if self._is_an_actor:
                result = structs.replace(
                    result, follow_ups=[*map(PackedUnit.of, result.follow_ups)]
                )
        except Exception as error:
            self._error = self._error or sendable(error)
        else:
            self._results[number] = result
            self._ended.append(number)
            self._unit_s += (time.monotonic() - began - self._unit_s) / LINGER_WINDOW
        self._has_news.set()

    async def _run(
        self, cell: int, unit: Unit, history: History | None, crash: Failure | None
    ) -> Result:
        settings = self._settings
        if settings.plugin_timeout_s:
            TIMEOUT_S.set(settings.plugin_timeout_s)
        if crash:
            return await _failed_with(crash, unit, history or History())
        ledger = Ledger(
            unit.id,
            unit.seed,
            self._caller.answer if self._caller else self._ask_an_actor,
            partial(self._decide, cell),
            max_tries=settings.max_tries,
            history=history,
            on_new_entry=partial(self._note, cell, self._shard.journal_of(cell)),
        )
        return await run_unit(unit, ledger)

    async def _ask_an_actor(self, ask: Ask) -> Answer:
        role = ask.question.role
        return await _call(
            self._judges if role in JUDGE_ROLES else self._agents, ask.unit_id, ask, role
        )

    async def _decide(self, cell: int, request: Decide) -> Decided:
        return await _call(self._controllers, request.unit_id, (request, cell), "controller")

    def _note(self, cell: int, journal: Callable[[Entry], None], entry: Entry) -> None:
        journal(entry)
        if isinstance(entry, Call):
            tally_call(self._usage, cell, entry)


def _with_tables(result: Result, names: Sequence[str]) -> Result:
    """A copy for the driver, with no follow-ups, and the rows of only these tables."""
    tables = msgspec.msgpack.decode(result.packed_rows) if names else {}
    rows = msgspec.msgpack.encode({name: tables[name] for name in names if name in tables})
    return structs.replace(result, packed_rows=rows, follow_ups=())


async def _wait(event: asyncio.Event, timeout_s: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


async def _failed_with(failure: Failure, unit: Unit, history: History) -> Result:
    """The unit's rows as a failure, made without its plug-ins. Its paid calls stay on record."""

    async def refuse(_: object) -> NoReturn:
        raise failure

    paid = History(history.errors, list(dict.fromkeys([*history.stored, *history.journalled])))
    with refusing_plugins(failure):
        ledger = Ledger(unit.id, unit.seed, refuse, refuse, max_tries=1, history=paid)
        return await run_unit(unit, ledger)


async def _exit_if_blocked(limit_s: float) -> None:
    """Code that blocks the loop cannot be interrupted. This timer needs neither it nor the GIL."""
    while True:
        faulthandler.dump_traceback_later(limit_s + BLOCKED_GRACE_S, exit=True, file=2)
        await asyncio.sleep(BLOCKED_GRACE_S / 3)


async def _call(pool: Sequence[Channel], unit_id: str, payload: object, role: str) -> Any:
    """A unit keeps to one actor, which knows its replica or holds its embeddings."""
    channel = pool[hash(unit_id) % len(pool)]
    for _ in range(MAX_ACTOR_LOSSES):
        try:
            return await channel.call(payload)
        except ActorLost as error:
            lost = error
    raise RunError(f"The {role} actors keep dying: {lost}")
