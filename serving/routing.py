"""Chooses a replica for each call of one caller, which is a process that calls a deployment.

Calls travel in batches, so a caller should use few replicas. The replicas stand in a ring, and
each caller gets a share of it in proportion to its load. Finagle calls this a deterministic
aperture. A new affinity key goes to the least loaded replica in or beside that share, and stays.
"""

import math
import time
from collections.abc import Sequence
from hashlib import blake2b
from typing import Generic, NamedTuple, Protocol, TypeVar

from cachetools import LRUCache

# The replicas that a caller uses on each side of its share, so that neighbours even out their load.
OVERLAP = 2
# Far more than one caller has episodes in flight. A key that is forgotten is placed anew.
MAX_KEYS = 2**16
# A caller that has not reported for this long is idle or dead, and loses its share.
REPORT_EXPIRY_S = 10.0
# What is left after a second of a replica's recent peak of open calls.
PEAK_DECAY = 0.9
# In units of max_ongoing_requests. Calls come in batches, so a shorter queue soon passes by itself.
SPILL_LOAD = 1.5


class Pinned(NamedTuple):
    """A key that every caller sends to the same replica, however busy that is."""

    key: str


# Calls with the same text prefer one replica. `None` takes the least loaded.
Affinity = str | Pinned | None


class Share(NamedTuple):
    """A part of the ring of replicas, between 0 and 1, and the open calls of all callers."""

    start: float = 0.0
    end: float = 1.0
    total_load: int = 0


class Shares:
    """Divides the ring among the callers. It is rebuilt from their next reports if it is lost."""

    def __init__(self) -> None:
        self._loads: dict[str, int] = {}
        self._reported_at: dict[str, float] = {}

    def report(self, caller: str, load: int) -> None:
        now = time.monotonic()
        self._loads[caller], self._reported_at[caller] = max(1, load), now
        for gone in [one for one, at in self._reported_at.items() if now - at > REPORT_EXPIRY_S]:
            del self._loads[gone], self._reported_at[gone]

    def of(self, caller: str) -> Share:
        total = sum(self._loads.values())
        before = sum(load for other, load in self._loads.items() if other < caller)
        return Share(before / total, (before + self._loads[caller]) / total, total)


class Target(Protocol):
    """What a caller knows of a replica. It may not know how many calls others have open there."""

    name: str
    is_reachable: bool
    max_ongoing_requests: float
    num_open_elsewhere: int | None

    @property
    def num_open(self) -> int: ...


T = TypeVar("T", bound=Target)


class Router(Generic[T]):
    """One caller's choice of replicas. It does no I/O."""

    def __init__(self) -> None:
        self._replicas: dict[str, T] = {}
        self._subset: list[T] = []
        self._expected_elsewhere: dict[str, float] = {}
        self._peaks: dict[str, float] = {}
        self._decayed_at = time.monotonic()
        self._homes: LRUCache[str, str] = LRUCache(MAX_KEYS)

    def update(self, replicas: Sequence[T], share: Share) -> None:
        """Call it whenever a replica comes, goes, or changes whether it is reachable."""
        self._replicas = {one.name: one for one in replicas}
        self._peaks = {name: self._peaks.get(name, 0) for name in self._replicas}
        ring = sorted((one for one in replicas if one.is_reachable), key=lambda one: one.name)
        start, end = share.start * len(ring), share.end * len(ring)
        places = range(math.floor(start) - OVERLAP, math.ceil(end) + OVERLAP)[: len(ring)]
        self._subset = [ring[place % len(ring)] for place in places]
        # A job's first calls are all placed before any replica has told its load.
        self._expected_elsewhere = {}
        for place, one in enumerate(ring):
            own_part = max(0, min(end, place + 1) - max(start, place))
            self._expected_elsewhere[one.name] = (1 - own_part) * share.total_load / len(ring)

    def choose(self, affinity: Affinity) -> T | None:
        """`None` means that the call has to wait for the next update."""
        if not self._subset:
            return None
        if affinity is None:
            return self._take(self._least_loaded())
        if isinstance(affinity, Pinned):
            # Other callers may still reach it, so this one must not turn to a second replica.
            owner = max(self._replicas.values(), key=lambda one: _rank(affinity.key, one.name))
            return owner if owner.is_reachable else None
        self._decay_peaks()
        home = self._replicas.get(self._homes.get(affinity, ""))
        if not home or not home.is_reachable:
            home = self._take(min(self._subset, key=self._peak_load))
            self._homes[affinity] = home.name
            self._peaks[home.name] += 1
        self._peaks[home.name] = max(self._peaks[home.name], home.num_open + 1)
        return self._take(self._least_loaded()) if self._is_overloaded(home) else home

    def _is_overloaded(self, replica: T) -> bool:
        """A call that spills misses its cached prefix, so it must gain much in return."""
        load = self._load(replica)
        has_queue = load >= SPILL_LOAD * replica.max_ongoing_requests
        return has_queue and load > 2 * self._load(self._least_loaded())

    def _load(self, replica: T) -> float:
        if (elsewhere := replica.num_open_elsewhere) is None:
            return replica.num_open + self._expected_elsewhere[replica.name]
        return replica.num_open + elsewhere

    def _peak_load(self, replica: T) -> float:
        """A replica that has just returned a batch looks idle, but those episodes will be back."""
        return self._load(replica) + max(0, self._peaks[replica.name] - replica.num_open)

    def _decay_peaks(self) -> None:
        if (seconds := time.monotonic() - self._decayed_at) >= 1:
            self._decayed_at += seconds
            self._peaks = {name: peak * PEAK_DECAY**seconds for name, peak in self._peaks.items()}

    def _least_loaded(self) -> T:
        return min(self._subset, key=self._load)

    def _take(self, replica: T) -> T:
        """Equally loaded replicas take turns."""
        self._subset.remove(replica)
        self._subset.append(replica)
        return replica


def _rank(key: str, replica: str) -> bytes:
    """Rendezvous hashing, which gives the same order in every process."""
    return blake2b(f"{key}\n{replica}".encode(errors="replace"), digest_size=8).digest()
