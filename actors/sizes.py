"""How many actors a job starts, and how often each of them reports."""

import math
from typing import NamedTuple

from duologue.config.schema import ClusterConfig

UNITS_PER_RUNNER = 500
# A runner can fill one core, and its agent another.
CORES_PER_RUNNER, CORES_PER_CONTROLLER = 1, 2
MAX_DEFAULT_RUNNERS = 128
UNITS_PER_CONTROLLER = 150
MAX_DEFAULT_CONTROLLERS = 384
AGENTS_PER_JUDGE = 4
RUNNERS_PER_WRITER = 16
REPORTS_PER_S = 4
MIN_REPORT_INTERVAL_S, MAX_REPORT_INTERVAL_S = 0.5, 2.0


class PoolSizes(NamedTuple):
    """How many actors of each role a job has. Without agents, the runners call the models."""

    runners: int
    agents: int
    judges: int
    controllers: int

    @property
    def callers(self) -> int:
        return self.agents + self.judges or self.runners


def pool_sizes(
    given: ClusterConfig, num_in_flight: int, num_cores: float, *, has_plugins: bool = False
) -> PoolSizes:
    def size(units_each: int, cores_each: int, most: int) -> int:
        return max(
            1, min(math.ceil(num_in_flight / units_each), int(num_cores // cores_each), most)
        )

    # A plug-in can block or end its process, which must then hold no model's connections.
    has_agents = bool(has_plugins or given.agents or given.judges)
    runners = size(UNITS_PER_RUNNER, CORES_PER_RUNNER * (1 + has_agents), MAX_DEFAULT_RUNNERS)
    agents = (given.agents or runners) * has_agents
    return PoolSizes(
        given.runners or runners,
        agents,
        given.judges or math.ceil(agents / AGENTS_PER_JUDGE),
        given.controllers
        or size(UNITS_PER_CONTROLLER, CORES_PER_CONTROLLER, MAX_DEFAULT_CONTROLLERS),
    )


def report_interval_s(num_actors: int) -> float:
    """How often each actor of a pool writes its journal, renews its lease or tells of its usage.

    It grows with the pool, so that the one process which hears from them all does no more work.
    """
    return min(MAX_REPORT_INTERVAL_S, max(MIN_REPORT_INTERVAL_S, num_actors / REPORTS_PER_S))
