"""The keys of `job: export`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from duologue.config.common import LISTED, Name, given
from duologue.config.paths import RUN_FOLDER
from duologue.validation import Checked, Integer, Number, Positive, Text

Goal = Literal["joint", "target", "partner"]
Variant = Literal["joint", "mental-state", "utterance"]


def _count_or_all(value: Any) -> Any:
    if value != "all" and not re.fullmatch(r"[1-9][0-9]{0,8}", str(value)):
        raise ValueError("Should be a whole number from 1, or all.")
    return value


Cap = Annotated[int | Literal["all"], BeforeValidator(_count_or_all)]


class FilterOptions(Checked):
    """Which scored candidates become training examples."""

    threshold: Number | None = None
    goal: Goal | None = None
    max_states: Cap | None = None
    max_actions: Cap | None = None

    @property
    def filter_options(self) -> dict[str, Any]:
        """The parts of the keep rule that were given."""
        keys = given(**{key: getattr(self, key) for key in FilterOptions.model_fields})
        return {key: None if value == "all" else value for key, value in keys.items()}


# The keys that choose among whole episodes, and those that say how their turns are written.
EPISODE_KEYS: tuple[str, ...] = ("policy", "seat", "judge", "dimension", "top", "choose")
EPISODE_KEYS += ("allow_evaluation_scenarios", "hints", "prompt")


class ExportConfig(FilterOptions):
    source: Annotated[tuple[Text, ...], LISTED, RUN_FOLDER, Field(min_length=1)]
    format: Literal["sft", "dpo", "grpo"] = "sft"
    policy: Annotated[tuple[Text, ...], LISTED] = ()
    seat: Annotated[Integer, Field(ge=0)] | None = None
    judge: Text | None = None
    dimension: Text | None = None
    min_score: Number | None = None
    top: Annotated[Positive, Field(le=1)] | None = None
    choose: Literal["best", "random"] = "best"
    allow_evaluation_scenarios: bool = False
    hints: Literal["keep", "drop"] = "keep"
    prompt: Name | None = None
    strict: bool = False
    variant: Variant | None = None
    min_margin: Annotated[Number, Field(ge=0)] | None = None
    fraction: Annotated[Positive, Field(le=1)] = 1
    file_type: Literal["jsonl", "parquet"] = "jsonl"

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        return data | {"policy": ()} if data.get("policy", ()) is None else data

    def changed(self, *keys: str) -> list[str]:
        """Those of these keys that do not have their default values."""
        return [key for key in keys if getattr(self, key) != ExportConfig.model_fields[key].default]

    @property
    def chooses_by_score(self) -> bool:
        return self.top is not None or self.min_score is not None

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        of_sft = ("threshold", "max_states", "max_actions", "strict")
        unused = {
            "sft": ("min_margin",),
            "dpo": (*of_sft, "top", "choose"),
            "grpo": (*of_sft, "goal", "min_margin"),
        }
        for key in self.changed(*unused[self.format]):
            raise ValueError(f"{key} does nothing with format {self.format}. Remove it.")
        if self.format == "grpo" and self.variant not in (None, "utterance"):
            raise ValueError("variant: format grpo holds the prompts of actions only. Remove it.")
        if self.choose == "random" and not self.chooses_by_score:
            raise ValueError("choose: random takes as many as top or min_score would. Give one.")
        return self
