"""Times `duologue report` on a million synthetic episodes: python -m benchmarks.large_report

The folder was just written, and so is cached. It has no raw replies or steps.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks.synthetic_run import write_synthetic_run

# Each is 16,200 episodes.
REPEATS = 62


class MeasuredReport(NamedTuple):
    num_episodes: int
    seconds: float
    peak_bytes: int
    folder_bytes: int
    report_bytes: int


def measure_report(repeats: int = REPEATS) -> MeasuredReport:
    """The whole command, from its start-up. The run folder has just been written, so is cached."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "synthetic")
        # A child's peak starts from its parent's, so this process must not do the writing.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            num_episodes = pool.submit(write_synthetic_run, run, repeats).result()
        folder_bytes = sum(part.stat().st_size for part in run.rglob("*.parquet"))
        command = [sys.executable, "-m", "duologue", "report", str(run)]
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        started = time.perf_counter()
        child = os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet)
        _, status, used = os.wait4(child, 0)
        seconds = time.perf_counter() - started
        if status:
            raise SystemExit("The report failed.")
        peak_bytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        report_bytes = (run / "report.html").stat().st_size
        return MeasuredReport(num_episodes, seconds, peak_bytes, folder_bytes, report_bytes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=REPEATS, help="16,200 episodes each")
    print(measure_report(parser.parse_args().repeats))
