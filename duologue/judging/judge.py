"""The judge, which scores every seat of an episode."""

import json
from collections.abc import Container
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from duologue.core.decisions import Decision
from duologue.core.episode import Episode, Move
from duologue.core.forms import Words, filled_in, schema_of
from duologue.core.logprobs import TOP_LOGPROBS
from duologue.core.model import Sampling, Schema
from duologue.core.replies import expect_object, expect_text
from duologue.core.scope import Scope, if_possible, together
from duologue.core.tasks import NUM_SEATS
from duologue.core.transcript import transcript
from duologue.core.views import View
from duologue.envs.sotopia.views import judge_view
from duologue.errors import BadReply, Failure
from duologue.judging.dimensions import SOTOPIA_EVAL, Dimension
from duologue.judging.expected import letter_scales, letters_schema
from duologue.plugin import Plugin
from duologue.prompts import Prompts

# The last step of the place of a decision that holds what a user's class added to a prompt.
NOTE = "note"
# Follows the rubric of a fractional dimension.
FRACTIONS = " This score need not be a whole number."


class Score(Struct, frozen=True):
    """One seat's score on one dimension, with the judge's reasoning. It is for type hints."""

    seat: int
    dimension: str
    score: int | float
    reasoning: str


class Judge(Struct, frozen=True):
    """With `per_seat`, each seat has a call of its own, which shows no other's goal.

    With `first_turns`, it reads no further, and nothing tells it that the conversation went on.
    With a `plugin`, it is a run folder's record of a `PluggedJudge`, whose `model` may be empty.
    Without `scoring`, it reasons before each score.
    """

    name: str
    model: str
    prompt: str
    dimensions: tuple[Dimension, ...]
    sampling: Sampling
    max_chars: int
    per_seat: bool = False
    sees_bios: bool = True
    first_turns: int | None = None
    plugin: Plugin | None = None
    # Unset, it is left out of ids and of run.json.
    scoring: Literal["expected"] | UnsetType = UNSET

    @property
    def template(self) -> str:
        return f"judges/{'expected/' * bool(self.scoring)}{self.prompt}.j2"

    @property
    def templates(self) -> list[str]:
        if not self.model:
            return []
        return [self.template, *(d.template for d in self.dimensions if d.rubric is None)]

    @property
    def uses_embedder(self) -> bool:
        return False

    @property
    def is_prompted(self) -> bool:
        """Whether its scores are simply a model's reply to `question`."""
        return not self.plugin

    def for_record(self) -> "Judge":
        return self

    async def rows(self, episode: Episode, scope: Scope) -> dict[str, list[dict[str, Any]]]:
        return {"scores": [structs.asdict(score) for score in await self.score(episode, scope)]}

    def read(self, episode: Episode) -> Episode:
        return episode.before(self.first_turns) if self.first_turns else episode

    def view(self, episode: Episode, seats: Container[int]) -> View:
        """With the goals of these seats alone."""
        whole = judge_view(episode.task)
        participants = (
            structs.replace(
                one,
                bio=one.bio if self.sees_bios else {},
                goal=one.goal if index in seats else None,
            )
            for index, one in enumerate(whole.participants)
        )
        return structs.replace(whole, participants=tuple(participants))

    def question(self, episode: Episode, seat: int = 0, note: str = "") -> "ScoreEpisode":
        """`seat` counts only with `per_seat`."""
        moves = tuple(move for move in self.read(episode).moves if move.action_type != "none")
        seats = (seat,) if self.per_seat else tuple(range(episode.task.num_seats))
        return ScoreEpisode(self, self.view(episode, seats), moves, seats, note)

    async def score(self, episode: Episode, scope: Scope) -> list[Score]:
        """Every seat's scores, or `Failure`."""
        if not self.plugin:
            return await self.ask(episode, scope)
        await self._ask_as_recorded(episode, scope)
        raise Failure("not_recorded", f"only {self.plugin.path} can give these scores")

    async def score_within(self, episode: Episode, scope: Scope) -> list[Score]:
        """For a judge within a larger unit, whose later calls depend on the scores.

        A class's scores are journalled, so the unit can be resumed and shown without the class.
        """
        if not self.plugin:
            return await self.ask(episode, scope)
        given = await if_possible(self.score(episode, scope))

        async def fill(blank: Decision) -> Decision:
            if isinstance(given, Failure):
                raise given
            return structs.replace(blank, value=msgspec.json.encode(given).decode())

        request = (self.for_record().plugin, episode.moves)
        return msgspec.json.decode(await scope.receive("scores", request, fill), type=list[Score])

    async def ask(self, episode: Episode, scope: Scope, note: str = "") -> list[Score]:
        if not self.per_seat:
            return await scope.ask(self.question(episode, note=note))
        calls = (
            scope.at(seat).ask(self.question(episode, seat, note))
            for seat in range(episode.task.num_seats)
        )
        return [score for scores in await together(calls) for score in scores]

    async def _ask_as_recorded(self, episode: Episode, scope: Scope) -> None:
        """What a user's class asked, so that its prompts can be shown without its code."""
        for path, note in scope.ledger.recorded_below(scope.path, NOTE):
            await if_possible(self.ask(episode, replace(scope, path=path), json.loads(note)))


