"""`duologue table`: a paper's main table and its methods paragraph."""

from collections.abc import Sequence

from rich.console import Console

from duologue.analysis.paper.layout import groups_of
from duologue.analysis.paper.main_table import main_table
from duologue.analysis.paper.methods import methods_paragraph
from duologue.analysis.paper.outcomes import outcome_names
from duologue.analysis.stats.flags import listed
from duologue.analysis.stats.results import require_judge
from duologue.analysis.study import Study
from duologue.report import saving
from duologue.report.paper import PLAIN, TITLE, groups_in, headers_of, paper_files
from duologue.terminal import make_table, plain, print_table


def print_main_table(
    study: Study,
    console: Console,
    *,
    groups: str | None,
    rows: str | None,
    baseline: str | None,
    dimensions: Sequence[str],
    judge: str | None,
    out: str | None,
) -> None:
    require_judge(study)
    laid_out = groups_of(study, judge, groups, rows)
    table, methods = main_table(laid_out, baseline, dimensions), methods_paragraph(laid_out)
    lines = [
        [label if place == 0 else "", *row]
        for label, own in groups_in(table, PLAIN)
        for place, row in enumerate(own)
    ]
    console.print(plain(TITLE, "bold"))
    skip = int(not any(group.label for group in laid_out))  # Then no column names the groups.
    headers = ["", *headers_of(table)][skip:]
    print_table(make_table(headers, [line[skip:] for line in lines], 2 - skip), console)
    console.print(plain(table.caption.replace("Bold is", "Brackets mark"), "dim"), end="\n\n")
    for note in study.notes:
        console.print(plain(note.text), end="\n\n")
    for warning in table.warnings:
        console.print(plain(f"Warning: {warning}", "yellow"), end="\n\n")
    console.print(plain(methods), end="\n\n")
    shown = {name for group in laid_out for name in group.panel.judge_names.values()}
    every = (name for panel in study.panels for name in panel.judge_names.values())
    for option, names in (
        ("--judge shows another's scores", [one for one in every if one not in shown]),
        ("--dimension can also name an outcome", outcome_names(laid_out)),
    ):
        if names:
            console.print(plain(f"{option}: {listed(names)}.", "dim"))
    if out is None:
        console.print(plain("--out FOLDER writes these as LaTeX, Markdown and CSV.", "dim"))
    else:
        saving.save_paper(out, files := paper_files(table, methods))
        console.print(plain(f"Wrote {', '.join(files)} to {out}"), soft_wrap=True)
