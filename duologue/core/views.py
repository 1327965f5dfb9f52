"""What one seat, or a judge, may see of a task. Prompts are rendered from this alone."""

from typing import Literal

from msgspec import Struct

ViewKind = Literal["standard", "omniscient", "no_bios"]


class Participant(Struct, frozen=True):
    """`bio` holds the visible, non-empty fields; `goal` is `None` where it is hidden.

    `note` is guidance for this turn, which only the participant's own player reads.
    """

    name: str
    bio: dict[str, str]
    goal: str | None
    note: str = ""


class View(Struct, frozen=True):
    """What a seat or a judge may see of a task."""

    scenario: str
    participants: tuple[Participant, ...]
