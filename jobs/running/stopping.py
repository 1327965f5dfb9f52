"""Decides when so many units have failed that the job should stop."""

from collections import Counter

from duologue.core.model import MODEL_DOWN_REASONS, PASSING_REASONS, USER_CODE_REASONS
from duologue.core.units import Result
from duologue.jobs.running.cell import Placed

# Fewer could be the first few units' own fault.
MIN_CODE_FAILURES = 3
# A short probe can still succeed where no real request does, as when little of a quota is left.
MAX_THROTTLED_IN_A_ROW = 10
# Other errors may come from a run of bad tasks, and those end sooner than the units in flight.
MIN_REFUSED_IN_A_ROW, REFUSED_PER_RUNNING = 200, 3


class StopRule:
    """Counts failures among units that share their policies or judge, to decide when to stop.

    Units that had failed before do not count, so they never stop a resume.
    """

    def __init__(self) -> None:
        # If the latest result is the job's last: too few units to stop it have shown a fault.
        self.why_it_failed: str | None = None
        self._num_started: Counter[object] = Counter()
        self._num_code_failures: Counter[object] = Counter()
        self._failed_in_a_row: Counter[object] = Counter()

    def note_start(self, placed: Placed) -> None:
        self._num_started[_group_of(placed)] += 1

    def note_success(self, placed: Placed) -> None:
        self.why_it_failed = None
        if self._failed_in_a_row:
            del self._failed_in_a_row[_group_of(placed)]

    def why_to_stop(self, placed: Placed, result: Result, num_running: int) -> str | None:
        """Call it for every failure."""
        group, reason, self.why_it_failed = _group_of(placed), result.reason, None
        if reason in MODEL_DOWN_REASONS:
            return f"The job stopped ({reason}): {result.error}"
        if result.earlier_errors:
            return None
        if reason in USER_CODE_REASONS:
            self._num_code_failures[group] += 1
            count = self._num_code_failures[group]
            if 2 * count > self._num_started[group]:
                self.why_it_failed = f"The job stopped ({reason}): {result.error}"
                return self.why_it_failed if count >= MIN_CODE_FAILURES else None
        elif reason in PASSING_REASONS or reason == "bad_request":
            self._failed_in_a_row[group] += 1
            most = max(MIN_REFUSED_IN_A_ROW, REFUSED_PER_RUNNING * num_running)
            count = self._failed_in_a_row[group]
            if count >= (MAX_THROTTLED_IN_A_ROW if reason == "rate_limited" else most):
                cause = f"{count:,} units in a row failed ({reason})"
                return f"The job stopped, as {cause}: {result.error}"
        return None


def _group_of(placed: Placed) -> tuple[object, ...]:
    policies = getattr(placed.unit, "policies", ())
    return placed.cell, placed.unit.kind, *(policy.name for policy in policies)
