"""Reads one run's counted seats, and a judge's scores for them."""

from collections.abc import Mapping

import polars as pl

from duologue.analysis.stats.identity import StudyPolicy
from duologue.analysis.summary import OVERALL, PAIRING, seats
from duologue.core.tasks import MIXED
from duologue.judging.judging import judging_id, judging_kind
from duologue.store.snapshot import Snapshot

# The training seeds of the adapters in this seat and the other, or null.
SEED, PARTNER_SEED = "training_seed", "partner_training_seed"
# Joins and groups need far less memory with 64 bits than with an id's text.
_EPISODE = pl.col("episode_id").hash().alias("_episode")


def counted_seats(
    snapshot: Snapshot, run: str, policies: Mapping[str, StudyPolicy]
) -> pl.DataFrame:
    """A run's counted seats, under the study's names. `status` is still the episode's."""
    shared = ["task_id", "scenario_id", "repeat", "status", "tested_seat"]
    episodes = snapshot.scan("episodes").select("episode_id", "policies", *shared).collect()
    every = seats(episodes.lazy(), *shared).collect()
    names = {one: study_name(one, policies) for key in PAIRING for one in every[key].unique()}
    return every.select(
        pl.lit(run).alias("run"),
        *("episode_id", "task_id", "scenario_id", "repeat", "seat"),
        pl.col(PAIRING).replace(names),
        "status",
        pl.col("tested_seat").is_not_null().alias("is_tested"),
        seed_of("policy", policies).alias(SEED),
        seed_of("partner", policies).alias(PARTNER_SEED),
    )


def study_name(name: str, policies: Mapping[str, StudyPolicy]) -> str:
    """What the study calls a run's policy, or a group's mix of partners."""
    parts = [name] if name in policies else name.split(MIXED)
    return MIXED.join(policies[one].name if one in policies else one for one in parts)


def seed_of(column: str, policies: Mapping[str, StudyPolicy]) -> pl.Expr:
    """The training seed of the policy that `column` gives under its name in its run."""
    seeds = {name: one.training and one.training.seed for name, one in policies.items()}
    return pl.col(column).replace_strict(seeds, default=None, return_dtype=pl.Int64)


def with_scores(
    seats: pl.DataFrame, snapshot: Snapshot, judge: str, columns: Mapping[str, str]
) -> pl.DataFrame:
    """`columns` names a column for each of the judge's dimensions."""
    score = pl.col("score").cast(pl.Float64)
    wide = (
        snapshot.scan("scores")
        .filter(judge=judge)
        .group_by(_EPISODE, "seat")
        .agg(
            pl.when(dimension=dimension).then(score).max().alias(column)
            for dimension, column in columns.items()
        )
        .collect(engine="streaming")
    )
    total = pl.sum_horizontal(columns.values(), ignore_nulls=False)
    joined = (
        seats.with_columns(_EPISODE)
        .join(wide, on=["_episode", "seat"], how="left", maintain_order="left")
        .drop("_episode")
        .with_columns((total / len(columns)).alias(OVERALL))
    )
    has_failed = (pl.col("status") != "ok") | _judge_failed(joined, snapshot, judge)
    return joined.with_columns(
        status=pl.when(pl.col(OVERALL).is_not_null())
        .then(pl.lit("scored"))
        .when(has_failed)
        .then(pl.lit("failed"))
        .otherwise(pl.lit("unjudged"))
    )


def transcript_hashes(snapshot: Snapshot, episode_ids: pl.Series) -> pl.DataFrame:
    """An episode without a turn has none."""
    turns = pl.col("turns")
    return (
        snapshot.scan("episodes")
        .filter(pl.col("episode_id").is_in(episode_ids.implode()))
        .select(
            "episode_id",
            _transcript=pl.when(turns.list.len() > 0).then(turns.hash()),
            _is_finished=pl.col("status") == "ok",
        )
        .collect(engine="streaming")
    )


def _judge_failed(seats: pl.DataFrame, snapshot: Snapshot, judge: str) -> pl.Expr:
    """A failed judging is known only by its unit's id, which is a hash of the episode's."""
    failed = set(snapshot.ids("failed", judging_kind(judge)))
    unscored = seats.filter(pl.col(OVERALL).is_null(), status="ok")["episode_id"].unique()
    ids = [id for id in unscored if judging_id(id, judge) in failed] if failed else []
    return pl.col("episode_id").is_in(pl.Series(ids, dtype=pl.String).implode())
