import asyncio
import time

from duologue.serving.timeouts import Timeouts

LIMIT_S = 0.05


async def waited_s(timeouts, *, after_s=0.0, work_s=60.0):
    """How long it took to time out, or `None` if the work ended first."""
    await asyncio.sleep(after_s)
    began = time.monotonic()
    try:
        async with asyncio.timeout(None) as timeout:
            timeouts.add(timeout)
            try:
                await asyncio.sleep(work_s)
            finally:
                timeouts.discard(timeout)
    except TimeoutError:
        return time.monotonic() - began
    return None


async def test_each_timeout_gets_its_whole_length_whatever_became_of_earlier_ones():
    timeouts = Timeouts(LIMIT_S)
    ended, *expired = await asyncio.gather(
        waited_s(timeouts, work_s=0),
        *(waited_s(timeouts, after_s=LIMIT_S * share) for share in (0.3, 0.3, 0.9, 3)),
    )
    assert ended is None
    assert all(one and one >= LIMIT_S for one in expired)


def test_a_timer_that_ended_with_its_loop_is_set_again():
    timeouts = Timeouts(LIMIT_S)
    assert asyncio.run(waited_s(timeouts, work_s=0)) is None
    assert asyncio.run(waited_s(timeouts, work_s=5))
