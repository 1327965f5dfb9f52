"""Reads the judges' scores and the human ratings of a study's episodes.

An episode is known by its id, transcript and rules together: two runs of one config share ids.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from duologue.analysis.stats.identity import player_hash, unused
from duologue.analysis.study import StudyRun
from duologue.analysis.summary import OVERALL, renamed
from duologue.analysis.summary import seats as seats_of
from duologue.core.tasks import MAX_SEATS
from duologue.data.ratings.stored import read_ratings
from duologue.hashing import digest
from duologue.judging.judging import judging_kind
from duologue.judging.rules import RULES
from duologue.store.manifest import Manifest, Player

# Intervals depend on the number of scenarios long before this, and transcripts are slow to read.
MAX_EPISODES = 50_000
SEAT = ["episode", "seat"]


class Scale(NamedTuple):
    """A dimension with its range, which scores must share to be compared. Imports may lack one."""

    name: str
    low: int | None
    high: int | None

    @property
    def column(self) -> str:
        return f"{self.name} {self.low} {self.high}"


@dataclass(frozen=True)
class JudgeScores:
    """One judge's scores. `scores` has `SEAT`, a column for each scale, and `OVERALL`."""

    name: str
    player: Player
    scales: tuple[Scale, ...]
    scores: pl.DataFrame
    runs: tuple[str, ...]
    # Its name in its runs, and their seed, which together decide its draws.
    draws: tuple[str, int]
    counts: Counter[str] = field(default_factory=Counter)
    # A hash of the rules that its episodes were played under.
    env: str = ""

    @property
    def columns(self) -> dict[str, str]:
        """Each dimension's column in `scores`."""
        named = {scale.name: scale.column for scale in self.scales}
        return named | ({"Overall": OVERALL} if len(named) > 1 else {})


class JudgeData(NamedTuple):
    """The seats of a study, with every judge's scores and the human ratings."""

    # `SEAT`, scenario_id, policy, partner, words, and whether the seat `is_counted` in its run.
    seats: pl.DataFrame
    judges: list[JudgeScores]
    # `SEAT`, the `column` of the scale, and the other columns of the stored ratings.
    ratings: pl.DataFrame
    sampled_share: float


def read_judge_data(runs: Sequence[StudyRun]) -> JudgeData | None:
    runs = [run for run in runs if run.policies]
    ratings = {run.name: read_ratings(run.folder) for run in runs}
    runs = [run for run in runs if final_judges(run.manifest) or ratings[run.name].height]
    if not runs:
        return None
    ids = pl.concat(_finished(run).select("episode_id") for run in runs).collect()["episode_id"]
    rated = pl.concat(ratings.values())["episode_id"].unique()
    # By a hash of the id, so that all runs keep the same episodes.
    hashes = ids.hash().unique()
    is_drawn = pl.lit(True)
    if hashes.len() > MAX_EPISODES:
        is_drawn = pl.col("episode_id").hash() <= hashes.bottom_k(MAX_EPISODES).max()
    is_wanted = is_drawn | pl.col("episode_id").is_in(rated.implode()) if rated.len() else is_drawn
    seats, judges, by_people = [], list[JudgeScores](), {}
    for run in runs:
        episodes = _episodes(run, is_wanted)
        keys = episodes.select("episode_id", "episode")
        seats.append(_seats(episodes, run))
        by_people[run.name] = ratings[run.name].join(keys, on="episode_id")
        for judge in _read_judges(run, keys, is_wanted):
            _add(judges, judge)
    judges = _with_unique_names(judges)
    return JudgeData(
        pl.concat(seats).unique(SEAT, keep="first", maintain_order=True),
        judges,
        _pooled_ratings(by_people, judges),
        min(1, MAX_EPISODES / max(1, hashes.len())),
    )


def is_repeat(one: JudgeScores, other: JudgeScores) -> bool:
    """Whether two judges are one asked twice. Nothing is known of an imported judge's prompt."""
    return not one.player.is_imported and player_hash(one.player) == player_hash(other.player)


def _finished(run: StudyRun) -> pl.LazyFrame:
    return run.snapshot.scan("episodes").filter(status="ok")


def final_judges(manifest: Manifest) -> dict[str, Player]:
    """The judges that score whole conversations, without rules, metrics and turn-limited ones."""
    return {
        name: one
        for name, one in manifest.fingerprint.judges.items()
        if one.settings.get("dimensions") and not one.settings.get("first_turns")
        if one.model.get("model") != RULES
    }


