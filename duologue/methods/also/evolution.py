"""The rivals that have a model rewrite a small population: OPRO, EvoPrompt and PromptBreeder.

A member's score is its latest reward, and its arm is its present position in the population.
"""

import random
from collections.abc import Sequence
from typing import ClassVar

from msgspec import structs

from duologue.core.episode import Episode
from duologue.core.scope import Scope, together
from duologue.hashing import derive_seed
from duologue.methods.also.learners import (
    Algorithm,
    Choice,
    Draw,
    Learner,
    Sample,
    Seat,
    only,
    uniform,
)
from duologue.methods.also.optimiser import Optimiser, WriteStrategy
from duologue.methods.also.strategies import Strategy

OPRO_MIN_SCORE_SHOWN = 0.5
OPRO_MAX_SHOWN = 10
ELITE_SHARE = 0.4
MIN_CHILD_CHARS = 20
GENERATIONS_PER_DIRECTIVE = 5
# So that two parents can be drawn even when all fitness is 0.
MIN_PARENT_WEIGHT = 1e-9


class _Evolution(Algorithm, frozen=True):
    first_score: ClassVar[float] = 0.5

    optimiser: Optimiser
    population: int

    @property
    def writer(self) -> Optimiser:
        return self.optimiser

    def question(
        self, seat: Seat, drafts: tuple[str, ...] = (), **variables: object
    ) -> WriteStrategy:
        return WriteStrategy(
            self.optimiser, variables | {"whole_persona": seat.evolves_persona}, drafts
        )


class _Population(Learner):
    def __init__(self, seat: Seat, rule: _Evolution) -> None:
        super().__init__(seat)
        self.arms = self.arms[: rule.population]
        if seat.evolves_persona:
            self.arms = [
                structs.replace(arm, text=f"{seat.persona} {arm.text}".strip()) for arm in self.arms
            ]
        self.scores = [rule.first_score] * len(self.arms)

    def learn(self, sample: Sample) -> None:
        super().learn(sample)
        self.scores[sample.arm] = sample.reward

    async def choose(self, episode: Episode, scope: Scope, draw: Draw) -> Choice:
        choice = draw.choose(await self.probabilities(scope))
        return structs.replace(choice, scores=tuple(self.scores))

    async def probabilities(self, scope: Scope) -> Sequence[float]:
        raise NotImplementedError

    def ranked(self) -> list[int]:
        return sorted(range(len(self.arms)), key=self.scores.__getitem__, reverse=True)

    def keep(self, arms: Sequence[int]) -> None:
        self.arms, self.scores = [self.arms[a] for a in arms], [self.scores[a] for a in arms]

    def is_new(self, text: str) -> bool:
        return all(text != arm.text for arm in self.arms)

    def written(self, number: int, text: str) -> Strategy:
        return Strategy(f"written at step {len(self.choices)} ({number})", text)


class Opro(_Evolution, frozen=True, tag="opro"):
    samples: int

    @property
    def first_writing_step(self) -> int:
        return self.population

    def start(self, seat: Seat) -> Learner:
        return _Opro(seat, self)


class _Opro(_Population):
    def __init__(self, seat: Seat, rule: Opro) -> None:
        super().__init__(seat, rule)
        self._rule = rule
        self._unscored = list(range(len(self.arms)))

    def learn(self, sample: Sample) -> None:
        super().learn(sample)
        self._unscored.remove(sample.arm)

    async def probabilities(self, scope: Scope) -> Sequence[float]:
        if not self._unscored:
            await self._propose(scope)
        return only(self._unscored[0], len(self.arms))

    async def _propose(self, scope: Scope) -> None:
        rule = self._rule
        self.keep(self.ranked()[: rule.population])
        rated = [(arm.text, score) for arm, score in zip(self.arms, self.scores, strict=True)]
        shown = [pair for pair in rated if pair[1] >= OPRO_MIN_SCORE_SHOWN][:OPRO_MAX_SHOWN]
        question = rule.question(self.seat, rated=shown[::-1])
        texts = await together(question.ask(scope.at(n)) for n in range(rule.samples))
        for number, text in enumerate(texts):
            if text and self.is_new(text):
                self._unscored.append(len(self.arms))
                self.arms.append(self.written(number, text))
                self.scores.append(rule.first_score)
        self._unscored = self._unscored or list(range(len(self.arms)))


