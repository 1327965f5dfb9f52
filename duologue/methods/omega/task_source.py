"""Writes model-written scenarios, with characters cast in them, as a task source."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from duologue.core.tasks import Character, Scenario
from duologue.data.catalog import Catalog
from duologue.data.sampler import count_pairs, sample_tasks
from duologue.store.folder import Folder

SELECTION = "selection.json"


class Dropped(Struct):
    """A draft that was too similar to the scenario that `like` names."""

    scenario_id: str
    reason: str
    like: str
    similarity: float


class Selected(Struct):
    """The contents of selection.json. `inputs` is a hash of all that decided it."""

    inputs: str
    num_drafts: int
    num_scenarios: int
    num_tasks: int
    dropped: list[Dropped]


def read_selected(folder: Folder) -> Selected | None:
    try:
        return msgspec.json.decode(folder.read(SELECTION), type=Selected)
    except (OSError, msgspec.DecodeError):
        return None


def write_task_source(
    folder: Folder, scenarios: Sequence[Scenario], catalog: Catalog, pairs: int, seed: int
) -> int:
    """Gives the number of tasks. A scenario gets fewer than `pairs` if no more fit it."""
    tasks = [
        task
        for one in scenarios
        for task in sample_tasks(catalog, one, min(pairs, count_pairs(catalog, one)), seed)
    ]
    files: dict[str, list[dict[str, Any]]] = {
        "characters": [_character(one) for one in catalog.characters.values()],
        "relationships": [
            {"relationship": relationship.name.lower(), "characters": [one.id for one in pair]}
            for relationship, own in catalog.pairs.items()
            for pair in own
        ],
        "scenarios": [
            {
                "id": one.id,
                "scenario": one.text,
                "goals": one.goals,
                "relationship": one.relationship.name.lower(),
                "source": one.source,
            }
            for one in scenarios
        ],
        "tasks": [
            {"scenario": task.scenario.id, "characters": [one.id for one in task.characters]}
            for task in tasks
        ],
    }
    for name, records in files.items():
        folder.write(f"{name}.jsonl", msgspec.json.Encoder().encode_lines(records))
    return len(tasks)


def _character(character: Character) -> dict[str, Any]:
    first_name, _, last_name = character.name.partition(" ")
    fields = msgspec.structs.asdict(character)
    del fields["name"]
    fields["personality_and_values"] = fields.pop("personality")
    return fields | {"first_name": first_name, "last_name": last_name}
