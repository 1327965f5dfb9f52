"""A lookahead run's stored rows, as the records that its unit works with."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import polars as pl

from duologue.agents.policy import Policy
from duologue.core.tasks import Task
from duologue.judging.judge import Judge
from duologue.methods.toma.contexts import Context
from duologue.methods.toma.filtering import Candidate, why_kept_or_dropped
from duologue.methods.toma.lookahead import Lookahead, Search
from duologue.store.episodes import stored_environment, stored_episode
from duologue.store.manifest import Fingerprint, read_manifest
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks

UNITS_AT_ONCE = 2048


def stored_lookahead(fingerprint: Fingerprint, row: Mapping[str, Any], task: Task) -> Lookahead:
    """The unit that gave this row of `contexts`."""
    start = stored_episode(row, task)
    given = start.moves if row["episode_id"] else ()
    context = Context(
        row["context_id"], task, start.num_turns, row["target_seat"], given, row["episode_id"]
    )
    players = {name: Policy.from_record(one.settings) for name, one in fingerprint.policies.items()}
    judges = [msgspec.convert(one.settings, Judge) for one in fingerprint.judges.values()]
    return Lookahead(
        context,
        players["target"],
        players.get("partner", players["target"]),
        judges[0] if judges else None,
        msgspec.convert(fingerprint.method, Search),
        tuple(fingerprint.env["action_types"]),
        fingerprint.seed,
        stored_environment(fingerprint) if fingerprint.game else None,
    )


def stored_candidates(
    snapshot: Snapshot, ids: pl.Series
) -> Iterator[tuple[dict[str, Any], list[Candidate], list[Candidate]]]:
    """Each context's row, its candidates and those that were kept, without holding all at once."""
    for start in range(0, len(ids), UNITS_AT_ONCE):
        some = ids[start : start + UNITS_AT_ONCE]
        rows = {row["context_id"]: row for row in snapshot.rows_of("contexts", some)}
        # A context's rows are always written together.
        for id, group in groupby(snapshot.rows_of("candidates", some), itemgetter("context_id")):
            pairs = [(msgspec.convert(row, Candidate), row["kept"]) for row in group]
            yield rows[id], [one for one, _ in pairs], [one for one, is_kept in pairs if is_kept]


def with_reasons(rows: list[dict[str, Any]], fingerprint: Fingerprint) -> list[dict[str, Any]]:
    """One context's rows of `candidates`, each with `why` it was kept or dropped."""
    rule = msgspec.convert(fingerprint.method, Search).keep
    candidates, kept = msgspec.convert(rows, list[Candidate]), [row["kept"] for row in rows]
    reasons = why_kept_or_dropped(candidates, kept, rule)
    return [row | {"why": why} for row, why in zip(rows, reasons, strict=True)]


def candidate_counts(candidates: pl.LazyFrame, threshold: float | None) -> pl.DataFrame:
    score, is_whole = pl.col("score"), pl.col("pruned").ne_missing(True)
    return candidates.select(
        candidates=pl.len(),
        scored=score.count(),
        passing=pl.lit(None) if threshold is None else (score >= threshold).filter(is_whole).sum(),
        kept=pl.col("kept").sum(),
        mean=score.mean(),
        mean_of_kept=score.filter("kept").mean(),
    ).collect()


def browser_items(
    snapshot: Snapshot, chosen: pl.DataFrame
) -> Iterator[tuple[Task, dict[str, Any]]]:
    """These contexts with their branches, for the report's browser."""
    if chosen.is_empty():
        return
    candidates, tasks = defaultdict(list), read_tasks(snapshot.folder)
    ids, wanted = chosen["unit_id"].unique(), set(chosen["id"])
    fingerprint = read_manifest(snapshot.folder).fingerprint
    policies = fingerprint.policies
    for row in snapshot.rows_of("candidates", ids):
        candidates[row["context_id"]].append(row)
    for row in (one for one in snapshot.rows_of("contexts", ids) if one["context_id"] in wanted):
        name = policies[row["policy"]].marked(row["policy"]) if row["policy"] else "target"
        branches, target = candidates[row["context_id"]], row["target_seat"]
        partner = "simulated partner" if row["policy"] else "partner"
        is_scored = any(branch["score"] is not None for branch in branches)
        item = {
            "id": row["context_id"],
            "policies": [
                name if seat == target else partner
                for seat in range(tasks[row["task_id"]].num_seats)
            ],
            "tested_seat": target,
            "status": "failed" if row["status"] != "ok" else "scored" if is_scored else "unjudged",
            "turns": row["turns"],
            "candidates": branches if row["policy"] else with_reasons(branches, fingerprint),
            "shown_by": row["episode_id"] if row["policy"] else row["context_id"],
        }
        yield tasks[row["task_id"]], item
