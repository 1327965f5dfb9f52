"""Admission control: which units start next. Units wait in a queue for each set of models.

Half of the places are shared out among the queues, by their number of streams, so a slow or dead
model stops no other. The rest go to follow-ups, and then to the queue that is furthest behind, so
that a sweep's cells advance together.
"""

import math
import pickle
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import IO

from duologue.errors import RunError
from duologue.jobs.running.cell import Placed

# Of each queue's follow-ups. A job with more places keeps as many as it has places.
MAX_QUEUED_IN_MEMORY = 1000
# A range adds at most this share to its queue's running units, so it grows with the job's rate.
# The largest is a tenth of a runner's usual load.
RANGE_SHARE, MAX_RANGE_UNITS = 0.05, 50
RESERVED_SHARE = 0.5
# All queues are ranked anew after this share of them, or of the places, have had a start.
RANKING_QUEUES_SHARE, RANKING_PLACES_SHARE = 0.5, 0.02


class SpillingQueue:
    """A FIFO queue that overflows to a temporary file, so a slow judge costs no memory."""

    def __init__(self, max_in_memory: int) -> None:
        self._max_in_memory = max_in_memory
        self._memory: deque[Placed] = deque()
        self._file: IO[bytes] | None = None
        self._num_spilled = self._read_at = 0

    def __bool__(self) -> bool:
        return bool(self._memory)

    @property
    def first(self) -> Placed:
        return self._memory[0]

    def push(self, unit: Placed) -> None:
        if len(self._memory) < self._max_in_memory:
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


@dataclass(eq=False)
class _Queue:
    sequences: Counter[str]
    follow_ups: SpillingQueue
    # Each stream's next unit, and the rest of it.
    streams: deque[tuple[Placed, Iterator[Placed]]] = field(default_factory=deque)
    num_running: int = 0
    # How many units each of its streams has started.
    progress: float = 0
    # The number of its entry in the heap. Any earlier entry of its own is void.
    entry: int = 0

    @property
    def has_waiting(self) -> bool:
        return bool(self.follow_ups or self.streams)


# A queue's rank, the entry's number, the queue, and the seats that it last waited for.
_Entry = tuple[tuple[float, ...], int, _Queue, tuple[str, int] | None]


