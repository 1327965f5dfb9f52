"""The report's section on failed units and rejected calls."""

from collections.abc import Sequence

import polars as pl

from duologue.analysis.blocks import Block, Note, Section, Table
from duologue.analysis.study import StudyRun
from duologue.analysis.summary import WAS_MADE
from duologue.analysis.summary import failures as failed_units
from duologue.report.cells import without_lone_run

MAX_EXAMPLE_CHARS = 300
_EXAMPLE = pl.col("example").str.slice(0, MAX_EXAMPLE_CHARS)


def failures(runs: Sequence[StudyRun]) -> Section:
    units, calls = pl.concat(map(_units, runs)), pl.concat(map(_calls, runs))
    blocks: list[Block] = [Note("No stored unit failed.")]
    if not units.is_empty():
        caption = "A failed unit has no score, and is never counted as a zero."
        blocks = [Table("failures", "Failed units", without_lone_run(units, runs), caption)]
    if num_recovered := sum(map(_num_recovered, runs)):
        blocks.append(
            Note(f"Units that failed in one job and ended in a later: {num_recovered:,}.")
        )
    if not calls.is_empty():
        caption = (
            "A unit fails only when its tries run out. Retries favour what a model can format."
        )
        frame = without_lone_run(calls, runs)
        blocks.append(Table("unusable-calls", "Tries that were of no use", frame, caption))
    return Section("failures", "Failures", blocks)


def _units(run: StudyRun) -> pl.DataFrame:
    return failed_units(run.snapshot.units).select(
        Run=pl.lit(run.name), Units="kind", Reason="reason", Count="count", Example=_EXAMPLE
    )


def _num_recovered(run: StudyRun) -> int:
    had_failed = pl.col("earlier_errors").list.len() > 0
    return run.snapshot.units.select((had_failed & (pl.col("status") == "ok")).sum()).item()


def _calls(run: StudyRun) -> pl.DataFrame:
    return (
        run.snapshot.scan("calls")
        .filter(WAS_MADE)
        .filter(pl.col("status") != "ok")
        .group_by("model", "role", "status")
        .agg(count=pl.len(), example=pl.col("error").min())
        .sort("count", "model", "role", "status", descending=[True, False, False, False])
        .collect(engine="streaming")
        .select(pl.lit(run.name).alias("run"), pl.exclude("example"), _EXAMPLE)
        .rename({"status": "reason"})
        .rename(str.capitalize)
    )
