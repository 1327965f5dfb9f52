"""ALSO: a surrogate predicts each arm's reward, and arms are drawn by the smoothed predictions."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from msgspec import Struct, structs

from duologue.core.episode import Episode, Move
from duologue.core.scope import Scope
from duologue.core.services import Services
from duologue.methods.also.dynamic_pool import DynamicPool
from duologue.methods.also.features import Features, arm_text, finite, history_text
from duologue.methods.also.learners import (
    Algorithm,
    Choice,
    Draw,
    Learner,
    Numbers,
    Sample,
    Seat,
    argmax,
    one_hot,
    softmax,
    uniform,
)
from duologue.methods.also.optimiser import Optimiser
from duologue.methods.also.surrogate.requests import Network, Refit, Ridge
from duologue.prompts import Prompts

# Without a surrogate, this bounds the importance weight of an unlikely arm.
MIN_PROBABILITY = 0.01


class Selection(Struct, frozen=True):
    """Picks an arm by softmax over smoothed predictions.

    With `epsilon`, it is greedy on the predictions. With `lags`, it draws by the old scores.
    """

    eta: float = 10.0
    decay: float = 0.9
    epsilon: float | None = None
    lags: bool = False

    def smoothed(self, scores: Sequence[float], values: Sequence[float]) -> Numbers:
        return tuple(self.decay * old + new for old, new in zip(scores, values, strict=True))

    def choose(self, scores: Numbers, predictions: Numbers | None, draw: Draw) -> Choice:
        if self.epsilon is not None:
            k, epsilon = len(scores), self.epsilon
            greedy = one_hot(argmax(predictions), k) if predictions else uniform(k)
            choice = draw.choose([(1 - epsilon) * share + epsilon / k for share in greedy])
            return structs.replace(choice, predictions=predictions)
        updated = self.smoothed(scores, predictions) if predictions else scores
        choice = draw.choose(softmax(scores if self.lags else updated, self.eta))
        return structs.replace(choice, predictions=predictions, scores=updated)


class Surrogate(Struct, frozen=True):
    """A reward model and its input features.

    `saved` is the hash of a file to start from. If it `is_frozen`, nothing is refitted.
    """

    kind: str
    model: Network | Ridge
    features: Features
    saved: str | None = None
    is_frozen: bool = False


def weights_key(saved: str, seat: int) -> str:
    return f"{saved}/{seat}"


class Also(Algorithm, frozen=True, tag="also"):
    """The ALSO bandit. Without a surrogate, it uses importance-weighted rewards."""

    selection: Selection
    surrogate: Surrogate | None
    dynamic: DynamicPool | None = None

    @property
    def uses_surrogate(self) -> bool:
        return self.surrogate is not None

    @property
    def writer(self) -> Optimiser | None:
        return self.dynamic.optimiser if self.dynamic else None

    @property
    def first_writing_step(self) -> int:
        return self.dynamic.every if self.dynamic else 0

    def start(self, seat: Seat) -> Learner:
        return _Bandit(seat, self)


class _Bandit(Learner[Also]):
    def __init__(self, seat: Seat, algorithm: Also) -> None:
        super().__init__(seat, algorithm)
        self._scores: Numbers = (0.0,) * len(seat.arms)

    def learn(self, sample: Sample) -> None:
        super().learn(sample)
        if self.algorithm.surrogate is None:
            weight = 1 / max(self.choices[-1].probabilities[sample.arm], MIN_PROBABILITY)
            estimates = [
                sample.reward * weight * is_played
                for is_played in one_hot(sample.arm, len(self.arms))
            ]
            self._scores = self.algorithm.selection.smoothed(self._scores, estimates)

    async def choose(self, episode: Episode, scope: Scope, draw: Draw) -> Choice:
        algorithm, seat = self.algorithm, self.seat
        if algorithm.dynamic:
            self._scores = await algorithm.dynamic.refresh(self, self._scores, episode, scope)
        surrogate = algorithm.surrogate
        if surrogate and (self.samples or surrogate.saved or algorithm.selection.lags):
            problem = ChooseArm(
                algorithm.selection,
                surrogate,
                seat.number,
                seat.seed,
                seat.persona,
                tuple(arm.text for arm in self.arms),
                episode.task.names,
                episode.moves,
                self._scores,
                () if surrogate.is_frozen else tuple(self.samples),
                draw,
            )
            choice = await scope.decide(problem)
        else:
            choice = algorithm.selection.choose(self._scores, None, draw)
        self._scores = choice.scores or self._scores
        return choice


class ChooseArm(Struct, frozen=True):
    """The decision that refits the surrogate and picks an arm. It holds the bandit's state."""

    solution_type: ClassVar[type[Choice]] = Choice
    services: ClassVar[tuple[str, ...]] = ("embedder", "surrogate")

    selection: Selection
    surrogate: Surrogate
    seat: int
    seed: int
    persona: str
    strategies: tuple[str, ...]
    names: tuple[str, ...]
    moves: tuple[Move, ...]
    scores: Numbers
    samples: tuple[Sample, ...]
    draw: Draw

    def stand_in(self) -> Choice:
        return self.selection.choose(self.scores, uniform(len(self.strategies)), self.draw)

    def request(self, prompts: Prompts) -> object:
        return self, arm_text(prompts, self.persona, self.strategies[-1])

    async def solve(self, prompts: Prompts, services: Services) -> Choice:
        now = self.moves[-1].turn + 1 if self.moves else 0
        rows = [(one.text, one.turn) for one in self.samples]
        rows += [(text, now) for text in self.strategies]
        arms = {text: arm_text(prompts, self.persona, text) for text in {text for text, _ in rows}}
        histories = {
            turn: history_text(self.moves, self.names, turn) for turn in {t for _, t in rows}
        }

        surrogate, n = self.surrogate, len(self.samples)
        pairs = [(arms[text], histories[turn]) for text, turn in rows]
        inputs = await surrogate.features.of(services.embedder, pairs)
        rewards_n = np.array([one.reward for one in self.samples])
        start = weights_key(surrogate.saved, self.seat) if surrogate.saved else None
        fitted = await services.fitter.refit(
            Refit(surrogate.model, inputs[:n], rewards_n, inputs[n:], self.seed, start)
        )
        choice = self.selection.choose(self.scores, finite(fitted.predictions_k), self.draw)
        return structs.replace(choice, epochs=fitted.epochs, loss=fitted.loss)
