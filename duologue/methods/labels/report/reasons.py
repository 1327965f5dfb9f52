"""ToMA's reasons for success and failure."""

from collections.abc import Iterator

import polars as pl

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Note, Table
from duologue.analysis.frames import INTERVALS, PERCENT, Tag, means, with_headers
from duologue.analysis.stats.seats import SEED
from duologue.analysis.study import Panel
from duologue.methods.labels.files import label_set_id, read_reasons, reasons_file
from duologue.methods.labels.report.labelled import Labels, label_counts
from duologue.methods.labels.subjects import OUTCOMES

NUM_PLOTTED = 7
SHARE = "Share of labelled seats (%)"
_SEAT = ["run", "episode_id", "seat"]


def reason_blocks(panel: Panel, labels: Labels, tag: Tag) -> Iterator[Block]:
    thresholds = labels.outcomes
    runs = [
        run
        for run in panel.runs
        if thresholds.judge_in(run.manifest.fingerprint) == panel.judge_names[run.name]
    ]
    classified = labels.rows_of("reasons", runs)
    begun = {*classified["run"].unique(), *labels.rows_of("explanations", runs)["run"].unique()}
    if not begun:
        return
    seats = panel.seats.filter(pl.col("run").is_in(list(begun))).select(
        *_SEAT, "scenario_id", "policy", SEED, outcome=thresholds.of_score(pl.col("goal"))
    )
    bounds = {
        "success": f"{thresholds.success_from:g} or more",
        "failure": f"under {thresholds.failure_below:g}",
    }
    for outcome in OUTCOMES:
        if (own := seats.filter(outcome=outcome)).height:
            caption = (
                f"{labels.credit} A {outcome} is a Goal of {bounds[outcome]} by {panel.label}."
            )
            rows = classified.filter(outcome=outcome).drop("outcome")
            yield from _reasons(own, rows, outcome, labels, caption, tag)


def _reasons(
    seats: pl.DataFrame, rows: pl.DataFrame, outcome: str, labels: Labels, caption: str, tag: Tag
) -> Iterator[Block]:
    """Only rows that were classified against the file as it now is count."""
    known, file = read_reasons(labels.folder, outcome), reasons_file(outcome)
    current = rows.filter(label_set=label_set_id(known))
    if rows.height and current.is_empty():
        yield Note(
            f"{file} has changed since the reasons were classified. Run job: label again.", True
        )
    counts = with_headers(label_counts(seats, current, _SEAT))
    yield Table(*tag(f"{outcome}-counts", f"Seats with a {outcome}"), counts, caption)
    if (labelled := seats.join(current.drop_nulls("labels"), on=_SEAT)).is_empty():
        return

    merged = labels.rows("reason_labels").filter(outcome=outcome).drop_nulls("label")
    is_own = dict(merged["label", "description"].rows()) == known
    caption += (
        f" Each seat has 1 to 3 of the {len(known)} labels in {file}, which "
        f"{'is as the model wrote it' if is_own else 'was edited or reused'}. {INTERVALS}"
    )
    names = pl.DataFrame({"label": list(known), "description": list(known.values())})
    marked = (
        labelled.lazy()
        .join(names.lazy().select("label"), how="cross")
        .with_columns(share=100.0 * pl.col("labels").list.contains(pl.col("label")))
    )
    table = (
        means(marked, "share", ["label", "policy"], SHARE, PERCENT)
        .with_columns(seats=(pl.col(SHARE) * pl.col("n") / 100).round().cast(pl.Int64))
        .sort(-pl.col(SHARE).mean().over("label").round(9), "label", "policy")
        .filter(pl.col("seats").sum().over("label") > 0)
        .select("label", "policy", "seats", pl.exclude("label", "policy", "seats", "n"))
    )
    policies, cut = charts.first_names(table["policy"].sort())
    most, _ = charts.first_names(table["label"], NUM_PLOTTED)
    figure = charts.grouped_bars(table, "label", most, SHARE, policies, labels.credit)
    title = f"Reasons for {outcome}"
    plotted = f" These are the most frequent, with each policy weighing the same.{cut}"
    yield Chart(*tag(f"{outcome}-reasons-chart", title), figure, caption + plotted)
    table = with_headers(table.join(names, on="label", maintain_order="left"))
    yield Table(*tag(f"{outcome}-reasons", title), table, caption)
