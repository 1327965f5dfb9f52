"""Data frame helpers that the papers' analyses share: names, counts, means and headers."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from duologue.analysis.stats.intervals import clustered_means
from duologue.analysis.stats.seats import SEED, seed_of
from duologue.analysis.stats.stopped import mean_alpha, widened
from duologue.analysis.study import Panel, Study, StudyRun, of_job
from duologue.analysis.summary import seats
from duologue.store.manifest import Player

LOW, HIGH = "95% low", "95% high"
FRACTION, PERCENT = (0, 1), (0, 100)
INTERVALS = "Intervals are 95%, clustered by scenario."
# The dimensions in ToMA's and ALSO's tables.
_HEADLINE = ("goal", "relationship", "knowledge")


class Tag(NamedTuple):
    """A suffix for a block's name and title, when several judges or runs each have that block."""

    stem: str = ""
    words: str = ""

    @classmethod
    def of(cls, index: int, label: str, count: int) -> "Tag":
        return cls(f"-{index + 1}", f": {label}") if count > 1 else cls()

    def plus(self, other: "Tag") -> "Tag":
        return Tag(self.stem + other.stem, self.words + other.words)

    def __call__(self, name: str, title: str) -> tuple[str, str]:
        return name + self.stem, title + self.words


def whole_panels(study: Study) -> list[tuple[Panel, Tag]]:
    """The panels of judges that read whole conversations and have scored some."""
    panels = [
        panel
        for panel in study.panels
        if not panel.judge.settings.get("first_turns") and panel.counts["scored"].sum()
    ]
    return [(one, Tag.of(index, one.label, len(panels))) for index, one in enumerate(panels)]


def headline(panel: Panel) -> list[str]:
    return [one for one in _HEADLINE if one in panel.dimensions] or list(panel.dimensions[:3])


def header(column: str) -> str:
    return column.replace("_", " ").capitalize()


def means(
    frame: pl.DataFrame | pl.LazyFrame,
    value: str,
    by: Sequence[str],
    name: str,
    scale: tuple[float, float],
) -> pl.DataFrame:
    """`by`, the mean under `name`, its interval within `scale`, and `n`. Not for scores."""
    table = clustered_means(frame, value, by).with_columns(pl.col("low", "high").clip(*scale))
    return table.rename({"mean": name, "low": LOW, "high": HIGH})


def score_means(
    panel: Panel,
    frame: pl.DataFrame | pl.LazyFrame,
    value: str,
    by: Sequence[str],
    name: str,
    seeds: Sequence[str] = (),
) -> pl.DataFrame:
    """As `means`, for this panel's scores, with the same intervals as its leaderboard's."""
    table = clustered_means(frame, value, by, seeds, mean_alpha(panel))
    return table.rename({"mean": name, "low": LOW, "high": HIGH})


def score_intervals(panel: Panel) -> str:
    """What a caption says of the intervals of `score_means`."""
    return INTERVALS + widened(panel)


def seat_counts(panel: Panel, by: Sequence[str]) -> pl.DataFrame:
    totals = (pl.col(one).sum().alias(header(one)) for one in ("planned", "scored", "failed"))
    return panel.counts.group_by(by).agg(totals).sort(by)


def stored_counts() -> list[pl.Expr]:
    """Aggregations of played, scored and failed seats, for groups that the plan does not count."""
    by_status = ((pl.col("status") == one).sum().alias(one) for one in ("scored", "failed"))
    return [pl.len().alias("played"), *by_status]


def unplayed_seats(panel: Panel, by: Sequence[str]) -> pl.DataFrame:
    """`by`, which are the policy or the pairing, and how many of their seats are `unplayed`."""
    planned = panel.counts.group_by(by).agg(pl.sum("planned"))
    return planned.join(panel.seats.group_by(by).len(), on=by, how="left").select(
        *by, unplayed=(pl.col("planned") - pl.col("len").fill_null(0)).clip(0)
    )


def with_planned(counts: pl.DataFrame, unplayed: pl.Expr) -> pl.DataFrame:
    """Adds `planned` to `stored_counts`. `played` stays only if some of that is not known."""
    counts = counts.clone().insert_column(
        counts.get_column_index("played"), (pl.col("played") + unplayed).alias("planned")
    )
    return counts if counts["planned"].has_nulls() else counts.drop("played")


def unplayed_warning(panel: Panel) -> str:
    """A caption's sentence on unplayed seats, for a table whose rows are finer than the plan."""
    if (count := panel.counts["planned"].sum() - panel.seats.height) <= 0:
        return ""
    return (
        f" {count:,} planned seats are not yet played. Planned is missing where the plan does not "
        "say which row they belong to."
    )


def with_headers(frame: pl.DataFrame) -> pl.DataFrame:
    """Turns each snake_case column name into a readable header."""
    typed = frame.with_columns(pl.col(pl.Null).cast(pl.Float64))
    return typed.rename(lambda one: header(one) if one.isidentifier() and one.islower() else one)


def policies_by_run(
    runs: Sequence[StudyRun], is_wanted: Callable[[Player], object]
) -> list[tuple[StudyRun, dict[str, str]]]:
    """A name for each run's policy that no other run's has, for results that are not pooled."""
    wanted = [
        (run, {name: one.name for name, one in run.policies.items() if is_wanted(one.player)})
        for run in of_job(runs, "episodes")
    ]
    uses = Counter(name for _, names in wanted for name in set(names.values()))
    return [
        (run, {own: f"{one} ({run.name})" if uses[one] > 1 else one for own, one in names.items()})
        for run, names in wanted
        if names
    ]


def finished_seats(run: StudyRun, names: dict[str, str]) -> pl.LazyFrame:
    """These policies' counted seats, under the given names, with scenarios and training seeds."""
    return (
        seats(run.snapshot.scan("episodes").filter(status="ok"), "scenario_id")
        .filter(pl.col("policy").is_in(list(names)))
        .with_columns(pl.col("policy").replace(names), seed_of("policy", run.policies).alias(SEED))
        .drop("partner")
    )
