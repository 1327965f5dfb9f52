"""The key `environment`, and the base of the sections that depend on it."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue, PrivateAttr

from duologue.config.common import class_path
from duologue.envs.game_environment import GameEnvironment
from duologue.validation import Checked

SOTOPIA = "sotopia"


class EnvironmentConfig(Checked):
    """Which world is played. `options` are the keyword arguments of a game's class."""

    kind: Annotated[str, AfterValidator(class_path(SOTOPIA, "casino"))]
    options: dict[str, JsonValue] = Field(default_factory=dict)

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
