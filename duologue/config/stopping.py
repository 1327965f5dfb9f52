"""The key `stopping`: when a sweep stops playing a policy."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from duologue.validation import Checked, Count, Positive, Text


def _blocks_or_fill(ahead: Any) -> Any:
    if ahead != "fill" and not (type(ahead) is int and ahead >= 0):
        raise ValueError("Should be a number of blocks, from 0, or fill.")
    return ahead


class StoppingConfig(Checked):
    baseline: Text
    dimension: Text | None = None
    judge: Text | None = None
    alpha: Annotated[Positive, Field(le=0.5)] = 0.05
    margin: Positive | None = None
    failures: Literal["worst_case", "ignore"] = "worst_case"
    block: Count | None = None
    ahead: Annotated[int | Literal["fill"], BeforeValidator(_blocks_or_fill)] = 1
