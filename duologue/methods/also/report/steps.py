"""The steps of steered policies, as ALSO's analyses read them."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from duologue.analysis.frames import finished_seats, policies_by_run
from duologue.analysis.stats.seats import SEED
from duologue.analysis.study import StudyRun

# Of one run. Beyond this, the figures hardly move, and a report would take minutes.
MAX_EPISODES = 20_000
WRITTEN = "(model-written)"
SEAT = ["run", "policy", "episode_id", "seat"]


class Steps(NamedTuple):
    """The steps of a study's steered policies.

    `frame` has `SEAT`, `scenario_id`, `SEED`, `turn`, `strategy`, `reward`, `episodes_seen`,
    `samples_seen` and `prediction`.
    """

    frame: pl.DataFrame
    # Each policy's pool, in order, and then `WRITTEN`.
    strategies: dict[str, list[str]]
    notes: list[str]


def read_steps(runs: Sequence[StudyRun]) -> Steps | None:
    frames, strategies, notes = [], {}, []
    for run, names in policies_by_run(runs, lambda player: player.settings.get("controller")):
        for own, name in names.items():
            arms = run.policies[own].player.settings["controller"]["arms"]
            strategies[name] = [*(arm["name"] for arm in arms), WRITTEN]
        seats = finished_seats(run, names).collect()
        ids = seats["episode_id"].unique()
        if ids.is_empty():
            continue
        if len(ids) > MAX_EPISODES:
            notes.append(
                f"Steps are from {MAX_EPISODES:,} of the {len(ids):,} steered episodes of "
                f"{run.name}: those with the lowest ids, which are hashes."
            )
        is_sampled = pl.col("episode_id") <= ids.bottom_k(MAX_EPISODES).max()
        pooled = pl.any_horizontal(
            (pl.col("policy") == name) & pl.col("strategy").is_in(strategies[name])
            for name in names.values()
        )
        frames.append(
            run.snapshot.scan("steps")
            .filter(is_sampled)
            .join(seats.filter(is_sampled).lazy(), on=["episode_id", "seat"])
            .select(
                pl.lit(run.name).alias("run"),
                *SEAT[1:],
                "scenario_id",
                SEED,
                "turn",
                "reward",
                "episodes_seen",
                "samples_seen",
                has_failed=pl.col("reward_error").is_not_null(),
                strategy=pl.when(pooled).then("strategy").otherwise(pl.lit(WRITTEN)),
                prediction=pl.col("predictions").list.get(pl.col("arm"), null_on_oob=True),
            )
            .collect(engine="streaming")
        )
    if not any(frame.height for frame in frames):
        return None
    return Steps(pl.concat(frames).sort(*SEAT, "turn"), strategies, notes)


def most_frequent_strategies(steps: pl.DataFrame) -> pl.DataFrame:
    """Each seat's most frequent strategy. A tie goes to the one that it played last."""
    played = steps.group_by(*SEAT, "strategy").agg(pl.len(), pl.col("turn").max())
    return played.group_by(SEAT).agg(pl.col("strategy").sort_by("len", "turn").last())
