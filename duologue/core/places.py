"""Gives a place to each call of a user's code, however that code arranges its calls."""

from collections import Counter
from contextvars import ContextVar

from duologue.hashing import digest

# The latest call that was made in this asyncio task, or else in the task that started it.
_PREVIOUS = ContextVar("previous_call", default="")


class Places:
    """A call's place depends on its arguments and on the calls before it in its own task.

    So it does not depend on which of several branches under `asyncio.gather` gets its reply first.
    """

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def next(self, kind: str, *arguments: object) -> str:
        label = f"{kind}-{digest(_PREVIOUS.get(), arguments)[:8]}"
        self._uses[label] += 1
        _PREVIOUS.set(place := f"{label}-{self._uses[label]}")
        return place

    @staticmethod
    def restart() -> None:
        """Call in the task that runs the user's code, so no outer call counts as an earlier one."""
        _PREVIOUS.set("")
