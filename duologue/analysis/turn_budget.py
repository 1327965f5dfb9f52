"""ToMA's turn budget: the score when the judge reads only the first n turns."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl
from msgspec import structs

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import (
    Tag,
    header,
    score_intervals,
    score_means,
    seat_counts,
    with_headers,
)
from duologue.analysis.stats.identity import player_hash
from duologue.analysis.stats.seats import SEED, transcript_hashes
from duologue.analysis.study import Panel, Study
from duologue.hashing import digest

TURNS = "Turns read"


def turn_budgets(study: Study) -> Iterator[Block]:
    """Plots scores by turns read, joining judges that differ in nothing but `first_turns`."""
    families: dict[str, dict[int, Panel]] = defaultdict(dict)
    for panel in study.panels:
        judge, env = panel.judge, panel.runs[0].manifest.fingerprint.env
        whole = structs.replace(judge, settings=judge.settings | {"first_turns": None})
        limits = [judge.settings.get("first_turns"), env.get("max_turns")]
        if any(limits) and panel.counts["scored"].sum():
            turns = min(filter(None, limits))
            families[digest(player_hash(whole), env)].setdefault(turns, panel)
    curves = [dict(sorted(one.items())) for one in families.values() if len(one) > 1]
    for index, panels in enumerate(curves):
        yield from _curve(panels, Tag.of(index, panels[max(panels)].label, len(curves)))


def _curve(panels: dict[int, Panel], tag: Tag) -> Iterator[Block]:
    longest = panels[max(panels)]
    score, name = longest.main_score, header(longest.main_score)
    is_in_copies = len({tuple(panel.judge_names) for panel in panels.values()}) > 1
    key = pl.struct("origin", "episode_id", "seat", "policy").hash().alias("key")
    scored = pl.concat(
        _with_origins(panel, is_in_copies=is_in_copies)
        .drop_nulls(score)
        .select(key, "policy", "scenario_id", SEED, score, pl.lit(turns, pl.Int64).alias(TURNS))
        for turns, panel in panels.items()
    )
    matched = scored.filter(pl.col(TURNS).n_unique().over("key") == len(panels))
    by = ["policy", TURNS]
    curve = score_means(longest, matched, score, by, name)
    counts = pl.concat(
        seat_counts(panel, ["policy"]).with_columns(pl.lit(turns, pl.Int64).alias(TURNS))
        for turns, panel in panels.items()
    )
    table = counts.join(curve, on=by, how="left").select(
        *by,
        "Planned",
        "Scored",
        "Failed",
        pl.col("n").fill_null(0).alias("In the mean"),
        *curve.drop(*by, "n").columns,
    )
    caption = (
        f"{name} by {longest.judge.model.get('model')}, when it reads only the first turns of the "
        "same conversations. The players did not know of the limit. Only seats that are scored at "
        f"every length count. {score_intervals(longest)}"
    )
    policies, cut = charts.first_names(curve["policy"])
    if policies:
        figure, (axes,) = charts.facets([""], height=3)
        spread = 0.012 * (max(panels) - min(panels))
        for index, policy in enumerate(policies):
            own = curve.filter(policy=policy)
            axes.errorbar(
                own[TURNS] + spread * (index - (len(policies) - 1) / 2),
                own[name],
                charts.error_bars(own, name),
                fmt="o-",
                color=charts.colour(index),
                elinewidth=0.8,
                **charts.legend_label(policy),
            )
        axes.set(xlabel=TURNS, ylabel=name, xticks=list(panels))
        charts.legend(figure, [axes])
        yield Chart(*tag("turn-budget-chart", f"{name} by turns read"), figure, caption + cut)
    yield Table(*tag("turn-budget", f"{name} by turns read"), with_headers(table.sort(by)), caption)


def _with_origins(panel: Panel, *, is_in_copies: bool) -> pl.LazyFrame:
    """Runs of one config share ids, so only its transcript shows an episode to be a copy."""
    if not is_in_copies:
        return panel.seats.lazy().with_columns(origin="run")
    hashes = pl.concat(
        transcript_hashes(run.snapshot, panel.seats.filter(run=run.name)["episode_id"]).select(
            "episode_id", run=pl.lit(run.name), origin="_transcript"
        )
        for run in panel.runs
    )
    return panel.seats.join(hashes, on=["run", "episode_id"]).lazy()
