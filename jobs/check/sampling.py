"""Cuts a job's plan down to a pilot: a seeded draw of its units, from every pairing alike."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest

from duologue.config.schema import Config
from duologue.core.units import Unit
from duologue.jobs.running.cell import Cell
from duologue.kinds.base import JobKind

MAX_SHARE = 0.1
# With twice `concurrency`, places stay full while the first units end and their judgings start.
ROUNDS = 2
MIN_UNITS = 4
# A larger job's pilot is drawn from its first units, in which the scenarios already take turns.
MAX_CANDIDATES = 20_000


def pilot_size(num_units: int, concurrency: int) -> int:
    return min(num_units, max(MIN_UNITS, min(ROUNDS * concurrency, int(MAX_SHARE * num_units))))


class PilotCell(Cell):
    """A cell cut down to a pilot. A stage's cells run `size` units of each kind between them."""

    def __init__(
        self, config: Config, size: int, num_cells: int, coming: Mapping[str, JobKind] | None = None
    ) -> None:
        self._size, self._num_cells = size, num_cells
        # A pilot is a draw from all of the job's units, and too small to decide anything.
        super().__init__(config.model_copy(update={"stopping": None}), coming=coming)

    def _plan(self) -> None:
        super()._plan()
        pairings = Counter(group.kind for group in self.job.groups)
        self._most = max(math.ceil(self._size / self._num_cells), *pairings.values(), 1)
        self.todo = {kind: min(count, self._most) for kind, count in self.todo.items()}

    def streams(self) -> list[Iterator[Unit]]:
        whole, rng = super().streams(), random.Random(self.config.seed)
        limit = max(self._most, MAX_CANDIDATES // (self._num_cells * len(whole) or 1))
        candidates = [list(islice(stream, limit)) for stream in whole]
        for some in candidates:
            rng.shuffle(some)
        return list(map(iter, _in_turns(candidates, self.todo)))


def _in_turns(streams: list[list[Unit]], quota: Mapping[str, int]) -> list[list[Unit]]:
    """Takes a unit from each stream in turn, until each kind has its quota."""
    left = Counter(quota)
    taken: list[list[Unit]] = [[] for _ in streams]
    for number, unit in chain.from_iterable(map(enumerate, zip_longest(*streams))):
        if unit is not None and left[unit.kind] > 0:
            left[unit.kind] -= 1
            taken[number].append(unit)
    return taken
