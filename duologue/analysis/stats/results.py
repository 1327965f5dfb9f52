"""Every statistic of a study, as plain frames."""

from collections.abc import Iterable

import polars as pl

from duologue.analysis.blocks import Note
from duologue.analysis.outcomes import outcome_means
from duologue.analysis.stats.flags import flags
from duologue.analysis.stats.identity import StudyPolicy
from duologue.analysis.stats.leaderboard import leaderboard
from duologue.analysis.stats.means import benchmark_table, mean_table
from duologue.analysis.stats.paired import sweep_differences
from duologue.analysis.stats.skill import effects
from duologue.analysis.stats.stopped import named_looks, stopped_runs
from duologue.analysis.study import Panel, Study
from duologue.analysis.summary import OVERALL, PAIRING
from duologue.errors import InputError, suggest
from duologue.judging.dimensions import ABBREVIATIONS
from duologue.store.manifest import ORACLE_MARK

TABLES = ("leaderboard", "means", "pairings", "differences", "effects", "benchmark", "outcomes")
MAX_BASELINES_TRIED = 4


class Results:
    """The statistics of one panel. The leaderboard and the effects are for `dimension` alone."""

    def __init__(self, panel: Panel, baseline: str | None, dimension: str | None) -> None:
        self.panel, self.notes = panel, list(flags(panel))
        self.dimension = (found := find_dimension(panel, dimension)) or panel.main_score
        if not found:
            text = f"This judge does not score {dimension}, so {self.dimension} leads."
            self.notes.append(Note(text))
        self.is_baseline_given = bool(baseline and find_policy(panel, baseline))
        self.baseline, self.differences = against_baseline(panel, baseline)
        if baseline and not self.is_baseline_given:
            text = f"{baseline} has no scores here, so {self.baseline} is the baseline."
            self.notes.append(Note(text))
        self.means, self.pairings = mean_table(panel, ["policy"]), mean_table(panel, PAIRING)
        self.leaderboard, self.overlap = leaderboard(panel, self.means, self.dimension)
        self.effects, self.benchmark = effects(panel, [self.dimension]), benchmark_table(panel)
        self.outcomes = outcome_means(panel)


def results_of(study: Study, baseline: str | None, dimension: str | None) -> list[Results]:
    """A panel that lacks the baseline or the dimension takes its own default, and says so."""
    panels = [panel for panel in study.panels if panel.counts.height]
    if baseline is not None and not any(find_policy(panel, baseline) for panel in panels):
        known = dict.fromkeys(name for panel in panels for name in panel.counts["policy"])
        raise InputError(
            f"baseline: no scores count for '{baseline}'. {suggest(baseline, known)} To score a "
            "partner too, list it under pairings.tested and run the job again."
        )
    if dimension is not None and not any(find_dimension(panel, dimension) for panel in panels):
        known = dict.fromkeys(name for panel in panels for name in panel.score_names)
        raise InputError(f"dimension: no judge scores '{dimension}'. {suggest(dimension, known)}")
    return [Results(panel, baseline, dimension) for panel in panels]


def frames(study: Study, baseline: str | None, dimension: str | None) -> dict[str, pl.DataFrame]:
    """The tables that `duologue.compare` returns."""
    require_judge(study)
    every = results_of(study, baseline, dimension)
    schema = {"text": pl.String, "is_warning": pl.Boolean}

    def stacked(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(
            table.with_columns(judge=pl.lit(one.panel.label)).select("judge", *table.columns)
            for one, table in zip(every, tables, strict=True)
        )

    looks = [named_looks(run, record) for run in study.runs if (record := run.manifest.stopping)]
    notes = ([(note.text, note.is_warning) for note in one.notes] for one in every)
    return {name: stacked(getattr(one, name) for one in every) for name in TABLES} | {
        "notes": stacked(pl.DataFrame(rows, schema, orient="row") for rows in notes),
        **({"stopping": pl.concat(looks)} if looks else {}),
    }


def require_judge(study: Study) -> None:
    if not any(panel.counts.height for panel in study.panels):
        raise InputError(
            f"{study.runs[0].folder.label}: holds no episodes under a judge. Name a run of job: "
            "episodes that has one, or add scores with job: judge."
        )


def find_policy(panel: Panel, name: str) -> str | None:
    """Looks a policy up by its name in the study, or else in its run if that is unambiguous."""
    counted = set(panel.counts["policy"])
    if spelt := next((one for one in (name, name + ORACLE_MARK) if one in counted), None):
        return spelt
    found = {run.policies[name].name for run in panel.runs if name in run.policies} & counted
    if len(found) > 1:
        choices = ", ".join(f"'{one}'" for one in sorted(found))
        raise InputError(f"'{name}' has other settings from run to run. Choose from: {choices}.")
    return next(iter(found), None)


def against_baseline(panel: Panel, wanted: str | None) -> tuple[str, pl.DataFrame]:
    """The wanted baseline if it has scores here, or else the default, and differences from it."""
    given = find_policy(panel, wanted) if wanted else None
    candidates = [given] if given else _simplest_first(panel)
    # The simplest policy, such as a fixed partner, may have no seat that matches another's.
    for baseline in candidates:
        if (table := sweep_differences(panel, baseline)).height:
            return baseline, table
    return candidates[0], table


def find_dimension(panel: Panel, name: str | None) -> str | None:
    """Looks a dimension up by name or heading. The default is `stopping`'s, or the main score."""
    names = panel.score_names
    if name is None:
        decisive = (record.rule.dimension for _, record in stopped_runs(panel))
        return next((one for one in decisive if one in names), panel.main_score)
    spelt = (one for one in names if name.lower() in (one.lower(), heading(one).lower()))
    return name if name in names else next(spelt, None)


def heading(dimension: str) -> str:
    return ABBREVIATIONS.get(dimension, "Overall" if dimension == OVERALL else dimension)


def explain_headings(dimensions: Iterable[str]) -> str:
    """A sentence for a caption, or nothing if no heading is an abbreviation."""
    short = [name for name in dimensions if name in ABBREVIATIONS and name != "goal"]
    meanings = ", ".join(f"{heading(name)} {name.replace('_', ' ')}" for name in short)
    return f" The dimensions are abbreviated: {meanings}." if short else ""


def _simplest_first(panel: Panel) -> list[str]:
    """`stopping`'s baseline, then by how much is added to the model, then as the runs list them."""

    def additions(one: StudyPolicy) -> int:
        keys = ("thought", "controller", "plugin", "search")
        parts = (one.player.is_oracle, *map(one.player.settings.get, keys))
        # A person, like an imported policy, has no model that Duologue asks.
        return sum(map(bool, (one.adapter, *parts))) + 10 * (not one.player.model.get("model"))

    counted = set(panel.counts["policy"])
    policies = sorted((one for run in panel.runs for one in run.policies.values()), key=additions)
    chosen = (run.policy_names.get(record.rule.baseline, "") for run, record in stopped_runs(panel))
    listed = (*chosen, *(one.name for one in policies))
    names = [*(name for name in listed if name in counted), *sorted(counted)]
    return list(dict.fromkeys(names))[:MAX_BASELINES_TRIED]
