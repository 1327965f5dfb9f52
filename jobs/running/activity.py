"""Tells `duologue status` what a job is doing, and keeps the error that stops it."""

import os
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Literal

from duologue.config.schema import Config
from duologue.errors import DuologueError, InputError, RunError, StartupError
from duologue.keys import masked_log
from duologue.logs import log
from duologue.store import job_status, manifest, pipeline
from duologue.store.folder import Folder, join_path
from duologue.store.job_status import ERROR_LOG, JobStatus, Step, Stop
from duologue.store.readings import Reading

CHECKING_MODELS = "Checking the endpoints and the models' names."
MAX_STEPS = 20
MAX_MESSAGE_CHARS = 8_000
MAX_LOG_CHARS = 1_000_000


class Activity:
    """The status of one job. A write that fails is skipped, since it must never stop the job.

    Without a folder it records nothing.
    """

    def __init__(
        self,
        folder: Folder | None = None,
        check_lock: Callable[[], None] = lambda: None,
        configs: Sequence[Config] = (),
    ) -> None:
        # Until this is set, an `InputError` is a slip in the config, which leaves no trace.
        self.is_under_way = False
        self._folder, self._check_lock = folder, check_lock
        self._status = JobStatus(phase="starting", since=_now())
        self._keys = {key for one in configs for key in _keys_in(one.model_dump(mode="json"))}
        self._writing = threading.RLock()

    def starting(self, text: str, stages: Sequence[str] | None = None) -> None:
        """`stages` names the folders of a pipeline that it goes on to."""
        if stages is not None:
            self._status = JobStatus(phase="starting", since=_now(), stages=list(stages))
        self._enter("starting")
        self.step(text)

    def running(self, text: str | None = None) -> None:
        self._enter("running")
        self._status.readings = []
        if text:
            self.step(text)
        else:
            self._write()

    def step(self, text: str) -> None:
        step = Step(_now(), self._masked(text)[:MAX_MESSAGE_CHARS])
        with self._writing:
            self._status.steps = [*self._status.steps, step][-MAX_STEPS:]
            self._write()

    def show(self, readings: Sequence[Reading]) -> None:
        self._status.readings = list(readings)
        self._write()

    def show_pace(self, text: str) -> None:
        self._status.pace = text
        self._write()

    def stop(self, error: BaseException) -> bool:
        """Keeps the error. Gives whether there is a log that holds more than its message."""
        if not isinstance(error, Exception):
            self._status.stop = Stop(_now())
            self._write()
            return False
        if isinstance(error, DuologueError):
            message, log = str(error), error.log if isinstance(error, StartupError) else ""
        else:
            message = "".join(traceback.format_exception_only(error)).strip()
            log = "".join(traceback.format_exception(error))
        now, message = _now(), self._masked(message)[:MAX_MESSAGE_CHARS]
        log, has_log = self._masked(log)[-MAX_LOG_CHARS:], False
        steps = [f"{step.time:%Y-%m-%d %H:%M:%S} UTC  {step.text}" for step in self._status.steps]
        lines = [*steps, f"{now:%Y-%m-%d %H:%M:%S} UTC  Error: {message}", "", log]
        if self._folder:
            with suppress(RunError):
                self._check_lock()
                self._folder.replace(ERROR_LOG, "\n".join(lines).encode())
                has_log = bool(log)
        self._status.stop = Stop(now, message, has_log)
        self._write()
        return has_log

    def _enter(self, phase: Literal["starting", "running"]) -> None:
        if self._status.phase != phase:
            self._status = JobStatus(phase=phase, since=_now(), stages=self._status.stages)

    def _masked(self, text: str) -> str:
        return masked_log(text, self._keys).encode(errors="replace").decode()

    def _write(self) -> None:
        if self._folder:
            with self._writing, suppress(RunError):
                self._check_lock()
                job_status.write_status(self._folder, self._status)


@contextmanager
def tracked(
    folder: Folder, check_lock: Callable[[], None], configs: Sequence[Config]
) -> Iterator[Activity]:
    """Records a job's status in a folder that is locked by it, and is not someone else's."""
    is_ours = folder.exists(manifest.FILE) or folder.exists(pipeline.FILE)
    if not is_ours and job_status.holds_files(folder):
        yield Activity()
        return
    earlier, activity = job_status.read_status(folder), Activity(folder, check_lock, configs)
    try:
        yield activity
    except BaseException as error:
        if isinstance(error, InputError) and not activity.is_under_way:
            with suppress(RunError, OSError):
                if earlier:
                    job_status.write_status(folder, earlier)
                else:
                    folder.delete(job_status.FILE)
        elif activity.stop(error):
            log.info(f"The error and its log are kept in {join_path(folder.label, ERROR_LOG)}")
        raise
    with suppress(OSError):
        folder.delete(job_status.FILE)
        folder.delete(ERROR_LOG)


def _keys_in(value: Any, name: str = "") -> Iterator[str]:
    """The keys that a config holds, and those in the variables that it names."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _keys_in(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _keys_in(item)
    elif isinstance(value, str) and name == "api_key_env":
        yield os.environ.get(value, "").strip()
    elif isinstance(value, str) and manifest.SECRET_KEY.search(name):
        yield value


def _now() -> datetime:
    return datetime.now(UTC)
