"""`duologue compare` and `duologue hard`."""

from typing import Annotated

import typer
from rich.console import Console

app = typer.Typer()
Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="Run, pipeline or grid folders.")]
Dimension = Annotated[
    str | None, typer.Option(help="Such as relationship, or overall.", show_default="goal")
]


@app.command()
def compare(
    runs: Runs,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="POLICY", help="What to subtract.", show_default="the plainest"),
    ] = None,
    dimension: Dimension = None,
) -> None:
    """Print a leaderboard, the pairing matrix and paired differences, with 95% intervals."""
    from duologue.jobs.compare import print_comparison

    print_comparison(runs, baseline, dimension, Console())


@app.command()
def hard(
    runs: Runs,
    policy: Annotated[str, typer.Option(help="For whom the tasks are to be hard.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A new .yaml or .json file.")],
    size: Annotated[int, typer.Option(min=1, help="How many (scenario, seat) entries.")] = 20,
    dimension: Dimension = None,
    judge: Annotated[str | None, typer.Option(help="Whose scores, if there are several.")] = None,
) -> None:
    """Mine the hardest scenarios and seats into a file for tasks.split."""
    from duologue.jobs.hard import write_hard_split

    write_hard_split(runs, policy, out, size, dimension, judge, Console())
