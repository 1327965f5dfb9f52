"""What the latest job on a folder is doing, or why it stopped. It is removed when a job finishes.

It is written before run.json, and binds the folder to nothing. A pipeline or a grid keeps one for
all of its stages, in its own folder.
"""

from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from duologue.errors import InputError
from duologue.store.folder import Folder, parent_of
from duologue.store.lock import is_locked
from duologue.store.readings import Reading

FILE = ".status.json"
ERROR_LOG = "job-error.log"


class Step(Struct, frozen=True):
    """A progress message of a job, with its time."""

    time: datetime
    text: str


class Stop(Struct, frozen=True):
    """How a job ended early. `error` is `None` after Ctrl-C or SIGTERM."""

    time: datetime
    error: str | None = None
    has_log: bool = False


class JobStatus(Struct, kw_only=True):
    """The contents of .status.json.

    The job has been in `phase` from `since` on, and `steps` are the latest of that phase.

    `stages` names the folders that a pipeline is working on. `readings` has one for each model,
    over the last half minute. A training job has none, and gives its `pace` in words.
    """

    phase: Literal["starting", "running"]
    since: datetime
    steps: list[Step] = []
    stages: list[str] = []
    readings: list[Reading] = []
    pace: str | None = None
    stop: Stop | None = None


class LatestJob(NamedTuple):
    """A job's status, the folder that keeps it, and whether the job still holds that folder."""

    status: JobStatus
    folder: Folder
    is_alive: bool


def read_status(folder: Folder) -> JobStatus | None:
    """No result depends on this file, so one that cannot be read counts as absent."""
    with suppress(OSError, ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(folder.read_replaced(FILE), type=JobStatus)
    return None


def write_status(folder: Folder, status: JobStatus) -> None:
    folder.replace(FILE, msgspec.json.encode(status))


def latest_job(folder: Folder) -> LatestJob | None:
    """The folder's own job, or the pipeline's that has it as a stage, whichever is the later."""
    jobs = [_job_of(folder)]
    with suppress(InputError):
        parent, name = parent_of(folder)
        if (outer := _job_of(parent)) and name in outer.status.stages:
            jobs.append(outer)
    return max(filter(None, jobs), key=lambda job: job.status.since, default=None)


def _job_of(folder: Folder) -> LatestJob | None:
    if read_status(folder) is None:
        return None
    # The lock is read on both sides, so that a job that begins or ends now is not taken for dead.
    was_locked, status = is_locked(folder), read_status(folder)
    if status is None:
        return None
    return LatestJob(status, folder, not status.stop and (was_locked or is_locked(folder)))


def holds_files(folder: Folder) -> bool:
    """Whether it holds anything besides what a job that failed to start leaves."""
    return any(name != ERROR_LOG for name in folder.names())
