"""Diagnoses what limits a job's throughput, and names the config key that raises it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import NamedTuple

import polars as pl

from duologue.store.folder import Folder
from duologue.store.readings import Reading, from_frame, merged, read_readings

# An actor runs one event loop, so it cannot use much more than one core.
BUSY_CPU = 0.8
# The share of the time for which a limit must keep units from starting.
MOSTLY = 0.5
# The limiter lowers a model's concurrency above the same share.
THROTTLED_SHARE = 0.05
FAULTY_SHARE = 0.25
FULL_KV_CACHE = 0.9
# Calls wait for a moment whenever permits move between actors. A queue is longer than that.
QUEUED_SHARE = 0.1
# Of max_concurrency. A few permits are always on their way to another actor.
AT_LIMIT = 0.8
# Of a call's latency. Prompts that grow during an episode can account for less than this.
SERVER_QUEUE_SHARE = 0.3
TAIL = "tail"


class Bottleneck(NamedTuple):
    """A diagnosis: a short `cause` to group by, advice, and the `model` if one is to blame."""

    cause: str
    sentence: str
    model: str | None = None


def find_bottleneck(readings: Sequence[Reading]) -> Bottleneck | None:
    """Diagnoses one interval from a reading of each model, or gives `None` if no cause shows.

    The causes are tried from the writer back to admission. Whatever is slow further on also fills
    every limit before it, and raising one of those would only lengthen the queue.
    """
    if not readings or any(one.calls_open is None for one in readings):
        return None
    return next(_causes(readings), None)


def bottleneck_shares(frame: pl.DataFrame) -> list[tuple[Bottleneck, float]]:
    """Each bottleneck in a table of readings, with its share of the time, the longest first."""
    times, seconds = defaultdict(list), defaultdict[tuple[str, str | None], float](float)
    latest = {}
    for (time,), rows in frame.group_by("time", maintain_order=True):
        if found := find_bottleneck(readings := from_frame(rows)):
            latest[key := (found.cause, found.model)] = found
            times[key].append(time)
            seconds[key] += readings[0].seconds
    total = float(frame.unique("time")["seconds"].sum()) or 1
    shares = []
    for key in sorted(seconds, key=seconds.__getitem__, reverse=True):
        # The sentence quotes means over that time, where those lead to the same cause.
        overall = find_bottleneck(
            from_frame(merged(frame.filter(pl.col("time").is_in(times[key]))))
        )
        found = overall if overall and (overall.cause, overall.model) == key else latest[key]
        shares.append((found, seconds[key] / total))
    return shares


def run_bottleneck(path: str | PathLike[str], *, with_tail: bool = True) -> str | None:
    """One sentence on what limited the latest job on a run folder for the longest time.

    It is `None` if the folder has no readings, or they show no cause. Without `with_tail`, the
    time after the last unit had started is passed over, as suits a pilot of a larger job.
    """
    frame = read_readings(Folder(path))
    shares = bottleneck_shares(frame.filter(pl.col("job_started") == pl.col("job_started").last()))
    return next((one.sentence for one, _ in shares if with_tail or one.cause != TAIL), None)


def _causes(readings: Sequence[Reading]) -> Iterator[Bottleneck]:
    job = readings[0]
    yield from _in_duologue(job, sum(map(_in_flight, readings)))
    # A model that holds few of the job's calls does not set its pace, however slow it is.
    most = max(map(_in_flight, readings))
    busy = [one for one in readings if _in_flight(one) > most / 2]
    for one in sorted(busy, key=_in_flight, reverse=True):
        for cause, sentence in _in_model(one):
            yield Bottleneck(cause, sentence, one.model)
    # Calls can wait below every limit while the limiter hands out its first permits.
    # A model that answers nothing has no room either, as while its calls wait out an outage.
    if not any(_is_queued(one) or one.calls_per_s == 0 for one in busy):
        yield from _in_admission(job, max(readings, key=lambda one: one.held_by_seats))


def _is_queued(one: Reading) -> bool:
    return (one.calls_waiting or 0) > QUEUED_SHARE * (one.calls_open or 0)


def _in_flight(one: Reading) -> float:
    return (one.calls_open or 0) + (one.calls_waiting or 0)


def _in_duologue(job: Reading, num_calls: float) -> Iterator[Bottleneck]:
    if job.held_by_writer >= MOSTLY:
        yield Bottleneck(
            "writer",
            "Results are stored more slowly than they arrive, so put `out` on a faster "
            "disk or a nearer object store.",
        )
    pools = [
        (job.agent_cpu or 0, "agent", "cluster.agents"),
        (job.judge_cpu or 0, "judge", "cluster.judges"),
        (job.runner_cpu or 0, "runner", "cluster.runners"),
    ]
    cpu, role, key = max(pools)
    if cpu >= BUSY_CPU:
        yield Bottleneck(
            f"{role} CPU",
            f"Duologue's {role} actors are CPU-bound, at {cpu:.0%} of a core each, so raise "
            f"`{key}` on a cluster that has cores to spare.",
        )
    if (job.driver_cpu or 0) >= BUSY_CPU:
        yield Bottleneck(
            "driver CPU",
            f"The driver is CPU-bound, at {job.driver_cpu:.0%} of a core, so divide the work "
            "among several jobs, each with its own `tasks` and `out`.",
        )
    if (deciding := job.units_in_controllers or 0) > max(num_calls, job.units_running / 2):
        yield Bottleneck(
            "controllers",
            f"{deciding:,.0f} units are waiting for a controller's decision, so raise "
            "`cluster.surrogate.replicas`, `embedder.replicas` or `cluster.controllers`.",
        )


def _in_model(one: Reading) -> Iterator[tuple[str, str]]:
    name, section = one.model, f"models.{one.model}"
    num_open, num_waiting = one.calls_open or 0, one.calls_waiting or 0
    throttled, faults = one.throttled_per_s or 0, one.faults_per_s or 0
    attempts = (one.calls_per_s or 0) + throttled + faults
    is_queued, is_at_limit = _is_queued(one), num_open >= AT_LIMIT * (one.max_concurrency or 0)
    if faults > FAULTY_SHARE * attempts:
        yield (
            "faults",
            f"{faults / attempts:.0%} of the requests to model {name} fail or time out and are "
            f"sent again, so check its server, or lower `{section}.max_concurrency`.",
        )
    rate_limits = {
        "requests_per_minute": one.waiting_for_requests_per_minute or 0,
        "tokens_per_minute": one.waiting_for_tokens_per_minute or 0,
    }
    # A few 429s are enough to keep the limiter below max_concurrency.
    is_cut_back = throttled and not is_at_limit
    if (
        throttled > THROTTLED_SHARE * attempts
        or (is_queued and (one.waiting_for_retry_after or 0) > MOSTLY * num_waiting)
        or (is_queued and is_cut_back and sum(rate_limits.values()) < MOSTLY * num_waiting)
    ):
        yield (
            "throttling",
            f"The provider is throttling model {name} with HTTP 429, so only a higher quota raises "
            f"the rate, and `{section}.requests_per_minute` avoids the refused requests.",
        )
    key = max(rate_limits, key=rate_limits.__getitem__)
    if is_queued and sum(rate_limits.values()) >= MOSTLY * num_waiting:
        yield (
            key,
            f"{num_waiting:,.0f} calls are waiting for the rate limit of model {name}, so raise "
            f"`{section}.{key}` if your quota allows it.",
        )
    yield from _in_server(one)
    if is_queued and is_at_limit:
        is_own_limit = (one.max_concurrency or 0) >= (one.replica_capacity or float("inf"))
        advice = f"raise `{section}.max_concurrency`"
        if one.backend == "vllm" and is_own_limit:
            advice = f"raise `{section}.max_ongoing_requests` or `{_replicas_key(one)}`"
        yield (
            "max_ongoing_requests" if one.backend == "vllm" and is_own_limit else "max_concurrency",
            f"{num_waiting:,.0f} calls are waiting because model {name} may have only "
            f"{one.max_concurrency or 0:,} open at once, so {advice}.",
        )


def _in_server(one: Reading) -> Iterator[tuple[str, str]]:
    name, section = one.model, f"models.{one.model}"
    running, waiting = one.requests_running or 0, one.requests_waiting or 0
    if one.backend == "vllm":
        is_queued = waiting > QUEUED_SHARE * running and min(running, waiting) >= 1
        if (one.kv_cache_usage or 0) >= FULL_KV_CACHE and (is_queued or one.preemptions_per_s):
            yield (
                "KV cache",
                f"The KV cache of model {name} is {one.kv_cache_usage:.0%} full, so give it more "
                f"memory with `{_replicas_key(one)}` or `{section}.tensor_parallel_size`.",
            )
        if is_queued:
            yield (
                "replicas",
                f"vLLM runs {running:,.0f} requests of model {name} while {waiting:,.0f} more "
                f"wait, so raise `{_replicas_key(one)}`.",
            )
    elif one.backend == "local":
        if (one.calls_open or 0) >= (one.replica_capacity or float("inf")):
            yield (
                "replicas",
                f"The batches of model {name} are full, so raise `{section}.max_batch_size`, or "
                f"`{section}.replicas` if there are GPUs or cores to spare.",
            )
    elif one.call_latency_s and (one.server_queue_s or 0) > SERVER_QUEUE_SHARE * one.call_latency_s:
        yield (
            "server",
            f"The server of model {name} is saturated, since its calls take "
            f"{one.server_queue_s:,.2f} s longer than they did at their fastest, so add capacity "
            f"behind `{section}.base_url`; more calls at once would only queue there.",
        )


def _replicas_key(one: Reading) -> str:
    return f"models.{one.model}.{'autoscaling.max_replicas' if one.autoscales else 'replicas'}"


def _in_admission(job: Reading, fullest: Reading) -> Iterator[Bottleneck]:
    seats = Bottleneck(
        "max_seats",
        f"All {fullest.max_seats or 0:,} seats of model {fullest.model} are taken while it has "
        f"room for more calls, so raise `models.{fullest.model}.max_seats`.",
        fullest.model,
    )
    if fullest.backend == "vllm":
        # By default they are as many as its KV cache holds, and more would evict prefixes.
        advice = f" if the prefix hit rate stays up, or else `{_replicas_key(fullest)}`."
        seats = seats._replace(sentence=seats.sentence.removesuffix(".") + advice)
    concurrency = Bottleneck(
        "concurrency",
        f"Only {job.concurrency or 0:,} units may run at once while the models have room for "
        "more calls, so raise `concurrency`.",
    )
    budget = Bottleneck(
        "budget",
        "Fewer units start because the budget is running low, so raise `budget.tokens` or "
        "`budget.money`.",
    )
    tail = Bottleneck(
        TAIL,
        "Every unit that can run has started, so the job waits for their remaining calls, which "
        "come one after another, and no limit in the config holds it back.",
    )
    held = {
        concurrency: job.held_by_concurrency,
        seats: fullest.held_by_seats,
        budget: job.held_by_budget,
        tail: job.nothing_to_start,
    }
    if held[longest := max(held, key=held.__getitem__)]:
        yield longest
