"""`duologue serve`."""

import signal
from typing import Annotated

import typer

from duologue.jobs.commands.arguments import ConfigArgument, Overrides

app = typer.Typer()


@app.command()
def serve(
    config: ConfigArgument,
    overrides: Overrides = None,
    host: Annotated[
        str, typer.Option(help="Any but loopback needs a key in DUOLOGUE_SERVE_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
) -> None:
    """Keep a config's models up behind OpenAI's API, so that later jobs skip the loading."""
    from duologue.jobs.serve.job import serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    serve(config, overrides or (), host, port)
