"""Puts several runs' seats together, so that an episode that two of them hold counts once."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from duologue.analysis.stats.seats import PARTNER_SEED, SEED, study_name, transcript_hashes
from duologue.analysis.summary import PAIRING
from duologue.core.tasks import MIXED
from duologue.store.manifest import Manifest
from duologue.store.retired import takes_part

if TYPE_CHECKING:
    from duologue.analysis.study import StudyRun

_SEAT = ["episode_id", "seat", *PAIRING, SEED, PARTNER_SEED]
_PLANS = {"run": pl.String, "policy": pl.String, "partner": pl.String, "planned": pl.Int64}


class JudgedRun(NamedTuple):
    """A run's seats with one judge's scores. `columns` names the column of each dimension."""

    run: "StudyRun"
    judge_name: str
    columns: dict[str, str]
    seats: pl.DataFrame


def pool(runs: Mapping[str, JudgedRun]) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """A panel's `seats`, `counts` and `num_repeated`. `runs` is by name."""
    every = pl.concat(one.seats for one in runs.values())
    copies, origins = _find_copies(every, runs)
    every = every.with_columns(_is_kept=~pl.int_range(pl.len()).is_in(copies.implode()))
    is_kept, status = pl.col("_is_kept"), pl.col("status")
    by_run = every.group_by("run", *PAIRING).agg(
        stored=pl.len(),
        kept=is_kept.sum(),
        scored=(is_kept & (status == "scored")).sum(),
        failed=(is_kept & (status == "failed")).sum(),
    )
    planned = pl.concat(_planned(one.run) for one in runs.values()).group_by("run", *PAIRING).sum()
    # Runs of one origin share a plan, so what they have yet to play is not added up.
    unplayed = (pl.max("planned") - pl.max("stored")).clip(0)
    counts = (
        by_run.join(planned, on=["run", *PAIRING], how="full", coalesce=True)
        .fill_null(0)
        .group_by(pl.col("run").replace(origins), *PAIRING)
        .agg(pl.sum("scored", "failed"), planned=pl.sum("kept") + unplayed)
        .group_by(PAIRING)
        .agg(pl.sum("planned", "scored", "failed").cast(pl.Int64))
        .sort(PAIRING)
    )
    seats = every if copies.is_empty() else every.filter(is_kept)
    return seats.drop("_is_kept"), counts, every["episode_id"].gather(copies).n_unique()


def _planned(run: "StudyRun") -> pl.DataFrame:
    rows = [
        (run.name, run.policies[policy].name, study_name(partner, run.policies), count)
        for policy, partners in run.manifest.planned_seats.items()
        for partner, count in partners.items()
        if policy in run.policies
        and (partner in run.policies or MIXED in partner)
        and not takes_part(run.manifest.retired.policies, policy, partner)
    ]
    return pl.DataFrame(rows, _PLANS, orient="row")


def _find_copies(
    seats: pl.DataFrame, runs: Mapping[str, JudgedRun]
) -> tuple[pl.Series, dict[str, str]]:
    """The rows that repeat another, and each run's origin.

    Two runs of one config have the same ids, so a copy is known by its transcript too.
    """
    nothing = pl.Series(dtype=pl.Int64), dict[str, str]()
    if len(runs) == 1:
        return nothing
    suspects = seats.select(
        "run", "status", "episode_id", _row=pl.int_range(pl.len()), _seat=pl.struct(_SEAT).hash()
    ).filter(pl.col("_seat").is_duplicated())
    if suspects.is_empty():
        return nothing
    hashes = pl.concat(
        transcript_hashes(runs[run].run.snapshot, own["episode_id"]).with_columns(run=pl.lit(run))
        for (run,), own in suspects.group_by("run")
    )
    suspects = suspects.join(hashes, on=["run", "episode_id"]).drop("episode_id")
    origins = _origins(suspects, runs)
    # All failures before the first turn look alike, so only their runs' origin can tell a copy.
    origin = pl.when(pl.col("_transcript").is_null()).then(pl.col("run").replace(origins))
    episode = pl.struct("_seat", "_transcript", origin).hash()
    ordered = suspects.sort(pl.col("status") != "scored", pl.col("status") != "failed", "_row")
    return ordered.filter(~episode.is_first_distinct())["_row"], origins


def _origins(suspects: pl.DataFrame, runs: Mapping[str, JudgedRun]) -> dict[str, str]:
    """For each run, the largest that holds all its seats. That may be itself.

    A copied run's failures need not match, since its source may have played them again.
    """
    copied = [run for run, one in runs.items() if is_copied(one.run.manifest)]
    is_excused = pl.col("run").is_in(copied) & ~pl.col("_is_finished")
    rows = suspects.lazy()
    matches = pl.concat(
        rows.filter(applies).join(rows, on=keys).select("run", holder="run_right")
        for applies, keys in ((~is_excused, ["_seat", "_transcript"]), (is_excused, ["_seat"]))
    )
    counted = matches.group_by("run", "holder").len().collect(engine="streaming").rows()
    held = {(run, holder) for run, holder, n in counted if n >= runs[run].seats.height}
    origins: dict[str, str] = {}
    for run in sorted(runs, key=lambda run: (-runs[run].seats.height, run in copied)):
        origins[run] = next((origins[one] for one in origins if (run, one) in held), run)
    return origins


def is_copied(manifest: Manifest) -> bool:
    """Whether its folder began with another run's episodes."""
    return any(job.config.get("source") for job in manifest.jobs[:1])
