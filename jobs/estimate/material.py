"""The tasks and conversations that prompts are measured on: a few usual ones, and the longest."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import polars as pl
from msgspec.structs import astuple

from duologue.jobs.estimate.cases import THOUGHT_CHARS, Case
from duologue.jobs.estimate.meter import Tally, at, mean
from duologue.store.episodes import episode_rows, finished_episodes, stored_episode
from duologue.store.folder import Folder
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.world.episode import Episode, Move
from duologue.world.tasks import NUM_SEATS, Task

T = TypeVar("T")
NUM_MEASURED = 5
_SENTENCE = "This stands for a sentence that a model has yet to write, of about the usual length. "


def filler(chars: int) -> str:
    return (_SENTENCE * (chars // len(_SENTENCE) + 1))[:chars].rstrip().ljust(chars, ".")


def go_on(episode: Episode, num_turns: int, chars: int, *, at_once: bool = False) -> Episode:
    """The episode with further speech of this length, up to `num_turns`."""
    text = filler(chars)
    moves = (
        Move(turn, seat, "speak", text)
        for turn in range(episode.num_turns, num_turns)
        for seat in (range(NUM_SEATS) if at_once else [turn % NUM_SEATS])
    )
    return Episode(episode.task, (*episode.moves, *moves))


def spread(ordered: Sequence[T]) -> list[T]:
    """The middle of each of some equal parts."""
    count = min(NUM_MEASURED, len(ordered))
    return [ordered[len(ordered) * (2 * n + 1) // (2 * count)] for n in range(count)]


def task_chars(task: Task) -> int:
    bios = (field for character in task.characters for field in astuple(character))
    return sum(len(str(part)) for part in (task.scenario.text, *task.scenario.goals, *bios))


class Tasks(NamedTuple):
    usual: list[Task]
    longest: Task
    num_scenarios: int

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> "Tasks":
        ordered = sorted(tasks, key=task_chars)
        return cls(spread(ordered), ordered[-1], len({task.scenario.id for task in tasks}))

    def measured(self, case: Case) -> list[Task]:
        return [self.longest] if case.is_bound else self.usual

    def mean(self, case: Case, of_task: Callable[[Task], Tally]) -> Tally:
        return mean([of_task(task) for task in self.measured(case)])


class Dialogue(NamedTuple):
    """`before` gives it up to a turn, so that a very long one need not be made whole."""

    num_turns: int
    before: Callable[[int], Episode]

    @classmethod
    def stored(cls, episode: Episode) -> "Dialogue":
        return cls(episode.num_turns, episode.before)

    @classmethod
    def made_up(cls, task: Task, num_turns: int, chars: int, at_once: bool) -> "Dialogue":
        return cls(num_turns, lambda turn: go_on(Episode(task), turn, chars, at_once=at_once))

    def whole(self, of_episode: Callable[[Episode], Tally]) -> Tally:
        return at(self.num_turns, lambda turn: of_episode(self.before(turn)))


class Dialogues(NamedTuple):
    """The episodes of a run, stored or to come. Each count is the most that there can be."""

    total: int
    tasks: Tasks
    measured: Callable[[Case], list[Dialogue]]
    move_chars: int
    num_seats: int
    num_states: int = 0
    state_chars: int = THOUGHT_CHARS

    def mean(self, case: Case, of_dialogue: Callable[[Dialogue], Tally]) -> Tally:
        return mean([of_dialogue(one) for one in self.measured(case)])


def stored_dialogues(folder: Folder) -> Dialogues | None:
    return read_consistently(folder, _read_dialogues)


def _read_dialogues(snapshot: Snapshot) -> Dialogues | None:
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
            move=said.max(),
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

    usual, own_tasks = episodes(spread(range(sizes.height))), Tasks.of(list(tasks.values()))
    # As many turns as any has, each with as many moves, and as much text in all as the longest.
    chars = -(-most["chars"] // max(1, most["num_turns"]))
    at_once = bool((sizes["num_moves"] > sizes["num_turns"]).any())
    longest = Dialogue.made_up(own_tasks.longest, most["num_turns"], chars, at_once)
    return Dialogues(
        total=sizes.height,
        tasks=own_tasks,
        measured=lambda case: [longest] if case.is_bound else list(map(Dialogue.stored, usual)),
        move_chars=most["move"],
        num_seats=NUM_SEATS * sizes.height,
        num_states=int(sizes["num_states"].sum()),
        state_chars=most["state"],
    )
