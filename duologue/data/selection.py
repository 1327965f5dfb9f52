"""Selects the tasks that a job plays, from the `tasks` section of its config."""

import atexit
import dataclasses
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from duologue.config.tasks import TasksConfig
from duologue.core.tasks import NUM_SEATS, Task, in_family_order
from duologue.data.catalog import Catalog, read_catalog
from duologue.data.credit import PUBLISHED_CREDIT
from duologue.data.game_tasks import (
    DEFAULT_NUM_DRAWN,
    draw_game_tasks,
    is_in_split,
    read_game_tasks,
)
from duologue.data.held_out import evaluation_scenarios
from duologue.data.official import CREDIT, HARD_SEATS, fetch_official
from duologue.data.sampler import sample_tasks
from duologue.data.split_file import read_split
from duologue.envs.casino import dialogues as casino
from duologue.envs.game_environment import GameEnvironment
from duologue.errors import InputError, suggest
from duologue.files import same_name, user_path
from duologue.memo import memoized
from duologue.store.folder import Folder
from duologue.store.task_table import read_tasks

BUNDLED = Path(__file__).parent / "bundled.yaml"


class Assignment(NamedTuple):
    """A task, and the seat whose scores count. With `None`, both do."""

    task: Task
    tested_seat: int | None


class Selection(NamedTuple):
    """The selected tasks, their attribution, and notes on what was left out of the source."""

    assignments: list[Assignment]
    credit: str | None
    notes: list[str]


def select_tasks(
    config: TasksConfig, seed: int, out: str | None = None, game: GameEnvironment | None = None
) -> Selection:
    """`out` is the run folder that they will be played into."""
    catalog = _game_catalog(config, seed, game) if game else _sotopia_catalog(config.source)
    seats = _tested_seats(catalog, config, is_game=bool(game))
    scenario_ids = _of_wanted_size(catalog, _named_scenarios(catalog, set(seats), config), config)
    if config.sample and not game:
        constrained = config.sampler == "constrained"
        tasks = [
            task
            for scenario in catalog.scenarios.values()
            if scenario.id in scenario_ids
            for task in sample_tasks(
                catalog, scenario, config.sample, seed, constrained=constrained
            )
        ]
    else:
        tasks = [task for task in catalog.tasks.values() if task.scenario.id in scenario_ids]
    if config.split == "hard-14":
        lowest = {
            task.scenario.id: task for task in sorted(tasks, key=lambda t: t.id, reverse=True)
        }
        tasks = [task for task in tasks if lowest[task.scenario.id] is task]
    if config.per_scenario:
        tasks = _first_of_each_scenario(tasks, config.per_scenario)
    if not tasks and catalog.unseated and not config.sample:
        raise InputError(
            f"{catalog.origin}: lists no tasks. {catalog.unseated[0]} Add a list of tasks, or set "
            "tasks.sample to draw characters for each scenario."
            + "".join(f"\n{note}" for note in catalog.notes)
        )
    if not tasks:
        draw = "set tasks.sample to draw that many pairs of characters for each scenario"
        raise InputError(
            f"{catalog.origin}: lists no tasks for split '{config.split}'. Add a list of tasks, "
            f"or {'change tasks.source, tasks.split or tasks.seats' if game else draw}."
            + "".join(f"\n{note}" for note in catalog.notes)
        )
    if out and not all(name.isascii() for task in tasks for name in task.names):
        tasks = _with_stored_names(tasks, read_tasks(Folder(out)))
    assignments = [
        Assignment(task, seat) for task in tasks[: config.limit] for seat in seats[task.scenario.id]
    ]
    for task, seat in assignments:
        if (seat or 0) >= task.num_seats:
            raise InputError(
                f"tasks.tested_seat: task '{task.id}' has seats 0 to {task.num_seats - 1}, and no "
                f"seat {seat}. Choose one of those."
            )
    credit = credit_of(catalog)
    if any(task.scenario.source == casino.SOURCE for task in tasks) and game:
        credit = casino.CREDIT
    return Selection(assignments, credit, catalog.notes + _unused_scenarios(catalog, config))


def _sotopia_catalog(source: str) -> Catalog:
    """Its notes are the caller's to add to."""
    catalog = memoized(("catalog", source), lambda: read_catalog(locate_source(source)))
    return dataclasses.replace(catalog, notes=[*catalog.notes])


def _game_catalog(config: TasksConfig, seed: int, game: GameEnvironment) -> Catalog:
    if config.source == "sotopia" or (
        config.split.startswith("hard") and not config.is_split_a_file
    ):
        raise InputError("tasks: SOTOPIA's tasks and splits are not a game's. Remove them.")
    if config.source == "bundled":
        count = config.sample or config.limit or DEFAULT_NUM_DRAWN
        return draw_game_tasks(game, count, config.split, seed)
    if config.sample:
        raise InputError("tasks.sample: A game draws tasks only without a source. Use tasks.limit.")
    return read_game_tasks(game, locate_source(config.source, builtin=""))


