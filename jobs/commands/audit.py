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
    """Show how judges agree with each other and with people, and their bias by length and seat.

    Above 50,000 episodes it uses a random sample of that many, which includes all that people
    rated. Across runs, episodes are matched by id and transcript.

    Both biases are least-squares slopes, by our own definitions. The length bias is in points for
    each doubling of 1 + the seat's words, with the scenario, seat and pairing held fixed. Words are
    split at spaces, which does not suit Chinese or Japanese. The seat bias is seat 1 minus seat 0,
    with the scenario and pairing held fixed.

    Ceiling is the r expected of a judge who knew the mean of very many raters. If b is the r
    between people and k is the harmonic mean of raters per seat, it is √(b / (b + (1 - b) / k)).
    The validity rate of a judge's reasoning is the share of raters who said yes, averaged over
    items, with Wilson's interval.
    """
    from duologue.jobs.audit.judges import print_agreement

    print_agreement(runs, Console(), digits=digits)


@app.command()
def audit(
    config: Annotated[str, typer.Argument(help="A config of one job. Only its judges are used.")],
    ratings: Annotated[
        str, typer.Option(metavar="FOLDER", help="SOTOPIA-π's `human_eval` folder.")
    ],
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder to make or resume.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...", help="Overrides of the config, such as `judge.prompt=toma`."
        ),
    ] = None,
) -> None:
    """Let your judges score the 126 conversations that SOTOPIA-π's raters scored, and compare.

    Nothing is played. It exits with 1 if a judging failed, and the same command resumes.
    """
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
        Path | None,
        typer.Option(
            metavar="FILE", help="The `.csv` file to write. The raters' guide is written beside it."
        ),
    ] = None,
    size: Annotated[
        int,
        typer.Option(
            min=1,
            max=MAX_SHEET_SIZE,
            help="How many episodes to draw. A larger sheet starts with the smaller one.",
        ),
    ] = DEFAULT_SHEET_SIZE,
    seed: Annotated[
        int, typer.Option(min=0, max=2**63 - 1, help="Decides the draw and its order.")
    ] = 0,
    reasoning: Annotated[
        bool,
        typer.Option(
            "--reasoning",
            help="Ask whether the judge's reasoning is valid. This shows its scores, so collect "
            "people's own scores first.",
        ),
    ] = False,
    judge: Annotated[
        str | None,
        typer.Option(
            help="The judge whose rubric or reasoning is shown.", show_default="the first"
        ),
    ] = None,
    dimension: Annotated[
        list[str] | None, typer.Option(help="Ask for only this dimension.")
    ] = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="When reading, let a rater's new answers replace their old ones."
        ),
    ] = False,
) -> None:
    """Write a blinded sheet of episodes for people to rate, or read filled ones back.

    A sheet shows no policy, model, thought, score or episode id. Its key stays in the run's
    `sheets/` folder, so keep the run from the raters. A text of over 16,000 characters continues in
    the raters' guide.

    A filled sheet is a CSV file of up to 128 MB, in UTF-8, UTF-16 or Windows-1252, whose rows and
    columns may be in any order. The rater's name comes from the column `rater`, or else from the
    file's name. An empty cell or `NA` is no answer.
    """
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
