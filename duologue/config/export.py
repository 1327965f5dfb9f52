"""The keys of `job: export`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from duologue.config.common import LISTED, given
from duologue.config.paths import RUN_FOLDER
from duologue.validation import Checked, Number, Positive, Text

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


class ExportConfig(FilterOptions):
    source: Annotated[tuple[Text, ...], LISTED, RUN_FOLDER, Field(min_length=1)]
    format: Literal["sft", "dpo"] = "sft"
    policy: Text | None = None
    variant: Variant | None = None
    min_margin: Annotated[Number, Field(ge=0)] | None = None
    fraction: Annotated[Positive, Field(le=1)] = 1
    file_type: Literal["jsonl", "parquet"] = "jsonl"

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        unused = given(min_margin=self.min_margin)
        if self.format == "dpo":
            unused = {key: None for key in self.filter_options if key != "goal"}
        for key in unused:
            raise ValueError(f"{key} does nothing with format {self.format}. Remove it.")
        return self
