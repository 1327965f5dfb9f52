"""The real embedder and surrogate in this process, batched as Serve would batch them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from duologue.methods.also.surrogate.engine import SurrogateEngine
from duologue.methods.also.surrogate.requests import Weights

BATCH_WAIT_S = 0.001


class _Batcher:
    def __init__(self, run: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        self._run = run
        self._requests: list[Any] = []
        self._batch: asyncio.Task[Sequence[Any]] | None = None

    async def __call__(self, request: Any) -> Any:
        index = len(self._requests)
        self._requests.append(request)
        self._batch = self._batch or asyncio.create_task(self._run_when_no_more_come())
        return (await self._batch)[index]

    async def _run_when_no_more_come(self) -> Sequence[Any]:
        seen = 0
        while seen < len(self._requests):
            seen = len(self._requests)
            await asyncio.sleep(BATCH_WAIT_S)
        requests, self._requests, self._batch = self._requests, [], None
        return self._run(requests)


class LocalFitter:
    def __init__(self, saved: Mapping[str, Weights] | None = None) -> None:
        self._fit = _Batcher(SurrogateEngine(saved=saved or {}).fit)

    async def refit(self, request: Any) -> Any:
        return await self._fit(request)
