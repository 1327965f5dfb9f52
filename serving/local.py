"""The `local` back end: a transformers model, with its requests batched."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable

from duologue.config.models import LocalModel
from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import ModelError
from duologue.serving.batching import Batcher
from duologue.serving.device import Device
from duologue.serving.engine_stats import EngineStats, gpu_readings, gpu_uuid
from duologue.serving.replica_base import Replica
from duologue.store.adapter import Adapter

# Long enough for the next turns of the batch just answered to arrive, and short beside a turn.
BATCH_WAIT_S = 0.1


class LocalReplica(Replica):
    """Holds the weights and a prefix cache. A restart loses the cache and the calls in flight."""

    def __init__(
        self, config: LocalModel, device: Device, adapters: Callable[[], Iterable[Adapter]]
    ) -> None:
        from duologue.serving.local_engine import LocalEngine

        with device.starting():
            claimed = device.claim()
            self._engine = LocalEngine(config, claimed, adapters())
        # GPUs are read through a module of Ray's.
        self._gpus = [uuid] if not device.is_inline and (uuid := gpu_uuid(claimed)) else []
        self._prompt_tokens = self._cached_tokens = self._generation_tokens = 0
        self._batcher = Batcher(self._generate, config.max_batch_size, BATCH_WAIT_S)

    async def complete(self, request: ChatRequest) -> ChatReply | ModelError:
        return await self._batcher(request)

    async def batch_sizes(self) -> Counter[int]:
        return self._batcher.sizes

    def engine_stats(self) -> EngineStats:
        """A batch's tokens count when the batch ends. A prompt counts once, whatever its `n`."""
        has_cache = self._engine.prefix_cache is not None
        return EngineStats(
            num_running=self._batcher.num_running,
            num_waiting=self._batcher.num_waiting,
            prompt_tokens=self._prompt_tokens,
            generation_tokens=self._generation_tokens,
            prefix_cache_queries=self._prompt_tokens if has_cache else None,
            prefix_cache_hits=self._cached_tokens if has_cache else None,
            **gpu_readings(self._gpus),
        )

    async def _generate(self, requests: list[ChatRequest]) -> list[ChatReply | ModelError]:
        results = await asyncio.to_thread(self._engine.generate, requests)
        for reply in results:
            if isinstance(reply, ChatReply):
                self._prompt_tokens += reply.prompt_tokens or 0
                self._cached_tokens += reply.cached_tokens or 0
                self._generation_tokens += reply.completion_tokens or 0
        return results
