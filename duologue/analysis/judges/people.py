"""Judges against human ratings: correlation, validity of reasoning, and inter-rater agreement."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from duologue.analysis.blocks import Block, Chart, Note, Table
from duologue.analysis.charts import MAX_SERIES
from duologue.analysis.judges.agreement import counts_table, means_table
from duologue.analysis.judges.data import SEAT, JudgeData, JudgeScores, Scale, overall_of
from duologue.analysis.judges.estimates import (
    INTERVALS,
    NO_INTERVAL,
    Estimate,
    compare,
    correlate,
    share,
    short,
    side_by_side,
    table_of,
)
from duologue.analysis.judges.plots import dot_plot, score_scatter
from duologue.analysis.summary import OVERALL
from duologue.store.manifest import Player

PEOPLE = "People"


class HumanRatings:
    """People's scores. `each` has a row for each seat and rater."""

    def __init__(self, data: JudgeData) -> None:
        given = data.ratings.filter(pl.col("score").is_not_null())
        listed = given.select("dimension", "low", "high").unique(maintain_order=True).rows()
        self.scales = tuple(Scale(*row) for row in listed)
        self.each = given.group_by(*SEAT, "rater").agg(
            pl.when(column=one.column).then("score").max().cast(pl.Float64).alias(one.column)
            for one in self.scales
        )

    def on_scales_of(self, judge: JudgeScores) -> tuple[JudgeScores, pl.DataFrame]:
        """Their means and their own scores, on the judge's scales. Overall needs all of those."""
        scales = tuple(one for one in judge.scales if one in self.scales)
        has_overall = scales == judge.scales
        overall = overall_of(scales) if has_overall else pl.lit(None, pl.Float64).alias(OVERALL)
        means = self.each.group_by(SEAT).agg(pl.exclude("rater").mean()).with_columns(overall)
        as_judge = replace(judge, name=PEOPLE, scales=scales, scores=means)
        return as_judge, self.each.with_columns(overall)

    def on_own_scales(self) -> tuple[JudgeScores, pl.DataFrame]:
        nobody = Player({}, {}, {})
        return self.on_scales_of(JudgeScores(PEOPLE, nobody, self.scales, self.each, (), ("", 0)))


def audit_blocks(data: JudgeData, people: HumanRatings) -> Iterator[Block]:
    if people.each.is_empty():
        return
    seats = data.seats.join(people.each, on=SEAT, how="semi")
    judges = [one for one in data.judges if one.scores.join(seats, on=SEAT, how="semi").height]
    if judges:
        yield counts_table("audit-counts", judges)
    else:
        yield Note("No judge has scored the episodes that people rated.")
    yield from _against_people(seats, judges, people)
    means, each = people.on_own_scales()
    yield _among_people(seats, means, each)
    yield Table(
        "audit-means",
        "Means of the rated seats",
        means_table(seats, [means, *judges], ["policy", "partner"]),
        "A seat's raters are averaged first. A judge's row is over the rated seats that it scored.",
    )


def _against_people(
    seats: pl.DataFrame, judges: list[JudgeScores], people: HumanRatings
) -> Iterator[Block]:
    correlations, levels, goals = [], [], {}
    for judge in judges:
        means, each = people.on_scales_of(judge)
        for dimension, column in means.columns.items():
            if (paired := side_by_side(seats, judge.scores, means.scores, column)).is_empty():
                continue
            found, own = compare(paired), each.join(paired, on=SEAT, how="semi")
            singly = side_by_side(seats, judge.scores, own, column)
            with_one = correlate(singly.with_columns(weight=1 / pl.len().over(SEAT)))
            between = correlate(_rater_pairs(seats, own, column))
            head = judge.name, short(dimension), found.num_seats, found.num_scenarios
            ceiling = _ceiling(between, singly)
            correlations.append((*head, *found.r, ceiling, with_one.value, between.value))
            levels.append(
                (*head, found.first_mean, found.second_mean, *found.difference, found.gap)
            )
            if dimension == "goal":
                goals[judge.name] = paired
    if not correlations:
        return
    texts, counts = ["Judge", "Dimension"], ["Seats", "Scenarios"]
    figures = ["r", "Low", "High", "Ceiling", "With one person", "Between people"]
    frame = table_of(correlations, texts, counts, figures)
    yield Table(
        "audit-correlation",
        "Correlation with people",
        frame,
        "r is Pearson's, between the judge and the mean of a seat's raters. It is missing where "
        f"either is constant. {INTERVALS} {NO_INTERVAL} "
        "Ceiling estimates the r of a judge who knew the mean of "
        "very many raters; with few seats it is rough, and r can pass it. A judge does as well as "
        "a person if its r with one person is as high as that between people, on the same seats.",
    )
    if frame["r"].count() and len(judges) <= MAX_SERIES:
        points = frame.with_columns(Series="Judge", Value="r", Mark="Ceiling")
        figure = dot_plot({"Pearson's r with people's mean": points}, is_correlation=True)
        caption = f"With 95% intervals. An upright stroke marks the ceiling. {NO_INTERVAL}"
        yield Chart("audit-correlation-chart", "Correlation with people", figure, caption)
    figures = ["Judge's mean", "People's mean", "Difference", "Low", "High", "Mean gap"]
    yield Table(
        "audit-difference",
        "Difference from people",
        table_of(levels, texts, counts, figures),
        f"The judge less the mean of a seat's raters. {INTERVALS} The gap ignores the sign.",
    )
    if 0 < len(goals) <= MAX_SERIES:
        caption = "A circle's area shows its number of seats. On the diagonal, they agree."
        yield Chart("audit-goal", "Goal: judges against people", score_scatter(goals), caption)


