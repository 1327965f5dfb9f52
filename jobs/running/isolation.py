"""Finds the unit whose plug-in ends its runner's process, and lets the others finish.

The units that a runner lost are divided among a few spare runners, where they go on from the
journal. Those of a spare runner that dies are divided again, until the unit that dies is alone.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from duologue.core.scope import History, Ledger
from duologue.core.units import Result, Unit, run_unit
from duologue.errors import Failure
from duologue.plugin import refusing_plugins
from duologue.serving.channel import ActorLost, Channel

CRASH = "plugin_crash"
# With four, one unit among 500 is found after five more deaths.
NUM_GROUPS = 4
# Each is a process of about 100 MB.
MAX_SPARE_RUNNERS = 16


class Group:
    """Units that share a spare runner, which starts with the first and ends with the last."""

    def __init__(self, isolation: "Isolation") -> None:
        self.num_members = self._num_left = 0
        self._isolation = isolation
        self._starting: asyncio.Task[tuple[Any, Channel]] | None = None

    def join(self) -> "Group":
        self.num_members += 1
        self._num_left += 1
        return self

    async def call(self, work: object) -> Any:
        """After `ActorLost`, `num_members` is the number of units that were still running."""
        self._starting = self._starting or asyncio.create_task(self._isolation.start_runner())
        runner, channel = await self._starting
        try:
            value = await channel.call(work)
            self.num_members -= 1
            return value
        finally:
            self._num_left -= 1
            if not self._num_left:
                self._isolation.end_runner(runner)


class Isolation:
    """A job's spare runners, on which suspect units run apart from the others."""

    def __init__(self, start_spare: Callable[[], Any]) -> None:
        self.runners: list[Any] = []
        self._start_spare = start_spare
        self._room = asyncio.Semaphore(MAX_SPARE_RUNNERS)
        self._groups: WeakKeyDictionary[ActorLost, list[Group]] = WeakKeyDictionary()
        self._ending: set[asyncio.Task[None]] = set()

    def alone(self) -> Group:
        return Group(self).join()

    def group_after(self, loss: ActorLost) -> Group:
        """All the units that one death took get the same `loss`."""
        groups = self._groups.setdefault(loss, [Group(self) for _ in range(NUM_GROUPS)])
        return min(groups, key=lambda group: group.num_members).join()

    async def start_runner(self) -> tuple[Any, Channel]:
        await self._room.acquire()
        self.runners.append(runner := self._start_spare())
        return runner, Channel(runner, "driver")

    def end_runner(self, runner: Any) -> None:
        async def end() -> None:
            import ray

            with suppress(ray.exceptions.RayError):
                await runner.halt.remote()  # This writes its last replies to the journal.
            ray.kill(runner)
            self.runners.remove(runner)
            self._room.release()

        self._ending.add(task := asyncio.create_task(end()))
        task.add_done_callback(self._ending.discard)


def has_crashed(history: History | None) -> bool:
    return bool(history and history.errors and history.errors[-1].startswith(CRASH))


async def crashed_result(unit: Unit, history: History, timeout_s: float) -> Result:
    """The unit's rows as a failure, made without its plug-ins. Its paid calls stay on record."""
    failure = Failure(
        CRASH,
        "the process ended while it ran only this unit. A plug-in exited, crashed in native code, "
        f"ran out of memory, or blocked for over plugin_timeout_s ({timeout_s:g} s).",
    )

    async def refuse(_: object) -> NoReturn:
        raise failure

    paid = History(history.errors, list(dict.fromkeys([*history.stored, *history.journalled])))
    with refusing_plugins(failure):
        ledger = Ledger(unit.id, unit.seed, refuse, refuse, max_tries=1, history=paid)
        return await run_unit(unit, ledger)
