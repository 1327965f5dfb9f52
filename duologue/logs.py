"""Duologue's logger. It writes progress and warnings to standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from duologue.terminal import escape_controls

log = logging.getLogger("duologue")


class _Handler(logging.Handler):
    def __init__(self, write: Callable[[str], object]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write("Warning: " * (record.levelno == logging.WARNING) + record.getMessage())


log.addHandler(_Handler(lambda text: print(escape_controls(text), file=sys.stderr, flush=True)))
log.setLevel(log.level or logging.INFO)
log.propagate = False


@contextmanager
def copied_to(write: Callable[[str], object]) -> Iterator[None]:
    """Also pass each message to `write`."""
    log.addHandler(handler := _Handler(write))
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def filtered(keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Drop the messages that `keep` refuses."""
    log.addFilter(keep)
    try:
        yield
    finally:
        log.removeFilter(keep)


def muted() -> AbstractContextManager[None]:
    return filtered(lambda _: False)


def without_repeats() -> AbstractContextManager[None]:
    """Log each distinct message once, however many cells of a grid give it."""
    seen: dict[str, logging.LogRecord] = {}
    return filtered(lambda record: seen.setdefault(record.getMessage(), record) is record)
