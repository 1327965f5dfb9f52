"""Follows, lists and stops submitted jobs."""

import shlex
import sys
import time
from datetime import datetime

from ray.job_submission import JobDetails, JobStatus
from rich.console import Console

from duologue.cluster.submission import STOP_GRACE_S, Jobs, out_of, secrets_of
from duologue.errors import RunError
from duologue.keys import masked_log
from duologue.logs import log
from duologue.terminal import escape_controls, make_table, print_table

INTERRUPTED = 130
MAX_CAUSE_LINES = 12


def follow(jobs: Jobs, id: str) -> int:
    """Prints a job's log until it ends, and gives its exit status."""

    def show(text: str) -> None:
        sys.stdout.write(escape_controls(masked_log(text, secrets)))
        sys.stdout.flush()

    try:
        secrets = secrets_of(jobs.details(id))
        job = jobs.follow(id, show)
    except (KeyboardInterrupt, RunError):
        log.info(f"\nNo longer following {id}. That does not stop it.")
        log.info(next_steps(jobs, id))
        raise
    log.info(_ending(job))
    return exit_status(job)


def next_steps(jobs: Jobs, id: str) -> str:
    where = f" --address {shlex.quote(jobs.address)}" if "://" in jobs.address else ""
    return "\n".join(
        f"To {verb} it: duologue submit --{verb} {shlex.quote(id)}{where}"
        for verb in ("follow", "stop")
    )


def stop(jobs: Jobs, id: str) -> None:
    if not (job := jobs.details(id)).status.is_terminal():
        log.info(
            f"Stopping {id}. It has up to {STOP_GRACE_S} s to store its work and free its GPUs."
        )
        job = jobs.stop(id)
    log.info(_ending(job))


def exit_status(job: JobDetails) -> int:
    if job.status == JobStatus.STOPPED:
        return INTERRUPTED
    if job.status == JobStatus.SUCCEEDED:
        return 0
    return job.driver_exit_code if job.driver_exit_code in (2, INTERRUPTED) else 1


def print_jobs(jobs: Jobs, console: Console) -> None:
    rows = [
        [job.submission_id, job.status.value.lower(), *_times(job), out_of(job)]
        for job in jobs.listed()
    ]
    if rows:
        print_table(make_table(["Job", "Status", "Started", "Ran for", "Out"], rows, 5), console)
    else:
        console.print("The cluster has no jobs of Duologue's.")


def _times(job: JobDetails) -> tuple[str | None, str | None]:
    if not job.start_time:
        return None, None
    start = datetime.fromtimestamp(job.start_time // 1000)
    end = datetime.fromtimestamp((job.end_time or time.time_ns() // 10**6) // 1000)
    return f"{start:%Y-%m-%d %H:%M}", str(max(end, start) - start)


def _ending(job: JobDetails) -> str:
    id, out = job.submission_id, out_of(job)
    if job.status == JobStatus.SUCCEEDED:
        return f"Job {id} is done." + (f" Its results are in {out}, on the cluster." if out else "")
    if job.status == JobStatus.STOPPED:
        return f"Job {id} was stopped." + " To resume it, submit the same command again." * bool(
            out
        )
    if job.driver_exit_code is not None:
        return f"Job {id} ended with exit status {job.driver_exit_code}."
    lines = masked_log(job.message or "", secrets_of(job)).strip().splitlines()
    return "\n".join([f"Job {id} failed. Ray says:", *lines[-MAX_CAUSE_LINES:]])
