"""Cuts a job's plan down to a pilot: a seeded draw of its units, from every pairing alike."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, zip_longest

from duologue.config.schema import Config
from duologue.engine.units import Unit
from duologue.jobs.running.plan import Plan, Planner
from duologue.prompts import Prompts
from duologue.store.snapshot import Snapshot

MAX_SHARE = 0.1
# With twice `concurrency`, places stay full while the first units end and their judgings start.
ROUNDS = 2
MIN_UNITS = 4
# A larger job's pilot is drawn from its first units, in which the scenarios already take turns.
MAX_CANDIDATES = 20_000


def pilot_size(num_units: int, concurrency: int) -> int:
    return min(num_units, max(MIN_UNITS, min(ROUNDS * concurrency, int(MAX_SHARE * num_units))))


def sampled(planner: Planner, size: int, num_cells: int) -> Planner:
    """A planner for one of several cells, which between them run `size` units of each kind."""

    def plan_pilot(config: Config, prompts: Prompts, stored: Snapshot) -> Plan:
        plan = planner(config, prompts, stored)
        most = max(math.ceil(size / num_cells), len(plan.cohorts))
        todo = {kind: min(count, most) for kind, count in plan.todo.items()}

        def streams(snapshot: Snapshot) -> list[Iterator[Unit]]:
            whole, rng = plan.streams(snapshot), random.Random(config.seed)
            limit = max(most, MAX_CANDIDATES // (num_cells * len(whole)))
            candidates = [list(islice(stream, limit)) for stream in whole]
            for some in candidates:
                rng.shuffle(some)
            return list(map(iter, _in_turns(candidates, todo)))

        return replace(plan, todo=todo, streams=streams)

    return plan_pilot


def _in_turns(streams: list[list[Unit]], quota: Mapping[str, int]) -> list[list[Unit]]:
    """Takes a unit from each stream in turn, until each kind has its quota."""
    left = Counter(quota)
    taken: list[list[Unit]] = [[] for _ in streams]
    for number, unit in chain.from_iterable(map(enumerate, zip_longest(*streams))):
        if unit is not None and left[unit.kind] > 0:
            left[unit.kind] -= 1
            taken[number].append(unit)
    return taken
