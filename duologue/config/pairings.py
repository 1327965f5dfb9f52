"""The key `pairings`: who plays whom."""

from collections.abc import Collection
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from duologue.config.common import Name, refuse_repeats
from duologue.core.tasks import NUM_SEATS
from duologue.validation import Checked


def _distinct_names(names: Any) -> Any:
    listed = names if isinstance(names, list | tuple) else [names]
    refuse_repeats(map(str, listed), "List it once.")
    return listed


Names = Annotated[tuple[Name, ...], Field(min_length=1), BeforeValidator(_distinct_names)]


class Against(Checked):
    """Each tested policy against each partner, with only the tested seat scored."""

    against: Names
    tested: Names | None = None


def _check_shape(pairings: Any) -> Any:
    if isinstance(pairings, dict | Against) or pairings in ("self", "all"):
        return pairings
    is_list = isinstance(pairings, list | tuple) and pairings
    if not is_list or not all(
        isinstance(pair, list | tuple)
        and len(pair) == NUM_SEATS
        and all(isinstance(name, str | int) for name in pair)
        for pair in pairings
    ):
        raise ValueError(
            "Should be self, all, {against: PARTNER}, or a list of pairs of policies such as "
            "[[a, b]]."
        )
    refuse_repeats((tuple(pair) for pair in pairings), "To play it again, raise repeats.")
    return pairings


Pairings = Annotated[
    Annotated[Literal["self", "all"] | tuple[tuple[str, ...], ...], Tag("pairs")]
    | Annotated[Against, Tag("mapping")],
    Discriminator(lambda given: "mapping" if isinstance(given, dict | Against) else "pairs"),
    BeforeValidator(_check_shape),
]


def pairs_of(pairings: Pairings, policies: Collection[str]) -> list[tuple[str, ...]]:
    if pairings == "self":
        return [(name, name) for name in policies]
    if pairings == "all":
        return list(product(policies, policies))
    if isinstance(pairings, Against):
        tested = pairings.tested or [name for name in policies if name not in pairings.against]
        return list(product(tested, pairings.against))
    return list(pairings)
