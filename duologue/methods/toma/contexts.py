"""Where a lookahead starts: the first turns of a stored episode, or of one yet to be played."""

import pickle
import random
import sqlite3
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from msgspec import Struct, structs

from duologue.core.episode import Episode, Move
from duologue.core.tasks import NUM_SEATS, Task
from duologue.data.held_out import text_hash
from duologue.errors import RunError
from duologue.hashing import derive_seed, digest

_KEEP_FIRST = """
    INSERT INTO contexts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
    SET place = excluded.place, fields = excluded.fields WHERE excluded.place < place
"""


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


class StoredContexts:
    """Episodes' contexts in a seeded order, in which every episode gives one before any gives two.

    They wait in a temporary SQLite file, so a source of any size takes little memory. A context
    that several episodes share is kept once, at its first place.
    """

    def __init__(self, by_episode: Iterable[Sequence[Context]], seed: int) -> None:
        self.tasks: dict[str, Task] = {}
        # A job lists its units on another thread than the one that planned it.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        try:
            self._database.execute("CREATE TABLE contexts (id PRIMARY KEY, place, task_id, fields)")
            self._database.executemany(_KEEP_FIRST, self._rows(by_episode, seed))
            self._database.execute("CREATE INDEX in_order ON contexts (place, task_id)")
        except sqlite3.OperationalError as error:
            raise RunError(
                f"lookahead.source: Its contexts could not be sorted: {error}. That needs room in "
                "/var/tmp, or where TMPDIR says."
            ) from None

    def _rows(
        self, by_episode: Iterable[Sequence[Context]], seed: int
    ) -> Iterator[tuple[Any, ...]]:
        for own in by_episode:
            for rank, one in enumerate(sorted(own, key=lambda one: digest(seed, one.id))):
                self.tasks[one.task.id] = one.task
                place = f"{rank:09}{digest(seed, one.episode_id)}"
                yield one.id, place, one.task.id, pickle.dumps(structs.astuple(one)[2:])

    def of(self, tasks: Iterable[Task], per_scenario: int | None) -> Iterator[Context]:
        scenarios = {task.id: scenario_key(task) for task in tasks}
        taken, run = Counter[str](), self._database.execute
        for row, task_id in run("SELECT rowid, task_id FROM contexts ORDER BY place"):
            if task_id in scenarios and taken[scenarios[task_id]] != per_scenario:
                taken[scenarios[task_id]] += 1
                id, fields = run(
                    "SELECT id, fields FROM contexts WHERE rowid = ?", [row]
                ).fetchone()
                yield Context(id, self.tasks[task_id], *pickle.loads(fields))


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
