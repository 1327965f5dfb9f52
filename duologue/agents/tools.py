"""The settings of a seat that thinks ahead, whether as a user's class or by search."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from duologue.judging.judge import Judge

if TYPE_CHECKING:
    from duologue.agents.turn import Turn

# The calls that a class may make in one turn, if its policy has no `max_asks`.
DEFAULT_MAX_ASKS = 32
# Tells a simulated partner to infer the goal that it is not shown.
IMAGINED = "imagined.j2"


class ModelName(NamedTuple):
    """A model that is asked with no settings of its own."""

    model: str


class Tools(Struct, frozen=True):
    """What a `Turn` may use. With `oracle`, it simulates and scores the real episode.

    `judge` gives `turn.score`, and `partner` is the model that plays the simulated partner.
    """

    max_asks: int | None
    other_models: tuple[str, ...]
    judge: Judge
    partner: str | None = None
    oracle: bool = False
    # The names of the config's models, for error messages.
    all_models: tuple[str, ...] = ()

    @property
    def helpers(self) -> dict[str, ModelName]:
        return {f"other_models.{name}": ModelName(name) for name in self.other_models}

    @property
    def templates(self) -> list[str]:
        return [IMAGINED, *self.judge.templates]


class Searcher:
    """The settings of a policy's `search`. A method provides the subclass."""

    __slots__ = ()

    @property
    def tools(self) -> Tools:
        raise NotImplementedError

    @property
    def helpers(self) -> Mapping[str, ModelName]:
        return self.tools.helpers

    @property
    def templates(self) -> list[str]:
        return self.tools.templates

    def for_record(self) -> "Searcher":
        raise NotImplementedError

    async def act(self, turn: "Turn") -> Mapping[str, Any]:
        raise NotImplementedError
