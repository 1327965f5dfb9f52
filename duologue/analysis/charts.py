"""Chart styles and shared plot helpers. Importing this styles matplotlib for the whole process.

matplotlib reads its settings whenever a label or a tick is made, which is long after
`new_figure` has returned, so a context manager could not hold them.
"""

import io
import re
import warnings
from collections.abc import Sequence
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from duologue.analysis.frames import HIGH, LOW
from duologue.hashing import digest

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
SEQUENTIAL = "viridis"
# As many as have a colour of their own. Tables hold them all.
MAX_SERIES = len(PALETTE)
MAX_NAME_CHARS = 120
MAX_LABEL_CHARS = 48
MUTED = "#6B7280"
WIDTH_INCHES = 6.5
_DASHES = ("-", "--", ":", "-.")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

matplotlib.rcParams.update(
    {
        # Names are users' text: `$` must not start a formula.
        "text.parse_math": False,
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
        "font.family": "sans-serif",
        "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.prop_cycle": cycler(color=PALETTE),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.edgecolor": MUTED,
        "grid.color": "#E5E7EB",
        "xtick.color": MUTED,
        "ytick.color": MUTED,
        "xtick.labelcolor": "black",
        "ytick.labelcolor": "black",
        "legend.frameon": False,
        "lines.linewidth": 1.6,
        "lines.markersize": 4.5,
        "image.cmap": SEQUENTIAL,
        "savefig.dpi": 200,
        "svg.fonttype": "none",
        "svg.hashsalt": "duologue",
    }
)


def new_figure(width: float = WIDTH_INCHES, height: float = 3.4) -> Figure:
    """A figure, sized in inches. The default spans a paper's page.

    Log axes need a plain tick formatter, since their default one writes formulas.
    """
    return Figure(figsize=(width, height), layout="constrained")


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def to_svg(figure: Figure) -> str:
    """Renders SVG. Text stays text, so the viewer's fonts draw scripts that matplotlib's lack."""
    drawn = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s)Glyph .* missing from font")
        figure.savefig(drawn, format="svg", metadata={"Date": None, "Creator": None})
    return _NOT_XML.sub("\ufffd", drawn.getvalue())


def first_names(names: pl.Series | Sequence[str], most: int = MAX_SERIES) -> tuple[list[str], str]:
    """The first few distinct names, and a caption's sentence if that is not all."""
    distinct = list(dict.fromkeys(names))
    is_cut = len(distinct) > most
    return distinct[:most], f" It shows the first {most} of {len(distinct):,}." * is_cut


def wrapped(name: str, width: int = 28) -> str:
    return fill(shortened(name, MAX_NAME_CHARS), width)


def shortened(name: str, limit: int = MAX_LABEL_CHARS) -> str:
    """A name that is cut ends in its hash, so that two long names never get the same label."""
    if len(name) <= limit:
        return name
    half = (limit - len("… #1234")) // 2
    return f"{name[:half]}…{name[-half:]} #{digest(ascii(name))[:4]}"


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


def integer_ticks(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def label_rows(axes: Axes, labels: Sequence[str], **settings: Any) -> None:
    """Names the rows at y = 0, 1, ... from the top down. `settings` go to `axes.set`."""
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), **settings)


def legend(figure: Figure, axes: Sequence[Axes], columns: int = 3) -> None:
    """Adds a legend below the charts. matplotlib's own would leave out a name such as `_a`."""
    drawn: list[Any] = [one for own in axes for one in (*own.lines, *own.containers)]
    labelled = {str(one.get_label()): one for one in drawn}
    named = {label: one for label, one in labelled.items() if label.startswith(" ")}
    labels = [wrapped(label.strip()) for label in named]
    figure.legend(
        named.values(), labels, loc="outside lower center", ncols=columns, fontsize="small"
    )


def credit(figure: Figure, text: str) -> None:
    """Writes a credit in the figure itself, since an exported one loses its caption."""
    figure.suptitle(text, x=0.99, ha="right", fontsize="x-small", color=MUTED)


def legend_label(name: str) -> dict[str, Any]:
    """A label for `legend`, which knows it by its leading space."""
    return {"label": f" {name}"}


def error_bars(frame: pl.DataFrame, value: str) -> Any:
    """The lengths of each row's interval below and above. NaN draws none."""
    ends = frame.select(below=pl.col(value) - pl.col(LOW), above=pl.col(HIGH) - pl.col(value))
    return ends.select(pl.all().clip(0)).to_numpy().T


def grouped_bars(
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
            axes.barh(places, own[value], thickness, color=colour(index), **legend_label(policy))
            axes.errorbar(
                own[value],
                places,
                xerr=error_bars(own, value),
                fmt="none",
                ecolor="0.25",
                elinewidth=1,
            )
    label_rows(axes, [wrapped(one, 32) for one in rows], xlabel=value)
    axes.grid(axis="x")
    legend(figure, [axes])
    credit(figure, labeller)
    return figure
