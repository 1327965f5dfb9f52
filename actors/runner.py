"""The runner actor, which runs hundreds of units at once and owns their state."""

import asyncio
import faulthandler
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from msgspec import structs

from duologue.actors.caller import Caller, ModelAccess
from duologue.actors.handles import ActorRef, get_actor, own_actor_id
from duologue.actors.load import ActorLoad, CpuMeter
from duologue.actors.tally import Tallies, tally_call
from duologue.core.decisions import Decide, Decided
from duologue.core.questions import Answer, Ask, Call
from duologue.core.scope import Entry, History, Ledger
from duologue.core.units import Result, Unit, run_unit
from duologue.errors import RunError
from duologue.plugin import TIMEOUT_S
from duologue.prompts import Prompts
from duologue.serving.channel import ActorLost, Channel, ChannelServer
from duologue.store.journal import Batch

JOURNAL_INTERVAL_S = 0.5
# A verdict takes long anyway, so these calls can wait longer for others to travel with.
JUDGE_ROLES = ("judge", "evaluator", "rater")
JUDGE_LINGER_S = 0.02
# A call that outlives this many of its actors is probably what kills them.
MAX_ACTOR_LOSSES = 20
# Beyond plugin_timeout_s, so that a busy machine is not taken for a plug-in that blocks.
BLOCKED_GRACE_S = 3.0
MAX_PLUGIN_THREADS = 10_000


class Runner(ChannelServer):
    """A restart loses its open units. The driver sends them again, and the journal replays them."""

    def __init__(
        self,
        agents: Sequence[str],
        judges: Sequence[str],
        controllers: Sequence[ActorRef],
        writer: ActorRef,
        max_tries: int,
        plugin_timeout_s: float | None = None,
    ) -> None:
        super().__init__(self._run)
        me = own_actor_id() or "inline"
        self._agents = [Channel(get_actor(name), me) for name in agents]
        self._judges = [Channel(get_actor(name), me, JUDGE_LINGER_S) for name in judges]
        self._controllers = [Channel(get_actor(name), me) for name in controllers]
        self._writer = get_actor(writer)
        self._max_tries = max_tries
        self._unjournalled: dict[int, list[Entry]] = {}
        self._usage: Tallies = {}
        self._cpu = CpuMeter()
        self._flush_lock = asyncio.Lock()
        self._journalling = asyncio.ensure_future(self._journal_forever())
        self._plugin_timeout_s = plugin_timeout_s
        if plugin_timeout_s:
            # In the default pool, a few threads that hang would hold up every other unit's.
            threads = ThreadPoolExecutor(MAX_PLUGIN_THREADS)
            asyncio.get_event_loop().set_default_executor(threads)
        if plugin_timeout_s and agents:  # Only such a runner has its process to itself.
            self._watchdog = asyncio.ensure_future(_exit_if_blocked(plugin_timeout_s))

    async def take_usage(self) -> Tallies:
        """The calls and tokens since this was last asked. Raises if journalling has failed."""
        if self._journalling.done():
            self._journalling.result()
        usage, self._usage = self._usage, {}
        return usage

    async def take_load(self) -> ActorLoad:
        num_deciding = sum(channel.num_open for channel in self._controllers)
        return ActorLoad("runner", *self._cpu.take(), num_deciding=num_deciding)

    async def halt(self) -> None:
        """Abandon the open units, and journal every reply that they had received."""
        await self.cancel_calls()
        await self._flush()

    async def _run(self, work: tuple[int, Unit, History | None]) -> tuple[Result, Tallies]:
        """Usage travels with the result, so no place is given away before its cost is known."""
        cell, unit, history = work
        if self._plugin_timeout_s:
            TIMEOUT_S.set(self._plugin_timeout_s)
        ledger = Ledger(
            unit.id,
            unit.seed,
            self._respond,
            partial(self._decide, cell),
            max_tries=self._max_tries,
            history=history,
            on_new_entry=partial(self._note, cell),
        )
        return await run_unit(unit, ledger), await self.take_usage()

    async def _respond(self, ask: Ask) -> Answer:
        role = ask.question.role
        return await _call(self._judges if role in JUDGE_ROLES else self._agents, ask, role)

    async def _decide(self, cell: int, request: Decide) -> Decided:
        """A unit keeps to one controller, whose cache holds its embeddings."""
        channel = self._controllers[hash(request.unit_id) % len(self._controllers)]
        return await _call([channel], (request, cell), "controller")

    def _note(self, cell: int, entry: Entry) -> None:
        self._unjournalled.setdefault(cell, []).append(entry)
        if isinstance(entry, Call):
            tally_call(self._usage, cell, entry)

    async def _journal_forever(self) -> None:
        while True:
            await asyncio.sleep(JOURNAL_INTERVAL_S)
            await self._flush()

    async def _flush(self) -> None:
        async with self._flush_lock:
            entries, self._unjournalled = self._unjournalled, {}
            if entries:
                batches = {cell: Batch.of(some) for cell, some in entries.items()}
                await self._writer.journal.remote(batches)


class LoneRunner(Runner):
    """The only runner of a small job or of an inline one. It calls the models itself."""

    def __init__(
        self,
        prompts: Prompts,
        models: Mapping[str, ModelAccess],
        controllers: Sequence[ActorRef],
        writer: ActorRef,
        max_tries: int,
        plugin_timeout_s: float | None = None,
    ) -> None:
        super().__init__((), (), controllers, writer, max_tries, plugin_timeout_s)
        self._caller = Caller(0, 1, prompts, models, limiter=None)

    async def drain(self) -> None:
        await self._caller.drain()

    async def close(self) -> None:
        await self._caller.close()

    async def take_load(self) -> ActorLoad:
        of_calls = await self._caller.take_load()
        return structs.replace(await super().take_load(), models=of_calls.models)

    async def _respond(self, ask: Ask) -> Answer:
        return await self._caller.answer(ask)


async def _exit_if_blocked(limit_s: float) -> None:
    """Code that blocks the loop cannot be interrupted. This timer needs neither it nor the GIL."""
    while True:
        faulthandler.dump_traceback_later(limit_s + BLOCKED_GRACE_S, exit=True, file=2)
        await asyncio.sleep(BLOCKED_GRACE_S / 3)


async def _call(pool: Sequence[Channel], payload: object, role: str) -> Any:
    for _ in range(MAX_ACTOR_LOSSES):
        try:
            return await min(pool, key=lambda channel: channel.num_open).call(payload)
        except ActorLost as error:
            lost = error
    raise RunError(f"The {role} actors keep dying: {lost}")
