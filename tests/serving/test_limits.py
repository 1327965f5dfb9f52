import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duologue.serving.limits import (
    LEASE_TTL_S,
    AdaptiveLimit,
    Allocator,
    Lease,
    Limits,
    Report,
    fair_shares,
)
from duologue.serving.rate_limiter import RateLimiter


@given(st.integers(1, 300), st.lists(st.integers(0, 400), min_size=1, max_size=8))
def test_shares_use_the_limit_and_starve_nobody(limit, demands):
    wanted = dict(enumerate(demands))
    shares = fair_shares(limit, wanted)
    assert sum(shares.values()) <= limit
    assert sum(min(shares[rate_limiter], wanted[rate_limiter]) for rate_limiter in wanted) == min(
        limit, sum(demands)
    )
    if limit >= len(demands):
        assert all(shares[rate_limiter] for rate_limiter in wanted if wanted[rate_limiter])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.booleans()), max_size=60))
def test_gates_never_hold_more_than_the_limit_even_across_a_restart(reports):
    allocator, permits, busy = Allocator(Limits(10), 3, 0), [0, 0, 0], [0, 0, 0]
    for rate_limiter, wanted, restart in reports:
        allocator = Allocator(Limits(10), 3, 0) if restart and wanted < 3 else allocator
        busy[rate_limiter] = min(wanted, max(busy[rate_limiter], permits[rate_limiter]))
        report = Report(max(permits[rate_limiter], busy[rate_limiter]), wanted)
        permits[rate_limiter] = allocator.lease(rate_limiter, report, 0).permits
        assert sum(map(max, permits, busy)) <= 10


async def test_a_gate_admits_in_order_and_survives_cancellation():
    rate_limiter, entered, release = RateLimiter(Limits(2)), [], asyncio.Event()

    async def call(number):
        await rate_limiter.enter(1)
        entered.append(number)
        await release.wait()
        rate_limiter.leave(0)

    tasks = [asyncio.create_task(call(number)) for number in range(5)]
    await asyncio.sleep(0)
    tasks[0].cancel()
    rate_limiter.accept(Lease(2))
    tasks[1].cancel()
    await asyncio.sleep(0.01)
    assert entered == [2, 3]
    release.set()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert (entered, rate_limiter.report()) == ([2, 3, 4], Report(2, 0))


async def simulate(limits, seconds, used_tokens, reserved_tokens):
    """Three callers with endless work, on a simulated clock. Gives each call's start and caller."""
    now, starts, rng = [0.0], [], random.Random(0)
    allocator = Allocator(limits, 3, 0)
    rate_limiters = [RateLimiter(limits, 3, clock=lambda: now[0]) for _ in range(3)]

    async def keep_calling(index):
        while True:
            await rate_limiters[index].enter(reserved_tokens)
            starts.append((now[0], index))
            await asyncio.sleep(0)
            rate_limiters[index].leave(reserved_tokens - used_tokens)

    callers = [asyncio.create_task(keep_calling(n % 3)) for n in range(60)]
    while now[0] < seconds:
        now[0] += 0.2 / 3
        index = rng.randrange(3)
        rate_limiters[index].accept(allocator.lease(index, rate_limiters[index].report(), now[0]))
        for _ in range(4):
            await asyncio.sleep(0)
    for caller in callers:
        caller.cancel()
    return starts


@pytest.mark.parametrize(
    ("per_minute", "calls_allowed"),
    [
        ({"requests": 600}, 600),
        ({"requests": 120, "tokens": 10_000_000}, 120),
        ({"tokens": 500_000}, 500),
        ({"requests": 6000, "tokens": 200_000}, 200),
    ],
)
async def test_limits_for_a_minute_hold_over_all_gates_and_are_nearly_reached(
    per_minute, calls_allowed
):
    starts = await simulate(Limits(64, per_minute), 180, used_tokens=1000, reserved_tokens=2500)
    times = [time for time, _ in starts]
    busiest_minute = max(sum(t <= other < t + 60 for other in times) for t in times[::5])
    assert 0.93 * calls_allowed <= busiest_minute <= calls_allowed
    assert (
        min(sum(rate_limiter == index for _, rate_limiter in starts) for index in range(3))
        > len(starts) / 4
    )


async def test_a_call_larger_than_a_minutes_tokens_still_goes_through():
    assert await simulate(Limits(8, {"tokens": 1000}), 400, used_tokens=1500, reserved_tokens=1500)


async def test_retry_after_pauses_every_gate():
    now = [0.0]
    allocator = Allocator(Limits(8), 2, 0)
    told, other = (RateLimiter(Limits(8), clock=lambda: now[0]) for _ in range(2))
    told.pause(5)
    allocator.lease(0, told.report(), 0)
    waiting = asyncio.create_task(other.enter(1))
    for now[0], is_through in ((0.1, False), (4.9, False), (5.1, True)):
        other.accept(allocator.lease(1, other.report(), now[0]))
        await asyncio.sleep(0)
        assert waiting.done() == is_through


def test_the_limit_shrinks_under_429s_ignores_a_few_and_grows_back():
    limit, clock = AdaptiveLimit(200, 0), iter(range(1, 100))

    def after(times, num_answered, num_throttled):
        for _ in range(times):
            limit.observe(Report(0, 0, {}, num_answered, num_throttled), 1000, next(clock))
        return limit.limit

    assert after(5, 98, 2) == 200
    assert after(1, 80, 20) == 160
    assert after(2, 0, 50) == 40
    assert after(5, 0, 0) == 40
    assert after(10, 0, 50) == 1
    assert 1 < after(5, 10, 0) < 20
    assert after(45, 10, 0) == 200


def test_a_new_caller_gets_its_share_and_a_lost_ones_permits_go_to_the_others():
    allocator, permits = Allocator(Limits(10), 1, 0), {}

    def rounds(callers, now):
        for caller in callers * 3:
            lease = allocator.lease(caller, Report(permits.get(caller, 0), 100), now)
            permits[caller] = lease.permits
        return [permits[caller] for caller in callers]

    assert rounds([0], 0) == [10]
    assert rounds([1, 0], 1) == [5, 5]
    assert rounds([1], LEASE_TTL_S) == [5]
    assert rounds([1], LEASE_TTL_S + 2) == [10]


def test_a_restarted_limiter_waits_for_the_callers_that_had_joined():
    allocator = Allocator(Limits(10), 1, 0)
    assert allocator.lease(0, Report(3, 100, num_callers=2), 0).permits == 3
    assert allocator.lease(1, Report(5, 100, num_callers=2), 0).permits == 5


def test_a_large_pool_stays_within_the_limit_and_uses_it():
    rng, allocator, permits = random.Random(0), Allocator(Limits(1000), 128, 0), [0] * 128
    for step in range(128 * 12):
        wanted = rng.randrange(30) if step < 128 * 6 else 20
        caller = step % 128
        permits[caller] = allocator.lease(caller, Report(permits[caller], wanted), 0).permits
        assert sum(permits) <= 1000
    assert sum(permits) == 1000
