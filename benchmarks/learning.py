"""Runs the preset casino/learn, in which SmolLM2-135M is tuned on its own play, on the CPU.

It is tuned on its 48 best seats of 384 negotiations, and the control on 48 seats of the same
scenarios, chosen at random. Each model then plays both seats of 30 held-out tasks. The temperature
and `min_score` were chosen after a look at play on the training tasks, and before any on the held-
out ones.
"""

import tempfile
import time
from collections.abc import Iterator

import duologue
from benchmarks.rows import Row


def learning() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        began, cpu = time.perf_counter(), ["models.smol.device=cpu", "train.device=cpu"]
        run = duologue.run("casino/learn", [f"out={scratch}/learn", *cpu])
        yield Row(
            "Minutes to play, tune and evaluate", "", f"{(time.perf_counter() - began) / 60:.0f}"
        )
        yield from gains(run)


def gains(run: duologue.Run) -> Iterator[Row]:
    for policy, baseline in (("tuned", "base"), ("control", "base"), ("tuned", "control")):
        found = duologue.compare(run, baseline=baseline, dimension="points")["differences"]
        one = found.filter(policy=policy, dimension="points").row(0, named=True)
        figure = f"{one['difference']:+.2f}, from {one['low']:+.2f} to {one['high']:+.2f}"
        target = (
            ("Interval above 0", one["low"] > 0) if (policy, baseline) == ("tuned", "base") else ()
        )
        yield Row(f"Held-out points of {policy}, over {baseline}", "", figure, *target)
