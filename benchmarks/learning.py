"""Runs the preset casino/learn, in which SmolLM2-135M is tuned on its own play, on the CPU."""

import tempfile
import time
from typing import NamedTuple

import polars as pl

import duologue


class Learnt(NamedTuple):
    """`means` and `differences` are those of `duologue.compare`, for points, against the base."""

    means: pl.DataFrame
    differences: pl.DataFrame
    wall_s: float


def measure_learning() -> Learnt:
    with tempfile.TemporaryDirectory() as scratch:
        began, cpu = time.perf_counter(), ["models.smol.device=cpu", "train.device=cpu"]
        run = duologue.run("casino/learn", [f"out={scratch}/learn", *cpu])
        wall_s = time.perf_counter() - began
        frames = duologue.compare(run, baseline="base", dimension="points")
    means, differences = (
        frames[one].filter(dimension="points") for one in ("means", "differences")
    )
    return Learnt(means, differences, wall_s)
