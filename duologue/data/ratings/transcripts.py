"""Parses the episode in a `rewards_prompt`, which is all that the public ratings have of it."""

import re
from collections.abc import Iterator

from duologue.core.episode import Action, Episode
from duologue.core.tasks import NUM_SEATS, Task
from duologue.data.imported.moves import read_action
from duologue.data.imported.scenes import Scene, read_opening
from duologue.errors import InputError

# SOTOPIA has written a turn after `Turn #0: `, and on the line under `Turn #1`.
_TURN = re.compile(r"^Turn #(\d{1,6})(:|$)", re.M)


def read_prompt(prompt: str, where: str) -> tuple[Scene, str]:
    """The scene, and the text of the turns."""
    # The comma is that of SOTOPIA's template.
    prompt = prompt.replace("\r\n", "\n").rstrip().removesuffix(",")
    first_turn = _TURN.search(prompt)
    context = prompt[: first_turn.start()] if first_turn else ""
    cast = re.search(r"^Participants: (.+?) and (.+)$", context, re.M)
    names = tuple(name.strip() for name in cast.groups()) if cast else ()
    opening = read_opening(context, names) if len(set(names)) == NUM_SEATS else None
    if opening is None:
        raise InputError(
            f"{where}: should give the scenario, two participants with their backgrounds and "
            "goals, and then the turns. Copy the file again."
        )
    scene = Scene(names, opening.scenario, tuple(opening.goals), tuple(opening.backgrounds), None)
    return scene, prompt[len(context) :]


def read_turns(text: str, task: Task, where: str) -> Episode:
    episode = Episode(task)
    for turn in _turns(text):
        in_turn = (episode.moves[-1].seat + 1) % NUM_SEATS if episode.moves else 0
        named = (seat for seat, name in enumerate(task.names) if turn.startswith(f"{name} "))
        seat = next(named, in_turn)
        action = read_action(turn, task.names[seat], where) if turn else Action("none")
        episode = episode.after({seat: action})
    return episode


def _turns(text: str) -> Iterator[str]:
    """Some speeches make up turns of their own. Those break the count, or have the other form."""
    headings: list[re.Match[str]] = []
    for found in _TURN.finditer(text):
        if not headings or (int(found[1]) - 1, found[2]) == (int(headings[-1][1]), headings[-1][2]):
            headings.append(found)
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    return (text[heading.end() : end].strip() for heading, end in zip(headings, ends, strict=True))
