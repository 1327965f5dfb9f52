"""The embedder and the reward surrogate as replicas, and the clients that call them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

import numpy as np

from duologue import registry
from duologue.config.models import LocalModel
from duologue.config.services import EndpointEmbedder, Hosted, LocalEmbedder, SurrogateDeployment
from duologue.core.embedder import Floats
from duologue.errors import Failure, ModelError
from duologue.serving.backend import TransientError
from duologue.serving.batching import Batcher
from duologue.serving.device import Device
from duologue.serving.embedders import Cached, EmbeddingEndpoint, Encoder
from duologue.serving.faults import THROTTLES, Health, Retries
from duologue.serving.local import LocalReplica
from duologue.serving.replica_base import Replica
from duologue.serving.routing import Affinity, Pinned
from duologue.store.adapter import Adapter

if TYPE_CHECKING:
    from duologue.serving.inline import InlineBackend
    from duologue.serving.serve_backend import ServeBackend

# Short beside a turn. Under load, a batch fills while the one before it is at work.
BATCH_WAIT_S = 0.02
GB = 10**9
# A shared surrogate takes a batch of steps in one call.
MAX_SHARED_STEPS = 512
SHARED_WAIT_S = 0.005


class EmbedderReplica(Replica):
    """A replica that embeds texts in batches. A restart loses its cache and open calls."""

    def __init__(
        self,
        config: LocalEmbedder | EndpointEmbedder,
        endpoint: EmbeddingEndpoint | None,
        device: Device,
    ) -> None:
        with device.starting():
            if isinstance(config, LocalEmbedder):
                # A local model sorts all that it is given by length, and makes its own batches.
                self._embedder = Cached(Encoder(config, device.claim()))
            else:
                assert endpoint
                self._embedder = Cached(endpoint, batch_size=config.max_batch_size)
        self._endpoint = endpoint
        self._batcher = Batcher(self._embed_batch, config.max_batch_size, BATCH_WAIT_S)

    async def batch_sizes(self) -> Counter[int]:
        return self._batcher.sizes

    async def close(self) -> None:
        if self._endpoint:
            await self._endpoint.http.close()

    async def embed(self, texts: list[str]) -> Any:
        return await self._batcher(texts)

    async def _embed_batch(self, requests: list[list[str]]) -> list[Any]:
        try:
            vectors = await self._embedder.embed(list(chain.from_iterable(requests)))
        except ModelError as error:
            if len(requests) == 1 or error.reason in (*THROTTLES, "timeout", "connection"):
                return [error] * len(requests)
            # One text may be the cause, and it must not cost the other requests their vectors.
            alone = await asyncio.gather(*(self._embed_batch([one]) for one in requests))
            return list(chain.from_iterable(alone))
        return np.split(vectors, np.cumsum([len(texts) for texts in requests[:-1]], dtype=int))


class RunFolder(NamedTuple):
    """A run folder as the surrogate reaches it. `read` gives its decisions at some places."""

    address: str = ""
    read: Callable[[str], Awaitable[list[str]]] | None = None


class SurrogateReplica(Replica):
    """A replica that refits surrogates in batches.

    A restart loses its cache and open calls. It reads shared surrogates back from their folders.
    """

    def __init__(
        self, config: SurrogateDeployment, saved: Mapping[str, Any], device: Device
    ) -> None:
        engine = registry.provider_of("controller").surrogate_engine()
        with device.starting():
            self._engine = engine(device.claim(), int(config.memory_gb * GB), saved)
        self._thread = ThreadPoolExecutor(1)
        self._batcher = Batcher(self._fit_batch, config.max_batch_size, BATCH_WAIT_S)
        self._num_alone = 0
        self._shared = self._engine.new_shared()

    async def batch_sizes(self) -> Counter[int]:
        return self._batcher.sizes + Counter({1: self._num_alone})

    async def fit(self, request: Any) -> Any:
        """A refit that would have a chunk to itself gains nothing by waiting for a batch's end."""
        if self._engine.fills_a_chunk(request):
            self._num_alone += 1
            return (await self._fit_batch([request]))[0]
        return await self._batcher(request)

    async def share(self, batch: tuple[RunFolder, list[Any]]) -> list[Any]:
        folder, requests = batch
        return await self._shared.answer(requests, *folder)

    async def _fit_batch(self, requests: list[Any]) -> list[Any]:
        return await asyncio.wrap_future(self._thread.submit(self._engine.fit, requests))


