"""A job's dealings with its run folder before the first unit and after the last."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from platform import python_version

import pyarrow as pa

from duologue import registry
from duologue.agents.play import Play
from duologue.errors import InputError
from duologue.jobs.running.fingerprints import extend
from duologue.judging.judging import judging_kind
from duologue.kinds.base import JobKind
from duologue.logs import log
from duologue.store import manifest as run_json
from duologue.store.compaction import compact
from duologue.store.episodes import finished_episodes
from duologue.store.folder import Folder
from duologue.store.job_status import holds_files
from duologue.store.journal import prune_journal
from duologue.store.manifest import (
    Job,
    Manifest,
    Training,
    for_record,
    read_manifest,
    write_manifest,
)
from duologue.store.parts import PartWriter, part_numbers
from duologue.store.run import count_units
from duologue.store.snapshot import Snapshot
from duologue.store.tables import unit_tables
from duologue.store.task_table import append_tasks, read_tasks

MAX_LEFTOVER_COMMITS = 50
RECORDED_PACKAGES = (
    "duologue",
    "ray",
    "vllm",
    "torch",
    "transformers",
    "sentence-transformers",
    "llguidance",
    "peft",
    "trl",
    "pyarrow",
)


def prepare_manifest(job: JobKind, planned: Mapping[str, int]) -> Manifest:
    """What run.json will be with this job added. Refuses a folder that the job would spoil."""
    folder, fingerprint, planned = job.stored.folder, job.fingerprint, dict(planned)
    earlier = read_manifest(folder) if folder.exists(run_json.FILE) else None
    if earlier:
        fingerprint = extend(earlier, job)
        for kind, counts in earlier.counts.items():
            # A smaller job does not make an unfinished run complete.
            planned[kind] = max(planned.get(kind, 0), counts.planned)
    elif holds_files(folder):
        raise InputError(
            f"out: {folder.label} holds other files and is not a run folder. Choose a new folder."
        )
    if Play.kind in planned:
        own = (name for name, judge in fingerprint.judges.items() if not judge.is_imported)
        planned |= {judging_kind(name): planned[Play.kind] for name in own}
    manifest = Manifest(
        config=for_record(job.config.model_dump(mode="json")),
        counts=count_units(job.stored.index, planned.items()),
        fingerprint=fingerprint,
        credit=job.credit,
        has_fractions=job.has_fractions,
    )
    if earlier:
        manifest.credit = job.credit or earlier.credit
        manifest.warnings, manifest.jobs = earlier.warnings, earlier.jobs
        manifest.inherit(earlier)
        if earlier.retired.policies:
            job.check_retired()
            manifest.plan_episodes(planned[Play.kind])
    return manifest


def begin_job(
    folder: Folder,
    manifest: Manifest,
    served: dict[str, str],
    own: Mapping[str, pa.Schema] | None = None,
) -> None:
    """Called once the models are known to work: from here on, the folder is bound to them.

    `own` holds the tables of a user's kind of job.
    """
    earlier = {name: model for job in manifest.jobs for name, model in job.served_models.items()}
    for name, model in served.items():
        if earlier.get(name, model) != model:
            log.warning(f"model {name} is now served as '{model}', and was '{earlier[name]}'.")
    if manifest.jobs and manifest.jobs[-1].ended is None and folder.exists(run_json.FILE):
        _delete_incomplete_commits(folder)
    manifest.jobs.append(Job(_now(), manifest.config, served, _versions()))
    write_manifest(folder, manifest)
    if not folder.names("units"):
        tables = (*registry.kind_of(manifest).first_tables(), *(own or ()), "calls", "units")
        PartWriter(folder).commit(
            dict.fromkeys(tables, ()),
            {**unit_tables(manifest.has_fractions), **(own or {})}.__getitem__,
        )


def compact_after_kill(folder: Folder) -> None:
    """So that the parts of jobs that were killed do not add up. Call it before planning."""
    if len(part_numbers(folder, "units")) > MAX_LEFTOVER_COMMITS and folder.exists(run_json.FILE):
        jobs = read_manifest(folder).jobs
        if jobs and jobs[-1].ended is None:
            _delete_incomplete_commits(folder)
            compact(folder)


def _delete_incomplete_commits(folder: Folder) -> None:
    if incomplete := Snapshot(folder).incomplete:
        log.info(
            f"{folder.label} was copied while a job was writing to it. The units of its "
            f"{len(incomplete):,} last commit(s) did not arrive whole, and will be run again."
        )
        writer = PartWriter(folder)
        for number in reversed(incomplete):
            writer.delete(number)


def begin(job: JobKind, manifest: Manifest, served: dict[str, str]) -> Manifest:
    """Gives run.json as it was written."""
    folder, sources = job.stored.folder, job.prompts.sources
    for adapter in chain.from_iterable(job.adapters.by_model.values()):
        if (made := adapter.record) and made.recipe:
            manifest.adapters[adapter.id] = Training(made.recipe, made.seed, made.selected_by)
    job.before_writing(manifest)
    manifest = job.replanned_manifest(manifest)
    begin_job(folder, manifest, served, job.own_schemas)
    run_json.store_templates(folder, {name: sources[name] for name in job.templates})
    stored_tasks = read_tasks(folder)
    append_tasks(folder, [task for task in job.tasks if task.id not in stored_tasks])
    job.set_up()
    return manifest


def finish(folder: Folder, manifest: Manifest) -> None:
    compact(folder)
    snapshot = Snapshot(folder)
    prune_journal(folder, snapshot.done)
    planned = {kind: counts.planned for kind, counts in manifest.counts.items()}
    judgings = planned.keys() & map(judging_kind, manifest.fingerprint.judges)
    if judgings and Play.kind not in planned:  # Only now is it known how many episodes it took.
        planned |= dict.fromkeys(judgings, finished_episodes(snapshot).height)
    manifest.counts = count_units(snapshot.index, planned.items())
    manifest.jobs[-1].ended = _now()
    write_manifest(folder, manifest)


@cache
def _versions() -> dict[str, str]:
    versions = {"python": python_version()}
    for package in RECORDED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
