"""Length bias and position bias in a judge's scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from duologue.analysis.blocks import Block, Chart, Note, Table
from duologue.analysis.charts import MAX_SERIES
from duologue.analysis.judges.data import SEAT, JudgeData, JudgeScores
from duologue.analysis.judges.estimates import (
    INTERVALS,
    codes,
    residuals,
    short,
    side_by_side,
    slope,
    table_of,
)
from duologue.analysis.judges.people import HumanRatings
from duologue.analysis.judges.plots import dot_plot

_LENGTH = (
    "Points for each doubling of the words that the seat itself wrote. Adjusted compares seats "
    "with the same scenario and role, and takes out the mean of each policy against each partner. "
    f"{INTERVALS} A slope of the score alone is not yet a bias: a seat that says more may do "
    "better, or may talk on because it is failing. A liking for a whole policy's wordiness shows "
    "only in Unadjusted, mixed with that policy's skill."
)
_SEAT = (
    "Seat 1 less seat 0. Adjusted compares seats within a scenario, and takes out the mean of each "
    f"policy against each partner. {INTERVALS} Seat 0 is listed first to the judge, but also has "
    "the scenario's first goal and usually speaks first, so the score alone cannot tell a bias "
    "from an easier role."
)
_WITH_PEOPLE = (
    " Rows marked 'less people' are of the judge's score less people's mean. That takes out what "
    "people see too: real merit, and any bias that they share."
)
_CONFOUNDED = {
    "length": "Length cannot be told apart from scenario and policy here. That needs several "
    "episodes of a scenario, of different lengths.",
    "seat": "Seat cannot be told apart from policy here. That needs a pairing in both orders, or "
    "self-play.",
}


def bias_blocks(data: JudgeData, people: HumanRatings) -> Iterator[Block]:
    seats = data.seats.with_columns(length=(pl.col("words") + 1).log(2))
    seats = seats.with_columns(
        scenario=codes(seats, "scenario_id"),
        role=codes(seats, "scenario_id", "seat"),
        pairing=codes(seats, "policy", "partner"),
    )
    by_length: list[tuple[Any, ...]] = []
    by_seat: list[tuple[Any, ...]] = []
    has_people = False
    for judge in data.judges:
        for name, dimensions, scores in _outcomes(judge, seats, people):
            has_people |= name != judge.name
            by_length += _effects(name, dimensions, scores, "length", "role")
            by_seat += _effects(name, dimensions, scores, "seat", "scenario")
    panels = {}
    for name, rows, caption, axis in (
        ("length", by_length, _LENGTH, "Points per doubling of words"),
        ("seat", by_seat, _SEAT, "Seat 1 less seat 0"),
    ):
        figures = ["Unadjusted", "Adjusted", "Low", "High"]
        frame = table_of(rows, ["Judge", "Dimension"], ["Seats", "Scenarios"], figures)
        if frame["Adjusted"].count():
            title = f"Scores by {name}"
            yield Table(f"judge-{name}", title, frame, caption + _WITH_PEOPLE * has_people)
            panels[axis] = frame.with_columns(Series="Judge", Value="Adjusted")
        elif rows:
            yield Note(_CONFOUNDED[name])
    if panels and len({row[0] for row in by_seat}) <= MAX_SERIES:
        caption = (
            "Adjusted, with 95% intervals. They are not corrected for their number, so about one "
            "in twenty misses zero by chance."
        )
        yield Chart("judge-bias", "Scores by length and seat", dot_plot(panels), caption)


def _outcomes(
    judge: JudgeScores, seats: pl.DataFrame, people: HumanRatings
) -> Iterator[tuple[str, dict[str, str], pl.DataFrame]]:
    """A name, the columns by dimension, and seats that all have a value in those."""
    if judge.scores.height:
        yield judge.name, judge.columns, judge.scores.join(seats, on=SEAT)
    if people.each.is_empty():
        return
    means, _ = people.on_scales_of(judge)
    for dimension, column in means.columns.items():
        if (paired := side_by_side(seats, judge.scores, means.scores, column)).height:
            gaps = paired.with_columns(gap=pl.col("first") - pl.col("second"))
            yield f"{judge.name}, less people", {dimension: "gap"}, gaps


def _effects(
    name: str, dimensions: dict[str, str], scores: pl.DataFrame, cause: str, within: str
) -> Iterator[tuple[Any, ...]]:
    values = scores.select(cause, *dimensions.values()).to_numpy().astype(np.float64)
    scenario, cells, pairing = (scores[key].to_numpy() for key in ("scenario", within, "pairing"))
    plain, adjusted = values - values.mean(axis=0), residuals(values, cells, pairing)
    counts = scores.height, scores["scenario"].n_unique()
    for index, dimension in enumerate(dimensions, start=1):
        raw, net = (slope(one[:, 0], one[:, index], scenario) for one in (plain, adjusted))
        yield name, short(dimension), *counts, raw.value, *net