def replica_of(
    config: Hosted,
    device: Device,
    saved: Mapping[str, Any],
    adapters: Callable[[], Iterable[Adapter]],
) -> tuple[type, tuple[Any, ...]]:
    """The class of the replica and its arguments, for either engine. vLLM's is not among them."""
    if isinstance(config, LocalModel):
        return LocalReplica, (config, device, adapters)
    if isinstance(config, SurrogateDeployment):
        return SurrogateReplica, (config, saved, device)
    # Made here, since the key is in the driver's environment.
    endpoint = EmbeddingEndpoint(config) if isinstance(config, EndpointEmbedder) else None
    return EmbedderReplica, (config, endpoint, device)


class _Client:
    """Sends a call again after a fault, as `serving.faults` decides."""

    def __init__(
        self,
        name: str,
        backend: "ServeBackend | InlineBackend",
        config: LocalEmbedder | EndpointEmbedder | SurrogateDeployment,
    ) -> None:
        self._name = name
        self._backend = backend
        self._config = config
        self._num_answers = 0

    @cached_property
    def _health(self) -> Health:
        probe = self._probe if isinstance(self._config, EndpointEmbedder) else None
        return Health(lambda: self._num_answers, probe, self._config.outage_s)

    async def close(self) -> None:
        await self._backend.close()

    async def _probe(self) -> None:
        """With a new text each time, which no cache can answer."""
        await self._attempt("embed", [f"This is a connection check ({uuid4().hex[:8]})."], None)

    async def _call(self, method: str, request: object, affinity: Affinity) -> Any:
        retries = Retries(self._health)
        while True:
            try:
                result = await self._attempt(method, request, affinity)
            except ModelError as fault:
                try:
                    await retries.wait_after(fault)
                except ModelError as error:
                    raise Failure(error.reason, f"the {self._name}: {error.detail}") from None
                wait_s = getattr(fault, "retry_after_s", None) or 0
                await asyncio.sleep(min(wait_s, self._config.outage_s))
            else:
                self._num_answers += 1
                return result

    async def _attempt(self, method: str, request: object, affinity: Affinity) -> Any:
        # An endpoint's own limit is kept in the replica, where a call may also wait behind another.
        limit_s = self._config.timeout_s * (3 if isinstance(self._config, EndpointEmbedder) else 1)
        try:
            async with asyncio.timeout(limit_s):
                return await self._backend.call(method, request, affinity)
        except TimeoutError:
            raise TransientError("timeout", f"no reply within {limit_s:g} s") from None


class EmbedderClient(_Client):
    """A client of the embedder's deployment."""

    async def embed(self, texts: Sequence[str]) -> Floats:
        return await self._call("embed", list(texts), None)


class SurrogateClient(_Client):
    """A client of the surrogate's deployment."""

    async def refit(self, request: Any) -> Any:
        return await self._call("fit", request, str(request.seed))

    async def share(self, folder: RunFolder, requests: list[Any]) -> list[Any]:
        return await self._call("share", (folder, requests), Pinned(folder.address))


class FolderSurrogateClient:
    """The surrogate for one run folder's units. Their steps on a shared one travel in batches."""

    def __init__(self, client: SurrogateClient, folder: RunFolder) -> None:
        self._client = client
        self._share = Batcher(partial(client.share, folder), MAX_SHARED_STEPS, SHARED_WAIT_S)

    async def refit(self, request: Any) -> Any:
        is_shared = getattr(request, "is_shared", False)
        return await (self._share(request) if is_shared else self._client.refit(request))
