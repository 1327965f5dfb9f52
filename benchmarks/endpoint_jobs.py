"""Duologue, the `sotopia` package and Inspect AI, each playing 20-turn judged episodes.

Times are taken on the mock's side, from the first request to the last reply. Duologue runs as a
whole job with its journal, judge and Parquet on, and counts only if every call and score was
stored.

The mock's prefix cache credits the leading 64-character blocks that an earlier prompt had, and
never evicts. Memory is the sum of the resident memory of the driver, Ray and all actors, sampled
twice a second. Shared pages count once for each process.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

import duologue
from benchmarks.harness import ROOT, mock_endpoint, mock_stats, peak_memory_of_job, running_job

CALLS_PER_EPISODE = 21
PEER_PYTHON, INSPECT_PYTHON = ROOT / ".venv-peer/bin/python", ROOT / ".venv-inspect/bin/python"


class Measured(NamedTuple):
    num_episodes: int
    mock: dict[str, Any]
    peak_bytes: int = 0
    # The characters of each seat's last prompt: what a perfect cache would have to read.
    last_prompt_chars: int = 0

    @property
    def episodes_per_s(self) -> float:
        return self.num_episodes / self.mock["span_s"]

    def cached_share(self, model: str) -> float:
        return self.mock[f"cached_chars:{model}"] / self.mock[f"prompt_chars:{model}"]


def distinct_tasks(count: int) -> dict[str, Any]:
    """The official tasks if they are here and enough, or else pairs drawn for the bundled set."""
    if (data := os.environ.get("DUOLOGUE_SOTOPIA_DATA")) and count <= 450:
        return {"source": str(Path(data, "export").absolute()), "limit": count}
    return {"sample": -(-count // 24), "sampler": "uniform", "limit": count}


def judged_episodes(
    url: str, out: str, num_tasks: int, max_concurrency: int | None, **keys: object
) -> dict[str, Any]:
    endpoint = {"backend": "openai", "base_url": url, "max_concurrency": max_concurrency}
    return {
        "out": out,
        "tasks": distinct_tasks(num_tasks),
        "models": {name: endpoint | {"model": name} for name in ("agent", "judge")},
        "policies": {"plain": {"model": "agent"}},
        "judge": {"model": "judge"},
        **keys,
    }


def run_duologue(
    num_tasks: int,
    *mock_options: object,
    repeats: int = 1,
    concurrency: int = 1000,
    max_concurrency: int | None = None,
    measure_memory: bool = True,
) -> Measured:
    """Sampling the memory takes CPU time from the job."""
    num_episodes = num_tasks * repeats
    with mock_endpoint(*mock_options) as url, tempfile.TemporaryDirectory() as scratch:
        sizes = {"repeats": repeats, "concurrency": concurrency}
        config = judged_episodes(url, f"{scratch}/run", num_tasks, max_concurrency, **sizes)
        peak = 0
        if measure_memory:
            peak = peak_memory_of_job(config, Path(scratch))
        else:
            with running_job(config, Path(scratch)) as job:
                job.wait()
        run = duologue.open_run(f"{scratch}/run")
        calls = run.scan("calls").select("place", "prompt_tokens").collect()
        if (calls.height, run.scores.height) != (
            num_episodes * CALLS_PER_EPISODE,
            num_episodes * 14,
        ):
            raise SystemExit("The job did not store every call and score.")
        last_prompts = calls.filter(pl.col("place").str.contains("^1[89]/"))
        # The mock counts four characters to a token.
        return Measured(num_episodes, mock_stats(url), peak, 4 * sum(last_prompts["prompt_tokens"]))


def run_sweep() -> Measured:
    """The `mock-sweep` preset: 36 pairings of 450 tasks."""
    with mock_endpoint() as url, tempfile.TemporaryDirectory() as scratch:
        agent = {"backend": "openai", "model": "agent", "base_url": url, "max_concurrency": 500}
        config = {
            "extends": "mock-sweep",
            "out": f"{scratch}/run",
            "tasks": {"source": "bundled"} | distinct_tasks(450),
            "models": {"agent": agent},
        }
        peak = peak_memory_of_job(config, Path(scratch))
        run = duologue.open_run(f"{scratch}/run")
        return Measured(run.counts["judge:judge"].ok, mock_stats(url), peak)


def run_inspect(num_episodes: int, num_connections: int) -> Measured:
    with mock_endpoint() as url:
        script = ROOT / "benchmarks/peer_inspect.py"
        command = [INSPECT_PYTHON, "-P", script, url, num_episodes, num_connections]
        printed = subprocess.check_output(list(map(str, command)), text=True)
        if json.loads(printed.splitlines()[-1]) != num_episodes:
            raise SystemExit(f"Inspect did not score every episode: {printed}")
        return Measured(num_episodes, mock_stats(url))


def run_peer(num_episodes: int, batch: int, *mock_options: object) -> Measured:
    with mock_endpoint(*mock_options) as url:
        options = ["--base-url", url, "--episodes", str(num_episodes), "--batch", str(batch)]
        command = [str(PEER_PYTHON), str(ROOT / "benchmarks/peer_sotopia.py"), *options]
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            raise SystemExit(f"The peer failed:\n{finished.stdout}{finished.stderr}")
        result = json.loads(finished.stdout.splitlines()[-1])
        if result["calls"] != num_episodes * CALLS_PER_EPISODE:
            raise SystemExit(f"The peer did not play whole episodes: {result}")
        return Measured(num_episodes, mock_stats(url))
