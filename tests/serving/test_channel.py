import asyncio
import os
import signal

import pytest
import ray

from duologue.errors import RunError
from duologue.serving.channel import ActorLost, Channel, ChannelServer


class Echo(ChannelServer):
    def __init__(self):
        super().__init__(self.handle)
        self.num_exchanges = 0
        self.released = asyncio.Event()

    async def exchange(self, *args):
        self.num_exchanges += 1
        return await super().exchange(*args)

    async def handle(self, payload):
        match payload:
            case "wait":
                await self.released.wait()
            case "open":
                return sum(len(peer.tasks) for peer in self._peers.values())
            case "release":
                self.released.set()
                self.released = asyncio.Event()
            case "exchanges":
                return self.num_exchanges
            case "pid":
                return os.getpid()
            case "expected":
                raise RunError("expected")
            case "bug":
                return 1 / 0
        return payload


@pytest.fixture(scope="module")
def actor(ray_cluster):
    handle = ray.remote(Echo).options(num_cpus=0, max_restarts=-1).remote()
    yield handle
    ray.kill(handle)


async def test_calls_travel_together_and_a_slow_one_delays_no_other(actor):
    channel = Channel(actor, "test")
    slow = asyncio.create_task(channel.call("wait"))
    before = await channel.call("exchanges")
    assert await asyncio.gather(*map(channel.call, range(1000))) == list(range(1000))
    assert await channel.call("exchanges") - before < 20
    assert not slow.done()
    await channel.call("release")
    assert await slow == "wait"


async def test_an_error_reaches_its_own_caller_only(actor):
    calls = map(Channel(actor, "test").call, ["expected", "bug", "fine"])
    expected, bug, fine = await asyncio.gather(*calls, return_exceptions=True)
    assert (type(expected), fine) == (RunError, "fine")
    assert "ZeroDivisionError" in str(bug)


async def test_a_death_fails_open_calls_and_later_ones_reach_the_new_actor(actor):
    busy, idle = Channel(actor, "busy"), Channel(actor, "idle")
    pid = await idle.call("pid")
    os.kill(pid, signal.SIGKILL)

    async def until_answered(channel):
        for _ in range(100):
            try:
                return await channel.call("pid")
            except ActorLost:
                continue
        raise AssertionError("the actor never came back")

    pid = await until_answered(busy)
    with pytest.raises(ActorLost):
        await idle.call("pid")
    waiting = asyncio.create_task(busy.call("wait"))
    assert await busy.call("pid") == pid
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ActorLost):
        await waiting
    assert await until_answered(busy) != pid


async def test_an_owner_that_comes_back_has_its_old_calls_cancelled(actor):
    old = Channel(actor, "runner")
    waiting = [asyncio.create_task(old.call("wait")) for _ in range(5)]
    await asyncio.sleep(0)
    assert await old.call("open") == 6
    assert await Channel(actor, "runner").call("open") == 1
    for task in waiting:
        task.cancel()


async def test_a_cancelled_call_is_cancelled_in_the_actor(actor):
    channel = Channel(actor, "impatient")
    waiting = [asyncio.create_task(channel.call("wait")) for _ in range(3)]
    await asyncio.sleep(0)
    before = await channel.call("open")
    waiting[0].cancel()
    await channel.call("a round trip, which carries the cancellation")
    assert await channel.call("open") == before - 1
    await channel.call("release")
    assert await asyncio.gather(*waiting[1:]) == ["wait", "wait"]


async def test_a_client_that_stops_polling_loses_its_calls_and_an_idle_one_stays():
    server = ChannelServer(asyncio.sleep)
    dead, idle = [await server.connect(name) for name in ("dead", "idle")]
    await server.exchange(dead, [(0, 0), (1, 60)], [], 0)
    server.drop_dead_clients(60)
    assert server.num_open_elsewhere(None) == 1
    server.drop_dead_clients(0)
    assert server.num_open_elsewhere(None) == 0
    assert await server.exchange(dead, [], [], 0) is None
    assert await server.exchange(idle, [(0, 0)], [], 0) == [(0, True, None)]
