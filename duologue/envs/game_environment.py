"""The environment that runs a `Game`, and checks all that the game's own code returns."""

import inspect
import json
import math
import random
import reprlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

from msgspec import UNSET, structs

from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode, Move, turns_of
from duologue.core.observation import Observation
from duologue.core.tasks import MAX_SEATS, Character, GameScenario, Relationship, Task
from duologue.core.transcript import one_line
from duologue.core.views import View, ViewKind, game_view
from duologue.envs.choices import legal_actions
from duologue.envs.game import Game
from duologue.errors import Failure, InputError
from duologue.hashing import derive_seed
from duologue.plugin import Plugin, plain, read_plugin, takes_arguments

# The methods that every game has, each with the number of its arguments.
_REQUIRED = {"players": 1, "rules": 1, "goal": 2, "movers": 1, "actions": 2, "step": 5, "scores": 1}
_OPTIONAL = {"draw_task": 1, "read_task": 1, "start": 1, "status": 2, "check": 4, "describe": 4}
_OPTIONAL |= {"ending": 1, "outcomes": 1, "imagine": 3}


class GameState(NamedTuple):
    """A game's own state, with the environment that knows its rules."""

    env: "GameEnvironment"
    value: Any
    num_seats: int

    def observation(self, seat: int) -> Observation:
        game = self.env.rules
        with self.env.game.blamed():
            actions = legal_actions(game.actions(self.value, seat), seat, self.num_seats)
            return Observation(_text(game.status(self.value, seat) or "", "status"), actions)

    def why_illegal(self, seat: int, action: Action) -> str | None:
        argument = self.observation(seat).find(action.action_type).value(action.argument)
        with self.env.game.blamed():
            reason = self.env.rules.check(self.value, seat, action.action_type, argument)
            return None if reason is None else one_line(_text(reason, "check")) or None


