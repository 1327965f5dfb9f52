"""Chooses the seats of stored episodes that an export learns from."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import polars as pl

from duologue.agents.custom_play import EDITED
from duologue.analysis.stats.seats import OVERALL
from duologue.config.export import ExportConfig
from duologue.core.tasks import Task
from duologue.data.game_tasks import is_in_split
from duologue.data.held_out import evaluation_scenarios
from duologue.errors import InputError, suggest
from duologue.hashing import digest
from duologue.judging.rules import RULES
from duologue.kinds.examples import DIGITS, FilterCounts
from duologue.store.episodes import finished_episodes
from duologue.store.manifest import Fingerprint
from duologue.store.snapshot import Snapshot

# `top` takes its share within each of these groups, or only the easy scenarios would be kept.
_GROUP = ("scenario_id", "seat")
_ALLOW = "If the model will never be tested on them, give --allow-evaluation-scenarios."


class ChosenSeats(NamedTuple):
    """`seats` has `episode_id`, `unit_id`, `seat` and `score`. `source` is for the manifest."""

    seats: pl.DataFrame
    source: dict[str, Any]


def chosen_policies(fingerprint: Fingerprint, wanted: ExportConfig, label: str) -> list[str]:
    """By default those that search, or else those with a model. Edited episodes are included."""
    every = fingerprint.policies
    for name in (one for one in wanted.policy if not {one, one + EDITED} & every.keys()):
        raise InputError(f"{label}: --policy: Unknown policy '{name}'. {suggest(name, every)}")
    searching = [name for name, one in every.items() if one.settings.get("search")]
    prompted = [name for name, one in every.items() if one.settings.get("model")]
    names = wanted.policy or searching or prompted or list(every)
    return [one for one in every if one in names or one.removesuffix(EDITED) in names]


def training_tasks(tasks: Collection[Task], fingerprint: Fingerprint, label: str) -> list[str]:
    """The ids of the tasks that are not held out for evaluation. Refuses if all of them are."""
    barred = {
        one
        for one in {task.scenario for task in tasks}
        if (is_in_split(one.id, "test") if fingerprint.game else one in evaluation_scenarios())
    }
    if barred and all(task.scenario in barred for task in tasks):
        raise InputError(f"{label}: all its tasks are in {_held_out(fingerprint)}. {_ALLOW}")
    return [task.id for task in tasks if task.scenario not in barred]


def _held_out(fingerprint: Fingerprint) -> str:
    return "the split test" if fingerprint.game else "SOTOPIA's evaluation scenarios"


def choose_seats(
    snapshot: Snapshot,
    fingerprint: Fingerprint,
    tasks: Mapping[str, Task],
    wanted: ExportConfig,
    counts: FilterCounts,
) -> ChosenSeats:
    label = snapshot.folder.label
    names = chosen_policies(fingerprint, wanted, label)
    judge, dimension = scored_by(fingerprint, wanted, label)
    seats = _seats(snapshot, judge, dimension)
    if seats.is_empty():
        raise InputError(f"{label}: holds no finished episode. Run its job first.")

    def keep(name: str, condition: pl.Expr, advice: str) -> None:
        nonlocal seats
        before, seats = seats.height, seats.filter(condition)
        counts.add(name, "seats", before, seats.height)
        if seats.is_empty():
            raise InputError(f"{label}: none of the {before:,} seats that were left is {advice}")

    keep("of the policy", pl.col("policy").is_in(names), "the policy's. Give another --policy.")
    if wanted.seat is not None:
        keep("in the seat", pl.col("seat") == wanted.seat, "that one. Give another --seat.")
    if not wanted.allow_evaluation_scenarios:
        allowed = training_tasks(tasks.values(), fingerprint, label)
        name = f"outside {_held_out(fingerprint)}"
        keep(name, pl.col("task_id").is_in(allowed), f"{name}. {_ALLOW}")
    if wanted.chooses_by_score or wanted.format == "dpo":
        keep("scored", pl.col("score").is_not_null(), f"scored by {judge}. Judge them first.")
    if wanted.chooses_by_score and wanted.format != "dpo":
        pairs = seats.select("episode_id", "seat").iter_rows()
        draws = pl.Series([digest(fingerprint.seed, *pair) for pair in pairs])
        seats = seats.with_columns(draw=draws).sort("score", "draw", descending=[True, False])
        name = "drawn at random" if wanted.choose == "random" else "with the best scores"
        keep(name, _is_chosen(wanted), "at --min-score. Lower it.")
    source = {"policies": names, "judge": judge, "dimension": dimension}
    if judge not in (None, RULES) and wanted.choose == "best":
        is_used = wanted.chooses_by_score or wanted.format == "dpo"
        source["selected_by"] = fingerprint.judges[judge].model["model"] if is_used else None
    return ChosenSeats(seats.select("episode_id", "unit_id", "seat", "score"), source)


def _is_chosen(wanted: ExportConfig) -> pl.Expr:
    """Of rows that are sorted best first. The control draws as many in each group."""
    share = (pl.len() * (wanted.top or 1)).round(DIGITS).ceil().clip(1)
    is_best = pl.int_range(pl.len()) < share
    if wanted.min_score is not None:
        is_best &= pl.col("score") >= wanted.min_score
    is_drawn = pl.col("draw").rank("ordinal") <= is_best.sum()
    return (is_best if wanted.choose == "best" else is_drawn).over(_GROUP)


def scored_by(
    fingerprint: Fingerprint, wanted: ExportConfig, label: str
) -> tuple[str | None, str | None]:
    """The judge and the dimension. A game's rules come first, and so does `goal`."""
    judges = {
        name: [one["name"] for one in judge.settings["dimensions"]]
        for name, judge in fingerprint.judges.items()
        if judge.settings.get("dimensions")
    }
    if wanted.judge and wanted.judge not in judges:
        raise InputError(
            f"{label}: --judge: Unknown judge '{wanted.judge}'. {suggest(wanted.judge, judges)}"
        )
    if not judges:
        if wanted.dimension or wanted.chooses_by_score or wanted.format == "dpo":
            raise InputError(f"{label}: has no scores to choose by. Add some with job: judge.")
        return None, None
    fitting = [name for name, own in judges.items() if wanted.dimension in own]
    judge = wanted.judge or next(iter(fitting or judges))
    own = judges[judge]
    dimension = wanted.dimension or ("goal" if "goal" in own and judge != RULES else own[0])
    if dimension not in (known := [*own, OVERALL]):
        raise InputError(
            f"{label}: --dimension: {judge} has no '{dimension}'. {suggest(dimension, known)}"
        )
    return judge, dimension


def _seats(snapshot: Snapshot, judge: str | None, dimension: str | None) -> pl.DataFrame:
    """Every seat of the finished episodes, with its score if it has one."""
    scores = (
        snapshot.scan("scores")
        .filter(pl.col("judge") == (judge or ""))
        .filter(True if dimension == OVERALL else pl.col("dimension") == (dimension or ""))
        .group_by("episode_id", "seat")
        .agg(pl.col("score").mean().round(DIGITS))
    )
    return (
        snapshot.scan("episodes")
        .select("episode_id", "task_id", "scenario_id", policy="policies")
        .join(finished_episodes(snapshot).lazy(), on="episode_id")
        .with_columns(seat=pl.int_ranges(pl.col("policy").list.len()))
        .explode("policy", "seat")
        .join(scores, on=["episode_id", "seat"], how="left")
        .collect()
    )
