"""Agreement between judges, and between repeats of one."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import polars as pl

from duologue.analysis.blocks import Block, Chart, Note, Table
from duologue.analysis.charts import MAX_SERIES
from duologue.analysis.judges.data import SEAT, JudgeData, JudgeScores, is_repeat
from duologue.analysis.judges.estimates import (
    INTERVALS,
    NO_INTERVAL,
    compare,
    short,
    side_by_side,
    table_of,
)
from duologue.analysis.judges.plots import dot_plot
from duologue.analysis.summary import OVERALL

_PAIR = ["First", "Second", "Dimension"]
_FIGURES = ["First mean", "Second mean", "Difference", "Difference low", "Difference high"]
_READING = (
    "Over every seat that both scored, tested or not. r is Pearson's, and is missing where one "
    f"gave all seats the same score. The difference is First less Second. {INTERVALS} "
    f"{NO_INTERVAL}"
)


def agreement_blocks(data: JudgeData) -> Iterator[Block]:
    judges, seats = data.judges, data.seats
    pairs = [
        (one, other)
        for one, other in combinations(judges, 2)
        if not one.scores.join(other.scores, on=SEAT, how="semi").is_empty()
    ]
    if not pairs:
        return
    compared = [one for one in judges if any(one is judge for pair in pairs for judge in pair)]
    yield counts_table("judge-counts", compared)
    yield Table(
        "judge-means",
        "Each judge's means",
        means_table(seats.filter("is_counted"), compared, ["policy"]),
        "Over the counted seats that each judge scored, which need not be the same ones.",
    )
    repeats = [pair for pair in pairs if is_repeat(*pair)]
    others = [pair for pair in pairs if not is_repeat(*pair)]
    yield from _blocks("judge-agreement", "Agreement between judges", others, seats, _READING)
    caption = f"The same model, settings and prompts, asked twice. {_READING}"
    yield from _blocks(
        "judge-repeats", "Agreement between repeats of one judge", repeats, seats, caption
    )
    for one, other in repeats:
        if cause := _why_alike(one, other):
            yield Note(
                f"{one.name} and {other.name} {cause}, so only the server's own noise sets them "
                "apart. Their agreement says little about the judge."
            )


def counts_table(name: str, judges: Sequence[JudgeScores]) -> Table:
    counted = ["Planned", "Scored", "Failed"]
    rows = (
        (
            one.name,
            str(one.player.model.get("model")),
            *(one.counts[key.lower()] for key in counted),
        )
        for one in judges
    )
    frame = table_of(rows, ["Judge", "Model"], counted, [])
    caption = "In episodes. A failed judging is left out of every figure, and is never a zero."
    return Table(name, "What each judge scored", frame, caption)


def means_table(
    seats: pl.DataFrame, judges: Sequence[JudgeScores], by: Sequence[str]
) -> pl.DataFrame:
    fixed = {"Judge", "Seats", *(key.title() for key in by)}
    frames = [
        judge.scores.join(seats, on=SEAT)
        .group_by(pl.col(key).alias(key.title()) for key in by)
        .agg(
            pl.len().cast(pl.Int64).alias("Seats"),
            *(
                pl.col(column).mean().alias(f"{name} score" if name in fixed else short(name))
                for name, column in judge.columns.items()
            ),
        )
        .select(pl.lit(judge.name).alias("Judge"), pl.all())
        for judge in judges
    ]
    means = pl.concat(frames, how="diagonal").sort([key.title() for key in by], maintain_order=True)
    return means.select(pl.exclude("Overall"), "^Overall$")


def _blocks(
    name: str,
    title: str,
    pairs: Sequence[tuple[JudgeScores, JudgeScores]],
    seats: pl.DataFrame,
    caption: str,
) -> Iterator[Block]:
    rows = []
    for one, other in pairs:
        is_alike = set(one.scales) == set(other.scales)
        for dimension, column in one.columns.items():
            if column in other.columns.values() and (is_alike or column != OVERALL):
                found = compare(side_by_side(seats, one.scores, other.scores, column))
                rows.append(
                    (
                        *(one.name, other.name, short(dimension)),
                        *(found.num_seats, found.num_scenarios, *found.r),
                        *(found.first_mean, found.second_mean, *found.difference),
                    )
                )
    if not rows:
        return
    frame = table_of(rows, _PAIR, ["Seats", "Scenarios"], ["r", "Low", "High", *_FIGURES])
    yield Table(name, title, frame, caption)
    points = frame.with_columns(Series=pl.format("{} and {}", "First", "Second"), Value="r")
    if points["r"].count() and points["Series"].n_unique() <= MAX_SERIES:
        figure = dot_plot({"Pearson's r": points}, is_correlation=True)
        yield Chart(f"{name}-chart", title, figure, f"With 95% intervals. {NO_INTERVAL}")


def _why_alike(one: JudgeScores, other: JudgeScores) -> str | None:
    if one.draws == other.draws:
        return "have one name, and so the same seeds"
    return "have temperature 0" if one.player.settings["sampling"]["temperature"] == 0 else None
