"""Coalesces calls between actors, since a Ray call costs several times what an HTTP request does.

Calls made within a few milliseconds travel together, and replies return as they finish, so a slow
one delays no other. One Ray call does both: it delivers new calls and waits for finished replies.
A call that is cancelled is cancelled in the actor too. An idle channel sends almost nothing.
"""

import asyncio
import gc
import itertools
import pickle
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

from duologue.errors import DuologueError

LINGER_S = 0.005
LONG_POLL_S = 5.0
RECONNECT_WAIT_S = 0.25
GC_ALLOCATIONS = 50_000

# A call's number, whether it succeeded, and its value or exception.
Reply = tuple[int, bool, Any]


class ActorLost(DuologueError):
    """The actor died with this call open. The call may have run in part or in full."""


class _Batch(list[Any]):
    """Travels by plain pickle, since Ray's cloudpickle runs Python code for every object.

    It is only for an actor to send: a driver's pickle would name classes of its own `__main__`.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return pickle.loads, (pickle.dumps(self[:], pickle.HIGHEST_PROTOCOL),)
        except (pickle.PicklingError, AttributeError):  # A user's class that came here by value.
            return list, (self[:],)


@dataclass
class _Peer:
    replies: list[Reply] = field(default_factory=list)
    tasks: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    poll: asyncio.Future[None] | None = None
    heard_at: float = field(default_factory=time.monotonic)

    def wake(self) -> None:
        if self.poll and not self.poll.done():
            self.poll.set_result(None)

    def cancel(self) -> None:
        for task in self.tasks.values():
            task.cancel()


class ChannelServer:
    """The base class of an actor that is called through a `Channel`."""

    def __init__(self, handle: Callable[[Any], Awaitable[Any]], *, tune_gc: bool = True) -> None:
        if tune_gc:
            tune_actor_gc()
        self._handle = handle
        self._clients: dict[str, str] = {}
        self._peers: dict[str, _Peer] = {}

    def num_open_elsewhere(self, client: str | None) -> int:
        """The open calls of every other client."""
        return sum(len(peer.tasks) for one, peer in self._peers.items() if one != client)

    def drop_dead_clients(self, silent_s: float) -> None:
        """A client with a call open polls every few seconds. An idle one may stay silent."""
        since = time.monotonic() - silent_s
        for client, peer in list(self._peers.items()):
            if peer.heard_at < since and (peer.tasks or peer.replies):
                self._peers.pop(client).cancel()

    async def connect(self, owner: str) -> str:
        """An owner that connects again has died or given up, so its earlier calls are cancelled."""
        if earlier := self._peers.pop(self._clients.get(owner, ""), None):
            earlier.cancel()
        client = self._clients[owner] = uuid4().hex
        self._peers[client] = _Peer()
        return client

    async def exchange(
        self, client: str, calls: list[tuple[int, Any]], cancelled: list[int], linger_s: float
    ) -> list[Reply] | None:
        """`None` means that this client is not known here: the actor was restarted."""
        peer = self._peers.get(client)
        if peer is None:
            return None
        peer.heard_at = time.monotonic()
        for number, payload in calls:
            task = peer.tasks[number] = asyncio.create_task(self._serve(peer, number, payload))
            task.add_done_callback(partial(peer.tasks.pop, number))
        for number in peer.tasks.keys() & cancelled:
            peer.tasks[number].cancel()
        peer.wake()  # An earlier poll gives way to this one.
        poll = peer.poll = asyncio.get_running_loop().create_future()
        if not peer.replies:
            await asyncio.wait([poll], timeout=LONG_POLL_S)
        if peer.poll is not poll:
            return []
        await asyncio.sleep(linger_s)
        replies, peer.replies = peer.replies, []
        return _Batch(replies)

    async def _serve(self, peer: _Peer, number: int, payload: Any) -> None:
        try:
            reply = (number, True, await self._handle(payload))
        except Exception as error:
            reply = (number, False, sendable(error))
        peer.replies.append(reply)
        peer.wake()


@dataclass
class _Connection:
    """The calls open with one life of an actor."""

    outbox: list[tuple[int, Any]] = field(default_factory=list)
    cancelled: list[int] = field(default_factory=list)
    waiting: dict[int, asyncio.Future[Any]] = field(default_factory=dict)
    client: str | None = None
    num_polls: int = 0
    is_sending: bool = False


class Channel:
    """A client that batches calls to one actor. `owner` names the caller across its restarts."""

    def __init__(self, actor: Any, owner: str, linger_s: float = LINGER_S) -> None:
        self._actor = actor
        self._owner = owner
        # How long a call, and then its reply, is held for others to join it.
        self.linger_s = linger_s
        self._batch = _Batch if own_actor_id() else list
        self._connection = _Connection()
        self._numbers = itertools.count()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def num_open(self) -> int:
        return len(self._connection.waiting)

    async def call(self, payload: Any) -> Any:
        """The handler's value or exception. After `ActorLost`, a new call awaits the restart."""
        connection, number = self._connection, next(self._numbers)
        future = connection.waiting[number] = asyncio.get_running_loop().create_future()
        connection.outbox.append((number, payload))
        self._send_soon(connection)
        try:
            return await future
        finally:
            # A reply or a failure would have taken it out.
            if connection.waiting.pop(number, None) and connection is self._connection:
                connection.cancelled.append(number)
                self._send_soon(connection)

    async def _connect(self) -> str:
        return await self._actor.connect.options(max_task_retries=-1).remote(self._owner)

    async def _send(self, *arguments: object) -> list[Reply] | None:
        return await self._actor.exchange.remote(*arguments)

    def _send_soon(self, connection: _Connection) -> None:
        if not connection.is_sending:
            connection.is_sending = True
            task = asyncio.create_task(self._exchange(connection))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _exchange(self, connection: _Connection) -> None:
        try:
            await asyncio.sleep(self.linger_s)
            if connection.client is None:
                connection.client = await self._connect()
            calls, connection.outbox = self._batch(connection.outbox), []
            cancelled, connection.cancelled = connection.cancelled, []
            connection.is_sending = False
            connection.num_polls += 1
            replies = await self._send(connection.client, calls, cancelled, self.linger_s)
            connection.num_polls -= 1
            if replies is None:
                raise ActorLost("the actor was restarted")
        except Exception as error:
            await self._fail(connection, error)
            return
        for number, succeeded, value in replies:
            future = connection.waiting.pop(number, None)
            if future and not future.done():
                (future.set_result if succeeded else future.set_exception)(value)
        if connection.waiting and not connection.num_polls:
            self._send_soon(connection)

    async def _fail(self, connection: _Connection, error: Exception) -> None:
        if self._connection is connection:
            self._connection = _Connection()
        if is_actor_loss(error):
            error = ActorLost(str(error))
            await asyncio.sleep(RECONNECT_WAIT_S)
        while connection.waiting:
            _, future = connection.waiting.popitem()
            if not future.done():
                future.set_exception(error)


