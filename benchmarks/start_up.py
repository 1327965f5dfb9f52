"""Times a small job as a whole command, from a new Python process, on each engine."""

import json
import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.harness import mock_endpoint

NUM_EPISODES, NUM_ROUNDS = 6, 3
SCRIPT = f"""
import duologue, json, sys
run = duologue.run("mock", json.loads(sys.argv[1]))
assert run.counts["judge:judge"].ok == {NUM_EPISODES}
"""


def measure_start_up() -> dict[str, float]:
    """The median seconds, by engine. The engines take turns."""
    seconds: dict[str, list[float]] = {"inline": [], "ray": []}
    with mock_endpoint("--latency-ms", 1) as url:
        for engine in list(seconds) * NUM_ROUNDS:
            with tempfile.TemporaryDirectory() as out:
                keys = {"engine": engine, "out": out, "tasks.limit": NUM_EPISODES}
                overrides = json.dumps(keys | {"models.agent.base_url": url})
                began = time.monotonic()
                subprocess.run([sys.executable, "-c", SCRIPT, overrides], check=True)
                seconds[engine].append(time.monotonic() - began)
    return {engine: median(times) for engine, times in seconds.items()}
