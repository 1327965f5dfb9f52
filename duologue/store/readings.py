"""readings.parquet: a job's throughput and load over time.

It is one file that is replaced whole, so a killed job leaves it readable. Neighbouring readings
are merged as it fills, so its size does not depend on how long a job runs.
"""

from collections.abc import Sequence
from datetime import datetime
from io import BytesIO
from typing import get_args

import polars as pl
from msgspec import Struct, structs

from duologue.errors import InputError
from duologue.store.folder import Folder

TABLE = "readings"
FILE = "readings.parquet"
# More than a chart has room for.
MAX_READINGS = 1000


class Reading(Struct, frozen=True, kw_only=True):
    """One row for each model and interval of a job. No result depends on it.

    An interval is a second at first, and 10 seconds after the first 100. Neighbours are merged to
    keep at most 1,000. The columns before `model` describe the whole job, and those from `replicas`
    on are only for models that it hosts. What could not be read is null.
    """

    job_started: datetime
    """When the job began."""
    time: datetime
    """The end of the interval."""
    seconds: float
    """Its length."""
    units_done: int = 0
    """Units that have ended."""
    units_left: int = 0
    """Units that have not."""
    seconds_left: float | None = None
    """The estimated time left."""
    units_per_s: float = 0.0
    """Units ended per second."""
    units_running: float = 0.0
    """Mean units in flight."""
    units_in_controllers: float | None = None
    """Those that wait for a controller."""
    concurrency: int | None = None
    """The limit on units in flight."""
    held_by_concurrency: float = 0.0
    """The share of the time in which `concurrency` kept the next unit from starting."""
    held_by_budget: float = 0.0
    """The same for the budget."""
    held_by_writer: float = 0.0
    """The same for results that wait to be stored."""
    nothing_to_start: float = 0.0
    """The share of the time with no unit to start."""
    driver_cpu: float | None = None
    """The driver's share of one core."""
    runner_cpu: float | None = None
    """The runners' mean share."""
    agent_cpu: float | None = None
    """The agent actors' mean share."""
    judge_cpu: float | None = None
    """The judge actors' mean share."""

    model: str
    """The model's name in the config."""
    backend: str
    """Its back end."""
    max_concurrency: int | None = None
    """Its limit on open calls."""
    max_seats: int | None = None
    """Its limit on sequences."""
    held_by_seats: float = 0.0
    """The share of the time in which `max_seats` kept the next unit from starting."""
    calls_per_s: float | None = None
    """Answered calls."""
    prompt_tokens_per_s: float | None = None
    """Tokens read."""
    completion_tokens_per_s: float | None = None
    """Tokens written."""
    cached_share: float | None = None
    """The share of prompt tokens that were cached."""
    calls_open: float | None = None
    """Mean calls at the model."""
    calls_waiting: float | None = None
    """Mean calls that wait for Duologue's own limits."""
    waiting_for_requests_per_minute: float | None = None
    """Those that wait for this limit."""
    waiting_for_tokens_per_minute: float | None = None
    """Those that wait for this limit."""
    waiting_for_retry_after: float | None = None
    """Those that the server told to wait."""
    throttled_per_s: float | None = None
    """Requests that got HTTP 429."""
    faults_per_s: float | None = None
    """Requests that failed otherwise and were sent again."""
    call_latency_s: float | None = None
    """A call's mean time."""
    server_queue_s: float | None = None
    """The part of it that is inferred to be a queue in the server."""

    replicas: int | None = None
    """Replicas that answered."""
    replica_capacity: int | None = None
    """The requests that they can take at once."""
    autoscales: bool | None = None
    """Whether their number can change."""
    requests_running: float | None = None
    """Requests in the engines' batches."""
    requests_waiting: float | None = None
    """Requests in the engines' queues."""
    kv_cache_usage: float | None = None
    """The share of the KV cache in use."""
    prefix_hit_rate: float | None = None
    """The prefix cache's hit rate, in tokens."""
    preemptions_per_s: float | None = None
    """Requests that the engines preempted."""
    gpu_utilization: float | None = None
    """From 0 to 1, as NVML gives it. It has never been read from a real GPU."""
    gpu_memory_usage: float | None = None
    """The same for memory."""


