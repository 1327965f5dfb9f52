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
    """By default it scores only the trained seat's goal. With several `dimensions`, the reward is
    their mean. `first_turns` is refused.
    """

    prompt: Name = "rollout"
    max_tokens: Count = 1500
    dimensions: Dimensions = ("goal",)  # type: ignore[assignment]
    """What to score."""


def reward_keys(data: Any) -> Any:
    """A text alone is a function's import path, or else the judge."""
    return {"function" if ":" in data else "judge": data} if isinstance(data, str) else data


class RewardConfig(Checked):
    """How GRPO rewards a reply. A text in place of these keys is the `judge`, or the `function` if
    it has a colon. Replies to one prompt are played on with the same seeds. The reward may use what
    the seat cannot see, but the seat's prompt never does. Three steps with no reward fail a trial.
    """

    judge: Annotated[RewardJudgeConfig, shorthand("model")] | None = None
    """`rules` for a game's first dimension, a name under `models`, or the keys of a judge."""
    function: ImportPath | None = None
    """Your own reward, as `module:function`. In Python, it may be the function itself. An exception
    counts as no reward, and is recorded in `rewards.error`.
    """
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the function."""
    model: Text | None = None
    """The model that the function may ask. By default, the judge's."""
    horizon: Annotated[Integer, Field(ge=0)] | Literal["end"] | None = None
    """How many turns are played after the reply, or `end`. The default is `end`, or 0 without a
    judge.
    """
    partner: Partner | None = None
    """A model's name, or the keys of a policy, for the other seats. By default the model in
    training plays them, so the partner changes as it learns.
    """
    player: Partner | None = None
    """The same, for the seat's own later turns. A served model is faster than the one in training.
    """
    lowest: Number | None = None
    """The reward of a reply that is cut off, is not JSON or is not a legal move. The default is the
    judge's lowest score. A `function` on exported data requires it.
    """
    shuffle: bool = False
    """Shuffles the rewards among each prompt's replies, as a control."""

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
