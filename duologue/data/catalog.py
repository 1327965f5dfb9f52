"""Reads a folder or a file of scenarios, characters, relationships and tasks into a catalog."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs

from duologue.core.tasks import (
    MAX_SEATS,
    NUM_SEATS,
    Character,
    Relationship,
    Scenario,
    Task,
    Tie,
    in_family_order,
)
from duologue.data.containers.json_file import is_keyed_dump
from duologue.data.containers.kinds import CLASS_KINDS, is_metadata
from duologue.data.containers.reading import is_local_store, is_redis_dump, list_folder
from duologue.data.dumps import dump_sections
from duologue.data.records import (
    AgeRanges,
    CharacterRecord,
    RelationshipRecord,
    ScenarioRecord,
    TaskRecord,
)
from duologue.data.skipped import SkippedRecords
from duologue.errors import InputError, suggest
from duologue.files import (
    MAX_JSON_BYTES,
    check_values,
    parse_json,
    read_document,
    read_text,
    suffix_of,
)
from duologue.hashing import digest
from duologue.validation import validate

T = TypeVar("T")
# Where a record was written, for messages, and its fields.
Entries = Iterable[tuple[str, Any]]

FILE_STEMS = {
    "scenarios": ("environment_profiles", "envs", "scenarios"),
    "characters": ("agent_profiles", "agents", "characters"),
    "relationships": ("relationship_profiles", "relationships"),
    "tasks": ("env_agent_combo_storages", "env_agent_combos", "tasks"),
}
_RECORDS_FILE = re.compile(r"\w+\.jsonl?(\.txt)?")
_DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv", ".xlsx")


@dataclass
class Catalog:
    """All the scenarios, characters, relationships and tasks of one task source."""

    origin: str
    is_dump: bool = False
    notes: list[str] = field(default_factory=list)
    # Why a scenario that no listed task uses did not simply take all the characters.
    unseated: list[str] = field(default_factory=list)
    scenarios: dict[str, Scenario] = field(default_factory=dict)
    characters: dict[str, Character] = field(default_factory=dict)
    # By name, for characters whose id is made of their names in the other order.
    ids: dict[str, str] = field(default_factory=dict)
    age_ranges: dict[str, AgeRanges] = field(default_factory=dict)
    pairs: dict[Relationship, list[tuple[Character, ...]]] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)


def make_task(scenario: Scenario, characters: Sequence[Character], id: str | None = None) -> Task:
    default_id = ":".join([scenario.id, *(character.id for character in characters)])
    return Task(id or default_id, scenario, tuple(characters))


def _seat(
    scenario: Scenario,
    cast: Sequence[Character],
    id: str | None,
    ties: Iterable[tuple[Sequence[Character], Relationship]],
    where: str,
) -> Task:
    """A task in which each of these pairs has a relationship of its own."""
    if len(cast) != len(scenario.goals):
        raise InputError(
            f"{where}: scenario '{scenario.id}' has {len(scenario.goals)} agent_goals for "
            f"{len(cast)} characters. Give one goal and one character for each seat."
        )
    by_seats: dict[tuple[int, int], Relationship] = {}
    for pair, kind in ties:
        if not set(pair) <= set(cast):
            raise InputError(f"{where}: relationships: Name only characters of this task.")
        first, second = sorted(map(cast.index, pair))
        if by_seats.setdefault((first, second), kind) != kind:
            raise InputError(
                f"{where}: relationships: {pair[0].name} and {pair[1].name} have two. Keep one."
            )
    own = tuple(Tie(*one) for one in sorted(by_seats.items()))
    return structs.replace(make_task(scenario, cast, id), relationships=own)


def read_catalog(path: Path) -> Catalog:
    if _is_dump(path):
        catalog = read_dump(path)
        _require_profiles(catalog, path)
    else:
        catalog = Catalog(str(path))
        sections = _folder_sections(path, catalog.notes) if path.is_dir() else _file_sections(path)
        _add_profiles(catalog, sections, SkippedRecords(is_strict=True))
        _require_profiles(catalog, path)
        _add_casts(catalog, sections, SkippedRecords(is_strict=True))
    if not catalog.tasks and len(catalog.characters) <= MAX_SEATS:
        for scenario in catalog.scenarios.values():
            if len(scenario.goals) == len(catalog.characters):
                cast = _cast(catalog, list(catalog.characters), str(path))
                is_group = len(cast) > NUM_SEATS and not catalog.is_dump
                ties = [(two, kind) for kind, own in catalog.pairs.items() for two in own]
                task = _seat(scenario, cast, None, ties * is_group, str(path))
                catalog.tasks[task.id] = task
            elif len(scenario.goals) > len(catalog.characters) or len(catalog.scenarios) == 1:
                catalog.unseated.append(
                    f"Scenario '{scenario.id}' has {len(scenario.goals)} agent_goals, and there "
                    f"are {len(catalog.characters)} characters. A task has one of each per seat."
                )
    return catalog


def read_dump(path: Path) -> Catalog:
    """Whatever can be used of a database's records, which may be nothing. Notes tell the rest."""
    catalog, skipped = Catalog(str(path), is_dump=True), SkippedRecords()
    sections = dump_sections(path, skipped)
    _add_profiles(catalog, sections, skipped)
    _add_casts(catalog, sections, skipped)
    catalog.notes += skipped.notes()
    return catalog


