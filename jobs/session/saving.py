"""Writes a session's episodes and verdicts to a run folder, as a job of episodes would."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import polars as pl
from msgspec import structs

from duologue.agents.custom_play import EDITED, CustomPlay
from duologue.agents.play import Play
from duologue.config.schema import Config
from duologue.core.model import TOKEN_COLUMNS
from duologue.core.units import Result
from duologue.jobs.running.cell import Cell
from duologue.jobs.session.results import SessionEpisode, root_id
from duologue.judging.judging import Scorer, judging_id
from duologue.kinds.base import JobKind
from duologue.kinds.episodes import seats_when_done
from duologue.logs import log, muted
from duologue.store.episodes import stored_episode
from duologue.store.folder import Folder
from duologue.store.lock import locked
from duologue.store.manifest import Manifest

_POLICY_COLUMNS = ("policy", "policy_0", "policy_1")


class Made(NamedTuple):
    """An episode with the result of its play, and those of its judgings by the judge's name."""

    episode: SessionEpisode
    result: Result
    judgings: dict[str, Result]

    @property
    def play(self) -> CustomPlay:
        """Under the id and the policies' names that it is saved with."""
        play, mark = self.episode._play, EDITED * self.episode.is_edited
        policies = tuple(structs.replace(one, name=one.name + mark) for one in play.policies)
        return structs.replace(play, episode_id=self.episode.id, policies=policies)


def worth_saving(made: Sequence[Made]) -> list[Made]:
    """All but the unscored states that another episode has gone on from."""
    passed = {
        (root_id(one.episode._play), one.episode.moves[:end])
        for one in made
        for end in range(len(one.episode.moves))
    }
    return [
        one
        for one in made
        if one.judgings or (root_id(one.episode._play), one.episode.moves) not in passed
    ]


class _SavedJob(JobKind):
    """A job whose units have already run."""

    name = "episodes"

    def __init__(
        self, plays: Sequence[CustomPlay], judges: Sequence[Scorer], *arguments: Any, **options: Any
    ) -> None:
        self._plays, self.judges = plays, judges
        super().__init__(*arguments, **options)

    def prepare(self) -> None:
        self.tasks = list({play.task.id: play.task for play in self._plays}.values())
        policies = {one.name: one for play in self._plays for one in play.policies}
        self.fingerprint = self.describe(policies.values(), self.judges, env=self.config.env)
        self.check_policies({play.policies for play in self._plays})
        self.groups = []
        known = {*self.stored.ids(kind=Play.kind), *(play.id for play in self._plays)}
        self.planned = {Play.kind: len(known)}

    def before_writing(self, manifest: Manifest) -> None:
        new = (play for play in self._plays if play.id not in self.stored.done)
        manifest.plan_seats(seats_when_done(self.stored, new))


def save(
    config: Config,
    made: Sequence[Made],
    judges: Sequence[Scorer],
    served: Mapping[str, str],
    paid: set[object],
) -> None:
    """`paid` holds the calls that this session has saved in this folder before."""
    with locked(Folder(config.out)) as check_lock:
        with muted():
            cell = Cell(
                config, check_lock, make=partial(_SavedJob, [one.play for one in made], judges)
            )
        stored, results, now_paid = cell.job.stored, [], set(paid)
        is_ours = pl.col("episode_id").is_in([one.episode.id for one in made])
        held = stored.scan("episodes").filter(is_ours, status="ok").collect().to_dicts()
        rows = {row["episode_id"]: row for row in held}
        # A call that several share counts for the unedited episode.
        for one in sorted(made, key=lambda one: one.episode.is_edited):
            id, task = one.episode.id, one.episode.task
            if id in rows and stored_episode(rows[id], task).moves != one.episode.moves:
                log.warning(f"episode {id} is not saved: the folder has it with other moves.")
                continue
            units = {id: one.result} | {judging_id(id, k): v for k, v in one.judgings.items()}
            results += [
                _as_stored(result, unit_id, one.episode, now_paid)
                for unit_id, result in units.items()
                if unit_id not in stored.done
            ]
        cell.begin(served)
        if results:
            cell.commit(results)
        paid |= now_paid
        cell.finish()


def _as_stored(result: Result, unit_id: str, episode: SessionEpisode, paid: set[object]) -> Result:
    """Branches share calls. Each keeps them, to rebuild its prompts, but they count only once."""
    tables = msgspec.msgpack.decode(result.packed_rows)
    for row in (row for rows in tables.values() for row in rows):
        if "episode_id" in row:
            row["episode_id"] = episode.id
        for column in row.keys() & _POLICY_COLUMNS:
            row[column] += EDITED * episode.is_edited
        if "policies" in row:
            row["policies"] = [name + EDITED * episode.is_edited for name in row["policies"]]
    for row in tables.get("calls", ()):
        if (key := (row["unit_id"], row["place"], row["request_hash"])) in paid:
            row |= dict.fromkeys((*TOKEN_COLUMNS, "attempts"), 0) | {"latency_s": None}
        paid.add(key)
    return structs.replace(result, unit_id=unit_id, packed_rows=msgspec.msgpack.encode(tables))
