"""Scores by pairing: ALSO's means with standard errors, and ToMA's partner study."""

from collections.abc import Iterator

import polars as pl

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import (
    HIGH,
    LOW,
    Tag,
    header,
    score_intervals,
    score_means,
    seat_counts,
    stored_counts,
    with_headers,
)
from duologue.analysis.stats.seats import PARTNER_SEED, SEED
from duologue.analysis.study import Panel
from duologue.analysis.summary import PAIRING
from duologue.core.tasks import NUM_SEATS


def _seeds_of_pair() -> dict[str, pl.Expr]:
    """Of the policy that sorts first, and of the other. Self-play has only one policy's."""
    policy, partner = map(pl.col, PAIRING)
    return {
        "first_seed": pl.when(policy <= partner).then(SEED).otherwise(PARTNER_SEED),
        "second_seed": pl.when(policy < partner)
        .then(PARTNER_SEED)
        .when(policy > partner)
        .then(SEED),
    }


def partner_study(panel: Panel, tag: Tag) -> Iterator[Block]:
    """Where both seats count, a partner's score is its own seat's in the same episodes."""
    if (panel.counts["policy"] == panel.counts["partner"]).all():
        return
    if panel.seats.filter(pl.col("seat") >= NUM_SEATS).height:  # It is defined for pairs.
        return
    score = panel.main_score
    seats = panel.seats.lazy().filter(~pl.col("is_tested"))
    own = score_means(panel, seats, score, PAIRING, "mean").drop("n")
    if own.filter(pl.col("policy") != pl.col("partner")).is_empty():
        return
    pair = {"first": pl.min_horizontal(PAIRING), "second": pl.max_horizontal(PAIRING)}
    seeds = _seeds_of_pair()
    paired = seats.with_columns(**pair, **seeds)
    both = score_means(panel, paired, score, list(pair), "mean", seeds=list(seeds)).drop("n")
    sides = {
        "Target's": own,
        "Partner's": own.rename({"policy": "partner", "partner": "policy"}),
        "Combined": own.select(*PAIRING, **pair).join(both, on=list(pair)).drop(*pair),
    }
    counts = seat_counts(panel, PAIRING)
    if panel.seats["is_tested"].any():  # Then the panel's counts have seats that are left out here.
        counts = seats.group_by(PAIRING).agg(stored_counts()).collect()
    table = counts.join(own, on=PAIRING, how="semi")
    for side, frame in sides.items():
        names = {"mean": side, LOW: f"{side} low", HIGH: f"{side} high"}
        table = table.join(frame.rename(names), on=PAIRING, how="left")
    targets, cut = charts.first_names(own["policy"])
    figure, panels = charts.facets(list(sides), 3, 1 + len(targets) * (0.12 + 0.07 * len(targets)))
    for axes, frame in zip(panels, sides.values(), strict=True):
        for index, target in enumerate(targets):
            rows = frame.filter(pl.col("partner").is_in(targets), policy=target)
            offset = 0.7 * ((index + 0.5) / len(targets) - 0.5)
            axes.errorbar(
                rows["mean"],
                [targets.index(partner) + offset for partner in rows["partner"]],
                xerr=charts.error_bars(rows, "mean") if rows.height else None,
                fmt="o",
                color=charts.colour(index),
                **charts.legend_label(target),
            )
        labels = [f"with {charts.wrapped(target, 16)}" for target in targets]
        charts.label_rows(axes, labels, xlabel=header(score))
        axes.yaxis.grid(False)
        axes.xaxis.grid(True)
    for axes in panels[1:]:
        axes.sharex(panels[0])
    panels[0].autoscale(axis="x")
    charts.legend(figure, panels)
    caption = (
        f"{header(score)} by {panel.label}, of each target, of its partner and of both, over both "
        f"speaking orders. Episodes in which only a tested seat counts are left out. "
        f"{score_intervals(panel)} "
        "They cover the training seeds of whoever is scored, and so Combined covers those of both."
    )
    colours = f" Colours are targets.{cut}"
    yield Chart(*tag("partner-study-chart", "Targets and partners"), figure, caption + colours)
    table = with_headers(table.sort(PAIRING).rename({"policy": "target"}))
    yield Table(*tag("partner-study", "Targets and partners"), table, caption)
