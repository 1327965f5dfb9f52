"""The pairing heat map and the forest of differences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from duologue.analysis.charts import (
    MUTED,
    WIDTH_INCHES,
    colour,
    label_rows,
    new_figure,
    wrapped,
)
from duologue.analysis.stats.intervals import ALPHA

MAX_LABELLED_COLUMNS = 24
MAX_COLUMN_CHARS, LINE_CHARS = 16, 44


def heat_map(matrix: pl.DataFrame, label: str) -> Figure:
    """`matrix` has the policies' names, and then a column for each partner."""
    values = matrix[:, 1:].to_numpy().astype(np.float64)
    num_rows, num_columns = values.shape
    rows, columns = list(matrix[:, 0]), matrix.columns[1:]
    # Long names fit only beside the rows, so partners then go by the numbers of their rows.
    is_numbered = max(map(len, columns)) > MAX_COLUMN_CHARS and set(columns) <= set(rows)
    if is_numbered:
        columns = [str(rows.index(name) + 1) for name in columns]
        rows = [f"{name} [{number}]" for number, name in enumerate(rows, start=1)]
    rows, columns = ([wrapped(name, LINE_CHARS) for name in names] for names in (rows, columns))
    longest = [
        max(len(line) for name in one for line in name.split("\n")) for one in (rows, columns)
    ]
    figure = new_figure(
        width=max(WIDTH_INCHES, 1.6 + 0.07 * longest[0] + 0.36 * min(num_columns, 60)),
        height=1.2 + 0.04 * longest[1] + max(0.34, _row_inches(rows)) * min(num_rows, 60),
    )
    axes = figure.subplots()
    # Cells as shapes and not as an image, so that an exported chart stays sharp.
    mesh = axes.pcolormesh(np.ma.masked_invalid(values), edgecolors="white", linewidth=1)
    axes.set_yticks(np.arange(num_rows) + 0.5, rows)
    slanted: Any = {} if is_numbered else {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(np.arange(num_columns) + 0.5, columns, **slanted)
    axes.set(
        xlabel="Partner" + ", by its row's number" * is_numbered,
        ylabel="Policy",
        ylim=(num_rows, 0),
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, label=label)
    if num_columns <= MAX_LABELLED_COLUMNS:
        for row, column in np.argwhere(~np.isnan(values)):
            value = values[row, column]
            ink = "black" if np.asarray(mesh.norm(value)) > 0.55 else "white"
            look: Any = {"ha": "center", "va": "center", "color": ink, "fontsize": "small"}
            axes.text(column + 0.5, row + 0.5, f"{value:z.2f}", **look)
    return figure


def forest(differences: pl.DataFrame, label: str) -> Figure:
    """Of one dimension. A filled mark is significant after Holm's correction."""
    matches = differences["match"].unique(maintain_order=True).to_list()
    labels = [
        wrapped(policy, LINE_CHARS) + f", {match}" * (len(matches) > 1)
        for policy, match in differences.select("policy", "match").rows()
    ]
    width = WIDTH_INCHES + 2 * (max(map(len, labels)) > LINE_CHARS)
    figure = new_figure(width, 1.1 + _row_inches(labels) * min(differences.height, 120))
    axes = figure.subplots()
    for place, row in enumerate(differences.iter_rows(named=True)):
        ink = colour(matches.index(row["match"]))
        if row["low"] is not None:
            axes.plot([row["low"], row["high"]], [place, place], color=ink)
        is_significant = row["p_holm"] is not None and row["p_holm"] < ALPHA
        fill = ink if is_significant else "white"
        axes.plot(row["difference"], place, "o", color=ink, markerfacecolor=fill, markersize=6)
    axes.axvline(0, color=MUTED, linewidth=0.8, zorder=1)
    label_rows(axes, labels, xlabel=label)
    axes.grid(axis="x")
    return figure


def _row_inches(labels: Sequence[str]) -> float:
    return 0.13 + 0.15 * (1 + max(label.count("\n") for label in labels))
