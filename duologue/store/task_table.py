"""The tasks that a run folder carries, so that it can be shown and judged again anywhere."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from duologue.core.tasks import Character, GameScenario, Relationship, Scenario, Task, Tie
from duologue.store.folder import Folder
from duologue.store.parts import conformed, part_name, part_numbers
from duologue.store.reading import read_part
from duologue.store.tables import TASKS


def read_task_table(folder: Folder) -> pa.Table:
    names = [part_name("tasks", number) for number in part_numbers(folder, "tasks")]
    pieces = [piece for name in names for piece in read_part(folder, name)]
    return pa.concat_tables([TASKS.empty_table(), *(conformed(one, TASKS) for one in pieces)])


def read_tasks(folder: Folder) -> dict[str, Task]:
    return {row["task_id"]: task_of_row(row) for row in read_task_table(folder).to_pylist()}


def append_tasks(folder: Folder, tasks: Sequence[Task]) -> None:
    if tasks:
        name = part_name("tasks", max(part_numbers(folder, "tasks"), default=-1) + 1)
        folder.write(name, _encoded(tuple(tasks)))


@lru_cache(maxsize=1)
def _encoded(tasks: tuple[Task, ...]) -> bytes:
    """The cells of a grid mostly have the same tasks."""
    table = pa.Table.from_pylist(list(map(task_row, tasks)), TASKS)
    pq.write_table(table, buffer := pa.BufferOutputStream(), compression="zstd")
    return buffer.getvalue().to_pybytes()


def task_row(task: Task) -> dict[str, Any]:
    scenario, has_relationship = task.scenario, task.is_relationship_known and not task.is_game
    return {
        "task_id": task.id,
        "scenario_id": scenario.id,
        "codename": scenario.codename,
        "source": scenario.source,
        "category": scenario.category,
        "relationship": int(scenario.relationship) if has_relationship else None,
        "scenario": scenario.text,
        "goals": list(scenario.goals),
        "characters": [msgspec.structs.asdict(character) for character in task.characters],
        "relationships": msgspec.to_builtins(task.relationships) or None,
        "data": scenario.data if isinstance(scenario, GameScenario) else None,
    }


def task_of_row(row: dict[str, Any]) -> Task:
    scenario = Scenario(
        id=row["scenario_id"],
        text=row["scenario"],
        goals=tuple(row["goals"]),
        relationship=Relationship(row["relationship"] or Relationship.STRANGER),
        codename=row["codename"],
        source=row["source"],
        category=row["category"],
    )
    if row["data"] is not None:
        scenario = GameScenario(**msgspec.structs.asdict(scenario), data=row["data"])
    characters = tuple(Character(**one) for one in row["characters"])
    ties = msgspec.convert(row["relationships"] or (), tuple[Tie, ...])
    is_known = row["relationship"] is not None or row["data"] is not None
    return Task(row["task_id"], scenario, characters, ties, is_known)
