"""Where a lookahead starts: the first turns of a stored episode, or of one yet to be played."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from msgspec import Struct, structs

from duologue.core.episode import Episode, Move
from duologue.core.tasks import NUM_SEATS, Task
from duologue.data.held_out import text_hash
from duologue.data.sorted_rows import SortedRows
from duologue.hashing import derive_seed, digest


class Context(Struct, frozen=True):
    """A fresh one has no `moves` yet, and no `episode_id`. `seed` is that of a game's chance."""

    id: str
    task: Task
    num_turns: int
    target_seat: int
    moves: tuple[Move, ...] = ()
    episode_id: str | None = None
    seed: int = 0

    @property
    def is_fresh(self) -> bool:
        return self.episode_id is None and not self.moves


def prefixes(episode_id: str, episode: Episode, max_turns: int) -> list[Context]:
    """Each opening of up to `max_turns` actions that another followed. Passes drop out."""
    if episode.task.template_folder:
        return _as_played(episode_id, episode, max_turns)
    acted = (move for move in episode.moves if move.action_type != "none")
    moves = tuple(
        structs.replace(move, turn=turn)
        for turn, move in zip(range(max_turns + 1), acted, strict=False)
    )
    contexts = []
    for length, last in enumerate(moves[:-1], start=1):
        if last.action_type == "leave":
            break
        id = digest("context", episode.task.id, moves[:length])
        contexts.append(
            Context(
                id, episode.task, length, (last.seat + 1) % NUM_SEATS, moves[:length], episode_id
            )
        )
    return contexts


def _as_played(episode_id: str, episode: Episode, max_turns: int) -> list[Context]:
    """In a group or a game, the target is whoever moved next. A game's first turn counts too."""
    task, contexts = episode.task, []
    for move in episode.moves:
        if (not task.is_game) <= move.turn <= max_turns:
            moves = episode.before(move.turn).moves
            id = digest("context", task.id, moves, move.seat, episode.seed if moves else 0)
            contexts.append(
                Context(id, task, move.turn, move.seat, moves, episode_id, episode.seed)
            )
    return contexts


class _Placed(NamedTuple):
    """A context's place in the order, and its fields, with its task's id in place of the task."""

    place: str
    id: str
    task_id: str
    others: tuple[int, int, tuple[Move, ...], str, int]


class StoredContexts:
    """Episodes' contexts in a seeded order, in which every episode gives one before any gives two.

    They wait on disk, so a source of any size takes little memory. A context that several
    episodes share is kept once, at its first place.
    """

    def __init__(self, by_episode: Iterable[Sequence[Context]], seed: int) -> None:
        self.tasks: dict[str, Task] = {}
        placed = self._placed(by_episode, seed)
        by_id = SortedRows(_Placed, ((one.id, one.place, one) for one in placed))
        self._in_order = SortedRows(_Placed, ((one.place, 0, one) for one in by_id.distinct()))

    def _placed(self, by_episode: Iterable[Sequence[Context]], seed: int) -> Iterator[_Placed]:
        for own in by_episode:
            for rank, one in enumerate(sorted(own, key=lambda one: digest(seed, one.id))):
                self.tasks[one.task.id] = one.task
                place = f"{rank:09}{digest(seed, one.episode_id)}"
                yield _Placed(place, one.id, one.task.id, structs.astuple(one)[2:])

    def of(self, tasks: Iterable[Task], per_scenario: int | None) -> Iterator[Context]:
        scenarios, taken = {task.id: scenario_key(task) for task in tasks}, Counter[str]()
        for _, id, task_id, others in self._in_order.distinct():
            if task_id in scenarios and taken[scenarios[task_id]] != per_scenario:
                taken[scenarios[task_id]] += 1
                yield Context(id, self.tasks[task_id], *others)


def fresh_contexts(
    tasks: Sequence[Task], seed: int, max_turns: int, per_scenario: int | None
) -> Iterator[Context]:
    """Round after round, one for each scenario, on each of its tasks in turn."""
    by_scenario: dict[str, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: digest(seed, task.id)):
        by_scenario.setdefault(scenario_key(task), []).append(task)
    for index in count() if tasks and per_scenario is None else range(per_scenario or 0):
        for own in by_scenario.values():
            repeat, place = divmod(index, len(own))
            task = own[place]
            rng = random.Random(derive_seed(seed, task.id, repeat))
            turns = rng.randint(int(not task.is_game), max_turns)
            target = rng.randrange(task.num_seats) if task.is_game else turns % task.num_seats
            yield Context(digest("opening", task.id, repeat, turns), task, turns, target)


def scenario_key(task: Task) -> str:
    """Scenarios that read alike count as one, whatever their ids."""
    return text_hash(task.scenario)
