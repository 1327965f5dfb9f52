"""SOTOPIA-Omega's goal curve, deadlocks and S-IF, and what a corpus is made of."""

from collections.abc import Iterator, Sequence

import polars as pl

from duologue import registry
from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import FRACTION, INTERVALS, PERCENT, Tag, means, with_headers
from duologue.analysis.study import StudyRun, of_job
from duologue.analysis.summary import PAIRING, renamed, seats
from duologue.judging.judging import judging_kind
from duologue.methods.omega import statistics

_SHARES = {"turns": "Of kept turns (%)", "dialogues": "Of kept dialogues (%)"}


def metric_blocks(runs: Sequence[StudyRun]) -> Iterator[Block]:
    for metric, blocks in (("goal_curve", _goal_curve), ("sif", _sif)):
        found = [
            (run, name, judge)
            for run in runs
            for name, judge in run.manifest.fingerprint.judges.items()
            if judge.metric == metric and len(run.snapshot.ids(kind=judging_kind(name)))
        ]
        for index, (run, name, judge) in enumerate(found):
            counts, model = run.unit_counts(judging_kind(name)), judge.model["model"]
            caption = (
                f"By Duologue's own definition ({judge.settings['version']}), so not comparable "
                f"with the paper's figures.{f' Rated by {model}.' if model else ''} Episodes: "
                f"{counts.planned:,} planned, {counts.ok:,} scored, {counts.failed:,} failed."
            )
            yield from blocks(
                run, name, caption, Tag.of(index, f"{name} in {run.name}", len(found))
            )


def _episodes(run: StudyRun) -> pl.LazyFrame:
    episodes = registry.kind_of(run.manifest).episodes_by_policy(run.snapshot)
    return renamed(episodes, run.manifest.fingerprint.marked_names)


def _goal_curve(run: StudyRun, name: str, caption: str, tag: Tag) -> Iterator[Block]:
    episodes, deadlocks = _episodes(run), run.snapshot.scan("deadlocks").filter(judge=name)
    curves = statistics.goal_curves(episodes, run.snapshot.scan("ratings"), name)
    pairing = pl.when(pl.col("policy") == pl.col("partner")).then("policy")
    named = curves.with_columns(name=pairing.otherwise(pl.format("{} with {}", *PAIRING)))
    names, cut = charts.first_names(named["name"])
    carried = f"An ended dialogue keeps its last rating, and is no longer running. {caption}"
    if names:
        figure = charts.new_figure(height=4.2)
        above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        for index, one in enumerate(names):
            own = named.filter(name=one)
            above.plot(
                own["turn"],
                own["mean"],
                ".-",
                color=charts.colour(index),
                **charts.legend_label(one),
            )
            below.plot(own["turn"], own["running"], color=charts.colour(index))
        above.set(ylabel="Mean rating of the goals")
        above.grid(axis="y")
        below.set(ylabel="Running", ylim=(0, None))
        charts.integer_ticks(below, "Turn")
        charts.legend(figure, [above], 2)
        yield Chart(*tag("goal-curve-chart", "Goal curve"), figure, carried + cut)
        yield Table(*tag("goal-curve", "Goal curve"), with_headers(curves), carried)

    stuck = deadlocks.join(statistics.pairings(episodes, "scenario_id"), on="episode_id")
    stuck = stuck.with_columns(share=100.0 * pl.col("deadlock_turn").is_not_null())
    shares = means(stuck, "share", PAIRING, "Deadlocked (%)", PERCENT).drop("n")
    turn = run.manifest.fingerprint.judges[name].settings["deadlock"]["baseline_turn"]
    table = statistics.deadlock_rates(episodes, deadlocks, name).join(shares, on=PAIRING)
    table = table.sort(PAIRING).select(
        *PAIRING,
        pl.col("len").alias("episodes"),
        *shares.drop(PAIRING).columns,
        (100 * pl.col("recovered")).alias("Of those, recovered (%)"),
        pl.col("gain").alias(f"Gain after turn {turn}"),
        pl.col("num_gains").alias("Episodes with that turn"),
    )
    yield Table(*tag("deadlocks", "Deadlocks"), with_headers(table), f"{caption} {INTERVALS}")


