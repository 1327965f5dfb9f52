"""The result of a check, on a terminal and as JSON."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import reduce
from itertools import chain
from typing import Any

import polars as pl
from msgspec.structs import astuple
from rich.console import Console

from duologue.analysis.summary import failures
from duologue.jobs.check.projection import Projection, uncounted_models
from duologue.jobs.check.throughput import Span
from duologue.terminal import make_table, plain, print_table, printer

MAX_SHARE_FAILED = 0.05
MAX_REASONS_SHOWN = 5


def summarise(stages: Sequence[Projection]) -> dict[str, Any]:
    """The object that `--json` prints. The command's help says what each key means."""
    return _figures(stages) | {
        "stages": [
            {"name": stage.name, "gpus": stage.gpus, **_figures([stage]), "notes": stage.notes}
            for stage in stages
        ],
        "warnings": [warning for stage in stages for warning in _warnings(stage)],
    }


def _figures(stages: Sequence[Projection]) -> dict[str, Any]:
    wall = reduce(Span.plus, (stage.wall for stage in stages))
    usage = [used for stage in stages for used in stage.usage.values()]
    costs = [stage.cost(model) for stage in stages for model in stage.usage]
    piloted = [stage for stage in stages if stage.runs]
    replies = [row for stage in piloted for row in _replies(stage).iter_rows(named=True)]
    num_replies = sum(row["replies"] for row in replies)
    units = [stage.piloted("units") for stage in piloted]
    return {
        "ok": not any(map(_has_failed, piloted)),
        "complete": all(stage.is_whole for stage in stages),
        "wall_s": wall.likely,
        "wall_s_range": [wall.least, wall.most],
        "gpu_hours": sum(stage.gpu_hours for stage in stages),
        "calls": sum(used.calls for used in usage),
        "tokens": sum(used.tokens for used in usage),
        "prompt_tokens": sum(used.prompt_tokens for used in usage),
        "cached_tokens": sum(used.cached_tokens for used in usage),
        "completion_tokens": sum(used.completion_tokens for used in usage),
        "money": None if None in costs else sum(filter(None, costs)),
        "pilot_units": sum(one.height for one in units),
        "pilot_failed": sum(one.filter(status="failed").height for one in units),
        "unusable_share": sum(row["unusable"] for row in replies) / num_replies
        if num_replies
        else None,
    }


def print_transcript(stages: Sequence[Projection], console: Console) -> None:
    """A scored episode of the pilot if there is one, or else any transcript."""
    runs = [(run, stage.config.KIND) for stage in stages for run in stage.runs]
    scored = ((run, kind, "scores", "episode_id") for run, kind in runs)
    others = (
        (run, kind, table, f"{table.removesuffix('s')}_id")
        for run, kind in runs
        if (table := kind.transcript_table)
    )
    for run, kind, table, key in chain(scored, others):
        if found := run.scan(table).select(key).head(1).collect().rows():
            console.print(plain("One transcript of the pilot", "bold"))
            kind.show_item(run.path, found[0][0], None, console)
            console.print()
            return


def print_check(stages: Sequence[Projection], console: Console) -> None:
    echo = printer(console)
    for stage in stages:
        console.print(plain(f"The pilot of {stage.name}", "bold"))
        if stage.runs:
            _print_pilot(stage, console)
        for note in stage.notes:
            echo(note)
        console.print()

    console.print(plain("The whole job, projected from the pilot", "bold"))
    rows = [
        [stage.name, model, *astuple(used), _money(stage.cost(model))]
        for stage in stages
        for model, used in stage.usage.items()
    ]
    if rows:
        headers = ["Stage", "Model", "Calls", "Prompt tokens", "Cached", "Completion", "Cost"]
        print_table(make_table(headers, rows, 2), console)
    whole = summarise(stages)
    totals: list[dict[str, Any]] = whole["stages"] if len(stages) > 1 else []
    totals.append(whole | {"name": "Whole job"})
    sums = [
        [one["name"], _wall(one), one["gpu_hours"], one["tokens"], _money(one["money"])]
        for one in totals
    ]
    print_table(make_table(["", "Wall time", "GPU-hours", "Tokens", "Cost"], sums, 2), console)
    for warning in whole["warnings"]:
        echo(f"Warning: {warning}")


def _print_pilot(stage: Projection, console: Console) -> None:
    units = stage.piloted("units")
    counts = units.group_by("kind", maintain_order=True).agg(
        ok=(pl.col("status") == "ok").sum(), failed=(pl.col("status") == "failed").sum()
    )
    print_table(make_table(["Units", "OK", "Failed"], counts.rows(), 1), console)
    rows = [
        [model, role, reason or "", replies, f"{unusable / replies:.1%}"]
        for model, role, replies, unusable, reason in _replies(stage).rows()
    ]
    if rows:
        headers = ["Model", "Role", "Most common fault", "Replies", "Unusable"]
        print_table(make_table(headers, rows, 3), console)
    for kind, reason, count, example in failures(units).head(MAX_REASONS_SHOWN).rows():
        printer(console)(f"{count:,} {kind} failed with {reason}, for example: {example}")


def _replies(stage: Projection) -> pl.DataFrame:
    faults = pl.col("status").filter(pl.col("status") != "ok")
    return (
        stage.piloted("calls")
        .filter("answered")
        .group_by("model", "role")
        .agg(replies=pl.len(), unusable=faults.len(), reason=faults.mode().sort().first())
        .sort("model", "role")
    )


def _has_failed(stage: Projection) -> bool:
    shares = stage.piloted("units").group_by("kind").agg((pl.col("status") == "failed").mean())
    return bool((shares["status"] > MAX_SHARE_FAILED).any())


def _warnings(stage: Projection) -> Iterator[str]:
    if not stage.is_whole:
        yield f"some of {stage.name} was not measured, so the job will take more than this."
    if stage.runs and _has_failed(stage):
        yield (
            f"more than {MAX_SHARE_FAILED:.0%} of the units of {stage.name} failed. Failed units "
            "end early, so correct the cause and check again."
        )
    for model in uncounted_models(stage.piloted("calls")) if stage.runs else ():
        yield f"model {model} reports no token counts, so its tokens and cost are left out."
    costs = {model: stage.cost(model) for model in stage.usage}
    for model in (model for model, cost in costs.items() if cost is None):
        yield f"the cost of model {model} is unknown. Give it as models.{model}.price."
    needed = {
        "tokens": sum(used.tokens for used in stage.usage.values()),
        "money": sum(filter(None, costs.values())),
    }
    for key, amount in needed.items():
        if (limit := getattr(stage.config.budget, key)) and limit < amount:
            yield f"budget.{key} covers about {limit / amount:.0%} of what {stage.name} will use."


def _wall(figures: dict[str, Any]) -> str:
    likely, least, most = (
        str(timedelta(seconds=round(seconds)))
        for seconds in (figures["wall_s"], *figures["wall_s_range"])
    )
    text = likely if least == most else f"{likely} (from {least} to {most})"
    return text if figures["complete"] else f"over {text}"


def _money(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:,.2f}"
