"""The step rating after every turn of a stored episode, and whether it met a deadlock."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar

from msgspec import Struct

from duologue.core.episode import Episode
from duologue.core.roles import Role
from duologue.core.scope import Scope, together
from duologue.methods.omega.rating import exactly, rate

VERSION = "duologue-1"


class Deadlock(Struct, frozen=True):
    """A score of `low` or less that has not risen by `min_rise` in `window` turns."""

    first_turn: int = 9
    window: int = 4
    low: float = 7.5
    min_rise: float = 0.5
    recovery: float = 8.5
    baseline_turn: int = 5

    def row(self, curve: Sequence[Fraction]) -> dict[str, Any]:
        stuck = (
            turn
            for turn in range(max(self.first_turn, self.window), len(curve))
            if curve[turn] <= exactly(self.low)
            and max(curve[turn - self.window + 1 : turn + 1]) - curve[turn - self.window]
            < exactly(self.min_rise)
        )
        turn, has_baseline = next(stuck, None), len(curve) > self.baseline_turn
        return {
            "version": VERSION,
            "deadlock_turn": turn,
            "recovered": None if turn is None else curve[-1] >= exactly(self.recovery),
            "final": float(curve[-1]) if curve else None,
            "gain": float(curve[-1] - curve[self.baseline_turn]) if has_baseline else None,
        }


class GoalCurve(Struct, frozen=True, tag_field="metric", tag="goal_curve"):
    """The metric that rates an episode after every turn."""

    uses_embedder: ClassVar[bool] = False

    name: str
    rater: Role
    samples: int
    deadlock: Deadlock
    version: str = VERSION

    @property
    def model(self) -> str:
        return self.rater.model

    @property
    def templates(self) -> tuple[str, ...]:
        return self.rater.templates

    async def rows(self, episode: Episode, scope: Scope) -> dict[str, list[dict[str, Any]]]:
        ratings = await together(
            rate(self.rater, self.samples, episode.before(turn + 1), scope.at(turn))
            for turn in range(episode.num_turns)
        )
        return {
            "ratings": [{"turn": turn} | rating.row() for turn, rating in enumerate(ratings)],
            "deadlocks": [self.deadlock.row([rating.current for rating in ratings])],
        }
