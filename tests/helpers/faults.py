"""A job of some length, what it gives when nothing goes wrong, and ways to make things go wrong."""

import itertools
import time

import polars as pl
import psutil
import ray

from tests.helpers.support import endpoint_config

NUM_EPISODES, NUM_TURNS = 24, 8
NUM_CALLS = NUM_EPISODES * (NUM_TURNS + 1)
# A job would otherwise have no agent, judge, limiter or writer actor.
EVERY_POOL = {"judges": 1, "writers": 1}
KEYS = {
    "episodes": ["episode_id"],
    "scores": ["episode_id", "seat", "dimension"],
    "calls": ["unit_id", "place"],
    "units": ["unit_id"],
}


def long_job(url, out, **keys):
    sizes = {"tasks": {"limit": NUM_EPISODES}, "max_turns": NUM_TURNS, "concurrency": 4}
    return endpoint_config(url, out, **sizes | keys)


def results(out):
    """Every row, read as a plain reader would, without what depends on timing."""
    return {
        table: pl.read_parquet(f"{out}/{table}")
        .drop("latency_s", "attempts", strict=False)
        .sort(keys)
        .rows()
        for table, keys in KEYS.items()
    }


def at_requests(actions, delay_s=0.0):
    """A server script that takes each action at the request of that number, and answers all."""
    numbers = itertools.count()

    def script(body):
        actions.get(next(numbers), lambda: None)()
        time.sleep(delay_s)

    return script


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def live_actors(name_part):
    actors = ray._private.state.actors(actor_state_name="ALIVE").values()
    return [actor for actor in actors if name_part in actor["Name"]]


def actor_process(name_part):
    return psutil.Process(wait_for(lambda: live_actors(name_part))[0]["Pid"])


def processes_with(marker):
    """The live processes that inherited this environment variable."""
    found = psutil.process_iter(["environ", "status"])
    return [
        p for p in found if marker in (p.info["environ"] or {}) and p.info["status"] != "zombie"
    ]
