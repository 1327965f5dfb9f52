"""The base classes and records that every strategy-selection algorithm uses."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar, Generic, NamedTuple, TypeVar

from msgspec import Struct

from duologue.core.episode import Episode
from duologue.core.scope import Scope
from duologue.core.views import View
from duologue.methods.also.optimiser import Optimiser
from duologue.methods.also.strategies import Strategy

Numbers = tuple[float, ...]
A = TypeVar("A", bound="Algorithm")


class Seat(NamedTuple):
    """What a learner knows from the start. `seed` is its own for the whole episode."""

    number: int
    persona: str
    arms: tuple[Strategy, ...]
    max_steps: int
    seed: int
    evolves_persona: bool = False
    view: View | None = None
    # For a shared surrogate: the policy's name, and a hash of what its rewards depend on.
    policy: str = ""


class Sample(Struct, frozen=True):
    """A rewarded step. Its context is the history before `turn`."""

    arm: int
    text: str
    turn: int
    reward: float


class Choice(Struct, frozen=True):
    """The chosen arm, with the probabilities that it was drawn by.

    `scores` are whatever the algorithm ranks arms by. `epochs` and `loss` are its refit's.
    """

    arm: int
    probabilities: Numbers
    predictions: Numbers | None = None
    scores: Numbers | None = None
    epochs: int | None = None
    loss: float | None = None


class Draw(Struct, frozen=True):
    """One step's random number. Every algorithm gets the same `u`, so their draws are matched."""

    u: float
    forced_arm: int | None = None

    def choose(self, probabilities: Sequence[float]) -> Choice:
        if self.forced_arm is not None:
            probabilities = one_hot(self.forced_arm, len(probabilities))
        sums = list(accumulate(probabilities))
        arm = next(arm for arm, below in enumerate(sums) if self.u * sums[-1] < below)
        return Choice(arm, tuple(probabilities))


class Learner(Generic[A]):
    """One seat's controller in one episode. Each reward comes before the next choice."""

    def __init__(self, seat: Seat, algorithm: A) -> None:
        self.seat, self.algorithm = seat, algorithm
        self.arms = list(seat.arms)
        self.samples: list[Sample] = []
        self.choices: list[Choice] = []

    def learn(self, sample: Sample) -> None:
        self.samples.append(sample)

    async def choose(self, episode: Episode, scope: Scope, draw: Draw) -> Choice:
        raise NotImplementedError


class Algorithm(Struct, frozen=True, tag_field="kind"):
    """A selection algorithm with its settings. It starts a learner for each steered seat."""

    explores: ClassVar[bool] = True

    @property
    def uses_surrogate(self) -> bool:
        return False

    @property
    def writer(self) -> Optimiser | None:
        """The model that writes new strategies, if the algorithm has one."""
        return None

    @property
    def first_writing_step(self) -> int:
        """The earliest step, counted from 0, at which the writer is asked."""
        return 0

    def start(self, seat: Seat) -> Learner:
        raise NotImplementedError


def uniform(num_arms: int) -> Numbers:
    return (1 / num_arms,) * num_arms


def one_hot(arm: int, num_arms: int) -> Numbers:
    return tuple(float(other == arm) for other in range(num_arms))


def argmax(values: Sequence[float]) -> int:
    return max(range(len(values)), key=values.__getitem__)


def softmax(scores: Sequence[float], eta: float) -> Numbers:
    top = max(scores)
    weights = [math.exp(eta * (score - top)) for score in scores]
    total = sum(weights)
    return tuple(weight / total for weight in weights)
