"""The CPU time that each kind of process spends on a call, on a local cluster of three nodes.

It reads each process's CPU time over a span of calls, after a warm-up. It then suspends the mock
and reads what the processes use without any call, since at this machine's low rate that idle use is
much of the total. `full_rate` measures the driver at a high rate, with nothing subtracted.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.endpoint_jobs import CALLS_PER_EPISODE, judged_episodes
from benchmarks.harness import (
    ROOT,
    SAMPLE_S,
    Footprint,
    footprint,
    mock_endpoint,
    mock_stats,
    running_job,
)
from benchmarks.local_nodes import local_nodes
from benchmarks.rows import Row
from duologue.actors.sizes import RUNNERS_PER_WRITER, UNITS_PER_RUNNER

FEW_RUNNERS, MANY_RUNNERS = 2, 8
# Episodes that start together end together, so the measured span holds whole rounds of them.
ROUND = MANY_RUNNERS * UNITS_PER_RUNNER * CALLS_PER_EPISODE
WARM_UP_CALLS, MEASURED_CALLS = ROUND // 2, ROUND
SETTLE_S, IDLE_S = 3, 12
MIN_CALLS_PER_S = 50_000
# The kinds of which a job has only one, however many runners it has.
SINGLE = ("driver", "Limiter", "gcs_server")
KINDS = (*SINGLE, "Writer", "Runner", "raylet")


class Cost(NamedTuple):
    """By kind of process: its CPU time a call, and the share of a core that it uses when idle."""

    calls_per_s: float
    ms_per_call: dict[str, float]
    idle_share: dict[str, float]

    def added_ms(self, kind: str) -> float:
        """What a call adds to the work that timers and Ray's own threads do at any rate."""
        return self.ms_per_call[kind] - 1000 * self.idle_share[kind] / self.calls_per_s

    def ceiling(self, kind: str) -> float:
        added_ms = self.added_ms(kind)
        return 1000 * (1 - self.idle_share[kind]) / added_ms if added_ms > 0 else math.inf

    @property
    def single_share(self) -> float:
        return sum(self.ms_per_call.get(one, 0) for one in SINGLE) / sum(self.ms_per_call.values())


def scale() -> Iterator[Row]:
    for storage, keys in (("Shared folder", {}), ("Through a writer", {"writers": 1})):
        both = few, many = [_measure({"runners": n, **keys}) for n in (FEW_RUNNERS, MANY_RUNNERS)]

        def row(measure: str, texts: Iterable[str], *verdict: Any, storage: str = storage) -> Row:
            first, second = texts
            runners = f"{first} with {FEW_RUNNERS} runners", f"{second} with {MANY_RUNNERS}"
            return Row(f"{storage}: {measure}", *runners, *verdict)

        yield row("calls a second", (f"{one.calls_per_s:,.0f}" for one in both))
        for kind in filter(few.ms_per_call.__contains__, (*KINDS, "other")):
            yield row(
                f"ms of CPU a call in {kind} (and over idle)",
                (f"{one.ms_per_call[kind]:.4f} ({one.added_ms(kind):z.4f})" for one in both),
            )
        if "Writer" in few.ms_per_call:
            yield row(
                f"calls a second that would fill the writer of {RUNNERS_PER_WRITER} runners",
                (f"{one.ceiling('Writer'):,.0f}" for one in both),
            )
        ceilings = [min(map(one.ceiling, one.ms_per_call.keys() & SINGLE)) for one in both]
        yield row(
            "calls a second that would fill a single process",
            (f"{ceiling:,.0f}" for ceiling in ceilings),
            f"{MIN_CALLS_PER_S:,}",
            min(ceilings) >= MIN_CALLS_PER_S,
        )
        yield row(
            "the single processes' share of all CPU time",
            (f"{one.single_share:.1%}" for one in both),
            "no more",
            many.single_share <= few.single_share,
        )


def _measure(cluster: dict[str, int]) -> Cost:
    """In a process of its own, since Ray reads its settings when it is imported."""
    command = [sys.executable, "-m", "benchmarks.scale", json.dumps(cluster)]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    return Cost(*json.loads(printed.splitlines()[-1]))


def _cost(cluster: dict[str, Any]) -> Cost:
    concurrency, me = cluster["runners"] * UNITS_PER_RUNNER, psutil.Process()

    def sample_at(target: int) -> tuple[int, float, Footprint]:
        while (calls := mock_stats(url)["requests"]) < target and job.poll() is None:
            time.sleep(SAMPLE_S)
        return calls, time.monotonic(), footprint(me)

    def cpu_s(before: Footprint, after: Footprint, per: float) -> dict[str, float]:
        used: dict[str, float] = defaultdict(float)
        for pid in after.cpu_s.keys() - {mock.pid, me.pid}:
            named = re.search("|".join(KINDS), Path(after.names[pid]).name)
            kind = "driver" if pid == job.pid else named[0] if named else "other"
            used[kind] += (after.cpu_s[pid] - before.cpu_s.get(pid, 0)) / per
        return used

    with mock_endpoint() as url, tempfile.TemporaryDirectory() as scratch:
        (mock,) = me.children()
        with local_nodes(8, 8) as nodes:
            keys = {"repeats": 1000, "cluster": cluster | {"address": nodes.address}}
            config = judged_episodes(
                url, f"{scratch}/run", 450, 2 * concurrency, concurrency=concurrency, **keys
            )
            with running_job(config, Path(scratch)) as job:
                first, began, before = sample_at(WARM_UP_CALLS)
                last, ended, after = sample_at(WARM_UP_CALLS + MEASURED_CALLS)
                # With the mock suspended, the job is as full as ever, and no call ends.
                mock.suspend()
                time.sleep(SETTLE_S)
                paused = footprint(me)
                time.sleep(IDLE_S)
                idle = cpu_s(paused, footprint(me), IDLE_S)
                mock.resume()
    return Cost((last - first) / (ended - began), cpu_s(before, after, (last - first) / 1000), idle)


if __name__ == "__main__":
    print(json.dumps(_cost(json.loads(sys.argv[1]))))
