"""Reads and cleans the scenarios, characters and tasks in a SOTOPIA database dump.

A database dump is a Redis `dump.rdb` of version 5 to 12, a `.json` file of `{key: record}`, or a
folder of `CLASS/ID.json` files. Its tasks are in order of id. Unknown fields are dropped, and
misspelt goal tags corrected. Unusable records and repeated tasks are left out and counted. Only the
Redis form has been tested on a real dump, which had 386 scenarios and 2,510 tasks.
"""

from pathlib import Path
from typing import Any

from duologue.core.tasks import MAX_SEATS
from duologue.data.containers.kinds import Kind, RawRecord
from duologue.data.containers.reading import read_records
from duologue.data.records import (
    AgeLimits,
    CharacterRecord,
    Record,
    RelationshipRecord,
    ScenarioRecord,
    TaskRecord,
)
from duologue.data.skipped import SkippedRecords
from duologue.envs.sotopia.markup import mend_goal_tags
from duologue.errors import InputError
from duologue.validation import validate

_RECORDS: dict[Kind, type[Record]] = {
    "scenarios": ScenarioRecord,
    "characters": CharacterRecord,
    "relationships": RelationshipRecord,
    "tasks": TaskRecord,
}


def dump_sections(path: Path, skipped: SkippedRecords) -> dict[str, list[tuple[str, Any]]]:
    """In order of id, since a server saves the same records in another order each time."""
    records = sorted((found for found in read_records(path, _RECORDS) if found.kind), key=_id)
    too_large = {
        _id(found) for found in records if found.kind == "scenarios" and _is_too_large(found.data)
    }
    sections: dict[str, list[tuple[str, Any]]] = {}
    for where, kind, data in records:
        if kind and isinstance(data, dict):
            if _is_too_large(data) or str(data.get("env_id")) in too_large:
                skipped.add(f"{kind} for more than {MAX_SEATS} players", where)
                continue
            data = _RECORDS[kind].known_fields(data)
            data = _tidy_scenario(data, where, skipped) if kind == "scenarios" else data
        sections.setdefault(str(kind), []).append((where, data))
    return sections


def _id(found: RawRecord) -> str:
    return str(found.data.get("pk", "")) if isinstance(found.data, dict) else ""


def _is_too_large(data: Any) -> bool:
    seats = isinstance(data, dict) and (data.get("agent_goals") or data.get("agent_ids"))
    return isinstance(seats, list) and len(seats) > MAX_SEATS


def _tidy_scenario(data: dict[str, Any], where: str, skipped: SkippedRecords) -> dict[str, Any]:
    tidy = {key: _with_fixed_tags(value) for key, value in data.items()}
    if ages := tidy.pop("age_constraint", None):
        with skipped.catching("age constraints that cannot be read"):
            ranges = validate(AgeLimits, {"age_constraint": ages}, where).age_constraint
            goals = tidy.get("agent_goals")
            if ranges and isinstance(goals, list) and len(ranges) != len(goals):
                raise InputError(f"{where}: age_constraint: Has no range for each seat.")
            tidy["age_constraint"] = ranges
    return tidy


def _with_fixed_tags(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_fixed_tags(item) for item in value]
    return mend_goal_tags(value) if isinstance(value, str) else value
