"""Fits one surrogate for each seat on the pooled steps of many episodes, to use on others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from duologue.core.services import Services
from duologue.hashing import derive_seed
from duologue.methods.also.bandit import Surrogate
from duologue.methods.also.features import finite
from duologue.methods.also.surrogate.requests import Fitted, Network, Refit

# Bounds the size of one request to the embedder.
EXAMPLES_PER_REQUEST = 128


class Example(NamedTuple):
    """One rewarded step, as the texts to embed and the reward."""

    arm: str
    history: str
    reward: float


async def fit_pooled(
    surrogate: Surrogate, examples: Sequence[Example], seat: int, seed: int, services: Services
) -> Fitted:
    pairs = [(example.arm, example.history) for example in examples]
    starts = range(0, len(pairs), EXAMPLES_PER_REQUEST)
    batches = (pairs[start : start + EXAMPLES_PER_REQUEST] for start in starts)
    inputs_nf = np.vstack([await surrogate.features.of(services.embedder, one) for one in batches])
    rewards_n = np.array([example.reward for example in examples])
    model = surrogate.model
    if isinstance(model, Network):
        model = structs.replace(model, warm_start=False)
    request = Refit(
        model, inputs_nf, rewards_n, inputs_nf[:1], derive_seed(seed, seat), wants_weights=True
    )
    fitted = await services.fitter.refit(request)
    finite(fitted.predictions_k)
    return fitted
