"""What `duologue status` says of the latest job: its start-up, its pace, or why it stopped."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from rich.table import Table

from duologue.analysis.bottleneck import find_bottleneck, run_bottleneck
from duologue.config.pipeline import stage_of
from duologue.errors import InputError
from duologue.store.folder import Folder, join_path
from duologue.store.job_status import ERROR_LOG, JobStatus, LatestJob
from duologue.store.readings import Reading
from duologue.terminal import make_table

# Several readings have been missed by then.
STALE_S = 60


def job_state(job: LatestJob) -> str:
    """For a folder that has no counts to go by."""
    if job.is_alive:
        return job.status.phase
    return "did not start" if job.status.phase == "starting" else "stopped"


def job_parts(job: LatestJob) -> Iterator[Table | str]:
    status = job.status
    if not job.is_alive:
        yield _ending(job)
        return
    subject = _stage(status) or "The job"
    yield f"{subject} has been {status.phase} for {_age(status.since)}, since {_at(status.since)}."
    if status.readings:
        yield from _reading_parts(status.readings)
    else:
        yield "".join(f"  {one.time:%H:%M:%S}  {one.text}\n" for one in status.steps)
    if status.pace:
        yield f"{status.pace}\n"


def past_bottleneck(folder: Folder) -> Iterator[str]:
    try:
        if sentence := run_bottleneck(folder.label):
            yield f"Bottleneck of the latest job: {sentence}\n"
    except InputError as error:
        yield f"Warning: {error}\n"


def _stage(status: JobStatus) -> str | None:
    if len(status.stages) > 1:
        return f"Stage {stage_of(status.stages[0])}, in {len(status.stages):,} cells,"
    return f"Stage {status.stages[0]}" if status.stages else None


def _ending(job: LatestJob) -> str:
    status, stop = job.status, job.status.stop
    subject = _stage(status) or "The latest job"
    last_step = f" Its last step was: {status.steps[-1].text}" if status.steps else ""
    if stop is None:
        times = [status.since, *(one.time for one in status.steps)]
        times += [one.time for one in status.readings]
        return (
            f"{subject} was killed while {status.phase}, or its machine went down. It was last "
            f"heard from at {_at(max(times))}.{last_step}\n"
        )
    if stop.error is None:
        return f"{subject} was interrupted while {status.phase}, at {_at(stop.time)}.{last_step}\n"
    log = f"Its log is in {join_path(job.folder.label, ERROR_LOG)}\n" if stop.has_log else ""
    return (
        f"{subject} stopped while {status.phase}, at {_at(stop.time)}.\nError: {stop.error}\n{log}"
    )


def _reading_parts(readings: Sequence[Reading]) -> Iterator[Table | str]:
    job, rates = readings[0], [one.calls_per_s for one in readings]
    rate = "an unknown number of" if None in rates else _figure(sum(filter(None, rates)))
    left = "unknown" if job.seconds_left is None else f"about {_duration(job.seconds_left)}"
    yield (
        f"Over {job.seconds:,.0f} s it made {rate} calls/s and finished "
        f"{_figure(job.units_per_s)} units/s, with {job.units_running:,.0f} running and "
        f"{job.units_left:,} unfinished. Time left: {left}.\n"
    )
    if (datetime.now(UTC) - job.time).total_seconds() > STALE_S:
        yield f"Warning: these readings are {_age(job.time)} old.\n"
    headers = ["Model", "Calls/s", "Prompt tokens/s", "Completion tokens/s", "Open", "Waiting"]
    rows = [
        [
            one.model,
            *map(_figure, (one.calls_per_s, one.prompt_tokens_per_s, one.completion_tokens_per_s)),
            *map(_figure, (one.calls_open, one.calls_waiting, one.throttled_per_s)),
            _percent(one.cached_share),
        ]
        for one in readings
    ]
    yield make_table([*headers, "429s/s", "Cached"], rows, 1)
    rows = [
        [
            one.model,
            *map(_figure, (one.replicas, one.requests_running, one.requests_waiting)),
            *map(_percent, (one.kv_cache_usage, one.prefix_hit_rate)),
            *map(_percent, (one.gpu_utilization, one.gpu_memory_usage)),
        ]
        for one in readings
        if one.backend != "openai"
    ]
    if rows:
        headers = ["Engine", "Replicas", "Running", "Waiting", "KV cache", "Prefix hits"]
        yield make_table([*headers, "GPU use", "GPU memory"], rows, 1)
    if found := find_bottleneck(readings):
        yield f"Bottleneck: {found.sentence}\n"


def _figure(value: float | None) -> str | None:
    if value is None:
        return None
    return f"{value:,.0f}" if value >= 10 else f"{round(value, 3):.2g}"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def _at(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def _age(time: datetime) -> str:
    return _duration((datetime.now(UTC) - time).total_seconds())


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=max(0, round(seconds))))
