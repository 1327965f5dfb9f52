"""Writes the run folder that a large sweep would leave, with no model and no Ray.

Six policies meet each other on 450 tasks. An episode has 8 to 20 turns of about 170 characters,
14 scores with about 250 characters of reasoning each, and a row in `calls` for each turn and for
its judging. Two in a hundred fail, in play or in judging. Only the calls' raw replies are left out.
"""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec.structs import replace

from benchmarks.mock_endpoint import WORDS
from duologue.agents.play import Play
from duologue.config.loading import load_config
from duologue.core.tasks import NUM_SEATS, Task
from duologue.data.selection import select_tasks
from duologue.jobs.running import run_folder
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.judging.judging import judging_id, judging_kind
from duologue.store.compaction import UNITS_PER_PART
from duologue.store.folder import Folder
from duologue.store.manifest import store_templates
from duologue.store.parts import PartWriter
from duologue.store.snapshot import Snapshot
from duologue.store.tables import unit_tables
from duologue.store.task_table import append_tasks

POLICIES = [f"policy-{letter}" for letter in "abcdef"]
JUDGE = "judge"
TASKS_PER_SCENARIO = 5
SHARE_FAILED = 0.01
ROWS_PER_PIECE = 2000


def write_synthetic_run(out: Path, repeats: int, num_scenarios: int = 90) -> int:
    """Gives the number of episodes."""
    price = {"prompt": 0.15, "completion": 0.6}
    model = {"backend": "openai", "base_url": "http://127.0.0.1:1/v1", "price": price}
    config = load_config(
        {
            "out": str(out),
            "models": {name: model | {"model": f"synthetic-{name}"} for name in (*POLICIES, JUDGE)},
            "policies": {name: {"model": name} for name in POLICIES},
            "pairings": "all",
            "judge": {"model": JUDGE},
            "repeats": repeats,
        }
    )
    bundled = {one.task.scenario.id: one.task for one in select_tasks(config.tasks, 0).assignments}
    tasks = _copies(list(bundled.values()), num_scenarios)
    plays = _plays(tasks, repeats)
    folder = Folder(out)
    job = config.KIND(config, Snapshot(folder))
    run_folder.begin_job(
        folder, manifest := run_folder.prepare_manifest(job, {Play.kind: plays.height}), {}
    )
    append_tasks(folder, tasks)
    store_templates(folder, {name: job.prompts.sources[name] for name in job.templates})
    maker, writer = _Maker(min(plays.height, 100_000)), PartWriter(folder)
    writer.delete(0)
    for some in plays.iter_slices(UNITS_PER_PART // 2):
        tables = maker.tables(some)
        writer.commit({name: _pieces(name, frame) for name, frame in tables.items()})
    run_folder.finish(folder, manifest)
    return plays.height


def _copies(originals: list[Task], num_scenarios: int) -> list[Task]:
    tasks = []
    for copy, number in product(range(TASKS_PER_SCENARIO), range(num_scenarios)):
        task = originals[number % len(originals)]
        name = f"{task.scenario.id}-{number}"
        scenario = replace(task.scenario, id=name, codename=name)
        tasks.append(replace(task, id=f"{name}:{copy}", scenario=scenario))
    return tasks


def _plays(tasks: list[Task], repeats: int) -> pl.DataFrame:
    """In the order of a sweep, with the effects of scenario and policies that scores will show."""
    rng = np.random.default_rng(0)
    ease = {task.scenario.id: rng.normal(0, 0.1) for task in tasks}
    rows = [(task.id, task.scenario.id, ease[task.scenario.id]) for task in tasks]
    frames = [pl.DataFrame(rows, ["task_id", "scenario_id", "ease"], orient="row")] + [
        pl.DataFrame({f"policy_{seat}": POLICIES, f"skill_{seat}": np.linspace(0.1, -0.1, 6)})
        for seat in range(NUM_SEATS)
    ]
    plays = pl.DataFrame({"repeat": range(repeats)})
    for frame in frames:
        plays = plays.join(frame, how="cross", maintain_order="left_right")
    return plays.with_columns(episode_id=_ids(rng, plays.height))


def _ids(rng: np.random.Generator, count: int) -> pl.Series:
    digits = np.frombuffer(rng.bytes(10 * count).hex().encode(), "S20")
    return pl.Series(digits).cast(pl.String)


def _pieces(table: str, frame: pl.DataFrame) -> list[pa.Table]:
    schema = unit_tables()[table]
    whole = pl.concat([pl.DataFrame(schema.empty_table()), frame], how="diagonal_relaxed")
    rows = whole.rechunk().to_arrow().cast(schema)
    return [rows.slice(start, ROWS_PER_PIECE) for start in range(0, len(rows), ROWS_PER_PIECE)]


class _Maker:
    def __init__(self, num_texts: int) -> None:
        """There are too many texts for Parquet's dictionaries, as there would be in a real run."""
        self._rng = rng = np.random.default_rng(1)
        self._speech, self._reasoning = (
            pl.Series([" ".join(words) + "." for words in rng.choice(WORDS, (num_texts, length))])
            for length in (34, 50)
        )

    def tables(self, plays: pl.DataFrame) -> dict[str, pl.DataFrame]:
        luck = pl.Series(self._rng.random(plays.height))
        plays = plays.with_columns(
            unit_id="episode_id",
            judging=pl.Series([judging_id(id, JUDGE) for id in plays["episode_id"]]),
            num_turns=self._rng.integers(8, 21, plays.height),
            is_played=luck >= SHARE_FAILED,
            is_judged=luck >= 2 * SHARE_FAILED,
        )
        moves = plays.with_columns(turn=pl.int_ranges("num_turns")).explode("turn")
        moves = moves.with_columns(seat=pl.col("turn") % NUM_SEATS)
        judgings = plays.filter("is_played").with_columns(unit_id="judging")
        units = [
            _outcomes(plays, "is_played").select(
                "unit_id", "status", "reason", "error", kind=pl.lit(Play.kind)
            ),
            _outcomes(judgings, "is_judged").select(
                "unit_id", "status", "reason", "error", kind=pl.lit(judging_kind(JUDGE))
            ),
        ]
        return {
            "episodes": self._episodes(plays, moves),
            "scores": self._scores(judgings.filter("is_judged")),
            "calls": self._calls(moves, judgings),
            "units": pl.concat(units).with_columns(earlier_errors=pl.lit([], pl.List(pl.String))),
        }

    def _texts(self, texts: pl.Series, count: int) -> pl.Series:
        return texts.gather(self._rng.integers(len(texts), size=count))

    def _episodes(self, plays: pl.DataFrame, moves: pl.DataFrame) -> pl.DataFrame:
        move = pl.struct(
            "turn",
            "seat",
            action_type=pl.lit("speak"),
            argument=self._texts(self._speech, moves.height),
            thought=pl.lit(None, pl.String),
        )
        turns = moves.select("episode_id", turns=move).group_by("episode_id", maintain_order=True)
        ending = pl.when(num_turns=20).then(pl.lit("max_turns")).otherwise(pl.lit("leave"))
        episodes = _outcomes(plays, "is_played").with_columns(
            turns.all()["turns"], stop_reason=pl.coalesce("reason", ending)
        )
        return episodes.select(
            name for name in episodes.columns if name in unit_tables()["episodes"].names
        )

    def _scores(self, judgings: pl.DataFrame) -> pl.DataFrame:
        scales = [
            (s, d.name, d.low, d.high) for s in range(NUM_SEATS) for d in SOTOPIA_EVAL.values()
        ]
        grid = pl.DataFrame(scales, ["seat", "dimension", "low", "high"], orient="row")
        rows = judgings.join(grid, how="cross", maintain_order="left_right")
        own, other = (
            pl.when(seat=s).then("skill_0").otherwise("skill_1") for s in range(NUM_SEATS)
        )
        noise = pl.Series(self._rng.normal(0.6, 0.15, rows.height))
        level = (pl.col("ease") + own + other / 4 + noise).clip(0, 1)
        return rows.select(
            "episode_id",
            "seat",
            "dimension",
            "unit_id",
            judge=pl.lit(JUDGE),
            score=(pl.col("low") + level * (pl.col("high") - pl.col("low"))).round().cast(pl.Int64),
            reasoning=self._texts(self._reasoning, rows.height),
        )

    def _calls(self, moves: pl.DataFrame, judgings: pl.DataFrame) -> pl.DataFrame:
        played = moves.select(
            "unit_id",
            place=pl.format("{}/{}/agent/0", "turn", "seat"),
            role=pl.lit("agent"),
            model=pl.when(seat=0).then("policy_0").otherwise("policy_1"),
            prompt_tokens=700 + 45 * pl.col("turn"),
            is_ok=pl.col("is_played") | (pl.col("turn") < pl.col("num_turns") - 1),
        )
        judged = judgings.select(
            "unit_id",
            place=pl.lit(f"{JUDGE}/judge/0"),
            role=pl.lit("judge"),
            model=pl.lit(JUDGE),
            prompt_tokens=2500 + 45 * pl.col("num_turns"),
            is_ok="is_judged",
        )
        calls = _outcomes(pl.concat([played, judged]), "is_ok")
        return calls.with_columns(
            status=pl.coalesce("reason", "status"),
            served_model=pl.format("synthetic-{}", "model"),
            answered=True,
            completion_tokens=self._rng.integers(20, 90, calls.height),
            latency_s=self._rng.lognormal(0, 0.4, calls.height),
            attempts=1,
            request_hash=_ids(self._rng, calls.height),
        ).drop("is_ok", "reason")


def _outcomes(frame: pl.DataFrame, is_ok: str) -> pl.DataFrame:
    has_failed = pl.when(~pl.col(is_ok))
    return frame.with_columns(
        status=has_failed.then(pl.lit("failed")).otherwise(pl.lit("ok")),
        reason=has_failed.then(pl.lit("invalid_json")),
        error=has_failed.then(pl.lit("The synthetic reply is not JSON.")),
    )
