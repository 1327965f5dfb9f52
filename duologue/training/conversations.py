"""Validation by conversation: the model in training plays whole episodes, which are scored."""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct, structs

from duologue.agents.play import Play
from duologue.core.scope import Scope, together
from duologue.errors import Failure
from duologue.judging.judge import Judge
from duologue.judging.judging import Judging
from duologue.training.rollouts import Rollouts, stop_if_fatal
from duologue.training.trial import Step


class Conversations(Struct, frozen=True):
    """The setup of validation by conversation. Every check plays the same units and seeds."""

    plays: Sequence[Play]
    judge: Judge
    batch_size: int
    min_scored: float


async def converse(
    judge: Judge, plays: Sequence[Play], rollouts: Rollouts, step: int
) -> list[float | None]:
    """Each episode's mean score, or its tested seat's. One that failed has none."""

    async def hold(play: Play, scope: Scope) -> Judging | None:
        outcome = await structs.replace(play, judges=(judge,)).run(scope)
        stop_if_fatal(outcome.failure)
        return next((one for one in outcome.follow_ups if isinstance(one, Judging)), None)

    async def rate(play: Play, scope: Scope, judging: Judging | None) -> float | None:
        try:
            scores = await judge.score(judging.episode, scope.at("judge")) if judging else []
        except Failure as failure:
            stop_if_fatal(failure)
            return None
        own = [one.score for one in scores if play.tested_seat in (None, one.seat)]
        return fmean(own) if own else None

    scopes = [rollouts.scope(f"{step}/{play.task.id}/", play.seed) for play in plays]
    judgings = await rollouts.play(list(map(hold, plays, scopes)))
    return await together(map(rate, plays, scopes, judgings))


def record_score(check: Step, scores: Sequence[float | None], min_scored: float) -> None:
    """Sets the mean score if enough were scored: a few survivors would flatter a broken model."""
    scored = [one for one in scores if one is not None]
    check.num_scored = len(scored)
    check.score = fmean(scored) if len(scored) / len(scores) >= min_scored else None
