"""Finds the unit whose plug-in ends its runner's process, and lets the others finish.

The units that a runner lost are divided among a few spare runners, where they go on from the
journal. Those of a spare runner that dies are divided again, until the unit that dies is alone.
"""

import asyncio
from contextlib import suppress
from weakref import WeakKeyDictionary

from duologue.core.scope import History
from duologue.errors import Failure
from duologue.jobs.running.background import TaskSet
from duologue.jobs.running.runner_pool import RunnerClient, RunnerPool
from duologue.serving.channel import ActorLost

CRASH = "plugin_crash"
# With four, one unit among 500 is found after five more deaths.
NUM_GROUPS = 4
# Each is a process of about 200 MB.
MAX_SPARE_RUNNERS = 16


class Group:
    """Units that share a spare runner, which starts with the first and ends with the last."""

    def __init__(self, isolation: "Isolation") -> None:
        # After `ActorLost`, the number of units that had not finished.
        self.num_running = 0
        self._num_members = 0
        self._isolation = isolation
        self._starting: asyncio.Task[RunnerClient] | None = None

    @property
    def has_started(self) -> bool:
        return self._starting is not None

    def join(self) -> "Group":
        self.num_running += 1
        self._num_members += 1
        return self

    def runner(self) -> asyncio.Task[RunnerClient]:
        self._starting = self._starting or asyncio.create_task(self._isolation.start_runner())
        return self._starting

    def leave(self) -> None:
        self._num_members -= 1
        if not self._num_members:
            self._isolation.end_runner(self.runner())


class Isolation:
    """A job's spare runners, on which suspect units run apart from the others."""

    def __init__(self, runners: RunnerPool, tasks: TaskSet) -> None:
        self._runners, self._tasks = runners, tasks
        self._room = asyncio.Semaphore(MAX_SPARE_RUNNERS)
        self._groups: WeakKeyDictionary[ActorLost, list[Group]] = WeakKeyDictionary()

    def alone(self) -> Group:
        return Group(self).join()

    def group_after(self, loss: ActorLost) -> Group:
        """All the units that one death took get the same `loss`. One may learn of it later."""
        groups = self._groups.setdefault(loss, [])
        groups[:] = [group for group in groups if not group.has_started]
        groups += [Group(self) for _ in range(NUM_GROUPS - len(groups))]
        return min(groups, key=lambda group: group.num_running).join()

    async def start_runner(self) -> RunnerClient:
        await self._room.acquire()
        return await self._runners.start()

    def end_runner(self, starting: asyncio.Task[RunnerClient]) -> None:
        async def end() -> None:
            runner = await starting
            with suppress(ActorLost):
                await runner.call("halt")  # This writes its last replies to the journal.
                self._runners.remove(runner)
            self._room.release()

        self._tasks.spawn(end())


def has_crashed(history: History | None) -> bool:
    return bool(history and history.errors and history.errors[-1].startswith(CRASH))


def crash_of(timeout_s: float) -> Failure:
    return Failure(
        CRASH,
        "the process ended while it ran only this unit. A plug-in exited, crashed in native code, "
        f"ran out of memory, or blocked for over plugin_timeout_s ({timeout_s:g} s).",
    )
