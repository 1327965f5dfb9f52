"""The main table as LaTeX, Markdown and CSV."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from duologue.analysis.paper.main_table import DECIMALS, MainTable
from duologue.analysis.stats.results import heading
from duologue.report.cells import MINUS, MISSING
from duologue.report.formats import (
    LATEX_PACKAGES,
    latex_float,
    latex_row,
    latex_text,
    markdown_text,
    to_csv,
    with_warnings,
)

TITLE = "Main results"
METHODS = "methods"


class Style(NamedTuple):
    """How a format escapes a text, makes it bold, and raises a mark."""

    text: Callable[[str], str]
    bold: str
    mark: str


PLAIN = Style(str, "[{}]", "{}")
_MARKDOWN = Style(markdown_text, "**{}**", "{}")
# A mark takes no width, so that the digits of a column stay in line.
_LATEX = Style(latex_text, r"\textbf{{{}}}", r"\rlap{{\textsuperscript{{{}}}}}")


def headers_of(table: MainTable) -> list[str]:
    return ["Method", *map(heading, table.cells["dimension"].unique(maintain_order=True)), "N"]


def groups_in(table: MainTable, style: Style) -> Iterator[tuple[str, list[list[str]]]]:
    """Each group's label, with its rows' cells."""

    def figure(cell: dict[str, Any]) -> str:
        mean = cell["mean"]
        text = style.text(MISSING if mean is None else f"{mean:z.{DECIMALS}f}".replace("-", MINUS))
        mark = style.mark.format(style.text(cell["mark"])) if cell["mark"] else ""
        return (style.bold.format(text) if cell["is_best"] else text) + mark

    for (label,), group in table.cells.group_by("group", maintain_order=True):
        rows = [
            [style.text(row), *map(figure, own.iter_rows(named=True)), f"{max(own['scored']):,}"]
            for (row,), own in group.group_by("row", maintain_order=True)
        ]
        yield style.text(label), rows


def paper_files(table: MainTable, methods: str) -> dict[str, str]:
    return {
        "main.tex": _to_latex(table),
        "main.md": _to_markdown(table),
        "main.csv": to_csv(table.cells),
        f"{METHODS}.tex": latex_text(methods) + "\n",
        f"{METHODS}.md": markdown_text(methods) + "\n",
    }


def _to_latex(table: MainTable) -> str:
    headers = headers_of(table)
    lines = [latex_row(map(latex_text, headers))]
    for label, rows in groups_in(table, _LATEX):
        title = [latex_row([rf"\multicolumn{{{len(headers)}}}{{l}}{{\textit{{{label}}}}}"])]
        lines += [r"    \midrule", *title * bool(label), *map(latex_row, rows)]
    caption = with_warnings(f"{TITLE}. {table.caption}", table.warnings)
    columns = "l" + r"r@{\hspace{1.4em}}" * (len(headers) - 2) + "r"
    return LATEX_PACKAGES + latex_float(lines, columns, caption, "main")


def _to_markdown(table: MainTable) -> str:
    headers = list(map(markdown_text, headers_of(table)))
    lines = [headers, ["---", *["---:"] * (len(headers) - 1)]]
    for label, rows in groups_in(table, _MARKDOWN):
        lines += [[f"*{label}*", *[""] * (len(headers) - 1)]] * bool(label) + rows
    caption = markdown_text(with_warnings(table.caption, table.warnings))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n**{TITLE}.** {caption}\n"
