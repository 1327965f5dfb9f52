"""The CPU time that it takes to admit a unit, as a sweep gets more models and more cells."""

import random
import time
from collections.abc import Iterator, Mapping
from itertools import product, repeat
from typing import Any, NamedTuple

from benchmarks.rows import Row
from duologue.jobs.running.admission import Admission

CONCURRENCY, NUM_UNITS = 5000, 50_000
MAX_GROWTH = 2


class _Unit(NamedTuple):
    models: tuple[str, ...]


def admission() -> Iterator[Row]:
    for limit in ("`concurrency`", "one partner's seats", "every model's seats"):
        small, large = _sweep(limit, 3, 1), _sweep(limit, 30, 40)
        yield Row(
            f"Admission: ms of CPU a unit, held back by {limit}",
            f"{small:.3f} with 3 models and 1 cell",
            f"{large:.3f} with 30 models and 40 cells, or {large / small:.2f}x",
            f"{MAX_GROWTH}x",
            large <= MAX_GROWTH * small,
        )


def _sweep(limit: str, num_models: int, num_cells: int) -> float:
    models = [f"model-{n}" for n in range(num_models)]
    pairs, seats = product(models, models), dict.fromkeys([*models, "judge"], 2 * CONCURRENCY)
    if limit == "one partner's seats":
        pairs, seats = product(models, ["partner"]), seats | {"partner": CONCURRENCY // 2}
    elif limit == "every model's seats":
        seats |= dict.fromkeys(models, CONCURRENCY // num_models)
    return _ms_per_unit([repeat(_Unit(pair)) for pair in pairs] * num_cells, seats)


def _ms_per_unit(streams: Any, seats: Mapping[str, int]) -> float:
    """One random unit ends at a time, and a judging follows each play."""
    chooser, rng = Admission(streams, CONCURRENCY, seats), random.Random(0)
    running: list[Any] = list(iter(chooser.start_next, None))
    judging: Any = _Unit(("judge",))
    began = time.process_time()
    for _ in range(NUM_UNITS):
        at = rng.randrange(len(running))
        running[at], running[-1] = running[-1], running[at]
        chooser.finish(unit := running.pop())
        chooser.add_follow_ups([] if unit is judging else [judging])
        running += iter(chooser.start_next, None)
    return 1000 * (time.process_time() - began) / NUM_UNITS
