"""`duologue show`."""

from enum import StrEnum
from typing import Annotated

import typer
from rich.console import Console

from duologue import registry
from duologue.errors import InputError

app = typer.Typer()


class Reader(StrEnum):
    SEAT_0 = "0"
    SEAT_1 = "1"
    JUDGE = "judge"


class Status(StrEnum):
    OK = "ok"
    SCORED = "scored"
    UNJUDGED = "unjudged"
    FAILED = "failed"


@app.command()
def show(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    episode: Annotated[
        str | None, typer.Argument(help="An episode's or a context's id, or its start.")
    ] = None,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="Print exactly what each seat and judge was shown.")
    ] = False,
    seat: Annotated[
        Reader | None, typer.Option(help="Print the prompts of only this seat, or of the judges.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="List only this policy's episodes. Twice: a pairing's."),
    ] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME", help="List only this scenario: id or codename.")
    ] = None,
    status: Annotated[
        Status | None, typer.Option(help="List only these. failed: in play or in judging.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 50,
    skip: Annotated[int, typer.Option(min=0, help="How many to pass over first.")] = 0,
) -> None:
    """List a run's episodes or lookahead contexts, or show one with its scores."""
    from duologue.show.listing import Wanted
    from duologue.store.folder import Folder
    from duologue.store.manifest import read_manifest

    kind = registry.kind_of(read_manifest(Folder(run)))
    wanted = Wanted(policy or (), scenario, status and str(status), skip, limit)
    readers = [str(reader) for reader in ([seat] if seat else Reader)] if prompts or seat else None
    if episode is None and readers:
        raise InputError(f"Name an episode. `duologue show {run}` lists them.")
    if episode is None:
        kind.list_items(run, wanted, Console())
    elif wanted.is_narrowed:
        raise InputError(
            "--policy, --scenario, --status and --skip are for the list. Drop them or the id."
        )
    else:
        kind.show_item(run, episode, readers, Console())
