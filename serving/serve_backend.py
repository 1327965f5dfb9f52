"""The client of a Serve deployment, which sends its calls to each replica in batches.

A call through a Serve handle costs ten times what an HTTP request does, and a handle cannot
address one replica. So Serve starts, watches and scales the replicas, and this client follows its
list of them and keeps a `Channel` to each replica that it uses.
"""

import asyncio
import math
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4

import ray
from ray.exceptions import ActorUnavailableError, RayActorError
from ray.serve._private.common import DeploymentID, RequestMetadata
from ray.serve._private.constants import SERVE_CONTROLLER_NAME, SERVE_NAMESPACE
from ray.serve._private.long_poll import LongPollNamespace, LongPollState

from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import ModelError, last_line
from duologue.serving.backend import TransientError
from duologue.serving.channel import Channel, Reply
from duologue.serving.engine_stats import EngineStats
from duologue.serving.replica_base import REPORT_WAIT_S
from duologue.serving.replicas import call_directly, deployments
from duologue.serving.routing import OVERLAP, Affinity, Router, Share

STATS_TIMEOUT_S = 2.0
# A call, and then its reply, waits for others for this share of the time that a call takes.
LINGER_SHARE = 0.05
MAX_LINGER_S = 0.1
# The weight of the latest call in the moving average of that time.
LATENCY_WEIGHT = 0.05
# So many calls may go to any replica while a caller waits to hear which are its own.
MAX_CALLS_WITHOUT_SHARE = 8
REPORT_TIMEOUT_S = 5.0
RETRY_S = 1.0


class ServeBackend:
    """A client of a Serve application whose methods return a result or a `ModelError`."""

    def __init__(self, application: str) -> None:
        self.application = application
        self._replicas: ReplicaSet | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ServeBackend, (self.application,)

    async def complete(self, request: ChatRequest) -> ChatReply:
        return await self.call("complete", request, request.affinity)

    async def call(self, method: str, request: object, affinity: Affinity) -> Any:
        if self._replicas is None or self._replicas.loop is not asyncio.get_running_loop():
            self._replicas = ReplicaSet(self.application)
        try:
            result = await self._replicas.call((method, request), affinity)
        except Exception as error:
            raise TransientError("replica_error", last_line(str(error))) from None
        if isinstance(result, ModelError):
            raise result
        return result

    def engine_stats(self, timeout_s: float = STATS_TIMEOUT_S) -> dict[str, EngineStats]:
        """The readings of each running replica of a language model, by the replica's id.

        It blocks for up to `timeout_s`, so call it in a thread, and it never raises. A replica that
        does not answer in time is left out. A replica that restarts gets a new id, and its totals
        begin again at 0.
        """
        if not ray.is_initialized():
            return {}
        deadline = time.monotonic() + timeout_s
        asked, stats = {}, {}
        # Any replica, or the cluster itself, may be going down. Readings are never worth a job.
        with suppress(Exception):
            for replica in deployments(timeout_s)[self.application].replicas:
                if replica.state == "RUNNING":
                    with suppress(ValueError):
                        asked[replica.replica_id] = call_directly(replica, "engine_stats")
        for id, reference in asked.items():
            with suppress(Exception):
                stats[id] = ray.get(reference, timeout=max(0.01, deadline - time.monotonic()))
        return stats

    async def close(self) -> None:
        if self._replicas:
            self._replicas.close()
        self._replicas = None


class ReplicaChannel(Channel):
    """The channel to one replica. Serve replaces a dead replica with one of another name."""

    def __init__(self, name: str, caller: str, on_change: Callable[[], None]) -> None:
        super().__init__(None, caller)
        self.name, self.is_reachable, self.is_dead = name, True, False
        self.max_ongoing_requests = math.inf
        self._on_change = on_change
        self.num_open_elsewhere: int | None = None
        self._latency_s = 0.0

    async def call(self, payload: Any) -> Any:
        # With fewer calls open than this, another is unlikely to come during the wait.
        is_busy = self.num_open * LINGER_SHARE >= 1
        self.linger_s = min(MAX_LINGER_S, LINGER_SHARE * self._latency_s) if is_busy else 0
        began = time.monotonic()
        try:
            result = await super().call(payload)
        finally:
            # Without an open call no news comes, and an old count could keep calls away for ever.
            if not self.num_open:
                self.num_open_elsewhere = None
        self._latency_s += LATENCY_WEIGHT * (time.monotonic() - began - self._latency_s)
        return result

    async def invoke(self, method: str, *arguments: object) -> Any:
        """Calls a method of `Replica` through the entry point that Serve's own router uses."""
        # With an id here, vLLM would get the same one for every call of a batch.
        metadata = pickle.dumps(RequestMetadata("", "", call_method=method))
        try:
            self._actor = self._actor or ray.get_actor(self.name, SERVE_NAMESPACE)
        except ValueError:
            self._mark(is_reachable=False, is_dead=True)
            raise
        try:
            return await self._actor.handle_request.remote(metadata, *arguments)
        except RayActorError:
            if self.is_reachable:
                self._mark(is_reachable=False)
                self._recovery = asyncio.create_task(self._recover())
            raise

    async def _connect(self) -> str:
        return await self._invoke_for_load("connect", self._owner)

    async def _send(self, *arguments: object) -> list[Reply] | None:
        return await self._invoke_for_load("exchange", *arguments)

    async def _invoke_for_load(self, method: str, *arguments: object) -> Any:
        result, (elsewhere, self.max_ongoing_requests) = await self.invoke(method, *arguments)
        self.num_open_elsewhere = elsewhere if self.num_open else None
        return result

    async def _recover(self) -> None:
        """A fault of the network may pass, and Serve would then never list the replica anew."""
        while ray.is_initialized() and not (self.is_reachable or self.is_dead):
            try:
                await self._actor.__ray_ready__.remote()
                self._mark(is_reachable=True)
            except ActorUnavailableError:
                await asyncio.sleep(RETRY_S)
            except RayActorError:
                self._mark(is_reachable=False, is_dead=True)

    def _mark(self, *, is_reachable: bool, is_dead: bool = False) -> None:
        self.is_reachable, self.is_dead = is_reachable, is_dead
        self._on_change()


