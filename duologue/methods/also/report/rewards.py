"""ALSO's learning curve, reward drift and surrogate quality."""

from collections.abc import Iterator

import polars as pl

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import FRACTION, HIGH, INTERVALS, LOW, means, with_headers
from duologue.methods.also.report.steps import Steps

MAX_FACETS = 6
MAX_SINGLE_CURVES = 25
MAX_POINTS = 500
# Four patterns of line in each of the palette's colours.
MAX_STRATEGIES = 4 * charts.MAX_SERIES
REWARD = "Mean reward"


def reward_blocks(steps: Steps) -> Iterator[Block]:
    if (rewarded := steps.frame.drop_nulls("reward")).height:
        yield from _learning(steps.frame, rewarded)
        yield from _drift(rewarded, steps.strategies)
    if (predicted := rewarded.drop_nulls("prediction")).height:
        yield from _surrogate(predicted)


def _learning(steps: pl.DataFrame, rewarded: pl.DataFrame) -> Iterator[Block]:
    by = ["policy", "seat", "turn"]
    curve = means(rewarded, "reward", by, REWARD, FRACTION)
    policies, cut = charts.first_names(curve["policy"], MAX_FACETS)
    figure, panels = charts.facets(policies)
    for axes, policy in zip(panels, policies, strict=True):
        singles = rewarded.filter(policy=policy).group_by("episode_id", "seat", maintain_order=True)
        for turns, rewards in singles.agg("turn", "reward")[:MAX_SINGLE_CURVES, 2:].rows():
            axes.plot(turns, rewards, color=charts.MUTED, alpha=0.25, linewidth=0.6)
        for (seat,), own in curve.filter(policy=policy).group_by("seat", maintain_order=True):
            label = charts.legend_label(f"Seat {seat}")
            axes.plot(own["turn"], own[REWARD], "o-", color=charts.colour(seat), **label)
            axes.fill_between(
                own["turn"], own[LOW], own[HIGH], color=charts.colour(seat), alpha=0.2, lw=0
            )
        charts.integer_ticks(axes, "Turn")
    figure.supylabel("Reward", fontsize="medium")
    charts.legend(figure, panels)
    caption = (
        "The evaluator's reward, from 0 to 1, for the strategy chosen at each turn of finished "
        f"episodes. One that has ended leaves the mean. {INTERVALS}"
    )
    grey = f" Grey lines are up to {MAX_SINGLE_CURVES} single seats.{cut}"
    yield Chart("learning-curve", "Learning curve", figure, caption + grey)
    counts = steps.group_by(by).agg(
        steps=pl.len(), rewarded=pl.col("reward").count(), failed=pl.col("has_failed").sum()
    )
    table = counts.join(curve.drop("n"), on=by, how="left").sort(by)
    last = " A seat's last step gets no reward."
    yield Table("reward-by-turn", "Reward by turn", with_headers(table), caption + last)


def _drift(rewarded: pl.DataFrame, pools: dict[str, list[str]]) -> Iterator[Block]:
    first = rewarded.filter(pl.col("seat") == pl.col("seat").min().over("policy"))
    reward, by = pl.col("reward"), ["policy", "seat", "strategy"]
    drift = first.group_by(*by, "turn").agg(reward.mean()).sort("policy", "turn")
    policies, cut = charts.first_names(drift["policy"], MAX_FACETS)
    played = set(drift.filter(pl.col("policy").is_in(policies))["strategy"])
    every = [one for policy in policies for one in pools[policy] if one in played]
    strategies, _ = charts.first_names(every, MAX_STRATEGIES)
    figure, panels = charts.facets(policies)
    figure.set_figheight(figure.get_figheight() + 0.07 * len(strategies))
    for axes, policy in zip(panels, policies, strict=True):
        for index, strategy in enumerate(strategies):
            if (own := drift.filter(policy=policy, strategy=strategy)).height:
                look = charts.style(index) | charts.legend_label(strategy)
                axes.plot(own["turn"], own["reward"], marker=".", linewidth=1.1, **look)
        charts.integer_ticks(axes, "Turn")
    figure.supylabel(REWARD, fontsize="medium")
    charts.legend(figure, panels)
    seat = "in seat 0, or in seat 1 for a policy that only sat there"
    cut += f" It shows {len(strategies)} of {len(played)} strategies." * (
        len(strategies) < len(played)
    )
    yield Chart("reward-drift", "Reward drift", figure, f"Each strategy's reward {seat}.{cut}")
    spread = first.group_by(by).agg(
        pl.len().alias("rewarded"), reward.mean().alias(REWARD), reward.std().alias("SD")
    )
    table = spread.with_columns((1000 * pl.col("SD") ** 2).alias("Variance x 1,000")).sort(by)
    caption = f"Over all turns, {seat}. The variance has n - 1 below the line."
    yield Table("reward-by-strategy", "Reward by strategy", with_headers(table), caption)


def _surrogate(predicted: pl.DataFrame) -> Iterator[Block]:
    prediction, reward = pl.col("prediction"), pl.col("reward")

    def spearman(first: pl.Expr, second: pl.Expr) -> pl.Expr:
        # Rounded, so that equal rewards stay tied whatever their last bit.
        return pl.corr(first.round(9), second.round(9), method="spearman").fill_nan(None)

    within = predicted.with_columns(
        (one - one.mean().over("policy", "seat", "turn")).name.suffix("_within")
        for one in (prediction, reward)
    )
    table = within.group_by("policy", maintain_order=True).agg(
        pl.len().alias("steps"),
        spearman(prediction, reward).alias("Spearman"),
        spearman(pl.col("prediction_within"), pl.col("reward_within")).alias("Within turns"),
        (prediction - reward).abs().mean().alias("mean_absolute_error"),
        (prediction - reward).mean().alias("bias"),
    )
    policies, cut = charts.first_names(table["policy"], MAX_FACETS)
    figure, panels = charts.facets(policies, share=False)
    for axes, policy in zip(panels, policies, strict=True):
        own = predicted.filter(policy=policy).head(MAX_POINTS)
        axes.plot(
            own["prediction"], own["reward"], "o", alpha=0.45, markersize=3.5, markeredgewidth=0
        )
        middle = own.select(reward.mean()).item()
        axes.axline((middle, middle), slope=1, color=charts.MUTED, linewidth=0.8)
        axes.set(xlabel="Prediction", ylabel="Reward")
    caption = "The prediction for the played strategy, made before its reward, against that reward."
    points = f" The line marks equality. Up to {MAX_POINTS} steps of each policy are drawn.{cut}"
    yield Chart("surrogate-predictions", "Surrogate predictions", figure, caption + points)
    caption += (
        " Both may rise with the turn alone, so Within turns is Spearman's correlation after each "
        "turn's mean is taken off."
    )
    yield Table("surrogate-quality", "Surrogate quality", with_headers(table), caption)
