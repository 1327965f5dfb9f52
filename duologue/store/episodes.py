"""Stored rows as the records that units take."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa

from duologue.agents.play import episode_seed
from duologue.core.decisions import Decision
from duologue.core.episode import Episode, Move
from duologue.core.questions import Call
from duologue.core.scope import Entry
from duologue.core.tasks import Task
from duologue.judging.judging import Judging, Scorer
from duologue.store.snapshot import Snapshot


def stored_episode(row: Mapping[str, Any], task: Task) -> Episode:
    return Episode(task, msgspec.convert(row["turns"], tuple[Move, ...]))


def stored_judging(judge: Scorer, row: Mapping[str, Any], task: Task, run_seed: int) -> Judging:
    """The same unit that would have followed the play of this row of `episodes`."""
    seed = episode_seed(run_seed, task.id, row["tested_seat"], row["repeat"])
    return Judging(judge, row["episode_id"], stored_episode(row, task), seed)


def stored_entries(snapshot: Snapshot, unit_ids: pl.Series) -> Iterator[Entry]:
    """These units' calls and decisions, as the journal held them."""
    for piece in snapshot.pieces_of("calls", unit_ids):
        yield from msgspec.convert(_without_nulls(piece), list[Call])
    for piece in snapshot.pieces_of("decisions", unit_ids):
        yield from msgspec.convert(_without_nulls(piece), list[Decision])


def _without_nulls(piece: pa.Table) -> list[dict[str, Any]]:
    """So a field that is newer than the part gets its default."""
    return [{k: v for k, v in row.items() if v is not None} for row in piece.to_pylist()]


def finished_episodes(snapshot: Snapshot) -> pl.DataFrame:
    """The `episode_id` of each, and its `unit_id`: a corpus task plays several."""
    finished = (
        snapshot.scan("episodes").filter(status="ok").select("episode_id", "unit_id").collect()
    )
    return finished.filter(pl.col("unit_id").is_in(snapshot.ids("ok").implode()))


def episode_rows(snapshot: Snapshot, episodes: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """The whole rows of some of `finished_episodes`, a few in memory at a time."""
    wanted = set(episodes["episode_id"])
    for piece in snapshot.pieces_of("episodes", episodes["unit_id"].unique()):
        yield from (row for row in piece.to_pylist() if row["episode_id"] in wanted)
