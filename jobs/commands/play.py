"""`duologue play`."""

import signal
from typing import Annotated

import typer
from rich.console import Console

from duologue.jobs.commands.arguments import ConfigArgument

app = typer.Typer()


@app.command()
def play(
    config: ConfigArgument,
    participant: Annotated[
        str,
        typer.Option(
            metavar="ID",
            help="The policy name that your episodes are stored under. Use a pseudonym.",
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Overrides of the config, such as `out=runs/people max_turns=10`.",
        ),
    ] = None,
    seat: Annotated[
        int | None,
        typer.Option(
            min=0, max=5, help="Your seat. Seat 0 opens.", show_default="the tested seat, or 0"
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="POLICY", help="Your partner.", show_default="the only one"),
    ] = None,
    episodes: Annotated[
        int,
        typer.Option(
            min=1,
            max=1000,
            help="How many to play against this partner in this seat, counting those already "
            "played.",
        ),
    ] = 1,
) -> None:
    """Take a seat yourself, against a model. The same command again resumes.

    Type text to speak, or use `/gesture TEXT`, `/action TEXT`, `/pass`, `/leave` or `/help`. In a
    group, `/to Bo, Cy: TEXT` is private. In a game, each turn lists your moves, which you type as
    `/submit_deal 2 1 1` or `/submit_deal Food=2 Water=1 Firewood=1`. You get the widest `view` and
    `goal_tags` of the config's policies, but never `omniscient`. Without `out`, episodes go to
    `runs/NAME-play`.
    """
    from duologue.jobs.play.job import play
    from duologue.jobs.play.plan import PlayOptions

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    asked = PlayOptions(participant, seat, against, episodes)
    raise typer.Exit(1 if play(config, overrides or (), asked, Console()) else 0)
