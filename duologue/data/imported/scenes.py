"""Rebuilds an episode's scenario and characters from the text in its own record."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from duologue.core.tasks import NUM_SEATS, Relationship, Task
from duologue.data.imported.backgrounds import infer_relationship, profile
from duologue.data.imported.moves import loose_pattern
from duologue.data.imported.record import EpisodeRecord
from duologue.data.records import CharacterRecord, ScenarioRecord
from duologue.envs.sotopia.markup import mend_goal_tags
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.validation import validate


class Scene(NamedTuple):
    """An episode's scenario, and its names, goals and backgrounds in seat order.

    `shown` is what the partner read of a seat's background.
    """

    names: tuple[str, ...]
    scenario: str
    goals: tuple[str, ...]
    backgrounds: tuple[str, ...]
    shown: tuple[str, ...] | None

    @property
    def relationship(self) -> Relationship:
        """If it is not known, the one that shows a partner least."""
        return min(
            map(infer_relationship, self.names, self.shown or ()), default=Relationship.STRANGER
        )


class Opening(NamedTuple):
    """The parts of the first message that SOTOPIA sends a player."""

    scenario: str
    backgrounds: list[str]
    goals: list[str]


def seat_names(record: EpisodeRecord, where: str) -> tuple[str, ...]:
    names = list(record.openings or record.agents_background or record.social_goals)
    distinct = {"".join(name.lower().split()) for name in names} - {""}
    if len(names) != NUM_SEATS or len(distinct) < NUM_SEATS:
        field = "messages.0" if record.messages else "agents_background"
        raise InputError(
            f"{where}: {field}: should name "
            f"{NUM_SEATS} players with different names. Fix or remove the record."
        )
    if not record.openings and _keys_were_reordered(record, names):
        names.reverse()
    return tuple(names)


def _keys_were_reordered(record: EpisodeRecord, names: Sequence[str]) -> bool:
    """Tools sort keys. The second name is seat 0 if it opens, and the judge calls it Agent 1."""
    about_seat_0 = record.reasoning.partition("Agent 1 comments:")[2]
    first, second = ((about_seat_0 + name).find(name.split()[0]) for name in names)
    return second < first and bool(
        re.match(loose_pattern(names[1]), record.social_interactions or "")
    )


def read_scene(record: EpisodeRecord, names: Sequence[str], where: str) -> Scene:
    """Export columns come first, since they keep the markup and the judge-only text."""
    openings = [read_opening(record.openings.get(name, ""), names) for name in names]
    read = [opening for opening in openings if opening]
    shown = None
    if len(read) == NUM_SEATS:
        shown = tuple(read[1 - seat].backgrounds[seat] for seat in range(NUM_SEATS))
    if record.scenario and {*record.social_goals} == {*record.agents_background} == {*names}:
        goals = tuple(record.social_goals[name] for name in names)
        backgrounds = tuple(record.agents_background[name] for name in names)
        return Scene(tuple(names), record.scenario, goals, backgrounds, shown)
    if shown is None:
        raise InputError(f"{where}: {_what_is_missing(record, names)}")
    scenario = read[0].scenario
    if any(opening.scenario != scenario for opening in read):
        spans = (f'<p viewer="agent_{seat}">{one.scenario}</p>' for seat, one in enumerate(read))
        scenario = "\n".join(spans)
    goals = tuple(opening.goals[seat] for seat, opening in enumerate(read))
    backgrounds = tuple(opening.backgrounds[seat] for seat, opening in enumerate(read))
    return Scene(tuple(names), record.scenario or scenario, goals, backgrounds, shown)


def build_task(scene: Scene, record: EpisodeRecord, where: str) -> Task:
    """Ids that the record lacks are derived from the text, so they are the same in any file."""
    scenario_fields = {
        "id": record.environment_id or digest(scene.scenario, scene.goals),
        "scenario": mend_goal_tags(scene.scenario),
        "agent_goals": [mend_goal_tags(goal) for goal in scene.goals],
        "relationship": int(scene.relationship),
        "codename": record.codename,
    }
    scenario = validate(ScenarioRecord, scenario_fields, where).build(default_id="")
    ids = record.agent_ids if len(record.agent_ids) == NUM_SEATS else scene.names
    characters = []
    for seat, name in enumerate(scene.names):
        fields = profile(name, scene.backgrounds[seat], scene.shown[seat] if scene.shown else "")
        fields |= {"id": ids[seat], "first_name": name}
        characters.append(validate(CharacterRecord, fields, f"{where}: {name}").build())
    is_known = scene.shown is not None and record.relationship_known
    id = digest(scenario, characters)
    return Task(id, scenario, tuple(characters), is_relationship_known=is_known)


def read_opening(text: str, names: Sequence[str]) -> Opening | None:
    """Logs of strangers may have no line for a background, which then reads as empty."""
    labels = [
        ("scenario", r"^Scenario:"),
        ("participants", r"^Participants:.*"),
        *(
            (f"{part} {seat}", rf"^{loose_pattern(name)} ?['\u2019]s {part}:")
            for part in ("background", "goal")
            for seat, name in enumerate(names)
        ),
    ]
    rest = text.replace("\r\n", "\n").removesuffix("Conversation Starts:")
    parts, current = {}, ""
    for key, label in labels:
        before, *after = re.split(label, rest, maxsplit=1, flags=re.M)
        if after:
            parts[current], current, rest = before.strip(), key, after[0]
        elif not key.startswith("background"):
            return None
    parts[current] = rest.strip()
    backgrounds, goals = (
        [parts.get(f"{part} {seat}", "") for seat in range(NUM_SEATS)]
        for part in ("background", "goal")
    )
    return Opening(parts["scenario"], backgrounds, goals)


def _what_is_missing(record: EpisodeRecord, names: Sequence[str]) -> str:
    if record.messages and not record.scenario:
        return (
            "messages.0: does not give each player's scenario and goal. "
            "Name the profiles that these ids belong to with --tasks."
        )
    if not record.scenario:
        return "scenario: Missing. Add it."
    field = "agents_background" if {*record.social_goals} == {*names} else "social_goals"
    return f"{field}: should have an entry for {' and for '.join(names)}, and no other."