class _Generations(_Population):
    """Plays at random until the first generation, and then each member in turn."""

    def __init__(self, seat: Seat, rule: "EvoPrompt | PromptBreeder") -> None:
        super().__init__(seat, rule)
        self._every = rule.every

    async def probabilities(self, scope: Scope) -> Sequence[float]:
        generation, steps_since = divmod(len(self.choices), self._every)
        if not generation:
            return uniform(len(self.arms))
        if not steps_since:
            await self.breed(generation, random.Random(scope.at("breed").seed), scope)
        return only((len(self.choices) - self._every) % len(self.arms), len(self.arms))

    async def breed(self, generation: int, rng: random.Random, scope: Scope) -> None:
        raise NotImplementedError


class EvoPrompt(_Evolution, frozen=True, tag="evoprompt"):
    every: int
    children: int

    @property
    def first_writing_step(self) -> int:
        return self.every

    def crossing(self, seat: Seat, parents: Sequence[Strategy]) -> WriteStrategy:
        return self.question(seat, ("crossed",), parents=[parent.text for parent in parents])

    def start(self, seat: Seat) -> Learner:
        return _EvoPrompt(seat, self)


class _EvoPrompt(_Generations):
    def __init__(self, seat: Seat, rule: EvoPrompt) -> None:
        super().__init__(seat, rule)
        self._rule = rule

    async def breed(self, generation: int, rng: random.Random, scope: Scope) -> None:
        rule = self._rule
        replaceable = [
            arm for arm in self.ranked()[int(ELITE_SHARE * len(self.arms)) :] if arm != 0
        ]
        couples = [self._parents(rng) for _ in range(rule.children)]
        texts = await together(
            rule.crossing(self.seat, [self.arms[arm] for arm in couple]).ask(scope.at(number))
            for number, couple in enumerate(couples)
        )
        inherited = [(self.scores[first] + self.scores[second]) / 2 for first, second in couples]
        for number in sorted(range(rule.children), key=inherited.__getitem__, reverse=True):
            text = texts[number]
            if replaceable and text and len(text) >= MIN_CHILD_CHARS and self.is_new(text):
                weakest = replaceable.pop()
                self.arms[weakest] = self.written(number, text)
                self.scores[weakest] = inherited[number]
        self.keep([0, *(arm for arm in self.ranked() if arm != 0)])

    def _parents(self, rng: random.Random) -> tuple[int, int]:
        weights = [max(score, MIN_PARENT_WEIGHT) for score in self.scores]
        (first,) = rng.choices(range(len(weights)), weights)
        weights[first] = 0
        (second,) = rng.choices(range(len(weights)), weights)
        return first, second


class PromptBreeder(_Evolution, frozen=True, tag="promptbreeder"):
    first_score: ClassVar[float] = 1.0

    every: int

    @property
    def first_writing_step(self) -> int:
        return self.every

    def start(self, seat: Seat) -> Learner:
        return _PromptBreeder(seat, self)


class _PromptBreeder(_Generations):
    def __init__(self, seat: Seat, rule: PromptBreeder) -> None:
        super().__init__(seat, rule)
        self._rule = rule

    async def breed(self, generation: int, rng: random.Random, scope: Scope) -> None:
        order = rng.sample(range(len(self.arms)), len(self.arms))
        pairs = zip(order[::2], order[1::2], strict=False)
        losers = [min(pair, key=self.scores.__getitem__) for pair in pairs]
        # The template holds the library, and picks a directive by this number.
        directive = derive_seed(self.seat.seed, (generation - 1) // GENERATIONS_PER_DIRECTIVE)
        texts = await together(
            self._rule.question(self.seat, text=self.arms[arm].text, directive=directive).ask(
                scope.at(number)
            )
            for number, arm in enumerate(losers)
        )
        for number, (arm, text) in enumerate(zip(losers, texts, strict=True)):
            if text:
                self.arms[arm], self.scores[arm] = self.written(number, text), 0.0
