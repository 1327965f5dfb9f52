"""The key `environment`, and the base of the sections that depend on it."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue, PrivateAttr

from duologue.config.common import class_path
from duologue.envs.game_environment import GameEnvironment
from duologue.validation import Checked

SOTOPIA = "sotopia"


class EnvironmentConfig(Checked):
    """What is played: SOTOPIA's conversations, or a game that is scored by rule.

    In a game, a `judge` is optional and scores in addition to the rules, and prompts come from the
    templates under `games/`. `order`, `max_passes`, `end_on_leave`, `action_types`, `metrics` and
    the jobs `corpus` and `label` do not apply to games.
    """

    kind: Annotated[str, AfterValidator(class_path(SOTOPIA, "casino"))]
    """`sotopia`, `casino`, or your own game as `module:Class`. `environment: casino` is short for
    `{kind: casino}`.
    """
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the game's class. In CaSiNo, `talk: false` removes `speak`. `vary:
    true` draws three of six goods, with values that add up to 12, which gives 4,320 scenarios
    instead of 36. A CaSiNo task file has `values` and optionally `reasons`, each with a mapping by
    good for each seat.
    """

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        """An option may also stand beside `kind`."""
        beside = {key: value for key, value in data.items() if key not in cls.model_fields}
        if not (beside and isinstance(options := data.get("options") or {}, dict)):
            return data
        return {key: data[key] for key in data.keys() - beside} | {"options": options | beside}


class KnowsGame(Checked):
    """A section that may score by a game's rules. `Config` gives it the job's game, if any."""

    _game: GameEnvironment | None = PrivateAttr(default=None)
