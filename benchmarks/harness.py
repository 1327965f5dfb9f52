"""Starts the mock endpoint and whole jobs as processes, and measures them from outside."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch
from urllib.request import urlopen

import psutil

ROOT = Path(__file__).parents[1]
SAMPLE_S = 0.5
FIRST_RELEASE = "bfcb364"
# A child's peak memory starts from its parent's, so a small process starts the command.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


@contextmanager
def mock_endpoint(*options: object) -> Iterator[str]:
    """Gives the base URL of a fresh mock."""
    command = [sys.executable, "-m", "benchmarks.mock_endpoint", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def mock_stats(url: str) -> dict[str, Any]:
    with urlopen(url.removesuffix("/v1") + "/stats") as response:
        return json.load(response)


class Footprint(NamedTuple):
    """Of a process and all its descendants. Shared pages count once for each, as RSS does."""

    rss_bytes: int
    cpu_s: dict[int, float]
    names: dict[int, str]


def footprint(root: psutil.Process) -> Footprint:
    rss, cpu_s, names = 0, {}, {}
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error, IndexError), process.oneshot():
                rss += process.memory_info().rss
                cpu_s[process.pid] = sum(process.cpu_times()[:2])
                names[process.pid] = process.cmdline()[0]
    return Footprint(rss, cpu_s, names)


@contextmanager
def first_release() -> Iterator[None]:
    """Within it, the jobs that are measured run the code of the first release."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
        subprocess.run(["tar", "--extract"], input=archive, cwd=folder, check=True)
        with patch.dict(os.environ, PYTHONPATH=folder):
            yield


@contextmanager
def running_job(config: dict[str, Any], scratch: Path, prelude: str = "") -> Iterator[psutil.Popen]:
    """A job in a process of its own, which runs the code in `prelude` first.

    A job that is still running at the end gets Ctrl-C.
    """
    path, log = scratch / "job.json", scratch / "job.log"
    path.write_text(json.dumps(config))
    code = f"import duologue, sys\n{prelude}\nduologue.run(sys.argv[1])"
    command = [sys.executable, "-P", "-c", code, str(path)]
    with log.open("w") as output, psutil.Popen(command, stdout=output, stderr=output) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                job.send_signal(signal.SIGINT)
            elif job.returncode > 0:
                raise SystemExit(f"The job failed:\n{log.read_text()}")


def peak_memory_of_job(config: dict[str, Any], scratch: Path) -> int:
    """Run `duologue run` to its end. Gives the peak of all its processes' memory, Ray's too."""
    peak = 0
    with running_job(config, scratch) as job:
        while job.poll() is None:
            peak = max(peak, footprint(job).rss_bytes)
            time.sleep(SAMPLE_S)
    return peak


class Used(NamedTuple):
    """What a command used. `peak_bytes` is the resident memory of its largest process."""

    cpu_s: float
    peak_bytes: int


def measure_python(*arguments: object, status: int = 0) -> Used:
    """Runs a new Python process, which must exit with `status`."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-P", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    exited_with, cpu_s, peak = map(float, done.stdout.split())
    if exited_with != status:
        raise SystemExit(f"The command exited with {exited_with:.0f}:\n{done.stderr}")
    return Used(cpu_s, int(peak) * (1 if sys.platform == "darwin" else 1024))
