"""Loads a job's models and services into this process, for `engine: inline`."""

from collections.abc import Mapping, Sequence
from typing import Any

from duologue.config.services import Hosted
from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import ModelError, RunError, last_line
from duologue.serving.backend import TransientError
from duologue.serving.device import Device
from duologue.serving.engine_stats import EngineStats
from duologue.serving.routing import Affinity
from duologue.serving.services import EmbedderReplica, replica_of
from duologue.store.adapter import Adapter


class InlineBackend:
    """Calls a replica of this process, as `ServeBackend` calls one on Ray Serve."""

    def __init__(self, replica: Any) -> None:
        self._replica = replica

    async def complete(self, request: ChatRequest) -> ChatReply:
        return await self.call("complete", request, request.affinity)

    async def call(self, method: str, request: object, affinity: Affinity) -> Any:
        try:
            result = await getattr(self._replica, method)(request)
        except Exception as error:
            raise TransientError("replica_error", last_line(repr(error))) from None
        if isinstance(result, ModelError):
            raise result
        return result

    def engine_stats(self) -> dict[str, EngineStats]:
        return {"inline": self._replica.engine_stats()}

    async def close(self) -> None:
        if isinstance(self._replica, EmbedderReplica):
            await self._replica.close()


def load_inline(
    models: Mapping[str, Hosted],
    gpus: Mapping[str, float],
    saved: Mapping[str, Any],
    adapters: Mapping[str, Sequence[Adapter]],
) -> dict[str, InlineBackend]:
    """One replica of each, by its section of the config."""
    backends = {}
    for section, config in models.items():
        device = Device(gpus[section], 1, is_inline=True)
        distinct = {one.id: one for one in adapters.get(section, ())}
        try:
            kind, arguments = replica_of(config, device, saved, distinct.values)
            backends[section] = InlineBackend(kind(*arguments))
        except Exception as error:
            raise RunError(f"{section}: did not load: {type(error).__name__}: {error}") from None
    return backends
