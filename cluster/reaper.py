"""Ends a private cluster's processes and deletes its temporary files, however its driver ended.

Ray's agents outlive `ray.shutdown` by seconds, and a killed driver by more than a minute. So this
runs as a program of its own, and acts when the pipe from the driver closes.
"""

import select
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

SCAN_INTERVAL_S = 1.0
EXIT_PATIENCE_S = 5.0
KEEP = ".keep"


@contextmanager
def reaping(roots: Iterable[psutil.Process], folders: Sequence[str] = ()) -> Iterator[None]:
    """On leaving, or on this process's death, end `roots` and all that they have started.

    Then it deletes `folders`, which are absolute paths, apart from any that holds a file `KEEP`.
    """
    command = [sys.executable, "-P", __file__, *(str(root.pid) for root in roots), *folders]
    # In a group of its own, so that Ctrl-C reaches only the driver.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _watch(pids: Iterable[int]) -> None:
    known = set()
    for pid in pids:
        with suppress(psutil.Error):
            known.add(psutil.Process(pid))
    roots = set(known)
    is_over = False
    while True:
        # Remembered as they appear, since a dead parent's children cannot be traced to it.
        for root in roots:
            with suppress(psutil.Error):
                known.update(root.children(recursive=True))
        known = {process for process in known if process.is_running()}
        if is_over:
            break
        is_over = bool(select.select([sys.stdin], [], [], SCAN_INTERVAL_S)[0])
    for process in known:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + EXIT_PATIENCE_S
    while any(map(_is_alive, known)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    _watch(int(argument) for argument in sys.argv[1:] if argument.isdigit())
    for folder in (argument for argument in sys.argv[1:] if not argument.isdigit()):
        if not Path(folder, KEEP).exists():
            shutil.rmtree(folder, ignore_errors=True)
