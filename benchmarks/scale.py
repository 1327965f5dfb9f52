"""The CPU time that each kind of process spends on a call, on a local cluster of three nodes."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks.endpoint_jobs import CALLS_PER_EPISODE, judged_episodes
from benchmarks.harness import ROOT, SAMPLE_S, footprint, mock_endpoint, mock_stats, running_job
from benchmarks.local_nodes import local_nodes
from benchmarks.rows import Row

FEW_RUNNERS, MANY_RUNNERS = 2, 8
UNITS_PER_RUNNER = 250
# Episodes that start together end together, so both spans hold whole rounds of them.
ROUND = MANY_RUNNERS * UNITS_PER_RUNNER * CALLS_PER_EPISODE
WARM_UP_CALLS, MEASURED_CALLS = ROUND // 2, 2 * ROUND
MIN_CALLS_PER_S = 50_000
# The kinds of which a job has only one. A job of up to 32 runners has at most one writer.
SINGLE = ("driver", "Limiter", "Writer", "gcs_server")
KINDS = (*SINGLE, "Runner", "raylet")


def scale() -> Iterator[Row]:
    for storage, keys in (("shared folder", {}), ("through a writer", {"writers": 1})):
        few, many = (_measure({"runners": n, **keys}) for n in (FEW_RUNNERS, MANY_RUNNERS))
        for kind in (*KINDS, "other"):
            if kind in few:
                yield Row(
                    f"{storage}: ms of CPU a call in {kind}",
                    f"{few[kind]:.4f} with {FEW_RUNNERS} runners",
                    f"{many[kind]:.4f} with {MANY_RUNNERS}",
                )
        ceiling = 1000 / max(ms.get(kind, 0) for ms in (few, many) for kind in SINGLE)
        yield Row(
            f"{storage}: calls a second that would fill the busiest single process",
            "",
            f"{ceiling:,.0f}",
            f"{MIN_CALLS_PER_S:,}",
            ceiling >= MIN_CALLS_PER_S,
        )
        before, after = (sum(ms.get(one, 0) for one in SINGLE) / ms.total() for ms in (few, many))
        yield Row(
            f"{storage}: the single processes' share of all CPU time",
            f"{before:.1%} with {FEW_RUNNERS} runners",
            f"{after:.1%} with {MANY_RUNNERS}",
            "no more",
            after <= before,
        )


def _measure(cluster: dict[str, int]) -> Counter[str]:
    """In a process of its own, since Ray reads its settings when it is imported."""
    command = [sys.executable, "-m", "benchmarks.scale", json.dumps(cluster)]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    return Counter(json.loads(printed.splitlines()[-1]))


def _cpu_ms_per_call(cluster: dict[str, Any]) -> dict[str, float]:
    concurrency = cluster["runners"] * UNITS_PER_RUNNER
    with mock_endpoint() as url, tempfile.TemporaryDirectory() as scratch:
        (mock,) = psutil.Process().children()
        with local_nodes(8, 8) as nodes:
            keys = {"repeats": 1000, "cluster": cluster | {"address": nodes.address}}
            config = judged_episodes(
                url, f"{scratch}/run", 450, 2 * concurrency, concurrency=concurrency, **keys
            )
            with running_job(config, Path(scratch)) as job:
                samples = []
                for target in (WARM_UP_CALLS, WARM_UP_CALLS + MEASURED_CALLS):
                    while (calls := mock_stats(url)["requests"]) < target and job.poll() is None:
                        time.sleep(SAMPLE_S)
                    samples.append((calls, footprint(psutil.Process())))
    (first, before), (last, after) = samples
    cpu_ms: dict[str, float] = defaultdict(float)
    for pid in after.cpu_s.keys() - {mock.pid, psutil.Process().pid}:
        named = re.search("|".join(KINDS), Path(after.names[pid]).name)
        kind = "driver" if pid == job.pid else named[0] if named else "other"
        cpu_ms[kind] += 1000 * (after.cpu_s[pid] - before.cpu_s.get(pid, 0)) / (last - first)
    return cpu_ms


if __name__ == "__main__":
    print(json.dumps(_cpu_ms_per_call(json.loads(sys.argv[1]))))
