"""ALSO's bootstrap over scenarios, and the paired differences with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from duologue.analysis.blocks import Block, Table
from duologue.analysis.frames import Tag
from duologue.analysis.stats.headers import headed
from duologue.analysis.stats.means import COUNTS
from duologue.analysis.stats.paired import matched_seats
from duologue.analysis.stats.results import against_baseline
from duologue.analysis.stats.seats import SEED
from duologue.analysis.study import Panel

NUM_RESAMPLES = 2000
BOOTSTRAP = (
    f"The bootstrap interval resamples scenarios {NUM_RESAMPLES:,} times. It is meant as 95%, but "
    "covers about 93% with 14 scenarios. It cannot cover training seeds, so a policy with several "
    "has none."
)
_ENDS = ["bootstrap_low", "bootstrap_high"]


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
    rows: pl.DataFrame, value: pl.Expr, by: Sequence[str], has_seeds: pl.Expr
) -> pl.DataFrame:
    """`by`, `bootstrap_low` and `bootstrap_high`, without the groups that `has_seeds` marks."""
    cells = (
        rows.filter(value.is_not_null())
        .group_by(*by, "scenario_id")
        .agg(total=value.sum(), size=pl.len())
        .filter(~has_seeds)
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
    has_seeds = pl.col("policy").is_in(seeded) | (baseline in seeded)
    gain = pl.col("difference").struct["overall"]
    intervals = bootstrapped(matched_seats(panel, baseline), gain, by, has_seeds)
    table = table.join(intervals, on=by, how="left", maintain_order="left")
    counts = ["pairs", *COUNTS, *(f"baseline_{count}" for count in COUNTS)]
    caption = (
        f"Overall by {panel.label}. Seats, the test and the 95% interval are those of the paired "
        f"differences, and p is not corrected. {BOOTSTRAP}"
    )
    shown = headed(table, [*by, "difference", "low", "high", "p", *_ENDS, *counts])
    yield Table(*tag("episode-differences", f"Overall minus that of {baseline}"), shown, caption)
