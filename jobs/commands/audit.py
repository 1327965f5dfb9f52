"""`duologue audit`, `sheet` and `agreement`: how far a judge can be trusted."""

import signal
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from duologue.errors import InputError

app = typer.Typer()
DEFAULT_SHEET_SIZE, MAX_SHEET_SIZE = 50, 2000


@app.command()
def agreement(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run or pipeline folders.")],
    digits: Annotated[int, typer.Option(min=0, max=10, help="Decimal places.")] = 2,
) -> None:
    """Show how judges agree with each other and with people, and their bias by length and seat."""
    from duologue.jobs.audit.judges import print_agreement

    print_agreement(runs, Console(), digits=digits)


@app.command()
def audit(
    config: Annotated[str, typer.Argument(help="A YAML file or a preset. Its judges are used.")],
    ratings: Annotated[str, typer.Option(metavar="FOLDER", help="SOTOPIA-π's human_eval folder.")],
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder to make or resume.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as judge.prompt=toma."),
    ] = None,
) -> None:
    """Let judges score the conversations that people rated, and compare the two."""
    from duologue.jobs.audit.judges import judge_rated, print_agreement

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    num_failed = judge_rated(config, overrides or (), ratings, out)
    print_agreement([out], Console(), only_audit=True)
    raise typer.Exit(1 if num_failed else 0)


@app.command()
def sheet(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    filled: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILLED]...", help="Sheets to read back.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The .csv file to write.")
    ] = None,
    size: Annotated[
        int, typer.Option(min=1, max=MAX_SHEET_SIZE, help="How many episodes to draw.")
    ] = DEFAULT_SHEET_SIZE,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Of the draw and its order.")] = 0,
    reasoning: Annotated[
        bool, typer.Option("--reasoning", help="Ask whether the judge's reasoning is valid.")
    ] = False,
    judge: Annotated[
        str | None, typer.Option(help="Whose rubric, or reasoning.", show_default="the first")
    ] = None,
    dimension: Annotated[
        list[str] | None, typer.Option(help="Ask for only this one. Repeat it for several.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Let a rater's new answers replace their old ones.")
    ] = False,
) -> None:
    """Write a blinded sheet of episodes for people to rate, or read filled ones back."""
    from duologue.jobs.audit.sheets import read_back, write_sheet

    if out and not filled:
        only = dimension or ()
        write_sheet(run, out, size=size, seed=seed, judge=judge, only=only, of_reasoning=reasoning)
    elif filled and not out:
        from duologue.jobs.audit.judges import print_agreement

        read_back(run, filled, replace=replace)
        print_agreement([run], Console(), only_audit=True)
    else:
        raise InputError("Give --out FILE.csv to write a sheet, or else filled sheets to read.")
