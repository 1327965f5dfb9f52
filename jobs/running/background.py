"""The driver's concurrent tasks."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class TaskSet:
    """Keeps tasks alive, and calls `on_done` with each one's error or `None`."""

    def __init__(self, on_done: Callable[[BaseException | None], None]) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._on_done = on_done

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._end)

    async def join(self) -> None:
        """Also waits for the tasks that are spawned meanwhile."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.join()

    def _end(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._on_done(None if task.cancelled() else task.exception())
