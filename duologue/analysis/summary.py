"""Mean scores and usage, as the closing table and `status` show them."""

from collections.abc import Mapping

import polars as pl

from duologue.core.tasks import NUM_SEATS

PAIRING = ["policy", "partner"]
# False for the copies that a session's branches keep of the calls that they share.
WAS_MADE = ~(pl.col("answered") & (pl.col("attempts") == 0)).fill_null(False)


def renamed(episodes: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
    """With these names for each seat's policy."""
    columns = pl.col(f"policy_{seat}" for seat in range(NUM_SEATS))
    return episodes.with_columns(columns.replace(dict(names)))


def seats(episodes: pl.LazyFrame, *columns: str) -> pl.LazyFrame:
    """A row for each seat whose scores count: the tested one if there is one, otherwise each."""
    return pl.concat(
        episodes.filter(pl.col("tested_seat").fill_null(seat) == seat).select(
            "episode_id",
            *columns,
            seat=pl.lit(seat, pl.Int64),
            policy=f"policy_{seat}",
            partner=f"policy_{1 - seat}",
        )
        for seat in range(NUM_SEATS)
    )


def mean_scores(episodes: pl.LazyFrame, scores: pl.LazyFrame, judge: str) -> pl.DataFrame:
    """One judge's mean for each policy, partner and dimension, over `num_scored` seats.

    A pairing that has episodes but no score has one row, with a null dimension and mean.
    `num_seats` also counts the seats of failed and unjudged episodes, which no mean includes.
    """
    counted = seats(episodes)
    means = (
        scores.filter(pl.col("judge") == judge)
        .join(counted, on=["episode_id", "seat"])
        .group_by(*PAIRING, "dimension")
        .agg(mean=pl.col("score").mean(), num_scored=pl.len())
    )
    totals = counted.group_by(PAIRING).agg(num_seats=pl.len())
    table = totals.join(means, on=PAIRING, how="left")
    return table.with_columns(pl.col("num_scored").fill_null(0)).sort(PAIRING).collect()


def sum_or_null(columns: pl.Expr) -> pl.Expr:
    """A sum that is null, and not 0, where no row has a value."""
    return pl.when(columns.count() > 0).then(columns.sum())


def usage(calls: pl.LazyFrame) -> pl.DataFrame:
    """Calls and tokens for each model. A count that no call reported stays null."""
    totals = (
        calls.filter(WAS_MADE)
        .group_by("model")
        .agg(
            pl.len().alias("calls"),
            (pl.col("status") != "ok").sum().alias("rejected"),
            sum_or_null(pl.col("prompt_tokens", "cached_tokens", "completion_tokens")),
        )
    )
    return totals.sort("model").collect()


def failures(units: pl.DataFrame) -> pl.DataFrame:
    """How many units failed for each reason, with one example."""
    return (
        units.filter(pl.col("status") == "failed")
        .group_by("kind", "reason")
        .agg(count=pl.len(), example=pl.col("error").first())
        .sort("count", "kind", "reason", descending=[True, False, False])
    )
