"""Chooses the transcripts that a report holds when it cannot hold them all."""

import polars as pl

SEED = 0
SHARE_FOR_FAILURES = 0.1
# Those of the leading dimension are taken in any case.
SHARE_FOR_EXTREMES = 0.4
EPISODES_PER_DRAW = 6
# Episodes that agree in these met the same task and the same random draws.
_DRAW = ["task_id", "repeat", "tested_seat"]


def choose_episodes(
    episodes: pl.DataFrame, limit: int, extremes: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Failures, then `extremes`, then several episodes of a draw at a time, scenario by scenario.

    Those of a draw share a partner where they can, so that they are worth reading side by side.
    `episodes` has `run`, `has_failure`, and the short columns of that table.
    """
    if episodes.height <= limit:
        return episodes
    first = [_failures(episodes, "episode_id", limit)]
    if extremes is not None:
        keys = ["run", "episode_id"]
        has_room = pl.col("is_leading") | (pl.int_range(pl.len()) < limit * SHARE_FOR_EXTREMES)
        wanted = extremes.unique(keys, keep="first", maintain_order=True).filter(has_room)
        chosen = wanted.select(keys).join(episodes, on=keys, maintain_order="left")
        first.append(chosen.select(episodes.columns))
    draws = (
        episodes.group_by(draw=pl.struct(_DRAW).hash(SEED))
        .agg(pl.col("scenario_id").min())
        .sort("draw")
        .sort(pl.int_range(pl.len()).over("scenario_id"), "draw")
        .head(limit)
        .select("draw", order=pl.int_range(pl.len()))
    )
    partner = pl.when(tested_seat=1).then("policy_0").otherwise("policy_1")
    matched = (
        episodes.with_columns(draw=pl.struct(_DRAW).hash(SEED))
        .join(draws, on="draw")
        .sort(pl.struct("draw", partner).hash(SEED), pl.struct("run", "episode_id").hash(SEED))
        .with_columns(rank=pl.int_range(pl.len()).over("draw"))
        .sort(pl.col("rank") // EPISODES_PER_DRAW, "order", "rank")
        .select(episodes.columns)
    )
    return pl.concat([*first, matched]).unique(["run", "episode_id"], maintain_order=True)[:limit]


def choose_contexts(contexts: pl.DataFrame, limit: int) -> pl.DataFrame:
    if contexts.height <= limit:
        return contexts
    others = contexts.sort(pl.struct("run", "id").hash(SEED))
    both = pl.concat([_failures(contexts, "id", limit), others.head(limit)])
    return both.unique(["run", "id"], maintain_order=True)[:limit]


def _failures(rows: pl.DataFrame, key: str, limit: int) -> pl.DataFrame:
    """Of each kind in turn, so that a rare kind is not crowded out."""
    failed = rows.filter("has_failure").sort(pl.struct("run", key).hash(SEED))
    kind = [name for name in ("status", "stop_reason") if name in rows.columns]
    in_turn = failed.sort(pl.int_range(pl.len()).over(kind), maintain_order=True)
    return in_turn.head(max(int(limit * SHARE_FOR_FAILURES), limit > 2))
