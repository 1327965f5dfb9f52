"""Timeouts of one length that share a timer, since setting one for each call is slow."""

import asyncio
import time


class Timeouts:
    """Expires each `asyncio.timeout(None)` that is still open `seconds` after it was added."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        # In the order of their deadlines.
        self._deadlines: dict[asyncio.Timeout, float] = {}
        self._loop_with_timer: asyncio.AbstractEventLoop | None = None

    def add(self, timeout: asyncio.Timeout) -> None:
        self._deadlines[timeout] = time.monotonic() + self.seconds
        if self._loop_with_timer is not asyncio.get_running_loop():
            self._expire_due()

    def discard(self, timeout: asyncio.Timeout) -> None:
        """Call it before the timeout's block ends."""
        self._deadlines.pop(timeout, None)

    def _expire_due(self) -> None:
        loop, self._loop_with_timer = asyncio.get_running_loop(), None
        for timeout, deadline in list(self._deadlines.items()):
            if (left_s := deadline - time.monotonic()) > 0:
                loop.call_later(left_s, self._expire_due)
                self._loop_with_timer = loop
                return
            del self._deadlines[timeout]
            timeout.reschedule(loop.time())
