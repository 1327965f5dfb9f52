"""Peak memory at ten times the size: of failing episodes, of lookahead from a run, and of exports.

`python -m benchmarks.bounded_memory` measures the first release, which held all of these in memory.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import duologue
from benchmarks.harness import ROOT, first_release, measure_python, mock_endpoint
from benchmarks.rows import Row
from benchmarks.synthetic_run import POLICIES, TASKS_PER_SCENARIO
from duologue.store.folder import Folder
from duologue.store.parts import PartWriter

SCALES = (1, 10)
MOST_GROWTH = 1.2
NUM_BUNDLED_TASKS = 48
# Each size is that of the smaller job.
PLAYED_REPEATS, SYNTHETIC_SCENARIOS, LOOKAHEAD_COPIES = 20, 56, 100
# With one try for each of four turns, 30% of the episodes fail. Long replies give them histories
# that would show in memory, for far fewer calls than short ones would need.
FAILING = ("--faults", 0.085, "--kinds", "truncated")
LONG_REPLIES = ("--words", 3000)
# Each release writes the source itself, since the first cannot read a column that was added later.
WRITE_RUN = f"""
import pathlib, sys
sys.path.append({str(ROOT)!r})
from benchmarks.synthetic_run import write_synthetic_run
write_synthetic_run(pathlib.Path(sys.argv[1]), int(sys.argv[2]), {SYNTHETIC_SCENARIOS})
"""


def bounded_memory(*, is_first_release: bool = False) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        jobs = _Jobs(Path(scratch), is_first_release)
        yield from jobs.failing_episodes()
        yield from jobs.from_episodes()
        yield from jobs.from_lookahead()


class _Jobs:
    """Runs each command in a new process, on folders that are named after their scale."""

    def __init__(self, scratch: Path, is_first_release: bool) -> None:
        self._scratch, self._is_first_release = scratch, is_first_release

    def failing_episodes(self) -> Iterator[Row]:
        def play(scale: int, *faults: object) -> int:
            policies = {"plain": {"model": "agent", "max_chars": 20_000}}
            keys = {"policies": policies, "max_turns": 4, "max_tries": 1, "concurrency": 64}
            out, keys["repeats"] = self._scratch / f"played-{scale}", PLAYED_REPEATS * scale
            peak = self._run(out, keys, *LONG_REPLIES, *faults, status=int(bool(faults)))
            counts = duologue.open_run(out).counts["play"]
            if abs(counts.failed / counts.planned - 0.3 * bool(faults)) > 0.05 or counts.pending:
                raise SystemExit(f"The episodes did not end as they should: {counts}")
            return peak

        size = PLAYED_REPEATS * NUM_BUNDLED_TASKS
        yield _growth("30% failing", size, "episodes", lambda scale: play(scale, *FAILING))
        yield _growth("their resume", size, "episodes", play)

    def from_episodes(self) -> Iterator[Row]:
        size = SYNTHETIC_SCENARIOS * TASKS_PER_SCENARIO * len(POLICIES) ** 2
        for scale in SCALES:
            self._python(WRITE_RUN, self._scratch / f"episodes-{scale}", scale)

        def look_ahead(scale: int) -> int:
            source = str(self._scratch / f"episodes-{scale}")
            return self._run(self._scratch / f"ahead-{scale}", _lookahead(source=source))

        yield _growth("lookahead from a run", size, "episodes", look_ahead)
        yield self._export("episodes", size, "episodes", "sotopia")
        if not self._is_first_release:
            # Every seat is read and filtered. Rendering the turns of all would take much longer.
            yield self._export("episodes", size, "episodes", "sft", "--top", "0.1")
            for format in ("dpo", "grpo"):
                yield self._export("episodes", size, "episodes", format, "--policy", POLICIES[0])

    def from_lookahead(self) -> Iterator[Row]:
        for scale in SCALES:
            self._run(out := self._scratch / f"lookahead-{scale}", _lookahead())
            _multiply(Folder(out), LOOKAHEAD_COPIES * scale)
        for format in ("sft", "dpo"):
            yield self._export(
                "lookahead", LOOKAHEAD_COPIES * NUM_BUNDLED_TASKS, "contexts", format
            )

    def _export(self, run: str, size: int, units: str, format: str, *options: str) -> Row:
        def export(scale: int) -> int:
            with tempfile.TemporaryDirectory() as out:
                source, file = self._scratch / f"{run}-{scale}", f"{out}/data.jsonl"
                return self._peak("export", source, "--format", format, "--out", file, *options)

        return _growth(f"export as {format}", size, units, export)

    def _run(self, out: Path, keys: dict[str, Any], *mock_options: object, status: int = 0) -> int:
        """Inline, the driver and the runner are both in the process that is measured."""
        with mock_endpoint("--latency-ms", 1, *mock_options) as url:
            models = {"agent": {"backend": "openai", "base_url": url, "model": "agent"}}
            engine = {} if self._is_first_release else {"engine": "inline"}
            config = self._scratch / "job.json"
            config.write_text(json.dumps({"out": str(out), "models": models} | engine | keys))
            return self._peak("run", config, status=status)

    def _peak(self, *arguments: object, status: int = 0) -> int:
        cli = "jobs.cli" if self._is_first_release else "duologue.jobs.cli"
        return self._python(f"from {cli} import main; main()", *arguments, status=status)

    def _python(self, script: str, *arguments: object, status: int = 0) -> int:
        with first_release() if self._is_first_release else nullcontext():
            return measure_python("-c", script, *arguments, status=status).peak_bytes


def _lookahead(**keys: str) -> dict[str, Any]:
    return {
        "job": "lookahead",
        "lookahead": {"target": "agent", "contexts": NUM_BUNDLED_TASKS} | keys,
    }


def _multiply(folder: Folder, times: int) -> None:
    """Adds copies of a lookahead's contexts, with ids and texts of their own."""
    stored = {
        name: pq.read_table(folder.path(name)) for name in ("contexts", "candidates", "units")
    }

    def copies(table: pa.Table) -> Iterator[pa.Table]:
        rows, texts = pl.DataFrame(table), pl.col("^(unit_id|context_id|mental_state|argument)$")
        for copy in range(1, times):
            yield rows.with_columns(texts + f"-{copy}").to_arrow().cast(table.schema)

    tables = {name: copies(table) for name, table in stored.items()}
    PartWriter(folder).commit(tables, lambda name: stored[name].schema)


def _growth(name: str, size: int, units: str, peak_at: Callable[[int], int]) -> Row:
    small, large = map(peak_at, SCALES)
    return Row(
        f"Peak memory at {size * SCALES[1]:,} {units}, over that at {size:,}: {name}",
        "",
        f"{large / small:.2f}x ({large / 1e6:.0f} MB over {small / 1e6:.0f})",
        f"{MOST_GROWTH}x",
        large <= MOST_GROWTH * small,
    )


if __name__ == "__main__":
    for row in bounded_memory(is_first_release=True):
        print(f"{row.measure}: {row.ours}", flush=True)
