"""A game's outcomes as columns of the main table."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from duologue.analysis.paper.layout import Group
from duologue.analysis.study import Panel
from duologue.errors import InputError


def outcome_names(groups: Sequence[Group]) -> list[str]:
    names = (one for group in groups for one in _outcomes(group.panel)["name"].unique().sort())
    return list(dict.fromkeys(names))


def with_outcomes(group: Group, wanted: Sequence[str]) -> Group:
    """Each scored seat gets its episode's outcome, so that it is averaged and tested as a score."""
    panel, keys = group.panel, ["run", "episode_id"]
    seats, outcomes = panel.seats, _outcomes(panel)
    names = [one for one in dict.fromkeys(wanted) if one in outcomes["name"] and one not in seats]
    for name in names:
        own = outcomes.filter(name=name).select(*keys, pl.col("value").cast(pl.Float64).alias(name))
        seats = seats.join(own, on=keys, how="left", maintain_order="left")
        if seats.filter(status="scored")[name].has_nulls():
            raise InputError(
                f"dimension: Only some episodes have the outcome '{name}', so its means would be "
                "over other seats than the table's. `duologue compare` shows it."
            )
    return group._replace(panel=replace(panel, seats=seats, dimensions=(*panel.dimensions, *names)))


def _outcomes(panel: Panel) -> pl.DataFrame:
    return pl.concat(
        run.snapshot.scan("outcomes")
        .filter(judge=panel.judge_names[run.name])
        .select("episode_id", "name", "value", run=pl.lit(run.name))
        .collect()
        for run in panel.runs
    )
