"""Compares what `duologue check` projects with the job that it stands for, against one mock."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import duologue
from benchmarks.harness import mock_endpoint


class Compared(NamedTuple):
    projected: dict[str, Any]
    check_s: float
    job_s: float
    job_tokens: int


def measure_check() -> Compared:
    """The 450 official tasks played ten times, against a mock with 64 slots."""
    with mock_endpoint("--slots", 64) as url, tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        job = ["mock", f"models.agent.base_url={url}", f"out={out}", "repeats=10", official_tasks()]
        printed, check_s = _timed("check", *job, "--json")
        _, job_s = _timed("run", *job)
        calls = duologue.open_run(out).calls
        tokens = (calls["prompt_tokens"] + calls["completion_tokens"]).sum()
        return Compared(json.loads(printed), check_s, job_s, int(tokens))


def official_tasks() -> str:
    data = os.environ.get("DUOLOGUE_SOTOPIA_DATA")
    return f"tasks.source={Path(data, 'export') if data else 'sotopia'}"


def _timed(*arguments: str) -> tuple[str, float]:
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "duologue", *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"duologue {arguments[0]} failed:\n{done.stderr}")
    return done.stdout, time.monotonic() - began
