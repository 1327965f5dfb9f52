"""From one context's candidates to training examples, whose prompts are those of inference."""

from collections.abc import Sequence

from duologue.agents.seat_questions import ChooseAction, Think
from duologue.config.export import Goal, Variant
from duologue.kinds.examples import Example, Start
from duologue.methods.toma.filtering import Candidate, FilterRule


def _reply(start: Start, candidate: Candidate) -> str:
    return start.question(None).as_reply(candidate.action)


def sft_examples(
    start: Start, kept: Sequence[Candidate], variant: Variant, goal: Goal = "joint"
) -> list[Example]:
    """Each distinct mental state and action, once, with its first candidate's score."""
    states = [
        Example(start.thinking(), str(one.mental_state), one.score(goal))
        for one in kept
        if variant != "utterance"
    ]
    actions = [
        Example(
            start.question(one.mental_state if variant == "joint" else None),
            _reply(start, one),
            one.score(goal),
        )
        for one in kept
        if variant != "mental-state"
    ]
    distinct: dict[object, Example] = {}
    for one in states + actions:  # Questions hold a view, which has no hash.
        distinct.setdefault((one.question.thought, one.reply), one)
    return list(distinct.values())


def preference_pairs(
    start: Start, candidates: Sequence[Candidate], rule: FilterRule, variant: Variant
) -> list[Example]:
    """Best against worst. The two must answer one prompt.

    A mental state is as good as its best action. Joint actions are those of the best state.
    """
    ranked, pairs = rule.ranked(candidates), []
    if not ranked:
        return []
    if variant != "utterance":
        pairs += _extremes(
            start.thinking(), [(str(one.mental_state), score) for one, score in ranked]
        )
    if variant != "mental-state":
        state = ranked[0][0].mental_state if variant == "joint" else None
        actions = [
            (_reply(start, one), score)
            for one, score in ranked
            if state in (None, one.mental_state)
        ]
        pairs += _extremes(start.question(state), actions)
    return pairs


def _extremes(question: Think | ChooseAction, ranked: Sequence[tuple[str, float]]) -> list[Example]:
    at_their_best: dict[str, float] = {}
    for reply, score in ranked:
        at_their_best.setdefault(reply, score)
    best, *others = at_their_best.items()
    return [Example(question, *best, *others[-1])] if others else []
