"""A model's limits for the whole job, divided among the actors that call it.

The `Allocator` decides, and each actor's `RateLimiter` obeys. A caller leases permits, which it
reuses without asking, and credit, which it spends. So the limiter is not on the path of a call.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping

from msgspec import Struct

# A limit for a minute is spread over slightly longer, which leaves room for the bursts below.
PACED_MINUTE_S = 62.0
BURST_S = 1.0

ADAPT_INTERVAL_S = 0.5
# A few 429s in a hundred calls are noise. More mean that we send too much.
TOLERATED_SHARE_THROTTLED = 0.05
DEEPEST_CUT = 0.5
GROWTH = 1.1
# A caller that has been silent for this long went with its node, and its permits go to the others.
LEASE_TTL_S = 30.0
# The shares are worked out this often in a round of reports, so a report's cost does not grow.
SHARINGS_PER_ROUND = 8


class Limits(Struct, frozen=True):
    """A model's rate limits. `per_minute` may have the keys `requests` and `tokens`."""

    concurrency: int
    per_minute: dict[str, int] = {}


class Report(Struct, frozen=True):
    """A caller's state, and what happened since its last report.

    `holding` is the most calls that it may have open until it hears back. A negative
    `credit_wanted` is credit given back. `num_callers` is as in its last lease.
    """

    holding: int
    wanted: int
    credit_wanted: dict[str, float] = {}
    num_answered: int = 0
    num_throttled: int = 0
    pause_s: float = 0.0
    num_callers: int = 1


class Lease(Struct, frozen=True):
    """The permits and credit granted to a caller. `num_answered` is over the whole job so far."""

    permits: int
    credit: dict[str, float] = {}
    pause_s: float = 0.0
    num_answered: int = 0
    num_callers: int = 1


class Allocator:
    """Divides one model's limits among its callers, so that together they never exceed them.

    `num_callers` are those that the job begins with. Others may come and go.
    """

    def __init__(self, limits: Limits, num_callers: int, now: float) -> None:
        self._num_callers = num_callers
        self._concurrency = AdaptiveLimit(limits.concurrency, now)
        self._buckets = {unit: _Bucket(count, now) for unit, count in limits.per_minute.items()}
        self._held: dict[int, int] = {}
        self._wanted: dict[int, int] = {}
        self._total_held = self._total_wanted = 0
        # With the caller that has been silent the longest first.
        self._heard_at: OrderedDict[int, float] = OrderedDict()
        self._shares: dict[int, int] = {}
        self._reports_until_sharing = 0
        self._started_at = self._paused_until = now
        self._num_answered = 0

    def lease(self, caller: int, report: Report, now: float) -> Lease:
        self._note(caller, report.holding, report.wanted)
        self._heard_at[caller] = now
        self._heard_at.move_to_end(caller)
        self._forget_silent_callers(now)
        self._concurrency.observe(report, self._total_wanted, now)
        self._paused_until = max(self._paused_until, now + report.pause_s)
        self._num_answered += report.num_answered
        credit = {
            unit: self._buckets[unit].take(amount, now)
            for unit, amount in report.credit_wanted.items()
        }
        # After a restart, permits may be out with callers that have not reported, so none is added.
        is_new = now - self._started_at < LEASE_TTL_S
        self._num_callers = max(self._num_callers, report.num_callers) if is_new else 0
        has_all = len(self._held) >= self._num_callers
        permits = self._permits(caller, self._concurrency.limit if has_all else report.holding)
        num_callers = max(self._num_callers, len(self._held))
        return Lease(permits, credit, self._paused_until - now, self._num_answered, num_callers)

    def _note(self, caller: int, held: int, wanted: int) -> None:
        self._total_held += held - self._held.get(caller, 0)
        self._total_wanted += wanted - self._wanted.get(caller, 0)
        self._held[caller], self._wanted[caller] = held, wanted

    def _forget_silent_callers(self, now: float) -> None:
        while now - self._heard_at[caller := next(iter(self._heard_at))] > LEASE_TTL_S:
            self._note(caller, 0, 0)
            del self._held[caller], self._wanted[caller], self._heard_at[caller]

    def _permits(self, caller: int, most: int) -> int:
        limit, held = self._concurrency.limit, self._held[caller]
        self._reports_until_sharing -= 1
        if self._reports_until_sharing <= 0 or caller not in self._shares:
            self._shares = fair_shares(limit, self._wanted)
            self._reports_until_sharing = len(self._wanted) // SHARINGS_PER_ROUND
        permits = max(0, min(limit - (self._total_held - held), self._shares[caller], most))
        self._note(caller, max(held, permits), self._wanted[caller])
        return permits


class AdaptiveLimit:
    """A concurrency limit that shrinks by the share of calls throttled, and then grows back."""

    def __init__(self, ceiling: int, now: float) -> None:
        self.limit = self._ceiling = ceiling
        self._since = now
        self._num_answered = self._num_throttled = 0

    def observe(self, report: Report, total_wanted: int, now: float) -> None:
        self._num_answered += report.num_answered
        self._num_throttled += report.num_throttled
        total = self._num_answered + self._num_throttled
        if not total or now - self._since < ADAPT_INTERVAL_S:
            return
        share = self._num_throttled / total
        if share > TOLERATED_SHARE_THROTTLED:
            in_use = min(self.limit, max(total_wanted, 1))
            self.limit = max(1, math.floor(in_use * max(DEEPEST_CUT, 1 - share)))
        else:
            self.limit = min(self._ceiling, math.ceil(self.limit * GROWTH))
        self._since, self._num_answered, self._num_throttled = now, 0, 0


class _Bucket:
    """A token bucket. It starts empty, so restarting the limiter or the job gives nothing extra."""

    def __init__(self, per_minute: int, now: float) -> None:
        self._per_s = per_minute / PACED_MINUTE_S
        self._level = 0.0
        self._filled_at = now

    def take(self, amount: float, now: float) -> float:
        added = (now - self._filled_at) * self._per_s - min(amount, 0)
        level = min(self._per_s * BURST_S, self._level + added)
        taken = max(0.0, min(amount, level))
        self._level, self._filled_at = level - taken, now
        return taken


def fair_shares(limit: int, wanted: Mapping[int, int]) -> dict[int, int]:
    """Each caller's demand and an equal part of what is spare; if short, one each and pro rata."""
    total = sum(wanted.values())
    if total <= limit:
        spare = (limit - total) // len(wanted)
        return {caller: demand + spare for caller, demand in wanted.items()}
    shares = dict.fromkeys(wanted, 0)
    asking = sorted((caller for caller in wanted if wanted[caller]), key=wanted.__getitem__)[:limit]
    left, unmet = limit - len(asking), sum(wanted[caller] - 1 for caller in asking)
    for caller in asking:
        extra = left * (wanted[caller] - 1) // unmet if unmet else 0
        shares[caller] = 1 + extra
        left, unmet = left - extra, unmet - (wanted[caller] - 1)
    return shares
