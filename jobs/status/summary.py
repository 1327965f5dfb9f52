"""`duologue status`, and the same tables at the end of a run."""

from collections.abc import Iterable, Sequence
from itertools import chain

import polars as pl
from rich.console import Console
from rich.table import Table

from duologue import registry
from duologue.analysis.summary import PLAYERS, failures, mean_scores, outcome_rows, renamed, usage
from duologue.core.tasks import NUM_SEATS
from duologue.jobs.status.job import job_parts, job_state, past_bottleneck
from duologue.judging.dimensions import ABBREVIATIONS
from duologue.judging.rules import RULES
from duologue.notebook import Grid, as_html
from duologue.store.folder import Folder, join_path
from duologue.store.job_status import LatestJob, latest_job
from duologue.store.lock import is_locked
from duologue.store.manifest import FILE, Manifest, read_manifest
from duologue.store.pipeline import read_stages
from duologue.store.run import count_units, read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.stopping import Stopping
from duologue.terminal import make_table, plain, print_table

MAX_REASONS_SHOWN = 10


def print_status(path: str, console: Console) -> None:
    folder = Folder(path)
    job = latest_job(folder)
    # The job comes last, where a terminal still shows it after the tables of many stages.
    for part in chain(_folder_parts(folder, job), job_parts(job) if job else ()):
        if isinstance(part, Table):
            print_table(part, console)
        else:
            console.print(plain(part), soft_wrap=True)


def status_html(path: str) -> str:
    """The folder's part of the status, for a notebook."""

    def grid(table: Table) -> Grid:
        columns = table.columns
        rows = zip(*(column.cells for column in columns), strict=True)
        num_text = sum(column.justify == "left" for column in columns)
        return Grid([str(column.header) for column in columns], rows, num_text)

    parts = _folder_parts(folder := Folder(path), latest_job(folder))
    return as_html(grid(part) if isinstance(part, Table) else part for part in parts)


def _folder_parts(folder: Folder, job: LatestJob | None) -> Iterable[Table | str]:
    if stages := read_stages(folder):
        for name in stages:
            stage = Folder(join_path(folder.label, name))
            own = job if job and name in job.status.stages else None
            if own or stage.exists(FILE):
                yield from _folder_parts(stage, own)
            else:
                yield f"{stage.label}: not started\n"
    elif job and not folder.exists(FILE):
        yield f"{folder.label}: {job_state(job)}\n"
    else:
        manifest = read_manifest(folder)
        phase = job_state(job) if job and job.is_alive else "running" if is_locked(folder) else None
        yield from read_consistently(folder, lambda now: list(_parts(now, manifest, phase)))
        if not phase:
            yield from past_bottleneck(folder)


def _parts(snapshot: Snapshot, manifest: Manifest, phase: str | None) -> Iterable[Table | str]:
    counts = count_units(snapshot.units, [(kind, n.planned) for kind, n in manifest.counts.items()])
    if phase:
        state = phase
    elif unfinished := manifest.unfinished(counts):
        state = f"incomplete ({', '.join(unfinished)}). To finish it, run the same job again."
    else:
        state = "complete"
    yield f"{snapshot.folder.label}: {state}\n"
    yield from (f"Warning: {warning}\n" for warning in manifest.warnings)
    if (retired := manifest.retired).policies:
        num_failed = sum(retired.failed.values())
        yield (
            f"{' '.join(map(retired.describe, retired.policies))} A retired policy's stored "
            "episodes are kept, and no job plays or judges any more of them."
            + f" That includes {num_failed:,} of the failed units." * bool(num_failed)
            + " To resume it, run a config that has it and does not list it under retired.\n"
        )
    rows = [(kind, n.planned, n.ok, n.failed, n.pending) for kind, n in counts.items()]
    if rows:
        yield make_table(["Units", "Planned", "OK", "Failed", "Pending"], rows, 1)
    for kind, reason, count, example in failures(snapshot.units).head(MAX_REASONS_SHOWN).rows():
        yield f"{count:,} {kind} failed with {reason}, for example: {example}\n"
    if record := manifest.stopping:
        yield from _stopping_parts(record, manifest)
    spent = usage(snapshot.scan("calls"))
    if not spent.is_empty():
        headers = ["Model", "Calls", "Unusable", "Prompt tokens", "Cached", "Completion tokens"]
        yield make_table(headers, spent.rows(), 1)
    job_kind = registry.kind_of(manifest)
    yield from job_kind.status(snapshot, manifest)
    if job_kind.has_episodes:
        episodes = renamed(job_kind.episodes_by_policy(snapshot), manifest.fingerprint.marked_names)
        yield from _episode_parts(snapshot, manifest, episodes)


def _stopping_parts(record: Stopping, manifest: Manifest) -> Iterable[Table | str]:
    from duologue.analysis.stats import stopped  # SciPy takes a while to import.

    table = stopped.for_display(stopped.looks_table(record), record.rule, manifest.retired.policies)
    yield f"{stopped.describe_rule(record, manifest.fingerprint.marked_names)}\n"
    yield make_table(table.columns, table.rows(), 3)


def _episode_parts(
    snapshot: Snapshot, manifest: Manifest, episodes: pl.LazyFrame
) -> Iterable[Table | str]:
    is_group = episodes.select(pl.col("policies").list.len().max() > NUM_SEATS).collect().item()
    seats = (
        "the tested seat"
        if manifest.fingerprint.has_tested_seats
        else "all seats"
        if is_group
        else "both seats"
    )
    for name, judge in manifest.fingerprint.judges.items():
        if judge.metric:
            continue
        means = mean_scores(episodes, snapshot.scan("scores"), name)
        if not means.is_empty():
            model = judge.model["model"]
            by = "rule" if model == RULES else f"judge {name} ({model})"
            yield f"Mean scores by {by}, over {seats}:\n"
            yield _score_table(means, [one["name"] for one in judge.settings["dimensions"]])
    if manifest.fingerprint.game:
        outcomes = outcome_rows(snapshot.scan("outcomes"), episodes).collect()
        if not outcomes.is_empty():
            table = outcomes.pivot("name", index=PLAYERS, values="value", aggregate_function="mean")
            yield "Mean outcomes:\n"
            yield make_table(["Players", *table.columns[1:]], table.sort(PLAYERS).rows(), 1)
    for method in registry.methods():
        yield from method.status(snapshot, manifest, episodes)


def _score_table(means: pl.DataFrame, dimensions: Sequence[str]) -> Table:
    rows = []
    for (policy, partner), group in means.group_by("policy", "partner", maintain_order=True):
        by_dimension = dict(group.select("dimension", "mean").rows())
        scored = f"{group['num_scored'][0]:,}/{group['num_seats'][0]:,}"
        # Every scored seat has every dimension, so the mean of means is the mean of Overalls.
        overall = group["mean"].mean()
        rows.append([policy, partner, scored, *map(by_dimension.get, dimensions), overall])
    labels = [ABBREVIATIONS.get(name, name) for name in dimensions]
    return make_table(["Policy", "Partner", "Scored", *labels, "Overall"], rows, 2)
