"""What a user's own unit is given to do its work with."""

import reprlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from msgspec import Struct, structs

from duologue.agents.custom_play import Changes, CustomPlay, GivenAction
from duologue.agents.policy import Policy
from duologue.core.environment import Environment
from duologue.core.episode import Episode
from duologue.core.model import Sampling
from duologue.core.places import Places
from duologue.core.prompt import Prompt, whole_number
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.core.transcript import one_line
from duologue.core.units import Outcome, Unit
from duologue.errors import Failure, suggest
from duologue.hashing import derive_seed, digest
from duologue.judging.judge import Judge
from duologue.judging.judging import Scorer
from duologue.plugin import Plugin, plain, waiting_for_model
from duologue.store.episodes import stored_episode


class Shared(Struct, frozen=True):
    """What all the units of a user's job have in common."""

    run_seed: int
    env: Environment
    judges: tuple[Scorer, ...]
    schemas: Mapping[str, pa.Schema]


class UnitContext:
    """What a unit's `run` is given. Its calls are seeded, budgeted and replayed."""

    seed: int
    """A seed for the unit's random numbers. It does not depend on the policies."""

    def __init__(self, scope: Scope, shared: Shared, plugin: Plugin, models: Sequence[str]) -> None:
        self.seed = scope.seed
        self._scope, self._shared, self._plugin, self._models = scope, shared, plugin, models
        self._places = Places()
        self._rows: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        self._judgings: list[Unit] = []
        # Each episode that was returned, with its unit and its stored turns, by its identity.
        self._played: dict[int, tuple[Episode, CustomPlay, Any]] = {}

    async def play(
        self,
        task: Task,
        policies: Sequence[Policy],
        *,
        notes: Sequence[str] | None = None,
        repeat: int = 0,
    ) -> Episode:
        """Plays, stores and returns an `Episode`, with a `Policy` for each seat.

        `notes` has a private text for each seat, which it reads after its bio. Episodes with the
        same task and `repeat` get the same random draws.
        """
        if not isinstance(task, Task):
            raise TypeError(f"play takes one of the job's `tasks`, not {reprlib.repr(task)}")
        size = task.num_seats
        notes = ("",) * size if notes is None else notes
        if not _one_for_each_seat(policies, Policy, size):
            raise TypeError(
                f"play takes a list of {size} policies, not {reprlib.repr(policies)}. "
                "In your job, `self.policies[name]` gives the policy of a name"
            )
        if not _one_for_each_seat(notes, str, size):
            raise TypeError(f"play takes a list of {size} texts as notes, one for each seat")
        repeat = whole_number(plain(repeat), 0, "play", "repeat")
        shared, names = self._shared, [policy.name for policy in policies]
        # Later calls take their seeds from the place, so it leaves out the policies.
        place = self._places.next("play", task.id, notes, repeat)
        own_id = digest(self._scope.ledger.unit_id, place, names)
        seated = (task, tuple(policies), None, repeat, shared.run_seed, shared.env, shared.judges)
        play = CustomPlay(*seated, episode_id=own_id, changes=Changes(tuple(map(one_line, notes))))
        return await self._run(play)

    async def branch(self, episode: Episode, turn: int) -> Episode:
        """Plays, stores and returns a copy of an episode with new draws from `turn` on.

        The statistics count it like any other episode.
        """
        if id(episode) not in self._played:
            raise TypeError(f"branch takes what play returns, not {reprlib.repr(episode)}")
        if whole_number(plain(turn), 0, "branch", "turn") > episode.num_turns:
            raise ValueError(f"branch takes a turn up to {episode.num_turns}, not {turn}")
        _, play, turns = self._played[id(episode)]
        turn, place = plain(turn), self._places.next("branch", play.id, plain(turn))
        given = {
            (move.turn, move.seat): GivenAction(
                structs.replace(move.action, thought=one["thought"], notes=one["notes"]), True
            )
            for move, one in zip(episode.before(turn).moves, turns, strict=False)
        }
        branches = (*play.changes.branches, (turn, derive_seed(place)))
        changes = structs.replace(play.changes, branches=branches)
        return await self._run(
            structs.replace(play, episode_id=digest(play.id, place), changes=changes, given=given)
        )

    async def _run(self, play: CustomPlay) -> Episode:
        with waiting_for_model():
            outcome = await play.run(self._scope.at(play.id).reseeded(play.seed))
        for table, rows in outcome.rows.items():
            self._rows[table] += rows
        if outcome.failure:
            raise outcome.failure
        self._judgings += outcome.follow_ups
        episode = stored_episode(row := outcome.rows["episodes"][0], play.task)
        self._played[id(episode)] = episode, play, row["turns"]
        return episode

    async def score(self, episode: Episode) -> list[dict[str, float]]:
        """A dict of scores for each seat, from the config's first judge.

        This is a separate call for your own use, and is not stored in `scores`.
        """
        judge = next(iter(self._shared.judges), None)
        if not isinstance(judge, Judge):
            raise self._plugin.failure("called score. Give the config a judge.")
        if not isinstance(episode, Episode):
            raise TypeError(f"score takes what play returns, not {reprlib.repr(episode)}")
        with waiting_for_model():
            scores = await judge.score_within(
                episode, self._scope.at(self._places.next("score", episode))
            )
        seats = range(episode.task.num_seats)
        return [{one.dimension: one.score for one in scores if one.seat == seat} for seat in seats]

    async def ask(
        self,
        prompt: str,
        model: str | Policy,
        *,
        schema: Mapping[str, Any] | None = None,
        max_tokens: int = 1024,
        max_chars: int | None = None,
        temperature: float | None = 1.0,
    ) -> Any:
        """Like `Turn.ask`. `model` is a `Policy`, whose adapter is then used, or a model's name.

        A unit may ask the models of the policies in its fields, of your settings and of the first
        judge.
        """
        name, adapter = (
            (model.model, model.sampling.adapter) if isinstance(model, Policy) else (model, None)
        )
        if name not in self._models:
            raise ValueError(
                f"a unit asks model {reprlib.repr(name)}, which it does not hold. "
                f"{suggest(name, dict.fromkeys(self._models))} A unit holds the models of the "
                "policies in its fields, and those in the `model` keys of the job's settings"
            )
        sampling = Sampling(temperature, None, max_tokens, adapter)
        question = Prompt.of(prompt, name, sampling, schema, max_chars)
        place = self._places.next("ask", name, prompt, question.schema)
        with waiting_for_model():
            return await self._scope.at(place).ask(question)

    def add_row(self, table: str, /, **columns: Any) -> None:
        """Adds a row to one of your tables. A column that you leave out is null."""
        schemas = self._shared.schemas
        if table not in schemas:
            raise ValueError(f"Unknown table '{table}'. {suggest(table, schemas)}")
        types, row = dict(zip(schemas[table].names, schemas[table].types, strict=True)), {}
        del types["unit_id"]
        for column, given in columns.items():
            if column not in types:
                raise ValueError(f"Unknown column {table}.{column}. {suggest(column, types)}")
            try:
                row[column] = pa.scalar(value := plain(given), types[column]).as_py()
                is_valid = row[column] == value or value != value
            except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
                is_valid = False
            if not is_valid:
                raise ValueError(
                    f"{table}.{column} holds {types[column]}, not {reprlib.repr(given)}"
                )
        self._rows[table].append(row)

    def outcome(self, failure: Failure | None) -> Outcome:
        """A failed unit leaves only its failed episodes, so that no half of its work is counted."""
        if not failure:
            return Outcome(self._rows, self._judgings)
        failed = [row for row in self._rows["episodes"] if row["status"] != "ok"]
        return Outcome({"episodes": failed}, failure=failure)


def _one_for_each_seat(values: Any, kind: type, size: int) -> bool:
    is_a_list = isinstance(values, list | tuple) and len(values) == size
    return is_a_list and all(isinstance(one, kind) for one in values)
