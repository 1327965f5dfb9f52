"""Mines the scenarios and seats in which a policy falls furthest below what can be reached."""

import polars as pl

from duologue.analysis.stats.intervals import SCENARIO
from duologue.analysis.study import Panel

NUM_DEVIATIONS = 3
MIN_SCORES = 2


def difficulties(panel: Panel, policy: str, dimension: str) -> pl.DataFrame:
    """The hardest first. Clipping makes many ties, which go to the policy's lower mean."""
    floor, ceiling = panel.ranges.get(dimension, (None, None))
    every = pl.col(dimension)
    own = every.filter(pl.col("policy") == policy)
    return (
        panel.scored_seats.group_by(SCENARIO, "seat")
        .agg(
            upper=(every.mean() + NUM_DEVIATIONS * every.std()).clip(floor, ceiling),
            lower=(own.mean() - NUM_DEVIATIONS * own.std()).clip(floor, ceiling),
            mean=own.mean(),
            scored=own.len(),
        )
        .filter(pl.col("scored") >= MIN_SCORES)
        .select(
            pl.col(SCENARIO).alias("scenario"),
            "seat",
            (pl.col("upper") - pl.col("lower")).round(4).alias("difficulty"),
            pl.col("mean").round(4),
            "scored",
        )
        .sort("difficulty", "mean", "scenario", "seat", descending=[True, False, False, False])
        .collect()
    )
