import random
from collections import Counter, deque
from heapq import heappop, heappush
from itertools import chain, product
from typing import NamedTuple

import pytest

from duologue.config.loading import load_config
from duologue.core.units import Totals
from duologue.core.usage import Usage
from duologue.jobs.running import admission as module
from duologue.jobs.running.admission import Admission, SpillingQueue
from duologue.jobs.running.budget import Budget

ROOMY = dict.fromkeys(["a", "b", "slow", "judge"], 10_000)


class Job(NamedTuple):
    models: tuple
    number: int = 0


def stream(*models, count=1000):
    return (Job(models, number) for number in range(count))


def fill(admission):
    return list(chain.from_iterable(iter(admission.start_range, [])))


def test_a_stuck_model_keeps_only_its_share_however_many_queues_need_it():
    queues = [("slow", "slow"), ("a", "slow"), ("b", "slow"), ("a", "a"), ("b", "b")]
    admission = Admission([stream(*queue, count=100) for queue in queues], 30, ROOMY)
    running, finished = fill(admission), Counter()
    while healthy := [job for job in running if "slow" not in job.models]:
        running.remove(healthy[0])
        admission.finish(healthy[0])
        finished[healthy[0].models] += 1
        running += fill(admission)
        assert admission.num_running == len(running) == 30
    assert finished == {("a", "a"): 100, ("b", "b"): 100}


def test_follow_ups_go_first_and_streams_are_read_lazily():
    plays = stream("a", "a")
    admission = Admission([plays], 2, ROOMY)
    first, _ = fill(admission)
    admission.finish(first)
    admission.add_follow_ups([Job(("a",))])
    assert fill(admission) == [Job(("a",))]
    assert next(plays).number == 3


@pytest.mark.parametrize(
    ("models", "max_seats", "started"), [("aa", 10, 5), ("ab", 10, 10), ("aa", 1, 1)]
)
def test_a_model_takes_no_more_seats_than_it_has(models, max_seats, started):
    assert len(fill(Admission([stream(*models)], 100, ROOMY | {"a": max_seats}))) == started


def test_a_long_queue_keeps_its_order_and_little_in_memory():
    queue, popped, jobs = SpillingQueue(3), [], list(stream("judge", count=40))
    for wave in (jobs[:25], jobs[25:]):
        for job in wave:
            queue.push(job)
            assert len(queue._memory) <= 3
            if job.number % 4 == 3:
                popped.append(queue.pop())
        while queue:
            popped.append(queue.pop())
    assert popped == jobs


def test_a_budget_prices_cached_tokens_and_learns_what_a_unit_costs():
    price = {"prompt": 10, "cached": 1, "completion": 100}
    config = load_config({"models": {"m": {"model": "x", "price": price}}, "budget": {"money": 20}})
    budget = Budget(config, {"play": 20}, ["m"])
    assert 19 < budget.num_covered < 21
    budget.finish(Totals("play", 99, 0, {"m": Usage(99, 99_000)}))
    assert budget.num_covered > 900
    budget.spend({"m": Usage(1, 2_000_000, 1_000_000, 80_000)})
    assert budget.exhaustion() is None
    budget.spend({"m": Usage(1, 0, 0, 10_000)})
    assert "20 of 20" in budget.exhaustion()


def test_a_stuck_model_does_not_starve_another_with_the_same_partner():
    admission = Admission([stream("a", "slow"), stream("a", "b")], 100, ROOMY)
    healthy, num_finished = [job for job in fill(admission) if "b" in job.models], 0
    while healthy:
        admission.finish(healthy.pop())
        num_finished += 1
        healthy += [job for job in fill(admission) if "b" in job.models]
    assert num_finished == 1000


def test_a_low_budget_still_lets_each_lane_try_one_unit():
    admission = Admission([stream("slow"), stream("a")], 100, ROOMY)
    started = iter(lambda: admission.start_range(0), [])
    assert [job.models for (job,) in started] == [("slow",), ("a",)]


