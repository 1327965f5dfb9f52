"""The CPU time of planning a grid of 200 run folders, beside that of planning one folder."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import measure_python, mock_endpoint
from benchmarks.rows import Row

# The most that 200 folders may take, over one. `run` also writes some 4,000 files.
COMMANDS = {"plan": ("`plan`", 3), "run": ("`run` before its first unit's call", 5)}
MODELS = [f"model-{number}" for number in range(10)]
TEMPERATURES = [number / 20 for number in range(1, 21)]
EPISODES = {"policies": {"plain": {"model": MODELS[0]}}, "judge": {"model": MODELS[0]}}
LOOKAHEAD = {"job": "lookahead", "lookahead": {"target": {"model": MODELS[0]}, "contexts": 100}}
GRIDS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "episodes, 50 seeds by 4 max_turns": (
        EPISODES,
        {"seed": list(range(50)), "max_turns": [8, 12, 16, 20]},
    ),
    "lookahead, 10 models by 20 temperatures": (
        LOOKAHEAD,
        {"lookahead.target.model": MODELS, "lookahead.target.temperature": TEMPERATURES},
    ),
}
# A job ends where it would send a unit's first request. A dry run builds none.
COMMAND = """
import os
from duologue.core.questions import Ask
from duologue.jobs.cli import main
Ask.request = lambda *_: os._exit(0)
main()
"""


def planning() -> Iterator[Row]:
    with mock_endpoint("--latency-ms", 1) as url:
        for name, (keys, grid) in GRIDS.items():
            for command, (what, most_ratio) in COMMANDS.items():
                one, many = (_cpu_s(command, url, keys | own) for own in ({}, {"grid": grid}))
                yield Row(
                    f"CPU time of {what}, 200 folders: {name}",
                    f"{one:.1f} s for one folder",
                    f"{many:.1f} s, or {many / one:.1f}x",
                    f"{most_ratio}x",
                    many <= most_ratio * one,
                )


def _cpu_s(command: str, url: str, keys: dict[str, Any]) -> float:
    models = {name: {"backend": "openai", "base_url": url, "model": name} for name in MODELS}
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "job.json")
        shared = {"out": f"{scratch}/run", "engine": "inline", "models": models}
        config.write_text(json.dumps(shared | keys))
        return measure_python("-c", COMMAND, command, config).cpu_s
