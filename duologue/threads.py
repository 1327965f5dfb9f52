"""Runs async work from ordinary code."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")
# Once polars and Ray have added their signal handlers, Ctrl-C no longer ends a wait without limit.
WAKE_S = 0.1


def run_async(work: Coroutine[Any, Any, T], on_interrupt: Callable[[], None] | None = None) -> T:
    """Run on a thread of its own, since the caller may be a notebook with a running loop.

    On Ctrl-C the work is told to stop, or else cancelled, and is awaited before the interrupt
    goes on.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        try:
            future = thread.submit(run)
            while not wait([future], WAKE_S).done:
                pass
            return future.result()
        except KeyboardInterrupt:
            if on_interrupt:
                on_interrupt()
            elif not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)
            raise
