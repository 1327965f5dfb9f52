"""The shapes of chart that the papers' analyses share."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from duologue.analysis.charts import MAX_SERIES, MUTED, PALETTE, colour, new_figure
from duologue.analysis.frames import HIGH, LOW

# As many as have a colour of their own. Tables hold them all.
MAX_NAME_CHARS = 60
_DASHES = ("-", "--", ":", "-.")


def shown(names: pl.Series | Sequence[str], most: int = MAX_SERIES) -> tuple[list[str], str]:
    """The first few distinct names, and a caption's sentence if that is not all."""
    distinct = list(dict.fromkeys(names))
    is_cut = len(distinct) > most
    return distinct[:most], f" It shows the first {most} of {len(distinct):,}." * is_cut


def wrapped(name: str, width: int = 28) -> str:
    return fill(name if len(name) <= MAX_NAME_CHARS else f"{name[:MAX_NAME_CHARS]}...", width)


def style(index: int) -> dict[str, Any]:
    return {"color": colour(index), "linestyle": _DASHES[index // len(PALETTE) % len(_DASHES)]}


def facets(
    titles: Sequence[str], columns: int = 2, height: float = 2.5, *, share: bool = True
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = new_figure(height=height * rows + 0.5)
    grid = figure.subplots(rows, columns, sharey=share, squeeze=False).flatten()
    for unused in grid[len(titles) :]:
        unused.remove()
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(wrapped(title, 70 // columns))
        axes.grid(axis="y")
    return figure, list(grid[: len(titles)])


def whole_ticks(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def legend(figure: Figure, axes: Sequence[Axes], columns: int = 3) -> None:
    """Below the charts, with each label once. matplotlib would leave out a name such as `_a`."""
    drawn: list[Any] = [one for own in axes for one in (*own.lines, *own.containers)]
    labelled = {str(one.get_label()): one for one in drawn}
    named = {label: one for label, one in labelled.items() if label.startswith(" ")}
    labels = [wrapped(label.strip()) for label in named]
    figure.legend(
        named.values(), labels, loc="outside lower center", ncols=columns, fontsize="small"
    )


def credit(figure: Figure, text: str) -> None:
    """In the figure itself, since an exported one loses its caption."""
    figure.suptitle(text, x=0.99, ha="right", fontsize="x-small", color=MUTED)


def in_legend(name: str) -> dict[str, Any]:
    """A label for `legend`, which knows it by its leading space."""
    return {"label": f" {name}"}


def errors(frame: pl.DataFrame, value: str) -> Any:
    """The lengths of each row's interval below and above. NaN draws none."""
    ends = frame.select(below=pl.col(value) - pl.col(LOW), above=pl.col(HIGH) - pl.col(value))
    return ends.select(pl.all().clip(0)).to_numpy().T


def grouped_rows(
    frame: pl.DataFrame,
    row: str,
    rows: Sequence[str],
    value: str,
    policies: Sequence[str],
    labeller: str,
) -> Figure:
    """A bar with its interval for each policy, in a group for each of `rows`."""
    figure = new_figure(height=1.2 + len(rows) * max(0.38, 0.14 + 0.13 * len(policies)))
    axes, thickness = figure.subplots(), 0.8 / len(policies)
    for index, policy in enumerate(policies):
        own = frame.filter(pl.col(row).is_in(list(rows)), policy=policy).drop_nulls(value)
        places = np.array([rows.index(one) for one in own[row]]) - 0.4 + thickness * (index + 0.5)
        if own.height:
            axes.barh(places, own[value], thickness, color=colour(index), **in_legend(policy))
            axes.errorbar(
                own[value], places, xerr=errors(own, value), fmt="none", ecolor="0.25", elinewidth=1
            )
    axes.set_yticks(range(len(rows)), [wrapped(one, 32) for one in rows])
    axes.set(xlabel=value, ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="x")
    legend(figure, [axes])
    credit(figure, labeller)
    return figure
