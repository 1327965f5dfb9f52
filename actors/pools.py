"""Starts a job's actors, adds more as its cluster grows, and ends them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol
from uuid import uuid4

from duologue.actors.caller import AgentActor, Caller, JudgeActor, ModelAccess
from duologue.actors.controller import ControllerActor
from duologue.actors.handles import LocalActor
from duologue.actors.limiter import Limiter
from duologue.actors.runner import Peers, Runner, RunnerSettings
from duologue.actors.sizes import RUNNERS_PER_WRITER, PoolSizes
from duologue.actors.writer import WRITE_CHECK, Writer, object_store_variables
from duologue.core.services import Services
from duologue.prompts import Prompts
from duologue.store.folder import Folder

# Nominal, so that the actors fit beside the models even on 2 cores.
ACTOR_CPUS = 0.01
# More than any pool has a use for.
MANY_CORES = 10**6


class ActorArguments(NamedTuple):
    """What a job's actors are built from."""

    prompts: Prompts
    models: Mapping[str, ModelAccess]
    services: Services | None
    runner: RunnerSettings


class Pools(Protocol):
    """A job's actors, on either engine. `callers` are the agents and the judges, if it has any."""

    callers: list[Any]
    # Whether a unit that kills its runner can be run apart from the others.
    can_isolate: bool

    async def resize(self) -> int:
        """Gives the number of runners that the cluster now has room for, and starts their peers."""
        ...

    async def start_runner(self, index: int, shard: str, *, is_spare: bool = False) -> Any:
        """Returns when it is ready. Ray does not restart it."""
        ...

    def stop_runner(self, runner: Any) -> None: ...


class _InlinePools:
    """The same runner, controller and writer, as objects on the running event loop."""

    can_isolate = False

    def __init__(self, arguments: ActorArguments) -> None:
        self.callers: list[Any] = []
        prompts, models, services, self._settings = arguments
        storage = self._settings.storage
        writer = LocalActor(Writer(storage))
        controller = ControllerActor(prompts, services, writer, storage.addresses)
        caller = partial(Caller, 0, 1, prompts, models, limiter=None)
        self._peers = Peers([LocalActor(controller)], make_caller=caller)
        self.opened: list[Runner | ControllerActor] = [controller]

    async def resize(self) -> int:
        return 1

    async def start_runner(self, index: int, shard: str, *, is_spare: bool = False) -> Any:
        self.opened.append(runner := Runner("inline", shard, 1, self._settings, self._peers))
        return LocalActor(runner)

    def stop_runner(self, runner: Any) -> None:
        """It is closed with the pools."""


@asynccontextmanager
async def inline_pools(arguments: ActorArguments) -> AsyncIterator[Pools]:
    pools = _InlinePools(arguments)
    try:
        yield pools
    finally:
        for one in reversed(pools.opened):
            await one.close()


