"""Training examples, as any method gathers them from a run for export."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from duologue.agents.seat_questions import ChooseAction, Think
from duologue.prompts import COMMON
from duologue.store.dataset import Filter, ScenarioKey, Style
from duologue.store.manifest import Fingerprint, Player

T = TypeVar("T")


class Example(NamedTuple):
    """`rejected` is the worse reply of a preference pair."""

    question: Think | ChooseAction
    reply: str
    rejected: str | None = None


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


@dataclass
class Collected:
    """`player` is who was prompted, and `method` holds the settings that chose the examples."""

    player: Player
    style: Style
    method: dict[str, Any]
    examples: list[tuple[ScenarioKey, Example]]
