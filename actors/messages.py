"""What the driver and a runner send each other. Both know a unit by its number in the job."""

from collections.abc import Sequence
from typing import NamedTuple

from duologue.actors.tally import Tallies
from duologue.core.scope import History
from duologue.core.units import Result, Totals, Unit
from duologue.errors import Failure


class UnitRange(NamedTuple):
    """Units of one cell, which are numbered from `first`.

    A unit that has run before travels alone, with its `history`. `crash` is the failure to record
    for it, if it must not be run again.
    """

    cell: int
    first: int
    units: Sequence[Unit]
    history: History | None = None
    crash: Failure | None = None


class Report(NamedTuple):
    """What has happened on a runner since its last report."""

    usage: Tallies
    # Each unit that has ended, in order, with the bytes of the rows that the runner holds for it.
    ended: dict[int, int]
    # The results of those that failed, without their rows.
    failures: dict[int, Result]
    # A fault that is no unit's failure, and so stops the job.
    error: Exception | None
    is_last: bool


class Committed(NamedTuple):
    """What one commit stored. `tables` are those that got a part."""

    tables: Sequence[str]
    totals: Sequence[Totals]
    follow_ups: Sequence[Unit]
    # Only in a job that has `observed_tables`: each result, with its rows of those tables.
    observed: Sequence[Result]
