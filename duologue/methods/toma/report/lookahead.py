"""What lookahead runs found and cost."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import with_headers
from duologue.analysis.study import StudyRun, of_job
from duologue.analysis.summary import usage
from duologue.methods.toma.stored import candidate_counts

SEARCH = {"states": "K", "utterances": "J", "horizon": "Horizon"}
COSTS = ("Calls", "Prompt tokens", "Completion tokens")
_NUM_BINS = 20


def cost_of(run: StudyRun) -> dict[str, int | None]:
    """A total is missing if some model never reported its part."""
    spent = usage(run.snapshot.scan("calls")).select("calls", "prompt_tokens", "completion_tokens")
    totals = (None if one.has_nulls() else int(one.sum()) for one in spent)
    return dict(zip(COSTS, totals, strict=True))


def lookahead_blocks(runs: Sequence[StudyRun]) -> Iterator[Block]:
    if not (runs := of_job(runs, "lookahead")):
        return
    table = pl.DataFrame([_summary(run) for run in runs], infer_schema_length=None)
    caption = (
        "K mental states and J utterances for each, played on for up to Horizon turns. Planned, "
        "Finished and Failed count contexts. Calls and tokens include rejected tries."
    )
    yield Table("lookahead", "Lookahead runs", with_headers(table), caption)
    names, cut = charts.first_names(table.filter(pl.col("scored") > 0)["run"])
    if not names:
        return
    figure, panels = charts.facets(names, height=2.2, share=False)
    for axes, run in zip(panels, (run for run in runs if run.name in names), strict=True):
        judge = next(iter(run.manifest.fingerprint.judges.values()))
        low, high = (judge.settings["dimensions"][0][end] for end in ("low", "high"))
        step = (high - low) / _NUM_BINS
        # Rounded down, so that no bar holds scores from both sides of a usual threshold.
        bins = (
            run.snapshot.scan("candidates")
            .drop_nulls("score")
            .group_by((pl.col("score") / step).floor() * step)
            .agg(pl.col("kept").sum(), others=(~pl.col("kept")).sum())
            .collect()
        )
        score, kept, width = bins["score"] + step / 2, bins["kept"], 0.85 * step
        axes.bar(score, kept, width, color=charts.colour(0), **charts.legend_label("Kept"))
        axes.bar(
            score, bins["others"], width, kept, color="0.75", **charts.legend_label("Not kept")
        )
        if (threshold := _threshold(run)) is not None:
            line = charts.legend_label("Threshold")
            axes.axvline(threshold, color=charts.MUTED, linestyle="--", linewidth=1, **line)
        axes.set(xlabel="Score", ylabel="Candidates", xlim=(low, high + step))
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    charts.legend(figure, panels)
    caption = (
        "A bar counts the scores from its left edge up to the next bar. If no candidate of a "
        f"context reaches the threshold, its best one is kept.{cut}"
    )
    yield Chart("candidate-scores", "Candidates' scores", figure, caption)


def _threshold(run: StudyRun) -> float | None:
    return (run.manifest.fingerprint.method["keep"] or {}).get("threshold")


def _summary(run: StudyRun) -> dict[str, Any]:
    counts, method = run.unit_counts("lookahead"), run.manifest.fingerprint.method
    figures = candidate_counts(run.snapshot.scan("candidates"), _threshold(run))
    figures = figures.rename({"passing": "at_the_threshold", "mean": "mean_score"})
    return {
        "run": run.name,
        **{letter: method[key] for key, letter in SEARCH.items()},
        "planned": counts.planned,
        "finished": counts.ok,
        "failed": counts.failed,
        **figures.row(0, named=True),
        **cost_of(run),
    }
