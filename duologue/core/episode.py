"""Actions, and the immutable state of an episode."""

from collections.abc import Mapping
from typing import Literal, get_args

from msgspec import Struct

from duologue.core.tasks import Task
from duologue.notebook import Grid, as_html

ActionType = Literal["speak", "non-verbal communication", "action", "none", "leave"]
ACTION_TYPES: tuple[ActionType, ...] = get_args(ActionType)
WORDLESS_TYPES = ("none", "leave")


class Action(Struct, frozen=True):
    """What a player chose. `thought` led to it, and `notes` are an agent's own values, as JSON.

    A `Move` has neither, so no episode can show them to anybody.
    """

    action_type: ActionType
    argument: str = ""
    thought: str | None = None
    notes: str | None = None


class Move(Struct, frozen=True):
    """An action that a seat chose. A seat that was waiting has no move in that turn."""

    turn: int
    seat: int
    action_type: ActionType
    argument: str


class Episode(Struct, frozen=True):
    """A task and the moves made in it so far. It is immutable, so a branch is a new value."""

    task: Task
    moves: tuple[Move, ...] = ()

    @property
    def num_turns(self) -> int:
        return self.moves[-1].turn + 1 if self.moves else 0

    def after(self, actions: Mapping[int, Action]) -> "Episode":
        """The episode one turn on. It shares this one's history, as lookahead branches do."""
        turn = self.num_turns
        moves = (
            Move(turn, seat, action.action_type, action.argument)
            for seat, action in sorted(actions.items())
        )
        return Episode(self.task, (*self.moves, *moves))

    def before(self, turn: int) -> "Episode":
        return Episode(self.task, tuple(move for move in self.moves if move.turn < turn))

    def _repr_html_(self) -> str:
        return as_html([Grid(["Turn", "Who", "Action", "Text"], map(self._cells, self.moves), 4)])

    def _cells(self, move: Move) -> list[object]:
        return [move.turn, self.task.names[move.seat], move.action_type, move.argument]

    def seats_present(self) -> list[int]:
        gone = {move.seat for move in self.moves if move.action_type == "leave"}
        return [seat for seat in range(len(self.task.characters)) if seat not in gone]


def sample_episode(task: Task, num_turns: int = 0) -> Episode:
    """A made-up episode that ends with every type of action, to try templates and models on."""
    types = [ACTION_TYPES[0]] * (num_turns - len(ACTION_TYPES)) + list(ACTION_TYPES)
    moves = (
        Move(turn, turn % len(task.characters), one, "" if one in WORDLESS_TYPES else "...")
        for turn, one in enumerate(types)
    )
    return Episode(task, tuple(moves))
