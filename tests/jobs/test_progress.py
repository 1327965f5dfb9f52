import io

import pytest
from rich.console import Console

from duologue.core.units import Totals
from duologue.core.usage import Usage
from duologue.jobs.running.progress import Progress, display


def result(kind, num_calls, reason=None):
    return Totals(kind, int(not reason), int(bool(reason)), {"m": Usage(num_calls)})


@pytest.fixture
def progress():
    now = [0.0]
    progress = Progress({"play": 10, "judge:j": 10}, {"play": 20, "judge:j": 1}, lambda: now[0])
    now[0] = 10.0
    progress.add_usage({"m": Usage(70, 12_000, 9_000, 345)})
    return progress


def test_time_left_is_known_before_any_unit_ends(progress):
    assert progress.line() == "0/20 units | 0 failed | 7.0 calls/s | 12,345 tokens | 0:00:20 left"


def test_a_model_that_ends_a_call_a_minute_keeps_its_rate_between_calls():
    now = 0
    progress = Progress({"play": 10}, {"play": 20}, lambda: now)
    for now in range(1, 1200):
        progress.add_usage({"m": Usage(int(now % 60 == 0))})
    assert progress.calls_per_s == pytest.approx(1 / 60, rel=0.1)


def test_short_episodes_shorten_the_estimate(progress):
    before = progress.seconds_left
    for _ in range(4):
        progress.finish(result("play", 5))
    assert progress.seconds_left < before / 2


def test_a_failed_episode_takes_its_judging_out_of_the_total(progress):
    progress.finish(result("play", 3, "truncated"))
    assert progress.line().startswith("1/19 units | 1 failed")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_bar_on_a_terminal_and_plain_lines_elsewhere(progress, is_terminal):
    stream = io.StringIO()
    console = Console(file=stream, force_terminal=is_terminal, _environ={"TERM": "xterm"})
    with display(progress, console) as tick:
        tick()
    assert "0/20 units" in stream.getvalue()
    assert ("\x1b" in stream.getvalue(), "━" in stream.getvalue()) == (is_terminal, is_terminal)
