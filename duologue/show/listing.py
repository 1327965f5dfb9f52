"""`duologue show RUN`: a filtered page of a run's episodes or contexts. No transcript is read."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl
from rich.console import Console

from duologue.core.tasks import NUM_SEATS
from duologue.errors import InputError, suggest
from duologue.judging.judging import judging_id, judging_kind
from duologue.store.folder import Folder
from duologue.store.manifest import Fingerprint, read_manifest
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_task_table
from duologue.terminal import make_table, print_table, printer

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
    fingerprint = read_manifest(folder).fingerprint
    filters = [_played_by(wanted.policies, fingerprint), in_scenario(wanted.scenario, folder)]

    def read(now: Snapshot) -> pl.DataFrame:
        episodes = now.scan("episodes").select(*_ORDER, *_LISTED).filter(filters).collect()
        return _with_status(episodes, wanted.status, fingerprint, now).sort(_ORDER)

    episodes = read_consistently(folder, read)
    names, policies = scenario_names(folder), fingerprint.marked_names
    rows = [
        [
            row["episode_id"],
            names[row["task_id"]],
            *(policies.get(row[key], row[key]) for key in ("policy_0", "policy_1")),
            row["stop_reason"] if row["status"] == "ok" else f"failed: {row['stop_reason']}",
            row["num_turns"],
        ]
        for row in episodes.slice(wanted.skip, wanted.limit).iter_rows(named=True)
    ]
    if rows:
        headers = ["Episode", "Scenario", "Seat 0", "Seat 1", "Ending", "Turns"]
        print_table(make_table(headers, rows, 5), console)
    printer(console)(footer(path, "episode", "a transcript", rows, episodes.height, wanted))


def _played_by(policies: Sequence[str], fingerprint: Fingerprint) -> pl.Expr:
    for name in policies:
        if name not in fingerprint.policies:
            raise InputError(
                f"--policy: Unknown policy '{name}'. {suggest(name, fingerprint.policies)}"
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


def in_scenario(name: str | None, folder: Folder) -> pl.Expr:
    if name is None:
        return pl.lit(True)
    tasks = _tasks(folder)
    found = tasks.filter((pl.col("scenario_id") == name) | (pl.col("shown") == name))
    if found.is_empty():
        known = tasks["shown"].unique(maintain_order=True)
        raise InputError(f"--scenario: Unknown scenario '{name}'. {suggest(name, known)}")
    return pl.col("task_id").is_in(found["task_id"].implode())


def _with_status(
    episodes: pl.DataFrame, status: str | None, fingerprint: Fingerprint, now: Snapshot
) -> pl.DataFrame:
    """Each but `ok` matches an episode that has this status under any one of the judges."""
    is_played = pl.col("status") == "ok"
    if status is None or status == "ok":
        return episodes.filter(is_played) if status else episodes
    judges = [name for name, one in fingerprint.judges.items() if not one.metric]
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


def scenario_names(folder: Folder) -> Mapping[str, str]:
    return dict(_tasks(folder).select("task_id", "shown").iter_rows())


def footer(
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
