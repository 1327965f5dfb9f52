"""The embedder and the reward surrogate as Serve deployments, and the clients that call them."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
from ray import serve

from duologue.config.services import EndpointEmbedder, LocalEmbedder, SurrogateDeployment
from duologue.engine.embedder import Floats
from duologue.engine.model import FATAL_REASONS
from duologue.errors import Failure, ModelError
from duologue.methods.also.surrogate.requests import Fitted, Refit, UcbFitted, UcbRefit, Weights
from serving.backend import PassingFault
from serving.batching import Batcher
from serving.delivery import backoff_s
from serving.embedders import Cached, EmbeddingEndpoint, Encoder
from serving.replicas import (
    Device,
    ServeBackend,
    affinity_router,
    batching_options,
)

# Short beside a turn. Under load, a batch fills while the one before it is at work.
BATCH_WAIT_S = 0.02
GB = 10**9


class EmbedderReplica:
    """Holds a model and a cache, so a restart loses only the calls in flight."""

    def __init__(
        self,
        config: LocalEmbedder | EndpointEmbedder,
        endpoint: EmbeddingEndpoint | None,
        device: Device,
    ) -> None:
        with device.starting():
            embedder = (
                Encoder(config, device.claim()) if isinstance(config, LocalEmbedder) else endpoint
            )
        assert embedder
        # A local model sorts all that it is given by length, and makes its own batches.
        self._embedder = (
            Cached(embedder, batch_size=config.max_batch_size) if endpoint else Cached(embedder)
        )
        self._batcher = Batcher(self._embed_batch, config.max_batch_size, BATCH_WAIT_S)

    async def batch_sizes(self) -> Counter[int]:
        return self._batcher.sizes

    async def embed(self, texts: list[str]) -> Any:
        return await self._batcher(texts)

    async def _embed_batch(self, requests: list[list[str]]) -> list[Any]:
        try:
            vectors = await self._embedder.embed(list(chain.from_iterable(requests)))
        except ModelError as error:
            return [error] * len(requests)
        return np.split(vectors, np.cumsum([len(texts) for texts in requests[:-1]], dtype=int))


class SurrogateReplica:
    """Holds saved weights and a cache, so a restart loses only the refits in flight."""

    def __init__(
        self, config: SurrogateDeployment, saved: Mapping[str, Weights], device: Device
    ) -> None:
        from duologue.methods.also.surrogate.engine import SurrogateEngine

        with device.starting():
            self._engine = SurrogateEngine(device.claim(), int(config.memory_gb * GB), saved)
        self._thread = ThreadPoolExecutor(1)
        self._batcher = Batcher(self._fit_batch, config.max_batch_size, BATCH_WAIT_S)
        self._num_alone = 0

    async def batch_sizes(self) -> Counter[int]:
        return self._batcher.sizes + Counter({1: self._num_alone})

    async def fit(self, request: Refit | UcbRefit) -> Fitted | UcbFitted:
        """A refit that would have a chunk to itself gains nothing by waiting for a batch's end."""
        if isinstance(request, Refit) and self._engine.fills_a_chunk(request):
            self._num_alone += 1
            return (await self._fit_batch([request]))[0]
        return await self._batcher(request)

    async def _fit_batch(self, requests: list[Refit | UcbRefit]) -> list[Fitted | UcbFitted]:
        return await asyncio.wrap_future(self._thread.submit(self._fit, requests))

    def _fit(self, requests: list[Refit | UcbRefit]) -> list[Fitted | UcbFitted]:
        plain = iter(self._engine.refit([one for one in requests if isinstance(one, Refit)]))
        ucb = iter(self._engine.refit_ucb([one for one in requests if isinstance(one, UcbRefit)]))
        return [next(plain) if isinstance(one, Refit) else next(ucb) for one in requests]


def embedder_application(
    config: LocalEmbedder | EndpointEmbedder, device: Device
) -> serve.Application:
    # Made here, since the key is in the driver's environment.
    endpoint = EmbeddingEndpoint(config) if isinstance(config, EndpointEmbedder) else None
    replicas = config.replicas if isinstance(config, LocalEmbedder) else 1
    options = batching_options(replicas, config.max_batch_size, device.gpus)
    return serve.deployment(**options)(EmbedderReplica).bind(config, endpoint, device)


def surrogate_application(
    config: SurrogateDeployment, saved: Mapping[str, Weights], device: Device
) -> serve.Application:
    options = batching_options(config.replicas, config.max_batch_size, device.gpus)
    if config.replicas > 1:  # A warm start finds its agent's last weights on one replica.
        options["request_router_config"] = affinity_router()
    return serve.deployment(**options)(SurrogateReplica).bind(config, saved, device)


class _Client:
    """Sends a call again after a passing fault. One that lasts for `outage_s` stops the job."""

    def __init__(
        self,
        name: str,
        backend: ServeBackend,
        config: LocalEmbedder | EndpointEmbedder | SurrogateDeployment,
    ) -> None:
        self._name = name
        self._backend = backend
        self._config = config

    async def _call(self, method: str, request: object, affinity: str) -> Any:
        config, give_up_at, attempts = self._config, None, 0
        # An endpoint's own limit is kept in the replica, where a call may also wait behind another.
        limit_s = config.timeout_s * (3 if isinstance(config, EndpointEmbedder) else 1)
        while True:
            attempts += 1
            try:
                async with asyncio.timeout(limit_s):
                    return await self._backend.call(method, request, affinity)
            except TimeoutError:
                fault = PassingFault("timeout", f"no reply within {limit_s:g} s")
            except PassingFault as passing:
                fault = passing
            except ModelError as error:
                # A batch shares its error, so no one unit is the cause.
                reason = error.reason if error.reason in FATAL_REASONS else "outage"
                raise Failure(reason, f"the {self._name}: {error}") from None
            give_up_at = give_up_at or time.monotonic() + config.outage_s
            wait_s = max(backoff_s(attempts), fault.retry_after_s or 0)
            if time.monotonic() + wait_s > give_up_at:
                raise Failure("outage", f"the {self._name} keeps failing. The last fault: {fault}")
            await asyncio.sleep(wait_s)


class EmbedderClient(_Client):
    async def embed(self, texts: Sequence[str]) -> Floats:
        return await self._call("embed", list(texts), "any")


class SurrogateClient(_Client):
    async def refit(self, request: Refit) -> Fitted:
        return await self._call("fit", request, str(request.seed))

    async def refit_ucb(self, request: UcbRefit) -> UcbFitted:
        return await self._call("fit", request, str(request.seed))