def _sif(run: StudyRun, name: str, caption: str, tag: Tag) -> Iterator[Block]:
    episodes, rows = _episodes(run), run.snapshot.scan("sif").filter(judge=name)
    own = rows.join(seats(episodes, "scenario_id"), on=["episode_id", "seat"])
    intervals = means(own, "sif", PAIRING, "sif", FRACTION).drop("sif", "n")
    headers = {"len": "Seats", "num_unreadable": "Unreadable verdicts", "num_actions": "Actions"}
    for column, short in {"diversity": "S_div", "relevance": "S_rel", "sif": "S_sif"}.items():
        headers |= {column: short, f"num_{column}": f"Seats with {short}"}
    table = statistics.mean_sif(episodes, rows, name).join(intervals, on=PAIRING, how="left")
    table = with_headers(table.sort(PAIRING).rename(headers))
    caption += f" The interval is that of S_sif. {INTERVALS}"
    yield Table(*tag("s-if", "Social instruction following"), table, caption)


def corpus_blocks(runs: Sequence[StudyRun]) -> Iterator[Block]:
    reports, shares = [], []
    for run in of_job(runs, "corpus"):
        snapshot, counts = run.snapshot, run.unit_counts("corpus")
        attempts = statistics.finished_attempts(snapshot)
        report = statistics.corpus_report(attempts, snapshot.scan("calls"))
        accepted = 100 * report["accepted"] / report["judged"] if report["judged"] else None
        reports.append(
            {"run": run.name, "planned": counts.planned, "finished": counts.ok}
            | {"failed": counts.failed, "attempts": report["attempts"], "Accepted (%)": accepted}
            | {key: report[key] for key in ("kept", "examples", "entry_turn", "final_score")}
            | {key: report[key] for key in ("requests", "tokens_per_example")}
        )
        percents = ((100 * pl.col(key)).alias(name) for key, name in _SHARES.items())
        own = statistics.strategy_shares(attempts)
        shares.append(own.select(pl.lit(run.name).alias("run"), "strategy", *percents))
    if not reports:
        return
    caption = (
        "Planned, Finished and Failed count tasks. Accepted is of the attempts that did not fail. "
        "The turn on which a negotiation began and the final rating are means over kept dialogues. "
        "Easy tasks finish first, so an unfinished corpus looks better than it will be."
    )
    table = with_headers(pl.DataFrame(reports, infer_schema_length=None))
    yield Table("corpus", "Corpora", table, caption)
    if (table := pl.concat(shares)).is_empty():
        return
    names, cut = charts.first_names(table["run"])
    figure = charts.new_figure(height=1.2 + 0.4 * len(names))
    axes, left = figure.subplots(), pl.Series([0.0] * len(names))
    for index, strategy in enumerate(table["strategy"].unique().sort()):
        share = dict(table.filter(strategy=strategy)["run", _SHARES["turns"]].rows())
        widths = pl.Series([share.get(name, 0.0) for name in names])
        look = charts.legend_label(strategy)
        axes.barh(range(len(names)), widths, 0.6, left, color=charts.colour(index), **look)
        left += widths
    labels = [charts.wrapped(name) for name in names]
    charts.label_rows(axes, labels, xlabel=_SHARES["turns"], xlim=(0, 100))
    charts.legend(figure, [axes], 4)
    caption = "A dialogue counts for each strategy that it has a turn of."
    yield Chart("corpus-shares-chart", "Strategies in the corpus", figure, cut.strip())
    yield Table("corpus-shares", "Strategies in the corpus", with_headers(table), caption)
