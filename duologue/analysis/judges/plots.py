"""The charts of agreement and bias."""

import math
from collections.abc import Mapping

import polars as pl
from matplotlib.figure import Figure

from duologue.analysis.charts import MUTED, WIDTH_INCHES, colour, new_figure, shortened
from duologue.judging.dimensions import SOTOPIA_EVAL

_MARKERS = "osD^v<>P"
_SCATTERS_ACROSS = 3


def dot_plot(panels: Mapping[str, pl.DataFrame], *, is_correlation: bool = False) -> Figure:
    """A plot for each frame of Dimension, Series, Value, Low, High and an optional Mark."""
    every = pl.concat(frame.select("Dimension", "Series") for frame in panels.values())
    dimensions, series = (column.unique(maintain_order=True).to_list() for column in every)
    height = 0.9 + len(dimensions) * (0.14 + 0.1 * len(series)) + 0.1 * len(series)
    figure = new_figure(height=height)
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    place = pl.col("Dimension").replace_strict(dimensions, range(len(dimensions)))
    handles = {}
    for axes, (label, frame) in zip(all_axes, panels.items(), strict=True):
        for index, name in enumerate(series):
            offset = 0.75 * ((index + 0.5) / len(series) - 0.5)
            own, ink = frame.filter(Series=name).with_columns(y=place + offset), colour(index)
            bounded = own.drop_nulls("Low")
            axes.hlines(bounded["y"], bounded["Low"], bounded["High"], color=ink, linewidth=1.2)
            (handles[name],) = axes.plot(own["Value"], own["y"], _MARKERS[index], color=ink)
            if "Mark" in own.columns:
                axes.plot(own["Mark"], own["y"], "|", color=ink, markersize=9, markeredgewidth=1.6)
        for row in range(0, len(dimensions), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#F3F4F6", zorder=0)
        axes.axvline(0, color=MUTED, linewidth=0.8, zorder=1)
        axes.set(xlabel=label, ylim=(len(dimensions) - 0.5, -0.5))
        if is_correlation:
            axes.set_xlim(right=1.03)
    all_axes[0].set_yticks(range(len(dimensions)), [shortened(name) for name in dimensions])
    labels = [shortened(name) for name in handles]
    figure.legend(handles.values(), labels, loc="outside upper center", ncols=2)
    return figure


def score_scatter(by_judge: Mapping[str, pl.DataFrame]) -> Figure:
    """Plots each judge's goal score (`first`) against people's mean (`second`)."""
    goal, across = SOTOPIA_EVAL["goal"], min(len(by_judge), _SCATTERS_ACROSS)
    down, side = math.ceil(len(by_judge) / across), min(3.0, WIDTH_INCHES / across)
    figure = new_figure(side * across, (side + 0.1) * down)
    for index, (name, paired) in enumerate(by_judge.items()):
        axes = figure.add_subplot(down, across, index + 1)
        spots = paired.group_by("second", "first").len()
        areas = spots["len"].to_numpy() * min(12, 300 / spots["len"].to_numpy().max())
        axes.axline((0, 0), slope=1, color=MUTED, linewidth=0.8)
        axes.scatter(spots["second"], spots["first"], areas, color=colour(index), alpha=0.6, lw=0)
        limits, ticks = (
            (goal.low - 0.7, goal.high + 0.7),
            range(int(goal.low), int(goal.high) + 1, 2),
        )
        axes.set(xlim=limits, ylim=limits, xticks=ticks, yticks=ticks, aspect="equal")
        axes.set(title=shortened(name, 26), xlabel="People's mean", ylabel="Judge")
    return figure
