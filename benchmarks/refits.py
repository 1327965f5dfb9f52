"""Refits of ALSO's surrogate a second, on one thread: the batched engine against a plain loop.

The plain loop is float64 torch with one network for each agent, as the authors run it.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.plain_surrogate import refit_plainly
from duologue.methods.also.surrogate.engine import SurrogateEngine
from duologue.methods.also.surrogate.requests import Network, Refit

NUM_SAMPLES = 5
NUM_ARMS = 13


class Size(NamedTuple):
    name: str
    num_features: int
    width: int
    num_agents: int


PAPER = Size("8192 inputs, width 512", 8192, 512, num_agents=2)
MIDDLE = Size("768 inputs, width 512", 768, 512, num_agents=8)
COMPACT = Size("64 inputs, width 64", 64, 64, num_agents=256)


class RefitSpeed(NamedTuple):
    size: str
    plain_per_s: float
    batched_per_s: float


def measure_refits() -> list[RefitSpeed]:
    """Both sides refit the same agents. Time is the process's CPU time, so load matters little."""
    num_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        # Torch's first optimiser imports much of the library, which is no part of a refit.
        _measure(COMPACT._replace(num_agents=1))
        return [_measure(size) for size in (PAPER, MIDDLE, COMPACT)]
    finally:
        torch.set_num_threads(num_threads)


def make_request(size: Size, seed: int, num_samples: int = NUM_SAMPLES) -> Refit:
    """As in an episode, an input is an arm's unit embedding beside a history's."""
    generator = np.random.default_rng(seed)
    embeddings = generator.normal(size=(NUM_ARMS + num_samples + 1, size.num_features // 2))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    arms, histories = np.split(embeddings.astype(np.float32), [NUM_ARMS])
    return Refit(
        Network(width=size.width),
        inputs_nf=np.hstack([arms[generator.integers(NUM_ARMS, size=num_samples)], histories[:-1]]),
        rewards_n=generator.uniform(0.55, 0.85, num_samples),
        queries_kf=np.hstack([arms, histories[[-1] * NUM_ARMS]]),
        seed=seed,
    )


def _measure(size: Size) -> RefitSpeed:
    requests = [make_request(size, seed) for seed in range(size.num_agents)]
    plain_s = _cpu_s(lambda: [refit_plainly(request).epochs for request in requests])
    batched_s = _cpu_s(lambda: SurrogateEngine().refit(requests))
    return RefitSpeed(size.name, len(requests) / plain_s, len(requests) / batched_s)


def _cpu_s(work: Callable[[], object]) -> float:
    start_s = time.process_time()
    work()
    return time.process_time() - start_s
