"""What run.json records of retired policies, whose episodes no job plays or judges any more."""

from collections.abc import Collection

import polars as pl
from msgspec import Struct

from duologue.core.tasks import MIXED


class Retired(Struct, frozen=True, omit_defaults=True):
    """`unplayed_seats` were taken out of `planned_seats`, and go back if their policies return.

    `units` counts the stored units of these policies' episodes by kind, and `failed` those of them
    that failed. Neither changes while the policies are retired.
    """

    policies: tuple[str, ...] = ()
    unplayed_seats: dict[str, dict[str, int]] = {}
    units: dict[str, int] = {}
    failed: dict[str, int] = {}

    def describe(self, name: str, shown_as: str | None = None) -> str:
        count = sum(
            count
            for policy, partners in self.unplayed_seats.items()
            for partner, count in partners.items()
            if takes_part([name], policy, partner)
        )
        unplayed = f", with {count:,} planned seats of its episodes unplayed" * bool(count)
        return f"{shown_as or name} is retired{unplayed}."


def takes_part(names: Collection[str], policy: str, partner: str) -> bool:
    """Whether one of these is the policy, its partner, or in a group's mix of partners."""
    return any(one in names for one in (policy, *partner.split(MIXED)))


def has_seat(names: Collection[str]) -> pl.Expr:
    """Whether one of these policies sits in an episode."""
    return pl.col("policies").list.eval(pl.element().is_in(list(names))).list.any()
