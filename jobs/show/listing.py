"""`duologue show RUN`: a filtered page of a run's episodes or contexts. No transcript is read."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl
from rich.console import Console

from duologue.errors import InputError, suggest
from duologue.jobs.tables import make_table, print_table
from duologue.jobs.terminal import speaker
from duologue.judging.judging import judging_id, judging_kind
from duologue.store.folder import Folder
from duologue.store.manifest import Meaning, read_manifest
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_task_table
from duologue.world.tasks import NUM_SEATS

_ORDER = ["task_id", "policy_0", "policy_1", "tested_seat", "repeat", "episode_id"]
_LISTED = ["scenario_id", "status", "stop_reason", "num_turns"]


class Wanted(NamedTuple):
    policies: Sequence[str]
    scenario: str | None
    status: str | None
    skip: int
    limit: int

    @property
    def is_narrowed(self) -> bool:
        return bool(self.policies or self.scenario is not None or self.status or self.skip)


def list_episodes(path: str, wanted: Wanted, console: Console) -> None:
    folder = Folder(path)
    meaning = read_manifest(folder).meaning
    filters = [_played_by(wanted.policies, meaning), _in_scenario(wanted.scenario, folder)]

    def read(now: Snapshot) -> pl.DataFrame:
        episodes = now.scan("episodes").select(*_ORDER, *_LISTED).filter(filters).collect()
        return _with_status(episodes, wanted.status, meaning, now).sort(_ORDER)

    episodes = read_consistently(folder, read)
    names = _scenario_names(folder)
    rows = [
        [
            row["episode_id"],
            names[row["task_id"]],
            row["policy_0"],
            row["policy_1"],
            row["stop_reason"] if row["status"] == "ok" else f"failed: {row['stop_reason']}",
            row["num_turns"],
        ]
        for row in episodes.slice(wanted.skip, wanted.limit).iter_rows(named=True)
    ]
    if rows:
        headers = ["Episode", "Scenario", "Seat 0", "Seat 1", "Ending", "Turns"]
        print_table(make_table(headers, rows, 5), console)
    speaker(console)(_footer(path, "episode", "a transcript", rows, episodes.height, wanted))


def list_contexts(path: str, wanted: Wanted, console: Console) -> None:
    if wanted.policies or wanted.status not in (None, "ok", "failed"):
        raise InputError(
            f"{path} holds contexts, which are chosen by --scenario, and --status ok or failed."
        )
    folder = Folder(path)
    filters = [_in_scenario(wanted.scenario, folder)]
    filters += [pl.col("status") == wanted.status] if wanted.status else []

    def read(now: Snapshot) -> pl.DataFrame:
        results = (
            now.scan("candidates")
            .group_by("context_id")
            .agg(pl.col("kept").sum(), pl.col("score").max())
        )
        contexts = now.scan("contexts").filter(filters).with_columns(pl.col("turns").list.len())
        return contexts.join(results, on="context_id").sort("task_id", "context_id").collect()

    contexts = read_consistently(folder, read)
    names = _scenario_names(folder)
    rows = [
        [
            row["context_id"],
            names[row["task_id"]],
            *(row[key] for key in ("status", "turns", "target_seat", "kept", "score")),
        ]
        for row in contexts.slice(wanted.skip, wanted.limit).iter_rows(named=True)
    ]
    if rows:
        headers = ["Context", "Scenario", "Status", "Turns", "Target", "Kept", "Best"]
        print_table(make_table(headers, rows, 3), console)
    speaker(console)(_footer(path, "context", "its branches", rows, contexts.height, wanted))


def _played_by(policies: Sequence[str], meaning: Meaning) -> pl.Expr:
    for name in policies:
        if name not in meaning.policies:
            raise InputError(
                f"--policy: Unknown policy '{name}'. {suggest(name, meaning.policies)}"
            )
    first, second = pl.col("policy_0"), pl.col("policy_1")
    match policies:
        case []:
            return pl.lit(True)
        case [one]:
            return (first == one) | (second == one)
        case [one, other]:
            return ((first == one) & (second == other)) | ((first == other) & (second == one))
    raise InputError(f"--policy: An episode has {NUM_SEATS} players. Name at most that many.")


def _in_scenario(name: str | None, folder: Folder) -> pl.Expr:
    if name is None:
        return pl.lit(True)
    tasks = _tasks(folder)
    found = tasks.filter((pl.col("scenario_id") == name) | (pl.col("shown") == name))
    if found.is_empty():
        known = tasks["shown"].unique(maintain_order=True)
        raise InputError(f"--scenario: Unknown scenario '{name}'. {suggest(name, known)}")
    return pl.col("task_id").is_in(found["task_id"].implode())


def _with_status(
    episodes: pl.DataFrame, status: str | None, meaning: Meaning, now: Snapshot
) -> pl.DataFrame:
    """Each but `ok` matches an episode that has this status under any one of the judges."""
    is_played = pl.col("status") == "ok"
    if status is None or status == "ok":
        return episodes.filter(is_played) if status else episodes
    judges = [name for name, one in meaning.judges.items() if not one.metric]
    ids = episodes["episode_id"].to_list()
    matches = [~is_played if status == "failed" else pl.lit(status == "unjudged" and not judges)]
    for judge in judges:
        judgings = pl.Series([judging_id(id, judge) for id in ids], dtype=pl.String)
        unit_status = {"scored": "ok", "failed": "failed", "unjudged": None}[status]
        is_found = judgings.is_in(now.ids(unit_status, judging_kind(judge)).implode())
        matches.append(pl.lit(is_found if unit_status else ~is_found))
    return episodes.filter(pl.any_horizontal(matches), is_played | (status == "failed"))


def _tasks(folder: Folder) -> pl.DataFrame:
    table = pl.DataFrame(read_task_table(folder).select(["task_id", "scenario_id", "codename"]))
    return table.with_columns(
        shown=pl.coalesce(pl.col("codename").replace("", None), "scenario_id")
    )


def _scenario_names(folder: Folder) -> Mapping[str, str]:
    return dict(_tasks(folder).select("task_id", "shown").iter_rows())


def _footer(
    path: str, noun: str, detail: str, rows: Sequence[Sequence[Any]], total: int, wanted: Wanted
) -> str:
    if not rows and not wanted.is_narrowed:
        return f"{path} holds no finished {noun} yet."
    counted = f"{len(rows):,} of {total:,} {noun}s."
    if not rows:
        return counted
    end = wanted.skip + len(rows)
    more = f" For the next: --skip {end}." if end < total else ""
    command = shlex.join(["duologue", "show", path, rows[0][0]])
    return f"{counted}{more} For {detail}: {command}"
