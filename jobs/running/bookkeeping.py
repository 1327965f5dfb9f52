"""A job's dealings with its run folder before the first unit and after the last."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from platform import python_version

import polars as pl

from duologue.config.schema import Config
from duologue.engine.questions import Call
from duologue.engine.scope import History
from duologue.engine.usage import Usage, add_call
from duologue.errors import InputError
from duologue.jobs.running import provenance
from duologue.jobs.running.checks import Say
from duologue.jobs.running.meaning import extend
from duologue.jobs.running.plan import Plan
from duologue.judging.judging import judging_kind
from duologue.methods.play import Play
from duologue.prompts import Prompts
from duologue.store import manifest as run_json
from duologue.store.compaction import compact
from duologue.store.episodes import finished_episodes, stored_entries
from duologue.store.folder import Folder
from duologue.store.job_status import holds_files
from duologue.store.journal import prune_journal, read_journal
from duologue.store.manifest import (
    Job,
    Manifest,
    Meaning,
    for_record,
    read_manifest,
    write_manifest,
)
from duologue.store.parts import PartWriter
from duologue.store.run import count_units
from duologue.store.snapshot import Snapshot
from duologue.store.tables import TABLES_OF_JOB
from duologue.store.task_table import append_tasks, read_tasks
from duologue.world.tasks import Task

RECORDED_PACKAGES = (
    "duologue",
    "ray",
    "vllm",
    "torch",
    "transformers",
    "sentence-transformers",
    "llguidance",
    "peft",
    "pyarrow",
)


def open_books(
    config: Config,
    meaning: Meaning,
    planned: Mapping[str, int],
    stored: Snapshot,
    tasks: Sequence[Task] = (),
    credit: str | None = None,
    warnings: Sequence[str] = (),
) -> Manifest:
    """What run.json will be with this job added. Refuses a folder that the job would spoil."""
    folder, jobs, planned = stored.folder, [], dict(planned)
    origins = [read_manifest(Folder(config.source))] if config.source else []
    if folder.exists(run_json.FILE):
        origins.append(earlier := read_manifest(folder))
        meaning = extend(earlier.meaning, meaning, tasks, stored, Prompts.load(config.prompts))
        for kind, counts in earlier.counts.items():
            # A smaller job does not make an unfinished run complete.
            planned[kind] = max(planned.get(kind, 0), counts.planned)
        credit, jobs = credit or earlier.credit, earlier.jobs
        warnings = [*earlier.warnings, *warnings]
    elif holds_files(folder):
        raise InputError(
            f"out: {folder.label} holds other files and is not a run folder. Choose a new folder."
        )
    if Play.kind in planned:
        own = (name for name, judge in meaning.judges.items() if not judge.is_imported)
        planned |= {judging_kind(name): planned[Play.kind] for name in own}
    manifest = Manifest(
        config=for_record(config.model_dump(mode="json")),
        counts=count_units(stored.units, planned.items()),
        meaning=meaning,
        credit=credit,
        warnings=list(dict.fromkeys(warnings)),
        jobs=jobs,
    )
    for origin in origins:
        provenance.inherit(manifest, origin)
    return manifest


def begin_job(folder: Folder, manifest: Manifest, served: dict[str, str], say: Say) -> None:
    """Called once the models are known to work: from here on, the folder is bound to them."""
    earlier = {name: model for job in manifest.jobs for name, model in job.served_models.items()}
    for name, model in served.items():
        if earlier.get(name, model) != model:
            say(f"Warning: model {name} is now served as '{model}', and was '{earlier[name]}'.")
    if manifest.jobs and manifest.jobs[-1].ended is None and folder.exists(run_json.FILE):
        _delete_incomplete_commits(folder, say)
    manifest.jobs.append(Job(_now(), manifest.config, served, _versions()))
    write_manifest(folder, manifest)
    if not folder.names("units"):
        tables = (*TABLES_OF_JOB.get(manifest.meaning.job, ()), "calls", "units")
        PartWriter(folder).commit(dict.fromkeys(tables, ()))


def _delete_incomplete_commits(folder: Folder, say: Say) -> None:
    if incomplete := Snapshot(folder).incomplete:
        say(
            f"{folder.label} was copied while a job was writing to it. The units of its "
            f"{len(incomplete):,} last commit(s) did not arrive whole, and will be run again."
        )
        writer = PartWriter(folder)
        for number in reversed(incomplete):
            writer.delete(number)


def begin(folder: Folder, manifest: Manifest, plan: Plan, served: dict[str, str], say: Say) -> None:
    provenance.record(manifest, plan, folder)
    begin_job(folder, manifest, served, say)
    run_json.store_templates(folder, plan.templates)
    stored_tasks = read_tasks(folder)
    append_tasks(folder, [task for task in plan.tasks if task.id not in stored_tasks])
    plan.set_up()


def read_histories(snapshot: Snapshot) -> dict[str, History]:
    """For each unfinished unit that has one."""
    histories: dict[str, History] = defaultdict(History)
    failed = snapshot.units.filter(status="failed")
    for unit in failed.iter_rows(named=True):
        latest = f"{unit['reason']}: {unit['error']}"
        histories[unit["unit_id"]].errors = [*unit["earlier_errors"], latest]
    for entry in stored_entries(snapshot, failed["unit_id"]):
        histories[entry.unit_id].stored.append(entry)
    journalled = read_journal(snapshot.folder, lambda id: id not in snapshot.done)
    for unit_id, entries in journalled.items():
        histories[unit_id].journalled = entries
    return dict(histories)


def spent_before(
    snapshot: Snapshot, plan: Plan, histories: Mapping[str, History]
) -> dict[str, Usage]:
    """What earlier jobs spent on this job's kinds of unit, so that a resume resets no budget."""
    done = snapshot.units.filter(pl.col("kind").is_in(list(plan.todo)), status="ok")
    totals = (
        snapshot.scan("calls")
        .join(done.lazy(), on="unit_id", how="semi")
        .group_by("model")
        .agg(pl.len(), pl.col("prompt_tokens", "cached_tokens", "completion_tokens").sum())
    )
    usage = {model: Usage(*counts) for model, *counts in totals.collect().rows()}
    for history in histories.values():
        for entry in {*history.stored, *history.journalled}:
            if isinstance(entry, Call):
                add_call(usage, entry)
    return usage


def finish(folder: Folder, manifest: Manifest) -> None:
    compact(folder)
    snapshot = Snapshot(folder)
    prune_journal(folder, snapshot.done)
    planned = {kind: counts.planned for kind, counts in manifest.counts.items()}
    if manifest.meaning.job == "corpus":  # Only now is it known how many attempts it took.
        num_episodes = finished_episodes(snapshot).height
        planned |= {judging_kind(name): num_episodes for name in manifest.meaning.judges}
    manifest.counts = count_units(snapshot.units, planned.items())
    manifest.jobs[-1].ended = _now()
    write_manifest(folder, manifest)


def _versions() -> dict[str, str]:
    versions = {"python": python_version()}
    for package in RECORDED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def refuse_more_work(folder: Folder) -> InputError:
    return InputError(
        f"a later stage has begun with what {folder.label} holds, and this config would change "
        "that. Undo the change, or delete the later stages' folders."
    )
