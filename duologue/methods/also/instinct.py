"""INSTINCT: a neural upper confidence bound on the arms' embeddings, without the history."""

from typing import ClassVar

import numpy as np
from msgspec import Struct, structs

from duologue.core.episode import Episode
from duologue.core.scope import Scope
from duologue.core.services import Services
from duologue.methods.also.features import arm_text, finite
from duologue.methods.also.learners import (
    Algorithm,
    Choice,
    Draw,
    Learner,
    Numbers,
    Seat,
    argmax,
    one_hot,
    uniform,
)
from duologue.methods.also.surrogate.requests import Ucb, UcbRefit
from duologue.prompts import Prompts


class Instinct(Algorithm, frozen=True, tag="instinct"):
    """The NeuralUCB bandit. `nu` weighs the exploration bonus."""

    model: Ucb
    nu: float

    @property
    def uses_surrogate(self) -> bool:
        return True

    def start(self, seat: Seat) -> Learner:
        return _Instinct(seat, self)


class _Instinct(Learner[Instinct]):
    def __init__(self, seat: Seat, algorithm: Instinct) -> None:
        super().__init__(seat, algorithm)
        self._chosen: list[tuple[int, Numbers]] = []

    async def choose(self, episode: Episode, scope: Scope, draw: Draw) -> Choice:
        problem = ChooseByBound(
            self.algorithm,
            self.seat.seed,
            self.seat.persona,
            tuple(arm.text for arm in self.arms),
            tuple(one.arm for one in self.samples),
            tuple(one.reward for one in self.samples),
            tuple(self._chosen),
            draw,
        )
        traced = await scope.decide(problem)
        self._chosen.append((traced.choice.arm, traced.trace))
        return traced.choice


class TracedChoice(Struct, frozen=True):
    """A choice, with the trace that gives the chosen arm's gradient to later refits."""

    choice: Choice
    trace: Numbers


class ChooseByBound(Struct, frozen=True):
    """The decision that refits the network and picks the highest upper confidence bound."""

    solution_type: ClassVar[type[TracedChoice]] = TracedChoice
    services: ClassVar[tuple[str, ...]] = ("embedder", "surrogate")

    rule: Instinct
    seed: int
    persona: str
    strategies: tuple[str, ...]
    played: tuple[int, ...]
    rewards: Numbers
    chosen: tuple[tuple[int, Numbers], ...]
    draw: Draw

    def stand_in(self) -> TracedChoice:
        return TracedChoice(self.draw.choose(uniform(len(self.strategies))), ())

    def request(self, prompts: Prompts) -> object:
        return self, arm_text(prompts, self.persona, self.strategies[-1])

    async def solve(self, prompts: Prompts, services: Services) -> TracedChoice:
        texts = [arm_text(prompts, self.persona, text) for text in self.strategies]
        arms_kf, rewards_n = await services.embedder.embed(texts), np.array(self.rewards)
        fitted = await services.fitter.refit(
            UcbRefit(self.rule.model, arms_kf, self.played, rewards_n, self.chosen, self.seed)
        )
        bounds = finite(fitted.predictions_k + self.rule.nu * fitted.uncertainties_k)
        choice = structs.replace(
            self.draw.choose(one_hot(argmax(bounds), len(bounds))),
            predictions=finite(fitted.predictions_k),
            scores=bounds,
            epochs=self.rule.model.epochs if self.played else 0,
            loss=fitted.loss,
        )
        return TracedChoice(choice, finite(fitted.traces_kt[choice.arm]))
