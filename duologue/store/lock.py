"""One job at a time on a run folder, without a dead job's lock ever blocking the next.

A local folder has a lock that the system frees when its process dies. An object store, or a file
system without locks, has a lease: a file that its holder rewrites every few seconds.
"""

import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil

from duologue.errors import InputError, RunError
from duologue.store.folder import Folder

LOCK = ".lock"
LEASE = ".lease"
# `status` takes the lock for an instant, to see whether a job holds it.
LOCK_PATIENCE_S = 0.5
HEARTBEAT_S = 3.0
NUM_MISSED_HEARTBEATS = 6
# Two jobs that found the lease free at the same moment have both written it by then.
SETTLE_S = 1.0


@contextmanager
def locked(folder: Folder) -> Iterator[Callable[[], None]]:
    """Locks the folder, and yields a function that raises if another job has since taken it."""
    if not folder.is_local:
        with _Lease(folder) as lease:
            yield lease.check
        return
    root = Path(folder.root)
    is_new = not root.exists()
    try:
        root.mkdir(parents=True, exist_ok=True)
        file = (root / LOCK).open("a")
    except OSError as error:
        raise _unwritable(folder, error.strerror) from None
    with file:
        if _try_flock(file.fileno(), fcntl.LOCK_EX) is False:
            time.sleep(LOCK_PATIENCE_S)
        is_held = _try_flock(file.fileno(), fcntl.LOCK_EX)
        if is_held is False:
            raise _in_use(folder)
        try:
            if is_held:
                yield lambda: None
            else:
                with _Lease(folder) as lease:
                    yield lease.check
        finally:
            if not folder.names():
                with suppress(OSError):
                    (root / LOCK).unlink()
                    if is_new:
                        root.rmdir()


def is_locked(folder: Folder) -> bool:
    """Whether a job holds the folder. For display: a lease is judged by this machine's clock."""
    if holder := _read_lease(folder):
        is_fresh = time.time() - holder["time"] < HEARTBEAT_S * NUM_MISSED_HEARTBEATS
        return is_fresh and not _died_here(holder)
    if not folder.is_local:
        return False
    with suppress(OSError), open(folder.path(LOCK)) as file:
        return _try_flock(file.fileno(), fcntl.LOCK_SH) is False
    return False


def _try_flock(descriptor: int, mode: int) -> bool | None:
    """`None` if the file system has no locks, as Lustre and NFS may not."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


class _Lease:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._id = uuid4().hex
        self._is_lost = False
        self._renewed_at = 0.0
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "_Lease":
        try:
            self._wait_out_holder()
            self._write()
            time.sleep(SETTLE_S)
            if not self._is_mine():
                raise _in_use(self._folder)
        except (OSError, RunError) as error:
            raise _unwritable(self._folder, str(error)) from None
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError):
            if self._is_mine():
                self._folder.delete(LEASE)

    def check(self) -> None:
        is_overdue = time.time() - self._renewed_at > HEARTBEAT_S * (NUM_MISSED_HEARTBEATS - 1)
        if self._is_lost or is_overdue:
            raise RunError(
                f"This job could not renew its lease on {self._folder.label} in time, and another "
                "may have taken over."
            )

    def _wait_out_holder(self) -> None:
        """Watches for a heartbeat rather than reading its time, since clocks differ."""
        holder = _read_lease(self._folder)
        if holder is None or _died_here(holder):
            return
        for _ in range(NUM_MISSED_HEARTBEATS):
            time.sleep(HEARTBEAT_S)
            if (now := _read_lease(self._folder)) is None:
                return
            if now != holder:
                raise _in_use(self._folder)

    def _beat(self) -> None:
        while not self._is_lost and not self._released.wait(HEARTBEAT_S):
            with suppress(OSError, RunError):
                self._is_lost = not self._is_mine()
                if not self._is_lost:
                    self._write()

    def _is_mine(self) -> bool:
        return (_read_lease(self._folder) or {}).get("id") == self._id

    def _write(self) -> None:
        holder = {"id": self._id, "machine": _machine(), "pid": os.getpid(), "time": time.time()}
        self._folder.write(LEASE, json.dumps(holder).encode())
        self._renewed_at = time.time()


def _read_lease(folder: Folder) -> dict[str, Any] | None:
    try:
        return json.loads(folder.read(LEASE))
    except (FileNotFoundError, ValueError):
        return None


def _machine() -> str:
    """Containers can share a host name and still not see each other's processes."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _died_here(holder: dict[str, Any]) -> bool:
    return holder["machine"] == _machine() and not psutil.pid_exists(holder["pid"])


def _in_use(folder: Folder) -> InputError:
    return InputError(
        f"out: another job is writing to {folder.label}. "
        "Wait for it, stop it, or choose another folder."
    )


def _unwritable(folder: Folder, cause: str | None) -> InputError:
    return InputError(f"out: cannot write to {folder.label} ({cause}). Choose another folder.")
