"""The report's overview: runs, unit counts, policies, judges and warnings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import polars as pl

from duologue import registry
from duologue.analysis.blocks import Block, Note, Section, Table
from duologue.analysis.study import Study, StudyRun
from duologue.report.cells import frame_of, without_lone_run
from duologue.store.lock import is_locked
from duologue.store.manifest import Counts, Player


def overview(study: Study) -> Section:
    runs = study.runs
    counts = {
        run.name: {kind: run.unit_counts(kind) for kind in run.manifest.counts} for run in runs
    }
    states = {run.name: _state(run, counts[run.name]) for run in runs}
    blocks: list[Block] = [*_warnings(runs, states), *study.notes]
    units = frame_of(
        {"Run": run, "Units": kind}
        | {"Planned": n.planned, "OK": n.ok, "Failed": n.failed, "Pending": n.pending}
        for run, of_run in counts.items()
        for kind, n in of_run.items()
    )
    tables = [
        Table("runs", "Runs", frame_of(_run_row(run, states[run.name]) for run in runs)),
        Table(
            "units",
            "Units of work",
            without_lone_run(units, runs),
            "A unit is the play of an episode, one judging of it, a lookahead context, a corpus "
            "task, a written scenario or a training trial. The judging of a failed episode stays "
            "pending.",
        ),
        Table("policies", "Policies", _players(runs, "policies")),
        Table("judges", "Judges", _players(runs, "judges")),
    ]
    blocks += [table for table in tables if not table.frame.is_empty()]
    for run in runs:  # Results that are files are in no other section.
        products = registry.kind_of(run.manifest).products(run.folder)
        blocks += (Note(f"{run.name} {one}.") for one in products)
    blocks += map(Note, dict.fromkeys(filter(None, (run.manifest.credit for run in runs))))
    return Section("overview", "What was run", blocks)


def _state(run: StudyRun, counts: Mapping[str, Counts]) -> str:
    if is_locked(run.folder):
        return "running"
    return "incomplete" if run.manifest.unfinished(counts) else "complete"


def _warnings(runs: Sequence[StudyRun], states: Mapping[str, str]) -> Iterator[Note]:
    warnings = {
        "running": "Still running: {}. Only the units stored so far count, and the figures will "
        "change.",
        "incomplete": "Incomplete: {}. Failed and pending units are in no mean. Run the same job "
        "again to finish them.",
    }
    for state, text in warnings.items():
        if names := [name for name in states if states[name] == state]:
            yield Note(text.format(", ".join(names)), is_warning=True)
    for run in runs:
        for warning in [*run.manifest.warnings, *run.retired_warnings().values()]:
            yield Note(f"{run.name}: {warning}", is_warning=True)


def _run_row(run: StudyRun, state: str) -> dict[str, Any]:
    fingerprint, jobs = run.manifest.fingerprint, run.manifest.jobs
    is_imported = fingerprint.method.get("imported", False)
    env = {} if is_imported else fingerprint.env
    return {
        "Run": run.name,
        "Job": "import" if is_imported else fingerprint.job,
        "State": state,
        "Seed": None if is_imported else str(fingerprint.seed),
        "Game": fingerprint.game,
        "Turn limit": env.get("max_turns"),
        "Turn order": env.get("order"),
        "Started (UTC)": jobs[0].started[:16].replace("T", " ") if jobs else None,
        "Duologue": ", ".join(dict.fromkeys(job.versions.get("duologue", "?") for job in jobs)),
        "Folder": run.folder.label,
    }


def _players(runs: Sequence[StudyRun], role: Literal["policies", "judges"]) -> pl.DataFrame:
    """One row for a player that is the same in several runs."""
    frame = frame_of(
        {"Run": run.name, "Name": run.policy_names[name] if role == "policies" else name}
        | _player_row(player, run)
        for run in runs
        for name, player in getattr(run.manifest.fingerprint, role).items()
    )
    if frame.is_empty():
        return frame
    merged = frame.group_by(pl.exclude("Run"), maintain_order=True).agg(
        pl.col("Run").str.join(", ")
    )
    return without_lone_run(merged, runs)


def _player_row(player: Player, run: StudyRun) -> dict[str, Any]:
    settings, model = player.settings, player.model.get("model")
    if player.is_imported:
        return {"Model": model}
    served = (job.served_models.get(settings.get("model") or "") for job in run.manifest.jobs)
    sampling = settings.get("sampling") or {}
    temperature, search = sampling.get("temperature"), settings.get("search")
    return {
        "Model": model,
        "Served as": ", ".join(sorted(set(filter(None, served)) - {model})) or None,
        "Back end": player.model.get("backend"),
        "Adapter": sampling.get("adapter"),
        "Prompt": settings.get("prompt"),
        "Temperature": None if temperature is None else f"{temperature:g}",
        "Thought": (settings.get("thought") or {}).get("kind"),
        "Controller": (settings.get("controller") or {}).get("rule", {}).get("kind"),
        "Search": search and f"{search['samples']} samples, horizon {search['horizon']}",
        "Metric": player.metric,
    }
