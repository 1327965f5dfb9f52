"""`job: judge` scores stored episodes without playing them again.

It adds the scores to `out`. With `source`, it first copies that run's episodes there, and leaves
the source as it is.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import msgspec
import polars as pl

from duologue.agents.play import Play
from duologue.agents.policy import Policy
from duologue.config.policies import PlayerConfig
from duologue.config.schema import Config
from duologue.core.units import Unit
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.judging.judging import Scorer
from duologue.judging.rules import RuleJudge
from duologue.kinds.base import JobKind
from duologue.kinds.players import describe
from duologue.kinds.retiring import count_retired_units
from duologue.kinds.samples import SampleEpisodes, SampleTasks, stored_samples
from duologue.kinds.unjudged import count_unjudged, to_judge, unjudged
from duologue.store.episodes import episode_rows, finished_episodes
from duologue.store.folder import Folder
from duologue.store.manifest import (
    Fingerprint,
    Manifest,
    read_manifest,
    store_templates,
    stored_templates,
)
from duologue.store.parts import PartWriter
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks


class JudgeJob(JobKind):
    """Scores stored episodes without playing them again."""

    name = "judge"
    works_in_place = True
    needs_models = False

    @classmethod
    def check_config(cls, config: Config) -> None:
        if all(one.is_rules for one in config.judge) and not config.metric_configs():
            raise ValueError("judge: Missing. Add judge: {model: NAME}, or metrics.")

    @classmethod
    def adapter_users(cls, config: Config) -> dict[str, tuple[PlayerConfig, Policy]]:
        return {}

    @cached_property
    def judges(self) -> Sequence[Scorer]:
        """Only the job that plays a game scores it by rule, since it has the same rules."""
        return [one for one in self.config.judges() if not isinstance(one, RuleJudge)]

    def prepare(self) -> None:
        config, stored = self.config, self.stored
        self._source, self._earlier = stored, self.awaited(config.source)
        if self._earlier:
            if not (samples := self._earlier.episodes_to_come):
                raise InputError(
                    f"source: {config.source} will hold no episode to judge. Name another."
                )
            fingerprint, self.credit, self.planned = self._earlier.fingerprint, None, {}
            self.tasks, total = self._earlier.tasks, samples.total
            left = [total] * len(self.judges)
        else:
            fingerprint, played = self._open_source()
            total = len(played)
            left = [count_unjudged(played, judge, stored) for judge in self.judges]
        self.groups = [
            self.judging_group(judge, total, count)
            for judge, count in zip(self.judges, left, strict=True)
        ]
        self.planned = {**self.planned, **{group.kind: total for group in self.groups}}
        self.sample_tasks = SampleTasks.of(self.tasks)
        judges = describe(self.judges, config, self.prompts, self.template_folders)
        self.fingerprint = msgspec.structs.replace(fingerprint, judges=judges)

    def _open_source(self) -> tuple[Fingerprint, set[str]]:
        """The source's fingerprint, and the ids of all the episodes that `out` will hold."""
        stored, origin = self.stored, Folder(self.config.source or self.config.out)
        manifest = self._manifest = read_manifest(origin)
        if origin.address != stored.folder.address:
            self._source = read_consistently(origin, lambda now: now)
            self.warnings += manifest.warnings
        self.retired = manifest.retired.policies
        if finished_episodes(self._source).is_empty():
            raise InputError(
                f"{origin.label}: holds no finished episode to judge. Play some first."
            )
        if self._source is not stored:
            _refuse_other_transcripts(self._source, stored)
        # The kind of unit that played the episodes.
        job = manifest.fingerprint.job
        kind = self._kind = Play.kind if job == "episodes" else job
        known = {*self._source.ids(kind=kind), *stored.ids(kind=kind)}
        self.tasks, self.credit = list(read_tasks(origin).values()), manifest.credit
        self.planned = {kind: max(manifest.counts[kind].planned, len(known))}
        if self.retired:
            self.messages.append(
                f"The episodes of retired policies are not judged: {', '.join(self.retired)}."
            )
        held = (to_judge(one, self.retired)["episode_id"] for one in (self._source, stored))
        return manifest.fingerprint, set(chain(*held))

    def check_retired(self) -> None:
        """It plays no policy."""

    @cached_property
    def episodes_to_judge(self) -> SampleEpisodes | None:
        if self._earlier:
            return self._earlier.episodes_to_come
        return stored_samples(self._source.folder)

    @cached_property
    def episodes_to_come(self) -> SampleEpisodes | None:
        return self.episodes_to_judge

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return unjudged(snapshot, self.judges, self.fingerprint.seed, self.retired)

    def before_writing(self, manifest: Manifest) -> None:
        if self._source is self.stored:
            return
        if has_retired := bool(self.retired or manifest.retired.policies):
            manifest.planned_seats = {}  # The source's plan may have shrunk since the last copy.
        manifest.inherit(self._manifest)
        if has_retired:
            count_retired_units(manifest, self._source, self.stored)
            manifest.plan_episodes(self.planned[Play.kind])

    def set_up(self) -> None:
        """Copies the source's episodes."""
        source, out = self._source, self.stored.folder
        if source is self.stored:
            return
        for player in self.fingerprint.policies.values():
            store_templates(out, stored_templates(source.folder, player))
        lacking = [id for id in source.ids(kind=self._kind) if id not in self.stored.done]
        if lacking:
            tables = (table for table in source.tables if source.folder.names(table))
            pieces = {table: source.pieces_of(table, pl.Series(lacking)) for table in tables}
            PartWriter(out).commit(pieces, source.schema)


def _refuse_other_transcripts(source: Snapshot, stored: Snapshot) -> None:
    """Two runs of one config have the same episode ids, whatever was said in them."""

    def transcripts(snapshot: Snapshot) -> dict[str, str]:
        rows = episode_rows(snapshot, finished_episodes(snapshot))
        return {row["episode_id"]: digest(row["turns"]) for row in rows}

    if stored.done and not transcripts(stored).items() <= transcripts(source).items():
        raise InputError(
            f"out: {stored.folder.label} holds episodes that are not those of "
            f"{source.folder.label}. Choose another out."
        )