class _RayPools:
    """Each actor starts on the node with the fewest of its role for its cores, and then of all."""

    def __init__(
        self,
        arguments: ActorArguments,
        sizes_for: Callable[[float], PoolSizes],
        num_writers: int | None,
    ) -> None:
        self.callers: list[Any] = []
        self.can_isolate = bool(arguments.runner.plugin_timeout_s)
        self.job = uuid4().hex[:8]
        # Each actor's handle, role and node, by its name.
        self.started: dict[str, tuple[Any, str, str]] = {}
        self._arguments, self._sizes_for = arguments, sizes_for
        self._num_writers = num_writers
        self._cores: dict[str, float] = {}
        self._sizes = sizes_for(0)
        self._names: dict[str, list[str]] = {"agent": [], "judge": [], "controller": []}
        self._num_runners_started = 0

    async def resize(self) -> int:
        import ray

        nodes = (node for node in await asyncio.to_thread(ray.nodes) if node["Alive"])
        self._cores = {one["NodeID"]: n for one in nodes if (n := one["Resources"].get("CPU"))}
        # The driver and Ray's own processes keep one core of their node.
        has_driver = ray.get_runtime_context().get_node_id() in self._cores
        sizes = self._sizes = self._sizes_for(sum(self._cores.values()) - has_driver)
        prompts, models, services, settings = self._arguments
        for role, kind, size in (
            ("agent", AgentActor, sizes.agents),
            ("judge", JudgeActor, sizes.judges),
        ):
            while len(self._names[role]) < size:
                caller = (len(self.callers), sizes.callers, prompts, models, self._limiter())
                self.callers.append(self._add(kind, role, *caller))
        while services and len(self._names["controller"]) < sizes.controllers:
            controller = (prompts, services, self._writer(0), settings.storage.addresses)
            self._add(ControllerActor, "controller", *controller)
        return sizes.runners

    async def start_runner(self, index: int, shard: str, *, is_spare: bool = False) -> Any:
        prompts, models, _, settings = self._arguments
        sizes, name = self._sizes, f"runner-{self._num_runners_started}"
        self._num_runners_started += 1
        controllers, agents, judges = (
            _share(self._names[role], index, sizes.runners)
            for role in ("controller", "agent", "judge")
        )
        peers = Peers(controllers, agents, judges)
        if not agents:
            caller = partial(Caller, index, sizes.callers, prompts, models, self._limiter())
            peers = Peers(controllers, make_caller=caller)
        arguments = (name if is_spare else f"slot-{index}", shard, sizes.runners, settings, peers)
        runner = self._start(Runner, name, *arguments, max_restarts=0)
        if self._num_writers or not await runner.can_write.remote(self.job):
            count = self._num_writers
            writer = self._writer(index % count if count else index // RUNNERS_PER_WRITER)
            await runner.use_writer.remote(writer)
        ready = (self.started[one][0].__ray_ready__ for one in (*controllers, *agents, *judges))
        await asyncio.gather(*(one.options(max_task_retries=-1).remote() for one in ready))
        return runner

    def stop_runner(self, runner: Any) -> None:
        import ray

        ray.kill(runner)
        self.started = {name: one for name, one in self.started.items() if one[0] is not runner}

    def _limiter(self) -> str | None:
        """A job's only caller is its own limiter."""
        if self._sizes_for(MANY_CORES).callers == 1:
            return None
        limits = {name: model.limits for name, model in self._arguments.models.items()}
        return self._beside_driver(Limiter, "limiter", limits, self._sizes.callers)

    def _writer(self, index: int) -> str:
        storage = self._arguments.runner.storage
        return self._beside_driver(Writer, f"writer-{index}", storage, max_task_retries=-1)

    def _beside_driver(self, kind: type, name: str, *arguments: Any, **options: Any) -> str:
        """Starts it unless it is running. The driver's node may offer no CPUs."""
        import ray

        if self._full(name) not in self.started:
            here = ray.get_runtime_context().get_node_id()
            self._start(kind, name, *arguments, pinned_to=here, num_cpus=0, **options)
        return self._full(name)

    def _add(self, kind: type, role: str, *arguments: Any) -> Any:
        self._names[role].append(self._full(name := f"{role}-{len(self._names[role])}"))
        return self._start(kind, name, *arguments)

    def _start(
        self, kind: type, name: str, *arguments: Any, pinned_to: str = "", **options: Any
    ) -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        role = name.partition("-")[0]
        node, is_soft = pinned_to or self._emptiest_node(role), not pinned_to
        defaults = {
            "name": self._full(name),
            "num_cpus": ACTOR_CPUS,
            "max_restarts": -1,
            # Unless it is pinned, any other node will do if that one is full or gone.
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, is_soft, is_soft)
            if node
            else None,
            "enable_task_events": False,
        }
        remote: Any = ray.remote(kind)
        actor = remote.options(**defaults | options).remote(*arguments)
        self.started[self._full(name)] = actor, role, node if is_soft else ""
        return actor

    def _emptiest_node(self, role: str) -> str:
        counts = Counter(node for _, other, node in self.started.values() if other == role)
        totals = Counter(node for *_, node in self.started.values())
        return min(
            self._cores,
            key=lambda one: ((counts[one] + 1) / self._cores[one], totals[one]),
            default="",
        )

    def _full(self, name: str) -> str:
        return f"duologue-{self.job}-{name}"


@asynccontextmanager
async def actor_pools(
    arguments: ActorArguments,
    sizes_for: Callable[[float], PoolSizes],
    num_writers: int | None = None,
) -> AsyncIterator[Pools]:
    """Kills the actors on exit. `sizes_for` takes the number of the cluster's cores.

    With `num_writers`, no runner writes to a folder itself.
    """
    import ray

    storage = arguments.runner.storage
    folders = [Folder(address, must_exist=True) for address in storage.addresses]
    if not all(folder.is_local for folder in folders):
        storage = storage._replace(keys=object_store_variables())
        arguments = arguments._replace(runner=arguments.runner._replace(storage=storage))
    pools = _RayPools(arguments, sizes_for, num_writers)
    folders[0].write(WRITE_CHECK, pools.job.encode())
    try:
        yield pools
    finally:
        for actor, *_ in reversed(pools.started.values()):
            ray.kill(actor)
        with suppress(OSError):
            folders[0].delete(WRITE_CHECK)


def _share(pool: Sequence[str], runner: int, num_runners: int) -> Sequence[str]:
    """The actors that a runner talks to: few, so that its calls travel in large batches."""
    return pool[runner % len(pool) :: num_runners] if pool else pool