class ScoreEpisode(Struct, frozen=True):
    role: ClassVar[str] = "judge"

    judge: Judge
    view: View
    moves: tuple[Move, ...]
    seats: tuple[int, ...]
    note: str = ""

    @property
    def model(self) -> str:
        return self.judge.model

    @property
    def sampling(self) -> Sampling:
        """`max_tokens` is for a verdict on two seats, and grows with a longer one."""
        sampling = self.judge.sampling
        if self.judge.scoring:
            sampling = structs.replace(sampling, top_logprobs=TOP_LOGPROBS)
        if len(self.seats) <= NUM_SEATS:
            return sampling
        return structs.replace(sampling, max_tokens=sampling.max_tokens * len(self.seats) // 2)

    @property
    def keeps_prompt(self) -> bool:
        return self.view.is_game

    @property
    def keys(self) -> tuple[str, ...]:
        """Fixed keys, not the characters' names: one schema, compiled once, serves every task."""
        if self.judge.per_seat:
            return ("participant",)
        return tuple(f"participant_{seat + 1}" for seat in self.seats)

    @property
    def schema(self) -> Schema:
        if self.judge.scoring:
            return letters_schema(self.keys, self.judge.dimensions)
        return _verdict_schema(self.keys, self.judge.dimensions, self.judge.max_chars)

    def prompt(self, prompts: Prompts) -> str:
        names, folder = self.view.names, self.view.template_folder
        dimensions = [
            structs.replace(
                dimension,
                rubric=(dimension.rubric or prompts.render(folder + dimension.template))
                + FRACTIONS * bool(dimension.fractional and not self.judge.scoring),
            )
            for dimension in self.judge.dimensions
        ]
        prompt = prompts.render(
            folder + self.judge.template,
            view=self.view,
            history=transcript(self.moves, names),
            dimensions=dimensions,
            seats=[(key, names[seat]) for key, seat in zip(self.keys, self.seats, strict=True)],
            **({"scales": letter_scales(self.judge.dimensions)} if self.judge.scoring else {}),
        )
        return f"{prompt}\n\n{self.note}" if self.note else prompt

    def parse(self, reply: Any) -> list[Score]:
        """Seats and dimensions are read by name. One bad score invalidates the whole reply."""
        if self.judge.scoring:
            return self._expectations(reply)
        dimensions = self.judge.dimensions
        verdict = expect_object(reply, self.keys, "The reply")
        scores = []
        for seat, key in zip(self.seats, self.keys, strict=True):
            entries = expect_object(verdict[key], [d.name for d in dimensions], key)
            scores += [_score(entries[d.name], seat, d, f"{key}.{d.name}") for d in dimensions]
        return scores

    def _expectations(self, reply: Any) -> list[Score]:
        scales, keys = letter_scales(self.judge.dimensions), self.keys
        verdict = {keys[0]: reply} if len(keys) == 1 else expect_object(reply, keys, "The reply")
        scores = []
        for seat, key in zip(self.seats, keys, strict=True):
            label = "The reply" if len(keys) == 1 else key
            own = expect_object(verdict[key], [one.key for one in scales.values()], label)
            scores += [
                Score(seat, name, one.expectation(own[one.key]), "") for name, one in scales.items()
            ]
        return scores


def _score(value: Any, seat: int, dimension: Dimension, label: str) -> Score:
    entry = expect_object(value, ("reasoning", "score"), label)
    reasoning = expect_text(entry["reasoning"], f"{label}.reasoning")
    if list(entry).index("score") < list(entry).index("reasoning"):
        raise BadReply("invalid_reply", f"{label} must give its reasoning before its score.")
    score = filled_in(dimension.form, entry["score"], f"{label}.score")
    return Score(seat, dimension.name, score, reasoning)


@lru_cache
def _verdict_schema(
    keys: tuple[str, ...], dimensions: tuple[Dimension, ...], max_chars: int
) -> Schema:
    seat = {one.name: {"reasoning": Words(max_chars), "score": one.form} for one in dimensions}
    return Schema.of("verdict", schema_of(dict.fromkeys(keys, seat)))


def rollout_judge(model: str) -> Judge:
    """Scores one seat's goal in each call, with the usual settings."""
    goal = (SOTOPIA_EVAL["goal"],)
    sampling = Sampling(1.0, None, 500)
    return Judge("rollout", model, "rollout", goal, sampling, 1000, per_seat=True, sees_bios=False)
