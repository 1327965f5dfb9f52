"""Duologue beside a bare aiohttp client, which sends a job's requests and does nothing else."""

import asyncio
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import aiohttp

from benchmarks.endpoint_jobs import CALLS_PER_EPISODE, run_duologue
from benchmarks.harness import mock_endpoint, mock_stats
from benchmarks.rows import Row
from duologue.serving.http_client import allow_many_sockets

NUM_TASKS, REPEATS, CONCURRENCY = 450, 8, 900


def overhead() -> Iterator[Row]:
    """In the order ours, bare, bare, ours, so that a drift in the machine's speed cancels out."""

    def duologue() -> float:
        limits = {"concurrency": CONCURRENCY, "max_concurrency": CONCURRENCY}
        return run_duologue(
            NUM_TASKS, repeats=REPEATS, measure_memory=False, **limits
        ).episodes_per_s

    units = _recorded_requests()
    ours, bare = duologue(), (_bare(units) + _bare(units)) / 2
    ours = (ours + duologue()) / 2
    yield Row(
        "20-turn judged episodes a second, beside a client that only makes the same calls",
        f"{bare:.1f} for the bare client",
        f"{ours:.1f}, or {ours / bare:.1%}",
        "90%",
        ours >= 0.9 * bare,
    )


def _recorded_requests() -> list[list[dict[str, object]]]:
    """Those of each play and each judging of a real job, in their order."""
    units = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        run_duologue(NUM_TASKS, "--latency-ms", 1, "--log", log := Path(scratch, "log"))
        for line in log.read_text().splitlines():
            if "connection check" not in line:
                request = json.loads(line)
                units[request["unit"]].append(request["body"])
    assert sum(map(len, units.values())) == NUM_TASKS * CALLS_PER_EPISODE
    return list(units.values())


def _bare(units: list[list[dict[str, object]]]) -> float:
    # Encoded beforehand, so it builds no prompt and no JSON while it is timed.
    waiting = iter([[json.dumps(body).encode() for body in unit] for unit in units] * REPEATS)

    async def keep_sending(client: aiohttp.ClientSession, url: str) -> None:
        for unit in waiting:
            for body in unit:
                async with client.post(url, data=body, raise_for_status=True) as response:
                    json.loads(await response.read())

    async def send_all(url: str) -> None:
        connector, headers = aiohttp.TCPConnector(limit=0), {"Content-Type": "application/json"}
        async with aiohttp.ClientSession(connector=connector, headers=headers) as client:
            await asyncio.gather(*(keep_sending(client, url) for _ in range(CONCURRENCY)))

    allow_many_sockets()
    with mock_endpoint() as url:
        asyncio.run(send_all(f"{url}/chat/completions"))
        return NUM_TASKS * REPEATS / mock_stats(url)["span_s"]
