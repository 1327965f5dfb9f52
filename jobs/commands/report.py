"""`duologue report`."""

from typing import Annotated

import typer
from rich.console import Console

from duologue.terminal import printer

# A transcript takes about 10 kB of the file.
NUM_TRANSCRIPTS, MAX_TRANSCRIPTS = 300, 20_000

app = typer.Typer()


@app.command()
def report(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Run folders, or a pipeline's or grid's.")
    ],
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Instead of report.html in the first RUN.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="POLICY", help="What the others are compared with.")
    ] = None,
    dimension: Annotated[
        str | None, typer.Option(metavar="NAME", help="The score to compare, such as goal.")
    ] = None,
    transcripts: Annotated[
        int, typer.Option(min=0, max=MAX_TRANSCRIPTS, metavar="N", help="How many to embed.")
    ] = NUM_TRANSCRIPTS,
    export: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="Also write tables as CSV, Markdown and LaTeX, and charts as SVG.",
        ),
    ] = None,
) -> None:
    """Write one HTML file of tables, charts and transcripts, also while a run is going."""
    from duologue.analysis.blocks import Note
    from duologue.report import saving
    from duologue.report.build import build_report
    from duologue.report.document import to_html
    from duologue.report.formats import files_of
    from duologue.store.folder import join_path

    echo = printer(Console())
    if out is not None:
        saving.check_page(out)
    if export is not None:
        saving.check_export(export)
    built = build_report(runs, transcripts, baseline, dimension)
    if out is None:
        saving.check_page(out := join_path(runs[0], "report.html"))
    blocks = [block for section in built.sections for block in section.blocks]
    files = {block.name: files_of(block) for block in blocks if not isinstance(block, Note)}
    if export is not None:
        echo(f"Wrote {saving.save_export(export, built, files):,} files to {export}")
    saving.save_page(out, to_html(built, files))
    num_shown, total = len(built.transcripts["items"]), sum(built.transcripts["totals"].values())
    echo(f"Wrote {out}" + (f", with {num_shown:,} of {total:,} transcripts" if total else ""))
    if num_warnings := sum(isinstance(block, Note) and block.is_warning for block in blocks):
        echo(f"Warnings in it, to read before quoting its numbers: {num_warnings}")
