"""The pilot of a stage that runs units: episodes, judgings, lookahead, a corpus and so on."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence

import polars as pl
from rich.console import Console

from duologue.analysis.bottleneck import run_bottleneck
from duologue.cluster.capacity import Capacity, cluster_gpus
from duologue.config.schema import Config
from duologue.config.services import Hosted
from duologue.core.usage import Usage
from duologue.jobs.check.projection import Projection, scaled_usage
from duologue.jobs.check.sampling import PilotCell, pilot_size
from duologue.jobs.check.throughput import Span, project_seconds
from duologue.jobs.check.timing import Phase, TimedAdmission, Timings
from duologue.jobs.estimate.counting import Stage
from duologue.jobs.running.cell import Placed
from duologue.jobs.running.work import work
from duologue.kinds.base import JobKind
from duologue.logs import without_repeats
from duologue.memo import memoizing
from duologue.serving.limits import PACED_MINUTE_S
from duologue.store.run import Run

_UNIT = ["cell", "unit_id"]


def pilot_units(
    stage: Stage,
    configs: Sequence[Config],
    size: int | None,
    console: Console,
    coming: Mapping[str, JobKind] | None = None,
) -> Projection:
    """Pilots a stage. `configs` are those of its cells, each with a scratch folder as `out`."""
    began, timings, gpus = time.monotonic(), Timings(), 0.0
    size = size or pilot_size(max(stage.whole.units.values(), default=0), configs[0].concurrency)
    with without_repeats(), memoizing():
        cells = [PilotCell(config, size, len(configs), coming) for config in configs]

    def admit(
        streams: Sequence[Iterator[Placed]], concurrency: int, max_seats: Mapping[str, int]
    ) -> TimedAdmission:
        nonlocal gpus
        gpus = reserved_gpus(stage.demand.to_host(stage.config), stage.config.engine)
        return TimedAdmission(streams, concurrency, max_seats, timings)

    work(cells, console, lambda: None, admit)
    overhead_s = time.monotonic() - began - timings.warm_up.seconds - timings.loaded.seconds
    result = Projection(stage.name, stage.config, [Run(one.out) for one in configs], gpus=gpus)
    project_units(result, stage.whole.units, timings, overhead_s)
    # What limits a smaller load says nothing about the job.
    if result.is_at_load and (cause := run_bottleneck(configs[0].out, with_tail=False)):
        result.notes.append(f"Bottleneck: {cause}")
    return result


def reserved_gpus(hosted: Mapping[str, Hosted], engine: str) -> float:
    """How many of the connected cluster's GPUs these take. Models that do not fit take turns."""
    gpus = cluster_gpus(engine) if hosted else []
    return min(len(gpus), Capacity(hosted, gpus).reserved)


def project_units(
    result: Projection, planned: Mapping[str, int], timings: Timings, overhead_s: float
) -> None:
    """Fills in `result` for a stage with the `planned` units of each kind."""
    calls = result.table("calls")
    warm_up, loaded = (_timed(phase, calls) for phase in (timings.warm_up, timings.loaded))
    every = pl.concat([warm_up, loaded])
    piloted = dict(every.group_by("kind").len().rows())
    if missing := [kind for kind, count in planned.items() if count and kind not in piloted]:
        result.is_whole = False
        result.notes.append(f"The pilot reached no unit of {', '.join(missing)}.")
    result.wall = Span.exactly(overhead_s)
    if not piloted:
        return
    total = pl.col("kind").replace_strict(planned, default=0, return_dtype=pl.Float64)
    weights = every.with_columns(weight=total / pl.len().over("kind"))
    result.usage = scaled_usage(calls.join(weights.select(*_UNIT, "weight"), on=_UNIT))
    result.growth = weights["weight"][0]

    phase, measured = (timings.loaded, loaded) if loaded.height else (timings.warm_up, warm_up)
    only_warmed_up = warm_up.join(measured, on="kind", how="anti")
    means = pl.concat([measured, only_warmed_up]).group_by("kind").agg(pl.mean("seconds"))
    scale = means.select((total * pl.col("seconds")).sum()).item() / measured["seconds"].sum()
    load = _job_load(
        result.config, max(planned.values()), phase, timings, calls.join(measured, on=_UNIT)
    )
    slowdown = _slowdown(warm_up, loaded)
    running = project_seconds(phase.seconds_at, slowdown, timings.warm_up.peak, load, scale)
    result.wall = result.wall.plus(running.at_least(_rate_limited_s(result.config, result.usage)))
    result.notes.append(_describe_load(phase.peak, load, overhead_s, max(planned.values())))
    result.is_at_load = _is_like(phase.peak, load)


def _timed(phase: Phase, calls: pl.DataFrame) -> pl.DataFrame:
    """Each unit's seconds, and its `size`: the tokens that it generated, or else its calls."""
    schema = {"cell": pl.Int64, "unit_id": pl.String, "kind": pl.String, "seconds": pl.Float64}
    sizes = calls.group_by(_UNIT).agg(size=pl.col("completion_tokens").fill_null(1).sum())
    units = pl.DataFrame(phase.units, pl.Schema(schema), orient="row")
    return units.join(sizes, on=_UNIT, how="left", maintain_order="left").fill_null(0)


def _slowdown(warm_up: pl.DataFrame, loaded: pl.DataFrame) -> float:
    """How many times as long the same work took under load. Units differ in size."""
    warm_up = warm_up.join(loaded, on="kind", how="semi")
    loaded = loaded.join(warm_up, on="kind", how="semi")
    (warm_s, warm_size), (loaded_s, loaded_size) = (
        units.select("seconds", "size").sum().row(0) for units in (warm_up, loaded)
    )
    return loaded_s * warm_size / (warm_s * loaded_size) if warm_size and loaded_size else 1.0


def _job_load(
    config: Config, num_units: int, phase: Phase, timings: Timings, calls: pl.DataFrame
) -> float:
    """The units that the job will have in flight, less those that could only wait for a model."""
    unit_s = sum(load * seconds for load, seconds in phase.seconds_at.items())
    call_s = calls.group_by("model").agg(pl.sum("latency_s")).filter(pl.col("latency_s") > 0)
    by_model = (config.models[name].concurrency_limit * unit_s / s for name, s in call_s.rows())
    return min(config.concurrency, num_units, phase.peak * timings.sequence_headroom, *by_model)


def _rate_limited_s(config: Config, usage: Mapping[str, Usage]) -> float:
    """The least time that the models' limits for a minute allow."""
    minutes = (
        (used.tokens if unit == "tokens" else used.calls) / limit
        for name, used in usage.items()
        for unit, limit in config.models[name].per_minute.items()
    )
    return PACED_MINUTE_S * max(minutes, default=0)


def _is_like(peak: int, job_load: float) -> bool:
    return math.floor(job_load) <= 1.25 * peak


def _describe_load(peak: int, job_load: float, overhead_s: float, num_units: int) -> str:
    start = f"Starting and stopping took {overhead_s:,.0f} s."
    if _is_like(peak, job_load):
        return (
            f"{start} With {peak:,} units in flight, the pilot loaded its models as the job will."
        )
    size = math.ceil(job_load) + 1
    advice = (
        f"To measure it, use --pilot {size}."
        if size < num_units
        else "Only the job can measure it."
    )
    return (
        f"{start} The pilot had {peak:,} units in flight and the job will have about "
        f"{job_load:,.0f}, so the time is extrapolated. {advice}"
    )
