"""Reads the episodes of a file or a folder, one at a time."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from duologue.core.episode import Episode
from duologue.core.tasks import NUM_SEATS, Task
from duologue.data.catalog import Catalog, read_dump
from duologue.data.containers.kinds import RawRecord, is_metadata
from duologue.data.containers.reading import is_redis_dump, read_records
from duologue.data.imported.moves import read_episode, stop_reason
from duologue.data.imported.profiles import Profiles
from duologue.data.imported.record import EpisodeRecord
from duologue.data.imported.scenes import build_task, read_scene, seat_names
from duologue.data.imported.verdicts import Verdict, read_verdict
from duologue.data.skipped import SkippedRecords
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.judging.rules import RuleJudge
from duologue.validation import validate

UNKNOWN_MODEL = "unknown"
MAX_TURNS = 10_000


class ImportedEpisode(NamedTuple):
    """An episode that was played elsewhere, with its models and scores."""

    id: str
    episode: Episode
    stop_reason: str
    seat_models: tuple[str, ...]
    judge_model: str
    verdict: Verdict | None
    # For a game, which is scored here and not taken on trust.
    rules: RuleJudge | None = None


class EpisodeSource:
    """Iterates over the episodes in a file or a folder.

    A bad record is an error, except in a Redis dump, where nobody could fix it.
    """

    def __init__(self, path: Path, catalog: Catalog | None) -> None:
        self._path = path
        self._given = Profiles(catalog) if catalog else None
        self._skipped = SkippedRecords(is_strict=not is_redis_dump(path))
        self._num_unmatched = 0
        self._num_without_relationship = 0

    def __iter__(self) -> Iterator[ImportedEpisode]:
        for found in read_records(self._path, ["episodes"]):
            imported = None
            with self._skipped.catching("episodes that cannot be read"):
                imported = self._convert(found)
            if imported:
                yield imported

    def notes(self) -> list[str]:
        notes = self._skipped.notes()
        if self._given and self._num_unmatched:
            notes.append(
                f"Episodes whose scenario or characters are not in --tasks: "
                f"{self._num_unmatched:,}. Their own text was used."
            )
        if self._num_without_relationship:
            notes.append(
                "Episodes that do not say how well their characters know each other: "
                f"{self._num_without_relationship:,}. Their relationship is unknown. For the real "
                "relationships, import into a new folder with --tasks."
            )
        return notes

    @cached_property
    def _own_profiles(self) -> Profiles:
        """The profiles in the same container. This reads it once more, so it waits for a need."""
        catalog = Catalog(str(self._path))
        with self._skipped.catching("sets of profiles that cannot be read"):
            catalog = read_dump(self._path)
        return Profiles(catalog)

    def _convert(self, found: RawRecord) -> ImportedEpisode | None:
        where = found.where
        if is_metadata(found.data):
            self._skipped.add("lines that hold metadata and no episode", where)
            return None
        record = validate(EpisodeRecord, found.data, where)
        if record.num_players > NUM_SEATS:
            self._skipped.add(f"episodes of more than {NUM_SEATS} players", where)
            return None
        if max(len(record.messages), (record.social_interactions or "").count("\n")) > MAX_TURNS:
            raise InputError(f"{where}: is over the limit of {MAX_TURNS:,} turns or lines.")
        names = seat_names(record, where)
        episode = read_episode(record, self._task(record, names, where), where)
        verdict = read_verdict(record, names, where)
        judge_model, *seat_models = record.models or [UNKNOWN_MODEL] * (1 + NUM_SEATS)
        scores = verdict.scores if verdict else None
        id = record.episode_id or digest(
            record.scenario, names, episode.moves, record.models, scores
        )
        ending = stop_reason(record, episode)
        return ImportedEpisode(
            id.lower(), episode, ending, tuple(seat_models), judge_model, verdict
        )

    def _task(self, record: EpisodeRecord, names: tuple[str, ...], where: str) -> Task:
        task = None if record.scenario else self._own_profiles.task_of(record, names)
        if task is None and self._given:
            task = self._given.task_of(record, names)
        if task:
            return task
        scene = read_scene(record, names, where)
        self._num_unmatched += 1
        task = build_task(scene, record, where)
        self._num_without_relationship += not task.is_relationship_known
        return task
