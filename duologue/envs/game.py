"""`Game` and `Choice`, with which a user writes an environment that is scored by rule."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal


@dataclass(frozen=True)
class Choice:
    """One type of action that a game offers a seat."""

    help: str
    """The sentence that describes the action to the player."""
    argument: Any = None
    """`None` for no argument, `str` for free text, `range(11)` for a whole number, `(0.0, 1.0)` for
    any number between the two, `bool`, or a list of the allowed strings or whole numbers. A dict of
    these, such as `{"price": range(100), "note": str}`, may be nested 4 deep.
    """
    to: Literal["all", "chosen"] | Sequence[int] = "all"
    """Who else sees the move: `"all"`, a list of seats, or `[]` for a sealed move. With `"chosen"`,
    a player in a group names them, which an agent class does by adding `"to": [names]` to its
    action.
    """


class Game:
    """The base class of a game that is scored by rule. Its state may be any value that can be
    copied.

    The members from `dimensions` to `scores` are required. `__init__` gets `environment.options` as
    keyword arguments. The methods call no model, keep nothing between calls, and draw all chance
    from `rng`. So deal cards in `draw_task` or `step`, not in `start`.

    Tasks come from `draw_task`, or from `tasks.source`: a list in a JSON, JSONL or YAML file, or a
    folder of such files. A task may have 1,000,000 characters of JSON. The game gets all its keys
    but the optional `id`, `scenario` and `source`. Tasks with the same `scenario` are one cluster
    in confidence intervals. `tasks.split: test` keeps a fixed fifth or so of the scenarios, and
    `train` keeps the rest.
    """

    dimensions: ClassVar[Mapping[str, tuple[float, float]]]
    """A dict from each score's name to `(low, high)`. Use floats to allow fractional scores."""
    Task: ClassVar[Any] = None
    """A `Settings` class that validates a task's fields. Without it, a task is a dict."""
    max_turns: int = 100
    """The default turn limit, 100 unless you set it. In your methods, `self.max_turns` is the limit
    in force. At the limit, the game is scored as it stands. `duologue plan` bounds the cost by it,
    so keep it near the game's real length.
    """

    def draw_task(self, rng: random.Random) -> Mapping[str, Any]:
        """A random task's fields, as a dict. A job draws `tasks.limit` different ones, or 100."""
        raise NotImplementedError

    def read_task(self, record: dict[str, Any]) -> Mapping[str, Any]:
        """Converts a record of a file that has another layout into a task's fields."""
        return record

    def start(self, task: Any) -> Any:
        """The first state. By default, it is the task itself."""
        return task

    def players(self, state: Any) -> Sequence[str]:
        """The names of the 2 to 6 seats."""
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
        """The seats that move now, without seeing one another's moves. With none, it is over."""
        raise NotImplementedError

    def actions(self, state: Any, seat: int) -> Mapping[str, Choice]:
        """A dict from each open `action_type` to a `Choice`. `none` and `leave` are reserved."""
        raise NotImplementedError

    def check(self, state: Any, seat: int, action_type: str, argument: Any) -> str | None:
        """Why a move is illegal although `actions` allows it, or `None`.

        A model is asked again with this reason, and after `max_tries` the episode fails.
        """
        return None

    def describe(self, state: Any, seat: int, action_type: str, argument: Any) -> str | None:
        """How transcripts word a move that is not free text. The default is its argument's JSON."""
        return None

    def step(
        self, state: Any, seat: int, action_type: str, argument: Any, rng: random.Random
    ) -> Any:
        """The state after one move. `state` is a copy, so you may change and return it.

        Simultaneous moves arrive in the order of their seats.
        """
        raise NotImplementedError

    def ending(self, state: Any) -> str:
        """The `stop_reason` of a game that is over. The default is `finished`."""
        return "finished"

    def scores(self, state: Any) -> Sequence[float | Mapping[str, float]]:
        """Each seat's score if the game ended now: a number, or a dict by dimension."""
        raise NotImplementedError

    def outcomes(self, state: Any) -> Mapping[str, float | None]:
        """A dict of numbers about the whole episode, such as whether there was a deal.

        They go to the table `outcomes`, and `compare` shows their means. `None` is left out.
        """
        return {}

    def imagine(self, state: Any, seat: int, rng: random.Random) -> Any:
        """A state that agrees with all that this seat knows, with everything else drawn afresh.

        That includes others' sealed moves. `state` is a copy. `turn.state` needs this method, and
        so does a search without `oracle: true`.
        """
        raise NotImplementedError
