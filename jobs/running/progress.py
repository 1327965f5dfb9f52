"""How far a job has got, and its display: a live bar on a terminal, plain lines elsewhere."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from duologue.agents.play import Play
from duologue.core.units import Totals
from duologue.core.usage import Usage

# The rate is over this time, or over as much longer as it takes a slow model to end these calls.
RATE_WINDOW_S, RATE_WINDOW_CALLS = 30, 10
LINE_INTERVAL_S = 10


class Progress:
    """Counts the units of this job alone: those finished by earlier jobs are not in `total`."""

    def __init__(
        self,
        todo: Mapping[str, int],
        max_calls: Mapping[str, int],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ok = self.failed = self.calls = self.tokens = 0
        self._unfinished = dict(todo)
        self._max_calls = max_calls
        self._num_finished: Counter[str] = Counter()
        self._calls_of_finished: Counter[str] = Counter()
        self._clock = clock
        self._samples = deque([(clock(), 0)])

    @property
    def total(self) -> int:
        return self.ok + self.failed + sum(self._unfinished.values())

    def finish(self, totals: Totals) -> None:
        self.ok += totals.num_ok
        self.failed += totals.num_failed
        self._num_finished[totals.kind] += totals.num_units
        self._calls_of_finished[totals.kind] += sum(used.calls for used in totals.usage.values())
        self.skip([totals.kind], totals.num_ok)
        # An episode that failed is not judged.
        self.skip(
            self._unfinished if totals.kind == Play.kind else [totals.kind], totals.num_failed
        )

    def skip(self, kinds: Iterable[str], count: int) -> None:
        """Takes this many units of each kind out of the plan."""
        for kind in kinds:
            self._unfinished[kind] = max(0, self._unfinished[kind] - count)

    def add_usage(self, usage: Mapping[str, Usage]) -> None:
        self.calls += sum(used.calls for used in usage.values())
        self.tokens += sum(used.tokens for used in usage.values())
        now = self._clock()
        self._samples.append((now, self.calls))
        while len(self._samples) > 2:
            at, calls = self._samples[1]
            if now - at <= RATE_WINDOW_S or self.calls - calls < RATE_WINDOW_CALLS:
                break
            self._samples.popleft()

    @property
    def calls_per_s(self) -> float:
        began, calls = self._samples[0]
        return (self.calls - calls) / max(self._clock() - began, 1e-9)

    @property
    def calls_left(self) -> float:
        """Estimated in calls, since the units in flight may all be nearly done."""
        expected = sum(
            count
            * (self._calls_of_finished[kind] + self._max_calls[kind])
            / (self._num_finished[kind] + 1)
            for kind, count in self._unfinished.items()
        )
        made_by_unfinished = max(0, self.calls - self._calls_of_finished.total())
        return max(expected - made_by_unfinished, sum(self._unfinished.values()))

    @property
    def seconds_left(self) -> float | None:
        rate = self.calls_per_s
        return self.calls_left / rate if rate else None

    def line(self) -> str:
        left = self.seconds_left
        return " | ".join(
            [
                f"{self.ok + self.failed:,}/{self.total:,} units",
                f"{self.failed:,} failed",
                f"{self.calls_per_s:,.{2 if self.calls_per_s < 1 else 1}f} calls/s",
                f"{self.tokens:,} tokens",
                f"{'?' if left is None else timedelta(seconds=round(left))} left",
            ]
        )


@contextmanager
def display(progress: Progress, console: Console) -> Iterator[Callable[[], None]]:
    """Gives the function to call whenever `progress` may have changed."""
    if console.is_terminal and not console.is_dumb_terminal:

        def bar() -> Group:
            filled = ProgressBar(progress.calls + progress.calls_left, progress.calls, width=72)
            return Group(filled, Text(""), Text(progress.line()))

        with Live(console=console, auto_refresh=False, get_renderable=bar) as live:
            yield live.refresh
        return

    last_line = time.monotonic()

    def print_line() -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= LINE_INTERVAL_S:
            last_line = time.monotonic()
            console.print(Text(progress.line()), soft_wrap=True)

    yield print_line
    console.print(Text(progress.line()), soft_wrap=True)
