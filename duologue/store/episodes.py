"""Stored rows as the records that units take."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import polars as pl
import pyarrow as pa

from duologue.agents.play import episode_seed
from duologue.core.decisions import Decision
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode, Move
from duologue.core.observation import Observation
from duologue.core.questions import Call
from duologue.core.scope import Entry
from duologue.core.tasks import Task
from duologue.envs.game_environment import GameEnvironment
from duologue.envs.sotopia.environment import Sotopia
from duologue.judging.judging import Judging, Scorer
from duologue.store.id_set import IdSet
from duologue.store.manifest import Fingerprint
from duologue.store.retired import has_seat
from duologue.store.snapshot import Snapshot


def stored_episode(row: Mapping[str, Any], task: Task) -> Episode:
    return Episode(task, msgspec.convert(row["turns"], tuple[Move, ...]), row.get("seed") or 0)


def policies_of(row: Mapping[str, Any]) -> list[str]:
    """The policy in each seat of a row of `episodes`, of any release."""
    return row["policies"] or [row["policy_0"], row["policy_1"]]


def stored_environment(fingerprint: Fingerprint) -> Environment:
    """For a game it gives only views, since a run folder holds no code."""
    return msgspec.convert(fingerprint.env, GameEnvironment if fingerprint.game else Sotopia)


class _StoredState(NamedTuple):
    seen: Observation

    def observation(self, seat: int) -> Observation:
        return self.seen

    def why_illegal(self, seat: int, action: Action) -> None:
        return None


def as_observed(episode: Episode, observation: str | None) -> Episode:
    """With a stored observation as its state, so that its seat's prompt can be rebuilt."""
    if observation is None:
        return episode
    state = _StoredState(msgspec.json.decode(observation, type=Observation))
    return msgspec.structs.replace(episode, state=state)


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


def retired_episodes(snapshot: Snapshot, names: Collection[str]) -> pl.Series:
    """The ids of the stored episodes in which one of these policies has a seat."""
    if not names:
        return pl.Series(dtype=pl.String)
    own = snapshot.scan("episodes").filter(has_seat(names))
    return own.select("episode_id").collect().to_series()


def finished_episodes(snapshot: Snapshot) -> pl.DataFrame:
    """The `episode_id` of each, and its `unit_id`: a corpus task plays several."""
    if snapshot.index.is_empty():  # A query takes long enough to show in a grid of new folders.
        return pl.DataFrame(schema={"episode_id": pl.String, "unit_id": pl.String})
    finished = (
        snapshot.scan("episodes").filter(status="ok").select("episode_id", "unit_id").collect()
    )
    return finished.filter(pl.col("unit_id").is_in(snapshot.ids("ok").implode()))


def finished_rows(snapshot: Snapshot, *columns: str) -> Iterator[dict[str, Any]]:
    """These columns of every one of `finished_episodes`, or all, without holding a list of them."""
    failed = IdSet(snapshot.ids("failed"))
    for piece in snapshot.pieces("episodes"):
        rows = piece.select({"status", "unit_id", *(columns or piece.column_names)}).to_pylist()
        yield from (row for row in rows if row["status"] == "ok" and row["unit_id"] not in failed)


def episode_rows(snapshot: Snapshot, episodes: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """The whole rows of some of `finished_episodes`, a few in memory at a time."""
    wanted = set(episodes["episode_id"])
    for piece in snapshot.pieces_of("episodes", episodes["unit_id"].unique()):
        yield from (row for row in piece.to_pylist() if row["episode_id"] in wanted)
