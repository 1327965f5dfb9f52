"""Carries notices from a runner to the person at the driver's terminal, and the answers back.

A job holds a `MailboxSender` before Ray has its settings, so only functions import Ray.
"""

import asyncio
import sys
from concurrent.futures import Future
from typing import Any
from uuid import uuid4

from msgspec import Struct

from duologue.agents.person import Notice, PersonGone
from duologue.threads import BackgroundLoop


class Mailbox:
    """An actor that holds notices and answers. Calls can be repeated, so no restart loses one."""

    def __init__(self) -> None:
        self._unanswered: dict[str, Notice] = {}
        self._answers: dict[tuple[str, Notice], Any] = {}
        self._is_closed = False
        self._changed = asyncio.Condition()

    async def tell(self, unit_id: str, notice: Notice) -> tuple[bool, Any]:
        """Whether the person answered, and what."""
        key = (unit_id, notice)
        async with self._changed:
            if key not in self._answers:
                self._unanswered[unit_id] = notice
                self._changed.notify_all()
            await self._changed.wait_for(lambda: key in self._answers or self._is_closed)
            return key in self._answers, self._answers.get(key)

    async def next(self, unit_id: str) -> Notice:
        async with self._changed:
            await self._changed.wait_for(lambda: unit_id in self._unanswered)
            return self._unanswered[unit_id]

    async def answer(self, unit_id: str, notice: Notice, value: Any) -> None:
        async with self._changed:
            self._answers[unit_id, notice] = value
            if self._unanswered.get(unit_id) == notice:
                del self._unanswered[unit_id]
            self._changed.notify_all()

    async def close(self) -> None:
        async with self._changed:
            self._is_closed = True
            self._changed.notify_all()


# Those of `engine: inline`, by name.
_INLINE: dict[str, tuple[BackgroundLoop, Mailbox]] = {}


class MailboxSender(Struct, frozen=True):
    """The runner's end of a `Mailbox`."""

    name: str

    @classmethod
    def new(cls) -> "MailboxSender":
        return cls(f"duologue-{uuid4().hex[:8]}-mailbox")

    async def tell(self, unit_id: str, notice: Notice) -> Any:
        is_answered, value = await asyncio.wrap_future(_call(self.name, "tell", unit_id, notice))
        if not is_answered:
            raise PersonGone("The person's input has ended.")
        return value


class MailboxReceiver:
    """The terminal's end of a `Mailbox`, for a thread that may outlive the job."""

    def __init__(self, sender: MailboxSender, engine: str) -> None:
        self._name, self._actor = sender.name, None
        if engine == "inline":
            _INLINE[sender.name] = BackgroundLoop(), Mailbox()
            return
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        remote: Any = ray.remote(Mailbox)
        self._actor = remote.options(
            name=sender.name,
            num_cpus=0,
            max_restarts=-1,
            max_task_retries=-1,
            scheduling_strategy=here,
            enable_task_events=False,
        ).remote()

    def next(self, unit_id: str) -> Notice:
        return _call(self._name, "next", unit_id).result()

    def answer(self, unit_id: str, notice: Notice, value: Any) -> None:
        _call(self._name, "answer", unit_id, notice, value).result()

    def close(self) -> None:
        _call(self._name, "close").result()

    def remove(self) -> None:
        if inline := _INLINE.pop(self._name, None):
            inline[0].close()
        elif self._actor and (ray := sys.modules["ray"]).is_initialized():
            ray.kill(self._actor)


def _call(name: str, method: str, *args: Any) -> Future[Any]:
    """Without a connection Ray would start a cluster. A future, unlike `ray.get`, outlives one."""
    if inline := _INLINE.get(name):
        loop, mailbox = inline
        return loop.submit(getattr(mailbox, method)(*args))
    if not ((ray := sys.modules.get("ray")) and ray.is_initialized()):
        raise PersonGone("The job has ended.")
    return getattr(ray.get_actor(name), method).remote(*args).future()
