"""Runs a CPU build of vLLM by the path that it takes on a GPU cluster, in its own environment."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import ROOT

ONE_LOGICAL_GPU = {
    "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


class Throughput(NamedTuple):
    """`seconds` run from the first request to the last reply."""

    num_requests: int
    completion_tokens: int
    seconds: float

    @property
    def tokens_per_s(self) -> float:
        return self.completion_tokens / self.seconds


def measure_vllm() -> tuple[Throughput, Throughput]:
    """What a bare client gets from an engine, and what a job gets from the same engine."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [f"{ROOT}/.venv-vllm/bin/python", "-m", "benchmarks.bare_client", scratch]
        subprocess.run(command, cwd=ROOT, env=os.environ | ONE_LOGICAL_GPU, check=True)
        bare, job = json.loads(Path(scratch, "throughput.json").read_text())
    return Throughput(*bare), Throughput(*job)
