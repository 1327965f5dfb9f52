"""Algorithms that need neither embeddings nor an optimiser: a fixed arm, a random arm, and EXP3."""

import math
from typing import ClassVar

from msgspec import structs

from duologue.core.episode import Episode
from duologue.core.scope import Scope
from duologue.methods.also.learners import (
    Algorithm,
    Choice,
    Draw,
    Learner,
    Sample,
    Seat,
    one_hot,
    softmax,
    uniform,
)


class Fixed(Algorithm, frozen=True, tag="fixed"):
    """Always plays one arm. Arm 0 is the paper's Vanilla."""

    explores: ClassVar[bool] = False

    arm: int

    def start(self, seat: Seat) -> Learner:
        return _Constant(seat, self)


class Random(Algorithm, frozen=True, tag="random"):
    """Plays a uniformly random arm."""

    def start(self, seat: Seat) -> Learner:
        return _Constant(seat, self)


class _Constant(Learner[Fixed | Random]):
    async def choose(self, episode: Episode, scope: Scope, draw: Draw) -> Choice:
        algorithm, k = self.algorithm, len(self.arms)
        return draw.choose(
            one_hot(algorithm.arm, k) if isinstance(algorithm, Fixed) else uniform(k)
        )


class Exp3(Algorithm, frozen=True, tag="exp3"):
    """The EXP3 adversarial bandit."""

    def start(self, seat: Seat) -> Learner:
        return _Exp3(seat, self)


class _Exp3(Learner[Exp3]):
    """Keeps the logarithms of the weights, which cannot overflow."""

    def __init__(self, seat: Seat, algorithm: Exp3) -> None:
        super().__init__(seat, algorithm)
        k = len(seat.arms)
        self._gamma = min(1.0, math.sqrt(k * math.log(k) / ((math.e - 1) * seat.max_steps)))
        self._log_weights = [0.0] * k

    def learn(self, sample: Sample) -> None:
        super().learn(sample)
        estimate = sample.reward / self.choices[-1].probabilities[sample.arm]
        self._log_weights[sample.arm] += self._gamma / len(self.arms) * estimate

    async def choose(self, episode: Episode, scope: Scope, draw: Draw) -> Choice:
        floor = self._gamma / len(self.arms)
        mixed = [(1 - self._gamma) * share + floor for share in softmax(self._log_weights, 1)]
        return structs.replace(draw.choose(mixed), scores=tuple(self._log_weights))
