"""Mean scores and usage, as the closing table and `status` show them."""

from collections.abc import Mapping, Sequence

import polars as pl

from duologue.core.tasks import MIXED

PAIRING = ["policy", "partner"]
# An episode's policies in the order of their seats, as one text.
PLAYERS = "players"
OVERALL = "overall"
# False for the copies that a session's branches keep of the calls that they share.
WAS_MADE = ~(pl.col("answered") & (pl.col("attempts") == 0)).fill_null(False)


def default_score(names: Sequence[str], *, is_by_rule: bool) -> str:
    """Which of a judge's scores is meant when the user names none."""
    if is_by_rule:
        return names[0]
    return "goal" if "goal" in names else OVERALL


def partner_of(policies: Sequence[str], seat: int) -> str:
    """The policy of the other seats. If they differ, it is all of them in order: "b + c"."""
    others = [*policies[:seat], *policies[seat + 1 :]]
    return others[0] if len(set(others)) == 1 else MIXED.join(others)


def renamed(episodes: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
    """With these names for each seat's policy."""
    return episodes.with_columns(pl.col("policies").list.eval(pl.element().replace(dict(names))))


def seats(episodes: pl.LazyFrame, *columns: str, every: bool = False) -> pl.LazyFrame:
    """A row for each seat whose scores count: the tested one if there is one, otherwise each.

    With `every`, all seats have a row.
    """
    key = pl.col("policies").list.join("\n").hash().alias("_seating")
    seatings = episodes.select(key, "policies").unique("_seating").collect().rows()
    rows = [
        (seating, seat, policy, partner_of(policies, seat))
        for seating, policies in seatings
        for seat, policy in enumerate(policies)
    ]
    types = {"_seating": pl.UInt64, "seat": pl.Int64, "policy": pl.String, "partner": pl.String}
    return (
        episodes.with_columns(key)
        .join(pl.LazyFrame(rows, types, orient="row"), on="_seating", maintain_order="left_right")
        .filter(every | (pl.col("tested_seat").fill_null(pl.col("seat")) == pl.col("seat")))
        .select("episode_id", *columns, "seat", *PAIRING)
    )


def counted_scores(
    episodes: pl.LazyFrame, scores: pl.LazyFrame, judge: str, dimension: str
) -> pl.LazyFrame:
    """`seats` with one judge's `score`, for those that have it."""
    own = scores.filter((pl.col("dimension") == dimension) | (dimension == OVERALL), judge=judge)
    keys = ["episode_id", "seat"]
    return seats(episodes).join(own.group_by(keys).agg(pl.col("score").mean()), on=keys)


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


def outcome_rows(outcomes: pl.LazyFrame, episodes: pl.LazyFrame) -> pl.LazyFrame:
    """Each figure of each episode, with its policies in the order of their seats."""
    played = episodes.select(
        "episode_id", "scenario_id", pl.col("policies").list.join(", ").alias(PLAYERS)
    )
    return outcomes.join(played, on="episode_id", maintain_order="left")
