"""What ToMA's mental states are about, and whose mind they describe."""

from collections.abc import Iterator

import polars as pl

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import (
    INTERVALS,
    PERCENT,
    finished_seats,
    means,
    policies_by_run,
    with_headers,
)
from duologue.analysis.stats.seats import SEED
from duologue.analysis.study import Study
from duologue.methods.labels.questions import STATE_DIMENSIONS
from duologue.methods.labels.report.labelled import Labels, label_counts
from duologue.methods.labels.subjects import mental_states, writes_mental_states

SHARE = "Share of sentences (%)"
FIRST_ORDER = "Order 1 (%)"
_STATE = ["run", "episode_id", "seat", "turn"]


def state_blocks(study: Study, labels: Labels, types: pl.DataFrame) -> Iterator[Block]:
    rows, tag = labels.rows_of("sentences", study.runs), labels.tag
    runs = [run for run in study.runs if run.name in rows["run"]]
    if not (thinkers := policies_by_run(runs, writes_mental_states)):
        return
    states = pl.concat(
        mental_states(run.snapshot, run.manifest.fingerprint)
        .drop("policy")
        .join(finished_seats(run, names), on=["episode_id", "seat"])
        .with_columns(run=pl.lit(run.name))
        for run, names in thinkers
    ).collect()
    sentences = rows.drop_nulls("dimension").join(states, on=_STATE)
    counts = label_counts(states, rows, _STATE).join(
        sentences.group_by("policy").agg(sentences=pl.len()), on="policy", how="left"
    )
    table = with_headers(counts.with_columns(pl.col("sentences").fill_null(0)).sort("policy"))
    yield Table(*tag("mental-states", "Mental states"), table, labels.credit)
    if sentences.is_empty():
        return

    shares = {one: 100.0 * (pl.col("dimension") == one) for one in STATE_DIMENSIONS}
    marked = sentences.with_columns(**shares)
    long = marked.drop("dimension").unpivot(
        STATE_DIMENSIONS, index=["policy", "scenario_id", SEED], variable_name="dimension"
    )
    table = means(long, "value", ["policy", "dimension"], SHARE, PERCENT).drop("n")
    table = table.sort("policy", pl.col("dimension").cast(pl.Enum(STATE_DIMENSIONS)))
    caption = f"{labels.credit} Each sentence has one dimension."
    policies, cut = charts.first_names(table["policy"])
    figure = charts.grouped_bars(
        table, "dimension", STATE_DIMENSIONS, SHARE, policies, labels.credit
    )
    title = "Dimensions of mental states"
    yield Chart(*tag("state-dimensions-chart", title), figure, f"{caption} {INTERVALS}{cut}")
    yield Table(*tag("state-dimensions", title), with_headers(table), f"{caption} {INTERVALS}")

    if (typed := marked.join(types, on="scenario_id")).height:
        percents = (pl.mean(one).alias(f"{one.capitalize()} (%)") for one in STATE_DIMENSIONS)
        table = typed.group_by("type", "policy").agg(pl.len().alias("sentences"), *percents)
        table = with_headers(table.sort("type", "policy").cast({"type": pl.String}))
        yield Table(*tag("state-dimensions-by-type", f"{title} by scenario type"), table, caption)
    yield _belief_order(sentences, labels)


def _belief_order(sentences: pl.DataFrame, labels: Labels) -> Table:
    order = pl.col("order")
    counts = sentences.group_by("policy").agg(
        (order == n).sum().alias(f"Order {n}") for n in range(3)
    )
    ratio = sentences.with_columns(share=pl.when(order < 2).then(100.0 * order))
    shares = means(ratio, "share", ["policy"], FIRST_ORDER, PERCENT).select(
        "policy", (100 - pl.col(FIRST_ORDER)).alias("Order 0 (%)"), pl.exclude("policy", "n")
    )
    caption = (
        f"{labels.credit} Sentences on the writer's own mind (order 0), on the partner's (1), and "
        "on the partner's view of the writer (2). The percentages leave order 2 out, and the "
        f"interval is order 1's. {INTERVALS}"
    )
    table = with_headers(counts.join(shares, on="policy", how="left").sort("policy"))
    return Table(*labels.tag("belief-order", "Belief order"), table, caption)
