"""`ServeBackend` against real Ray Serve."""

import asyncio
import os
import pickle
import signal
from collections import Counter
from contextlib import contextmanager

import pytest
from ray import serve

from benchmarks.scripted_replica import ScriptedReplica
from duologue.config.models import VllmModel
from duologue.core.model import ChatRequest, Sampling, Schema
from duologue.errors import ModelError
from duologue.serving.backend import TransientError
from duologue.serving.hosting import take_down
from duologue.serving.routing import Pinned
from duologue.serving.serve_backend import ServeBackend
from duologue.serving.sharing import start_serve
from duologue.serving.vllm import llm_settings

MAX_ONGOING = 50


class Probed(ScriptedReplica):
    def __init__(self):
        super().__init__(0, 0)
        self.counts, self.released = Counter(), asyncio.Event()

    async def exchange(self, *arguments):
        self.counts["exchanges"] += 1
        return await super().exchange(*arguments)

    async def count(self, name):
        return self.counts[name]

    async def pid(self, _):
        return os.getpid()

    async def wait(self, _):
        self.counts["waiting"] += 1
        try:
            await self.released.wait()
        finally:
            self.counts["waiting"] -= 1
        return os.getpid()

    async def release(self, _):
        self.released.set()
        self.released.clear()

    async def sleep(self, seconds):
        self.counts["sleeping"] += 1
        at_once = self.counts["sleeping"]
        await asyncio.sleep(seconds)
        self.counts["sleeping"] -= 1
        return at_once

    async def fail(self, is_expected):
        return ModelError("refusal", "no") if is_expected else 1 / 0


@contextmanager
def deployed(name, **keys):
    config = VllmModel(backend="vllm", model="m", max_ongoing_requests=MAX_ONGOING, **keys)
    options = llm_settings(config)["deployment_config"] | {"health_check_period_s": 0.5}
    if config.autoscaling:
        quickly = {"upscale_delay_s": 0, "look_back_period_s": 1, "metrics_interval_s": 0.5}
        options["autoscaling_config"] |= quickly
    start_serve()
    serve.run(serve.deployment(**options)(Probed).bind(), name=name, route_prefix=None)
    try:
        yield name
    finally:
        take_down({name})


@pytest.fixture(scope="module")
def pair(ray_cluster):
    with deployed("pair", replicas=2) as name:
        yield name


@pytest.fixture
async def backend(pair):
    yield (backend := ServeBackend(pair))
    await backend.close()


async def until(condition):
    while not await condition():
        await asyncio.sleep(0.02)


async def start_waiting(backend, affinity):
    task = asyncio.create_task(backend.call("wait", None, affinity))
    await until(lambda: backend.call("count", "waiting", affinity))
    return task


async def pids_of(backend, count):
    return set(await asyncio.gather(*(backend.call("pid", None, None) for _ in range(count))))


@pytest.mark.xdist_group("pair")
class TestTwoReplicas:
    async def test_an_episode_stays_on_one_replica_and_episodes_spread(self, backend):
        async def replicas_of(episode):
            request = ChatRequest("word", Schema("s", "{}"), "", Sampling(1, 1, 1), 0, episode)
            return {(await backend.complete(request)).served_model for _ in range(5)}

        used = await asyncio.gather(*(replicas_of(f"e{index}") for index in range(30)))
        assert {len(replicas) for replicas in used} == {1}
        assert list(Counter(replica for (replica,) in used).values()) == [15, 15]
        stats = backend.engine_stats(timeout_s=60).values()
        assert [(one.num_running, one.prompt_tokens) for one in stats] == [(0, 75)] * 2

    async def test_calls_travel_together_and_a_slow_one_holds_up_no_other(self, backend):
        home = Pinned("home")
        before = await backend.call("count", "exchanges", home)
        slow = asyncio.create_task(backend.call("wait", None, home))
        (pid,) = set(await asyncio.gather(*(backend.call("pid", None, home) for _ in range(500))))
        assert await backend.call("count", "exchanges", home) - before < 25
        assert not slow.done()
        await backend.call("release", None, home)
        assert await slow == pid
        assert await pickle.loads(pickle.dumps(backend)).call("pid", None, home) == pid

    async def test_a_replica_runs_no_more_than_max_ongoing_requests(self, backend):
        calls = (backend.call("sleep", 0.01, Pinned("home")) for _ in range(3 * MAX_ONGOING))
        assert max(await asyncio.gather(*calls)) == MAX_ONGOING

    async def test_a_cancelled_call_is_cancelled_on_the_replica(self, backend):
        (await start_waiting(backend, "e")).cancel()
        while await backend.call("count", "waiting", "e"):
            await asyncio.sleep(0.02)

    async def test_an_error_reaches_its_own_call_only(self, backend):
        calls = [backend.call(*call, "e") for call in [("fail", True), ("fail", False), ("pid", 0)]]
        expected, bug, pid = await asyncio.gather(*calls, return_exceptions=True)
        assert (type(expected), expected.reason, type(pid)) == (ModelError, "refusal", int)
        assert (type(bug), bug.reason) == (TransientError, "replica_error")
        assert "ZeroDivisionError" in bug.detail

    async def test_an_application_that_is_not_there_is_an_error(self, pair):
        backend = ServeBackend("missing")
        with pytest.raises(TransientError, match="There is no application missing"):
            await backend.call("pid", None, None)
        assert backend.engine_stats() == {}
        await backend.close()

    async def test_a_killed_replica_costs_only_its_open_calls(self, backend):
        doomed, spared = await start_waiting(backend, "a"), await start_waiting(backend, "b")
        killed, survivor = [await backend.call("pid", None, key) for key in "ab"]
        os.kill(killed, signal.SIGKILL)
        with pytest.raises(TransientError, match="replica_error"):
            await doomed
        assert await backend.call("pid", None, "a") != killed
        await backend.call("release", None, "b")
        assert await spared == survivor


@pytest.mark.slow
async def test_the_autoscaler_counts_calls_and_replicas_that_come_later_get_work(ray_cluster):
    autoscaling = {"min_replicas": 1, "max_replicas": 2, "target_ongoing_requests": 10}
    with deployed("growing", autoscaling=autoscaling) as name:
        backend = ServeBackend(name)
        # They travel in one exchange, which is all that Serve itself would count.
        waiting = [asyncio.create_task(backend.call("wait", None, "e")) for _ in range(30)]
        first = await backend.call("pid", None, "e")
        while (added := await backend.call("pid", None, None)) == first:
            await asyncio.sleep(0.1)
        doomed = await start_waiting(backend, "f")
        os.kill(added, signal.SIGKILL)
        with pytest.raises(TransientError):
            await doomed
        while await backend.call("pid", None, None) == first:
            await asyncio.sleep(0.1)
        await backend.call("release", None, "e")
        assert set(await asyncio.gather(*waiting)) == {first}
        await backend.close()


@pytest.mark.slow
async def test_callers_divide_many_replicas_among_them(ray_cluster):
    with deployed("many", replicas=6) as name:
        backends = [ServeBackend(name) for _ in range(3)]
        used = await asyncio.gather(*(pids_of(backend, 40) for backend in backends))
        assert [len(pids) for pids in used] == [2] * 3
        assert len(set().union(*used)) == 6
        for backend in backends:
            await backend.close()
