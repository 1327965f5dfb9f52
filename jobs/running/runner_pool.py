"""The driver's view of its runners: which are ready, which gets a unit, and which are replaced."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count, filterfalse, islice
from typing import Any

from duologue.actors.pools import Pools
from duologue.actors.runner import MAX_ACTOR_LOSSES, Work
from duologue.actors.sizes import report_interval_s
from duologue.actors.tally import Tallies
from duologue.core.units import Result
from duologue.errors import RunError
from duologue.jobs.running.background import TaskSet
from duologue.serving.channel import ActorLost, Channel, is_actor_loss
from duologue.store.journal import new_shard_name

RESIZE_INTERVAL_S = 5.0
# A cell keeps to its own few runners, and so has few files, until they have this much more to do.
MAX_LOAD_OVER_MEAN = 1.25
# A runner reports its results at intervals of this share of a unit's time, and gets the next
# units in return. So a message holds many of each, and places are idle for half of that share.
LINGER_SHARE = 0.05
MIN_LINGER_S = 0.02
# However short the units are, the driver sends no more than this.
MAX_MESSAGES_PER_S = 400
# The number of latest units over which a unit's time is averaged.
LINGER_WINDOW = 100


class RunnerClient:
    """One life of one runner. Every call that its death ends raises the same `ActorLost`."""

    def __init__(self, actor: Any, shard: str, index: int | None, pool: "RunnerPool") -> None:
        """A spare runner has no `index`."""
        self.actor, self.shard, self.index = actor, shard, index
        self.channel = Channel(actor, "driver", MIN_LINGER_S)
        self.loss: ActorLost | None = None
        self.heard_at = time.monotonic()
        self._pool = pool

    async def run(self, work: Work) -> tuple[Result, Tallies]:
        began, pool = time.monotonic(), self._pool
        pool.num_running += 1
        try:
            reply = await self.channel.call(work)
        except ActorLost as error:
            raise self._lost(error) from None
        finally:
            pool.num_running -= 1
        self.heard_at = time.monotonic()
        pool.unit_s += (self.heard_at - began - pool.unit_s) / LINGER_WINDOW
        return reply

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
    """Keeps as many runners as the cluster has room for. `num_running` counts their open units."""

    def __init__(
        self, pools: Pools, num_cells: int, on_done: Callable[[BaseException | None], None]
    ) -> None:
        self.ready: list[RunnerClient] = []
        # Those and the spare ones, in a dict for its order.
        self.every: dict[RunnerClient, None] = {}
        self.num_running, self.unit_s = 0, 0.0
        self._pools, self._num_cells = pools, num_cells
        self._tasks = TaskSet(on_done)
        # Of the runners that are ready or starting.
        self._indexes: set[int] = set()
        self._has_one, self._has_lost_one = asyncio.Event(), asyncio.Event()
        self._is_closed = False

    async def open(self) -> None:
        """Waits for all of the first runners, or the quickest would get all of the first units."""
        await asyncio.gather(*map(self._add, await self._missing()))
        self._tasks.spawn(self._keep_size())

    async def close(self) -> None:
        """Starts no more runners, and so ends any wait for one."""
        self._is_closed = True
        self._has_one.set()
        await self._tasks.cancel()

    async def choose(self, cell: int) -> RunnerClient:
        while not self.ready:
            if self._is_closed:
                raise ActorLost("no runner is left")
            await self._has_one.wait()
        ready = self.ready
        first, mean = cell % len(ready), self.num_running / len(ready)
        runner = min(ready[first :: self._num_cells], key=_load)
        if _load(runner) <= MAX_LOAD_OVER_MEAN * mean:
            return runner
        return next(one for one in ready[first:] + ready[:first] if _load(one) <= mean)

    def pace(self, *, is_urgent: bool) -> None:
        size = len(self.ready)
        least_s = max(MIN_LINGER_S, size / MAX_MESSAGES_PER_S)
        usual_s = 0 if is_urgent else min(report_interval_s(size), LINGER_SHARE * self.unit_s)
        for runner in self.ready:
            runner.channel.linger_s, runner.channel.reply_linger_s = least_s, max(least_s, usual_s)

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
        raise RunError(f"The runners keep dying: {lost}")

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


def _load(runner: RunnerClient) -> int:
    return runner.channel.num_open
