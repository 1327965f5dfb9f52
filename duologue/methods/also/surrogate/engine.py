"""Refits many agents' surrogates in batches. Plain torch: it runs without Ray."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import TypeVar

import numpy as np
import torch
from cachetools import LRUCache

from duologue.core.embedder import Floats
from duologue.hashing import derive_seed, digest
from duologue.methods.also.surrogate.bilinear import (
    bilinear_shapes,
    fit_bilinear,
    predict_bilinear,
)
from duologue.methods.also.surrogate.network import (
    ForwardPass,
    Tensors,
    count_parameters,
    draw_weights,
    parameter_shapes,
)
from duologue.methods.also.surrogate.requests import (
    Bilinear,
    Fitted,
    Model,
    Network,
    Refit,
    Ridge,
    UcbFitted,
    UcbRefit,
    Weights,
)
from duologue.methods.also.surrogate.ridge import fit_ridge, ridge_shapes
from duologue.methods.also.surrogate.shared import SharedSurrogates
from duologue.methods.also.surrogate.training import Trained, TrainingSet, count_rows, train
from duologue.methods.also.surrogate.ucb import fit_ucb

# A chunk that outgrows the processor's cache waits on memory at every step.
CPU_CHUNK_BYTES = 24 * 2**20
UCB_CHUNK_BYTES = 2**20
WARM_START_SHARE = 0.5
# The start, the weights, their gradient, Adam's two moments, and the result or a copy in passing.
COPIES_OF_WEIGHTS = 6
# What a layer keeps for the backward pass, and what that pass makes.
COPIES_OF_ACTIVATIONS = 8

Item = TypeVar("Item")


@dataclass
class _Chain:
    """A request on its way. A warm start that missed the cache takes several refits."""

    request: Refit
    trained: Trained
    next_size: int
    cache_key: bytes | None = None

    @property
    def is_finished(self) -> bool:
        return self.next_size > len(self.request.rewards_n)

    def next_training_set(self) -> TrainingSet:
        request, size = self.request, self.next_size
        seed = derive_seed(request.seed, size)
        return TrainingSet(
            self.trained.weights, request.inputs_nf[:size], request.rewards_n[:size], seed
        )


class SurrogateEngine:
    """Refits surrogates in batches.

    A result depends on its request and `saved` alone, not on batch-mates or earlier calls.

    Warm starts' weights are kept in up to half of `memory_bytes`, and chunks fit in what is left.
    """

    def __init__(
        self, device: str = "cpu", memory_bytes: int = 2**30, saved: Mapping[str, Weights] = {}
    ) -> None:
        self._device = torch.device(device)
        self._memory_bytes = memory_bytes
        self._saved = saved
        # The weights that recent refits ended with. A miss costs time, and never changes a result.
        self._cache = LRUCache[bytes, Tensors](
            int(memory_bytes * WARM_START_SHARE),
            lambda weights: sum(one.nbytes for one in weights.values()),
        )

    def new_shared(self) -> SharedSurrogates:
        """They call `refit` and `predict` from other threads, and use no warm start."""
        return SharedSurrogates(self)

    @torch.inference_mode()
    def predict(self, model: Model, weights: Weights, queries_kf: Floats) -> Floats:
        if isinstance(model, Ridge):
            return queries_kf @ weights["weight"] + weights["bias"]
        if isinstance(model, Bilinear):
            return predict_bilinear(weights["weight"], queries_kf)
        placed = {name: self._place(model, array) for name, array in weights.items()}
        return self._predict(model, placed, queries_kf).cpu().numpy()

    def fit(self, requests: Sequence[Refit | UcbRefit]) -> list[Fitted | UcbFitted]:
        """A batch of both kinds of request, as the surrogate's deployment collects them."""
        plain = iter(self.refit([one for one in requests if isinstance(one, Refit)]))
        ucb = iter(self.refit_ucb([one for one in requests if isinstance(one, UcbRefit)]))
        return [next(plain) if isinstance(one, Refit) else next(ucb) for one in requests]

    @torch.inference_mode()
    def refit(self, requests: Sequence[Refit]) -> list[Fitted]:
        """A refit that diverges gives predictions that are not finite, and spoils no other."""
        results: dict[int, Fitted] = {}
        for places in _group(range(len(requests)), lambda place: _kind(requests[place])):
            model = requests[places[0]].model
            if not isinstance(model, Network):
                for place in places:
                    request, start = requests[place], self._saved_start(requests[place])
                    results[place] = (
                        fit_ridge(model, request, start)
                        if isinstance(model, Ridge)
                        else fit_bilinear(model, request, start)
                    )
                continue
            places.sort(key=lambda place: len(requests[place].rewards_n))
            costs = {place: _count_bytes(model, requests[place]) for place in places}
            for chunk in _chunks(costs, self._chunk_bytes):
                fitted = self._refit_networks(model, [requests[place] for place in chunk])
                results.update(zip(chunk, fitted, strict=True))
        return [results[place] for place in range(len(requests))]

    def refit_ucb(self, requests: Sequence[UcbRefit]) -> list[UcbFitted]:
        results: dict[int, UcbFitted] = {}
        kinds = [(request.model, len(request.arms_kf)) for request in requests]
        for places in _group(range(len(requests)), kinds.__getitem__):
            model, num_arms = kinds[places[0]]
            cost = 4 * num_arms * (model.width + num_arms) * torch.float64.itemsize
            costs = dict.fromkeys(places, cost)
            for chunk in _chunks(costs, lambda: min(self._memory_bytes, UCB_CHUNK_BYTES)):
                fitted = fit_ucb(model, [requests[place] for place in chunk])
                results.update(zip(chunk, fitted, strict=True))
        return [results[place] for place in range(len(requests))]

    def fills_a_chunk(self, request: Refit | UcbRefit) -> bool:
        if not (isinstance(request, Refit) and isinstance(model := request.model, Network)):
            return False
        return 2 * _count_bytes(model, request) > self._chunk_bytes()

    def _chunk_bytes(self) -> int:
        free_bytes = self._memory_bytes - int(self._cache.currsize)
        return min(free_bytes, CPU_CHUNK_BYTES) if self._device.type == "cpu" else free_bytes

    def _refit_networks(self, network: Network, requests: Sequence[Refit]) -> list[Fitted]:
        chains = [self._begin(network, request) for request in requests]
        while going := [chain for chain in chains if not chain.is_finished]:
            for alike in _group(going, lambda chain: count_rows(network, chain.next_size)):
                results = train(network, [one.next_training_set() for one in alike], self._device)
                for chain, trained in zip(alike, results, strict=True):
                    chain.trained = trained
                    chain.next_size += 1
        predictions = [
            self._predict(network, one.trained.weights, one.request.queries_kf) for one in chains
        ]
        on_host = torch.cat(predictions).cpu().split([len(each_k) for each_k in predictions])
        fitted = []
        for chain, predictions_k in zip(chains, on_host, strict=True):
            weights, epochs, loss = chain.trained
            if chain.cache_key is not None:
                with suppress(ValueError):  # Larger than the whole cache.
                    self._cache[chain.cache_key] = weights
            arrays = _copy_to_host(weights) if chain.request.wants_weights else None
            fitted.append(Fitted(predictions_k.numpy().copy(), epochs, loss, arrays))
        return fitted

    def _begin(self, network: Network, request: Refit) -> _Chain:
        size, cache_key = len(request.rewards_n), None
        if network.warm_start and size > 0:
            *earlier_keys, cache_key = _warm_start_keys(request)
            while size > 1:
                if (cached := self._cache.get(earlier_keys[size - 1])) is not None:
                    return _Chain(request, Trained(cached, 0, None), size, cache_key)
                size -= 1
        arrays = self._saved_start(request)
        if arrays is None:
            num_features = request.queries_kf.shape[1]
            arrays = draw_weights(network, num_features, derive_seed(request.seed, size))
        start = {name: self._place(network, array) for name, array in arrays.items()}
        return _Chain(request, Trained(start, 0, None), max(size, 1), cache_key)

    def _predict(self, network: Network, weights: Tensors, queries_kf: Floats) -> torch.Tensor:
        stacked = {name: weight[None] for name, weight in weights.items()}
        queries_1kf = self._place(network, queries_kf)[None]
        return ForwardPass(network, stacked, queries_1kf).predictions_ar[0]

    def _place(self, network: Network, array: Floats) -> torch.Tensor:
        on_host = torch.tensor(np.ascontiguousarray(array), dtype=getattr(torch, network.precision))
        return on_host.to(self._device, non_blocking=True)

    def _saved_start(self, request: Refit) -> Weights | None:
        if request.start is None:
            return None
        model, num_features = _kind(request)
        if isinstance(model, Network):
            shapes = parameter_shapes(model, num_features)
        else:
            shapes = (ridge_shapes if isinstance(model, Ridge) else bilinear_shapes)(num_features)
        saved = self._saved[request.start]
        if {name: array.shape for name, array in saved.items()} != shapes:
            raise ValueError(
                f"The weights saved as {request.start!r} do not fit {model} on {num_features} "
                "features. Use the surrogate and the embedder that they were fitted with."
            )
        return {name: saved[name] for name in shapes}