def test_ranges_grow_with_the_units_in_flight_and_stay_within_every_limit():
    admission = Admission([stream("a", "a", count=10_000)], 5000, {"a": 9001})
    sizes = [len(one) for one in iter(admission.start_range, [])]
    assert (sizes[0], max(sizes), sum(sizes)) == (1, module.MAX_RANGE_UNITS, 4500)
    admission.finish(*[Job(("a", "a"))] * 100)
    assert len(admission.start_range(7)) == 7
    assert len(fill(Admission([stream("a", count=10_000)], 4321, ROOMY))) == 4321


@pytest.mark.parametrize("concurrency", [20, 50, 400])
def test_a_half_finished_sweep_is_balanced_though_one_model_is_slower(concurrency):
    latency = {"a": 1, "b": 1, "slow": 2}
    cells = list(product(latency, latency))
    admission = Admission([stream(*cell, count=4000) for cell in cells], concurrency, ROOMY)
    rng, now, running, finished = random.Random(0), 0, [], Counter()
    while finished.total() < 2 * concurrency + 900:
        for job in fill(admission):
            heappush(
                running, (now + rng.uniform(0.8, 1.2) * sum(map(latency.get, job.models)), job)
            )
        now, job = heappop(running)
        admission.finish(job)
        finished[job.models] += 1
    started = finished + Counter(job.models for _, job in running)
    assert max(started.values()) <= 1.25 * min(started.values())


def test_units_wait_for_a_model_that_is_not_up():
    admission = Admission([stream("a", count=1), stream("b", count=1)], 10, {"a": 5})
    (first,) = fill(admission)
    admission.finish(first)
    admission.add_follow_ups([Job(("judge",))])
    assert not admission.has_waiting
    assert admission.waiting() == [Job(("b",)), Job(("judge",))]
    admission.use_models(ROOMY)
    assert len(fill(admission)) == 2


def test_work_on_endpoints_does_not_keep_the_next_wave_waiting():
    queues = [stream("a", count=1), stream("endpoint"), stream("b")]
    admission = Admission(queues, 2, {"a": 9, "endpoint": 9})
    admission.use_models(admission.max_seats, ["a", "b"])
    on_gpu, on_endpoint = fill(admission)
    admission.finish(on_gpu)
    assert fill(admission) == []
    admission.finish(on_endpoint)
    admission.use_models({"b": 9, "endpoint": 9}, ["a", "b"])
    assert Job(("b",)) in fill(admission)


@pytest.mark.parametrize("seed", range(5))
def test_among_hundreds_of_queues_no_free_seat_is_left_idle_and_every_unit_starts_once(seed):
    rng, models = random.Random(seed), [f"m{n}" for n in range(12)]
    seats = {model: rng.randint(2, 12) for model in models} | {"judge": 5}
    pairs = list(product(models, models))
    admission = Admission([stream(*pair, count=4) for pair in pairs], 45, seats)
    running, started = [], Counter()
    while running := running + fill(admission):
        taken = Counter(model for job in running for model in job.models)
        assert all(taken[model] <= seats[model] for model in taken)
        for job in admission.waiting() if len(running) < 45 else ():
            assert any(taken[one] + n > seats[one] for one, n in Counter(job.models).items())
        rng.shuffle(running)
        for job in [running.pop() for _ in range(min(3, len(running)))]:
            started[job.models] += 1
            admission.finish(job)
            admission.add_follow_ups([Job(("judge",))] * (len(job.models) - 1))
    assert started == dict.fromkeys(pairs, 4) | {("judge",): 4 * len(pairs)}


def test_a_large_sweep_advances_evenly_and_a_stuck_model_stops_no_other():
    models = ["slow", *(f"m{n}" for n in range(9))]
    pairs = list(product(models, models))
    admission = Admission([stream(*pair) for pair in pairs], 400, dict.fromkeys(models, 1000))
    healthy, finished = deque(), Counter()
    for _ in range(8100):
        healthy += [job for job in fill(admission) if "slow" not in job.models]
        admission.finish(job := healthy.popleft())
        finished[job.models] += 1
    assert len(finished) == 81
    assert max(finished.values()) <= 1.15 * min(finished.values())


def test_a_stream_whose_units_need_different_models_is_followed_to_its_end():
    jobs = [Job(("a",)), Job(("b",)), Job(("a",), 1)]
    assert fill(Admission([iter(jobs)], 10, ROOMY)) == jobs
