"""The key `pairings`: who plays whom."""

from collections.abc import Collection
from itertools import product
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Discriminator, Field, Tag

from duologue.config.common import Name, refuse_repeats
from duologue.core.tasks import MAX_SEATS, NUM_SEATS
from duologue.errors import InputError
from duologue.validation import Checked

T = TypeVar("T")
MAX_SEATINGS = 1000


def _distinct_names(names: Any) -> Any:
    listed = names if isinstance(names, list | tuple) else [names]
    refuse_repeats(map(str, listed), "List it once.")
    return listed


Names = Annotated[tuple[Name, ...], Field(min_length=1), BeforeValidator(_distinct_names)]


class Against(Checked):
    """Each tested policy plays each partner, once in each seat. Only its own scores count."""

    against: Names
    """The partner policy, or a list of them. In a group, copies of it fill the other seats."""
    tested: Names | None = None
    """The policies to test, which may include a partner. The default is all but the partners."""


def _check_shape(pairings: Any) -> Any:
    if isinstance(pairings, dict | Against) or pairings in ("self", "all"):
        return pairings
    is_list = isinstance(pairings, list | tuple) and pairings
    if not is_list or not all(
        isinstance(pair, list | tuple)
        and NUM_SEATS <= len(pair) <= MAX_SEATS
        and all(isinstance(name, str | int) for name in pair)
        for pair in pairings
    ):
        raise ValueError(
            "Should be self, all, {against: PARTNER}, or a list of pairs of policies such as "
            f"[[a, b]]. A group has a policy for each of its seats, up to {MAX_SEATS}."
        )
    refuse_repeats((tuple(pair) for pair in pairings), "To play it again, raise repeats.")
    return pairings


Pairings = Annotated[
    Annotated[Literal["self", "all"] | tuple[tuple[str, ...], ...], Tag("pairs")]
    | Annotated[Against, Tag("mapping")],
    Discriminator(lambda given: "mapping" if isinstance(given, dict | Against) else "pairs"),
    BeforeValidator(_check_shape),
]


def pairs_of(
    pairings: Pairings, policies: Collection[str], sizes: Collection[int] = (NUM_SEATS,)
) -> list[tuple[str, ...]]:
    """A policy for each seat, for tasks with these numbers of seats. A tested one comes first."""
    if pairings == "self":
        return [(name,) * size for size in sizes for name in policies]
    if pairings == "all":
        if max(sizes) > NUM_SEATS and (count := len(policies) ** max(sizes)) > MAX_SEATINGS:
            raise InputError(
                f"pairings: all gives {count:,} ways to fill {max(sizes)} seats, and the limit is "
                f"{MAX_SEATINGS:,}. List them, or use {{against: PARTNER}}."
            )
        return [one for size in sizes for one in product(policies, repeat=size)]
    if isinstance(pairings, Against):
        tested = pairings.tested or [name for name in policies if name not in pairings.against]
        ways = product(sizes, tested, pairings.against)
        return [(name, *[partner] * (size - 1)) for size, name, partner in ways]
    return list(pairings)


def stands_for(name: str, policy: str) -> bool:
    """Whether it is the policy's name, or the start of that of a grid's variant."""
    return f"{policy}+".startswith(f"{name}+")


def seated(pairing: tuple[T, ...], tested_seat: int | None) -> tuple[T, ...]:
    """With its first policy in the tested seat, and the others in their order."""
    first, *others = pairing
    others.insert(tested_seat or 0, first)
    return tuple(others)