def tune_actor_gc() -> None:
    """Thousands of open calls make each pass of the collector slow, and it finds little."""
    if own_actor_id():
        gc.freeze()
        gc.set_threshold(GC_ALLOCATIONS)


def sendable(error: Exception) -> Exception:
    """Our own errors survive pickling. Any other is a bug, and travels as its traceback."""
    if isinstance(error, DuologueError):
        return error
    return RuntimeError(f"in an actor:\n{''.join(traceback.format_exception(error))}")


def is_actor_loss(error: Exception) -> bool:
    """Whether Ray is restarting the actor, or lost a reply together with its node."""
    if isinstance(error, ray_errors("RayActorError")):
        return not error.actor_init_failed
    return isinstance(error, ray_errors("ObjectLostError", "OutOfMemoryError"))


def own_actor_id() -> str | None:
    """Of the Ray actor that this code runs in, if it runs in one."""
    ray = sys.modules.get("ray")
    if ray and ray._private.worker.global_worker.mode == ray.WORKER_MODE:
        return ray.get_runtime_context().get_actor_id()
    return None


def ray_errors(*names: str) -> tuple[Any, ...]:
    """These classes of `ray.exceptions`, to catch. None can be raised unless Ray is imported."""
    module = sys.modules.get("ray.exceptions")
    return tuple(getattr(module, name) for name in names) if module else ()
