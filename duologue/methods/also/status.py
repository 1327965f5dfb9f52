"""What `duologue status` and the transcripts say of the steps of steered policies."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl

from duologue.analysis.blocks import Annotation
from duologue.analysis.summary import sum_or_null
from duologue.terminal import Printable, make_table

MAX_SHARE_UNREWARDED = 0.05


def step_rewards(episodes: pl.LazyFrame, steps: pl.LazyFrame) -> pl.DataFrame:
    """For each steered policy, the steps of its finished episodes, and their rewards."""
    return (
        steps.select("episode_id", "seat", "reward", "reward_error", "num_written")
        .join(episodes.filter(status="ok").select("episode_id", "policies"), on="episode_id")
        .group_by(policy=pl.col("policies").list.get(pl.col("seat")))
        .agg(
            steps=pl.len(),
            rewarded=pl.col("reward").count(),
            failed=pl.col("reward_error").count(),
            mean_reward=pl.col("reward").mean(),
            written=sum_or_null(pl.col("num_written")),
        )
        .sort("policy")
        .collect()
    )


def status_parts(episodes: pl.LazyFrame, steps: pl.LazyFrame) -> Iterator[Printable]:
    steered = step_rewards(episodes, steps)
    if not steered.is_empty():
        headers = ["Policy", "Steps", "Rewarded", "Evaluation failed", "Mean reward", "Written"]
        yield make_table(headers, steered.rows(), 1)
    for policy, _, rewarded, failed, _, written in steered.rows():
        if failed > MAX_SHARE_UNREWARDED * (rewarded + failed):
            yield f"Warning: {policy} lost {failed:,} of its rewards, and learned the less.\n"
        if written == 0:
            yield f"Warning: the optimiser of {policy} added no strategy. See the table of calls.\n"


def annotations_of(step: Mapping[str, Any]) -> Iterator[Annotation]:
    arm, at = step["arm"], partial(Annotation, step["turn"], step["seat"])
    figures = [("Probability", f"{step['probabilities'][arm]:.3f}")]
    if step["predictions"]:
        figures.append(("Predicted reward", f"{step['predictions'][arm]:z.2f}"))
    if step["surrogate_version"] is not None:
        figures.append(("Surrogate version", str(step["surrogate_version"])))
    details = [(label, step[label.lower()]) for label in ("Text", "Family") if step[label.lower()]]
    yield at("Strategy", step["strategy"], figures=figures, details=details)
    if step["reward"] is not None:
        behind = [(one["dimension"], f"{one['score']:g}") for one in step["reward_scores"] or ()]
        yield at("Reward", f"{step['reward']:.2f}", step["reward"], details=behind)
    elif step["reward_error"]:
        yield at("Reward", "evaluation failed", details=[("Error", step["reward_error"])])
