"""Which strategies ALSO's bandits settle on, and how the episodes with each one score."""

from collections.abc import Iterator

import polars as pl

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import (
    Tag,
    score_intervals,
    score_means,
    seat_counts,
    stored_counts,
    with_headers,
)
from duologue.analysis.stats.seats import SEED
from duologue.analysis.study import Panel
from duologue.methods.also.report.steps import SEAT, Steps

NUM_TRAJECTORIES = 4
MAX_POLICIES = 4
MAX_ROWS = 25
OVERALL = "Mean Overall"


def trajectories(steps: Steps, frequent: pl.DataFrame) -> Chart:
    """The lowest ids, with the policies in turn: examples that nobody picked."""
    ordered = frequent.sort("episode_id", "seat").unique(["policy", "episode_id"], keep="first")
    turn = pl.col("episode_id").rank().over("policy")
    chosen = ordered.sort(turn, "policy").head(NUM_TRAJECTORIES).rows(named=True)
    played = [steps.frame.filter(**{key: one[key] for key in SEAT}) for one in chosen]
    seen = set(pl.concat(played)["strategy"])
    pools = (name for one in chosen for name in steps.strategies[one["policy"]] if name in seen)
    rows = list(dict.fromkeys(pools))
    titles = [f"{one['policy']}, seat {one['seat']}, {one['episode_id'][:6]}" for one in chosen]
    figure, panels = charts.facets(titles, height=0.8 + 0.15 * len(rows))
    for axes, one, own in zip(panels, chosen, played, strict=True):
        axes.axhline(rows.index(one["strategy"]), color=charts.MUTED, linestyle="--", linewidth=1)
        axes.plot(own["turn"], [rows.index(name) for name in own["strategy"]], "o-", linewidth=1)
        charts.label_rows(axes, [charts.wrapped(name, 64) for name in rows])
        axes.tick_params(axis="y", labelsize="small")
        charts.integer_ticks(axes, "Turn")
    caption = (
        "The strategy at each turn, in the episodes with the lowest ids. The dashed line marks the "
        "seat's most frequent one."
    )
    return Chart("selection-trajectories", "Selection trajectories", figure, caption)


def strategy_means(frequent: pl.DataFrame, panel: Panel, tag: Tag) -> Iterator[Block]:
    keys, by = ["run", "episode_id", "seat"], ["policy", "strategy"]
    columns = ["scenario_id", SEED, "status", "overall"]
    seats = panel.seats.select(*keys, *columns, pooled="policy").join(frequent, on=keys)
    if not seats["overall"].count():
        return
    counts = seats.group_by(by).agg(stored_counts())
    overall = score_means(panel, seats, "overall", by, OVERALL)
    table = counts.join(overall.drop("n"), on=by, how="left").sort(
        "policy", OVERALL, "strategy", descending=[False, True, False], nulls_last=True
    )
    caption = (
        f"Each seat counts for its most frequent strategy, and is scored by {panel.label}. "
        "Strategies were chosen by how the conversation was going, so a difference is not their "
        f"effect. {score_intervals(panel)}"
    )
    scored = table.drop_nulls(OVERALL)
    policies, cut = charts.first_names(scored["policy"], MAX_POLICIES)
    rows = [scored.filter(policy=policy).head(MAX_ROWS) for policy in policies]
    heights = [2 + own.height for own in rows]
    figure = charts.new_figure(height=0.6 + 0.19 * sum(heights))
    panels = figure.subplots(len(rows), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, policy, own in zip(panels, policies, rows, strict=True):
        axes.errorbar(
            own[OVERALL], range(own.height), xerr=charts.error_bars(own, OVERALL), fmt="o"
        )
        labels = [f"{charts.wrapped(a, 64)} ({n:,})" for a, n in own["strategy", "scored"].rows()]
        charts.label_rows(axes, labels, title=charts.wrapped(policy, 50))
        axes.grid(axis="x")
    panels[-1].set_xlabel(OVERALL)
    drawn = f" The best {MAX_ROWS} at most are drawn, with their numbers of seats.{cut}"
    yield Chart(*tag("strategy-means-chart", "Overall by strategy"), figure, caption + drawn)
    yield Table(*tag("strategy-means", "Overall by strategy"), with_headers(table), caption)
    steered = seat_counts(panel, ["policy"]).filter(
        pl.col("policy").is_in(seats["pooled"].unique().implode())
    )
    caption = (
        "A seat has a strategy only once it is played to the end, so the plan, and failures in "
        "play, are counted by policy."
    )
    yield Table(
        *tag("strategy-counts", "Seats of steered policies"), with_headers(steered), caption
    )
