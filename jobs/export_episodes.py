"""`duologue export --format sotopia`: a run's finished episodes, with one judge's scores."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import polars as pl
import pyarrow.compute as pc

from duologue import registry
from duologue.analysis.stats.identity import player_hash
from duologue.core.environment import Environment
from duologue.core.episode import Episode, Move
from duologue.core.tasks import Task
from duologue.core.views import View
from duologue.data.imported.episodes import UNKNOWN_MODEL
from duologue.data.sorted_rows import SortedRows
from duologue.data.sotopia_shape import Exported, sotopia_row
from duologue.envs.sotopia.markup import GOAL_TAGS
from duologue.errors import InputError, suggest
from duologue.judging.judge import Score
from duologue.logs import log
from duologue.store.episodes import stored_environment
from duologue.store.folder import Folder, join_path
from duologue.store.manifest import FILE, Manifest, Player, read_manifest
from duologue.store.reserved import refuse_reserved
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks


class _Source(NamedTuple):
    folder: Folder
    manifest: Manifest
    judge: str | None

    @property
    def judge_model(self) -> str:
        model = self.judge and self.manifest.fingerprint.judges[self.judge].model.get("model")
        return model or self.judge or UNKNOWN_MODEL


class _Row(msgspec.Struct):
    """What is exported of a row of `episodes`. A `Move` has no thought."""

    episode_id: str
    task_id: str
    policies: list[str] | None
    policy_0: str
    policy_1: str
    stop_reason: str
    turns: tuple[Move, ...]


def export_episodes(paths: Sequence[str], judge: str | None, folder: Folder, name: str) -> None:
    _check_destination(folder, name)
    sources = [_open(Folder(path), judge) for path in paths]
    _refuse_lookalikes(sources)
    counts = Counter[str]()
    with folder.create(name) as file:
        for source in sources:
            for one in _episodes(source, counts):
                # In ASCII, since SOTOPIA reads the file in the machine's own encoding.
                file.write(json.dumps(sotopia_row(one)).encode() + b"\n")
                counts["scored" if one.scores else "unscored"] += 1
        if not (total := counts["scored"] + counts["unscored"]):
            raise InputError(f"{', '.join(paths)}: no episode is finished. Play some first.")
    for note in dict.fromkeys(note for source in sources for note in _notes(source.manifest)):
        log.info(note)
    log.info(
        f"Wrote {total:,} episodes to {join_path(folder.label, name)}. Without scores: "
        f"{counts['unscored']:,}. Left out, since their play failed: {counts['failed']:,}."
    )


def _check_destination(folder: Folder, name: str) -> None:
    if not name.lower().endswith(".jsonl"):
        raise InputError(f"--out: '{name}' should be a file's name that ends in .jsonl.")
    if folder.exists(FILE):
        raise InputError(f"--out: {folder.label} is a run's own folder. Write the file elsewhere.")
    refuse_reserved(folder, "--out")
    if folder.exists(name):
        raise InputError(f"--out: {join_path(folder.label, name)} exists. Choose another name.")


def _open(folder: Folder, judge: str | None) -> _Source:
    manifest = read_manifest(folder)
    if not registry.kind_of(manifest).has_episodes:
        job = manifest.fingerprint.job
        raise InputError(f"{folder.label}: is a run of job: {job}, which stores no episodes.")
    judges = [
        name for name, one in manifest.fingerprint.judges.items() if "dimensions" in one.settings
    ]
    if judge is None and len(judges) > 1:
        raise InputError(
            f"--judge: Missing. A row holds one judge's scores, and {folder.label} has those of: "
            f"{', '.join(judges)}."
        )
    if judge is not None and judge not in judges:
        raise InputError(
            f"--judge: {folder.label} has no judge '{judge}'. {suggest(judge, judges)}"
        )
    return _Source(folder, manifest, judge or next(iter(judges), None))


def _refuse_lookalikes(sources: Sequence[_Source]) -> None:
    """The file gives only names and ids, so whoever reads it will pool what shares one."""
    if len(sources) == 1:
        return
    hashes: dict[str, str] = {}
    ids = pl.Series(dtype=pl.String)
    for source in sources:
        label, fingerprint = source.folder.label, source.manifest.fingerprint
        players = {f"policy '{name}'": one for name, one in fingerprint.policies.items()}
        if source.judge:
            players[f"judge of model '{source.judge_model}'"] = fingerprint.judges[source.judge]
        for what, player in players.items():
            if hashes.setdefault(what, player_hash(player)) != player_hash(player):
                raise InputError(f"{label}: its {what} is not an earlier run's. Export them apart.")
        own = read_consistently(
            source.folder, lambda now: now.scan("episodes").select("episode_id").collect()
        )
        if (ids := pl.concat([ids, own["episode_id"]])).is_duplicated().any():
            raise InputError(f"{label}: shares episode ids with an earlier run. Export them apart.")


def _episodes(source: _Source, counts: Counter[str]) -> Iterator[Exported]:
    policies, tag = source.manifest.fingerprint.policies, os.path.basename(source.folder.root)
    episodes, scores, num_failed = read_consistently(source.folder, partial(_read, source.judge))
    counts["failed"] += num_failed
    tasks, env = read_tasks(source.folder), stored_environment(source.manifest.fingerprint)
    for row in episodes.distinct():
        task, seated = tasks[row.task_id], row.policies or [row.policy_0, row.policy_1]
        yield Exported(
            row.episode_id,
            tag,
            (source.judge_model, *(policies[name].marked(name) for name in seated)),
            Episode(task, row.turns),
            [_view(env, policies[name], task, seat) for seat, name in enumerate(seated)],
            row.stop_reason,
            list(chain(*scores.get(row.episode_id))),
        )


def _read(
    judge: str | None, snapshot: Snapshot
) -> tuple[SortedRows[_Row], SortedRows[list[Score]], int]:
    """The finished episodes in their stored order, their scores, and the number that failed.

    An episode and its scores lie in different parts, and neither table need fit in memory.
    """
    episodes, scores, numbers, num_failed = SortedRows(_Row), SortedRows(list[Score]), count(), 0
    for piece in snapshot.pieces("episodes"):
        rows: list[Any] = piece.filter(pc.field("status") == "ok").to_pylist()
        episodes.add((next(numbers), 0, row) for row in rows)
        num_failed += piece.num_rows - len(rows)
    for piece in snapshot.pieces("scores") if judge else ():
        rows = piece.filter(pc.field("judge") == judge).to_pylist()
        groups = groupby(rows, itemgetter("episode_id"))
        scores.add((id, next(numbers), list(own)) for id, own in groups)
    return episodes, scores, num_failed


def _view(env: Environment, player: Player, task: Task, seat: int) -> View:
    settings = player.settings
    return env.view(
        task, seat, settings.get("view", "standard"), settings.get("goal_tags", GOAL_TAGS)
    )


def _notes(manifest: Manifest) -> Iterator[str]:
    yield from filter(None, [manifest.credit])
    yield from (f"Warning: {warning}" for warning in manifest.warnings)
    if manifest.fingerprint.has_tested_seats:
        yield "Warning: the file does not say which seat was tested. It holds both seats' scores."
    if manifest.fingerprint.game:
        yield "Warning: a game's actions are not SOTOPIA's, so the file cannot be imported again."
    elif manifest.fingerprint.env.get("order") != "round-robin":
        yield "Warning: the file cannot tell a pass from waiting. Passes may read back otherwise."
