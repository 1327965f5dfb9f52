"""`duologue check`."""

import json
import os
import signal
import tempfile
from contextlib import ExitStack
from typing import Annotated

import typer
from rich.console import Console

from duologue.errors import InputError, StartupError
from duologue.jobs.commands.arguments import ConfigArgument, Overrides, PilotSize
from duologue.terminal import printer

app = typer.Typer()


@app.command()
def check(
    config: ConfigArgument,
    overrides: Overrides = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the figures as one JSON object.")
    ] = False,
    pilot: PilotSize = None,
    keep: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Keep the pilot's run in this new folder.")
    ] = None,
) -> None:
    """Start every model, run a small pilot, and project the job's time, GPU-hours and cost."""
    from duologue.jobs.check.job import check_job
    from duologue.jobs.check.printing import print_check, print_transcript, summarise
    from duologue.store.folder import Folder

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if keep and (os.path.isfile(keep) or Folder(keep).names()):
        raise InputError(f"--keep: {keep} is a file, or holds other files. Name a new folder.")
    log, results = Console(stderr=True), Console(stderr=as_json)
    with ExitStack() as stack:
        scratch = keep or stack.enter_context(tempfile.TemporaryDirectory(prefix="duologue-pilot-"))
        try:
            stages = check_job(config, overrides or (), scratch, pilot, log)
        except StartupError as error:
            printer(log)(error.log)
            raise
        results.print()
        print_transcript(stages, results)
        print_check(stages, results)
        figures = summarise(stages)
    if as_json:
        print(json.dumps(figures, indent=2))
    raise typer.Exit(0 if figures["ok"] else 1)
