"""Exports tables and charts as CSV, Markdown, LaTeX and SVG, escaping users' and models' text."""

import csv
import io
import re
from collections.abc import Iterable

import polars as pl

from duologue.analysis.blocks import Chart, Note, Section, Table
from duologue.analysis.charts import to_svg
from duologue.report.cells import MINUS, MISSING, as_words, format_table
from duologue.spreadsheet import as_text

MAX_ROWS_IN_A_FLOAT = 36
LATEX_PACKAGES = "% Needs \\usepackage{booktabs} and \\usepackage{graphicx}.\n"
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]|~$&<>]")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # After a row's end, these would be read as its options.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        MISSING: "--",
        MINUS: "$-$",
        "\u00d7": r"$\times$",
        "\u03b1": r"$\alpha$",
        "\u03b3": r"$\gamma$",
        "\u03c1": r"$\rho$",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "→": r"$\rightarrow$",
        "Δ": r"$\Delta$",
        "Ω": r"$\Omega$",
        "η": r"$\eta$",
        "κ": r"$\kappa$",
        "λ": r"$\lambda$",
        "τ": r"$\tau$",
    }
)


def files_by_block(sections: Iterable[Section]) -> dict[str, dict[str, str]]:
    blocks = (block for section in sections for block in section.blocks)
    return {block.name: files_of(block) for block in blocks if not isinstance(block, Note)}


def files_of(block: Table | Chart) -> dict[str, str]:
    """A block's exported files, by suffix."""
    if isinstance(block, Chart):
        return {"svg": to_svg(block.figure)}
    return {"csv": to_csv(block.frame), "md": to_markdown(block), "tex": to_latex(block)}


def to_csv(frame: pl.DataFrame) -> str:
    def cell(value: object) -> object:
        is_text = isinstance(value, str | list)
        return as_text(as_words(value)) if is_text else value

    text = io.StringIO()
    # Quoted, so that a spreadsheet that also splits at semicolons or tabs starts no cell in a text.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(as_text, frame.columns))
    writer.writerows(map(cell, row) for row in frame.fill_nan(None).iter_rows())
    return text.getvalue()


def to_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    headers, is_numeric, rows = format_table(table.frame)
    caption = with_warnings(table.caption, table.warnings)
    return "".join(
        [
            line(map(markdown_text, headers)),
            line("---:" if is_right else "---" for is_right in is_numeric),
            *(line(map(markdown_text, row)) for row in rows),
            f"\n**{markdown_text(table.title)}.** {markdown_text(caption)}".rstrip() + "\n",
        ]
    )


def to_latex(table: Table) -> str:
    """A float cannot span pages and would lose its last rows, so a long table becomes several."""
    headers, is_numeric, rows = format_table(table.frame)

    head, *lines = (latex_row(map(latex_text, row)) for row in (headers, *rows))
    columns = "".join("r" if one else "l" for one in is_numeric)

    def piece(start: int) -> str:
        body = [head, r"    \midrule", *lines[start : start + MAX_ROWS_IN_A_FLOAT]]
        if start:
            return latex_float(body, columns, f"{table.title}, continued.")
        caption = with_warnings(f"{table.title}. {table.caption}", table.warnings)
        return latex_float(body, columns, caption, file_stem(table.name))

    pieces = map(piece, range(0, len(rows) or 1, MAX_ROWS_IN_A_FLOAT))
    return LATEX_PACKAGES + "\\clearpage\n".join(pieces)


def latex_row(cells: Iterable[str]) -> str:
    return "    " + " & ".join(cells) + r" \\"


def latex_float(body: Iterable[str], columns: str, caption: str, label: str = "") -> str:
    lines = [
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{latex_text(caption)}}}",
        *([rf"  \label{{tab:{label}}}"] if label else []),
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"  \begin{{tabular}}{{{columns}}}",
        r"    \toprule",
        *body,
        r"    \bottomrule",
        r"  \end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def with_warnings(caption: str, warnings: Iterable[str]) -> str:
    """A table that leaves the report takes its warnings along."""
    return " ".join([caption, *(f"Warning: {one}" for one in warnings)])


def file_stem(name: str) -> str:
    """A safe file name from a block's name, which may hold any judge's or run's name."""
    return re.sub(r"[^a-z0-9_]+", "-", name.lower())[:100].strip("-") or "block"


def markdown_text(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", _one_line(text))


def latex_text(text: str) -> str:
    """Hyphens are kept apart, or they would be set as one dash."""
    return "-{}".join(part.translate(_LATEX) for part in re.split("-(?=-)", _one_line(text)))


def _one_line(text: str) -> str:
    return _BLANKS.sub(" ", text).strip()
