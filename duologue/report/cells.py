"""Builds the report's tables, and formats their values for people. CSV keeps every digit."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, NamedTuple

import polars as pl

MISSING = "\u2013"
MINUS = "\u2212"
_P_VALUE = re.compile(r"p( \(.*\))?$")


class FormattedTable(NamedTuple):
    """A table whose values are formatted as text."""

    headers: list[str]
    is_numeric: list[bool]
    rows: list[tuple[str, ...]]


def format_table(frame: pl.DataFrame) -> FormattedTable:
    columns = [list(map(_formatter(column), column)) for column in frame.fill_nan(None)]
    is_numeric = [dtype.is_numeric() for dtype in frame.dtypes]
    return FormattedTable(frame.columns, is_numeric, list(zip(*columns, strict=True)))


def as_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, pl.Series | list):
        return ", ".join(map(as_words, value))
    return MISSING if value is None else str(value)


def _formatter(column: pl.Series) -> Callable[[Any], str]:
    if not column.dtype.is_numeric():
        return as_words
    finite = [value for value in column if value is not None and math.isfinite(value)]
    decimals = 0 if column.dtype.is_integer() else _decimals(column.name, finite)
    is_unsigned = min(finite, default=0) >= 0

    def write(value: float | None) -> str:
        if value is None:
            return MISSING
        if is_unsigned and value > 0 and round(value, decimals) == 0:
            return f"<{10**-decimals}"
        return f"{value:z,.{decimals}f}".replace("-", MINUS)

    return write


def _decimals(header: str, values: list[float]) -> int:
    """One precision for a column: finer for prices and p-values, and if all of it is small."""
    if header.endswith(" price"):
        return next((n for n in range(2, 6) if all(round(one, n) == one for one in values)), 6)
    largest = max(map(abs, values), default=0)
    if _P_VALUE.match(header) or 0 < largest <= 0.05:
        return 3
    return 2 if largest < 1000 or min(map(abs, values)) < 100 else 0


def frame_of(rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """Without the columns that no row has a value for."""
    frame = pl.DataFrame(list(rows), infer_schema_length=None)
    return frame.drop(column.name for column in frame if column.null_count() == frame.height)


def without_lone_run(frame: pl.DataFrame, runs: Sized) -> pl.DataFrame:
    return frame.drop("Run", strict=False) if len(runs) == 1 else frame
