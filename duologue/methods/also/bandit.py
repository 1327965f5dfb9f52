"""ALSO: a surrogate predicts each arm's reward, and arms are drawn by the smoothed predictions."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from msgspec import Struct, structs

from duologue.core.embedder import Floats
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
from duologue.methods.also.surrogate.requests import Bilinear, Model, Refit
from duologue.prompts import Prompts

# Without a surrogate, this bounds the importance weight of an unlikely arm.
MIN_PROBABILITY = 0.01
# What is embedded for arm 0, where an arm is embedded without the persona.
NO_STRATEGY = "No strategy."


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
    model: Model
    features: Features
    saved: str | None = None
    is_frozen: bool = False

    def arm_text(self, prompts: Prompts, persona: str, strategy: str) -> str:
        """The bilinear model leaves out the persona, so an arm is the same in every episode."""
        if isinstance(self.model, Bilinear):
            return strategy or NO_STRATEGY
        return arm_text(prompts, persona, strategy)

    def history_text(self, moves: Sequence[Move], names: Sequence[str], before_turn: int) -> str:
        last = self.model.num_moves if isinstance(self.model, Bilinear) else 0
        return history_text(moves, names, before_turn, last)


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
        return Bandit(seat, self)


class Bandit(Learner[Also]):
    """One seat's smoothed scores and samples in one episode."""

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
        if dynamic := self.algorithm.dynamic:
            self._scores = await dynamic.refresh(self, self._scores, episode, scope)
        choice = await self.predict_and_choose(episode, scope, draw)
        self._scores = choice.scores or self._scores
        return choice

    async def predict_and_choose(self, episode: Episode, scope: Scope, draw: Draw) -> Choice:
        selection, surrogate = self.algorithm.selection, self.algorithm.surrogate
        if not (surrogate and (self.samples or surrogate.saved or selection.lags)):
            return selection.choose(self._scores, None, draw)
        samples = () if surrogate.is_frozen else self.samples
        return await scope.decide(self.problem(episode, samples, draw))

    def problem(self, episode: Episode, samples: Sequence[Sample], draw: Draw) -> "ChooseArm":
        algorithm, seat = self.algorithm, self.seat
        assert algorithm.surrogate
        return ChooseArm(
            algorithm.selection,
            algorithm.surrogate,
            seat.number,
            seat.seed,
            seat.persona,
            tuple(arm.text for arm in self.arms),
            episode.task.names,
            episode.moves,
            self._scores,
            tuple(samples),
            draw,
        )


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

    @property
    def start(self) -> str | None:
        """The key of the saved weights that a refit starts from."""
        return weights_key(self.surrogate.saved, self.seat) if self.surrogate.saved else None

    async def inputs(self, prompts: Prompts, services: Services) -> Floats:
        """The surrogate's input for each sample, and then for each arm now."""
        now = self.moves[-1].turn + 1 if self.moves else 0
        rows = [(one.text, one.turn) for one in self.samples]
        rows += [(text, now) for text in self.strategies]
        arms = {
            text: self.surrogate.arm_text(prompts, self.persona, text)
            for text in {text for text, _ in rows}
        }
        histories = {
            turn: self.surrogate.history_text(self.moves, self.names, turn)
            for turn in {t for _, t in rows}
        }
        pairs = [(arms[text], histories[turn]) for text, turn in rows]
        return await self.surrogate.features.of(services.embedder, pairs)

    async def solve(self, prompts: Prompts, services: Services) -> Choice:
        inputs, n = await self.inputs(prompts, services), len(self.samples)
        rewards_n = np.array([one.reward for one in self.samples])
        fitted = await services.fitter.refit(
            Refit(self.surrogate.model, inputs[:n], rewards_n, inputs[n:], self.seed, self.start)
        )
        choice = self.selection.choose(self.scores, finite(fitted.predictions_k), self.draw)
        return structs.replace(choice, epochs=fitted.epochs, loss=fitted.loss)
