"""Projects a job's running time from how fast its pilot went with few and many units in flight.

The likely time assumes that a unit slows down in proportion to the others in flight, as it does in
a GPU's batch. The range also covers a server that has reached its limit, and one that slows no
further.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from scipy.optimize import brentq

# A server's limit is its most throughput, where one unit alone has a throughput of 1.
MIN_LIMIT, MAX_LIMIT = 1e-3, 1e9


class Span(NamedTuple):
    """An estimate in seconds, with the least and the most that the measurements allow."""

    likely: float = 0.0
    least: float = 0.0
    most: float = 0.0

    @classmethod
    def exactly(cls, seconds: float) -> "Span":
        return cls(seconds, seconds, seconds)

    def plus(self, other: "Span") -> "Span":
        return Span(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def at_least(self, seconds: float) -> "Span":
        return Span(*(max(one, seconds) for one in self))


def project_seconds(
    seconds_at: Mapping[int, float], slowdown: float, base_load: int, job_load: float, scale: float
) -> Span:
    """The time for `scale` times the pilot's work, with `job_load` units in flight.

    `seconds_at` holds how long the pilot had each number of units in flight. Its units took
    `slowdown` times as long as they do when only `base_load` are.
    """

    def gradual(load: float, limit: float) -> float:
        return load / (1 + max(0, load - base_load) / limit)

    peak = max(seconds_at)
    job_load = max(job_load, peak)
    likely, at_peak = _fitted_seconds(gradual, seconds_at, slowdown, scale, (job_load, peak))
    (saturated,) = _fitted_seconds(min, seconds_at, slowdown, scale, (peak,))
    work_s = sum(load * seconds for load, seconds in seconds_at.items())
    unslowed = likely if job_load == peak else scale * work_s / job_load
    estimates = (likely, at_peak, saturated, unslowed)
    return Span(likely, min(estimates), max(estimates))


def _fitted_seconds(
    throughput: Callable[[float, float], float],
    seconds_at: Mapping[int, float],
    slowdown: float,
    scale: float,
    loads: Sequence[float],
) -> list[float]:
    """The job's time at each of `loads`. `throughput(load, limit)` is fitted to the slowdown."""

    def work(limit: float) -> float:
        return sum(throughput(load, limit) * seconds for load, seconds in seconds_at.items())

    def excess(limit: float) -> float:
        return work(math.inf) / work(limit) - slowdown

    if excess(MAX_LIMIT) >= 0:
        limit = MAX_LIMIT
    else:
        limit = brentq(excess, MIN_LIMIT, MAX_LIMIT) if excess(MIN_LIMIT) > 0 else MIN_LIMIT
    # The job ends once with fewer and fewer units in flight, as the pilot did.
    full_s = work(limit) / throughput(max(seconds_at), limit)
    tail_s = max(0.0, sum(seconds_at.values()) - full_s)
    return [scale * work(limit) / throughput(load, limit) + tail_s for load in loads]
