"""`duologue export`."""

from typing import Annotated, Any

import typer

from duologue.errors import InputError, suggest

app = typer.Typer()
AS_RUN = "as in the run"
FORMATS = ("sft", "dpo", "grpo", "sotopia")
EPISODES, CANDIDATES = "Choosing episodes", "Choosing a lookahead's or a search's candidates"


def _option(panel: str | None, help: str, default: str | bool = False, *names: str) -> Any:
    return typer.Option(*names, help=help, show_default=default, rich_help_panel=panel)


@app.command()
def export(
    context: typer.Context,
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .jsonl or .parquet file.")],
    format: Annotated[
        str,
        typer.Option(
            help="sft for turns, dpo for pairs, grpo for histories, sotopia for episodes."
        ),
    ] = "sft",
    min_score: Annotated[float | None, _option(None, "The least score to keep.", "any")] = None,
    min_margin: Annotated[
        float | None, _option(None, "For dpo: the least gap in score.", "any")
    ] = None,
    variant: Annotated[
        str | None, _option(None, "joint, mental-state or utterance.", "joint, if it thinks")
    ] = None,
    fraction: Annotated[float | None, _option(None, "The share of the scenarios.", "1")] = None,
    policy: Annotated[
        list[str] | None,
        _option(EPISODES, "Whose turns. It may be repeated.", "those with a model"),
    ] = None,
    seat: Annotated[int | None, _option(EPISODES, "Only this seat, counted from 0.")] = None,
    judge: Annotated[str | None, _option(EPISODES, "Whose scores.", "the first")] = None,
    dimension: Annotated[
        str | None, _option(EPISODES, "Which score, or overall.", "goal, or the first")
    ] = None,
    top: Annotated[
        float | None, _option(EPISODES, "The best share of each scenario and seat, such as 0.5.")
    ] = None,
    choose: Annotated[
        str | None, _option(EPISODES, "random takes as many by chance, as a control.", "best")
    ] = None,
    hints: Annotated[
        str | None, _option(EPISODES, "drop takes strategies and notes out of prompts.", "keep")
    ] = None,
    prompt: Annotated[
        str | None, _option(EPISODES, "Render in this style: sotopia or toma.", "as played")
    ] = None,
    allow_evaluation_scenarios: Annotated[
        bool,
        _option(
            EPISODES,
            "Keep SOTOPIA's 90, or a game's split test.",
            False,
            "--allow-evaluation-scenarios",
        ),
    ] = False,
    threshold: Annotated[float | None, _option(CANDIDATES, "For sft.", AS_RUN)] = None,
    strict: Annotated[
        bool, _option(CANDIDATES, "Never fall back on the best below it.", False, "--strict")
    ] = False,
    goal: Annotated[
        str | None, _option(CANDIDATES, "Whose counts: joint, target or partner.", AS_RUN)
    ] = None,
    max_states: Annotated[
        str | None, _option(CANDIDATES, "For sft: of a context. A number, or all.", AS_RUN)
    ] = None,
    max_actions: Annotated[
        str | None, _option(CANDIDATES, "For sft: of a mental state. A number, or all.", AS_RUN)
    ] = None,
) -> None:
    """Write training examples, or episodes in SOTOPIA's shape. No model is called."""
    from duologue.config.export import ExportConfig
    from duologue.data.export import check_destination
    from duologue.jobs.export_episodes import export_episodes
    from duologue.kinds.export import export as export_examples
    from duologue.store.folder import split_path
    from duologue.validation import validate

    keys = {
        key: value
        for key, value in context.params.items()
        if key in ExportConfig.model_fields and value is not False and value not in (None, (), [])
    }
    folder, name = split_path(out)
    if format not in FORMATS:
        raise InputError(f"--format: Unknown format '{format}'. {suggest(format, FORMATS)}")
    if format == "sotopia":
        for unused in sorted(keys.keys() - {"format", "judge"}):
            flag = unused.replace("_", "-")
            raise InputError(f"--{flag} does nothing with --format sotopia. Remove it.")
        export_episodes(runs, judge, folder, name)
        return
    settings = validate(ExportConfig, keys | {"source": runs}, "export")
    check_destination(folder, name)
    export_examples(settings, folder, name)
