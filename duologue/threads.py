"""Runs async work from ordinary code."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Thread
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
            return result_of(thread.submit(run))
        except KeyboardInterrupt:
            if on_interrupt:
                on_interrupt()
            elif not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)
            raise


def result_of(future: Future[T]) -> T:
    """Waits in a way that Ctrl-C can end."""
    while not wait([future], WAKE_S).done:
        pass
    return future.result()


class BackgroundLoop:
    """An event loop on a thread of its own, which any other thread or loop can give work to."""

    def __init__(self) -> None:
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = Thread(target=self._run, name="duologue", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        """Cancels what is still running."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
