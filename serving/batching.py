"""Gathers a replica's requests into batches.

`serve.batch` closes a batch on a timer even while the one before is at work, so a busy replica
gets a queue of tiny batches. Here a batch stays open until it can start.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Batcher(Generic[Request, Reply]):
    """Runs requests in batches, one at a time. A batch that is not full waits `wait_s` for more."""

    def __init__(
        self,
        work: Callable[[list[Request]], Awaitable[Sequence[Reply]]],
        max_size: int,
        wait_s: float,
    ) -> None:
        # How many batches there have been of each size.
        self.sizes: Counter[int] = Counter()
        self.num_running = 0
        self._work, self._max_size, self._wait_s = work, max_size, wait_s
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._worker: asyncio.Task[None] | None = None

    @property
    def num_waiting(self) -> int:
        return len(self._waiting)

    async def __call__(self, request: Request) -> Reply:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work_off())
        return await reply

    async def _work_off(self) -> None:
        while self._waiting:
            if len(self._waiting) < self._max_size:
                await asyncio.sleep(self._wait_s)
            wanted = [(request, reply) for request, reply in self._waiting if not reply.cancelled()]
            batch, self._waiting = wanted[: self._max_size], wanted[self._max_size :]
            if batch:
                await self._answer(batch)

    async def _answer(self, batch: Sequence[tuple[Request, asyncio.Future[Reply]]]) -> None:
        self.sizes[len(batch)] += 1
        self.num_running = len(batch)
        try:
            results = await self._work([request for request, _ in batch])
            for (_, reply), result in zip(batch, results, strict=True):
                if not reply.done():
                    reply.set_result(result)
        except Exception as error:
            for _, reply in batch:
                if not reply.done():
                    reply.set_exception(error)
        finally:
            self.num_running = 0
