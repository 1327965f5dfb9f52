"""readings.parquet: a job's throughput and load over time. docs/monitoring.md has the columns.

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
    """A sample of one model's throughput and load.

    One model over the `seconds` that ended at `time`. What could not be read is `None`.

    The fields before `model` describe the whole job, and are repeated for each of its models.
    """

    job_started: datetime
    time: datetime
    seconds: float
    units_done: int = 0
    units_left: int = 0
    seconds_left: float | None = None
    units_per_s: float = 0.0
    units_running: float = 0.0
    units_in_controllers: float | None = None
    concurrency: int | None = None
    # Shares of the time in which this kept the next unit from starting.
    held_by_concurrency: float = 0.0
    held_by_budget: float = 0.0
    held_by_writer: float = 0.0
    nothing_to_start: float = 0.0
    # Shares of one core, as a mean over a pool's actors.
    driver_cpu: float | None = None
    runner_cpu: float | None = None
    agent_cpu: float | None = None
    judge_cpu: float | None = None

    model: str
    backend: str
    max_concurrency: int | None = None
    max_seats: int | None = None
    held_by_seats: float = 0.0
    calls_per_s: float | None = None
    prompt_tokens_per_s: float | None = None
    completion_tokens_per_s: float | None = None
    cached_share: float | None = None
    calls_open: float | None = None
    calls_waiting: float | None = None
    waiting_for_requests_per_minute: float | None = None
    waiting_for_tokens_per_minute: float | None = None
    waiting_for_retry_after: float | None = None
    throttled_per_s: float | None = None
    faults_per_s: float | None = None
    call_latency_s: float | None = None
    server_queue_s: float | None = None

    # Of hosted models only.
    replicas: int | None = None
    replica_capacity: int | None = None
    autoscales: bool | None = None
    requests_running: float | None = None
    requests_waiting: float | None = None
    kv_cache_usage: float | None = None
    prefix_hit_rate: float | None = None
    preemptions_per_s: float | None = None
    gpu_utilization: float | None = None
    gpu_memory_usage: float | None = None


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
