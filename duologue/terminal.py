"""Keeps users' and models' text as text on a terminal: no markup, and no control codes."""

import re
from collections.abc import Callable, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# All control characters but newline and tab, and those that reorder or break a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def plain(text: object, style: str = "") -> Text:
    return Text(escape_controls(str(text)), style=style)


def printer(console: Console) -> Callable[[str], None]:
    return lambda text: console.print(plain(text), soft_wrap=True)


def make_table(headers: Sequence[str], rows: Iterable[Sequence[object]], num_text: int) -> Table:
    """The first `num_text` columns are text, and the rest are figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, header in enumerate(headers):
        table.add_column(plain(header), justify="left" if index < num_text else "right")
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def print_table(table: Table, console: Console) -> None:
    """At its full width, however narrow the terminal: a figure is never cut short."""
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table, crop=False, width=table.width)
    console.print()


def _cell(value: object) -> Text:
    if isinstance(value, float):
        return plain(f"{value:z.2f}")
    return plain("-" if value is None else f"{value:,}" if isinstance(value, int) else value)


Printable = Table | str
