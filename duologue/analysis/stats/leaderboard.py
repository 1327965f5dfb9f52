"""Ranks policies, on only the tasks, seats and partners that all the ranked ones have met."""

from typing import NamedTuple

import polars as pl

from duologue.analysis.stats.intervals import SCENARIO, means_of_cells
from duologue.analysis.stats.means import COUNTS, SLOT, keyed_seats
from duologue.analysis.stats.seats import SEED
from duologue.analysis.stats.stopped import mean_alpha
from duologue.analysis.study import Panel

# One policy that has met few scenarios is left unranked, and does not shrink the others' tasks.
MIN_SHARE_OF_SCENARIOS = 0.5
MAX_POLICY_SETS_TRIED = 200


class Overlap(NamedTuple):
    """The policies that share tasks, seats and partners. `is_everything`: they played no others."""

    policies: frozenset[str]
    is_self_play: bool
    num_scenarios: int
    is_everything: bool = False


def leaderboard(
    panel: Panel, means: pl.DataFrame, dimension: str
) -> tuple[pl.DataFrame, Overlap | None]:
    """Ranks by `shared_mean`, which is null for a policy that is not ranked."""
    own = means.filter(dimension=dimension)
    seats = (
        keyed_seats(panel)
        .filter(pl.col("policy").is_in(own.drop_nulls("mean")["policy"].implode()))
        .select("policy", "partner", SCENARIO, SEED, SLOT, score=dimension)
        .collect()
    )
    figures = ["mean", "low", "high"]
    if overlap := _widest_overlap(seats):
        overlap = overlap._replace(is_everything=_is_balanced(seats, overlap))
    if not overlap:
        shared = own.clear()
    elif overlap.is_everything:
        shared = own.filter(pl.col("policy").is_in(overlap.policies))
    else:
        shared = _means_on(overlap, seats, mean_alpha(panel))
    table = own.join(
        shared.select("policy", pl.col(figures).name.prefix("shared_")), on="policy", how="left"
    ).select(
        pl.col("shared_mean").round(9).rank("min", descending=True).cast(pl.Int64).alias("rank"),
        "policy",
        "dimension",
        *figures,
        *(f"shared_{name}" for name in figures),
        *COUNTS,
    )
    return table.sort("rank", "policy", nulls_last=True), overlap


def _in_cells(seats: pl.DataFrame, is_self_play: bool) -> pl.DataFrame:
    if is_self_play:
        return seats.filter(pl.col("policy") == pl.col("partner")).with_columns(cell=SLOT)
    return seats.with_columns(cell=pl.struct(SLOT, "partner").hash())


def _widest_overlap(seats: pl.DataFrame) -> Overlap | None:
    overlaps = [one for is_self_play in (False, True) for one in _overlaps(seats, is_self_play)]
    most = max((one.num_scenarios for one in overlaps), default=0)
    return max(
        (one for one in overlaps if one.num_scenarios >= most * MIN_SHARE_OF_SCENARIOS),
        key=lambda one: (len(one.policies), not one.is_self_play, one.num_scenarios),
        default=None,
    )


def _overlaps(seats: pl.DataFrame, is_self_play: bool) -> list[Overlap]:
    """One for each set of policies that have met in some cell."""
    met = _in_cells(seats, is_self_play).unique(["cell", "policy"])
    cells = met.group_by("cell").agg(
        pl.col(SCENARIO).first(), size=pl.len(), group=pl.col("policy").hash().bitwise_xor()
    )
    groups = (
        cells.filter(pl.col("size") > 1)
        .group_by("group")
        .agg(pl.col("cell").first(), pl.col(SCENARIO).unique(), seats=pl.col("size").sum())
        .sort("seats", "group", descending=True)
        .head(MAX_POLICY_SETS_TRIED)
    )
    members = met.join(groups, on="cell", how="semi").group_by("cell").agg("policy")
    rows = groups.join(members, on="cell", maintain_order="left").select("policy", SCENARIO).rows()
    scenarios = {frozenset(policies): set(ids) for policies, ids in rows}
    return [
        Overlap(
            group,
            is_self_play,
            len(set().union(*(ids for other, ids in scenarios.items() if group <= other))),
        )
        for group in scenarios
    ]


def _is_balanced(seats: pl.DataFrame, overlap: Overlap) -> bool:
    """Whether every cell has the same share of each ranked policy's seats."""
    ranked = seats.filter(pl.col("policy").is_in(overlap.policies))
    inside = _in_cells(ranked, overlap.is_self_play)
    share = pl.col("share")
    cells = (
        inside.group_by("cell", "policy")
        .len()
        .with_columns(share=pl.col("len") / pl.col("len").sum().over("policy"))
        .group_by("cell")
        .agg(size=pl.len(), spread=share.max() - share.min())
    )
    is_even = (cells["size"] == len(overlap.policies)) & (cells["spread"] < 1e-12)
    return inside.height == ranked.height and is_even.all()


def _means_on(overlap: Overlap, seats: pl.DataFrame, alpha: float) -> pl.DataFrame:
    """Each cell in which all of them have a score counts once."""
    ranked = seats.filter(pl.col("policy").is_in(overlap.policies), pl.col("score").is_not_null())
    weighted = _in_cells(ranked, overlap.is_self_play).with_columns(
        weight=1 / pl.len().over("cell", "policy")
    )
    cells = (
        weighted.filter(pl.col("weight").sum().over("cell").round() == len(overlap.policies))
        .group_by("policy", SCENARIO, SEED)
        .agg(total=(pl.col("score") * pl.col("weight")).sum(), n=pl.col("weight").sum())
    )
    return means_of_cells(cells, ["policy"], alpha=alpha)
