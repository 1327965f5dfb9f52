"""What one seat, or a judge, may see of a task. Prompts are rendered from this alone."""

from typing import Literal

from msgspec import Struct

from duologue.core.tasks import Task, template_folder

ViewKind = Literal["standard", "omniscient", "no_bios"]


class Participant(Struct, frozen=True):
    """`bio` holds the visible, non-empty fields; `goal` is `None` where it is hidden.

    `note` is guidance for this turn, which only the participant's own player reads.
    """

    name: str
    bio: dict[str, str]
    goal: str | None
    note: str = ""


class View(Struct, frozen=True, omit_defaults=True):
    """What a seat or a judge may see of a task."""

    scenario: str
    """The scenario's text, or a game's rules."""
    participants: tuple[Participant, ...]
    """One for each seat, with `name`, `bio` (a dict of the visible fields), `goal` (`None` if it is
    hidden) and `note` (a strategy for this turn, or empty).
    """
    is_game: bool = False

    @property
    def names(self) -> list[str]:
        return [participant.name for participant in self.participants]

    @property
    def template_folder(self) -> str:
        return template_folder(len(self.participants), self.is_game)


def game_view(task: Task, seat: int | None) -> View:
    """With this seat's goal alone, or for `None` with every seat's."""
    participants = (
        Participant(name, {}, goal if seat in (other, None) else None)
        for other, (name, goal) in enumerate(zip(task.names, task.scenario.goals, strict=True))
    )
    return View(task.scenario.text, tuple(participants), is_game=True)
