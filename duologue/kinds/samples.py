"""The tasks and episodes that a job's units are dry-run on: a few usual ones, and the longest."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import polars as pl
from msgspec.structs import astuple

from duologue.core.cases import Case, filler
from duologue.core.episode import Episode, Move
from duologue.core.tasks import Task
from duologue.store.episodes import episode_rows, finished_episodes, stored_episode
from duologue.store.folder import Folder
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks

T = TypeVar("T")
NUM_SAMPLES = 5


def go_on(episode: Episode, num_turns: int, chars: int, *, at_once: bool = False) -> Episode:
    """The episode with further speech of this length, up to `num_turns`."""
    text, size = filler(chars), episode.task.num_seats
    moves = (
        Move(turn, seat, "speak", text)
        for turn in range(episode.num_turns, num_turns)
        for seat in (range(size) if at_once else [turn % size])
    )
    return Episode(episode.task, (*episode.moves, *moves))


def spread(ordered: Sequence[T]) -> list[T]:
    """The middle of each of some equal parts."""
    count = min(NUM_SAMPLES, len(ordered))
    return [ordered[len(ordered) * (2 * n + 1) // (2 * count)] for n in range(count)]


@lru_cache(maxsize=4096)
def task_chars(task: Task) -> int:
    bios = (field for character in task.characters for field in astuple(character))
    return sum(len(str(part)) for part in (task.scenario.text, *task.scenario.goals, *bios))


class SampleTasks(NamedTuple):
    """Stands for all the tasks of a job."""

    usual: list[Task]
    longest: Task
    num_scenarios: int

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> "SampleTasks":
        ordered = sorted(tasks, key=task_chars)
        return cls(spread(ordered), ordered[-1], len({task.scenario.id for task in tasks}))

    def for_case(self, case: Case) -> list[Task]:
        return [self.longest] if case.is_bound else self.usual


class SampleEpisodes(NamedTuple):
    """Stands for the episodes of a run, stored or to come. Each count is the most there can be."""

    total: int
    tasks: SampleTasks
    usual: list[Episode]
    longest: Episode
    num_seats: int
    num_thoughts: int
    thought_chars: int

    def for_case(self, case: Case) -> list[Episode]:
        return [self.longest] if case.is_bound else self.usual


def stored_samples(folder: Folder) -> SampleEpisodes | None:
    return read_consistently(folder, _read_samples)


def _read_samples(snapshot: Snapshot) -> SampleEpisodes | None:
    finished, tasks = finished_episodes(snapshot), read_tasks(snapshot.folder)
    if finished.is_empty():
        return None
    turns, field = pl.col("turns").list, pl.element().struct.field
    said, thought = (turns.eval(field(one).str.len_chars()).list for one in ("argument", "thought"))
    sizes = (
        snapshot.scan("episodes")
        .join(finished.lazy(), on="episode_id", how="semi")
        .select(
            "episode_id",
            "unit_id",
            chars=said.sum(),
            num_turns=turns.eval(field("turn")).list.max() + 1,
            num_moves=turns.len(),
            num_states=thought.drop_nulls().list.len(),
            state=thought.max(),
        )
        .sort("chars", "episode_id")
        .collect()
    )
    most = {name: value or 0 for name, value in sizes.max().row(0, named=True).items()}

    def episodes(rows: Sequence[int]) -> list[Episode]:
        found = episode_rows(snapshot, sizes[list(rows)])
        return [stored_episode(row, tasks[row["task_id"]]) for row in found]

    usual, own_tasks = episodes(spread(range(sizes.height))), SampleTasks.of(list(tasks.values()))
    # As many turns as any has, each with as many moves, and as much text in all as the longest.
    chars = -(-most["chars"] // max(1, most["num_turns"]))
    at_once = bool((sizes["num_moves"] > sizes["num_turns"]).any())
    longest = go_on(Episode(own_tasks.longest), most["num_turns"], chars, at_once=at_once)
    counts = (
        max(task.num_seats for task in tasks.values()) * sizes.height,
        int(sizes["num_states"].sum()),
    )
    return SampleEpisodes(sizes.height, own_tasks, usual, longest, *counts, most["state"])