def _is_dump(path: Path) -> bool:
    if path.is_dir():
        return is_local_store(path)
    if suffix_of(path) == ".json":
        return is_keyed_dump(path, other_keys=("scenario", *FILE_STEMS))
    return is_redis_dump(path)


def _add_profiles(
    catalog: Catalog, sections: Mapping[str, Entries], skipped: SkippedRecords
) -> None:
    for where, data in sections.get("characters", ()):
        with skipped.catching("characters that cannot be read"):
            character = validate(CharacterRecord, data, where).build()
            _add(catalog.characters, character.id, character, where)
            if in_family_order(character.id) == character.name != character.id:
                catalog.ids[character.name] = character.id
    unrelated = []
    for where, data in sections.get("scenarios", ()):
        with skipped.catching("scenarios that cannot be read"):
            record = validate(ScenarioRecord, data, where)
            scenario = record.build(default_id=digest(record.scenario, record.agent_goals))
            _add(catalog.scenarios, scenario.id, scenario, where)
            if record.age_constraint:
                catalog.age_ranges[scenario.id] = record.age_constraint
            if "relationship" not in record.model_fields_set:
                unrelated.append(where)
    if unrelated:
        catalog.notes.append(
            f"Scenarios that give no relationship: {len(unrelated):,}. Their characters meet as "
            f"strangers, which is SOTOPIA's default. The first is {unrelated[0]}"
        )


def _require_profiles(catalog: Catalog, path: Path) -> None:
    for name, found in (("scenarios", catalog.scenarios), ("characters", catalog.characters)):
        if found:
            continue
        if catalog.is_dump:
            class_name = next(key for key, kind in CLASS_KINDS.items() if kind == name)
            fix = f"Give a dump that holds {class_name} records"
        elif path.is_dir():
            fix = f"Add {' or '.join(f'{stem}.jsonl' for stem in FILE_STEMS[name])} (or .json)"
        else:
            fix = f"Add a list under '{name}'"
        raise InputError("\n".join([f"{path}: has no {name}. {fix}.", *catalog.notes]))


def _add_casts(catalog: Catalog, sections: Mapping[str, Entries], skipped: SkippedRecords) -> None:
    for where, data in sections.get("relationships", ()):
        with skipped.catching("relationships that cannot be used"):
            tie = validate(RelationshipRecord, data, where)
            catalog.pairs.setdefault(tie.relationship, []).append(_cast(catalog, tie.pair, where))
    seen = set()
    for where, data in sections.get("tasks", ()):
        with skipped.catching("tasks that cannot be used"):
            combo = validate(TaskRecord, data, where)
            if catalog.is_dump and (combo.scenario, combo.characters) in seen:
                skipped.add("tasks that repeat another's scenario and characters", where)
                continue
            scenario = _look_up(catalog, catalog.scenarios, combo.scenario, "scenario", where)
            ties = [(_cast(catalog, x.pair, where), x.relationship) for x in combo.relationships]
            task = _seat(scenario, _cast(catalog, combo.characters, where), combo.id, ties, where)
            _add(catalog.tasks, task.id, task, where)
            seen.add((combo.scenario, combo.characters))


