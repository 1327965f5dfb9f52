"""Spends a turn's rollouts on its candidates: evenly, or by successive halving."""

from collections.abc import Awaitable, Callable, Iterator, Sequence

from msgspec import structs

from duologue.config.export import Goal
from duologue.core.episode import Action
from duologue.core.scope import together
from duologue.errors import Failure
from duologue.methods.toma.filtering import Candidate, Rollout

# Plays a candidate's rollout of this number.
Play = Callable[[Candidate, int], Awaitable[tuple[Rollout, Failure | None]]]
# One would leave nothing to compare it with.
MIN_SURVIVORS = 2


async def rolled_out(candidate: Candidate, total: int, play: Play) -> Candidate:
    """With further rollouts, until it has `total`."""
    played = await together(play(candidate, n) for n in range(len(candidate.rollouts), total))
    return structs.replace(
        candidate,
        rollouts=(*candidate.rollouts, *(one for one, _ in played)),
        error=next((str(failure) for _, failure in played if failure), None),
    )


def halving_stages(num_actions: int, rollouts: int) -> Iterator[tuple[int, int]]:
    """How many actions are left in each stage, and how many rollouts each then has in all.

    For 16 actions and 4 rollouts: (16, 1), (8, 2), (4, 4) and (2, 6).
    """
    left, total = num_actions, 1
    yield left, total
    while total < rollouts or (total == rollouts and left > MIN_SURVIVORS):
        left = min(left, max(MIN_SURVIVORS, (left + 1) // 2))
        total = min(2 * total, rollouts) if total < rollouts else total + (total + 1) // 2
        yield left, total


async def with_pruning(
    candidates: Sequence[Candidate], rollouts: int, goal: Goal, play: Play, *, can_share: bool
) -> list[Candidate]:
    """A stage waits for all of its rollouts, and a tie goes to the first drawn.

    So the order in which replies arrive decides nothing. Equal actions share their rollouts,
    unless they are a dry run's, which are only equal by chance. If all of a stage's actions fail,
    the best of those that were dropped last does not count as pruned, so that one can be kept.
    """
    keys = [one.action if can_share else place for place, one in enumerate(candidates)]
    firsts = {key: candidates[keys.index(key)] for key in keys}
    tried = {key: one for key, one in firsts.items() if one.action_type}
    leading, dropped = list(tried), list[Action | int]()
    for num_left, total in halving_stages(len(tried), rollouts):
        leading, dropped = leading[:num_left], leading[num_left:] + dropped
        played = await together(rolled_out(tried[key], total, play) for key in leading)
        tried |= zip(leading, played, strict=True)
        scores = {key: tried[key].score(goal) for key in tried if key in leading}
        scored = {key: score for key, score in scores.items() if score is not None}
        leading = sorted(scored, key=lambda key: -scored[key])

    def settled(candidate: Candidate, key: Action | int) -> Candidate:
        shared, is_best = tried[key], key in (leading or dropped)[:1]
        is_pruned = not (shared.error or is_best) and len(shared.rollouts) < rollouts
        found = {"rollouts": shared.rollouts, "error": shared.error, "pruned": is_pruned}
        return structs.replace(candidate, **found)

    pairs = zip(candidates, keys, strict=True)
    return [settled(one, key) if key in tried else one for one, key in pairs]
