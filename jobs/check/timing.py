"""Starts a pilot's units, first a few and then as many as the job would, and times them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from duologue.jobs.running.admission import MAX_RANGE_UNITS, Admission
from duologue.jobs.running.cell import Placed


@dataclass
class Phase:
    """How long each number of units was in flight, and how long each unit took."""

    seconds_at: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    # The unit's cell, id and kind, and its seconds.
    units: list[tuple[int, str, str, float]] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(self.seconds_at.values())

    @property
    def peak(self) -> int:
        return max(self.seconds_at, default=0)


@dataclass
class Timings:
    """A pilot's phases: a warm-up with one unit for each set of models, and then the rest."""

    warm_up: Phase = field(default_factory=Phase)
    loaded: Phase = field(default_factory=Phase)
    # How many times its peak load the fullest model had room for.
    sequence_headroom: float = math.inf


class TimedAdmission(Admission):
    """An `Admission` that runs the warm-up first, and records `Timings`."""

    def __init__(
        self,
        streams: Sequence[Iterator[Placed]],
        concurrency: int,
        max_seats: Mapping[str, int],
        timings: Timings,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(streams, concurrency, max_seats)
        self._timings, self._clock = timings, clock
        self._phase = timings.loaded if timings.warm_up.units else timings.warm_up
        self._changed_at = clock()
        self._started_at: dict[tuple[int, str], float] = {}

    def start_range(self, most: int = MAX_RANGE_UNITS) -> list[Placed]:
        self._note_time()
        is_warming_up = self._phase is self._timings.warm_up
        if is_warming_up and self._phase.units:
            return []
        started = super().start_range(0 if is_warming_up else most)
        for placed in started:
            self._started_at[placed.cell, placed.unit.id] = self._changed_at
            self._timings.sequence_headroom = min(
                [self._timings.sequence_headroom]
                + [self.max_seats[model] / self._sequences[model] for model in placed.models]
            )
        return started

    def finish(self, *units: Placed) -> None:
        self._note_time()
        super().finish(*units)
        for cell, unit in units:
            seconds = self._changed_at - self._started_at.pop((cell, unit.id))
            self._phase.units.append((cell, unit.id, unit.kind, seconds))
        if units and not self.num_running:
            self._phase = self._timings.loaded

    def _note_time(self) -> None:
        """Time with nothing in flight, as while a wave's models load, belongs to no phase."""
        now = self._clock()
        if self.num_running:
            self._phase.seconds_at[self.num_running] += now - self._changed_at
        self._changed_at = now
