"""The CPU time that it takes to admit a unit, as a sweep gets more models and more cells."""

import random
import time
from collections.abc import Iterator, Mapping
from itertools import chain, product, repeat
from typing import Any, NamedTuple

from benchmarks.rows import Row
from duologue.actors.runner import LINGER_SHARE
from duologue.actors.sizes import UNITS_PER_RUNNER
from duologue.jobs.running.admission import Admission

CONCURRENCY, NUM_UNITS = 5000, 50_000
UNITS_PER_REPORT = int(LINGER_SHARE * UNITS_PER_RUNNER)
MAX_GROWTH = 2


class _Unit(NamedTuple):
    models: tuple[str, ...]


def admission() -> Iterator[Row]:
    """The target is for the worst case, in which every range is one unit."""
    limits = ("`concurrency`", "one partner's seats", "every model's seats")
    for size, limit in product((1, UNITS_PER_REPORT), limits):
        small, large = _sweep(limit, 3, 1, size), _sweep(limit, 30, 40, size)
        yield Row(
            f"Admission: ms of CPU a unit, held back by {limit}, {size} ending at a time",
            f"{small:.3f} with 3 models and 1 cell",
            f"{large:.3f} with 30 models and 40 cells, or {large / small:.2f}x",
            *((f"{MAX_GROWTH}x", large <= MAX_GROWTH * small) if size == 1 else ("", None)),
        )


def _sweep(limit: str, num_models: int, num_cells: int, size: int) -> float:
    models = [f"model-{n}" for n in range(num_models)]
    pairs, seats = product(models, models), dict.fromkeys([*models, "judge"], 2 * CONCURRENCY)
    if limit == "one partner's seats":
        pairs, seats = product(models, ["partner"]), seats | {"partner": CONCURRENCY // 2}
    elif limit == "every model's seats":
        seats |= dict.fromkeys(models, CONCURRENCY // num_models)
    return _ms_per_unit([repeat(_Unit(pair)) for pair in pairs] * num_cells, seats, size)


def _ms_per_unit(streams: Any, seats: Mapping[str, int], size: int) -> float:
    """Random units end, `size` at a time, and a judging follows each play."""

    def fill() -> None:
        running.extend(chain.from_iterable(iter(chooser.start_range, [])))

    chooser, rng = Admission(streams, CONCURRENCY, seats), random.Random(0)
    running: list[Any] = []
    judging: Any = _Unit(("judge",))
    fill()
    began = time.process_time()
    for _ in range(NUM_UNITS // size):
        ended = [running.pop(rng.randrange(len(running))) for _ in range(size)]
        chooser.finish(*ended)
        chooser.add_follow_ups(judging for unit in ended if unit is not judging)
        fill()
    return 1000 * (time.process_time() - began) / NUM_UNITS
