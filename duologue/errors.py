"""Duologue's exception classes. They cross process boundaries, so all survive pickling."""

from collections.abc import Iterable
from difflib import get_close_matches


class DuologueError(Exception):
    """The base class of Duologue's errors, whose messages are written for the user."""


class InputError(DuologueError, ValueError):
    """An invalid config or input file, found before any work. A command exits with status 2."""


class RunError(DuologueError, RuntimeError):
    """An error that stopped a job. Finished work is stored. A command exits with status 1."""


class StartupError(RunError):
    """A model or a service did not start.

    `section` is its place in the config, and `log` holds the last lines that its engine wrote.
    """

    def __init__(self, message: str, section: str = "", log: str = "") -> None:
        super().__init__(message)
        self.section = section
        self.log = log


class Failure(DuologueError):
    """A failed call or unit, with a short `reason` to count by and a `detail` to read."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


class BadReply(Failure):
    """A model answered, but not usably. The detail is shown to it on the next try."""


class NoLegalMove(Failure):
    """A dry run could not make up a legal move of a game, so its episode ends there."""


class ModelError(Failure):
    """A model gave no answer."""


MAX_CHOICES_LISTED = 30


def suggest(word: object, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown x": the nearest valid choice, or else all of them."""
    known = list(choices)
    if near := get_close_matches(str(word).lower(), known, n=1):
        return f"Did you mean '{near[0]}'?"
    if not known:
        return "None is defined."
    more = ", ..." if len(known) > MAX_CHOICES_LISTED else ""
    return f"Choose from: {', '.join(known[:MAX_CHOICES_LISTED])}{more}."


def last_line(error: str) -> str:
    return error.strip().rpartition("\n")[2][:500]
