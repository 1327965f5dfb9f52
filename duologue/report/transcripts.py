"""The episodes and lookahead contexts that the page's browser shows, as plain JSON values."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import polars as pl

from duologue import registry
from duologue.analysis.annotations import annotate, annotated_tables
from duologue.analysis.blocks import Annotation
from duologue.analysis.stats.results import find_dimension
from duologue.analysis.study import Study, StudyRun
from duologue.core.tasks import Task
from duologue.envs.sotopia.views import judge_view
from duologue.judging.dimensions import ABBREVIATIONS
from duologue.judging.judging import judging_id
from duologue.report.sample import choose_contexts, choose_episodes
from duologue.show.transcript import figures, relationship_text
from duologue.store.episodes import policies_of
from duologue.store.task_table import read_tasks

Row = Mapping[str, Any]
SHARE_FOR_CONTEXTS = 0.25


def read_transcripts(study: Study, limit: int, dimension: str | None = None) -> dict[str, Any]:
    episodes = pl.concat(episode_index(study, run) for run in study.runs)
    contexts = pl.concat(map(_context_index, study.runs))
    room = max(int(limit * SHARE_FOR_CONTEXTS), limit - episodes.height)
    some_contexts = choose_contexts(contexts, room)
    leading = [find_dimension(one, dimension) or one.main_score for one in study.panels]
    room, extremes = limit - some_contexts.height, _extremes(study, leading)
    some_episodes = choose_episodes(episodes, room, extremes)
    lacking = extremes.join(some_episodes, on=["run", "episode_id"], how="anti")
    scores = ["judge", "dimension"]
    return items_of(study, some_episodes, some_contexts) | {
        "totals": {"episodes": episodes.height, "contexts": contexts.height},
        "num_runs": len(study.runs),
        "abbreviations": list(ABBREVIATIONS.items()),
        "dimension": next(iter(leading), None),
        # The scores of which the sample has every policy's lowest and highest.
        "extremes": extremes.join(lacking, on=scores, how="anti").select(scores).unique().rows(),
    }


def _extremes(study: Study, leading: Sequence[str]) -> pl.DataFrame:
    """An episode with each policy's lowest and highest score, in the leading dimensions first."""
    columns = dict.fromkeys(["run", "episode_id", "judge", "dimension"], pl.String)
    found = [pl.LazyFrame(schema=columns | {"is_leading": pl.Boolean})]
    for panel, first in zip(study.panels, leading, strict=True):
        for name in panel.score_names if panel.counts["scored"].sum() else ():
            ends = pl.col(name).arg_min().append(pl.col(name).arg_max())
            seats = panel.scored_seats.select("policy", "run", "episode_id", name)
            found.append(
                seats.group_by("policy", maintain_order=True)
                .agg(pl.col("run", "episode_id").gather(ends))
                .explode("run", "episode_id")
                .select(
                    "run",
                    "episode_id",
                    judge=pl.col("run").replace(panel.judge_names),
                    dimension=pl.lit(name),
                    is_leading=pl.lit(name == first),
                )
            )
    every = pl.concat(one.collect() for one in found)
    return every.sort("is_leading", descending=True, maintain_order=True)


def items_of(
    study: Study, episodes: pl.DataFrame, contexts: pl.DataFrame | None = None
) -> dict[str, list[dict[str, Any]]]:
    """These transcripts as `items`, each with its place among the `tasks`."""
    numbers: dict[Task, int] = {}
    items = []
    for run in study.runs:
        found = [
            *_episodes(run, episodes.filter(run=run.name)),
            *(
                one
                for method in registry.methods()
                if contexts is not None
                for one in method.branches(run.snapshot, contexts.filter(run=run.name))
            ),
        ]
        for task, item in found:
            number = numbers.setdefault(task, len(numbers))
            command = shlex.join(
                ["duologue", "show", run.folder.label, item.pop("shown_by", item["id"])]
            )
            items.append(item | {"run": run.name, "task": number, "command": command})
    return {"items": items, "tasks": list(map(_task, numbers))}


def episode_index(study: Study, run: StudyRun) -> pl.DataFrame:
    has_failure = pl.col("status") != "ok"
    for panel in study.panels:
        is_failed = (pl.col("run") == run.name) & (pl.col("status") == "failed")
        failed = panel.seats.lazy().filter(is_failed).select("episode_id").collect().to_series()
        has_failure |= pl.col("episode_id").is_in(failed.implode())
    index = run.snapshot.scan("episodes").drop("turns", "error", "num_turns")
    return index.with_columns(run=pl.lit(run.name), has_failure=has_failure).collect()


