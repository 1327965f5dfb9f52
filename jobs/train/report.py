"""The report's section on training runs."""

from collections.abc import Iterator, Sequence

import polars as pl

from duologue.analysis.blocks import Block, Chart, Note, Table
from duologue.analysis.charts import MAX_SERIES
from duologue.analysis.frames import Tag, header, with_headers
from duologue.analysis.study import StudyRun
from duologue.training.curve import draw_curves
from duologue.training.results import ranked_trials


def training_blocks(runs: Sequence[StudyRun]) -> Iterator[Block]:
    ranked = [(run, ranked_trials(run.snapshot)) for run in runs if _is_training(run)]
    if not (ranked := [(run, trials) for run, trials in ranked if trials.height]):
        return
    table = pl.concat(
        trials.select(
            pl.lit(run.name).alias("run"),
            "trial",
            "status",
            "stop_reason",
            pl.col("num_examples").alias("examples"),
            pl.col("num_steps").alias("steps"),
            "planned_steps",
            pl.col("metric").replace({one: header(one) for one in ("held_out_loss", "score")}),
            "initial_value",
            "best_value",
            "best_step",
        )
        for run, trials in ranked
    )
    yield Table("training-trials", "Trials", with_headers(table), "Each run's best trial is first.")
    for index, (run, trials) in enumerate(ranked[:MAX_SERIES]):
        figure = draw_curves(trials, run.snapshot.scan("losses").collect())
        names = Tag.of(index, run.name, len(ranked))("training-curve", "Training curve")
        yield Chart(*names, figure, "A ring marks the check whose weights a trial kept.")
    if len(ranked) > MAX_SERIES:
        yield Note("The other runs' curves are in their own folders, as loss.svg.")


def _is_training(run: StudyRun) -> bool:
    return run.manifest.fingerprint.job == "train"
