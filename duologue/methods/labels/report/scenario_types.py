"""ToMA's scores by type of scenario, and its paired differences from a baseline."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Note, Table
from duologue.analysis.frames import (
    HIGH,
    LOW,
    Tag,
    header,
    headline,
    score_intervals,
    score_means,
    stored_counts,
    unplayed_seats,
    unplayed_warning,
    with_headers,
    with_planned,
)
from duologue.analysis.stats.paired import SELF_PLAY, differences, matched_seats
from duologue.analysis.stats.results import against_baseline
from duologue.analysis.study import Panel, Study, of_job
from duologue.analysis.summary import PAIRING
from duologue.methods.labels.files import SCENARIO_TYPES, TYPES_FILE, read_types
from duologue.methods.labels.report.labelled import Labels
from duologue.store.task_table import read_task_table

MAX_POLICIES_PLOTTED = 4
# Means of whole scores that are equal on paper can differ in their last bit.
DIGITS = 9


def types_of(labels: Labels) -> pl.DataFrame:
    """The file's, and the model's for a job that has not yet written them there."""
    stored = labels.rows("scenario_types").drop_nulls("scenario_type")
    types = dict(stored["scenario_id", "scenario_type"].rows()) | read_types(labels.folder)
    columns = pl.Schema({"scenario_id": pl.String(), "type": pl.Enum(SCENARIO_TYPES)})
    return pl.DataFrame(list(types.items()), columns, orient="row")


def type_counts(study: Study, labels: Labels, types: pl.DataFrame) -> Iterator[Block]:
    played = of_job(study.runs, "episodes")
    ids = {id for run in played for id in read_task_table(run.folder)["scenario_id"].to_pylist()}
    own = (
        pl.DataFrame({"scenario_id": list(ids)}, {"scenario_id": pl.String})
        .join(types.cast(pl.String), on="scenario_id", how="left")
        .join(labels.rows("scenario_types"), on="scenario_id", how="left")
    )
    kind = pl.col("type")
    if not (own["type"].count() or own["error"].count()):
        return
    counts = own.select(
        pl.len().alias("planned"),
        kind.count().alias("labelled"),
        (kind.is_null() & pl.col("error").is_not_null()).sum().alias("failed"),
        (kind.is_not_null() & kind.ne_missing(pl.col("scenario_type")))
        .sum()
        .alias("From the file"),
        *((kind == one).sum().alias(one) for one in SCENARIO_TYPES),
    )
    caption = (
        f"{labels.credit} From the file counts the types in {TYPES_FILE} that were edited, or "
        "reused from another folder. Scenarios without a type are left out below."
    )
    yield Table(*labels.tag("scenario-types", "Scenarios"), with_headers(counts), caption)


def type_scores(
    panel: Panel, labels: Labels, types: pl.DataFrame, baseline: str | None, tag: Tag
) -> Iterator[Block]:
    score, by = panel.main_score, ["type", "policy"]
    name = f"Mean {header(score)}"
    seats = panel.seats.join(types, on="scenario_id")
    if not seats[score].count():
        return
    counts = (
        seats.group_by(by).agg(stored_counts()).join(unplayed_seats(panel, ["policy"]), on="policy")
    )
    table = (
        with_planned(counts, pl.when(unplayed=0).then(0))
        .drop("unplayed")
        .join(score_means(panel, seats, score, by, name).drop("n"), on=by, how="left")
        .sort(by)
        .cast({"type": pl.String})
    )
    caption = f"Types: {labels.credit} Scores by {panel.label}."
    policies, cut = charts.first_names(table["policy"].sort())
    kinds = table["type"].unique(maintain_order=True).to_list()
    figure = charts.grouped_bars(table, "type", kinds, name, policies, labels.credit)
    title = f"{header(score)} by type of scenario"
    yield Chart(*tag("type-means-chart", title), figure, f"{caption} {score_intervals(panel)}{cut}")
    caption += f" {score_intervals(panel)}{unplayed_warning(panel)}"
    yield Table(*tag("type-means", title), with_headers(table), caption)
    if table["policy"].n_unique() > 1:
        baseline, _ = against_baseline(replace(panel, dimensions=()), baseline)
        typed = replace(panel, seats=seats, dimensions=tuple(headline(panel)))
        yield from _paired(typed, types, baseline, labels.credit, tag)


def matched(panel: Panel, baseline: str) -> pl.DataFrame:
    """The statistics' pairs, with a self-play conversation as the mean of its seats.

    Each score's `_own` and `_gain` are columns.
    """
    seat = pl.when(pl.col("match") != SELF_PLAY).then("seat").alias("seat")
    return (
        matched_seats(panel, baseline)
        .with_columns(
            pl.col("own").name.suffix_fields("_own"),
            pl.col("difference").name.suffix_fields("_gain"),
        )
        .unnest("own", "difference")
        .group_by("policy", "match", "scenario_id", "run", "episode_id", seat)
        .agg(pl.col(pl.Float64).mean())
    )


def _differences_by_type(panel: Panel, kinds: pl.Series, baseline: str) -> pl.DataFrame:
    """The statistics' differences in the main score, on each type's scenarios alone."""
    score, tables = panel.main_score, []
    for kind in kinds:
        seats = panel.seats.filter(type=kind)
        counts = seats.group_by(PAIRING).agg(stored_counts()).rename({"played": "planned"})
        table = differences(replace(panel, seats=seats, counts=counts), baseline)
        tables.append(table.filter(dimension=score).with_columns(type=pl.lit(kind, kinds.dtype)))
    return pl.concat(tables).select(
        *("policy", "match", "type", pl.col("difference").alias("mean")),
        *(pl.col("low").alias(LOW), pl.col("high").alias(HIGH)),
        *("scored", "failed", "baseline_scored", "baseline_failed"),
    )


def _paired(
    panel: Panel, types: pl.DataFrame, baseline: str, labeller: str, tag: Tag
) -> Iterator[Block]:
    score, dimensions, by = panel.main_score, headline(panel), ["policy", "match", "type"]
    credit = f"Types: {labeller} Scores by {panel.label}."
    pairs = matched(panel, baseline).join(types, on="scenario_id")
    if pairs.is_empty():
        yield Note(f"No scored seat on a scenario with a type matches one of {baseline}.")
        return
    gain = pl.col(f"{score}_gain").round(DIGITS)
    quartiles = {"Lower quartile": 0.25, "Median": 0.5, "Upper quartile": 0.75}
    shares = {"Wins (%)": gain > 0, "Ties (%)": gain == 0, "Losses (%)": gain < 0}
    spread = pairs.group_by(by).agg(
        pl.len().alias("pairs"),
        *(gain.quantile(share, "linear").alias(name) for name, share in quartiles.items()),
        *((100 * test.mean()).alias(name) for name, test in shares.items()),
    )
    caption = (
        f"{credit} Seats are matched as for the paired differences. A pair is two seats or, in "
        "self-play, two conversations, each as the mean of its seats. The other counts are of "
        f"seats. {score_intervals(panel)}"
    )
    table = _differences_by_type(panel, pairs["type"].unique(), baseline).join(spread, on=by)
    table = with_headers(table.sort(by).cast({"type": pl.String}).rename({"match": "matched"}))
    yield Table(
        *tag("type-differences", f"{header(score)} minus that of {baseline}"), table, caption
    )

    points = pairs.group_by("policy", "type", "scenario_id").agg(pl.col(pl.Float64).mean())
    policies, cut = charts.first_names(points["policy"].sort(), MAX_POLICIES_PLOTTED)
    cells = [(policy, dimension) for policy in policies for dimension in dimensions]
    titles = [header(dimension) for _, dimension in cells]
    figure, panels = charts.facets(titles, len(dimensions), 2.2, share=False)
    for axes, (policy, dimension) in zip(panels, cells, strict=True):
        for index, kind in enumerate(SCENARIO_TYPES):
            if (own := points.filter(policy=policy, type=kind).sort("scenario_id")).height:
                look = charts.legend_label(kind)
                look.update(color=charts.colour(index), alpha=0.75)
                scores, gains = own[f"{dimension}_own"], own[f"{dimension}_gain"]
                axes.plot(scores - gains, scores, "os^D"[index], ms=3.5, **look)
        ends = (*axes.get_xlim(), *axes.get_ylim())
        limits = min(ends), max(ends)
        axes.plot(limits, limits, color=charts.MUTED, linewidth=0.8, zorder=1)
        axes.set(xlim=limits, ylim=limits)
        axes.set(xlabel=charts.wrapped(baseline), ylabel=charts.wrapped(policy))
    charts.legend(figure, panels, len(SCENARIO_TYPES))
    charts.credit(figure, labeller)
    caption = (
        f"{credit} A point is a scenario's mean over its pairs. Above the line is better.{cut}"
    )
    yield Chart(*tag("type-pairs", f"Scenarios against {baseline}"), figure, caption)
