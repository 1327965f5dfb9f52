"""Baselines in which a model rewrites the strategies: OPRO, EvoPrompt and PromptBreeder.

A member's score is its latest reward, and its arm is its present position in the population.
"""

import random
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, TypeVar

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
    one_hot,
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


E = TypeVar("E", bound=_Evolution)


class _Population(Learner[E]):
    def __init__(self, seat: Seat, algorithm: E) -> None:
        super().__init__(seat, algorithm)
        self.arms = self.arms[: algorithm.population]
        if seat.evolves_persona:
            self.arms = [
                structs.replace(arm, text=f"{seat.persona} {arm.text}".strip()) for arm in self.arms
            ]
        self.scores = [algorithm.first_score] * len(self.arms)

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
    """OPRO: the optimiser reads the best strategies with their scores, and proposes more."""

    samples: int

    @property
    def first_writing_step(self) -> int:
        return self.population

    def start(self, seat: Seat) -> Learner:
        return _Opro(seat, self)


class _Opro(_Population[Opro]):
    def __init__(self, seat: Seat, algorithm: Opro) -> None:
        super().__init__(seat, algorithm)
        self._unscored = list(range(len(self.arms)))

    def learn(self, sample: Sample) -> None:
        super().learn(sample)
        self._unscored.remove(sample.arm)

    async def probabilities(self, scope: Scope) -> Sequence[float]:
        if not self._unscored:
            await self._propose(scope)
        return one_hot(self._unscored[0], len(self.arms))

    async def _propose(self, scope: Scope) -> None:
        algorithm = self.algorithm
        self.keep(self.ranked()[: algorithm.population])
        rated = [(arm.text, score) for arm, score in zip(self.arms, self.scores, strict=True)]
        good = [pair for pair in rated if pair[1] >= OPRO_MIN_SCORE_SHOWN][:OPRO_MAX_SHOWN]
        question = algorithm.question(self.seat, rated=good[::-1])
        texts = await together(question.ask(scope.at(n)) for n in range(algorithm.samples))
        for number, text in enumerate(texts):
            if text and self.is_new(text):
                self._unscored.append(len(self.arms))
                self.arms.append(self.written(number, text))
                self.scores.append(algorithm.first_score)
        self._unscored = self._unscored or list(range(len(self.arms)))


class _Generational(_Evolution, frozen=True):
    every: int

    @property
    def first_writing_step(self) -> int:
        return self.every


G = TypeVar("G", bound=_Generational)


class _Generations(_Population[G]):
    """Plays at random until the first generation, and then each member in turn."""

    async def probabilities(self, scope: Scope) -> Sequence[float]:
        generation, steps_since = divmod(len(self.choices), self.algorithm.every)
        if not generation:
            return uniform(len(self.arms))
        if not steps_since:
            await self.breed(generation, random.Random(scope.at("breed").seed), scope)
        return one_hot((len(self.choices) - self.algorithm.every) % len(self.arms), len(self.arms))

    async def breed(self, generation: int, rng: random.Random, scope: Scope) -> None:
        raise NotImplementedError


class EvoPrompt(_Generational, frozen=True, tag="evoprompt"):
    """EvoPrompt: a genetic algorithm in which the optimiser crosses two strategies."""

    children: int

    def start(self, seat: Seat) -> Learner:
        return _EvoPrompt(seat, self)


class _EvoPrompt(_Generations[EvoPrompt]):
    async def breed(self, generation: int, rng: random.Random, scope: Scope) -> None:
        algorithm = self.algorithm
        replaceable = [
            arm for arm in self.ranked()[int(ELITE_SHARE * len(self.arms)) :] if arm != 0
        ]
        couples = [self._parents(rng) for _ in range(algorithm.children)]
        parents = ([self.arms[arm].text for arm in couple] for couple in couples)
        questions = (algorithm.question(self.seat, ("crossed",), parents=two) for two in parents)
        texts = await together(one.ask(scope.at(n)) for n, one in enumerate(questions))
        inherited = [(self.scores[first] + self.scores[second]) / 2 for first, second in couples]
        for number in sorted(range(algorithm.children), key=inherited.__getitem__, reverse=True):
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


class PromptBreeder(_Generational, frozen=True, tag="promptbreeder"):
    """PromptBreeder: the optimiser mutates the loser of each binary tournament."""

    first_score: ClassVar[float] = 1.0

    def start(self, seat: Seat) -> Learner:
        return _PromptBreeder(seat, self)


class _PromptBreeder(_Generations[PromptBreeder]):
    async def breed(self, generation: int, rng: random.Random, scope: Scope) -> None:
        order = rng.sample(range(len(self.arms)), len(self.arms))
        pairs = zip(order[::2], order[1::2], strict=False)
        losers = [min(pair, key=self.scores.__getitem__) for pair in pairs]
        # The template holds the library, and picks a directive by this number.
        directive = derive_seed(self.seat.seed, (generation - 1) // GENERATIONS_PER_DIRECTIVE)
        mutate = partial(self.algorithm.question, self.seat, directive=directive)
        questions = (mutate(text=self.arms[arm].text) for arm in losers)
        texts = await together(one.ask(scope.at(n)) for n, one in enumerate(questions))
        for number, (arm, text) in enumerate(zip(losers, texts, strict=True)):
            if text:
                self.arms[arm], self.scores[arm] = self.written(number, text), 0.0
