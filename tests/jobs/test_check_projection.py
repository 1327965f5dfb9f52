"""The pilot's projection of time, against simulated servers whose true time is known."""

import random
from typing import NamedTuple

import polars as pl
import pytest

from duologue.config.loading import load
from duologue.jobs.check.projection import Projection
from duologue.jobs.check.sampling import pilot_size
from duologue.jobs.check.timing import TimedAdmission, Timings
from duologue.jobs.check.units import project_units
from duologue.jobs.running.admission import Admission
from duologue.jobs.running.cell import Placed
from tests.helpers.support import endpoint_config

# How many tokens a second each unit in flight gets, by their number.
SERVERS = {
    "room to spare": lambda load: 50,
    "saturated": lambda load: 50 * min(1, 16 / load),
    "batching GPU": lambda load: 50 / (1 + load / 64),
}


class Unit(NamedTuple):
    id: str
    tokens: int
    kind: str = "play"
    models: tuple = ("agent",)


def units(count, seed):
    rng = random.Random(seed)
    return [Placed(0, Unit(f"{seed}-{n}", rng.randint(100, 1000))) for n in range(count)]


class Simulation:
    now = 0.0

    def run(self, admission, speed):
        left = {}
        while admission.num_running or admission.has_waiting:
            while started := admission.start_range():
                left |= {placed: placed.unit.tokens for placed in started}
            first = min(left, key=left.get)
            self.now += (done := left[first]) / speed(len(left))
            left = {one: tokens - done for one, tokens in left.items() if one != first}
            admission.finish(first)
        return self.now


def project(speed, size, num_units, concurrency, seats=10**6, **model):
    keys = endpoint_config("http://127.0.0.1:9/v1", "unused", concurrency=concurrency)
    keys["models"]["agent"] |= {"max_concurrency": 10**6} | model
    pilot, timings, simulation = units(size, "pilot"), Timings(), Simulation()
    clock = lambda: simulation.now  # noqa: E731
    simulation.run(
        TimedAdmission([iter(pilot)], concurrency, {"agent": seats}, timings, clock), speed
    )
    seconds = {id: s for _, id, _, s in timings.warm_up.units + timings.loaded.units}
    calls = pl.DataFrame(
        {"unit_id": one.id, "model": "agent", "latency_s": seconds[one.id]}
        | {"prompt_tokens": 0, "cached_tokens": 0, "completion_tokens": one.tokens}
        for _, one in pilot
    )
    result = Projection("episodes", load(keys), [{"calls": calls}])
    project_units(result, {"play": num_units}, timings, overhead_s=0)
    return result


def true_seconds(speed, num_units, concurrency, seats=10**6):
    admission = Admission([iter(units(num_units, "job"))], concurrency, {"agent": seats})
    return Simulation().run(admission, speed)


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("size", [101, 200])
def test_a_pilot_at_the_jobs_load_projects_its_time(server, size):
    result = project(SERVERS[server], size, 2000, concurrency=100)
    assert result.wall.likely == pytest.approx(true_seconds(SERVERS[server], 2000, 100), rel=0.12)
    assert result.wall.most < 1.2 * result.wall.least
    assert "as the job will" in result.notes[0]


@pytest.mark.parametrize("server", SERVERS)
def test_a_smaller_pilot_gives_a_range_that_holds_the_true_time(server):
    result = project(SERVERS[server], 60, 600, concurrency=300)
    true = true_seconds(SERVERS[server], 600, 300)
    assert 0.9 * result.wall.least < true < 1.1 * result.wall.most
    assert result.wall.likely == pytest.approx(true, rel=0.4)
    assert "use --pilot 301" in result.notes[0]


def test_the_job_has_no_more_in_flight_than_its_models_seats():
    speed = SERVERS["room to spare"]
    result = project(speed, 100, 1000, concurrency=1000, seats=20)
    assert result.wall.likely == pytest.approx(true_seconds(speed, 1000, 1000, 20), rel=0.12)


def test_a_limit_for_a_minute_bounds_the_time():
    result = project(SERVERS["room to spare"], 10, 1000, concurrency=1000, requests_per_minute=10)
    assert result.wall.least == pytest.approx(100 * 62)


@pytest.mark.parametrize(
    ("num_units", "concurrency", "size"),
    [(2, 1000, 2), (20, 1000, 4), (4500, 1000, 450), (10**6, 1000, 2000)],
)
def test_a_pilot_is_a_tenth_of_the_job_or_two_rounds_of_it(num_units, concurrency, size):
    assert pilot_size(num_units, concurrency) == size
