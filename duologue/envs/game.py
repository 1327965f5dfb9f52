"""`Game` and `Choice`, with which a user writes an environment that is scored by rule."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal


@dataclass(frozen=True)
class Choice:
    """One type of action that a seat may take. `help` is the sentence that describes it.

    `argument` is `str` for free text, a `range` for a whole number, a tuple `(low, high)` for any
    number, `bool`, a list of the texts or whole numbers allowed, or a dict of these by name.

    `to` says who else sees the move: "all", a list of seats, which is empty for a sealed move,
    or "chosen" to let the player name them.
    """

    help: str
    argument: Any = None
    to: Literal["all", "chosen"] | Sequence[int] = "all"


class Game:
    """The rules of a game, as functions of a state that may be any value that can be copied.

    A subclass calls no model and keeps nothing between calls. It draws all chance from the `rng`
    that it is given. The keyword arguments of its `__init__` are the config's `options`.
    docs/games.md explains each method.
    """

    # Each score's lowest and highest value. With floats there, the score may be a fraction.
    # Search, lookahead and controllers maximise the first one.
    dimensions: ClassVar[Mapping[str, tuple[float, float]]]
    # A `duologue.Settings` class that checks a task's fields. Without it, a task is a dict.
    Task: ClassVar[Any] = None
    # The config's `max_turns` replaces it.
    max_turns: int = 100

    def draw_task(self, rng: random.Random) -> Mapping[str, Any]:
        """The fields of a random task. Without it, tasks have to come from a file."""
        raise NotImplementedError

    def read_task(self, record: dict[str, Any]) -> Mapping[str, Any]:
        """The fields of a task, from a record of a file that has another layout."""
        return record

    def start(self, task: Any) -> Any:
        """The first state."""
        return task

    def players(self, state: Any) -> Sequence[str]:
        """The name of each of 2 to 6 seats."""
        raise NotImplementedError

    def rules(self, state: Any) -> str:
        """What every seat is told at the start."""
        raise NotImplementedError

    def goal(self, state: Any, seat: int) -> str:
        """What only this seat is told at the start."""
        raise NotImplementedError

    def status(self, state: Any, seat: int) -> str:
        """What only this seat is told in this turn."""
        return ""

    def movers(self, state: Any) -> Sequence[int]:
        """The seats that move now, without seeing one another's move. With none, it is over."""
        raise NotImplementedError

    def actions(self, state: Any, seat: int) -> Mapping[str, Choice]:
        """What this seat may do now, by `action_type`."""
        raise NotImplementedError

    def check(self, state: Any, seat: int, action_type: str, argument: Any) -> str | None:
        """The reason why a move is illegal although `actions` allows it, for its player to read."""
        return None

    def describe(self, state: Any, seat: int, action_type: str, argument: Any) -> str | None:
        """How transcripts word a move that is not free text. The default is its argument's JSON."""
        return None

    def step(
        self, state: Any, seat: int, action_type: str, argument: Any, rng: random.Random
    ) -> Any:
        """The state after one move. `state` is a copy, so it may be changed and returned."""
        raise NotImplementedError

    def ending(self, state: Any) -> str:
        """The `stop_reason` of a game that is over."""
        return "finished"

    def scores(self, state: Any) -> Sequence[float | Mapping[str, float]]:
        """Each seat's score if the game ended now: a number, or a dict by dimension."""
        raise NotImplementedError

    def outcomes(self, state: Any) -> Mapping[str, float | None]:
        """Figures about the whole episode, such as whether there was a deal. `None` is skipped."""
        return {}

    def imagine(self, state: Any, seat: int, rng: random.Random) -> Any:
        """A state that agrees with all that this seat knows, with the rest drawn afresh.

        `state` is a copy. Without this method, a search needs `oracle: true`.
        """
        raise NotImplementedError
