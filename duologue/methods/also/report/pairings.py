"""The ALSO paper's tables: means by pairing and paired differences, with bootstrap intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from duologue.analysis.blocks import Block, Table
from duologue.analysis.frames import (
    Tag,
    header,
    headline,
    stored_counts,
    unplayed_seats,
    unplayed_warning,
    with_headers,
    with_planned,
)
from duologue.analysis.stats.headers import select_columns
from duologue.analysis.stats.means import COUNTS
from duologue.analysis.stats.paired import matched_seats
from duologue.analysis.stats.results import against_baseline
from duologue.analysis.stats.seats import SEED
from duologue.analysis.stats.stopped import stopped_runs
from duologue.analysis.study import Panel
from duologue.analysis.summary import PAIRING

NUM_RESAMPLES = 2000
BOOTSTRAP = (
    f"The bootstrap interval resamples scenarios {NUM_RESAMPLES:,} times. It is meant as 95%, but "
    "covers about 93% with 14 scenarios. It cannot cover training seeds or early stopping, so a "
    "policy with several seeds has none, and nor has a run with stopping."
)
_ENDS = ["bootstrap_low", "bootstrap_high"]
_SEATED = ["Seat 0", "Seat 1"]
_ROW = [*_SEATED, "counted"]
_BOTH = "both seats"


def bootstrap(totals: list[float], sizes: list[int]) -> tuple[float | None, float | None]:
    """The 95% percentile interval of a mean, from each scenario's total and size."""
    if len(totals) < 2:
        return None, None
    rng, cells_s2 = np.random.default_rng(0), np.column_stack([totals, sizes])
    num_batches = 1 + NUM_RESAMPLES * len(totals) // 1_000_000
    draws = []
    for batch in np.array_split(np.arange(NUM_RESAMPLES), min(num_batches, NUM_RESAMPLES)):
        chosen_rs = rng.integers(len(totals), size=(len(batch), len(totals)))
        draws.append(cells_s2[chosen_rs, 0].sum(axis=1) / cells_s2[chosen_rs, 1].sum(axis=1))
    low, high = np.percentile(np.concatenate(draws), [2.5, 97.5])
    return (None, None) if np.isclose(low, high) else (float(low), float(high))


def bootstrapped(
    rows: pl.DataFrame, value: pl.Expr, by: Sequence[str], has_none: pl.Expr
) -> pl.DataFrame:
    """`by`, `bootstrap_low` and `bootstrap_high`, without the groups that `has_none` marks."""
    cells = (
        rows.filter(value.is_not_null())
        .group_by(*by, "scenario_id")
        .agg(total=value.sum(), size=pl.len())
        .filter(~has_none)
        .sort("scenario_id")
        .group_by(by)
        .agg("total", "size")
    )
    ends = [bootstrap(*own) for own in cells["total", "size"].rows()]
    schema = dict.fromkeys(_ENDS, pl.Float64)
    return cells.select(by).hstack(pl.DataFrame(ends, schema, orient="row"))


def with_several_seeds(panel: Panel) -> list[str]:
    seeds = panel.seats.select("policy", SEED).drop_nulls().unique()
    return seeds.filter(pl.col("policy").is_duplicated())["policy"].unique().to_list()


def episode_differences(panel: Panel, wanted: str | None, tag: Tag) -> Iterator[Block]:
    panel, by = replace(panel, dimensions=()), ["policy", "match"]
    baseline, table = against_baseline(panel, wanted)
    if table.is_empty():
        return
    seeded = with_several_seeds(panel)
    has_none = pl.col("policy").is_in(seeded) | (baseline in seeded or any(stopped_runs(panel)))
    gain = pl.col("difference").struct["overall"]
    intervals = bootstrapped(matched_seats(panel, baseline), gain, by, has_none)
    table = table.join(intervals, on=by, how="left", maintain_order="left")
    counts = ["pairs", *COUNTS, *(f"baseline_{count}" for count in COUNTS)]
    caption = (
        f"Overall by {panel.label}. Seats, the test and the 95% interval are those of the paired "
        f"differences, and p is not corrected. {BOOTSTRAP}"
    )
    table = select_columns(table, [*by, "difference", "low", "high", "p", *_ENDS, *counts])
    yield Table(*tag("episode-differences", f"Overall minus that of {baseline}"), table, caption)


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
    has_none = has_seeds | any(stopped_runs(panel))
    intervals = bootstrapped(episodes, pl.col("overall"), _ROW, has_none).rename(
        {f"bootstrap_{end}": f"Overall, bootstrap {end}" for end in ("low", "high")}
    )
    caption = (
        f"As in ALSO's tables: an episode's score by {panel.label} is the mean of its counted "
        "seats. The standard error treats episodes as independent, so it is too small where "
        f"scenarios or training seeds differ. {BOOTSTRAP}{unplayed_warning(panel)}"
    )
    table = _with_planned_episodes(figures, panel).join(intervals, on=_ROW, how="left").sort(_ROW)
    title = "Mean and standard error by pairing"
    yield Table(*tag("episode-means", title), with_headers(table), caption)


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