def _among_people(seats: pl.DataFrame, means: JudgeScores, each: pl.DataFrame) -> Block:
    rows = []
    for dimension, column in means.columns.items():
        if (pairs := _rater_pairs(seats, each, column)).height:
            gap = (pl.col("first") - pl.col("second")).abs()
            weight = pl.col("weight") / pl.col("weight").sum()
            sizes = pairs.select(gap=(gap * weight).sum(), same=((gap < 1e-9) * weight).sum()).row(
                0
            )
            counts = pairs.n_unique(SEAT), pairs["scenario_id"].n_unique()
            rows.append((short(dimension), *counts, *correlate(pairs), *sizes))
    if not rows:
        return Note(
            "No seat has two raters, so how well people agree with each other is not known."
        )
    figures = ["r", "Low", "High", "Mean gap", "Share the same"]
    return Table(
        "audit-people",
        "Agreement among people",
        table_of(rows, ["Dimension"], ["Seats", "Scenarios"], figures),
        "Between two raters of one seat, over every such pair in both orders, with equal weight "
        f"for each seat. {INTERVALS}",
    )


def _rater_pairs(seats: pl.DataFrame, each: pl.DataFrame, column: str) -> pl.DataFrame:
    given = each.select(*SEAT, "rater", score=column).drop_nulls()
    return (
        given.join(given, on=SEAT)
        .filter(pl.col("rater") != pl.col("rater_right"))
        .select(*SEAT, first="score", second="score_right", weight=1 / pl.len().over(SEAT))
        .join(seats, on=SEAT)
    )


def _ceiling(between: Estimate, singly: pl.DataFrame) -> float | None:
    """The root of the mean's reliability, by Spearman and Brown."""
    if between.value is None or between.value <= 0:
        return None
    noise_left = singly.group_by(SEAT).len().select((1 / pl.col("len")).mean()).item()
    return float((between.value / (between.value + (1 - between.value) * noise_left)) ** 0.5)


def validity_blocks(data: JudgeData) -> Iterator[Block]:
    marks = data.ratings.filter(pl.col("valid").is_not_null())
    if marks.is_empty():
        return
    yes, total = pl.col("valid").sum().cast(pl.Int64), pl.len().cast(pl.Int64)
    alike = (yes * (yes - 1) + (total - yes) * (total - yes - 1)) / (total * (total - 1))
    items = (
        marks.group_by("judge", "dimension", *SEAT)
        .agg(marks=total, rate=yes / total, agreement=pl.when(total > 1).then(alike))
        .join(data.seats, on=SEAT)
        .sort("judge", "dimension")
    )
    rows = []
    for (judge,), own in items.group_by("judge", maintain_order=True):
        parts = [
            (short(name), part) for (name,), part in own.group_by("dimension", maintain_order=True)
        ]
        for dimension, part in [("All", own), *parts] if len(parts) > 1 else parts:
            counts = part.height, part["marks"].sum(), part["agreement"].count()
            validity = share(part, pl.col("rate"))
            rows.append((judge, dimension, *counts, *validity, part["agreement"].mean()))
    yield Table(
        "audit-validity",
        "Validity of the judge's reasoning",
        table_of(
            rows,
            ["Judge", "Dimension"],
            ["Items", "Marks", "Items with several"],
            ["Validity rate", "Low", "High", "Raw agreement"],
        ),
        f"The rate is the share of an item's raters who marked it valid, averaged over items. "
        f"{INTERVALS} Raw agreement is the share of an item's pairs of raters who marked it alike, "
        "over items with several marks. Where nearly all is valid, it is high by chance alone.",
    )
