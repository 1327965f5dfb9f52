"""HTML for a notebook's output cells. Every text is escaped, and nothing is loaded or run."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from duologue.terminal import escape_controls


class Grid(NamedTuple):
    """A table. The first `num_text` columns are text, and the rest are figures."""

    headers: Sequence[str]
    rows: Iterable[Sequence[object]]
    num_text: int


def as_html(parts: Iterable[str | Grid]) -> str:
    """Paragraphs and tables. The classes keep MathJax from reading $5 and $6 as a formula."""
    body = "".join(_tag("p", one) if isinstance(one, str) else _table(one) for one in parts)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _table(grid: Grid) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        sides = ("left" if number < grid.num_text else "right" for number in range(len(cells)))
        return f"<tr>{''.join(map(_tag, [tag] * len(cells), cells, sides))}</tr>"

    body = "".join(row("td", cells) for cells in grid.rows)
    return f"<table><thead>{row('th', grid.headers)}</thead><tbody>{body}</tbody></table>"


def _tag(name: str, text: object, side: str = "left") -> str:
    style = f"text-align:{side};vertical-align:top;white-space:pre-wrap"
    return f'<{name} style="{style}">{escape(escape_controls(str(text).strip()))}</{name}>'
