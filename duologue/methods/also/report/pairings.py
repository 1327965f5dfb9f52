"""Mean scores with standard errors for each pairing, as in the tables of the ALSO paper."""

from collections.abc import Iterator

import polars as pl

from duologue.analysis.blocks import Block, Table
from duologue.analysis.frames import (
    Tag,
    header,
    headline,
    presented,
    stored_counts,
    unplayed_seats,
    unplayed_warning,
    with_planned,
)
from duologue.analysis.study import Panel
from duologue.analysis.summary import PAIRING
from duologue.methods.also.report.resampling import BOOTSTRAP, bootstrapped, with_several_seeds

_SEATED = ["Seat 0", "Seat 1"]


_ROW = [*_SEATED, "counted"]


_BOTH = "both seats"


def episode_means(panel: Panel, tag: Tag) -> Iterator[Block]:
    columns, is_first = [*headline(panel), "overall"], pl.col("seat") == 0
    episodes = (
        panel.seats.lazy()
        .group_by(pl.struct("run", "episode_id").hash())
        .agg(
            pl.when(is_first).then("policy").otherwise("partner").first().alias(_SEATED[0]),
            pl.when(is_first).then("partner").otherwise("policy").first().alias(_SEATED[1]),
            pl.first("scenario_id", "status", "seat", "is_tested"),
            pl.mean(*columns),
        )
        .with_columns(
            counted=pl.when("is_tested").then(pl.format("seat {}", "seat")).otherwise(pl.lit(_BOTH))
        )
        .collect()
    )
    figures = episodes.group_by(_ROW).agg(
        *stored_counts(),
        *(
            figure
            for one in columns
            for figure in (
                pl.mean(one),
                (pl.std(one) / pl.count(one).sqrt()).alias(f"{header(one)} SE"),
            )
        ),
    )
    has_seeds = pl.any_horizontal(pl.col(_SEATED).is_in(with_several_seeds(panel)))
    intervals = bootstrapped(episodes, pl.col("overall"), _ROW, has_seeds).rename(
        {f"bootstrap_{end}": f"Overall, bootstrap {end}" for end in ("low", "high")}
    )
    caption = (
        f"As in ALSO's tables: an episode's score by {panel.label} is the mean of its counted "
        "seats. The standard error treats episodes as independent, so it is too small where "
        f"scenarios or training seeds differ. {BOOTSTRAP}{unplayed_warning(panel)}"
    )
    table = _with_planned_episodes(figures, panel).join(intervals, on=_ROW, how="left").sort(_ROW)
    title = "Mean and standard error by pairing"
    yield Table(*tag("episode-means", title), presented(table), caption)


def _with_planned_episodes(figures: pl.DataFrame, panel: Panel) -> pl.DataFrame:
    """The plan counts a pairing's seats in both orders together."""
    first, second = map(pl.col, _SEATED)
    is_second, left = pl.col("counted") == "seat 1", pl.col("unplayed")
    figures = figures.with_columns(
        policy=pl.when(is_second).then(second).otherwise(first),
        partner=pl.when(is_second).then(first).otherwise(second),
    ).join(unplayed_seats(panel, PAIRING), on=PAIRING, how="left")
    has_one_row = (first == second) & (pl.col("counted") == _BOTH).all().over(PAIRING)
    unplayed = pl.when((left == 0) | has_one_row).then(left // 2)
    return with_planned(figures, unplayed).drop(*PAIRING, "unplayed")
