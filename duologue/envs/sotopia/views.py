"""Who sees what in SOTOPIA, by their relationship."""

from collections.abc import Collection
from typing import Any

from duologue.core.tasks import Character, Relationship, Scenario, Task
from duologue.core.views import Participant, View, ViewKind, game_view
from duologue.envs.sotopia.markup import GOAL_TAGS, visible_text, with_names

_NAME = ("name",)
_PUBLIC = (*_NAME, "age", "gender", "occupation", "pronouns", "public_info")
_CLOSE = (*_PUBLIC, "personality")
_WHOLE = (*_CLOSE, "secret")
_PARTNER_FIELDS: dict[Relationship, tuple[str, ...]] = {
    Relationship.STRANGER: (),
    Relationship.KNOW_BY_NAME: _NAME,
    Relationship.ACQUAINTANCE: _PUBLIC,
    Relationship.FRIEND: _CLOSE,
    Relationship.ROMANTIC: _CLOSE,
    Relationship.FAMILY: _CLOSE,
}
_GENDER_WORDS = {"man": "male", "woman": "female", "nonbinary": "nonbinary"}


def judge_view(task: Task) -> View:
    if task.is_game:
        return game_view(task, None)
    participants = (
        Participant(character.name, _bio(character, _WHOLE, None), _read(task, goal, None))
        for character, goal in zip(task.characters, task.scenario.goals, strict=True)
    )
    return View(_read(task, task.scenario.text, None), tuple(participants))


def seat_view(
    task: Task, seat: int, kind: ViewKind = "standard", goal_tags: Collection[str] = GOAL_TAGS
) -> View:
    omniscient = kind == "omniscient"
    reader = None if omniscient else seat
    participants = []
    for other, character in enumerate(task.characters):
        sees_all = omniscient or other == seat
        fields = _WHOLE if sees_all else _PARTNER_FIELDS[task.relationship_of(seat, other)]
        bio = {} if kind == "no_bios" else _bio(character, fields, reader)
        goal = _read(task, task.scenario.goals[other], reader, goal_tags) if sees_all else None
        participants.append(Participant(character.name, bio, goal))
    return View(_read(task, task.scenario.text, reader, goal_tags), tuple(participants))


def task_in_view(task: Task, view: View, seat: int) -> Task:
    """A task that is made from the view's own texts, and so can show nobody more than it does."""
    characters = []
    for one in view.participants:
        fields: dict[str, Any] = {key: text for key, text in one.bio.items() if key != "name"}
        age = fields.pop("age", None)
        characters.append(Character("", one.name, age and int(age), **fields))
    goals = tuple(one.goal or "" for one in view.participants)
    scenario = Scenario("", view.scenario, goals, task.scenario.relationship)
    own_ties = tuple(one for one in task.relationships if seat in one.seats)
    return Task("", scenario, tuple(characters), own_ties)


def _read(task: Task, text: str, reader: int | None, goal_tags: Collection[str] = GOAL_TAGS) -> str:
    return with_names(visible_text(text, reader, goal_tags), task.names)


def _bio(character: Character, fields: tuple[str, ...], reader: int | None) -> dict[str, str]:
    whole = {
        "name": character.name,
        "age": "" if character.age is None else str(character.age),
        "gender": _GENDER_WORDS.get(character.gender.lower(), character.gender),
        "occupation": character.occupation.lower(),
        "pronouns": character.pronouns,
        "public_info": character.public_info,
        "personality": character.personality,
        "secret": character.secret,
    }
    return {field: text for field in fields if (text := visible_text(whole[field], reader))}
