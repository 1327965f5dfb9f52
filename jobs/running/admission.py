"""Admission control: which unit starts next. Units wait in a queue for each set of models.

Half of the places are shared out among the queues, by their number of streams, so a slow or dead
model stops no other. The rest go to follow-ups, and then to the queue that is furthest behind, so
that a sweep's cells advance together.
"""

import math
import pickle
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from duologue.errors import RunError
from duologue.jobs.running.cell import Placed

MAX_QUEUED_IN_MEMORY = 1000
RESERVED_SHARE = 0.5


class SpillingQueue:
    """A FIFO queue that overflows to a temporary file, so a slow judge costs no memory."""

    def __init__(self) -> None:
        self._memory: deque[Placed] = deque()
        self._file: IO[bytes] | None = None
        self._num_spilled = self._read_at = 0

    def __bool__(self) -> bool:
        return bool(self._memory)

    @property
    def first(self) -> Placed:
        return self._memory[0]

    def push(self, unit: Placed) -> None:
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

    def pop(self) -> Placed:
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
class _Queue:
    sequences: Counter[str]
    follow_ups: SpillingQueue = field(default_factory=SpillingQueue)
    # Each stream's next unit, and the rest of it.
    streams: deque[tuple[Placed, Iterator[Placed]]] = field(default_factory=deque)
    num_running: int = 0
    # How many units each of its streams has started.
    progress: float = 0

    @property
    def has_waiting(self) -> bool:
        return bool(self.follow_ups or self.streams)


class Admission:
    """Chooses the next unit to start from streams, in each of which all need the same models.

    `max_seats` bounds the sequences on each model that is up. Units that need another one wait.
    """

    def __init__(
        self, streams: Iterable[Iterator[Placed]], concurrency: int, max_seats: Mapping[str, int]
    ) -> None:
        self.num_running = 0
        self.max_seats = max_seats
        # The models whose GPUs others are waiting for.
        self.taking_turns: Collection[str] = ()
        self._concurrency = concurrency
        self._queues: dict[tuple[str, ...], _Queue] = {}
        self._units: Counter[str] = Counter()
        self._sequences: Counter[str] = Counter()
        self.add(streams)

    def add(self, streams: Iterable[Iterator[Placed]]) -> None:
        for stream in streams:
            self._advance(stream)

    @property
    def has_waiting(self) -> bool:
        """For the models that are up."""
        return bool(self._open_queues())

    def waiting(self) -> list[Placed]:
        """The next unit of each queue, whether or not its models are up."""
        queues = (queue for queue in self._queues.values() if queue.has_waiting)
        return [
            queue.streams[0][0] if queue.streams else queue.follow_ups.first for queue in queues
        ]

    def start_next(self, *, sparingly: bool = False) -> Placed | None:
        """The unit that should start now, counted as running, or `None` if none should.

        `sparingly` starts only follow-ups, and one new unit in a queue where none is running.
        """
        if self.num_running >= self._concurrency:
            return None
        queues = self._open_queues()
        allowed = (
            queue for queue in queues if queue.follow_ups or not (sparingly and queue.num_running)
        )
        if not (ready := [queue for queue in allowed if not self._full_models(queue)]):
            return None
        queue = min(ready, key=self._ranking(queues))
        if queue.follow_ups:
            unit = queue.follow_ups.pop()
        else:
            queue.progress += 1 / len(queue.streams)
            unit, stream = queue.streams.popleft()
            self._advance(stream)
        self._count(queue, +1)
        return unit

    def full_models(self) -> set[str]:
        """The models whose `max_seats` keeps a waiting unit from starting."""
        return {model for queue in self._open_queues() for model in self._full_models(queue)}

    def finish(self, unit: Placed, follow_ups: Iterable[Placed]) -> None:
        self._count(self._queue_of(unit), -1)
        for follow_up in follow_ups:
            self._queue_of(follow_up).follow_ups.push(follow_up)

    def _open_queues(self) -> list[_Queue]:
        """None, if only work that needs no GPU would keep the next wave waiting."""
        up, every = self.max_seats.keys(), self._queues.values()
        queues = [one for one in every if one.has_waiting and one.sequences.keys() <= up]
        is_wave_over = (
            self.taking_turns
            and not any(self._units[model] for model in self.taking_turns)
            and all(one.sequences.keys().isdisjoint(self.taking_turns) for one in queues)
            and any(one.streams and not one.sequences.keys() <= up for one in every)
        )
        return [] if is_wave_over else queues

    def _ranking(self, queues: Sequence[_Queue]) -> Callable[[_Queue], tuple[float, ...]]:
        num_streams = sum(len(queue.streams) for queue in queues) or 1

        def weight(queue: _Queue) -> int:
            """Follow-ups come from every stream."""
            return num_streams if queue.follow_ups else len(queue.streams)

        places = self._concurrency / sum(map(weight, queues))
        weights: Counter[str] = Counter()
        for queue in queues:
            for model in queue.sequences:
                weights[model] += weight(queue)

        def rank(queue: _Queue) -> tuple[float, ...]:
            order = (0, queue.num_running) if queue.follow_ups else (1, queue.progress)
            if queue.num_running >= RESERVED_SHARE * places * weight(queue):
                return math.inf, *order
            # With fewer places than queues, a stuck model's queues would otherwise take them all.
            shares = (self._units[model] // (places * weights[model]) for model in queue.sequences)
            return max(shares, default=0), *order

        return rank

    def _full_models(self, queue: _Queue) -> list[str]:
        """An idle model always has room, so even a unit that needs more than `max_seats` runs."""
        return [
            model
            for model, sequences in queue.sequences.items()
            if self._sequences[model] and self._sequences[model] + sequences > self.max_seats[model]
        ]

    def _count(self, queue: _Queue, change: int) -> None:
        self.num_running += change
        queue.num_running += change
        for model, sequences in queue.sequences.items():
            self._units[model] += change
            self._sequences[model] += change * sequences

    def _advance(self, stream: Iterator[Placed]) -> None:
        if (unit := next(stream, None)) is not None:
            self._queue_of(unit).streams.append((unit, stream))

    def _queue_of(self, unit: Placed) -> _Queue:
        key = tuple(sorted(unit.models))
        if key not in self._queues:
            self._queues[key] = _Queue(Counter(key))
        return self._queues[key]
