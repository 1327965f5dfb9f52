"""The runner actor, which runs hundreds of units at once and writes their rows."""

import asyncio
import faulthandler
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, NoReturn

import msgspec
from msgspec import structs

from duologue.actors.caller import Caller
from duologue.actors.handles import ActorRef, get_actor
from duologue.actors.load import ActorLoad, CpuMeter
from duologue.actors.packed_unit import PackedUnit
from duologue.actors.shard import Shard
from duologue.actors.tally import Tallies, tally_call
from duologue.actors.writer import Storage
from duologue.core.decisions import Decide, Decided
from duologue.core.questions import Answer, Ask, Call
from duologue.core.scope import Entry, History, Ledger
from duologue.core.units import Result, Unit, run_unit
from duologue.errors import Failure, RunError
from duologue.plugin import TIMEOUT_S, refusing_plugins
from duologue.serving.channel import ActorLost, Channel, ChannelServer, own_actor_id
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
USAGE_INTERVAL_S = 0.25

# A unit with its cell and its history, and the failure to record if it must not be run again.
Work = tuple[int, Unit, History | None, Failure | None]


class RunnerSettings(NamedTuple):
    """What all of a job's runners share. Give `plugin_timeout_s` only with plug-ins.

    The driver gets a result's rows only for the `observed_tables`.
    """

    storage: Storage
    max_tries: int
    plugin_timeout_s: float | None = None
    observed_tables: Sequence[str] = ()
    has_budget: bool = False


class Peers(NamedTuple):
    """The actors that one runner talks to. Without agents, `make_caller` gives it its own."""

    controllers: Sequence[ActorRef]
    agents: Sequence[str] = ()
    judges: Sequence[str] = ()
    make_caller: Callable[[], Caller] | None = None


class Runner(ChannelServer):
    """Its death loses the units that it has not committed. Others replay them from the journal.

    Its replacement has the same `name`, and a new `shard`.
    """

    def __init__(
        self, name: str, shard: str, num_runners: int, settings: RunnerSettings, peers: Peers
    ) -> None:
        super().__init__(self._run)
        self._settings = settings
        self._agents = [Channel(get_actor(one), name) for one in peers.agents]
        self._judges = [Channel(get_actor(one), name, JUDGE_LINGER_S) for one in peers.judges]
        self._controllers = [Channel(get_actor(one), name) for one in peers.controllers]
        self._caller = peers.make_caller() if peers.make_caller else None
        self._shard = Shard(shard, settings.storage, num_runners)
        self._is_an_actor = bool(own_actor_id())
        self._usage: Tallies = {}
        self._usage_taken_at = 0.0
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

    async def commit(self, cell: int, commit: Commit, unit_ids: Sequence[str]) -> list[str]:
        return await self._shard.commit(cell, commit, unit_ids)

    async def merge(self, cell: int, merge: Merge) -> None:
        await self._shard.writer.merge.remote(cell, merge)

    async def take_usage(self) -> Tallies:
        """The calls and tokens since this was last asked. Raises if journalling has failed."""
        self._shard.check()
        usage, self._usage, self._usage_taken_at = self._usage, {}, time.monotonic()
        return usage

    async def take_load(self) -> ActorLoad:
        num_deciding = sum(channel.num_open for channel in self._controllers)
        models = (await self._caller.take_load()).models if self._caller else {}
        return ActorLoad("runner", *self._cpu.take(), models, num_deciding)

    async def drain(self) -> None:
        if self._caller:
            await self._caller.drain()

    async def halt(self) -> None:
        """Abandons the open units, and journals every reply that is not in a commit."""
        await self.cancel_calls()
        await self._shard.checkpoint()

    async def close(self) -> None:
        """For a runner whose process goes on."""
        if self._caller:
            await self._caller.close()

    async def _run(self, work: Work) -> tuple[Result, Tallies]:
        """With a budget, usage travels with each result, so its cost is known before the next."""
        cell, unit, history, crash = work
        settings = self._settings
        if settings.plugin_timeout_s:
            TIMEOUT_S.set(settings.plugin_timeout_s)
        if crash:
            result = await _failed_with(crash, unit, history or History())
        else:
            ledger = Ledger(
                unit.id,
                unit.seed,
                self._caller.answer if self._caller else self._ask_an_actor,
                partial(self._decide, cell),
                max_tries=settings.max_tries,
                history=history,
                on_new_entry=partial(self._note, cell, self._shard.journal_of(cell)),
            )
            result = await run_unit(unit, ledger)
        self._shard.hold(cell, result)
        is_due = settings.has_budget or time.monotonic() - self._usage_taken_at > USAGE_INTERVAL_S
        return self._for_driver(result), await self.take_usage() if is_due else {}

    def _for_driver(self, result: Result) -> Result:
        observed = self._settings.observed_tables
        tables = msgspec.msgpack.decode(result.packed_rows) if observed else {}
        rows = msgspec.msgpack.encode({name: tables[name] for name in observed if name in tables})
        follow_ups = [PackedUnit.of(one) if self._is_an_actor else one for one in result.follow_ups]
        return structs.replace(
            result, packed_rows=rows, follow_ups=follow_ups, held_bytes=len(result.packed_rows)
        )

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
