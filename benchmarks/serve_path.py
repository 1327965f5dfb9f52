"""A whole job through three scripted replicas under Ray Serve, with vLLM's options and client."""

import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil

import duologue
from benchmarks.endpoint_jobs import distinct_tasks
from benchmarks.harness import SAMPLE_S, Footprint, footprint
from duologue.cluster.connection import Cluster

NUM_REPLICAS = 3
LATENCY_S = 0.2
# Parts of the titles of processes, which Ray changes with each method that an actor runs.
KINDS = ["AgentActor", "JudgeActor", "Runner", "Limiter", "Writer", "Replica"]
KINDS += ["ServeController", "gcs_server", "raylet", "DashboardAgent", "RuntimeEnvAgent"]


class ServeFigures(NamedTuple):
    share_on_one_replica: float
    replica_shares: list[float]
    # Milliseconds of CPU for one call, by kind of process, from the first call to the last.
    cpu_ms: dict[str, float]


def measure_serve_path(num_episodes: int = 450) -> ServeFigures:
    cluster = Cluster("local")
    with cluster.settings(), cluster.connected(), tempfile.TemporaryDirectory() as out:
        from benchmarks.scripted_replica import scripted_vllm

        with scripted_vllm(LATENCY_S) as model, _CpuWhileWorking(out) as cpu_s:
            config = {
                "out": out,
                "tasks": distinct_tasks(num_episodes),
                "models": {"m": model | {"replicas": NUM_REPLICAS}},
                "judge": {"model": "m"},
            }
            calls = duologue.run(config).calls
    turns = calls.filter(role="agent")
    per_replica = turns.group_by("unit_id", "served_model").len()
    on_main_replica = per_replica.group_by("unit_id").agg(pl.col("len").max())["len"].sum()
    shares = calls["served_model"].value_counts(normalize=True)["proportion"]
    return ServeFigures(
        float(on_main_replica) / turns.height,
        sorted(shares),
        {kind: 1000 * seconds / calls.height for kind, seconds in cpu_s.items()},
    )


class _CpuWhileWorking:
    """Adds up CPU time by kind of process while the run's journal exists: not that of starting."""

    def __init__(self, out: str) -> None:
        self._journal = Path(out, "journal")
        self._cpu_s: dict[str, float] = defaultdict(float)
        self._is_over = threading.Event()
        self._sampler = threading.Thread(target=self._sample)

    def __enter__(self) -> dict[str, float]:
        self._sampler.start()
        return self._cpu_s

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._sampler.join()

    def _sample(self) -> None:
        me = psutil.Process()
        before = self._footprint(me)
        while not self._is_over.wait(SAMPLE_S):
            now = self._footprint(me)
            for pid, name in now.names.items() if self._journal.exists() else ():
                kind = next((kind for kind in KINDS if kind in name), "other")
                used = now.cpu_s[pid] - before.cpu_s.get(pid, now.cpu_s[pid])
                self._cpu_s["driver" if pid == me.pid else kind] += used
            before = now

    def _footprint(self, me: psutil.Process) -> Footprint:
        """Without this thread's own CPU time, which would count as the driver's."""
        found = footprint(me)
        found.cpu_s[me.pid] -= time.thread_time()
        return found
