"""The CPU time that it takes to admit a unit, as a sweep gets more models and more cells."""

import random
import time
from collections.abc import Iterator
from itertools import product, repeat
from typing import Any, NamedTuple

from benchmarks.rows import Row
from duologue.jobs.running.admission import Admission

CONCURRENCY, NUM_UNITS = 5000, 100_000
# A runner's message reports about this many finished units.
UNITS_PER_MESSAGE = 10
MAX_GROWTH = 2


class _Unit(NamedTuple):
    models: tuple[str, ...]


def admission() -> Iterator[Row]:
    for limit, seats in (("`concurrency`", 2 * CONCURRENCY), ("the models' seats", CONCURRENCY)):
        small, large = _ms_per_unit(3, 1, seats), _ms_per_unit(30, 40, seats)
        yield Row(
            f"Admission: ms of CPU a unit, when {limit} is the limit",
            f"{small:.3f} with 3 models and 1 cell",
            f"{large:.3f} with 30 models and 40 cells, or {large / small:.2f}x",
            f"{MAX_GROWTH}x",
            large <= MAX_GROWTH * small,
        )


def _ms_per_unit(num_models: int, num_cells: int, total_seats: int) -> float:
    """Every model plays every other in each cell. A random unit ends, and its judging follows."""
    models, judging = [f"model-{n}" for n in range(num_models)], _Unit(("judge",))
    streams: Any = [repeat(_Unit(pair)) for pair in product(models, repeat=2)] * num_cells
    is_ample = total_seats > CONCURRENCY
    seats = dict.fromkeys(models, total_seats // (1 if is_ample else num_models))
    chooser, rng = Admission(streams, CONCURRENCY, seats | {"judge": CONCURRENCY}), random.Random(0)
    running: list[Any] = list(iter(chooser.start_next, None))
    began = time.process_time()
    for _ in range(NUM_UNITS // UNITS_PER_MESSAGE):
        for _ in range(UNITS_PER_MESSAGE):
            at = rng.randrange(len(running))
            running[at], running[-1] = running[-1], running[at]
            chooser.finish(unit := running.pop())
            follow_ups: Any = [] if unit is judging else [judging]
            chooser.add_follow_ups(follow_ups)
        running += iter(chooser.start_next, None)
    return 1000 * (time.process_time() - began) / NUM_UNITS
