"""The key `stopping`: when a sweep stops playing a policy."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from duologue.validation import Checked, Count, Positive, Text


def _blocks_or_fill(ahead: Any) -> Any:
    if ahead != "fill" and not (type(ahead) is int and ahead >= 0):
        raise ValueError("Should be a number of blocks, from 0, or fill.")
    return ahead


class StoppingConfig(Checked):
    """Stops playing a policy once its paired difference from a baseline is decided.

    It applies to `job: episodes`, and refuses a policy with a shared surrogate. `plan` and `check`
    give the cost if no policy stops. Skipped episodes no longer count as planned, and `run.json`
    records them under `stopping`, with the rule and each comparison's latest look (interim test).
    """

    baseline: Text
    """The policy that the others are compared with. With `against`, it must be a tested one."""
    dimension: Text | None = None
    """The score that decides, which may be `overall`. The default is `goal`, or a game's first."""
    judge: Text | None = None
    """The judge whose scores decide. The default is the first that has the dimension."""
    alpha: Annotated[Positive, Field(le=0.5)] = 0.05
    """The highest chance that any interval of the run, at any look, misses its true difference."""
    margin: Positive | None = None
    """Also stop once the interval lies within plus or minus this. Without it, a policy that equals
    the baseline plays to the end, and so does the baseline."""
    failures: Literal["worst_case", "ignore"] = "worst_case"
    """`worst_case` widens the interval to allow for any score in a failed seat. `ignore` leaves
    those pairs out, which is valid only if failures are unrelated to scores."""
    block: Count | None = None
    """How many episodes each pairing plays before the first look. A later block is this large, or
    a quarter of all before it if that is more. The default is a fortieth of a pairing's episodes,
    and at least 10. Raise it if the models do not all fit on the GPUs, since each look can then
    reload them."""
    ahead: Annotated[int | Literal["fill"], BeforeValidator(_blocks_or_fill)] = 1
    """How many further blocks are played while a look waits for its last episodes. `0` spends the
    fewest tokens. With `fill`, no episode waits for a look, which keeps GPUs busy if `concurrency`
    matches what they hold. The decisions are the same, but the number of extra episodes, and so
    the means, then depend on timing."""