def _context_index(run: StudyRun) -> pl.DataFrame:
    nothing = pl.LazyFrame(schema=dict.fromkeys(("unit_id", "status", "id"), pl.String))
    found = (method.branch_index(run.snapshot) for method in registry.methods())
    index = pl.concat([nothing, *(one for one in found if one is not None)])
    return index.with_columns(run=pl.lit(run.name), has_failure=pl.col("status") != "ok").collect()


def _episodes(run: StudyRun, chosen: pl.DataFrame) -> Iterator[tuple[Task, dict[str, Any]]]:
    if chosen.is_empty():
        return
    ids, judges = set(chosen["episode_id"]), run.manifest.fingerprint.judges
    judgings = pl.Series([judging_id(id, name) for id in ids for name in judges], dtype=pl.String)
    own: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for table in ("scores", "outcomes", *annotated_tables()):
        for row in run.snapshot.rows_of(table, pl.concat([chosen["unit_id"], judgings])):
            own[row["episode_id"]][table].append(row)
    failed = run.snapshot.rows_of(
        "units", judgings.filter(judgings.is_in(run.snapshot.ids("failed").implode()))
    )
    errors = {unit["unit_id"]: f"{unit['reason']}: {unit['error']}" for unit in failed}
    tasks, names = read_tasks(run.folder), run.policy_names
    for row in run.snapshot.rows_of("episodes", chosen["unit_id"]):
        if (id := row["episode_id"]) in ids:
            task = tasks[row["task_id"]]
            verdicts = [
                {"judge": name, "error": errors.get(judging_id(id, name))}
                | {"seats": _verdicts(own[id]["scores"], name, task.num_seats)}
                for name, judge in judges.items()
                if not judge.metric
            ]
            policies = [names[name] for name in policies_of(row)]
            yield task, _episode(row, own[id], verdicts, task) | {"policies": policies}


def _episode(
    row: Row, own: Mapping[str, Sequence[Row]], verdicts: list[dict[str, Any]], task: Task
) -> dict[str, Any]:
    by_move, closing = annotate(own, row["turns"], task.names)
    if own["outcomes"]:
        text = figures((one["name"], one["value"]) for one in own["outcomes"])
        closing = [*closing, Annotation(None, None, "Outcomes", text)]
    if row["status"] != "ok":
        status = "failed"
    elif any(verdict["error"] for verdict in verdicts):
        status = "judging failed"
    else:
        status = "scored" if own["scores"] else "unjudged"
    return {key: row[key] for key in ("repeat", "tested_seat", "stop_reason", "error")} | {
        "id": row["episode_id"],
        "status": status,
        "attempt": "".join(f"attempt {one['attempt']} {one['verdict']}" for one in own["attempts"]),
        "turns": [
            move | {"observation": None, "asides": list(map(_aside, notes))}
            for move, notes in zip(row["turns"], by_move, strict=True)
        ],
        "verdicts": verdicts,
        "closing": list(map(_aside, closing)),
    }


def _verdicts(
    scores: Sequence[Row], judge: str, num_seats: int
) -> list[list[tuple[str, float, str | None]]]:
    """For each seat: dimension, score and reasoning, with the overall score last."""
    seats = []
    for seat in range(num_seats):
        given = [
            (row["dimension"], row["score"], row["reasoning"])
            for row in scores
            if (row["judge"], row["seat"]) == (judge, seat)
        ]
        seats.append([*given, ("overall", fmean(one[1] for one in given), None)] if given else [])
    return seats


def _aside(note: Annotation) -> dict[str, Any]:
    level = {} if note.level is None else {"level": note.level}
    details = [*note.details, *note.figures]
    return (
        {"label": note.label, "text": note.text} | level | ({"details": details} if details else {})
    )


def _task(task: Task) -> dict[str, Any]:
    view, scenario = judge_view(task), task.scenario
    return {
        "id": task.id,
        "name": scenario.codename or scenario.id,
        "scenario": view.scenario,
        "relationship": None if task.is_game else relationship_text(task),
        "participants": view.participants,
    }
