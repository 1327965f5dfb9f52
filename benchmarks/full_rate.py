"""The driver's CPU time when units end as fast as they would on hundreds of GPUs.

The job, its actors, its commits and its follow-ups are real. Only the calls are left out: an
episode waits as long as it would against the mock, and then hands on a transcript that its runner
has really played. No call passes through the driver, so its work is the same.
"""

import asyncio
import random
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from msgspec import structs

from benchmarks.endpoint_jobs import CALLS_PER_EPISODE, judged_episodes
from benchmarks.harness import SAMPLE_S, Footprint, footprint, mock_endpoint, running_job
from benchmarks.rows import Row
from duologue.agents.play import Play
from duologue.core.scope import Scope
from duologue.core.units import Outcome
from duologue.judging.judging import Judging

MIN_CALLS_PER_S = 50_000
CALL_S, CONCURRENCY = 0.2, 12_000
WARM_UP_UNITS, MEASURED_UNITS = 50_000, 150_000
SINGLE = ("driver", "Limiter", "gcs_server")
PRELUDE = """
from benchmarks import full_rate
from duologue.jobs.running import progress
from duologue.kinds import episodes
episodes.Play, progress.LINE_INTERVAL_S = full_rate.PlayWithoutCalls, 0
"""

_played: list[asyncio.Future[Outcome]] = []


class JudgingWithoutCalls(Judging, frozen=True):
    async def run(self, scope: Scope) -> Outcome:
        await asyncio.sleep(CALL_S)
        return Outcome()


class PlayWithoutCalls(Play, frozen=True):
    async def run(self, scope: Scope) -> Outcome:
        if scope.ledger.dry_run:
            return await Play.run(self, scope)
        if not _played:
            _played.append(asyncio.ensure_future(Play.run(self, scope)))
        await asyncio.sleep(CALL_S * (CALLS_PER_EPISODE - 1) * random.uniform(0.5, 1.5))
        judge, _, episode, seed = structs.astuple((await _played[0]).follow_ups[0])  # type: ignore[arg-type]
        return Outcome(follow_ups=[JudgingWithoutCalls(judge, self.id, episode, seed)])


def full_rate() -> Iterator[Row]:
    (few_rate, few), (many_rate, many) = _measure(2), _measure(8)
    yield Row(
        "Units without their calls: the calls a second that they stand for",
        f"{few_rate:,.0f} with 2 runners",
        f"{many_rate:,.0f} with 8",
    )
    for kind in SINGLE:
        yield Row(
            f"Units without their calls: ms of CPU in {kind} for each such call",
            f"{few[kind]:.4f} with 2 runners",
            f"{many[kind]:.4f} with 8",
            f"{1000 / MIN_CALLS_PER_S}",
            max(few[kind], many[kind]) <= 1000 / MIN_CALLS_PER_S,
        )


def _measure(num_runners: int) -> tuple[float, dict[str, float]]:
    """The calls a second, and the ms of CPU a call by kind of process, with nothing subtracted."""

    def sample_at(target: int) -> tuple[float, float, Footprint]:
        """Just after a progress line, which counts an episode and its judging as two units."""
        num_lines = 0
        while job.poll() is None:
            counts = re.findall(r"^([\d,]+)/[\d,]+ units", log.read_text(), re.M)
            done = int(counts[-1].replace(",", "")) if counts else 0
            if done >= target and 0 < num_lines < len(counts):
                return done / 2 * CALLS_PER_EPISODE, time.monotonic(), footprint(job)
            num_lines = len(counts)
            time.sleep(SAMPLE_S / 5)
        raise SystemExit(f"The job ended early:\n{log.read_text()}")

    with mock_endpoint("--latency-ms", 1) as url, tempfile.TemporaryDirectory() as scratch:
        keys = {"repeats": 1000, "concurrency": CONCURRENCY, "cluster": {"runners": num_runners}}
        config = judged_episodes(url, f"{scratch}/run", 450, 2 * CONCURRENCY, **keys)
        log = Path(scratch, "job.log")
        job: psutil.Popen
        with running_job(config, Path(scratch), PRELUDE) as job:
            first, began, before = sample_at(WARM_UP_UNITS)
            last, ended, after = sample_at(WARM_UP_UNITS + MEASURED_UNITS)
    used = {}
    for kind in SINGLE:
        pids = [job.pid] if kind == "driver" else [p for p, n in after.names.items() if kind in n]
        used[kind] = 1000 * sum(after.cpu_s[p] - before.cpu_s[p] for p in pids) / (last - first)
    return (last - first) / (ended - began), used
