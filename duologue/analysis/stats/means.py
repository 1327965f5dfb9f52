"""Means with their counts and worst cases, and the key on which seats are matched."""

from collections.abc import Sequence

import polars as pl
from scipy.special import stdtrit

from duologue.analysis.stats.intervals import ALPHA, SCENARIO, means_of_cells, totals
from duologue.analysis.stats.stopped import mean_alpha
from duologue.analysis.study import Panel
from duologue.analysis.summary import PAIRING
from duologue.store.task_table import read_task_table

COUNTS = ["planned", "scored", "failed"]


SLOT = "_slot"


def ranges_of(panel: Panel) -> pl.DataFrame:
    """A `floor` and a `ceiling` for each `dimension`, null where they are not known."""
    rows = [(name, *panel.ranges.get(name, (None, None))) for name in panel.score_names]
    schema = {"dimension": pl.String, "floor": pl.Float64, "ceiling": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def mean_table(panel: Panel, by: Sequence[str]) -> pl.DataFrame:
    """A row for each dimension of all that was planned, scored or not.

    `worst` and `best` are the means if every failed seat had the lowest score, or the highest.
    """
    keys = [*by, "dimension"]
    cells = totals(panel.scored_seats, by, panel.score_names)
    means = means_of_cells(cells, keys, alpha=mean_alpha(panel))
    scored, failed = pl.col("scored"), pl.col("failed")

    def if_failures_scored(end: str) -> pl.Expr:
        total = pl.col("mean").fill_null(0) * scored + pl.col(end) * failed
        return (total / (scored + failed)).fill_nan(None)

    return (
        panel.counts.group_by(by, maintain_order=True)
        .agg(pl.col(COUNTS).sum())
        .join(ranges_of(panel), how="cross", maintain_order="left_right")
        .join(means, on=keys, how="left", maintain_order="left")
        .select(
            *keys,
            "mean",
            "low",
            "high",
            *COUNTS,
            worst=if_failures_scored("floor"),
            best=if_failures_scored("ceiling"),
        )
    )


def benchmark_table(panel: Panel) -> pl.DataFrame:
    """As `sotopia benchmark` computes it, which leaves out the variance between scenarios."""
    names, keys = panel.score_names, [*PAIRING, "dimension"]
    is_sotopia = not any(run.manifest.fingerprint.game for run in panel.runs)
    groups = (
        panel.scored_seats.filter(pl.col("is_tested") & is_sotopia)
        .group_by(*PAIRING, SCENARIO, "seat")
        .agg(
            pl.struct(
                total=pl.col(name).sum(), variance=pl.col(name).var().fill_null(0), n=pl.len()
            ).alias(name)
            for name in names
        )
        .unpivot(names, index=PAIRING, variable_name="_dimension", value_name="_group")
        .select(*PAIRING, pl.col("_group").struct.unnest(), dimension="_dimension")
    )
    table = (
        groups.group_by(keys)
        .agg(
            mean=pl.col("total").sum() / pl.col("n").sum(),
            variance=pl.col("variance").mean(),
            groups=pl.len().cast(pl.Int64),
            n=pl.col("n").sum().cast(pl.Int64),
        )
        .join(panel.counts.lazy(), on=PAIRING)
        .sort(*PAIRING, pl.col("dimension").cast(pl.Enum(names)))
        .collect()
    )
    t = pl.Series(stdtrit(table["n"].to_numpy() - 1, 1 - ALPHA / 2), nan_to_null=True)
    # One episode in each group leaves no spread to measure, which is not certainty.
    half_width = pl.when(pl.col("variance") > 0).then((pl.col("variance") / pl.col("n")).sqrt() * t)
    return table.select(*keys, "mean", half_width.alias("half_width"), "groups", "n", *COUNTS)


def task_texts(panel: Panel) -> pl.DataFrame:
    """A hash of each run's tasks, since two sources can give one id to different tasks."""
    relationship = pl.col("relationship").fill_null(0)  # As an earlier release stored it.
    return pl.concat(
        pl.DataFrame(read_task_table(run.folder)).select(
            "task_id",
            run=pl.lit(run.name),
            _text=pl.struct(relationship, "scenario", "goals", "characters", "data").hash(),
        )
        for run in panel.runs
    )


def keyed_seats(panel: Panel) -> pl.LazyFrame:
    """The scored and the failed seats, each with a `SLOT`: a hash of its task and seat."""
    seats, slot = panel.seats.lazy().filter(pl.col("status") != "unjudged"), ["task_id", "seat"]
    if len(panel.runs) > 1:
        seats = seats.join(task_texts(panel).lazy(), on=["run", "task_id"], how="left")
        slot.append("_text")
    return seats.with_columns(pl.struct(slot).hash().alias(SLOT))