class ReplicaSet:
    """The running replicas of an application, as one caller on one event loop sees them."""

    def __init__(self, application: str) -> None:
        self.loop = asyncio.get_running_loop()
        self._caller = uuid4().hex
        self._channels: dict[str, ReplicaChannel] = {}
        self._router: Router[ReplicaChannel] = Router()
        self._share: Share | None = None
        self._num_calls = 0
        # Why Serve has no replica to offer, if waiting for one is of no use.
        self._problem = ""
        self._updated = asyncio.Event()
        self._following = asyncio.create_task(self._follow(application))
        self._reporting: asyncio.Task[None] | None = None

    async def call(self, payload: object, affinity: Affinity) -> Any:
        self._num_calls += 1
        try:
            while not (channel := self._choose(affinity)):
                if self._problem:
                    raise RuntimeError(self._problem)
                await self._updated.wait()
            return await channel.call(payload)
        finally:
            self._num_calls -= 1

    def close(self) -> None:
        for task in (self._following, self._reporting):
            if task:
                task.cancel()

    def _choose(self, affinity: Affinity) -> ReplicaChannel | None:
        # Up to this number, any share and its overlap take in every replica.
        if len(self._channels) > 2 * OVERLAP + 1:
            if not self._reporting or self._reporting.done():
                self._reporting = asyncio.create_task(self._report())
            if not self._share and self._num_calls > MAX_CALLS_WITHOUT_SHARE:
                return None
        return self._router.choose(affinity)

    def _update(self) -> None:
        alive = [one for one in self._channels.values() if not one.is_dead]
        self._router.update(alive, self._share or Share())
        self._updated.set()
        self._updated.clear()

    async def _report(self) -> None:
        await asyncio.sleep(REPORT_WAIT_S)
        share = self._share or Share()
        # Any share gets the calls answered, so the last one will do until the next report.
        with suppress(Exception):
            first = self._channels[min(k for k, one in self._channels.items() if not one.is_dead)]
            async with asyncio.timeout(REPORT_TIMEOUT_S):
                share = await first.invoke("share_of", self._caller, self._num_calls)
        self._share = share
        self._update()

    async def _follow(self, application: str) -> None:
        # After a shutdown, a call to Ray would start a new cluster.
        while ray.is_initialized():
            try:
                await self._listen(application)
            except Exception as error:  # The known replicas work on while the controller restarts.
                self._problem = f"Serve does not list the replicas: {last_line(str(error))}"
                self._update()
                await asyncio.sleep(RETRY_S)

    async def _listen(self, application: str) -> None:
        """The controller answers only when the list changes, as it does for Serve's own router."""
        controller = ray.get_actor(SERVE_CONTROLLER_NAME, SERVE_NAMESPACE)
        name = await controller.get_ingress_deployment_name.remote(application)
        if name is None:
            raise LookupError(f"There is no application {application}.")
        key, version = (LongPollNamespace.DEPLOYMENT_TARGETS, DeploymentID(name, application)), -1
        while True:
            changes = await controller.listen_for_change.remote({key: version})
            if changes == LongPollState.TIME_OUT or key not in changes:
                continue
            targets, version = changes[key].object_snapshot, changes[key].snapshot_id
            self._problem = "" if targets.is_available else f"{application} is unavailable."
            self._channels = {
                one.actor_name: self._channels.get(one.actor_name)
                or ReplicaChannel(one.actor_name, self._caller, self._update)
                for one in targets.running_replicas
            }
            self._update()
