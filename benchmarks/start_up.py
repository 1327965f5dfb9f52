"""Times a small job as a whole command, from a new Python process, on each engine."""

import json
import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.harness import ROOT, mock_endpoint

NUM_EPISODES, NUM_ROUNDS = 6, 3
WITH_CLASS = {
    "policies.plain.agent": "examples.impatient:Impatient",
    "policies.plain.agent_options": {"after": 20},
}
SCRIPT = f"""
import duologue, json, sys
run = duologue.run("mock", json.loads(sys.argv[1]))
assert run.counts["judge:judge"].ok == {NUM_EPISODES}
"""


def measure_start_up(*, has_class: bool) -> dict[str, float]:
    """The median seconds, by engine. With a user's class, Ray starts more actors."""
    seconds: dict[str, list[float]] = {"inline": [], "ray": []}
    with mock_endpoint("--latency-ms", 1) as url:
        for engine in list(seconds) * NUM_ROUNDS:
            with tempfile.TemporaryDirectory() as out:
                keys = {"engine": engine, "out": out, "tasks.limit": NUM_EPISODES}
                keys |= WITH_CLASS if has_class else {}
                overrides = json.dumps(keys | {"models.agent.base_url": url})
                began = time.monotonic()
                subprocess.run([sys.executable, "-c", SCRIPT, overrides], cwd=ROOT, check=True)
                seconds[engine].append(time.monotonic() - began)
    return {engine: median(times) for engine, times in seconds.items()}
