"""What the searches of policies found while they played."""

from collections.abc import Iterator, Sequence

import polars as pl

from duologue.analysis.blocks import Block, Table
from duologue.analysis.frames import with_headers
from duologue.analysis.study import StudyRun


def play_search_blocks(runs: Sequence[StudyRun]) -> Iterator[Block]:
    searched = [
        run
        for run in runs
        if any(one.player.settings.get("search") for one in run.policies.values())
    ]
    if not searched or (table := pl.concat(map(_summary, searched))).is_empty():
        return
    caption = (
        "Scores are those of the search's own judge, so the best of several is higher than their "
        "mean even if that judge knows nothing. The leaderboard says whether a search helped."
    )
    table = table if len(runs) > 1 else table.drop("run")
    yield Table("play-search", "Search while playing", with_headers(table), caption)


def _summary(run: StudyRun) -> pl.DataFrame:
    score, contexts = pl.col("score"), run.snapshot.scan("contexts").drop_nulls("policy")
    return (
        run.snapshot.scan("candidates")
        .join(contexts.select("context_id", "policy"), on="context_id")
        .group_by(pl.lit(run.name).alias("run"), pl.col("policy").replace(run.policy_names))
        .agg(
            turns=pl.col("context_id").n_unique(),
            candidates=pl.len(),
            failed=score.null_count(),
            mean_score=score.mean(),
            mean_of_played=score.filter("kept").mean(),
        )
        .sort("policy")
        .collect()
    )
