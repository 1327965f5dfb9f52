"""The tasks of a game: read from files, or drawn by the game's own generator."""

import json
import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from duologue.core.tasks import Task
from duologue.data.catalog import Catalog, file_entries
from duologue.data.containers.reading import list_folder
from duologue.envs.game_environment import GameEnvironment
from duologue.errors import Failure, InputError
from duologue.files import suffix_of
from duologue.hashing import derive_seed, digest
from duologue.plugin import plain
from duologue.validation import validate

DEFAULT_NUM_DRAWN = 100
# A generator that repeats itself this often in a row is taken to have no more tasks.
MAX_REPEATS = 1000
MAX_DATA_CHARS = 1_000_000
# One scenario in so many is in the split `test`.
TEST_ONE_IN = 5
_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")


def is_in_split(scenario_id: str, split: str) -> bool:
    """By the scenario's id alone, so that no seed or file moves it to the other side."""
    is_test = derive_seed("split", scenario_id) % TEST_ONE_IN == 0
    return {"train": not is_test, "test": is_test}.get(split, True)


def record_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [one for one in list_folder(path) if suffix_of(one) in _SUFFIXES]


def read_game_tasks(env: GameEnvironment, path: Path) -> Catalog:
    catalog = Catalog(str(path))
    if not path.is_dir() and suffix_of(path) not in _SUFFIXES:
        raise InputError(f"{path}: a game's tasks are a list in a .json, .jsonl or .yaml file.")
    for file in record_files(path):
        for where, record in file_entries(file, []):
            task = task_of_record(env, record, where)
            if catalog.tasks.setdefault(task.id, task) != task:
                raise InputError(f"{where}: the id '{task.id}' is already taken. Give another.")
    catalog.scenarios = {task.scenario.id: task.scenario for task in catalog.tasks.values()}
    return catalog


def task_of_record(env: GameEnvironment, record: Any, where: str) -> Task:
    if not isinstance(record, dict):
        raise InputError(
            f"{where}: should be a mapping of a task's fields. The file is a list of these, with "
            "no key above it."
        )
    try:
        with env.game.blamed():
            fields = env.rules.read_task(record)
        return _task(env, fields, where)
    except Failure as failure:
        raise InputError(f"{where}: {failure.detail}") from None


def draw_game_tasks(env: GameEnvironment, count: int, split: str, seed: int) -> Catalog:
    """A larger `count` keeps the smaller one's tasks, for resuming."""
    if not env.has("draw_task"):
        raise InputError(
            f"tasks.source: Missing. Name a file of tasks, or give {env.game.path} a method "
            "`draw_task`."
        )
    catalog, num_repeats, tasks = Catalog(env.game.path), 0, _drawn(env, seed)
    while len(catalog.tasks) < count and num_repeats < MAX_REPEATS:
        task, num_repeats = next(tasks), num_repeats + 1
        if task.id not in catalog.tasks and is_in_split(task.scenario.id, split):
            catalog.tasks[task.id], catalog.scenarios[task.scenario.id] = task, task.scenario
            num_repeats = 0
    if len(catalog.tasks) < count:
        catalog.notes.append(
            f"{env.game.path} drew only {len(catalog.tasks):,} different tasks. "
            "For more episodes, set repeats."
        )
    return catalog


def _drawn(env: GameEnvironment, seed: int) -> Iterator[Task]:
    rng = random.Random(derive_seed(seed, "tasks"))
    while True:
        try:
            with env.game.blamed():
                fields = env.rules.draw_task(rng)
            yield _task(env, fields, f"environment: a task of {env.game.path}")
        except Failure as failure:
            raise InputError(f"environment: {failure.detail}") from None


def _task(env: GameEnvironment, given: Any, where: str) -> Task:
    """`id`, `scenario` and `source` are Duologue's, and all other fields are the game's."""
    if not isinstance(given, Mapping):
        raise InputError(f"{where}: should be a mapping of a task's fields.")
    fields = dict(given)
    id, scenario, source = (fields.pop(key, None) for key in ("id", "scenario", "source"))
    if env.rules.Task:
        fields = validate(env.rules.Task, fields, where).model_dump(mode="json", by_alias=True)
    try:
        data = json.dumps(fields, ensure_ascii=False, allow_nan=False, default=plain)
    except (TypeError, ValueError):
        raise InputError(f"{where}: holds a value that JSON cannot. Use plain ones.") from None
    if len(data) > MAX_DATA_CHARS:
        raise InputError(
            f"{where}: is over the limit of {MAX_DATA_CHARS:,} characters. Shorten it."
        )
    content = digest(json.loads(data))
    id = content if id is None else str(id)
    return env.make_task(
        id, content if scenario is None else str(scenario), data, str(source or "")
    )