class GameEnvironment(Environment, frozen=True, kw_only=True):
    """From a run folder, `game` is only a hash, and this gives views and nothing more."""

    game: Plugin

    @property
    def rules(self) -> Game:
        return _instance(self.game, self.max_turns)

    def has(self, method: str) -> bool:
        return getattr(type(self.rules), method) is not getattr(Game, method)

    def for_record(self) -> "GameEnvironment":
        return structs.replace(self, game=self.game.for_record())

    def view(self, task: Task, seat: int, kind: ViewKind, goal_tags: Collection[str]) -> View:
        return game_view(task, None if kind == "omniscient" else seat)

    def make_task(self, id: str, scenario_id: str, data: str, source: str = "") -> Task:
        """`data` is the JSON of its fields."""
        scenario = GameScenario(
            scenario_id, "", (), Relationship.STRANGER, source=source, data=data
        )
        return self._worded(Task(id, scenario, ()), self._first_state(data))

    def reworded(self, task: Task) -> Task:
        """A stored task, with the texts that this environment gives it."""
        assert isinstance(task.scenario, GameScenario)
        return self._worded(task, self._first_state(task.scenario.data))

    def _first_state(self, data: str) -> Any:
        game = self.rules
        with self.game.blamed():
            state = game.start(
                game.Task.model_validate_json(data) if game.Task else json.loads(data)
            )
            return _returned(state, "start")

    def _worded(self, task: Task, state: Any) -> Task:
        game = self.rules
        with self.game.blamed():
            given = game.players(state)
            names = [one_line(_text(one, "players")) for one in given]
            if isinstance(given, str) or not 2 <= len(set(names) - {""}) == len(names) <= MAX_SEATS:
                raise ValueError(f"players must give a list of 2 to {MAX_SEATS} different names")
            goals = tuple(_text(game.goal(state, seat), "goal") for seat in range(len(names)))
            if not all(goals):
                raise ValueError("goal must tell each seat something")
            text = _text(game.rules(state), "rules")
        scenario = structs.replace(task.scenario, text=text, goals=goals)
        return Task(task.id, scenario, tuple(Character(name, name) for name in names))

    def start(self, task: Task, seed: int) -> Episode:
        return Episode(task, (), seed)

    def restored(self, episode: Episode) -> Episode:
        return episode if episode.state else list(self._replayed(episode))[-1]

    def observations(self, episode: Episode) -> list[Observation]:
        """The judge scores a replay, so this also checks that one ends as the episode did."""
        steps = list(self._replayed(episode))
        if episode.state and any(
            of(steps[-1]) != of(episode) for of in (self.scores, self.outcomes)
        ):
            raise self.game.failure(
                "gave another result when the same moves were played again. Draw chance only from "
                "`rng`, change the state only in `step`, and keep nothing on `self`."
            )
        return [self._state(steps[move.turn]).observation(move.seat) for move in episode.moves]

    def _replayed(self, episode: Episode) -> Iterator[Episode]:
        """Before each turn, and after the last."""
        task = episode.task
        if not isinstance(task.scenario, GameScenario):
            raise Failure("plugin_error", f"{task.id} is no task of {self.game.path}.")
        state = GameState(self, self._first_state(task.scenario.data), task.num_seats)
        yield (so_far := Episode(task, (), episode.seed, state))
        for actions in turns_of(episode.moves):
            yield (so_far := self.step(so_far, actions))

    def _state(self, episode: Episode) -> GameState:
        state = self.restored(episode).state
        assert isinstance(state, GameState)
        return state

    def movers(self, episode: Episode, seed: int) -> list[int]:
        state, seats = self._state(episode), range(episode.task.num_seats)
        with self.game.blamed():
            given = plain(self.rules.movers(state.value))
            if not (isinstance(given, Collection) and set(given) <= set(seats)):
                raise ValueError(f"movers must give a list of seats, not {reprlib.repr(given)}")
            return [seat for seat in seats if seat in given]

    def move_of(self, episode: Episode, seat: int, action: Action) -> Move:
        state, words = self._state(episode), None
        legal = state.observation(seat).find(action.action_type)
        if not legal.takes_free_text:
            with self.game.blamed():
                made = (seat, action.action_type, legal.value(action.argument))
                words = self.rules.describe(state.value, *made)
                words = action.argument if words is None else _text(words, "describe")
        to = action.to if legal.can_be_private and action.to is not UNSET else legal.to
        return Move(episode.num_turns, seat, action.action_type, action.argument, to, words)

    def step(self, episode: Episode, actions: Mapping[int, Action]) -> Episode:
        """Moves that were made at once are applied in the order of their seats."""
        state = self._state(episode := self.restored(episode))
        moves = [self.move_of(episode, *pair) for pair in sorted(actions.items())]
        with self.game.blamed():
            value = deepcopy(state.value)
            for turn, seat, kind, text, *_ in map(structs.astuple, moves):
                argument = state.observation(seat).find(kind).value(text)
                rng = random.Random(derive_seed(episode.seed, "chance", turn, seat))
                value = _returned(self.rules.step(value, seat, kind, argument, rng), "step")
        after = state._replace(value=value)
        return Episode(episode.task, (*episode.moves, *moves), episode.seed, after)

    def stop_reason(self, episode: Episode) -> str | None:
        episode = self.restored(episode)
        if self.movers(episode, 0):
            return "max_turns" if episode.num_turns >= self.max_turns else None
        with self.game.blamed():
            return one_line(_text(self.rules.ending(self._state(episode).value), "ending")) or "end"

    def imagine(self, episode: Episode, seat: int, view: View, seed: int) -> Episode:
        state = self.imagined_state(episode, seat, seed)
        # The task's own fields hold the real secrets, so the imagined task has none.
        blank = Task("", GameScenario("", "", (), Relationship.STRANGER), ())
        task = self._worded(blank, state.value)
        return Episode(task, episode.moves_seen_by(seat), seed, state)

    def imagined_state(self, episode: Episode, seat: int, seed: int) -> GameState:
        if not self.has("imagine"):
            raise self.game.failure(
                "has no method `imagine`, which `turn.state` and search need. Add it."
            )
        state = self._state(episode)
        with self.game.blamed():
            value = self.rules.imagine(deepcopy(state.value), seat, random.Random(seed))
            return state._replace(value=_returned(value, "imagine"))

    def scores(self, episode: Episode) -> list[dict[str, float]]:
        """Each seat's by dimension, as if the episode ended here."""
        state, game = self._state(episode), self.rules
        with self.game.blamed():
            given = plain(game.scores(deepcopy(state.value)))
            if not (isinstance(given, list | tuple) and len(given) == state.num_seats):
                raise ValueError(
                    f"scores must give a list with an entry for each of the {state.num_seats} "
                    f"seats, not {reprlib.repr(given)}"
                )
            return [_checked_scores(own, game.dimensions) for own in given]

    def outcomes(self, episode: Episode) -> dict[str, float]:
        state = self._state(episode)
        with self.game.blamed():
            given = self.rules.outcomes(deepcopy(state.value))
            with suppress(AttributeError, TypeError, ValueError):
                figures = {str(name): float(one) for name, one in given.items() if one is not None}
                if all(map(math.isfinite, figures.values())):
                    return figures
            raise ValueError(
                f"outcomes must give a dict of finite numbers or None, not {reprlib.repr(given)}"
            )

    def max_moves_of(self, seat: int, num_seats: int) -> int:
        return self.max_turns

    def worst_cases(self, num_seats: int) -> Sequence[Environment]:
        """Nothing is known of a game's turn order, so every seat may move in every turn."""
        return [self, _Endless(self.max_turns, (), game=self.game)]


