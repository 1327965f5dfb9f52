"""The pairing heat map and the forest of differences."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from duologue.analysis.charts import (
    MAX_LABEL_CHARS,
    MUTED,
    WIDTH_INCHES,
    colour,
    label_rows,
    new_figure,
)
from duologue.analysis.stats.intervals import ALPHA

MAX_LABELLED_COLUMNS = 14


def heat_map(matrix: pl.DataFrame, label: str) -> Figure:
    """`matrix` has the policies' names, and then a column for each partner."""
    values = matrix[:, 1:].to_numpy().astype(np.float64)
    num_rows, num_columns = values.shape
    figure = new_figure(
        width=max(WIDTH_INCHES, 2.5 + 0.2 * num_columns), height=1.7 + 0.34 * min(num_rows, 60)
    )
    axes = figure.subplots()
    # Cells as shapes and not as an image, so that an exported chart stays sharp.
    mesh = axes.pcolormesh(np.ma.masked_invalid(values), edgecolors="white", linewidth=1)
    axes.set_yticks(np.arange(num_rows) + 0.5, map(_short, matrix[:, 0]))
    axes.set_xticks(
        np.arange(num_columns) + 0.5,
        map(_short, matrix.columns[1:]),
        rotation=30,
        ha="right",
        rotation_mode="anchor",
    )
    axes.set(xlabel="Partner", ylabel="Policy", ylim=(num_rows, 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, label=label)
    if num_columns <= MAX_LABELLED_COLUMNS:
        for row, column in np.argwhere(~np.isnan(values)):
            value = values[row, column]
            ink = "black" if np.asarray(mesh.norm(value)) > 0.55 else "white"
            axes.text(column + 0.5, row + 0.5, f"{value:z.2f}", ha="center", va="center", color=ink)
    return figure


def forest(differences: pl.DataFrame, label: str) -> Figure:
    """Of one dimension. A filled mark is significant after Holm's correction."""
    figure = new_figure(height=1.1 + 0.28 * min(differences.height, 120))
    axes = figure.subplots()
    matches = differences["match"].unique(maintain_order=True).to_list()
    labels = []
    for place, row in enumerate(differences.iter_rows(named=True)):
        ink = colour(matches.index(row["match"]))
        if row["low"] is not None:
            axes.plot([row["low"], row["high"]], [place, place], color=ink)
        is_significant = row["p_holm"] is not None and row["p_holm"] < ALPHA
        fill = ink if is_significant else "white"
        axes.plot(row["difference"], place, "o", color=ink, markerfacecolor=fill, markersize=6)
        labels.append(_short(row["policy"]) + f", {row['match']}" * (len(matches) > 1))
    axes.axvline(0, color=MUTED, linewidth=0.8, zorder=1)
    label_rows(axes, labels, xlabel=label)
    axes.grid(axis="x")
    return figure


def _short(name: str) -> str:
    """Cut in the middle, since the cells of a grid differ at their ends."""
    half = MAX_LABEL_CHARS // 2
    return name if len(name) <= MAX_LABEL_CHARS else f"{name[: half - 1]}…{name[-half:]}"
