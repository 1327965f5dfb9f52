"""`duologue show RUN`: a filtered page of a run's episodes or contexts. No transcript is read."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl
from rich.console import Console

from duologue.analysis.summary import OVERALL, counted_scores, default_score
from duologue.core.tasks import NUM_SEATS
from duologue.errors import InputError, suggest
from duologue.judging.dimensions import ABBREVIATIONS
from duologue.judging.judging import judging_id, judging_kind
from duologue.judging.rules import RULES
from duologue.store.folder import Folder
from duologue.store.manifest import Fingerprint, read_manifest
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_task_table, read_tasks
from duologue.terminal import make_table, print_table, printer

_ORDER = ["task_id", "policies", "tested_seat", "repeat", "episode_id"]
_LISTED = ["scenario_id", "status", "stop_reason", "num_turns"]


class Wanted(NamedTuple):
    policies: Sequence[str]
    scenario: str | None
    status: str | None
    skip: int
    limit: int
    # `lowest` or `highest`, and the score to sort by if it is not the run's main one.
    sort: str | None = None
    dimension: str | None = None
    judge: str | None = None

    @property
    def is_narrowed(self) -> bool:
        return bool(
            self.policies or self.scenario is not None or self.status or self.skip or self.sort
        )


def find_episodes(folder: Folder, wanted: Wanted) -> pl.DataFrame:
    """All that pass the filters, in the order of the list."""
    fingerprint = read_manifest(folder).fingerprint
    filters = [
        _played_by(wanted.policies, fingerprint, folder),
        in_scenario(wanted.scenario, folder),
    ]

    def read(now: Snapshot) -> pl.DataFrame:
        episodes = now.scan("episodes").select(*_ORDER, *_LISTED).filter(filters).collect()
        episodes = _with_status(episodes, wanted.status, fingerprint, now).sort(_ORDER)
        return _by_score(episodes, wanted, fingerprint, now) if wanted.sort else episodes

    return read_consistently(folder, read)


def _sort_score(wanted: Wanted, fingerprint: Fingerprint) -> tuple[str, str]:
    """The judge and the dimension."""
    judges = {
        name: [own["name"] for own in one.settings["dimensions"]]
        for name, one in fingerprint.judges.items()
        if one.settings.get("dimensions")
    }
    if not judges:
        raise InputError(
            "--sort: This run has no judge, and so no scores. Add some with job: judge."
        )
    if (judge := wanted.judge or next(iter(judges))) not in judges:
        raise InputError(f"--judge: Unknown judge '{judge}'. {suggest(judge, judges)}")
    names = [*judges[judge], OVERALL]
    is_by_rule = fingerprint.judges[judge].model.get("model") == RULES
    asked = wanted.dimension or default_score(names, is_by_rule=is_by_rule)
    for name in names:
        if asked.lower() in (name.lower(), ABBREVIATIONS.get(name, name).lower()):
            return judge, name
    raise InputError(f"--dimension: {judge} does not score '{asked}'. {suggest(asked, names)}")


def _by_score(
    episodes: pl.DataFrame, wanted: Wanted, fingerprint: Fingerprint, now: Snapshot
) -> pl.DataFrame:
    """By the lowest or the highest of its counted seats, or of the first named policy's."""
    score, is_highest = pl.col("score"), wanted.sort == "highest"
    scores = counted_scores(episodes.lazy(), now.scan("scores"), *_sort_score(wanted, fingerprint))
    own = scores.filter(policy=wanted.policies[0]) if wanted.policies else scores
    ends = own.group_by("episode_id").agg(score.max() if is_highest else score.min()).collect()
    scored = episodes.join(ends, on="episode_id", how="left", maintain_order="left")
    return scored.sort("score", descending=is_highest, nulls_last=True, maintain_order=True)


def list_episodes(path: str, wanted: Wanted, console: Console) -> None:
    episodes = find_episodes(folder := Folder(path), wanted)
    fingerprint = read_manifest(folder).fingerprint
    names, policies = scenario_names(folder), fingerprint.marked_names
    size = episodes.select(pl.col("policies").list.len().max()).item()
    rows = [
        [
            row["episode_id"],
            names[row["task_id"]],
            *(policies.get(name, name) for name in row["policies"]),
            *[""] * (size - len(row["policies"])),
            row["stop_reason"] if row["status"] == "ok" else f"failed: {row['stop_reason']}",
            row["num_turns"],
            *([row["score"]] if wanted.sort else []),
        ]
        for row in episodes.slice(wanted.skip, wanted.limit).iter_rows(named=True)
    ]
    if rows:
        headers = ["Episode", "Scenario", *(f"Seat {n}" for n in range(size)), "Ending", "Turns"]
        if wanted.sort:
            headers.append("{1} by {0}".format(*_sort_score(wanted, fingerprint)))
        print_table(make_table(headers, rows, 3 + size), console)
    printer(console)(footer(path, "episode", "a transcript", rows, episodes.height, wanted))


def _played_by(policies: Sequence[str], fingerprint: Fingerprint, folder: Folder) -> pl.Expr:
    for name in policies:
        if name not in fingerprint.policies:
            raise InputError(
                f"--policy: Unknown policy '{name}'. {suggest(name, fingerprint.policies)}"
            )
    if len(policies) > NUM_SEATS:
        most = max((task.num_seats for task in read_tasks(folder).values()), default=NUM_SEATS)
        if len(policies) > most:
            raise InputError(f"--policy: An episode has {most} players. Name at most that many.")
    count = pl.col("policies").list.count_matches
    return pl.all_horizontal(True, *(count(name) >= n for name, n in Counter(policies).items()))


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
