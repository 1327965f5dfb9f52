"""Chooses the seats of stored episodes that an export learns from."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow.compute as pc

from duologue.agents.custom_play import EDITED
from duologue.analysis.summary import OVERALL
from duologue.config.export import ExportConfig
from duologue.core.tasks import Task
from duologue.data.game_tasks import is_in_split
from duologue.data.held_out import evaluation_scenarios
from duologue.data.sorted_rows import SortedRows
from duologue.errors import InputError, suggest
from duologue.hashing import digest
from duologue.judging.rules import RULES
from duologue.kinds.examples import DIGITS, FilterCounts
from duologue.store.episodes import finished_rows, policies_of
from duologue.store.manifest import Fingerprint
from duologue.store.snapshot import Snapshot

_ALLOW = "If the model will never be tested on them, give --allow-evaluation-scenarios."


class Seat(NamedTuple):
    """A seat of a finished episode, with its score if it has one."""

    episode_id: str
    unit_id: str
    seat: int
    score: float | None
    task_id: str
    scenario_id: str
    policy: str


class ChosenSeats(NamedTuple):
    """The key of `seats` is their `unit_id`. `source` is for the manifest."""

    seats: SortedRows[Seat]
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
    seats: Iterable[Seat] = _seats(snapshot, judge, dimension)
    # The seats pass through all filters at once, and are counted before each and after the last.
    sizes, filters = Counter[int](), list[tuple[str, str]]()

    def counted(some: Iterable[Seat], step: int) -> Iterator[Seat]:
        for one in some:
            sizes[step] += 1
            yield one

    def choose(name: str, among: Callable[[Iterable[Seat]], Iterable[Seat]], advice: str) -> None:
        nonlocal seats
        seats = among(counted(seats, len(filters)))
        filters.append((name, advice))

    def keep(name: str, condition: Callable[[Seat], bool], advice: str) -> None:
        choose(name, lambda some: filter(condition, some), advice)

    keep("of the policy", lambda one: one.policy in names, "the policy's. Give another --policy.")
    if wanted.seat is not None:
        keep("in the seat", lambda one: one.seat == wanted.seat, "that one. Give another --seat.")
    if not wanted.allow_evaluation_scenarios:
        allowed = set(training_tasks(tasks.values(), fingerprint, label))
        name = f"outside {_held_out(fingerprint)}"
        keep(name, lambda one: one.task_id in allowed, f"{name}. {_ALLOW}")
    if wanted.chooses_by_score or wanted.format == "dpo":
        keep("scored", lambda one: one.score is not None, f"scored by {judge}. Judge them first.")
    if wanted.chooses_by_score and wanted.format != "dpo":
        name = "drawn at random" if wanted.choose == "random" else "with the best scores"
        choose(name, partial(_best, wanted, fingerprint.seed), "at --min-score. Lower it.")
    chosen = SortedRows(Seat, ((one.unit_id, 0, one) for one in counted(seats, len(filters))))
    if not sizes:
        raise InputError(f"{label}: holds no finished episode. Run its job first.")
    for step, (name, advice) in enumerate(filters):
        before, after = sizes[step], sizes[step + 1]
        counts.add(name, "seats", before, after)
        if not after:
            raise InputError(f"{label}: none of the {before:,} seats that were left is {advice}")
    source = {"policies": names, "judge": judge, "dimension": dimension}
    if judge not in (None, RULES) and wanted.choose == "best":
        is_used = wanted.chooses_by_score or wanted.format == "dpo"
        source["selected_by"] = fingerprint.judges[judge].model["model"] if is_used else None
    return ChosenSeats(chosen, source)


def _best(wanted: ExportConfig, seed: int, seats: Iterable[Seat]) -> Iterator[Seat]:
    """The best share of each scenario and seat, or only the easy scenarios would be kept.

    Ties are broken by a seeded draw. The control takes as many in each group, by the draw alone.
    """
    keyed = (
        (f"{one.seat}/{one.scenario_id}", digest(seed, one.episode_id, one.seat), one)
        for one in seats
    )
    for group in SortedRows(Seat, keyed).groups():
        drawn = list(group)
        share = max(1, math.ceil(round(len(drawn) * (wanted.top or 1), DIGITS)))
        best = sorted(drawn, key=lambda one: -(one.score or 0))[:share]
        if wanted.min_score is not None:
            best = [one for one in best if (one.score or 0) >= wanted.min_score]
        yield from best if wanted.choose == "best" else drawn[: len(best)]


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


def _seats(snapshot: Snapshot, judge: str | None, dimension: str | None) -> Iterator[Seat]:
    """An episode and its scores lie in different parts, so they are joined on disk."""
    scores, is_wanted = (
        SortedRows(float),
        (pc.field("judge") == judge) & pc.field("score").is_valid(),
    )
    if dimension != OVERALL:
        is_wanted &= pc.field("dimension") == dimension
    for piece in snapshot.pieces("scores") if judge else ():
        rows = piece.filter(is_wanted).select(["episode_id", "seat", "score"]).to_pylist()
        scores.add((f"{row['episode_id']}/{row['seat']}", 0, row["score"]) for row in rows)
    columns = ("episode_id", "task_id", "scenario_id", "policies", "policy_0", "policy_1")
    for row in finished_rows(snapshot, *columns):
        id, task_id, scenario_id = row["episode_id"], row["task_id"], row["scenario_id"]
        for seat, policy in enumerate(policies_of(row)):
            own = scores.get(f"{id}/{seat}")
            score = round(fmean(own), DIGITS) if own else None
            yield Seat(id, row["unit_id"], seat, score, task_id, scenario_id, policy)
