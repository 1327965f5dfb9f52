"""`duologue compare`: a study's statistics on a terminal."""

import polars as pl
from rich.console import Console

from duologue.analysis.blocks import Block, Note, Table
from duologue.analysis.stats.results import require_judge
from duologue.analysis.stats.sections import sections
from duologue.analysis.study import Study
from duologue.terminal import make_table, plain, print_table

SMALLEST_P_SHOWN = 0.001


def print_comparison(
    study: Study, baseline: str | None, dimension: str | None, console: Console
) -> None:
    require_judge(study)
    found = sections(study, baseline, dimension, brief=True)
    for warning in dict.fromkeys(one for run in study.runs for one in run.manifest.warnings):
        console.print(plain(f"Warning: {warning}", "yellow"))
    for note in study.notes:
        print_block(note, console)
    for section in found:
        console.print(plain(section.title, "bold underline"), end="\n\n")
        for block in section.blocks:
            print_block(block, console)


def print_block(block: Block, console: Console, digits: int | None = None) -> None:
    """A note or a table. With `digits`, a table's figures are printed with that many places."""
    if isinstance(block, Note):
        prefix, style = ("Warning: ", "yellow") if block.is_warning else ("", "")
        console.print(plain(prefix + block.text, style), end="\n\n")
    elif isinstance(block, Table):
        console.print(plain(block.title, "bold"))
        console.print(plain(block.caption, "dim"))
        rounded = () if digits is None else pl.col(pl.Float64).cast(pl.Decimal(scale=digits))
        print_frame(block.frame.with_columns(rounded), console)


def print_frame(frame: pl.DataFrame, console: Console) -> None:
    """A header's words are stacked, which keeps a wide table narrow."""
    is_text = [dtype == pl.String for dtype in frame.dtypes]
    num_text = max((place + 1 for place, text in enumerate(is_text) if text), default=0)
    is_p = [name in ("p", "p (Holm)") for name in frame.columns] if "p (Holm)" in frame else []
    rows = (
        [_p_value(value) if is_p and is_p[place] else value for place, value in enumerate(row)]
        for row in frame.rows()
    )
    headers = [name.replace(" ", "\n", 1) for name in frame.columns]
    print_table(make_table(headers, rows, num_text), console)


def _p_value(p: float | None) -> str | None:
    if p is None:
        return None
    return f"<{SMALLEST_P_SHOWN}" if p < SMALLEST_P_SHOWN else f"{p:.3f}"