_TYPES: dict[type, pl.DataType] = {
    datetime: pl.Datetime("us", "UTC"),
    float: pl.Float64(),
    int: pl.Int64(),
    str: pl.String(),
    bool: pl.Boolean(),
}
SCHEMA = pl.Schema(
    {one.name: _TYPES[(*get_args(one.type), one.type)[0]] for one in structs.fields(Reading)}
)


def to_frame(readings: Sequence[Reading]) -> pl.DataFrame:
    return pl.DataFrame([structs.astuple(one) for one in readings], SCHEMA, orient="row")


def from_frame(frame: pl.DataFrame) -> list[Reading]:
    return [Reading(**row) for row in frame.select(*SCHEMA).iter_rows(named=True)]


def read_readings(folder: Folder) -> pl.DataFrame:
    """Empty for a folder that has none, such as one of the first release."""
    try:
        if not folder.exists(FILE):
            return to_frame([])
        frame = pl.read_parquet(BytesIO(folder.read_replaced(FILE)))
        if not {"job_started", "time", "seconds", "model"} <= set(frame.columns):
            raise ValueError("it has other columns")
        return pl.concat([to_frame([]), frame], how="diagonal").select(*SCHEMA)
    except (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(
            f"{folder.label}/{FILE} cannot be read ({error}). No result depends on it, so you can "
            "move or delete it."
        ) from None


def write_readings(folder: Folder, frame: pl.DataFrame) -> None:
    thinned(frame).write_parquet(data := BytesIO())
    folder.replace(FILE, data.getvalue())


def merged(frame: pl.DataFrame, *keys: pl.Expr) -> pl.DataFrame:
    """One row for each model and value of `keys`.

    A fraction becomes its mean over the seconds in which it could be read. A count, a setting and
    the time left keep their latest value.
    """
    seconds = pl.col("seconds")

    def merge(name: str) -> pl.Expr:
        column = pl.col(name)
        if name == "seconds":
            return seconds.sum()
        if name == "seconds_left" or SCHEMA[name] != pl.Float64:
            return column.last()
        if name.endswith("tokens_per_s"):
            # Until a model's first reply, it is not known whether its server counts tokens.
            is_idle = (pl.col("calls_per_s") == 0) & column.is_not_null().any()
            column = pl.when(is_idle).then(column.fill_null(0)).otherwise(column)
        weight = seconds.filter(column.is_not_null()).sum()
        return pl.when(weight > 0).then((column * seconds).sum() / weight).alias(name)

    named = [key.alias(f"key_{index}") for index, key in enumerate(keys)]
    groups = frame.group_by(*named, "model", maintain_order=True)
    return groups.agg(merge(name) for name in SCHEMA if name != "model").select(*SCHEMA)


def thinned(frame: pl.DataFrame, most: int = MAX_READINGS) -> pl.DataFrame:
    """With at most `most` readings. Those of different jobs or waves of models are never merged."""
    if frame["time"].n_unique() <= most:
        return frame
    times = frame.group_by("time", maintain_order=True).agg(
        pl.col("job_started", "seconds").first(), models="model"
    )
    elapsed = pl.col("seconds").cum_sum() - pl.col("seconds") / 2
    bucket = elapsed // (pl.col("seconds").sum() / (most // 2))
    group = pl.struct("job_started", "models", bucket).rle_id()
    # Only after hundreds of resumes can there still be too many. The oldest then go.
    groups = times.select("time", group=group).filter(
        pl.col("group") + most > pl.col("group").max()
    )
    return merged(frame.join(groups, on="time", maintain_order="left"), pl.col("group"))