def _episodes(run: StudyRun, is_wanted: pl.Expr) -> pl.DataFrame:
    turn = pl.element().struct
    # Counting takes most of the time, so it is done once and not for each seat.
    count = pl.struct(seat=turn["seat"], words=turn["argument"].str.count_matches(r"\S+"))
    words = [
        pl.col("words").list.eval(turn["words"] * (turn["seat"] == seat)).list.sum()
        for seat in range(MAX_SEATS)
    ]
    env = pl.lit(digest(run.manifest.fingerprint.env))
    episode = pl.struct("episode_id", "task_id", pl.col("turns").hash(), env=env).hash()
    return (
        _finished(run)
        .filter(is_wanted)
        .select(
            "episode_id",
            "scenario_id",
            "policies",
            "tested_seat",
            episode=episode,
            words=pl.col("turns").list.eval(count),
        )
        .collect(engine="streaming")
        .with_columns(words=pl.concat_list(words))
    )


def _seats(episodes: pl.DataFrame, run: StudyRun) -> pl.DataFrame:
    named, seat = renamed(episodes.lazy(), run.policy_names), pl.col("seat")
    return (
        seats_of(named, "episode", "scenario_id", "words", "tested_seat", every=True)
        .select(
            *("episode", "scenario_id", "seat", "policy", "partner"),
            words=pl.col("words").list.get(seat),
            is_counted=pl.col("tested_seat").fill_null(seat) == seat,
        )
        .sort("seat", maintain_order=True)
        .collect()
    )


def _read_judges(run: StudyRun, keys: pl.DataFrame, is_wanted: pl.Expr) -> Iterator[JudgeScores]:
    long = (
        run.snapshot.scan("scores")
        .filter(is_wanted)
        .select("episode_id", "judge", "seat", "dimension", pl.col("score").cast(pl.Float64))
        .collect(engine="streaming")
        .join(keys, on="episode_id")
    )
    for name, player in final_judges(run.manifest).items():
        listed = player.settings["dimensions"]
        scales = tuple(Scale(one["name"], one.get("low"), one.get("high")) for one in listed)
        scores = (
            long.filter(judge=name)
            .group_by(SEAT)
            .agg(
                pl.when(dimension=one.name).then("score").max().alias(one.column) for one in scales
            )
            .with_columns(overall_of(scales))
        )
        units = run.unit_counts(judging_kind(name))
        tally = Counter(planned=units.planned, scored=units.ok, failed=units.failed)
        draws, env = (name, run.manifest.fingerprint.seed), digest(run.manifest.fingerprint.env)
        yield JudgeScores(name, player, scales, scores, (run.name,), draws, tally, env)


def overall_of(scales: Sequence[Scale]) -> pl.Expr:
    total = pl.sum_horizontal((pl.col(one.column) for one in scales), ignore_nulls=False)
    return (total / len(scales)).alias(OVERALL)


def _add(judges: list[JudgeScores], new: JudgeScores) -> None:
    """A judge's work under one set of rules is one body, unless it scored most seats again.

    A few short transcripts can coincide between runs that were played apart.
    """

    def key(judge: JudgeScores) -> tuple[str, str, str]:
        return judge.name, player_hash(judge.player), judge.env

    for index, old in enumerate(judges):
        if key(old) != key(new):
            continue
        scores = pl.concat([old.scores, new.scores]).unique(SEAT, keep="first")
        sizes = old.scores.height, new.scores.height
        if old.player.is_imported or sum(sizes) - scores.height <= min(sizes) / 2:
            runs, counts = old.runs + new.runs, old.counts + new.counts
            judges[index] = replace(old, scores=scores, runs=runs, counts=counts)
            return
    judges.append(new)


def _pooled_ratings(
    by_run: Mapping[str, pl.DataFrame], judges: Sequence[JudgeScores]
) -> pl.DataFrame:
    """With each judge under its name in the study. An answer that two runs hold counts once."""
    renamed = (
        ratings.with_columns(
            pl.col("judge").replace({one.draws[0]: one.name for one in judges if run in one.runs})
        )
        for run, ratings in by_run.items()
    )
    return (
        pl.concat(renamed)
        .with_columns(column=pl.format("{} {} {}", "dimension", "low", "high"))
        .unique([*SEAT, "column", "judge", "rater"], keep="first", maintain_order=True)
    )


def _with_unique_names(judges: Sequence[JudgeScores]) -> list[JudgeScores]:
    uses, taken = Counter(judge.name for judge in judges), set[str]()
    names = (f"{one.name} ({one.runs[0]})" if uses[one.name] > 1 else one.name for one in judges)
    return [replace(one, name=unused(name, taken)) for one, name in zip(judges, names, strict=True)]
