"""From one context's candidates to training examples, whose prompts are those of inference."""

from collections.abc import Sequence
from typing import NamedTuple

from duologue.agents.guidance import Guidance
from duologue.agents.policy import PromptedAgent
from duologue.agents.seat_questions import ChooseAction, Think
from duologue.config.export import Variant
from duologue.core.episode import Episode
from duologue.kinds.examples import Example
from duologue.methods.toma.filtering import Candidate, FilterRule


class Start(NamedTuple):
    """The turn at which some candidates were drawn, and how they were prompted."""

    agent: PromptedAgent
    episode: Episode
    guidance: Guidance | None = None

    def thinking(self) -> Think:
        return self.agent.thinking(self.episode, self.guidance)

    def question(self, thought: str | None) -> ChooseAction:
        return self.agent.question(self.episode, self.guidance, thought)

    def reply(self, candidate: Candidate) -> str:
        return self.question(None).as_reply(candidate.action)


def sft_examples(start: Start, kept: Sequence[Candidate], variant: Variant) -> list[Example]:
    """Each distinct mental state and each distinct action, once."""
    states = [
        Example(start.thinking(), str(one.mental_state)) for one in kept if variant != "utterance"
    ]
    actions = [
        Example(
            start.question(one.mental_state if variant == "joint" else None),
            start.reply(one),
        )
        for one in kept
        if variant != "mental-state"
    ]
    # Questions hold a view, which has no hash.
    distinct = {
        (getattr(one.question, "thought", None), one.reply): one for one in states + actions
    }
    return list(distinct.values())


def preference_pairs(
    start: Start,
    candidates: Sequence[Candidate],
    rule: FilterRule,
    variant: Variant,
) -> list[tuple[Example, float]]:
    """Best against worst, with the margin between them. The two must answer one prompt.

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
            (start.reply(one), score) for one, score in ranked if state in (None, one.mental_state)
        ]
        pairs += _extremes(start.question(state), actions)
    return pairs


def _extremes(
    question: Think | ChooseAction, ranked: Sequence[tuple[str, float]]
) -> list[tuple[Example, float]]:
    at_their_best: dict[str, float] = {}
    for reply, score in ranked:
        at_their_best.setdefault(reply, score)
    best, *others = at_their_best
    if not others:
        return []
    return [(Example(question, best, others[-1]), at_their_best[best] - at_their_best[others[-1]])]