class _Endless(GameEnvironment, frozen=True):
    """Stays in its first state, where every seat is given the first mover's actions."""

    def movers(self, episode: Episode, seed: int) -> list[int]:
        return list(range(episode.task.num_seats))

    def restored(self, episode: Episode) -> Episode:
        start = episode if episode.state else next(self._replayed(episode))
        assert isinstance(start.state, GameState)
        return structs.replace(episode, state=_FirstMover(*start.state))

    def step(self, episode: Episode, actions: Mapping[int, Action]) -> Episode:
        return structs.replace(episode.after(actions), state=episode.state)

    def observations(self, episode: Episode) -> list[Observation]:
        return [self._state(episode).observation(0)] * len(episode.moves)

    def imagine(self, episode: Episode, seat: int, view: View, seed: int) -> Episode:
        return episode


class _FirstMover(GameState):
    def observation(self, seat: int) -> Observation:
        with self.env.game.blamed():
            if not (movers := list(self.env.rules.movers(self.value))):
                raise ValueError("movers must give at least one seat in the first state")
            return super().observation(min(movers))

    def why_illegal(self, seat: int, action: Action) -> None:
        return None


@lru_cache
def _instance(plugin: Plugin, max_turns: int) -> Game:
    game = plugin.create()
    game.max_turns = max_turns
    return game


def load_game(path: str, options: dict[str, Any], max_turns: int | None) -> GameEnvironment:
    plugin = read_plugin(path, options, "environment")
    try:
        game = plugin.create()
        if not isinstance(game, Game):
            raise plugin.failure("must extend duologue.Game.")
        for name, count in (_REQUIRED | _OPTIONAL).items():
            is_missing = name in _REQUIRED and getattr(type(game), name) is getattr(Game, name)
            if is_missing or not takes_arguments(getattr(game, name), count):
                arguments = ", ".join(inspect.signature(getattr(Game, name)).parameters)
                raise plugin.failure(f"needs a method `def {name}({arguments})`.")
        if not _are_dimensions(getattr(game, "dimensions", None)):
            raise plugin.failure(
                'needs `dimensions`, such as {"points": (0, 36)}: for each score, a name other '
                "than overall, and its lowest and highest value."
            )
        if not (game.Task is None or hasattr(game.Task, "model_validate_json")):
            raise plugin.failure("must have a `Task` that extends duologue.Settings, or none.")
        if type(game.max_turns) is not int or game.max_turns < 1:
            raise plugin.failure("must have a `max_turns` that is a whole number from 1.")
    except Failure as failure:
        raise InputError(f"environment: {failure.detail}") from None
    return GameEnvironment(max_turns or game.max_turns, (), game=plugin)


def _are_dimensions(given: Any) -> bool:
    def is_valid(name: Any, ends: Any) -> bool:
        match name, ends:
            case str(), [int() | float() as low, int() | float() as high]:
                return name.isidentifier() and name != "overall" and -1e15 < low < high < 1e15
        return False

    return isinstance(given, Mapping) and bool(given) and all(starmap(is_valid, given.items()))


def _checked_scores(own: Any, dimensions: Mapping[str, tuple[float, float]]) -> dict[str, float]:
    named = own if isinstance(own, Mapping) else {next(iter(dimensions)): own}
    scores: dict[str, float] = {}
    for name, (low, high) in dimensions.items():
        score, is_whole = plain(named.get(name)), isinstance(low + high, int)
        if not (isinstance(score, int | float) and low <= score <= high):
            raise ValueError(f"scores gave {name} as {score!r}, not a number from {low} to {high}")
        if is_whole and score != int(score):
            raise ValueError(
                f"scores gave {name} as {score}. For fractions, write its range in dimensions as "
                f"({float(low)}, {float(high)})"
            )
        scores[name] = int(score) if is_whole else float(score)
    return scores


def _text(value: Any, method: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{method} must give text, not {reprlib.repr(value)}")
    return value.encode(errors="replace").decode().strip()


def _returned(state: Any, method: str) -> Any:
    if state is None:
        raise ValueError(f"{method} must return the state")
    return state
