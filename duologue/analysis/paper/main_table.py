"""The figures of a paper's main table: means, the best of each group, and tests within groups."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from duologue.analysis.paper.layout import Group
from duologue.analysis.paper.outcomes import outcome_names, with_outcomes
from duologue.analysis.stats.flags import flags, listed
from duologue.analysis.stats.leaderboard import leaderboard
from duologue.analysis.stats.means import COUNTS, mean_table
from duologue.analysis.stats.paired import SAME_PARTNER, holm, sweep_differences
from duologue.analysis.stats.results import (
    against_baseline,
    explain_headings,
    find_dimension,
    find_policy,
)
from duologue.analysis.stats.stopped import stopped_runs
from duologue.analysis.study import Panel
from duologue.errors import InputError, suggest
from duologue.judging.rules import RULES

DECIMALS = 2
HIGHER, LOWER = "*", "†"
# A mark is written once for each of these that the corrected p is below.
LEVELS = (0.05, 0.01)
_TESTS = ["match", "difference", "p", "p_holm", "pairs"]


class MainTable(NamedTuple):
    """`cells` has a row for each `group`, `row` and `dimension`, in the table's order."""

    cells: pl.DataFrame
    caption: str
    warnings: list[str]


def main_table(
    groups: Sequence[Group], baseline: str | None, dimensions: Sequence[str] = ()
) -> MainTable:
    """`baseline` is a row's label or a policy's name. By default it is each group's plainest."""
    outcomes = outcome_names(groups)
    groups = [with_outcomes(group, dimensions) for group in groups]
    columns = _columns(groups, dimensions, outcomes)
    if baseline is not None and not any(_named(group, baseline) for group in groups):
        rows = dict.fromkeys(row for group in groups for row in group.rows.values())
        raise InputError(f"baseline: No row is named '{baseline}'. {suggest(baseline, rows)}")
    frames, warnings = [], list[str]()
    for group in groups:
        base = _named(group, baseline) if baseline else against_baseline(group.panel, None)[0]
        means = mean_table(group.panel, ["policy"])
        frames.append(cells := _cells(group, means, base, columns))
        prefix = f"{group.label}: " * (len(groups) > 1)
        warnings += (prefix + one for one in _warnings(group, means, cells, base, baseline))
    runs = {run.name: run for group in groups for run in group.panel.runs}.values()
    warnings += (one for run in runs for one in run.manifest.warnings)
    cells = pl.concat(frames)
    caption = _caption(groups, cells) + explain_headings(columns)
    if shown := [one for one in columns if one in outcomes]:
        caption += f" These are outcomes of the seat's whole episode: {', '.join(shown)}."
    return MainTable(cells, caption, list(dict.fromkeys(warnings)))


def _columns(groups: Sequence[Group], wanted: Sequence[str], outcomes: Sequence[str]) -> list[str]:
    every = dict.fromkeys(name for group in groups for name in group.panel.score_names)
    found = []
    for name in wanted:
        matches = (find_dimension(group.panel, name) for group in groups)
        if not (match := next(filter(None, matches), None)):
            hint = suggest(name, [*every, *outcomes])
            raise InputError(f"dimension: The judge does not score '{name}'. {hint}")
        found.append(match)
    # The mean of one dimension is that dimension.
    return list(dict.fromkeys(found)) or list(every)[: 1 if len(every) == 2 else None]


def _named(group: Group, name: str) -> str | None:
    """By its row, by its name, or by the name that it had before it was labelled."""
    former = (
        one.name
        for run in group.panel.runs
        for own, one in run.policies.items()
        if name in (own, own.partition("+")[0]) and one.name in group.rows
    )
    by_row = [policy for policy, row in group.rows.items() if row == name]
    if found := by_row or list(dict.fromkeys(former)):
        return None if found[1:] else found[0]
    return find_policy(group.panel, name)


