"""Decides whether a user's template or class fails for a few units, or is simply broken."""

from collections import Counter

from jobs.running.cell import Placed

# Fewer could be the first few units' own fault.
MIN_FAILURES = 3


class CodeFailures:
    """Counts units that run the same code, and only those that no earlier job has failed.

    So a resume is never stopped by the units that are already known to fail.
    """

    def __init__(self) -> None:
        self._num_started: Counter[object] = Counter()
        self._num_failed: Counter[object] = Counter()

    def note_start(self, placed: Placed) -> None:
        self._num_started[_code_of(placed)] += 1

    def is_broken_after(self, failed: Placed, *, is_last: bool) -> bool:
        """Whether, with this failure, most of the units that started with its code have failed."""
        self._num_failed[code := _code_of(failed)] += 1
        num_failed = self._num_failed[code]
        return (is_last or num_failed >= MIN_FAILURES) and 2 * num_failed > self._num_started[code]


def _code_of(placed: Placed) -> tuple[object, ...]:
    policies = getattr(placed.unit, "policies", ())
    return placed.cell, placed.unit.kind, *(policy.name for policy in policies)
