"""What `stopping` decided, in words and tables, and the intervals that its runs need."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

import polars as pl

from duologue.analysis.stats.intervals import ALPHA
from duologue.analysis.stats.pooling import is_copied
from duologue.store.stopping import Comparison, Stopping, StoppingRule

if TYPE_CHECKING:
    from duologue.analysis.study import Panel, StudyRun

# The columns of `differences` that a look gives.
FIGURES = ["difference", "low", "high", "p", "pairs", "scenarios"]
_SCHEMA = {
    **dict.fromkeys(["policy", "match", "outcome"], pl.String),
    **dict.fromkeys(["look", "slots"], pl.Int64),
    **dict.fromkeys(["difference", "low", "high", "p"], pl.Float64),
    **dict.fromkeys(["pairs", "failed", "scenarios"], pl.Int64),
}
_OUTCOMES = {
    "better": "stopped: better",
    "worse": "stopped: worse",
    "equivalent": "stopped: within the margin",
    "undecided": "played to the end, undecided",
    "open": "not decided yet",
    "unfollowed": "played on without stopping",
}


def describe_look(policy: str, found: Comparison, rule: StoppingRule) -> str:
    """For a look that has decided."""
    relation = f"{found.outcome} than" if found.outcome != "equivalent" else "within the margin of"
    return (
        f"{policy} is {relation} {rule.baseline} in {rule.dimension}: {found.difference:+.2f}, "
        f"from {found.low:+.2f} to {found.high:+.2f}, at look {found.look} of {len(rule.ends)}."
    )


def looks_table(record: Stopping) -> pl.DataFrame:
    """Each compared policy's latest look."""
    rows = [
        {name: getattr(one, name) for name in _SCHEMA if hasattr(one, name)}
        | {"policy": policy, "slots": (0, *record.rule.ends)[one.look]}
        for policy, one in record.comparisons.items()
    ]
    return pl.DataFrame(rows, _SCHEMA)


def for_display(looks: pl.DataFrame, rule: StoppingRule, retired: Collection[str]) -> pl.DataFrame:
    is_early = pl.col("look") < len(rule.ends)
    is_given_up = pl.col("policy").is_in(list(retired)) & (pl.col("outcome") == "open")
    outcome = (
        pl.when(is_given_up)
        .then(pl.lit("retired, undecided"))
        .otherwise(pl.col("outcome").replace(_OUTCOMES))
    )
    return looks.select(
        "policy",
        outcome=pl.when(is_early).then(outcome).otherwise(outcome.str.replace("stopped: ", "")),
        look=pl.format("{} of {}", "look", pl.lit(len(rule.ends))),
        **{name: name for name in ("difference", "low", "high", "pairs", "failed", "scenarios")},
    ).rename(str.capitalize)


def describe_rule(record: Stopping, names: Mapping[str, str]) -> str:
    """`names` gives each policy's name as it is shown."""
    rule, count = record.rule, len(record.comparisons)
    margin = f", or lies within ±{rule.margin:g}" if rule.margin else ""
    partial = (
        f" The looks at {', '.join(names[one] for one in record.partial)} do not cover the same "
        "partners and tasks as the table of differences, because of an earlier config or of --drop."
    )
    failures = "allow for any score in" if rule.failures == "worst_case" else "leave out"
    return (
        f"A policy stops once the interval of its difference from {names[rule.baseline]} in "
        f"{rule.dimension}, by judge {rule.judge}, excludes 0{margin}. The intervals hold together "
        f"with {100 * (1 - rule.alpha):g}% confidence over {count:,} comparison(s) and all their "
        f"looks, and {failures} failed seats. Stopping has taken {sum(record.skipped.values()):,} "
        f"episodes out of the plan.{partial if record.partial else ''}"
    )


def stopped_runs(panel: "Panel") -> Iterator[tuple["StudyRun", Stopping]]:
    return ((run, run.manifest.stopping) for run in panel.runs if run.manifest.stopping)


def look_share(panel: "Panel") -> float:
    """The part of alpha that an interval may spend if the scores chose the sample's size."""
    return min((record.rule.share(1) for _, record in stopped_runs(panel)), default=1)


def mean_alpha(panel: "Panel") -> float:
    """The error rate of the interval of a mean score, wherever that is shown."""
    return ALPHA * look_share(panel)


def widened(panel: "Panel") -> str:
    """A sentence for the caption of intervals that have `mean_alpha`, or nothing."""
    text = " Those of scores are widened for the repeated looks of early stopping."
    return text * any(stopped_runs(panel))


def difference_alpha(panel: "Panel") -> float:
    """The error rate of one difference's interval."""
    return min((record.interim_alpha for _, record in stopped_runs(panel)), default=ALPHA)


def deciding_run(panel: "Panel") -> tuple["StudyRun", Stopping] | None:
    """The panel's only run, if the panel holds the very scores that its looks were taken on."""
    for run, record in stopped_runs(panel) if len(panel.runs) == 1 else ():
        if panel.judge_names[run.name] == record.rule.judge and not is_copied(run.manifest):
            return run, record
    return None


def named_looks(run: "StudyRun", record: Stopping) -> pl.DataFrame:
    """`looks_table` under the study's names, with its `run`, `baseline` and `dimension`."""
    names, rule = run.policy_names, record.rule
    return looks_table(record).select(
        pl.lit(run.name).alias("run"),
        pl.col("policy").replace(names),
        pl.lit(names.get(rule.baseline, rule.baseline)).alias("baseline"),
        pl.lit(rule.dimension).alias("dimension"),
        pl.exclude("policy"),
    )


def with_looks(differences: pl.DataFrame, panel: "Panel") -> pl.DataFrame:
    """A comparison that `stopping` follows takes the figures of its latest look.

    It has no `detectable`, which is for a sample of a fixed size.
    """
    if not (found := deciding_run(panel)):
        return differences
    run, record = found
    # A look at one training seed does not speak for a policy that pools several.
    names = pl.Series(run.policy_names.values())
    pooled = names.filter(names.is_duplicated()).implode()
    looks = named_looks(run, record.unfollowing(record.partial)).filter(
        pl.col("look") > 0, ~pl.col("policy").is_in(pooled), ~pl.col("baseline").is_in(pooled)
    )
    keys = ["policy", "baseline", "match", "dimension"]
    figures = looks.select(*keys, *FIGURES, detectable=pl.lit(None, pl.Float64))
    return differences.update(figures, on=keys, include_nulls=True)
