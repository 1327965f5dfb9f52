"""The per-turn evaluator: a judge's call on the dialogue so far, turned into rewards."""

from collections.abc import Sequence
from statistics import fmean
from typing import ClassVar

from msgspec import structs

from duologue.core.episode import Episode
from duologue.judging.judge import Judge, Score, ScoreEpisode


class Evaluate(ScoreEpisode, frozen=True):
    role: ClassVar[str] = "evaluator"

    @classmethod
    def of(cls, evaluator: Judge, episode: Episode) -> "Evaluate":
        return cls(*structs.astuple(evaluator.question(episode)))


def reward(evaluator: Judge, scores: Sequence[Score]) -> float:
    """The mean of one seat's scores, each scaled from its range to [0, 1]."""
    ranges = {one.name: (one.low, one.high - one.low) for one in evaluator.dimensions}
    return fmean(
        (one.score - ranges[one.dimension][0]) / ranges[one.dimension][1] for one in scores
    )
