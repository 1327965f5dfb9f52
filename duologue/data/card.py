"""The data card that lies beside an export: its manifest, for people to read."""

import json
from textwrap import indent

import msgspec

from duologue.store.dataset import DatasetManifest

SUFFIX = ".card.md"
_ROWS = {
    "sft": "`messages` holds one turn: the prompt, and the reply to learn.",
    "dpo": "`chosen` and `rejected` are a better and a worse reply to one `prompt`.",
    "grpo": "`prompt` asks for one turn, and `history` is the episode before that turn.",
}


def data_card(made: DatasetManifest) -> str:
    """Names and credits are users' text, so they appear only within code blocks."""
    rendered = any(source.get("has_rendered_prompts") for source in made.sources)
    steps = (
        f"| {one.name} | {one.unit} | {one.before:,} | {one.after:,} |" for one in made.filters
    )
    parts = [
        "# Data card",
        f"{made.num_rows:,} rows for {made.format.upper()}, from {len(made.scenarios):,} "
        f"scenario(s), exported by Duologue. The file's SHA-256 is `{made.sha256}`.",
        "## Rows",
        f"{_ROWS[made.format]} `episode_id`, `context_id`, `seat` and `turn` say where a row came "
        "from. `score` is its score there, or null if it had none. The turns of an episode are "
        "separate rows, and must not be joined into one sequence.",
        "## Prompts",
        "Some prompts were rendered from the stored task and moves, and are not what the player "
        "was shown. The sources below mark them with `has_rendered_prompts`."
        if rendered
        else "A prompt is the text that Duologue sends to a model at that turn.",
        "Strategies and notes that a seat was given were taken out of its prompts."
        if made.settings.get("hints") == "drop"
        else "Any strategy or notes that a seat was given are still in its prompts.",
        _block(made.style),
        "## Selection",
        "\n".join(["| Filter | Counted in | Before | After |", "|---|---|---:|---:|", *steps]),
        f"{made.num_evaluation_scenarios:,} of the scenarios are among SOTOPIA's evaluation "
        "scenarios. The export had these settings:",
        _block(made.settings),
        "## Sources",
        _block(made.sources),
        *(["## Credit", indent(made.credit, "    ")] if made.credit else []),
    ]
    return "\n\n".join(parts) + "\n"


def _block(value: object) -> str:
    return indent(json.dumps(msgspec.to_builtins(value), indent=2), "    ")
