"""The base class of every replica, which takes its calls in batches over a channel."""

import asyncio
from functools import cached_property
from typing import Any, NamedTuple

from duologue.serving.channel import ChannelServer, Reply
from duologue.serving.routing import Share, Shares

# How long a caller's report waits for those of the other callers, and how long until its next.
REPORT_WAIT_S = 0.5
# The calls of a caller that has not polled for this long are cancelled, and their replies freed.
CALLER_EXPIRY_S = 60.0


class Load(NamedTuple):
    """What a replica tells a caller with each batch of replies."""

    num_open_elsewhere: int
    max_ongoing_requests: int


class Replica:
    """Answers `ServeBackend`. Each call names an async method of the subclass, and its argument.

    Ray Serve sees only the exchanges that carry the calls. So the limit on ongoing requests is
    kept here, and their number is reported to the autoscaler from here.
    """

    async def reconfigure(self, user_config: dict[str, int]) -> None:
        """Serve calls this after the constructor."""
        self._max_ongoing_requests = user_config["max_ongoing_requests"]
        self._slots = asyncio.Semaphore(self._max_ongoing_requests)

    async def record_autoscaling_stats(self) -> dict[str, int]:
        """Under this name, Serve's default policy takes the count in place of its own."""
        return {"running_requests": self._channel.num_open_elsewhere(None)}

    async def connect(self, caller: str) -> tuple[str, Load]:
        client = await self._channel.connect(caller)
        return client, self._load(client)

    async def exchange(self, client: str, *arguments: Any) -> tuple[list[Reply] | None, Load]:
        self._channel.drop_dead_clients(CALLER_EXPIRY_S)
        return await self._channel.exchange(client, *arguments), self._load(client)

    async def share_of(self, caller: str, load: int) -> Share:
        """All callers ask the same replica of a deployment."""
        self._shares.report(caller, load)
        await asyncio.sleep(REPORT_WAIT_S)
        return self._shares.of(caller)

    @cached_property
    def _channel(self) -> ChannelServer:
        # Garbage here may hold GPU memory, so it is collected as often as ever.
        return ChannelServer(self._call, tune_gc=False)

    @cached_property
    def _shares(self) -> Shares:
        return Shares()

    def _load(self, client: str) -> Load:
        return Load(self._channel.num_open_elsewhere(client), self._max_ongoing_requests)

    async def _call(self, call: tuple[str, object]) -> Any:
        method, request = call
        async with self._slots:
            return await getattr(self, method)(request)
