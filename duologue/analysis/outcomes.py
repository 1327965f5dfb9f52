"""What a game's rules say of whole episodes, such as the share of deals, by pairing."""

import polars as pl

from duologue.analysis.stats.intervals import clustered_means
from duologue.analysis.study import Panel
from duologue.analysis.summary import PLAYERS, outcome_rows, renamed


def outcome_means(panel: Panel) -> pl.DataFrame:
    """Over the episodes that the panel counts. `n` is how many of them have that figure."""
    rows = []
    for run in panel.runs:
        counted = panel.seats.lazy().filter(run=run.name).select("episode_id")
        episodes = renamed(run.snapshot.scan("episodes"), run.policy_names)
        episodes = episodes.join(counted, on="episode_id", how="semi")
        own = outcome_rows(run.snapshot.scan("outcomes"), episodes)
        rows.append(own.filter(judge=panel.judge_names[run.name]))
    every = pl.concat(rows).rename({"name": "outcome"}).collect()
    shares = every.group_by("outcome").agg(is_share=pl.col("value").is_in([0.0, 1.0]).all())
    ends = pl.col("low", "high")
    return (
        clustered_means(every, "value", [PLAYERS, "outcome"], ())
        .join(shares, on="outcome")
        .with_columns(pl.when("is_share").then(ends.clip(0, 1)).otherwise(ends))
        .drop("is_share")
        .sort("outcome", PLAYERS)
    )
