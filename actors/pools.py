"""Starts a job's actors, and ends them."""

import itertools
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple
from uuid import uuid4

from duologue.actors.caller import AgentActor, JudgeActor, ModelAccess
from duologue.actors.controller import ControllerActor
from duologue.actors.handles import LocalActor
from duologue.actors.limiter import Limiter
from duologue.actors.runner import LoneRunner, Runner
from duologue.actors.writer import Writer, object_store_variables
from duologue.config.schema import ClusterConfig
from duologue.core.services import Services
from duologue.prompts import Prompts
from duologue.store.folder import Folder

# Nominal, so that the actors fit beside the models even on 2 cores.
ACTOR_CPUS = 0.01
UNITS_PER_RUNNER = 500
# A runner, an agent, and a share of the judges and of Ray itself.
CORES_PER_RUNNER = 4
MAX_DEFAULT_RUNNERS = 128
# A call through a Serve handle costs an agent several times what one over HTTP does.
UNITS_PER_SERVE_AGENT = 150
CORES_PER_SERVE_AGENT = 2
AGENTS_PER_JUDGE = 4
# Up to here one actor keeps up with all calls, and each further process only delays the start.
MAX_UNITS_FOR_A_LONE_RUNNER = 100
# A caller's loop never blocks, so Serve's router needs no thread of its own to hop to.
SERVE_CALLER_ENVIRONMENT = {"env_vars": {"RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0"}}


class PoolSizes(NamedTuple):
    """How many actors of each role a job starts."""

    runners: int
    agents: int
    judges: int
    controllers: int


class Pools(NamedTuple):
    """Handles to a job's running actors."""

    runners: list[Any]
    callers: list[Any]
    writer: Any
    # Starts one more runner, which is not restarted. Only a job with plug-ins can.
    start_spare: Callable[[], Any] | None = None


def pool_sizes(
    given: ClusterConfig,
    num_in_flight: int,
    num_cores: float,
    *,
    uses_serve: bool,
    has_plugins: bool = False,
) -> PoolSizes:
    needed = math.ceil(num_in_flight / UNITS_PER_RUNNER)
    size = max(1, min(needed, int(num_cores // CORES_PER_RUNNER), MAX_DEFAULT_RUNNERS))
    most = min(int(num_cores // CORES_PER_SERVE_AGENT), 3 * MAX_DEFAULT_RUNNERS)
    serve_callers = max(1, min(math.ceil(num_in_flight / UNITS_PER_SERVE_AGENT), most))
    agents = serve_callers if uses_serve else size
    judges = math.ceil(agents / AGENTS_PER_JUDGE)
    is_given = given.runners or given.agents or given.judges
    # A plug-in can block or end its process, which must then hold no model's connections.
    if num_in_flight <= MAX_UNITS_FOR_A_LONE_RUNNER and not (is_given or has_plugins):
        agents = judges = 0
    return PoolSizes(
        given.runners or size,
        given.agents or agents,
        given.judges or judges,
        given.controllers or serve_callers,
    )


@contextmanager
def actor_pools(
    sizes: PoolSizes,
    prompts: Prompts,
    models: Mapping[str, ModelAccess],
    services: Services | None,
    folders: Sequence[Folder],
    schemas: Mapping[str, Any],
    max_tries: int,
    *,
    uses_serve: bool,
    plugin_timeout_s: float | None = None,
) -> Iterator[Pools]:
    """Starts the actors, and kills them on exit. Give `plugin_timeout_s` only with plug-ins."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    job = uuid4().hex[:8]
    started: dict[str, Any] = {}

    def start(kind: type, role: str, *args: Any, **options: Any) -> str:
        name = f"duologue-{job}-{role}"
        defaults = {
            "num_cpus": ACTOR_CPUS,
            "max_restarts": -1,
            "scheduling_strategy": "SPREAD",
            "enable_task_events": False,
        }
        remote: Any = ray.remote(kind)
        started[name] = remote.options(name=name, **defaults | options).remote(*args)
        return name

    # A local folder exists only on the driver's node, which may offer no CPUs.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    beside_driver = {"scheduling_strategy": here, "num_cpus": 0}
    try:
        addresses = [folder.address for folder in folders]
        keys = None if all(folder.is_local for folder in folders) else object_store_variables()
        options = {"max_task_retries": -1, **beside_driver}
        writer = start(Writer, "writer", addresses, schemas, keys, **options)
        controllers = [
            start(
                ControllerActor,
                f"controller-{index}",
                prompts,
                services,
                writer,
                addresses,
                runtime_env=SERVE_CALLER_ENVIRONMENT,
            )
            for index in range(sizes.controllers if services else 0)
        ]
        environment = SERVE_CALLER_ENVIRONMENT if uses_serve else None
        start_spare = None
        if not sizes.agents:
            alone = (prompts, models, controllers, writer, max_tries)
            runners = callers = [start(LoneRunner, "runner-0", *alone, runtime_env=environment)]
        else:
            limits = {name: model.limits for name, model in models.items()}
            num_callers = sizes.agents + sizes.judges
            limiter = start(Limiter, "limiter", limits, num_callers, **beside_driver)
            shared = (num_callers, prompts, models, limiter)
            agents = [
                start(AgentActor, f"agent-{index}", index, *shared, runtime_env=environment)
                for index in range(sizes.agents)
            ]
            judges = [
                start(JudgeActor, f"judge-{index}", caller, *shared, runtime_env=environment)
                for index, caller in enumerate(range(sizes.agents, num_callers))
            ]
            callers = agents + judges
            numbers = itertools.count()

            def start_runner(**options: Any) -> str:
                index = next(numbers)
                pools = (agents, judges, controllers)
                shares = (_share(pool, index % sizes.runners, sizes.runners) for pool in pools)
                arguments = (*shares, writer, max_tries, plugin_timeout_s)
                return start(Runner, f"runner-{index}", *arguments, **options)

            def spare() -> Any:
                return started[start_runner(max_restarts=0)]

            runners = [start_runner() for _ in range(sizes.runners)]
            start_spare = spare if plugin_timeout_s else None
        ray.get([actor.__ray_ready__.remote() for actor in started.values()])
        yield Pools(
            [started[name] for name in runners],
            [started[name] for name in callers],
            started[writer],
            start_spare,
        )
    finally:
        for actor in reversed(started.values()):
            ray.kill(actor)


@asynccontextmanager
async def inline_pools(
    prompts: Prompts,
    models: Mapping[str, ModelAccess],
    services: Services | None,
    folders: Sequence[Folder],
    schemas: Mapping[str, Any],
    max_tries: int,
    *,
    plugin_timeout_s: float | None,
) -> AsyncIterator[Pools]:
    """The same runner, controller and writer, as objects on the running event loop."""
    addresses = [folder.address for folder in folders]
    writer = LocalActor(Writer(addresses, schemas))
    controller = ControllerActor(prompts, services, writer, addresses)
    runner = LoneRunner(
        prompts, models, [LocalActor(controller)], writer, max_tries, plugin_timeout_s
    )
    try:
        yield Pools([handle := LocalActor(runner)], [handle], writer)
    finally:
        await runner.close()
        await controller.close()


def _share(pool: Sequence[str], runner: int, num_runners: int) -> Sequence[str]:
    """The actors that a runner talks to: few, so that its calls travel in large batches."""
    return pool[runner % len(pool) :: num_runners] if pool else pool