def _warm_start_keys(request: Refit) -> list[bytes]:
    """Key n is a hash of all that decides the weights after the refit on the first n samples."""
    state = sha256(digest(request.model, request.seed, request.start).encode())
    keys = [state.digest()]
    for inputs_f, reward in zip(request.inputs_nf, request.rewards_n, strict=True):
        state.update(np.append(inputs_f, reward).astype(np.float64).tobytes())
        keys.append(sha256(state.digest() + len(inputs_f).to_bytes(8)).digest())
    return keys


def _kind(request: Refit) -> tuple[Model, int]:
    return request.model, request.queries_kf.shape[1]


def _count_bytes(network: Network, request: Refit) -> int:
    """An estimate of the most that one agent holds while it trains."""
    num_samples, num_features = len(request.rewards_n), request.queries_kf.shape[1]
    num_rows = count_rows(network, num_samples)
    activations = num_rows * (num_features + network.depth * network.width + num_rows)
    numbers = (
        COPIES_OF_WEIGHTS * count_parameters(network, num_features)
        + COPIES_OF_ACTIVATIONS * activations
        + num_samples * num_features
    )
    num_slots = math.ceil(num_samples / network.batch_size) * num_rows
    order_bytes = network.max_epochs * num_slots * torch.int64.itemsize
    return numbers * np.dtype(network.precision).itemsize + order_bytes


def _copy_to_host(weights: Tensors) -> Weights:
    return {name: weight.to("cpu", copy=True).numpy() for name, weight in weights.items()}


def _group(items: Iterable[Item], key: Callable[[Item], Hashable]) -> Iterable[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _chunks(costs: Mapping[int, int], budget: Callable[[], int]) -> Iterator[list[int]]:
    """Runs of places within the budget, or of one. The budget shrinks as the cache fills."""
    chunk: list[int] = []
    total = 0
    for place, cost in costs.items():
        if chunk and total + cost > budget():
            yield chunk
            chunk, total = [], 0
        chunk.append(place)
        total += cost
    yield chunk
