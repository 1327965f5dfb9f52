"""What a pilot measured of one stage, and what follows from that for the whole stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import astuple

from duologue.config.models import EndpointModel
from duologue.config.schema import Config
from duologue.core.model import TOKEN_COLUMNS
from duologue.core.usage import Usage
from duologue.jobs.check.throughput import Span
from duologue.judging.judging import judging_kind
from duologue.store.run import Run


@dataclass
class Projection:
    """A stage's time, GPUs and usage, projected from the pilot whose folders are `runs`.

    `is_whole` is false if some of the stage's work could not be piloted, and so is left out.
    """

    name: str
    config: Config
    runs: Sequence[Run] = ()
    wall: Span = field(default_factory=Span)
    gpus: float = 0
    usage: dict[str, Usage] = field(default_factory=dict)
    # How many times as much output the whole stage leaves as its pilot did.
    growth: float = 1
    is_whole: bool = True
    # Whether the pilot had about as many units in flight as the job will.
    is_at_load: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def gpu_hours(self) -> float:
        return self.gpus * self.wall.likely / 3600

    def cost(self, model: str) -> float | None:
        """`None` for an endpoint with no price. A hosted model with none costs only GPU time."""
        config = self.config.models[model]
        if config.price:
            return config.price.of(self.usage[model])
        return None if isinstance(config, EndpointModel) else 0.0

    def table(self, name: str) -> pl.DataFrame:
        """A table of all the pilot's folders, with the number of each row's `cell`."""
        return pl.concat(
            run[name].with_columns(cell=pl.lit(number, pl.Int64))
            for number, run in enumerate(self.runs)
        )

    def piloted(self, name: str) -> pl.DataFrame:
        """The rows of the pilot's own units, without those copied from a run that it judges."""
        units = self.table("units")
        if self.config.job == "judge":
            units = units.filter(pl.col("kind").str.starts_with(judging_kind("")))
        return self.table(name).join(units, on=["cell", "unit_id"], how="semi")

    def add(self, other: "Projection") -> None:
        """Adds a cell of the same stage that runs after this one."""
        self.runs, self.wall = [*self.runs, *other.runs], self.wall.plus(other.wall)
        self.gpus, self.is_whole = max(self.gpus, other.gpus), self.is_whole and other.is_whole
        self.notes = list(dict.fromkeys([*self.notes, *other.notes]))
        for model, used in other.usage.items():
            both = zip(astuple(used), astuple(self.usage.get(model, Usage())), strict=True)
            self.usage[model] = Usage(*map(sum, both))


def scaled_usage(calls: pl.DataFrame) -> dict[str, Usage]:
    """By model. Each call stands for as many as its `weight`."""
    sums = ((pl.col(column) * pl.col("weight")).sum() for column in TOKEN_COLUMNS)
    totals = calls.group_by("model").agg(pl.col("weight").sum(), *sums).sort("model")
    return {model: Usage(*map(round, counts)) for model, *counts in totals.rows()}


def uncounted_models(calls: pl.DataFrame) -> list[str]:
    """Those that answered without saying how many tokens it took."""
    is_uncounted = pl.col("prompt_tokens").is_null() | pl.col("completion_tokens").is_null()
    return sorted(set(calls.filter("answered", is_uncounted)["model"]))
