"""Adds up what units would ask, by rendering their real prompts at some of their turns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from duologue.config.schema import Config
from duologue.engine.questions import MAX_QUOTED_CHARS, Question, retry_note
from duologue.errors import Failure, InputError
from duologue.jobs.estimate.cases import Case
from duologue.prompts import Prompts

# A longer episode is taken to go on growing as it did up to here.
LAST_RENDERED_TURN = 100
NUM_EXPECTED_POINTS, NUM_BOUND_POINTS = 4, 10
# What a chat template wraps a message in, with the system prompt that some add.
EXPECTED_WRAPPING_TOKENS, MOST_WRAPPING_TOKENS = 10, 50
_ERROR_CHARS = 400

Questions = Sequence[Question[Any]]


@dataclass(frozen=True, slots=True)
class Use:
    calls: float = 0
    prompt_tokens: float = 0
    completion_tokens: float = 0

    def __add__(self, other: "Use") -> "Use":
        return Use(*(mine + theirs for mine, theirs in zip(self.parts, other.parts, strict=True)))

    def __mul__(self, times: float) -> "Use":
        return Use(*(part * times for part in self.parts))

    @property
    def parts(self) -> tuple[float, float, float]:
        return self.calls, self.prompt_tokens, self.completion_tokens


class Tally(dict[tuple[str, str], Use]):
    """By model and role."""

    def add(self, other: "Tally", times: float = 1) -> "Tally":
        for key, use in other.items() if times else ():
            self[key] = self.get(key, Use()) + use * times
        return self

    def at_least(self, other: "Tally") -> "Tally":
        for key, use in other.items():
            self[key] = Use(*map(max, self.get(key, Use()).parts, use.parts))
        return self


class Meter:
    def __init__(self, case: Case, config: Config, prompts: Prompts) -> None:
        self.case, self._config, self._prompts = case, config, prompts

    def ask(self, questions: Questions, *, carried_tokens: float = 0) -> Tally:
        """One call, that puts any one of these questions of one role to one model."""
        if not questions:
            return Tally()
        uses = [self._use(question, carried_tokens).parts for question in questions]
        use = Use(*map(self.case.of, zip(*uses, strict=True)))
        return Tally({(questions[0].model, questions[0].role): use})

    def each(self, questions: Questions) -> Tally:
        tally = Tally()
        for question in questions:
            tally.add(self.ask([question]))
        return tally

    def over(self, turns: range, at_turn: Callable[[int], Tally]) -> Tally:
        """The sum over turns, from the middle of each stretch of them or, for a bound, its end."""
        count = min(len(turns), NUM_BOUND_POINTS if self.case.is_bound else NUM_EXPECTED_POINTS)
        tally = Tally()
        for start, end in pairwise(len(turns) * n // max(count, 1) for n in range(count + 1)):
            middle = (turns[start] + turns[end - 1]) // 2
            turn = turns[end - 1] if self.case.is_bound else middle
            tally.add(at(turn, at_turn), end - start)
        return tally

    def _use(self, question: Question[Any], carried_tokens: float) -> Use:
        case, schema, sampling = self.case, question.schema, question.sampling
        prompt = carried_tokens + self._prompt_tokens(question)
        replies = sampling.n or 1
        reply = case.reply_tokens(schema, sampling)
        if case is Case.EXPECTED:
            return Use(1, prompt, replies * reply)
        # A server may give one reply where several were asked for, and is then asked for the rest.
        if case is Case.MOST:
            return Use(replies, replies * prompt, replies * reply)
        note = retry_note(self._prompts, "x" * MAX_QUOTED_CHARS, "x" * _ERROR_CHARS, schema)
        tries = self._config.max_tries
        prompts = tries * prompt + (tries - 1) * case.tokens(len(note))
        return Use(replies * tries, replies * prompts, math.comb(replies + 1, 2) * tries * reply)

    def _prompt_tokens(self, question: Question[Any]) -> float:
        case, model = self.case, self._config.models[question.model]
        try:
            chars = len(question.prompt(self._prompts))
        except Failure as failure:
            raise InputError(failure.detail) from None
        if model.backend == "openai" and (case.is_bound or model.response_format == "never"):
            chars += len(self._prompts.schema_note(question.schema.text))
        wrapping = MOST_WRAPPING_TOKENS if case.is_bound else EXPECTED_WRAPPING_TOKENS
        return case.tokens(chars) + wrapping


def at(turn: int, at_turn: Callable[[int], Tally]) -> Tally:
    if turn <= LAST_RENDERED_TURN:
        return at_turn(turn)
    half = LAST_RENDERED_TURN // 2
    beyond = (turn - LAST_RENDERED_TURN) / half
    return Tally().add(at_turn(LAST_RENDERED_TURN), 1 + beyond).add(at_turn(half), -beyond)


def mean(tallies: Sequence[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.add(tally, 1 / len(tallies))
    return total
