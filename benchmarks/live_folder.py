"""The files in a run folder during a job that commits as often as one does in a day."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.endpoint_jobs import judged_episodes
from benchmarks.harness import mock_endpoint, mock_stats, running_job
from benchmarks.rows import Row
from duologue.jobs.running.committer import COMMIT_INTERVAL_S
from duologue.store.folder import Folder
from duologue.store.live_compaction import NUMBER_STEP
from duologue.store.parts import part_numbers

COMMITS_PER_DAY = int(24 * 3600 / COMMIT_INTERVAL_S)
MAX_FILES, MAX_SECONDS = 2000, 10
SAMPLE_S = 0.2
# More than a preflight check sends.
NUM_FIRST_CALLS = 10
SHORT_INTERVALS = """
from duologue.actors import sizes
from duologue.jobs.running import committer
committer.COMMIT_INTERVAL_S, sizes.MAX_REPORT_INTERVAL_S = 0, 0.002
"""


def live_folder() -> Iterator[Row]:
    mock = mock_endpoint("--latency-ms", 20, "--max-seconds", 4 * 3600)
    with mock as url, tempfile.TemporaryDirectory() as scratch:
        keys = {"engine": "inline", "repeats": 10_000, "max_turns": 2, "concurrency": 8}
        config, most = judged_episodes(url, out := f"{scratch}/run", 450, None, **keys), 0
        with running_job(config, Path(scratch), SHORT_INTERVALS) as job:
            while _num_commits(out) < COMMITS_PER_DAY and job.poll() is None:
                most = max(most, sum(len(files) for _, _, files in os.walk(out)))
                time.sleep(SAMPLE_S)
            job.kill()
            job.wait()
        measure = f"Most files in a live folder, over {_num_commits(out):,} commits"
        yield Row(measure, "", f"{most:,}", f"{MAX_FILES:,}", most <= MAX_FILES)

        began = time.monotonic()
        subprocess.check_output([sys.executable, "-m", "duologue", "status", out])
        yield _timed("`status` of that folder after `kill -9`", time.monotonic() - began)

        began, target = time.monotonic(), mock_stats(url)["requests"] + NUM_FIRST_CALLS
        with running_job(config, Path(scratch)) as job:
            while mock_stats(url)["requests"] < target and job.poll() is None:
                time.sleep(SAMPLE_S)
            seconds = time.monotonic() - began
        yield _timed("Its resume, up to the first calls", seconds)


def _num_commits(out: str) -> int:
    return max(part_numbers(Folder(out), "units"), default=0) // NUMBER_STEP


def _timed(measure: str, seconds: float) -> Row:
    return Row(measure, "", f"{seconds:.1f} s", f"{MAX_SECONDS} s", seconds <= MAX_SECONDS)
