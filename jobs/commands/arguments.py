"""Arguments that several commands take."""

from typing import Annotated

import typer

ConfigArgument = Annotated[
    str, typer.Argument(help="A YAML or JSON file, or a preset such as `demo`.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...",
        help="Overrides of the config, such as `out=runs/first tasks.limit=10`.",
    ),
]
PilotSize = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=100_000,
        metavar="UNITS",
        help="How many units of each kind the pilot runs in each stage. The default is a "
        "tenth of them, but at least 4 and at most twice `concurrency`.",
    ),
]
