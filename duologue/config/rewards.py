"""The keys under `train.reward`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from duologue.config.common import ImportPath, Name, shorthand
from duologue.config.judges import Dimensions, JudgeConfig
from duologue.config.policies import PolicyConfig
from duologue.validation import Checked, Count, Integer, Number, Text


def _without_controller(policy: PolicyConfig) -> PolicyConfig:
    if policy.controller:
        raise ValueError("controller: A policy cannot be steered during training. Remove it.")
    return policy


# A policy that plays beside the model in training.
Partner = Annotated[PolicyConfig, shorthand("model"), AfterValidator(_without_controller)]


class RewardJudgeConfig(JudgeConfig):
    """By default it scores only the goal of the seat that is trained."""

    prompt: Name = "rollout"
    max_tokens: Count = 1500
    dimensions: Dimensions = ("goal",)  # type: ignore[assignment]


def reward_keys(data: Any) -> Any:
    """A text alone is a function's import path, or else the judge."""
    return {"function" if ":" in data else "judge": data} if isinstance(data, str) else data


class RewardConfig(Checked):
    """How GRPO rewards a reply. `model` is the one that a function may ask."""

    judge: Annotated[RewardJudgeConfig, shorthand("model")] | None = None
    function: ImportPath | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict)
    model: Text | None = None
    horizon: Annotated[Integer, Field(ge=0)] | Literal["end"] | None = None
    partner: Partner | None = None
    player: Partner | None = None
    lowest: Number | None = None
    shuffle: bool = False

    @property
    def num_turns(self) -> int | None:
        """How many turns follow the reply, or `None` for all until the end."""
        if self.horizon is None:
            return None if self.judge else 0
        return None if self.horizon == "end" else self.horizon

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        if not (self.judge or self.function):
            raise ValueError("Give a judge or a function.")
        for key in () if self.function else ("options", "model"):
            if getattr(self, key):
                raise ValueError(f"{key} does nothing without function. Remove it.")
        return self