def _of_wanted_size(catalog: Catalog, ids: set[str], config: TasksConfig) -> set[str]:
    """Unless asked, a dump that has pairs gives only those, as it did in the first release."""
    sizes = {id: len(catalog.scenarios[id].goals) for id in ids}
    is_mixed = catalog.is_dump and not config.scenarios and NUM_SEATS in sizes.values()
    if (wanted := config.seats or (NUM_SEATS if is_mixed else "all")) == "all":
        return ids
    kept = {id for id in ids if sizes[id] == wanted}
    if others := sorted({sizes[id] for id in ids - kept}):
        catalog.notes.append(
            f"Left out scenarios that do not have {wanted} seats: {len(ids - kept):,}. To play "
            f"them, set tasks.seats to {others[0]} or all."
        )
    return kept


def _with_stored_names(tasks: Iterable[Task], stored: Mapping[str, Task]) -> list[Task]:
    """The first release put a family name last, and a run that it began keeps to those names."""

    def as_stored(task: Task) -> Task:
        characters = tuple(
            replace(now, name=was.name) if in_family_order(was.name) == now.name else now
            for was, now in zip(stored[task.id].characters, task.characters, strict=True)
        )
        return replace(task, characters=characters)

    return [as_stored(task) if task.id in stored else task for task in tasks]


def credit_of(catalog: Catalog) -> str | None:
    is_official = not HARD_SEATS.keys().isdisjoint(catalog.scenarios)
    return PUBLISHED_CREDIT if catalog.is_dump else CREDIT if is_official else None


def _unused_scenarios(catalog: Catalog, config: TasksConfig) -> list[str]:
    unused = catalog.scenarios.keys() - {task.scenario.id for task in catalog.tasks.values()}
    if config.sample or not (catalog.is_dump and unused):
        return []
    return [
        f"{catalog.origin}: {len(unused):,} of its {len(catalog.scenarios):,} scenarios have no "
        "task. To use them too, set tasks.sample and tasks.sampler: uniform."
    ]


def _first_of_each_scenario(tasks: Iterable[Task], count: int) -> list[Task]:
    seen, kept = Counter[str](), []
    for task in tasks:
        seen[task.scenario.id] += 1
        if seen[task.scenario.id] <= count:
            kept.append(task)
    return kept


def locate_source(
    source: str, setting: str = "tasks.source", builtin: str = "bundled, sotopia, or "
) -> Path:
    if source == "bundled":
        return BUNDLED
    if source == "sotopia":
        return fetch_official()
    if "://" in source:
        return _copied_here(source, setting)
    path = user_path(source)
    if not os.path.exists(path):
        raise InputError(
            f"{setting}: there is no {path.absolute()}.{same_name(path)} "
            f"Give {builtin}the path of a folder or file."
        )
    return path


def _copied_here(address: str, setting: str) -> Path:
    """A folder in an object store, as `job: scenarios` leaves one."""
    folder, here = Folder(address), Path(tempfile.mkdtemp(prefix="duologue-tasks-"))
    atexit.register(shutil.rmtree, here, ignore_errors=True)
    try:
        for name in folder.names():
            if name.lower().endswith((".jsonl", ".json")):
                (here / name).write_bytes(folder.read(name))
    except OSError as error:
        raise InputError(f"{setting}: {address} cannot be read as a folder ({error}).") from None
    if not any(here.iterdir()):
        raise InputError(
            f"{setting}: {address} is no folder of .jsonl or .json files. Check the address."
        )
    return here


def _split_scenarios(catalog: Catalog, config: TasksConfig) -> set[str]:
    if config.split == "all":
        return set(catalog.scenarios)
    if config.split == "test":
        raise InputError("tasks.split: Only a game has a split 'test'. Use all, train or hard.")
    if config.split == "train":
        return {id for id, one in catalog.scenarios.items() if one not in evaluation_scenarios()}
    if missing := HARD_SEATS.keys() - catalog.scenarios.keys():
        raise InputError(
            f"tasks.split: '{config.split}' is {len(HARD_SEATS)} of SOTOPIA's own scenarios, and "
            f"'{config.source}' lacks {len(missing)} of them. Use source: sotopia, or split: all."
        )
    return set(HARD_SEATS)


def _named_scenarios(catalog: Catalog, ids: set[str], config: TasksConfig) -> set[str]:
    if config.scenarios is None:
        return ids
    known = {(name, id) for id in ids for name in (id, catalog.scenarios[id].codename) if name}
    names = sorted({name for name, _ in known})
    for wanted in config.scenarios:
        if wanted not in names:
            raise InputError(
                f"tasks.scenarios: no scenario of split '{config.split}' has the id or codename "
                f"'{wanted}'. {suggest(wanted, names)}"
            )
    return {id for name, id in known if name in config.scenarios}


def _tested_seats(
    catalog: Catalog, config: TasksConfig, *, is_game: bool
) -> Mapping[str, Sequence[int | None]]:
    """For each scenario of the split."""
    if config.is_split_a_file:
        listed = read_split(config.split)
        if missing := [id for id in listed if id not in catalog.scenarios]:
            raise InputError(
                f"tasks.split: '{config.source}' lacks {len(missing):,} of the scenarios in "
                f"{config.split}, such as '{missing[0]}'. Set tasks.source to the one that it was "
                "made from."
            )
        return listed
    if is_game:
        return {
            id: [config.tested_seat] for id in catalog.scenarios if is_in_split(id, config.split)
        }
    scenario_ids = _split_scenarios(catalog, config)
    if config.split == "hard-100":
        return HARD_SEATS
    seats = range(NUM_SEATS) if config.split == "hard-140" else [config.tested_seat]
    return dict.fromkeys(scenario_ids, seats)
