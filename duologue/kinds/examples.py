"""Training examples, as any method gathers them from a run for export."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from duologue.agents.guidance import Guidance
from duologue.agents.policy import Policy, PromptedAgent
from duologue.agents.seat_questions import ChooseAction, Think
from duologue.config.export import ExportConfig, Variant
from duologue.core.episode import Episode
from duologue.data.export import Row
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.prompts import COMMON, Prompts
from duologue.store.dataset import Filter, ScenarioKey, Style
from duologue.store.manifest import Fingerprint, Player

T = TypeVar("T")
# Means of whole scores that are equal on paper can differ in their last bit.
DIGITS = 9


class Start(NamedTuple):
    """A seat's turn, and how it was prompted."""

    agent: PromptedAgent
    episode: Episode
    guidance: Guidance | None = None

    def thinking(self) -> Think:
        return self.agent.thinking(self.episode, self.guidance)

    def question(self, thought: str | None) -> ChooseAction:
        return self.agent.question(self.episode, self.guidance, thought)


class Example(NamedTuple):
    """A reply to learn. `rejected` is the worse reply of a preference pair."""

    question: Think | ChooseAction
    reply: str
    score: float | None = None
    rejected: str | None = None
    rejected_score: float | None = None

    @property
    def margin(self) -> float:
        return round((self.score or 0) - (self.rejected_score or 0), DIGITS)

    def row(
        self,
        prompts: Prompts,
        scenario: ScenarioKey,
        episode_id: str | None,
        context_id: str | None = None,
    ) -> Row:
        """Equal examples have one key, so an export holds them once."""
        asked = self.question
        return Row(
            key=digest(asked.agent.view, asked.moves, asked.thought, self.reply, self.rejected),
            scenario=scenario,
            prompt=asked.prompt(prompts),
            reply=self.reply,
            seat=asked.agent.seat,
            turn=asked.turn,
            episode_id=episode_id,
            context_id=context_id,
            score=None if self.score is None else float(self.score),
            rejected=self.rejected,
            rejected_score=self.rejected_score,
        )


def variant_of(policy: Policy, wanted: ExportConfig, label: str) -> Variant:
    thinks = policy.thought and wanted.format != "grpo"
    variant: Variant = wanted.variant or ("joint" if thinks else "utterance")
    if variant != "utterance" and not policy.thought:
        raise InputError(f"{label}: has no mental states for variant {variant}. Use utterance.")
    return variant


def refuse_options(keys: Iterable[str], label: str, job: str) -> None:
    for key in keys:
        raise InputError(
            f"{label}: is a run of job: {job}, where --{key.replace('_', '-')} does nothing. "
            "Remove it."
        )


def style_of(player: Player, fingerprint: Fingerprint, variant: str, thought: str | None) -> Style:
    templates = {name: hash for name, hash in player.prompts.items() if name not in COMMON}
    prompt, view, tags = (player.settings[key] for key in ("prompt", "view", "goal_tags"))
    return Style(
        variant,
        prompt,
        view,
        thought,
        templates,
        tuple(tags),
        tuple(fingerprint.env["action_types"]),
    )


@dataclass
class FilterCounts:
    """How many items went into each filter of an export, and how many came out."""

    counts: dict[tuple[str, str], tuple[int, int]] = field(default_factory=dict)

    def add(self, name: str, unit: str, before: int, after: int) -> None:
        old_before, old_after = self.counts.get((name, unit), (0, 0))
        self.counts[name, unit] = old_before + before, old_after + after

    def count_kept(self, name: str, unit: str, before: Sequence[object], after: list[T]) -> list[T]:
        self.add(name, unit, len(before), len(after))
        return after

    def filters(self) -> list[Filter]:
        return [Filter(*key, *counts) for key, counts in self.counts.items()]


class Collected(NamedTuple):
    """One run's examples. `rows` is read once, and fills in the filters' counts as it goes.

    `source` is what the manifest says of the run, such as the `method` that chose the examples.
    """

    style: Style
    source: dict[str, Any]
    rows: Iterable[Row]
