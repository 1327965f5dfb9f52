"""Which unit starts next. Units wait in a lane for each set of models that they need.

Half of the places are shared out among the lanes, by their number of streams, so a slow or dead
model stops no other. The rest go to follow-ups, and then to the lane that is furthest behind, so
that a sweep's cells advance together.
"""

import math
import pickle
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Generic, Protocol, TypeVar

from duologue.errors import RunError

MAX_QUEUED_IN_MEMORY = 1000
RESERVED_SHARE = 0.5


class Seated(Protocol):
    @property
    def models(self) -> tuple[str, ...]: ...


Unit = TypeVar("Unit", bound=Seated)


class SpillingQueue(Generic[Unit]):
    """First in, first out. It overflows to a temporary file, so a slow judge costs no memory."""

    def __init__(self) -> None:
        self._memory: deque[Unit] = deque()
        self._file: IO[bytes] | None = None
        self._num_spilled = self._read_at = 0

    def __bool__(self) -> bool:
        return bool(self._memory)

    @property
    def first(self) -> Unit:
        return self._memory[0]

    def push(self, unit: Unit) -> None:
        if len(self._memory) < MAX_QUEUED_IN_MEMORY:
            self._memory.append(unit)
            return
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._file.seek(0, 2)
            pickle.dump(unit, self._file)
        except OSError as error:
            folder = tempfile.gettempdir()
            raise RunError(
                f"Could not queue waiting units in {folder}: {error.strerror}."
            ) from None
        self._num_spilled += 1

    def pop(self) -> Unit:
        unit = self._memory.popleft()
        if self._file:
            self._file.seek(self._read_at)
            self._memory.append(pickle.load(self._file))
            self._read_at, self._num_spilled = self._file.tell(), self._num_spilled - 1
            if not self._num_spilled:
                self._file.close()
                self._file, self._read_at = None, 0
        return unit


@dataclass
class _Lane(Generic[Unit]):
    seats: Counter[str]
    follow_ups: SpillingQueue[Unit] = field(default_factory=SpillingQueue)
    # Each stream's next unit, and the rest of it.
    streams: deque[tuple[Unit, Iterator[Unit]]] = field(default_factory=deque)
    num_running: int = 0
    # How many units each of its streams has started.
    progress: float = 0

    @property
    def has_waiting(self) -> bool:
        return bool(self.follow_ups or self.streams)


class Admission(Generic[Unit]):
    """All the units of one stream need the same models.

    `max_seats` bounds the load of each model that is up. Units that need another one wait.
    """

    def __init__(
        self, streams: Iterable[Iterator[Unit]], concurrency: int, max_seats: Mapping[str, int]
    ) -> None:
        self.num_running = 0
        self.max_seats = max_seats
        # The models whose GPUs others are waiting for.
        self.taking_turns: Collection[str] = ()
        self._concurrency = concurrency
        self._lanes: dict[tuple[str, ...], _Lane[Unit]] = {}
        self._units: Counter[str] = Counter()
        self._seats: Counter[str] = Counter()
        for stream in streams:
            self._advance(stream)

    @property
    def has_waiting(self) -> bool:
        """For the models that are up."""
        return bool(self._open_lanes())

    def waiting(self) -> list[Unit]:
        """The next unit of each lane, whether or not its models are up."""
        lanes = (lane for lane in self._lanes.values() if lane.has_waiting)
        return [lane.streams[0][0] if lane.streams else lane.follow_ups.first for lane in lanes]

    def start_next(self, *, sparingly: bool = False) -> Unit | None:
        """The unit that should start now, counted as running, or `None` if none should.

        `sparingly` starts only follow-ups, and one new unit in a lane where none is running.
        """
        if self.num_running >= self._concurrency:
            return None
        lanes = self._open_lanes()
        allowed = (
            lane for lane in lanes if lane.follow_ups or not (sparingly and lane.num_running)
        )
        if not (ready := [lane for lane in allowed if not self._full_models(lane)]):
            return None
        lane = min(ready, key=self._ranking(lanes))
        if lane.follow_ups:
            unit = lane.follow_ups.pop()
        else:
            lane.progress += 1 / len(lane.streams)
            unit, stream = lane.streams.popleft()
            self._advance(stream)
        self._count(lane, +1)
        return unit

    def full_models(self) -> set[str]:
        """The models whose `max_seats` keeps a waiting unit from starting."""
        return {model for lane in self._open_lanes() for model in self._full_models(lane)}

    def finish(self, unit: Unit, follow_ups: Iterable[Unit]) -> None:
        self._count(self._lane(unit), -1)
        for follow_up in follow_ups:
            self._lane(follow_up).follow_ups.push(follow_up)

    def _open_lanes(self) -> list[_Lane[Unit]]:
        """None, if only work that needs no GPU would keep the next wave waiting."""
        up, every = self.max_seats.keys(), self._lanes.values()
        lanes = [one for one in every if one.has_waiting and one.seats.keys() <= up]
        is_wave_over = (
            self.taking_turns
            and not any(self._units[model] for model in self.taking_turns)
            and all(one.seats.keys().isdisjoint(self.taking_turns) for one in lanes)
            and any(one.streams and not one.seats.keys() <= up for one in every)
        )
        return [] if is_wave_over else lanes

    def _ranking(self, lanes: Sequence[_Lane[Unit]]) -> Callable[[_Lane[Unit]], tuple[float, ...]]:
        num_streams = sum(len(lane.streams) for lane in lanes) or 1

        def weight(lane: _Lane[Unit]) -> int:
            """Follow-ups come from every stream."""
            return num_streams if lane.follow_ups else len(lane.streams)

        places = self._concurrency / sum(map(weight, lanes))
        weights: Counter[str] = Counter()
        for lane in lanes:
            for model in lane.seats:
                weights[model] += weight(lane)

        def rank(lane: _Lane[Unit]) -> tuple[float, ...]:
            order = (0, lane.num_running) if lane.follow_ups else (1, lane.progress)
            if lane.num_running >= RESERVED_SHARE * places * weight(lane):
                return math.inf, *order
            # With fewer places than lanes, a stuck model's lanes would otherwise take them all.
            shares = (self._units[model] // (places * weights[model]) for model in lane.seats)
            return max(shares, default=0), *order

        return rank

    def _full_models(self, lane: _Lane[Unit]) -> list[str]:
        """An idle model always has room, so a unit that needs more seats than it has still runs."""
        return [
            model
            for model, seats in lane.seats.items()
            if self._seats[model] and self._seats[model] + seats > self.max_seats[model]
        ]

    def _count(self, lane: _Lane[Unit], change: int) -> None:
        self.num_running += change
        lane.num_running += change
        for model, seats in lane.seats.items():
            self._units[model] += change
            self._seats[model] += change * seats

    def _advance(self, stream: Iterator[Unit]) -> None:
        if (unit := next(stream, None)) is not None:
            self._lane(unit).streams.append((unit, stream))

    def _lane(self, unit: Unit) -> _Lane[Unit]:
        key = tuple(sorted(unit.models))
        if key not in self._lanes:
            self._lanes[key] = _Lane(Counter(key))
        return self._lanes[key]
