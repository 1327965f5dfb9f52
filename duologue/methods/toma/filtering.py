"""Which of a context's candidates are kept. It needs only their stored scores."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct, structs

from duologue.config.export import Goal
from duologue.core.episode import Action, Move
from duologue.errors import InputError
from duologue.judging.judge import Judge
from duologue.kinds.examples import DIGITS


class Rollout(Struct, frozen=True):
    """`turns` are those after the candidate. Scores are `None` if it was not played and judged."""

    turns: tuple[Move, ...]
    target_score: int | float | None = None
    partner_score: int | float | None = None
    target_reasoning: str | None = None
    partner_reasoning: str | None = None


class Candidate(Struct, frozen=True):
    """The `utterance`-th action drawn for the `state`-th mental state, each counted from 0."""

    state: int
    utterance: int
    mental_state: str | None = None
    action_type: str | None = None
    argument: str | None = None
    rollouts: tuple[Rollout, ...] = ()
    error: str | None = None
    to: tuple[int, ...] | None = None
    description: str | None = None
    # Whether pruning stopped it short of its rollouts. Its score is then noisy, and too low.
    pruned: bool | None = False

    def with_move(self, move: Move) -> "Candidate":
        fields = ("action_type", "argument", "to", "description")
        return structs.replace(self, **{name: getattr(move, name) for name in fields})

    @property
    def action(self) -> Action:
        return Move(0, 0, self.action_type or "", self.argument or "", self.to).action

    def score(self, goal: Goal) -> float | None:
        """The mean over its rollouts, if every one of them has the scores that count."""
        target = [one.target_score for one in self.rollouts]
        partner = [one.partner_score for one in self.rollouts]
        counted = {"joint": target + partner, "target": target, "partner": partner}[goal]
        if not counted or None in counted:
            return None
        return round(fmean(score for score in counted if score is not None), DIGITS)


class FilterRule(Struct, frozen=True):
    """A cap of `None` is lifted."""

    threshold: float = 9.0
    goal: Goal = "joint"
    max_states: int | None = 3
    max_actions: int | None = 3

    def ranked(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, float]]:
        """The scored ones, best first and pruned last. Among equals it is the first drawn."""
        scored = [(one, score) for one in candidates if (score := one.score(self.goal)) is not None]
        return sorted(scored, key=lambda x: (bool(x[0].pruned), -x[1], x[0].state, x[0].utterance))

    def at_threshold(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        ranked = self.ranked(candidates)
        return [one for one, score in ranked if score >= self.threshold and not one.pruned]

    def best(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The single best, if any has all its scores."""
        return [one for one, _ in self.ranked(candidates)[:1] if not one.pruned]

    def passing(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return self.at_threshold(candidates) or self.best(candidates)

    def within_caps(self, passing: Sequence[Candidate]) -> list[Candidate]:
        kept, per_state = [], Counter[str | None]()
        for candidate in passing:
            state = candidate.mental_state
            is_one_too_many = state not in per_state and len(per_state) == self.max_states
            if not is_one_too_many and per_state[state] != self.max_actions:
                per_state[state] += 1
                kept.append(candidate)
        return kept

    def kept(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return self.within_caps(self.passing(candidates))


def why_kept_or_dropped(
    candidates: Sequence[Candidate], kept: Sequence[bool], rule: FilterRule | None
) -> list[str]:
    """A sentence for each candidate of a context. `kept` is as it was stored."""
    if not any(kept):
        return ["Dropped: the context failed, so none is kept."] * len(candidates)
    if rule is None:
        return [f"{'Kept' if one else 'Dropped'}: one pair is chosen at random." for one in kept]
    reaching, threshold = rule.at_threshold(candidates), f"the threshold of {rule.threshold:g}"
    states = {one.mental_state for one, is_kept in zip(candidates, kept, strict=True) if is_kept}

    def why(candidate: Candidate, is_kept: bool) -> str:
        if is_kept and reaching:
            return f"Kept: it reaches {threshold}."
        if is_kept:
            return f"Kept as the fallback: none reaches {threshold}, and it is the best."
        if candidate.pruned:
            return "Dropped: it was pruned before it had all of its rollouts."
        if candidate.score(rule.goal) is None:
            return "Dropped: it has no score."
        if candidate not in reaching:
            return f"Dropped: it is below {threshold}."
        if candidate.mental_state in states:
            return (
                f"Dropped by a cap: it reaches {threshold}, but max_actions is {rule.max_actions}."
            )
        return f"Dropped by a cap: it reaches {threshold}, but max_states is {rule.max_states}."

    return list(map(why, candidates, kept))


def default_threshold(judge: Judge) -> float:
    """As far up the judge's scale as ToMA's 9 is on a scale to 10."""
    scale = judge.dimensions[0]
    return round(scale.low + FilterRule().threshold / 10 * (scale.high - scale.low), DIGITS)


def check_threshold(threshold: float | None, judge: Judge, key: str) -> None:
    scale = judge.dimensions[0]
    if threshold is not None and not scale.low <= threshold <= scale.high:
        raise InputError(f"{key}: Should be from {scale.low} to {scale.high}, as {scale.name} is.")
