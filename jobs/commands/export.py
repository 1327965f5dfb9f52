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
    out: Annotated[str, typer.Option(metavar="FILE", help="A `.jsonl` or `.parquet` file.")],
    format: Annotated[
        str,
        typer.Option(
            help="`sft` for single turns, `dpo` for pairs of replies, `grpo` for prompts, or "
            "`sotopia` for whole episodes."
        ),
    ] = "sft",
    min_score: Annotated[
        float | None,
        _option(
            None, "The lowest score to keep. For `dpo`, it applies to the chosen reply.", "any"
        ),
    ] = None,
    min_margin: Annotated[
        float | None, _option(None, "For `dpo`: the least gap between the two scores.", "any")
    ] = None,
    variant: Annotated[
        str | None,
        _option(
            None,
            "What to export of a policy that thinks: `mental-state` for its thoughts, "
            "`utterance` for its actions, or `joint` for both.",
            "joint",
        ),
    ] = None,
    fraction: Annotated[
        float | None, _option(None, "The share of the scenarios to take.", "1")
    ] = None,
    policy: Annotated[
        list[str] | None,
        _option(
            EPISODES,
            "The policy whose turns are exported.",
            "those that search, or else those with a model",
        ),
    ] = None,
    seat: Annotated[int | None, _option(EPISODES, "Only this seat, counted from 0.")] = None,
    judge: Annotated[
        str | None,
        _option(EPISODES, "The judge whose scores count.", "a game's rules, or the first"),
    ] = None,
    dimension: Annotated[
        str | None, _option(EPISODES, "The score that counts, or `overall`.", "goal, or the first")
    ] = None,
    top: Annotated[
        float | None,
        _option(EPISODES, "Keep the best share of each scenario and seat, such as 0.5."),
    ] = None,
    choose: Annotated[
        str | None, _option(EPISODES, "`random` keeps as many by chance, as a control.", "best")
    ] = None,
    hints: Annotated[
        str | None,
        _option(EPISODES, "`drop` takes strategies and notes out of the prompts.", "keep"),
    ] = None,
    prompt: Annotated[
        str | None,
        _option(EPISODES, "Render the prompts in this style: `sotopia` or `toma`.", "as played"),
    ] = None,
    allow_evaluation_scenarios: Annotated[
        bool,
        _option(
            EPISODES,
            "Keep SOTOPIA's 90 evaluation scenarios, or a game's test split.",
            False,
            "--allow-evaluation-scenarios",
        ),
    ] = False,
    threshold: Annotated[
        float | None, _option(CANDIDATES, "For `sft`: the score that a candidate needs.", AS_RUN)
    ] = None,
    strict: Annotated[
        bool,
        _option(
            CANDIDATES,
            "Keep nothing of a context whose best candidate is below the threshold.",
            False,
            "--strict",
        ),
    ] = False,
    goal: Annotated[
        str | None,
        _option(CANDIDATES, "Whose score counts: `joint`, `target` or `partner`.", AS_RUN),
    ] = None,
    max_states: Annotated[
        str | None,
        _option(CANDIDATES, "For `sft`: the most mental states per context, or `all`.", AS_RUN),
    ] = None,
    max_actions: Annotated[
        str | None,
        _option(CANDIDATES, "For `sft`: the most actions per mental state, or `all`.", AS_RUN),
    ] = None,
) -> None:
    """Write training examples, or episodes in SOTOPIA's shape. No model is called.

    Training examples come with `FILE.manifest.json` and `FILE.card.md`, which record their sources
    and filters. They replace an earlier export, and no other file. Sorting them needs about their
    size in `TMPDIR` or `/var/tmp`.

    `--format sotopia` writes each finished episode with the keys of SOTOPIA's published ones:
    `episode_id`, `environment_id`, `agent_ids`, `experiment_tag` (the run folder's name),
    `experiment_model_name_pairs` (the judge's model, then the policies' names), `scenario`,
    `codename`, `agents_background`, `social_goals`, `raw_messages`, `social_interactions`,
    `reasoning`, `rewards`, `raw_rewards` and `raw_rewards_prompt` (empty). It takes only `--judge`,
    and leaves out thoughts, strategies, the tested seat and the repeat. Turn 0 is in SOTOPIA's
    wording, and is not the prompt that was sent. Missing scores are empty or `NaN`, where SOTOPIA
    logs zeros. Unless the order is `round-robin`, a pass may be lost or read back under the other
    seat. It never replaces a file. An export to S3 is held in memory.
    """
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
