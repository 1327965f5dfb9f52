"""The judge that lets a user's class give the scores."""

import reprlib
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from duologue.core.episode import Episode, Move
from duologue.core.forms import filled_in
from duologue.core.replies import expect_text
from duologue.core.scope import DryRunState, Scope
from duologue.core.transcript import one_line
from duologue.core.views import View
from duologue.errors import BadReply
from duologue.hashing import digest
from duologue.judging.dimensions import Dimension
from duologue.judging.judge import NOTE, Judge, Score
from duologue.plugin import plain, waiting_for_model

_AskModel = Callable[[str], Awaitable[list[Score]]]


@dataclass(frozen=True)
class Finished:
    """What a judge class's `async def score(self, episode)` is given.

    That method returns a list with a dict for each seat. The dict maps every dimension's name to a
    score in its range, or to `{"score": ..., "reasoning": ...}`. Nothing is clamped or rounded.
    """

    view: View
    """A `View` with every seat's bio, secret and goal, unless the judge's `view` hides some. It
    does not say which policies played.
    """
    moves: tuple[Move, ...]
    """Each `Move`, including passes, up to the judge's `first_turns`."""
    dimensions: tuple[Dimension, ...]
    """The judge's dimensions, each with `name`, `low` and `high`."""
    seed: int
    """A seed for your random numbers. It depends on the judge's name."""
    _ask: _AskModel = field(repr=False)

    async def ask_model(self, note: str = "") -> list[dict[str, dict[str, Any]]]:
        """A new verdict from the judge's model, with reasoning, in the form that `score` returns.

        `note` is added at the end of the judge's usual prompt.
        """
        if not isinstance(note, str):
            raise TypeError(f"ask_model takes a note as text, not a {type(note).__name__}")
        verdict: list[dict[str, dict[str, Any]]] = [{} for _ in self.view.participants]
        for one in await self._ask("\n".join(map(one_line, note.splitlines()))):
            verdict[one.seat][one.dimension] = {"score": one.score, "reasoning": one.reasoning}
        return verdict


class PluggedJudge(Judge, frozen=True):
    """A run folder records it as a `Judge`. `max_asks` decides no score, so it can be raised."""

    max_asks: int = 0

    def for_record(self) -> Judge:
        assert self.plugin
        fields = {name: getattr(self, name) for name in Judge.__struct_fields__}
        return structs.replace(Judge(**fields), plugin=self.plugin.for_record())

    async def score(self, episode: Episode, scope: Scope) -> list[Score]:
        prompted, uses = self.for_record(), Counter[str]()
        if scope.ledger.dry_run:
            return await self._dry_run(episode, scope, scope.ledger.dry_run)

        async def ask(note: str) -> list[Score]:
            """The place goes by the note, since the class may ask in branches of its own."""
            uses[label := digest(note)[:6]] += 1
            here = scope.at(f"{label}-{uses[label]}")
            await here.record(NOTE, note)
            return await prompted.ask(episode, here, note)

        return await self._score_by_class(episode, scope.seed, ask)

    async def _dry_run(self, episode: Episode, scope: Scope, state: DryRunState) -> list[Score]:
        """Asks as often as the class may, each time with the verdict before as a note."""
        note, scores = (
            "",
            [
                Score(seat, one.name, (one.low + one.high) // 2, "...")
                for seat in range(episode.task.num_seats)
                for one in self.dimensions
            ],
        )
        for number in range(self.max_asks):
            scores = await self.for_record().ask(episode, scope.at(number), note)
            note = " ".join(one.reasoning for one in scores)

        async def made_up(note: str) -> list[Score]:
            return scores

        if state.should_try(self.plugin):
            await self._score_by_class(episode, 0, made_up)
        return scores

    async def _score_by_class(self, episode: Episode, seed: int, ask: _AskModel) -> list[Score]:
        plugin, num_asks = self.plugin, 0
        assert plugin

        async def ask_within_limit(note: str) -> list[Score]:
            nonlocal num_asks
            if not self.model:
                raise plugin.failure("called ask_model. Give its judge a model.")
            if (num_asks := num_asks + 1) > self.max_asks:
                raise plugin.failure(
                    f"called ask_model {num_asks} times for one episode. "
                    f"Raise its judge's max_asks, which is {self.max_asks}."
                )
            with waiting_for_model():
                return await ask(note)

        view, moves = self.view(episode, range(episode.task.num_seats)), self.read(episode).moves
        finished = Finished(view, moves, self.dimensions, seed, ask_within_limit)
        allowed = [
            structs.replace(one, fractional=True) if self.scoring else one
            for one in self.dimensions
        ]
        try:
            verdict = await plugin.call(lambda: plugin.create().score(finished))
            with plugin.blamed():
                return _scores(verdict, allowed, episode.task.num_seats)
        except BadReply as bad:
            raise plugin.failure(f"returned no valid scores. {bad.detail}") from None


def _scores(verdict: Any, dimensions: Sequence[Dimension], num_seats: int) -> list[Score]:
    """As with a model, one bad score invalidates them all, and other keys are never read."""
    is_a_list = isinstance(verdict, list | tuple) and len(verdict) == num_seats
    if not (is_a_list and all(isinstance(own, dict) for own in verdict)):
        raise BadReply(
            "invalid_reply",
            f"It must return a list with a dict for each of the {num_seats} seats, "
            f"not {reprlib.repr(verdict)}.",
        )
    return [_score(own, seat, one) for seat, own in enumerate(verdict) for one in dimensions]


def _score(own: dict[Any, Any], seat: int, dimension: Dimension) -> Score:
    if dimension.name not in own:
        raise BadReply(
            "invalid_reply",
            f"Seat {seat} lacks {dimension.name}. Score it, or set the judge's dimensions.",
        )
    label, given = f"Seat {seat}'s {dimension.name}", own[dimension.name]
    entry = given if isinstance(given, dict) else {"score": given}
    score = plain(entry.get("score"))
    score = filled_in(dimension.form, score, label)
    reasoning = entry.get("reasoning") or ""
    return Score(
        seat, dimension.name, score, reasoning and expect_text(reasoning, f"{label} reasoning")
    )
