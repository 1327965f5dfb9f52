"""The tables, charts and notes that analyses return, for the report and the terminal to render."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """A titled data frame. `name` is its file's stem, and its column names are its headers."""

    name: str
    title: str
    frame: pl.DataFrame
    caption: str = ""
    # Those that the page shows elsewhere, for the table's own files to carry.
    warnings: Sequence[str] = ()
    # The page and the terminal leave it out.
    is_only_exported: bool = False


@dataclass(frozen=True)
class Chart:
    """A titled matplotlib figure. `name` is its file's stem."""

    name: str
    title: str
    figure: "Figure"
    caption: str = ""


@dataclass(frozen=True)
class Note:
    """A paragraph of text or a warning."""

    text: str
    is_warning: bool = False


Block = Table | Chart | Note


@dataclass(frozen=True)
class Section:
    """A titled group of blocks. One with no blocks is left out."""

    name: str
    title: str
    blocks: Sequence[Block]


class Annotation(NamedTuple):
    """What a transcript shows beside a move, such as its strategy or its rating.

    Without a `seat` it is about the whole turn, and without a `turn` about the whole episode.
    `figures` and `details` are labelled texts, of which a terminal prints only the figures.
    `level`, from 0 to 1, is drawn as a bar.
    """

    turn: int | None
    seat: int | None
    label: str
    text: str
    level: float | None = None
    figures: Sequence[tuple[str, str]] = ()
    details: Sequence[tuple[str, str]] = ()
