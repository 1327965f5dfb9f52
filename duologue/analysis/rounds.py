"""The held-out score by round of training, beside the signs that a policy is gaming its judge."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import (
    HIGH,
    LOW,
    Tag,
    header,
    means,
    score_intervals,
    score_means,
    whole_panels,
    with_headers,
)
from duologue.analysis.stats.seats import counted_seats, with_scores
from duologue.analysis.study import Panel, Study, StudyRun
from duologue.analysis.summary import OVERALL
from duologue.store.episodes import episode_rows, finished_episodes
from duologue.store.task_table import read_tasks

GAIN, WORDS, REPEATED, FROM_GOAL = "Gain", "Words a turn", "Repetition (%)", "Goal's words (%)"
PHRASE_WORDS = 3
_BY, _SEAT = ["policy", "round"], ["task_id", "repeat", "seat", "partner"]


def rounds_blocks(study: Study) -> Iterator[Block]:
    panels = [panel for panel, _ in whole_panels(study) if _evaluations(panel)]
    for index, panel in enumerate(panels):
        tag, name = Tag.of(index, panel.label, len(panels)), header(panel.main_score)
        seats = _seats(panel)
        caption = (
            f"{name} by {panel.label}. Round 0 is the policy before the first round. "
            f"{score_intervals(panel)} "
            f"Repetition is the share of a seat's phrases of {PHRASE_WORDS} words that it had "
            "already used in the episode, and Goal's words the share that are in its goal. If they "
            "or the length rise with the score, the policy may be gaming its judge."
        )
        yield _chart(seats, panel, tag, caption)
        paired = (
            f" {GAIN} is the difference from the first round shown, on the same tasks and seats."
        )
        table = with_headers(_table(seats, panel))
        yield Table(*tag("rounds", f"{name} by round"), table, caption + paired)


def _evaluations(panel: Panel) -> list[StudyRun]:
    return [run for run in panel.runs if run.manifest.config.get("round") is not None]


def _seats(panel: Panel) -> pl.DataFrame:
    """Under each run's own names, which are the same in every round. A grid's cells stay apart."""
    names = (one["name"] for one in panel.judge.settings["dimensions"])
    columns, frames = dict(zip(names, panel.dimensions, strict=True)), []
    for run in _evaluations(panel):
        seats = counted_seats(run.snapshot, run.name, {})
        scored = with_scores(seats, run.snapshot, panel.judge_names[run.name], columns)
        parent, _, folder = run.name.rpartition("/")
        cell = "".join(folder.partition("+")[1:]) + f" ({parent})" * bool(parent)
        frames.append(
            scored.join(_wording(run), on=["episode_id", "seat"], how="left").select(
                pl.col("policy") + cell,
                pl.lit(run.manifest.config["round"], pl.Int64).alias("round"),
                *(*_SEAT, "scenario_id", "status", WORDS, REPEATED, FROM_GOAL),
                pl.when(pl.col(OVERALL).is_not_null()).then(panel.main_score).alias("score"),
            )
        )
    return pl.concat(frames)


def _wording(run: StudyRun) -> pl.DataFrame:
    """For each seat that wrote any text."""
    tasks, rows = read_tasks(run.folder), []
    for row in episode_rows(run.snapshot, finished_episodes(run.snapshot)):
        for seat, goal in enumerate(tasks[row["task_id"]].scenario.goals):
            own = (one for one in row["turns"] if one["seat"] == seat)
            if texts := [x["argument"] for x in own if x["argument"] and x["description"] is None]:
                rows.append((row["episode_id"], seat, *wording_of(texts, goal)))
    figures = dict.fromkeys((WORDS, REPEATED, FROM_GOAL), pl.Float64)
    schema: dict[str, Any] = {"episode_id": pl.String, "seat": pl.Int64} | figures
    return pl.DataFrame(rows, schema, orient="row")


def wording_of(texts: Sequence[str], goal: str) -> tuple[float, float | None, float | None]:
    """The words in a turn, and the percentages of phrases that are repeated or from the goal."""
    words = sum(len(text.split()) for text in texts) / len(texts)
    if not (phrases := [one for text in texts for one in _phrases(text)]):
        return words, None, None
    of_goal = set(_phrases(goal))
    num_repeated, num_copied = len(phrases) - len(set(phrases)), sum(x in of_goal for x in phrases)
    return words, 100 * num_repeated / len(phrases), 100 * num_copied / len(phrases)


def _phrases(text: str) -> Iterator[tuple[str, ...]]:
    words = re.findall(r"[\w']+", text.casefold())
    return zip(*(words[start:] for start in range(PHRASE_WORDS)), strict=False)


def _table(seats: pl.DataFrame, panel: Panel) -> pl.DataFrame:
    name, is_first = header(panel.main_score), pl.col("round") == pl.min("round").over("policy")
    first = seats.filter(is_first).select("policy", *_SEAT, first="score")
    gains = seats.filter(~is_first).join(first, on=["policy", *_SEAT])
    gains = gains.with_columns(gain=pl.col("score") - pl.col("first"))
    ends = {LOW: f"{GAIN}, {LOW}", HIGH: f"{GAIN}, {HIGH}"}
    counts = seats.group_by(_BY).agg(
        *((pl.col("status") == one).sum().alias(one) for one in ("scored", "failed"))
    )
    parts = (
        score_means(panel, seats, "score", _BY, name).drop("n"),
        score_means(panel, gains, "gain", _BY, GAIN).drop("n").rename(ends),
        seats.group_by(_BY).agg(pl.mean(WORDS, REPEATED, FROM_GOAL)),
    )
    for part in parts:
        counts = counts.join(part, on=_BY, how="left")
    return counts.sort(_BY)


def _chart(seats: pl.DataFrame, panel: Panel, tag: Tag, caption: str) -> Chart:
    name = header(panel.main_score)
    shown = {"score": name} | {
        one: one for one in (WORDS, REPEATED, FROM_GOAL) if seats[one].count()
    }
    policies, cut = charts.first_names(seats["policy"])
    figure, panels = charts.facets(list(shown.values()), share=False)
    for axes, column in zip(panels, shown, strict=True):
        if column == "score":
            curve = score_means(panel, seats, column, _BY, "mean")
        else:
            curve = means(seats, column, _BY, "mean", (0, float("inf")))
        for index, policy in enumerate(policies):
            if (own := curve.filter(policy=policy)).height:
                axes.errorbar(
                    own["round"] + 0.04 * (index - (len(policies) - 1) / 2),
                    own["mean"],
                    charts.error_bars(own, "mean"),
                    fmt="o-",
                    color=charts.colour(index),
                    elinewidth=0.8,
                    **charts.legend_label(policy),
                )
        if column != "score":
            axes.set_ylim(0, max(1, axes.get_ylim()[1]))
        charts.integer_ticks(axes, "Round")
    charts.legend(figure, panels)
    return Chart(*tag("rounds-chart", f"{name} by round"), figure, caption + cut)
