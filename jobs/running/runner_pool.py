"""The driver's view of its runners: which are ready, which gets a unit, and which are replaced."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from itertools import count, filterfalse, islice
from typing import Any

from duologue.actors.messages import Report, UnitRange
from duologue.actors.pools import Pools
from duologue.actors.runner import MAX_ACTOR_LOSSES
from duologue.actors.sizes import report_interval_s
from duologue.errors import RunError
from duologue.jobs.running.background import TaskSet
from duologue.serving.channel import ActorLost, is_actor_loss
from duologue.store.journal import new_shard_name

RESIZE_INTERVAL_S = 5.0
# A cell keeps to its own few runners, and so has few files, until they have this much more to do.
MAX_LOAD_OVER_MEAN = 1.25
# Units join a message that is about to leave, unless another runner has this share less to do.
MESSAGE_WORTH_SHARE = 0.1
# How long a message to or from a runner is held, at least, for more units to join it.
MIN_LINGER_S = 0.02
# However short the units are, the driver sends no more than this.
MAX_MESSAGES_PER_S = 400


class RunnerClient:
    """One life of one runner. Every call that its death ends raises the same `ActorLost`."""

    def __init__(self, actor: Any, shard: str, index: int | None, pool: "RunnerPool") -> None:
        """A spare runner has no `index`."""
        self.actor, self.shard, self.index = actor, shard, index
        self.loss: ActorLost | None = None
        # The numbers of the units that it has been sent, and has not reported.
        self.running: set[int] = set()
        self._outbox: list[UnitRange] = []
        # Whether a message is about to leave, which will take the outbox with it.
        self.has_message = False
        self._pool = pool

    def send(self, units: UnitRange) -> None:
        self.running.update(range(units.first, units.first + len(units.units)))
        self._outbox.append(units)
        if not self.has_message:
            self.has_message = True
            self._pool.sending.spawn(self._send_soon())

    async def _send_soon(self) -> None:
        if ranges := await self._take_outbox():
            with suppress(ActorLost):  # The wait for its report ends with the same loss.
                await self.call("start", ranges)

    async def _take_outbox(self) -> list[UnitRange]:
        self.has_message = True
        await asyncio.sleep(self._pool.linger_s / 2)
        ranges, self._outbox, self.has_message = self._outbox, [], False
        return ranges

    async def report(self) -> Report:
        """The request carries the units that took the places which the last report freed."""
        pool, ranges = self._pool, await self._take_outbox()
        interval_s = report_interval_s(len(pool.ready))
        report = await self.call("report", ranges, pool.linger_s, interval_s, pool.is_urgent)
        self.running.difference_update(report.ended)
        return report

    async def call(self, method: str, *arguments: object) -> Any:
        try:
            return await getattr(self.actor, method).remote(*arguments)
        except Exception as error:
            if is_actor_loss(error):
                raise self._lost(error) from None
            raise

    def _lost(self, error: Exception) -> ActorLost:
        if not self.loss:
            self.loss = ActorLost(str(error))
            self._pool.remove(self)
        return self.loss


class RunnerPool:
    """Keeps as many runners as the cluster has room for."""

    def __init__(
        self, pools: Pools, num_cells: int, on_done: Callable[[BaseException | None], None]
    ) -> None:
        self.ready: list[RunnerClient] = []
        # Those and the spare ones, in a dict for its order.
        self.every: dict[RunnerClient, None] = {}
        # Whether the job waits for results, so that runners report them without delay.
        self.is_urgent = False
        self.sending = TaskSet(on_done)
        self._pools, self._num_cells = pools, num_cells
        self._tasks = TaskSet(on_done)
        # Of the runners that are ready or starting.
        self._indexes: set[int] = set()
        self._has_one, self._has_lost_one = asyncio.Event(), asyncio.Event()
        self._is_closed = False

    @property
    def num_running(self) -> int:
        return sum(map(_load, self.every))

    @property
    def linger_s(self) -> float:
        return max(MIN_LINGER_S, len(self.ready) / MAX_MESSAGES_PER_S)

    async def open(self) -> None:
        """Waits for all of the first runners, or the quickest would get all of the first units."""
        await asyncio.gather(*map(self._add, await self._missing()))
        self._tasks.spawn(self._keep_size())

    async def close(self) -> None:
        """Starts no more runners, and so ends any wait for one."""
        self._is_closed = True
        self._has_one.set()
        await self._tasks.cancel()
        await self.sending.cancel()

    async def wait_for_one(self) -> None:
        while not self.ready:
            if self._is_closed:
                raise ActorLost("no runner is left")
            await self._has_one.wait()

    def choose(self, cell: int) -> RunnerClient:
        ready = self.ready
        first, mean = cell % len(ready), self.num_running / len(ready)
        worth = MESSAGE_WORTH_SHARE * mean
        own = ready[first :: self._num_cells]
        runner = min(own, key=lambda one: _load(one) - worth * one.has_message)
        if _load(runner) <= MAX_LOAD_OVER_MEAN * mean:
            return runner
        return next(one for one in ready[first:] + ready[:first] if _load(one) <= mean)

    async def call_any(self, method: str, *arguments: object) -> Any:
        for _ in range(MAX_ACTOR_LOSSES):
            await self.wait_for_one()
            try:
                return await random.choice(self.ready).call(method, *arguments)
            except ActorLost as error:
                lost = error
        raise keep_dying(lost)

    async def start(self, index: int | None = None) -> RunnerClient:
        for _ in range(MAX_ACTOR_LOSSES):
            shard = new_shard_name()
            try:
                actor = await self._pools.start_runner(index or 0, shard, is_spare=index is None)
            except Exception as error:
                if not is_actor_loss(lost := error):
                    raise
            else:
                self.every[runner := RunnerClient(actor, shard, index, self)] = None
                return runner
        raise keep_dying(lost)

    def remove(self, runner: RunnerClient) -> None:
        self._pools.stop_runner(runner.actor)
        self.every.pop(runner, None)
        if runner.index is not None:
            self.ready.remove(runner)
            self._indexes.remove(runner.index)
            self._has_lost_one.set()
            if not (self.ready or self._is_closed):
                self._has_one.clear()

    async def _add(self, index: int) -> None:
        self.ready.append(await self.start(index))
        self._has_one.set()

    async def _missing(self) -> list[int]:
        size = await self._pools.resize()
        free = filterfalse(self._indexes.__contains__, count())
        self._indexes.update(missing := list(islice(free, max(0, size - len(self._indexes)))))
        return missing

    async def _keep_size(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RESIZE_INTERVAL_S):
                    await self._has_lost_one.wait()
            self._has_lost_one.clear()
            for index in await self._missing():
                self._tasks.spawn(self._add(index))


def keep_dying(last_loss: Exception) -> RunError:
    return RunError(f"The runners keep dying: {last_loss}")


def _load(runner: RunnerClient) -> int:
    return len(runner.running)
