"""The key `stopping`: when a sweep stops playing a policy."""

from typing import Annotated, Literal

from pydantic import Field

from duologue.validation import Checked, Count, Integer, Positive, Text


class StoppingConfig(Checked):
    baseline: Text
    dimension: Text | None = None
    judge: Text | None = None
    alpha: Annotated[Positive, Field(le=0.5)] = 0.05
    margin: Positive | None = None
    failures: Literal["worst_case", "ignore"] = "worst_case"
    block: Count | None = None
    ahead: Annotated[Integer, Field(ge=0)] = 1
