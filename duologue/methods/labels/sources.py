"""The runs that `job: label` reads."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from duologue.core.tasks import Task
from duologue.errors import InputError, suggest
from duologue.methods.labels.config import LabelConfig
from duologue.methods.labels.subjects import Outcomes, mental_states, source_id
from duologue.store.episodes import episode_rows, finished_episodes
from duologue.store.folder import Folder, join_path, split_path
from duologue.store.lock import is_locked
from duologue.store.manifest import FILE, read_manifest
from duologue.store.pipeline import read_stages
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks


class Source:
    """A run that is being labelled, with its mental states and outcomes."""

    def __init__(self, folder: Folder, outcomes: Outcomes) -> None:
        if is_locked(folder):
            raise InputError(f"label.source: a job is working on {folder.label}. Let it end first.")
        self.snapshot, self.manifest = Snapshot(folder), read_manifest(folder)
        self.id, self.tasks = source_id(self.manifest), read_tasks(folder)
        self.judge = outcomes.judge_in(self.manifest.fingerprint)
        self._outcomes = outcomes

    @cached_property
    def states(self) -> pl.DataFrame:
        return mental_states(self.snapshot, self.manifest.fingerprint).collect()

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        return self._outcomes.of(self.snapshot, self.judge or "").collect()

    def subjects(self, frame: pl.DataFrame) -> Iterator[dict[str, Any]]:
        return ({"source_id": self.id} | row for row in frame.iter_rows(named=True))

    def with_episodes(self, frame: pl.DataFrame) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Each subject with its row of `episodes`, a few of which are in memory at a time."""
        frame = frame.sort(frame.columns)
        spans = frame.with_row_index().group_by("episode_id").agg(pl.first("index"), pl.len())
        span_of = {id: span for id, *span in spans.iter_rows()}
        wanted = finished_episodes(self.snapshot).join(spans, on="episode_id", how="semi")
        for row in episode_rows(self.snapshot, wanted):
            for subject in self.subjects(frame.slice(*span_of[row["episode_id"]])):
                yield subject, row


def open_sources(settings: LabelConfig, out: str) -> list[Source]:
    """Without a `source`, the run or the pipeline whose folder holds `out`."""
    folders = [Folder(path) for path in settings.source]
    if not folders:
        folders = [split_path(out.rstrip("/"))[0]]
        if not (folders[0].exists(FILE) or read_stages(folders[0])):
            raise InputError(
                "label.source: Missing. Name the run to label, or write into it: out=RUN/labels."
            )
    sources: dict[str, Source] = {}
    for folder in folders:
        if not (played := played_runs(folder)):
            if not read_stages(folder):
                read_manifest(folder)  # It says why, if this is not a run folder at all.
            raise InputError(f"label.source: {folder.label} holds no run of job: episodes.")
        for source in (Source(one, settings.outcomes) for one in played):
            sources.setdefault(source.id, source)
    if settings.judge and not any(source.judge for source in sources.values()):
        known = {name: None for one in sources.values() for name in one.manifest.fingerprint.judges}
        known.pop(settings.judge, None)
        raise InputError(
            f"label.judge: no source has Goal scores by a judge '{settings.judge}'. "
            + suggest(settings.judge, known)
        )
    return list(sources.values())


def scenarios_of(sources: Sequence[Source]) -> dict[str, Task]:
    """One task of each scenario, by the scenario's id."""
    tasks: dict[str, Task] = {}
    for source in sources:
        own = {task.scenario.id: task for _, task in sorted(source.tasks.items(), reverse=True)}
        for id, task in own.items():
            if tasks.setdefault(id, task).scenario.text != task.scenario.text:
                raise InputError(
                    f"label.source: scenario {id} has another text in "
                    f"{source.snapshot.folder.label}. Label that run into a folder of its own."
                )
    return dict(sorted(tasks.items()))


def played_runs(folder: Folder) -> list[Folder]:
    """This run, or this pipeline's stages, if they are of `job: episodes`."""
    runs = [Folder(join_path(folder.label, name)) for name in read_stages(folder)] or [folder]
    return [
        one for one in runs if one.exists(FILE) and read_manifest(one).fingerprint.job == "episodes"
    ]
