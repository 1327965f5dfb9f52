import asyncio

import pytest

from duologue.serving.batching import Batcher


async def test_requests_that_arrive_during_a_batch_make_up_the_next():
    batches, release = [], asyncio.Event()

    async def double(numbers):
        batches.append(numbers)
        await release.wait()
        return [2 * number for number in numbers]

    batcher, calls = Batcher(double, max_size=3, wait_s=0), []
    for number in range(6):
        calls.append(asyncio.create_task(batcher(number)))
        await asyncio.sleep(0.01)
    calls.pop(2).cancel()
    release.set()
    assert await asyncio.gather(*calls) == [0, 2, 6, 8, 10]
    assert batches == [[0], [1, 3, 4], [5]]


async def test_a_failed_batch_fails_only_its_own_requests():
    async def invert(numbers):
        return [1 / number for number in numbers]

    batcher = Batcher(invert, max_size=2, wait_s=0)
    with pytest.raises(ZeroDivisionError):
        await batcher(0)
    assert await batcher(2) == 0.5
