"""The statistics of a study, laid out for the report and the terminal."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from duologue.analysis.blocks import Block, Chart, Note, Section, Table
from duologue.analysis.stats.flags import listed
from duologue.analysis.stats.headers import pivot, select_columns
from duologue.analysis.stats.means import COUNTS
from duologue.analysis.stats.results import Results, explain_headings, heading, results_of
from duologue.analysis.stats.stopped import (
    describe_rule,
    for_display,
    named_looks,
    stopped_runs,
    widened,
)
from duologue.analysis.study import Study
from duologue.analysis.summary import PLAYERS

_INTERVALS = (
    "Counts are of seats. Intervals are 95%, clustered by scenario, and missing where scenarios do "
    "not differ."
)
_BOUNDS = " The worst and best cases give each failed seat an end of the scale."
_AFTER_STOPPING = (
    " Tests and intervals allow for stopping's repeated looks, and intervals also for its number "
    "of comparisons, at its alpha. Where this table has one run's own comparisons, they are as of "
    "their latest look."
)
_MEAN = ["mean", "low", "high"]


def sections(
    study: Study, baseline: str | None = None, dimension: str | None = None, *, brief: bool = False
) -> list[Section]:
    """`brief` leaves out the charts, and the long tables that have every dimension."""
    every = results_of(study, baseline, dimension)
    parts = {
        ("leaderboard", "Leaderboard"): _leaderboard,
        ("outcomes", "Outcomes"): _outcomes,
        ("pairings", "Pairings"): _pairings,
        ("differences", "Paired differences"): _differences,
        ("skill", "Skill and partner effect"): _skill,
    }
    stopped = list(_stopping(study))
    found = [Section("stopping", "Early stopping", stopped)] if stopped else []
    for results in every:
        for (name, title), make in parts.items():
            # The page shows the panel's warnings once, above the leaderboard.
            warnings = [note.text for note in results.notes if note.is_warning]
            blocks = [
                replace(one, warnings=warnings) if isinstance(one, Table) else one
                for one in make(results, brief)
            ]
            if len(every) > 1:
                panel = results.panel
                if name == "leaderboard":
                    blocks.insert(0, Note(_not_comparable(len(every))))
                name, title = f"{name}-{panel.name}", f"{title}: {panel.label}"
                blocks = [
                    one if isinstance(one, Note) else replace(one, name=f"{one.name}-{panel.name}")
                    for one in blocks
                ]
            found += [Section(name, title, blocks)] if blocks else []
    return found


def _stopping(study: Study) -> Iterator[Block]:
    for run in study.runs:
        if record := run.manifest.stopping:
            retired = [run.policy_names[name] for name in run.manifest.retired.policies]
            frame = for_display(named_looks(run, record), record.rule, retired)
            name, title = "stopping", "What stopped, and why"
            if len(study.runs) > 1:
                name, title = f"{name}-{run.name}", f"{title}: {run.name}"
            yield Table(name, title, frame, describe_rule(record, run.policy_names))


def _not_comparable(num_panels: int) -> str:
    return (
        f"These runs have {num_panels} sets of results under different judges, judge prompts or "
        "rules. Each has its own tables, and their figures should not be compared."
    )


def _bounds(table: pl.DataFrame) -> list[str]:
    return ["worst", "best"] if table.select(pl.col("^.*failed$")).to_numpy().any() else []


def _leaderboard(results: Results, brief: bool) -> Iterator[Block]:
    yield from results.notes
    table, overlap, name = results.leaderboard, results.overlap, heading(results.dimension)
    own = results.means.filter(dimension=results.dimension)
    table = table.join(own.select("policy", "worst", "best"), on="policy", maintain_order="left")
    shared = [f"shared_{one}" for one in _MEAN] if overlap and not overlap.is_everything else []
    unranked = table.filter(pl.col("rank").is_null())["policy"]
    caption = f"Judge: {results.panel.label}. {_INTERVALS}{widened(results.panel)}"
    if overlap:
        where = "in self-play" if overlap.is_self_play else "with the same partners"
        caption += (
            f" The rank is by the mean on the same tasks and seats, {where}, and is no test: see "
            "the paired differences."
        )
    if shared:
        yield Note(
            "These policies have not all met the same tasks, seats and partners, so their plain "
            "means cannot be compared. The rank goes by the shared mean, which is over only what "
            "all the ranked ones have met.",
            is_warning=True,
        )
    if table.height > 1 and len(unranked):
        yield Note(
            f"Not ranked, for want of scores on the same tasks, seats and partners as others: "
            f"{listed(unranked)}.",
            is_warning=True,
        )
    rank = ["rank"] if len(unranked) < table.height else []
    bounds = _bounds(table)
    columns = [*rank, "policy", *shared, *_MEAN, *COUNTS, *bounds]
    yield Table(
        "leaderboard",
        f"{name} by policy",
        select_columns(table, columns, mean=name, shared_mean=f"Shared {name}"),
        caption + _BOUNDS * bool(bounds),
    )
    order = table.select("policy")
    means = order.join(results.means, on="policy", maintain_order="left_right")
    named = means.with_columns(pl.col("dimension").map_elements(heading, pl.String))
    yield Table(
        "dimensions",
        "Every dimension",
        pivot(named, "dimension", "mean", COUNTS),
        "Means over all of a policy's scored seats. Overall is the mean of the dimensions."
        + explain_headings(results.panel.dimensions),
    )
    if not brief:
        columns = ["policy", "dimension", *_MEAN, *COUNTS, *bounds]
        yield Table(
            "means",
            "Every dimension, with intervals",
            select_columns(means, columns),
            _INTERVALS + widened(results.panel),
        )
    # It gives the same means another interval, so it is not shown beside them.
    if results.benchmark.height and not brief:
        yield Table(
            "benchmark",
            "As SOTOPIA's benchmark command reports it",
            select_columns(
                results.benchmark,
                ["policy", "partner", "dimension", "mean", "half_width", "groups", "n", *COUNTS],
            ),
            "Only to compare with figures from that command. Its interval leaves out the variance "
            "between scenarios, so it is too narrow for claims about any others.",
            is_only_exported=True,
        )


def _pairings(results: Results, brief: bool) -> Iterator[Block]:
    table, name = results.pairings.filter(dimension=results.dimension), heading(results.dimension)
    if table.height < 2:
        return
    caption = f"The row's mean {name} against the column, over the seats that count for it."
    if table.height > table["policy"].n_unique():
        if not brief and table["mean"].count():
            from duologue.analysis.stats.plots import heat_map

            figure = heat_map(pivot(table, "partner", "mean", [], is_sorted=True), name)
            yield Chart("pairing-heat-map", f"{name} by policy and partner", figure, caption)
        matrix = pivot(table, "partner", "mean", COUNTS, is_sorted=True)
        yield Table("pairing-matrix", "Pairing matrix", matrix, caption)
    columns = ["policy", "partner", *_MEAN, *COUNTS, *(bounds := _bounds(table))]
    caption = _INTERVALS + widened(results.panel) + _BOUNDS * bool(bounds)
    yield Table(
        "pairings", f"{name} by pairing", select_columns(table, columns, mean=name), caption
    )
    if not brief:
        columns.insert(2, "dimension")
        every = select_columns(results.pairings, columns)
        yield Table("pairing-means", "Every dimension by pairing", every, caption)


def _differences(results: Results, brief: bool) -> Iterator[Block]:
    others = set(results.leaderboard["policy"]) - {results.baseline}
    table = results.differences.filter(dimension=results.dimension)
    name, baseline = heading(results.dimension), results.baseline
    chosen = [run.policy_names.get(one.rule.baseline) for run, one in stopped_runs(results.panel)]
    if others and not results.is_baseline_given and table.height:
        why = "as for stopping" if baseline in chosen else "the plainest policy"
        yield Note(f"The baseline is {baseline}, {why}. --baseline names another.")
    if unmatched := sorted(others - set(table["policy"])):
        yield Note(
            f"No scored seat of {listed(unmatched)} has the same task, seat, repeat and partner "
            f"as one of {baseline}, so there is no paired difference."
        )
    if table.is_empty():
        return
    if not brief:
        from duologue.analysis.stats.plots import forest

        yield Chart(
            "forest",
            f"{name} against {baseline}",
            forest(table, f"Difference in {name}"),
            ("Intervals that hold together." if chosen else "95% intervals, each on its own.")
            + " A filled mark has p < 0.05 after Holm's correction.",
        )
    figures, bounds = ["difference", "low", "high", "p"], _bounds(table)
    counts = ["pairs", *COUNTS, *(f"baseline_{count}" for count in COUNTS), *bounds]
    test = (
        "The policy less the baseline, on matched seats. The two-sided test and the 95% interval "
        "are clustered by scenario, and Holm's correction is over this table's rows."
    )
    ends = {"low": "Low", "high": "High"} if chosen else {}
    if chosen:
        test = test.replace("95% ", "") + _AFTER_STOPPING
    yield Table(
        "differences",
        f"{name} against {baseline}",
        select_columns(
            table, ["policy", "match", *figures, "p_holm", "detectable", *counts], **ends
        ),
        f"{test} Detectable is the smallest true difference that this run would find 80% of the "
        "time." + _BOUNDS * bool(bounds),
    )
    if not brief:
        columns = ["policy", "match", "dimension", *figures, "p_holm_all", *counts]
        title = f"Every dimension against {baseline}"
        yield Table(
            "dimension-differences",
            title,
            select_columns(results.differences, columns, **ends),
            test,
        )


def _skill(results: Results, brief: bool) -> Iterator[Block]:
    name = heading(results.dimension)
    roles = {
        "policy": ("skill", "Skill", f"What a policy adds to its own {name}"),
        "partner": (
            "partner-effects",
            "Partner effect",
            f"What a partner adds to the {name} of whoever meets it",
        ),
    }
    tables = {role: results.effects.filter(role=role) for role in roles}
    if min(table.height for table in tables.values()) < 2 or not tables["policy"]["scored"].sum():
        return
    if not results.effects["effect"].count():
        yield Note(
            "These pairings cannot tell a policy's skill from the effect of its partner or its "
            "seat. For that, policies must meet the same partners, as with pairings: all."
        )
        return
    for role, (stem, title, description) in roles.items():
        table = tables[role].sort("effect", descending=True, nulls_last=True, maintain_order=True)
        if unknown := table.filter(pl.col("effect").is_null())["name"].to_list():
            yield Note(f"{title} cannot be told from other effects for {listed(unknown)}.")
        if len(unknown) < table.height:
            columns = ["name", "effect", "low", "high", *COUNTS]
            yield Table(
                stem,
                title,
                select_columns(table, columns, name=role.capitalize(), effect=title),
                f"{description}, relative to this table's mean, in an additive model of policy, "
                f"partner, and scenario with seat. {_INTERVALS}",
            )


def _outcomes(results: Results, brief: bool) -> Iterator[Block]:
    if not (means := results.outcomes).is_empty():
        columns = ["outcome", PLAYERS, "mean", "low", "high", "n"]
        caption = (
            "Figures about whole episodes, by the policies in the order of their seats. One that "
            "is true or false is a share. An episode that lacks a figure is not in its mean. "
            "Intervals are 95%, clustered by scenario."
        )
        frame = select_columns(means, columns, n="Episodes")
        yield Table("outcomes", "Outcomes by pairing", frame, caption)
