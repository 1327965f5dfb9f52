"""Every statistic of a study, as plain frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from duologue.analysis.blocks import Note
from duologue.analysis.stats.flags import flags
from duologue.analysis.stats.identity import StudyPolicy
from duologue.analysis.stats.leaderboard import Ground, leaderboard
from duologue.analysis.stats.means import benchmark_table, mean_table, scores_of
from duologue.analysis.stats.paired import differences
from duologue.analysis.stats.seats import OVERALL
from duologue.analysis.stats.skill import effects
from duologue.analysis.study import Panel, Study
from duologue.analysis.summary import PAIRING
from duologue.errors import InputError, suggest
from duologue.judging.dimensions import ABBREVIATIONS

TABLES = ("leaderboard", "means", "pairings", "differences", "effects", "benchmark")
MAX_BASELINES_TRIED = 4


@dataclass(frozen=True)
class Results:
    """Of one panel. The leaderboard and the effects are for `dimension`, the rest for each."""

    panel: Panel
    dimension: str
    baseline: str
    is_baseline_given: bool
    ground: Ground | None
    notes: Sequence[Note]
    leaderboard: pl.DataFrame
    means: pl.DataFrame
    pairings: pl.DataFrame
    differences: pl.DataFrame
    effects: pl.DataFrame
    benchmark: pl.DataFrame


def results_of(study: Study, baseline: str | None, dimension: str | None) -> list[Results]:
    """A panel that lacks the baseline or the dimension takes its own default, and says so."""
    panels = [panel for panel in study.panels if panel.counts.height]
    if baseline is not None and not any(find_policy(panel, baseline) for panel in panels):
        known = dict.fromkeys(name for panel in panels for name in panel.counts["policy"])
        raise InputError(f"baseline: no scores count for '{baseline}'. {suggest(baseline, known)}")
    if dimension is not None and not any(find_dimension(panel, dimension) for panel in panels):
        known = dict.fromkeys(name for panel in panels for name in scores_of(panel))
        raise InputError(f"dimension: no judge scores '{dimension}'. {suggest(dimension, known)}")
    return [_results(panel, baseline, dimension) for panel in panels]


def frames(study: Study, baseline: str | None, dimension: str | None) -> dict[str, pl.DataFrame]:
    """What `duologue.compare` gives."""
    require_judge(study)
    every = results_of(study, baseline, dimension)
    schema = {"text": pl.String, "is_warning": pl.Boolean}

    def stacked(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(
            table.with_columns(judge=pl.lit(one.panel.label)).select("judge", *table.columns)
            for one, table in zip(every, tables, strict=True)
        )

    notes = ([(note.text, note.is_warning) for note in one.notes] for one in every)
    return {name: stacked(getattr(one, name) for one in every) for name in TABLES} | {
        "notes": stacked(pl.DataFrame(rows, schema, orient="row") for rows in notes)
    }


def require_judge(study: Study) -> None:
    if not any(panel.counts.height for panel in study.panels):
        raise InputError(
            f"{study.runs[0].folder.label}: holds no episodes under a judge. Name a run of job: "
            "episodes that has one, or add scores with job: judge."
        )


def find_policy(panel: Panel, name: str) -> str | None:
    """By its name in the study, or else in its run, if that leaves no doubt."""
    counted = set(panel.counts["policy"])
    if name in counted:
        return name
    found = {run.entrants[name].name for run in panel.runs if name in run.entrants} & counted
    if len(found) > 1:
        choices = ", ".join(f"'{one}'" for one in sorted(found))
        raise InputError(f"'{name}' has other settings from run to run. Choose from: {choices}.")
    return next(iter(found), None)


def against_baseline(panel: Panel, wanted: str | None) -> tuple[str, pl.DataFrame]:
    """The wanted baseline if it has scores here, or else the default, and differences from it."""
    given = find_policy(panel, wanted) if wanted else None
    return _first_with_matches(panel, [given] if given else _plainest_first(panel))


def find_dimension(panel: Panel, name: str | None) -> str | None:
    """Without a name: the goal, or else overall."""
    names = scores_of(panel)
    if name is None:
        return "goal" if "goal" in names else OVERALL
    spelt = (one for one in names if name.lower() in (one.lower(), heading(one).lower()))
    return name if name in names else next(spelt, None)


def heading(dimension: str) -> str:
    return ABBREVIATIONS.get(dimension, "Overall" if dimension == OVERALL else dimension)


def _results(panel: Panel, wanted_baseline: str | None, wanted_dimension: str | None) -> Results:
    notes = list(flags(panel))
    if not (dimension := find_dimension(panel, wanted_dimension)):
        dimension = find_dimension(panel, None) or OVERALL
        notes.append(Note(f"This judge does not score {wanted_dimension}, so {dimension} leads."))
    given = find_policy(panel, wanted_baseline) if wanted_baseline else None
    baseline, paired = against_baseline(panel, given)
    if wanted_baseline and not given:
        notes.append(Note(f"{wanted_baseline} has no scores here, so {baseline} is the baseline."))
    means = mean_table(panel, ["policy"])
    ranked, ground = leaderboard(panel, means, dimension)
    return Results(
        panel=panel,
        dimension=dimension,
        baseline=baseline,
        is_baseline_given=bool(given),
        ground=ground,
        notes=notes,
        leaderboard=ranked,
        means=means,
        pairings=mean_table(panel, PAIRING),
        differences=paired,
        effects=effects(panel, [dimension]),
        benchmark=benchmark_table(panel),
    )


def _plainest_first(panel: Panel) -> list[str]:
    """By how much is added to the model, and then as the runs list them."""

    def additions(one: StudyPolicy) -> int:
        parts = (one.player.settings.get(key) for key in ("thought", "controller", "plugin"))
        # A person, like an imported policy, has no model that Duologue asks.
        return sum(map(bool, (one.adapter, *parts))) + 10 * (not one.player.model.get("model"))

    counted = set(panel.counts["policy"])
    entrants = sorted((one for run in panel.runs for one in run.entrants.values()), key=additions)
    names = [*(one.name for one in entrants if one.name in counted), *sorted(counted)]
    return list(dict.fromkeys(names))[:MAX_BASELINES_TRIED]


def _first_with_matches(panel: Panel, candidates: Sequence[str]) -> tuple[str, pl.DataFrame]:
    """Such as a fixed partner, the plainest policy may have no seat that another's matches."""
    for baseline in candidates:
        if (table := differences(panel, baseline)).height:
            return baseline, table
    return candidates[0], table
