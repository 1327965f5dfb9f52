"""Warnings about a panel's results, such as unequal failure rates or a judge used in training."""

from collections.abc import Iterable, Iterator

import polars as pl

from duologue.analysis.blocks import Note
from duologue.analysis.stats.identity import StudyPolicy
from duologue.analysis.stats.intervals import SCENARIO
from duologue.analysis.stats.means import COUNTS, task_texts
from duologue.analysis.stats.seats import SEED
from duologue.analysis.stats.stopped import stopped_runs
from duologue.analysis.study import Panel
from duologue.analysis.summary import PAIRING
from duologue.judging.rules import RULES
from duologue.store.retired import takes_part

# On a scale of 10 points, this gap in failure rates can hide a difference of 0.2.
MAX_FAILURE_GAP = 0.02
MAX_NAMES_SHOWN = 8


def flags(panel: Panel) -> Iterator[Note]:
    counts = panel.counts.group_by("policy", maintain_order=True).agg(pl.col(COUNTS).sum())
    playing = set(counts["policy"])
    policies = [one for run in panel.runs for one in run.policies.values() if one.name in playing]
    yield from _progress(panel, counts)
    yield from _retired(panel)
    yield from _stopping(panel)
    yield from _failures(counts)
    yield from _shared_judge(panel, policies)
    yield from _training_seeds(panel, policies)
    yield from _pooling(panel)


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - MAX_NAMES_SHOWN
    return ", ".join(distinct[:MAX_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _progress(panel: Panel, counts: pl.DataFrame) -> Iterator[Note]:
    planned, scored, failed = counts.select(COUNTS).sum().row(0)
    if pending := planned - scored - failed:
        yield Note(
            f"{pending:,} of {planned:,} planned seats are not yet played or judged, so these "
            "figures will change.",
            is_warning=True,
        )
    if panel.scored_seats.select(pl.col(SCENARIO).n_unique()).collect().item() == 1:
        yield Note("Only one scenario has scores. Intervals and tests need at least two.")


def _retired(panel: Panel) -> Iterator[Note]:
    pairings = panel.counts.select(PAIRING).rows()
    for run in panel.runs:
        for name, text in run.retired_warnings().items():
            if any(takes_part([name], *pairing) for pairing in pairings):
                yield Note(text, is_warning=True)


def _stopping(panel: Panel) -> Iterator[Note]:
    if any(stopped_runs(panel)):
        yield Note(
            "With stopping, the scores decide how many episodes a policy plays. The intervals of "
            "mean scores and of paired differences are widened for that, wherever they are shown. "
            "Those of skill, outcomes and other figures are not. A policy that stopped early tends "
            "to seem further from the baseline than it is."
        )


def _failures(counts: pl.DataFrame) -> Iterator[Note]:
    rate = pl.col("failed") / (pl.col("scored") + pl.col("failed"))
    rates = counts.select("policy", rate=rate).drop_nans().sort("rate", "policy").rows()
    if rates and rates[-1][1] - rates[0][1] >= MAX_FAILURE_GAP:
        (best, least), (worst, most) = rates[0], rates[-1]
        yield Note(
            f"Failure rates are unequal: from {least:.1%} of seats ({best}) to {most:.1%} "
            f"({worst}). Means leave failed seats out, so read the worst and best cases too.",
            is_warning=True,
        )


def _shared_judge(panel: Panel, policies: list[StudyPolicy]) -> Iterator[Note]:
    if (model := panel.judge.model.get("model")) in (None, "", RULES):
        return

    def helped(role: str) -> list[str]:
        helpers = ((one.name, one.player.model.get(role) or {}) for one in policies)
        return [name for name, helper in helpers if _is_same(model, helper.get("model"))]

    uses = {
        "gave the per-turn rewards of": helped("evaluator"),
        "scored the search of": helped("search_judge"),
        "filtered the training data, or chose the checkpoint, of": [
            one.name
            for one in policies
            if one.training and any(_is_same(model, other) for other in one.training.selected_by)
        ],
    }
    for use, names in uses.items():
        if names:
            yield Note(
                f"The judge's model, {model}, also {use} {listed(names)}. A gain may only be a "
                "fit to that model's taste: judge the run again with another.",
                is_warning=True,
            )


def _is_same(model: str, other: str | None) -> bool:
    """`openai/gpt-4o` at one provider is `gpt-4o` at another."""
    return model.lower().rpartition("/")[2] == (other or "").lower().rpartition("/")[2]


def _training_seeds(panel: Panel, policies: list[StudyPolicy]) -> Iterator[Note]:
    found = panel.scored_seats.group_by("policy").agg(pl.col(SEED).drop_nulls().n_unique())
    num_seeds = dict(found.collect().rows())
    trained = list(dict.fromkeys(one.name for one in policies if one.adapter))
    if several := [f"{name} ({num_seeds[name]})" for name in trained if num_seeds.get(name, 0) > 1]:
        yield Note(f"Intervals also cover the training seeds of {listed(several)}.")
    if single := [name for name in trained if num_seeds.get(name, 0) < 2]:
        yield Note(
            f"One training seed only: {listed(single)}. Intervals speak for that adapter, and not "
            "for what another run of its recipe would give.",
            is_warning=True,
        )


def _pooling(panel: Panel) -> Iterator[Note]:
    if len(panel.runs) < 2:
        return
    text = f"These figures pool the runs {listed(run.name for run in panel.runs)}."
    if panel.num_repeated:
        text += f" Episodes that several of them hold count once: {panel.num_repeated:,}."
    yield Note(text)
    versions = task_texts(panel).group_by("task_id").agg(pl.col("_text").n_unique())
    if num_changed := (versions["_text"] > 1).sum():
        yield Note(
            f"Tasks with one id but different texts in different runs are not matched with each "
            f"other: {num_changed:,}.",
            is_warning=True,
        )