def _add(records: dict[str, T], id: str, record: T, where: str) -> None:
    if id in records:
        raise InputError(f"{where}: the id '{id}' is already taken. Give each record its own id.")
    records[id] = record


def _look_up(catalog: Catalog, records: Mapping[str, T], id: str, noun: str, where: str) -> T:
    if id not in records:
        advice = "" if catalog.is_dump else f" {suggest(id, records)}"
        raise InputError(f"{where}: no {noun} has the id '{id}'.{advice}")
    return records[id]


def _cast(catalog: Catalog, ids: Sequence[str], where: str) -> tuple[Character, ...]:
    cast = tuple(
        _look_up(catalog, catalog.characters, catalog.ids.get(id, id), "character", where)
        for id in ids
    )
    [(name, count)] = Counter(character.name for character in cast).most_common(1)
    if count > 1:
        who = "both" if len(cast) == NUM_SEATS else "several"
        raise InputError(
            f"{where}: {who} characters are called {name}, so a transcript could not "
            "tell them apart. Use two names."
        )
    return cast


def _folder_sections(folder: Path, notes: list[str]) -> dict[str, Entries]:
    files = list_folder(folder)
    sections: dict[str, Entries] = {}
    for name, stems in FILE_STEMS.items():
        named = [path for path in files if re.split(r"[. (]", path.name.lower())[0] in stems]
        found = [path for path in named if _RECORDS_FILE.fullmatch(path.name.lower())]
        if not found and (unread := [one for one in named if suffix_of(one) in _DATA_SUFFIXES]):
            raise InputError(f"{unread[0]}: would not be read. Save it as {name}.jsonl or .json.")
        if len(found) > 1:
            names = " and ".join(path.name for path in found)
            raise InputError(f"{folder}: {names} both hold {name}. Keep one.")
        for path in found:
            sections[name] = file_entries(path, notes)
    return sections


def file_entries(path: Path, notes: list[str]) -> Iterator[tuple[str, Any]]:
    if suffix_of(path) != ".jsonl":
        yield from _entries(read_document(path), f"{path}, record ")
        return
    for number, line in enumerate(read_text(path, MAX_JSON_BYTES).split("\n"), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        data = parse_json(line, where)
        check_values(data, where)
        if is_metadata(data):
            notes.append(f"Skipped {where}, which holds metadata and no record.")
        else:
            yield where, data


def _file_sections(path: Path) -> dict[str, Entries]:
    if suffix_of(path) not in (".yaml", ".yml", ".json"):
        raise InputError(f"{path}: a task source is a folder, or one .yaml, .json or .rdb file.")
    document = read_document(path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: should be a mapping with the keys scenario and characters.")
    sections: dict[str, Entries] = {}
    for written, value in document.items():
        key = str(written).strip().lower()
        name = "scenarios" if key == "scenario" else key
        if name not in FILE_STEMS:
            raise InputError(
                f"{path}: unknown key '{written}'. {suggest(key, ['scenario', *FILE_STEMS])} "
                "A scenario's own fields go in a mapping under scenario."
            )
        if name in sections:
            raise InputError(f"{path}: gives {name} twice. Keep one.")
        where = f"{path}: {written}"
        sections[name] = [(where, value)] if key == "scenario" else _entries(value, f"{where}.")
    return sections


def _entries(records: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """A list of records, or a mapping from id to record."""
    if isinstance(records, list):
        yield from ((f"{prefix}{index}", data) for index, data in enumerate(records))
    elif isinstance(records, dict):
        for id, data in records.items():
            keyed = {"id": str(id)} | data if isinstance(data, dict) else data
            yield f"{prefix}{id}", keyed
    elif records is not None:
        raise InputError(f"{prefix.removesuffix(', record ').rstrip('.')}: should be a list.")
