"""Actions, and the immutable state of an episode."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal, Protocol, get_args

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from duologue.core.observation import Observation
from duologue.core.tasks import Task
from duologue.notebook import Grid, as_html

ActionType = Literal["speak", "non-verbal communication", "action", "none", "leave"]
ACTION_TYPES: tuple[ActionType, ...] = get_args(ActionType)
WORDLESS_TYPES = ("none", "leave")


class Action(Struct, frozen=True):
    """What a player chose. `thought` led to it, and `notes` are an agent's own values, as JSON.

    A `Move` has neither, so no episode can show them to anybody. An `argument` that is not text
    is held as JSON. `to` has the seats that a private action is for.
    """

    action_type: str
    argument: str = ""
    thought: str | None = None
    notes: str | None = None
    to: tuple[int, ...] | UnsetType = UNSET


class Move(Struct, frozen=True, omit_defaults=True):
    """An action that a seat took. A seat that was waiting has no move in that turn."""

    turn: int
    """The turn's number, from 0."""
    seat: int
    """The seat that moved."""
    action_type: str
    """The type of action, such as `speak`."""
    argument: str
    """The action's text. In a game, any other argument is held as a JSON string."""
    # The other seats that see it, or `None` if all do.
    to: tuple[int, ...] | None = None
    # How a game words a move whose argument is not free text.
    description: str | None = None

    @property
    def action(self) -> Action:
        return Action(self.action_type, self.argument, to=UNSET if self.to is None else self.to)

    @property
    def text(self) -> str:
        """The move as a transcript words it: `argument`, or a game's description of it."""
        return self.argument if self.description is None else self.description

    def seen_by(self, seat: int) -> "Move":
        """To a seat that it did not reach, a private move looks exactly like a pass."""
        is_seen = self.to is None or seat == self.seat or seat in self.to
        return self if is_seen else Move(self.turn, self.seat, "none", "")


class State(Protocol):
    """Where a game stands after an episode's moves."""

    def observation(self, seat: int) -> Observation: ...

    def why_illegal(self, seat: int, action: Action) -> str | None:
        """What the game says against an action that has the right type and arguments."""
        ...


class Episode(Struct, frozen=True, omit_defaults=True):
    """A task and the moves made in it so far. It is immutable."""

    task: Task
    """The `Task` that is played."""
    moves: tuple[Move, ...] = ()
    """Each `Move`, in order."""
    # Only a game has these two. It draws its chance from `seed`. `state` is there while it is being
    # played, and `Environment.restored` makes it again from the moves.
    seed: int = 0
    state: State | None = None

    @property
    def num_turns(self) -> int:
        """The number of turns so far."""
        return self.moves[-1].turn + 1 if self.moves else 0

    def after(self, actions: Mapping[int, Action]) -> "Episode":
        """The episode one turn on. It shares this one's history, as lookahead branches do."""
        turn = self.num_turns
        moves = [
            Move(turn, seat, one.action_type, one.argument, None if one.to is UNSET else one.to)
            for seat, one in sorted(actions.items())
        ]
        return Episode(self.task, (*self.moves, *moves), self.seed)

    def before(self, turn: int) -> "Episode":
        return Episode(self.task, tuple(one for one in self.moves if one.turn < turn), self.seed)

    def moves_seen_by(self, seat: int) -> tuple[Move, ...]:
        if not self.task.template_folder:  # A pair in SOTOPIA has no private moves.
            return self.moves
        return tuple(move.seen_by(seat) for move in self.moves)

    def without_state(self) -> "Episode":
        """For a process that need not run the game."""
        return structs.replace(self, state=None) if self.state else self

    def _repr_html_(self) -> str:
        return as_html([Grid(["Turn", "Who", "Action", "Text"], map(self._cells, self.moves), 4)])

    def _cells(self, move: Move) -> list[object]:
        return [move.turn, speaker(move, self.task.names), move.action_type, move.text]

    def seats_present(self) -> list[int]:
        return seats_present(self.moves, self.task.num_seats)


def seats_present(moves: Iterable[Move], num_seats: int) -> list[int]:
    gone = {move.seat for move in moves if move.action_type == "leave"}
    return [seat for seat in range(num_seats) if seat not in gone]


def speaker(move: Move, names: Sequence[str]) -> str:
    """Who made the move, and for a private one, who else sees it."""
    if move.to is None:
        return names[move.seat]
    others = ", ".join(names[seat] for seat in move.to)
    return f"{names[move.seat]} ({f'privately to {others}' if others else 'in secret'})"


def turns_of(moves: Iterable[Move]) -> Iterator[dict[int, Action]]:
    """Each turn's actions by seat, as `Environment.step` takes them."""
    for _, made in groupby(moves, lambda move: move.turn):
        yield {move.seat: move.action for move in made}


def sample_episode(task: Task, num_turns: int = 0) -> Episode:
    """A made-up episode that ends with every type of action, to try templates and models on."""
    types = [ACTION_TYPES[0]] * (num_turns - len(ACTION_TYPES)) + list(ACTION_TYPES)
    moves = (
        Move(turn, turn % len(task.characters), one, "" if one in WORDLESS_TYPES else "...")
        for turn, one in enumerate(types)
    )
    return Episode(task, tuple(moves))


def observation_json(episode: Episode, seat: int) -> str | None:
    """What a game shows this seat now, as a table holds it."""
    return msgspec.json.encode(episode.state.observation(seat)).decode() if episode.state else None
