"""A corpus's report, and each policy's S-IF, goal curve and deadlocks."""

from typing import Any

import polars as pl

from duologue.analysis.summary import PAIRING, seats
from duologue.store.snapshot import Snapshot


def _of_trace(field: str) -> pl.Expr:
    return pl.col("trace").list.eval(pl.element().struct.field(field))


def pairings(episodes: pl.LazyFrame, *columns: str) -> pl.LazyFrame:
    """A pairing as the config lists it: with a tested seat, the tested policy comes first."""
    tested = pl.col("tested_seat").fill_null(0).clip(0, 1)
    return episodes.select(
        "episode_id",
        *columns,
        policy=pl.col("policies").list.get(tested),
        partner=pl.col("policies").list.get(1 - tested),
    )


def split_by_kept(episodes: pl.LazyFrame, attempts: pl.LazyFrame) -> pl.LazyFrame:
    """A corpus's episodes, with the kept ones and the others as two policies."""
    outcome = pl.when("kept").then(pl.lit("kept")).otherwise(pl.lit("not kept"))
    joined = episodes.join(attempts.select("episode_id", "kept"), on="episode_id")
    return joined.with_columns(
        policy_0=outcome, policy_1=outcome, policies=pl.concat_list(outcome, outcome)
    )


def finished_attempts(snapshot: Snapshot) -> pl.LazyFrame:
    """The attempts of the tasks that did not fail."""
    return snapshot.scan("attempts").filter(pl.col("unit_id").is_in(snapshot.ids("ok").implode()))


def corpus_report(attempts: pl.LazyFrame, calls: pl.LazyFrame) -> dict[str, Any]:
    """The cost of an example counts all attempts, the rejected ones too."""
    turns = pl.col("trace").list.len()
    figures = (
        attempts.select(
            tasks=pl.col("unit_id").n_unique(),
            attempts=pl.len(),
            judged=(pl.col("verdict") != "failed").sum(),
            accepted=pl.col("accepted").sum(),
            not_restyled=_of_trace("restyled").list.count_matches(False).filter("kept").sum(),
            num_final=pl.col("final_score").filter("kept").count(),
            kept=pl.col("kept").sum(),
            examples=turns.filter("kept").sum(),
            entry_turn=pl.col("entry_turn").filter("kept").mean(),
            final_score=pl.col("final_score").filter("kept").mean(),
        )
        .collect()
        .row(0, named=True)
    )
    own = calls.join(attempts.select("unit_id"), on="unit_id", how="semi")
    tokens = pl.col("prompt_tokens") + pl.col("completion_tokens")
    requests, num_counted, total = (
        own.select(pl.len(), tokens.count().alias("counted"), tokens.sum()).collect().row(0)
    )
    has_cost = figures["examples"] and num_counted
    return figures | {
        "requests": requests,
        "tokens_per_example": total / figures["examples"] if has_cost else None,
    }


def strategy_shares(attempts: pl.LazyFrame) -> pl.DataFrame:
    """Over the kept attempts: each strategy's share of the turns, and of dialogues that have it."""
    turns = (
        attempts.filter("kept")
        .select("episode_id", strategy=_of_trace("strategy"))
        .explode("strategy")
        .collect()
    )
    return (
        turns.group_by("strategy")
        .agg(
            turns=pl.len() / max(1, turns.height),
            dialogues=pl.col("episode_id").n_unique() / max(1, turns["episode_id"].n_unique()),
        )
        .sort("turns", "strategy", descending=[True, False])
    )


def mean_sif(episodes: pl.LazyFrame, sif: pl.LazyFrame, name: str) -> pl.DataFrame:
    """Each mean is over the seats that have that figure, and is followed by their number."""
    return (
        sif.filter(judge=name)
        .join(seats(episodes), on=["episode_id", "seat"])
        .group_by("policy", "partner")
        .agg(
            pl.len(),
            pl.col("num_unreadable").sum(),
            pl.col("num_actions").mean(),
            *(
                figure
                for name in ("diversity", "relevance", "sif")
                for figure in (pl.col(name).mean(), pl.col(name).count().alias(f"num_{name}"))
            ),
        )
        .sort("policy", "partner")
        .collect()
    )


def goal_curves(episodes: pl.LazyFrame, ratings: pl.LazyFrame, name: str) -> pl.DataFrame:
    """The mean rating after each turn. An ended dialogue keeps its last, and is not `running`."""
    own = ratings.filter(judge=name).select("episode_id", "turn", "current")
    every = own.select("episode_id").unique().join(own.select("turn").unique(), how="cross")
    return (
        every.join(own, on=["episode_id", "turn"], how="left")
        .sort("episode_id", "turn")
        .with_columns(carried=pl.col("current").forward_fill().over("episode_id"))
        .join(pairings(episodes), on="episode_id")
        .group_by(*PAIRING, "turn")
        .agg(mean=pl.col("carried").mean(), running=pl.col("current").count())
        .sort(*PAIRING, "turn")
        .collect()
    )


def deadlock_rates(episodes: pl.LazyFrame, deadlocks: pl.LazyFrame, name: str) -> pl.DataFrame:
    """`recovered` is a share of the deadlocked dialogues."""
    return (
        deadlocks.filter(judge=name)
        .join(pairings(episodes), on="episode_id")
        .group_by(PAIRING)
        .agg(
            pl.len(),
            pl.col("deadlock_turn").is_not_null().mean().alias("deadlocked"),
            pl.col("recovered", "gain").mean(),
            pl.col("gain").count().alias("num_gains"),
        )
        .sort(PAIRING)
        .collect()
    )