def _cells(group: Group, means: pl.DataFrame, base: str | None, columns: list[str]) -> pl.DataFrame:
    tests = sweep_differences(group.panel, base or next(iter(group.rows))).filter(base is not None)
    # A policy that has met the baseline's partners and also itself is tested once.
    tests = (
        tests.sort(pl.col("match") != SAME_PARTNER, maintain_order=True)
        .unique(["policy", "dimension"], keep="first", maintain_order=True)
        .with_columns(p_holm=holm(pl.col("p")).over("dimension"))
    )
    layout = pl.DataFrame({"row": list(group.rows.values()), "policy": list(group.rows)})
    layout = layout.sort(pl.col("policy") != (base or ""), maintain_order=True)
    keys, mean = ["policy", "dimension"], pl.col("mean")
    # As it is printed, so that two means which read alike are both bold or both not.
    shown = mean.map_elements(lambda value: round(value, DECIMALS), pl.Float64)
    sign = pl.when(pl.col("difference") > 0).then(pl.lit(HIGHER)).otherwise(pl.lit(LOWER))
    marks = [pl.when(pl.col("p_holm") < level).then(sign).otherwise(pl.lit("")) for level in LEVELS]
    return (
        layout.join(pl.DataFrame({"dimension": columns}), how="cross", maintain_order="left_right")
        .join(means, on=keys, how="left", maintain_order="left")
        .join(tests.select(*keys, *_TESTS), on=keys, how="left", maintain_order="left")
        .with_columns(_shown=shown)
        .select(
            pl.lit(group.label).alias("group"),
            *("row", *keys, "mean", "low", "high", *COUNTS),
            pl.lit(base and group.rows[base], pl.String).alias("baseline"),
            *_TESTS,
            mark=pl.concat_str(marks),
            is_best=_is_best(pl.col("_shown")),
        )
    )


def _is_best(value: pl.Expr) -> pl.Expr:
    """Where all are equal, none is the best."""
    highest, lowest = value.max().over("dimension"), value.min().over("dimension")
    return ((value == highest) & (value > lowest)).fill_null(False)


def _warnings(
    group: Group, means: pl.DataFrame, cells: pl.DataFrame, base: str | None, wanted: str | None
) -> Iterator[str]:
    yield from (note.text for note in flags(group.panel) if note.is_warning)
    if len(group.rows) < 2:
        return
    _, overlap = leaderboard(group.panel, means, group.panel.main_score)
    if not (overlap and overlap.is_everything and len(overlap.policies) == len(group.rows)):
        yield (
            "The rows have not all met the same tasks, seats and partners, so their means, and "
            "which is bold, cannot be compared. The tests are on matched seats alone."
        )
    others = cells.filter(pl.col("policy") != (base or ""))
    untested = others.filter(pl.col("p").count().over("policy") == 0)["row"]
    if base is None:
        yield f"No single row is '{wanted}', so nothing is tested."
    elif len(untested):
        yield f"Too few seats match the baseline's for a test of {listed(untested)}."


def _scorer(panel: Panel) -> str:
    return "the game's rules" if panel.judge.model.get("model") == RULES else panel.label


def _caption(groups: Sequence[Group], cells: pl.DataFrame) -> str:
    judges = listed(_scorer(group.panel) for group in groups)
    if all(len(group.rows) == 1 for group in groups):
        return f"Mean scores by {judges}, over N scored seats."
    within = " of its group" * (len(groups) > 1)
    baselines = cells.filter(pl.col("row").n_unique().over("group") > 1)["baseline"].drop_nulls()
    stopped = any(any(stopped_runs(group.panel)) for group in groups)
    return (
        f"Mean scores by {judges}, over N scored seats. Bold is the highest mean{within}, which "
        f"is no test. {HIGHER} and {HIGHER * 2} mark a score above the baseline{within} "
        f"({listed(baselines)}) at p < {LEVELS[0]} and p < {LEVELS[1]}, and {LOWER} and "
        f"{LOWER * 2} one below it. The tests are paired, two-sided and clustered by scenario, "
        f"with Holm's correction over the rows{' of a group' * bool(within)} in each column."
        + " They allow for the repeated looks of early stopping."
        * stopped
    )
