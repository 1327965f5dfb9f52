"""When failed units stop a job."""

import pytest

from duologue.core.units import Result
from duologue.jobs.running.cell import Placed
from duologue.jobs.running.stopping import StopRule
from tests.helpers.support import make_play

PLACED = Placed(0, make_play())


def first_stop(reasons, earlier_errors=()):
    """With 12 units in flight. Gives the number of results that it takes."""
    rule = StopRule()
    for _ in range(12):
        rule.note_start(PLACED)
    for number, reason in enumerate(reasons, start=1):
        result = Result("unit", "play", reason, "Words", {}, b"", (), earlier_errors)
        if not reason:
            rule.note_success(PLACED)
        elif rule.why_to_stop(PLACED, result, 12):
            return number
        rule.note_start(PLACED)
    return None


@pytest.mark.parametrize(
    ("reason", "count"),
    [("bad_key", 1), ("rate_limited", 10), ("plugin_error", 12), ("server_error", 200)],
)
def test_units_that_all_fail_alike_stop_the_job(reason, count):
    assert first_stop([reason] * 1000) == count


@pytest.mark.parametrize("reason", ["rate_limited", "plugin_crash", "bad_request"])
def test_scattered_failures_and_known_ones_do_not(reason):
    assert first_stop([reason, None, None] * 1000) is None
    assert first_stop([reason] * 1000, earlier_errors=["It failed before."]) is None
