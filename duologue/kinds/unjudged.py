"""The judgings that a folder's finished episodes still lack."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import polars as pl

from duologue.core.units import Unit
from duologue.judging.judging import Scorer, judging_id
from duologue.store.episodes import (
    episode_rows,
    finished_episodes,
    retired_episodes,
    stored_judging,
)
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks


def to_judge(snapshot: Snapshot, retired: Collection[str]) -> pl.DataFrame:
    """`finished_episodes`, without those of retired policies."""
    ids = retired_episodes(snapshot, retired).implode()
    return finished_episodes(snapshot).filter(~pl.col("episode_id").is_in(ids))


def unjudged(
    snapshot: Snapshot, judges: Sequence[Scorer], seed: int, retired: Collection[str] = ()
) -> list[Iterator[Unit]]:
    """For each judge, the judgings that the folder's finished episodes still lack."""
    if not judges or snapshot.index.is_empty():
        return []
    tasks, played = read_tasks(snapshot.folder), to_judge(snapshot, retired)

    def stream(judge: Scorer) -> Iterator[Unit]:
        lacking = pl.Series(_lacking(played["episode_id"], judge, snapshot), dtype=pl.String)
        for row in episode_rows(
            snapshot, played.filter(pl.col("episode_id").is_in(lacking.implode()))
        ):
            yield stored_judging(judge, row, tasks[row["task_id"]], seed)

    return [stream(judge) for judge in judges]


def count_unjudged(episode_ids: Iterable[str], judge: Scorer, snapshot: Snapshot) -> int:
    return len(_lacking(episode_ids, judge, snapshot))


def _lacking(episode_ids: Iterable[str], judge: Scorer, snapshot: Snapshot) -> list[str]:
    return [id for id in episode_ids if judging_id(id, judge.name) not in snapshot.done]