class Admission:
    """Chooses the next range of units to start from streams. All of a range need the same models.

    `max_seats` bounds the sequences on each model that is up. Units that need another one wait.

    Queues wait in a heap. A queue's rank is updated when one of its units starts or ends. All are
    ranked anew only after a number of starts in proportion to theirs, so the cost of a start does
    not grow with them.
    """

    def __init__(
        self, streams: Iterable[Iterator[Placed]], concurrency: int, max_seats: Mapping[str, int]
    ) -> None:
        self.num_running = 0
        self._concurrency = concurrency
        self._queues: dict[tuple[str, ...], _Queue] = {}
        self._units: Counter[str] = Counter()
        self._sequences: Counter[str] = Counter()
        # Those with units that wait for models that are up.
        self._open: dict[_Queue, None] = {}
        self._heap: list[_Entry] = []
        # Heaps of those that wait for seats, by the model and the number that they need of it.
        self._blocked: dict[str, dict[int, list[_Entry]]] = defaultdict(lambda: defaultdict(list))
        self._entries = count(1)
        self._rank = self._ranking()
        self._starts_until_ranking = 0.0
        self.use_models(max_seats)
        self.add(streams)

    def use_models(self, max_seats: Mapping[str, int], taking_turns: Collection[str] = ()) -> None:
        """Call it while no unit runs. Other models wait for the GPUs of those `taking_turns`."""
        self.max_seats, self._taking_turns = max_seats, set(taking_turns)
        self._num_taking_turns = 0
        # Each model's free seats. An idle one takes any unit, even one that needs over `max_seats`.
        self._room: dict[str, float] = dict.fromkeys(max_seats, math.inf)
        self._open_queues()

    def add(self, streams: Iterable[Iterator[Placed]]) -> None:
        for stream in streams:
            self._advance(stream)
        self._open_queues()

    def add_follow_ups(self, units: Iterable[Placed]) -> None:
        for unit in units:
            queue = self._queue_of(unit)
            had_some = bool(queue.follow_ups)
            queue.follow_ups.push(unit)
            if not had_some:
                self._open_queue(queue)

    @property
    def has_waiting(self) -> bool:
        """For the models that are up."""
        return bool(self._open)

    def waiting(self) -> list[Placed]:
        """The next unit of each queue, whether or not its models are up."""
        queues = (queue for queue in self._queues.values() if queue.has_waiting)
        return [
            queue.streams[0][0] if queue.streams else queue.follow_ups.first for queue in queues
        ]

    def start_range(self, most: int = MAX_RANGE_UNITS) -> list[Placed]:
        """The units that should start now, counted as running. It is empty if none should.

        `most` is how many the budget covers. With 0, only a follow-up starts, or one new unit in a
        queue where none is running.
        """
        if self.num_running >= self._concurrency:
            return []
        if self._starts_until_ranking <= 0:
            self._rank_all()
        if not most:
            allowed = (one for one in self._open if one.follow_ups or not one.num_running)
            ready = (one for one in allowed if not self._lacking(one))
            queue = min(ready, key=self._rank, default=None)
        else:
            queue = self._best()
        if queue is None:
            return []
        size = max(1, min(most, self._room_in(queue)))
        units: list[Placed] = []
        joined: dict[_Queue | None, None] = {}
        while len(units) < size and queue.has_waiting:
            if queue.follow_ups:
                units.append(queue.follow_ups.pop())
            else:
                queue.progress += 1 / len(queue.streams)
                unit, stream = queue.streams.popleft()
                units.append(unit)
                joined[self._advance(stream)] = None
        if not queue.has_waiting:
            del self._open[queue]
        self._starts_until_ranking -= len(units)
        self._count(queue, len(units))
        for other in joined:
            if other and other is not queue:
                self._open_queue(other)
        return units

    def _room_in(self, queue: _Queue) -> int:
        return min(
            MAX_RANGE_UNITS,
            int(RANGE_SHARE * queue.num_running),
            self._concurrency - self.num_running,
            *(
                (self.max_seats[one] - self._sequences[one]) // n
                for one, n in queue.sequences.items()
            ),
        )

    def full_models(self) -> set[str]:
        """The models whose `max_seats` keeps a waiting unit from starting."""
        return {model for model, heaps in self._blocked.items() if any(heaps.values())}

    def finish(self, *units: Placed) -> None:
        for queue, num_units in Counter(map(self._queue_of, units)).items():
            self._count(queue, -num_units)
            for model in queue.sequences:
                for sequences in list(self._blocked[model]):
                    self._unblock_one(model, sequences)
            if self._may_be_over and not self._taking_turns.isdisjoint(queue.sequences):
                self._open_queues()

    @property
    def _may_be_over(self) -> bool:
        return bool(self._taking_turns) and not self._num_taking_turns

    def _open_queue(self, queue: _Queue) -> None:
        if self._may_be_over:
            self._open_queues()
        elif queue.sequences.keys() <= self.max_seats.keys():
            self._open[queue] = None
            self._push(queue)

    def _open_queues(self) -> None:
        """Opens none, if only work that needs no GPU would keep the next wave waiting."""
        up, every = self.max_seats.keys(), self._queues.values()
        queues = [one for one in every if one.has_waiting and one.sequences.keys() <= up]
        is_wave_over = (
            self._may_be_over
            and all(self._taking_turns.isdisjoint(one.sequences) for one in queues)
            and any(one.streams and not one.sequences.keys() <= up for one in every)
        )
        self._open = {} if is_wave_over else dict.fromkeys(queues)
        self._starts_until_ranking = 0

    def _rank_all(self) -> None:
        self._rank, self._heap = self._ranking(), []
        self._blocked.clear()
        for queue in self._open:
            self._push(queue)
        self._starts_until_ranking = max(
            RANKING_QUEUES_SHARE * len(self._open), RANKING_PLACES_SHARE * self._concurrency
        )

    def _push(self, queue: _Queue) -> None:
        queue.entry = next(self._entries)
        if queue in self._open:
            heappush(self._heap, (self._rank(queue), queue.entry, queue, None))

    def _best(self) -> _Queue | None:
        """The queue of the lowest rank whose models all have room."""
        while self._heap:
            rank, _, queue, was_blocked_by = entry = heappop(self._heap)
            if was_blocked_by:
                self._unblock_one(*was_blocked_by)
            if self._is_ready(entry):
                if self._rank(queue) <= rank:
                    return queue
                self._push(queue)  # Other queues have taken more of its models' share.
        return None

    def _is_ready(self, entry: _Entry) -> bool:
        """If it lacks seats, it is put with the others that wait for them."""
        rank, number, queue, _ = entry
        if number != queue.entry:
            return False
        if need := self._lacking(queue):
            heappush(self._blocked[need[0]][need[1]], (rank, number, queue, need))
        return not need

    def _unblock_one(self, model: str, sequences: int) -> None:
        """The next follows when this one leaves the heap, for as long as the model has room."""
        blocked = self._blocked[model][sequences]
        if blocked and sequences <= self._room[model]:
            while blocked:
                if self._is_ready(entry := heappop(blocked)):
                    heappush(self._heap, entry)
                    return

    def _ranking(self) -> Callable[[_Queue], tuple[float, ...]]:
        num_streams = sum(len(queue.streams) for queue in self._open) or 1

        def weight(queue: _Queue) -> int:
            """Follow-ups come from every stream."""
            return num_streams if queue.follow_ups else len(queue.streams)

        places = self._concurrency / (sum(map(weight, self._open)) or 1)
        shares: dict[str, float] = defaultdict(float)
        for queue in self._open:
            for model in queue.sequences:
                shares[model] += places * weight(queue)

        def rank(queue: _Queue) -> tuple[float, ...]:
            order = (0, queue.num_running) if queue.follow_ups else (1, queue.progress)
            own = places * weight(queue)
            if queue.num_running >= RESERVED_SHARE * own:
                return math.inf, *order
            # With fewer places than queues, a stuck model's queues would otherwise take them all.
            taken = [self._units[one] // max(shares[one], own) for one in queue.sequences]
            return max(taken, default=0), *order

        return rank

    def _lacking(self, queue: _Queue) -> tuple[str, int] | None:
        """A model that has no room for the queue's next unit, and the seats that the unit needs."""
        for need in queue.sequences.items():
            if need[1] > self._room[need[0]]:
                return need
        return None

    def _count(self, queue: _Queue, change: int) -> None:
        self.num_running += change
        queue.num_running += change
        for model, sequences in queue.sequences.items():
            self._units[model] += change
            taken = self._sequences[model] = self._sequences[model] + change * sequences
            self._room[model] = self.max_seats[model] - taken if taken else math.inf
            self._num_taking_turns += change * (model in self._taking_turns)
        if self._starts_until_ranking > 0:
            self._push(queue)

    def _advance(self, stream: Iterator[Placed]) -> _Queue | None:
        """Gives the queue that the stream's next unit has joined."""
        if (unit := next(stream, None)) is None:
            return None
        (queue := self._queue_of(unit)).streams.append((unit, stream))
        return queue

    def _queue_of(self, unit: Placed) -> _Queue:
        key = tuple(sorted(unit.models))
        if key not in self._queues:
            self._queues[key] = _Queue(
                Counter(key), SpillingQueue(max(MAX_QUEUED_IN_MEMORY, self._concurrency))
            )
        return self._queues[key]
