"""`duologue export`."""

from typing import Annotated

import typer

from duologue.errors import InputError, suggest

app = typer.Typer()
AS_RUN = "as in the run"
FORMATS = ("sft", "dpo", "sotopia")


@app.command()
def export(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .jsonl or .parquet file.")],
    format: Annotated[
        str, typer.Option(help="sft; dpo for pairs of best and worst; sotopia for episodes.")
    ] = "sft",
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For sotopia: whose scores.", show_default="the only one"
        ),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose searches.", show_default="the only one"),
    ] = None,
    variant: Annotated[
        str | None, typer.Option(help="joint, mental-state or utterance.", show_default="joint")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="For sft.", show_default=AS_RUN)] = None,
    goal: Annotated[
        str | None,
        typer.Option(help="Whose counts: joint, target or partner.", show_default=AS_RUN),
    ] = None,
    max_states: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="For sft: of a context.", show_default=AS_RUN),
    ] = None,
    max_actions: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="For sft: of a mental state.", show_default=AS_RUN),
    ] = None,
    min_margin: Annotated[
        float | None, typer.Option(help="For dpo: the least gap in score.", show_default="any")
    ] = None,
    fraction: Annotated[
        float | None, typer.Option(help="The share of the scenarios to take.", show_default="1")
    ] = None,
) -> None:
    """Write training examples, or episodes in SOTOPIA's shape. No model is called."""
    from duologue.config.common import given
    from duologue.config.export import ExportConfig
    from duologue.data.export import check_destination
    from duologue.jobs.export_episodes import export_episodes
    from duologue.kinds.export import collect, write_dataset
    from duologue.store.folder import split_path
    from duologue.validation import validate

    for_training = {
        "policy": policy,
        "variant": variant,
        "min_margin": min_margin,
        "fraction": fraction,
        "threshold": threshold,
        "goal": goal,
        "max_states": max_states,
        "max_actions": max_actions,
    }
    folder, name = split_path(out)
    if format not in FORMATS:
        raise InputError(f"--format: Unknown format '{format}'. {suggest(format, FORMATS)}")
    if format == "sotopia":
        if unused := next(iter(given(**for_training)), None):
            flag = unused.replace("_", "-")
            raise InputError(f"--{flag} does nothing with --format sotopia. Remove it.")
        export_episodes(runs, judge, folder, name)
        return
    if judge is not None:
        raise InputError(f"--judge does nothing with --format {format}. Remove it.")
    keys = {"source": runs, "format": format} | given(**for_training)
    settings = validate(ExportConfig, keys, "export")
    check_destination(folder, name)
    write_dataset(collect(settings), folder, name)
