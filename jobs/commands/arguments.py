"""Arguments that several commands take."""

from typing import Annotated

import typer

ConfigArgument = Annotated[str, typer.Argument(help="A YAML file, or a preset such as demo.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Such as out=runs/first tasks.limit=10."),
]
PilotSize = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=100_000,
        metavar="UNITS",
        help="How many units the pilot runs in each stage. Without it, at most a tenth of them.",
    ),
]
