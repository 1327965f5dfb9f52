"""The `duologue` command. Commands import what they need when called, so `--help` is quick."""

import io
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from duologue.errors import DuologueError, InputError
from duologue.jobs.commands import audit, export, launching, play, results
from duologue.jobs.commands.arguments import ConfigArgument, Overrides
from duologue.terminal import escape_controls

app = typer.Typer(
    help="Play and judge goal-driven conversations between language models.",
    epilog="The exit status is 0 if all work is done, 2 for a bad config or input, 130 after "
    "Ctrl-C or SIGTERM, and 1 for anything else, such as a failed episode.",
    rich_markup_mode="markdown",
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks can print local variables, and so keys.
    pretty_exceptions_enable=False,
)
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"duologue {version('duologue')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None: ...


@app.command()
def run(config: ConfigArgument, overrides: Overrides = None) -> None:
    """Run a job. Running it again with the same `out` resumes it."""
    from duologue import registry
    from duologue.jobs.launch import launch
    from duologue.jobs.status.summary import print_status
    from duologue.store.folder import Folder
    from duologue.store.manifest import read_manifest

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    out, finished, num_failed = launch(config, overrides or ())
    console = Console()
    console.print()
    print_status(out, console)
    if registry.kind_of(read_manifest(Folder(finished.path))).transcript_table:
        console.out(escape_controls(f"Transcripts: duologue show {finished.path}"), highlight=False)
    raise typer.Exit(1 if num_failed else 0)


@app.command()
def status(run: RunArgument) -> None:
    """Show a run's counts, failures, tokens and mean scores, also while it runs.

    For a running job, it adds the time left, the bottleneck, and each model's pace and load over
    the last half minute. It only reads the folder, so it works from any machine that can.
    """
    from duologue.jobs.status.summary import print_status

    print_status(run, Console())


@app.command("import")
def import_(
    source: Annotated[str, typer.Argument(help="A local file or folder of episodes.")],
    out: Annotated[
        str,
        typer.Option(
            metavar="RUN",
            help="The run folder to add them to. It cannot also hold played episodes.",
        ),
    ],
    tasks: Annotated[
        str | None,
        typer.Option(
            help="A task source to match the episodes with, such as `sotopia`. Without profiles, "
            "task ids and relationships are inferred from the text, and may differ from the "
            "published ones."
        ),
    ] = None,
) -> None:
    """Read published episodes and their scores into a run folder.

    It reads SOTOPIA's and SOTOPIA-π's exports as JSON, JSON Lines or CSV, EpisodeLogs (also in a
    `dump.rdb`), SOTOPIA-π's `human_eval` folder, and CaSiNo's dialogues.

    An episode's task comes from the first of these that has it: the profiles beside an EpisodeLog,
    `--tasks` (matched by id or text), the export's own scenario and goals, or what the players were
    told in turn 0. The last lacks the text that only the judge reads. SOTOPIA's short export, which
    lacks `raw_messages`, has no passes.

    Policies are named after their models, and the judge is `imported-MODEL`, with a suffix if its
    dimensions are not SOTOPIA's seven. A missing name becomes `unknown`. A judging with a missing
    or invalid score is stored as failed. Episodes that the folder already has are skipped, and so
    are those with more than two players. A bad record stops the import before anything is written,
    except in a `dump.rdb`, where it is skipped. A record may have 16 MB, 32 levels of nesting and
    10,000 turns, and a Python literal in it 1,048,576 characters.
    """
    from duologue.jobs.importing import import_episodes
    from duologue.jobs.status.summary import print_status

    import_episodes(source, out, tasks)
    print_status(out, Console())


@app.command()
def prompts(
    folder: Annotated[
        Path, typer.Argument(help="Where to write them. A file that is there already is kept.")
    ],
) -> None:
    """Copy the built-in prompt templates to a folder, to edit and use as `prompts=FOLDER`."""
    from duologue.prompts import Prompts

    for name, source in Prompts.load().sources.items():
        path = folder / name
        is_new = not path.exists()
        try:
            if is_new:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(source, encoding="utf-8")
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror}).") from None
        print(escape_controls(f"{'Wrote' if is_new else 'Kept your'} {path}"))


for commands in (launching, results, audit, export, play):
    app.add_typer(commands.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal may not be UTF-8.
    try:
        app(prog_name="duologue")
    except DuologueError as error:
        print(escape_controls(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
