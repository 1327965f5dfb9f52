"""Differences from a baseline, between seats of the same task, seat, repeat and partner."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from duologue.analysis.stats.intervals import (
    ALPHA,
    SCENARIO,
    ErrorComponents,
    error_part,
    joint_part,
    seed_part,
    totals,
    with_interval,
)
from duologue.analysis.stats.means import COUNTS, SLOT, keyed_seats, ranges_of
from duologue.analysis.stats.seats import SEED
from duologue.analysis.stats.stopped import difference_alpha, look_share, with_looks
from duologue.analysis.study import Panel
from duologue.analysis.summary import OVERALL

POWER = 0.8
SAME_PARTNER, SELF_PLAY, HEAD_TO_HEAD = "same partner", "self-play", "head to head"
_ROW = ["policy", "_match"]
_KEYS = [*_ROW, "dimension"]
_PAIR = "_pair"


def differences(panel: Panel, baseline: str) -> pl.DataFrame:
    """A row for each other policy, way of matching it, and dimension."""
    names, links = panel.score_names, _links(panel.counts, baseline)
    own, base = _sides(panel, links, baseline)
    pairs = _pairs(own, base, names)
    cells = totals(pairs.lazy().drop_nulls(OVERALL), _ROW, names)
    seeds = [seed_part(cells, _KEYS)]
    if base.select(pl.col(SEED).n_unique()).collect().item() > 1:
        linked = base.join(links.drop("partner").lazy(), on="_base_partner")
        back = _minus_means_of(linked, own, [_PAIR, "_base_partner", *_ROW], names)
        seeds.append(seed_part(totals(back.drop_nulls(OVERALL), _ROW, names), _KEYS))
    parts = [error_part(cells, _KEYS, SCENARIO), joint_part(pl.concat(seeds), _KEYS)]
    means = cells.group_by(_KEYS).agg(
        difference=pl.col("total").sum() / pl.col("n").sum(),
        pairs=pl.col("n").sum().cast(pl.Int64),
        scenarios=pl.col(SCENARIO).n_unique().cast(pl.Int64),
    )
    table = with_interval(means, pl.concat(parts), _KEYS, "difference", difference_alpha(panel))
    return (
        _tested(table, look_share(panel))
        .join(_counts(panel.counts, links, baseline), on=_ROW)
        .join(_bounds(pairs, panel), on=_KEYS)
        .sort("_match", "policy", pl.col("dimension").cast(pl.Enum(names)))
        .select(
            "policy",
            pl.lit(baseline).alias("baseline"),
            pl.col("_match").alias("match"),
            *("dimension", "difference", "low", "high", "p", "p_holm", "p_holm_all", "detectable"),
            *("pairs", "scenarios", *COUNTS, *(f"baseline_{count}" for count in COUNTS)),
            *("worst", "best"),
        )
    )


def sweep_differences(panel: Panel, baseline: str) -> pl.DataFrame:
    """`differences` for a whole panel, in which `stopping`'s comparisons are as it found them."""
    return _with_holm(with_looks(differences(panel, baseline), panel))


def matched_seats(panel: Panel, baseline: str) -> pl.DataFrame:
    """The scored seats behind `differences`: `own` and `difference` hold each score."""
    names = panel.score_names
    keep = [pl.col("run", "episode_id", "seat"), pl.struct(names).alias("_own")]
    pairs = _pairs(*_sides(panel, _links(panel.counts, baseline), baseline), names, keep)
    return pairs.drop_nulls(OVERALL).select(
        *("policy", pl.col("_match").alias("match"), SCENARIO, "run", "episode_id", "seat"),
        pl.struct(names).alias("difference"),
        pl.col("_own").alias("own"),
    )


def holm(p: pl.Expr) -> pl.Expr:
    """Holm's adjusted p-values. A null is no test, and does not count."""
    place = p.rank("ordinal")
    steps = (p.sort(nulls_last=True) * (p.count() - pl.int_range(pl.len()))).cum_max()
    return steps.clip(upper_bound=1).gather(place - 1)


def _links(counts: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """Which pairing of the baseline's each pairing of another policy is held against."""
    others, partner = counts.filter(pl.col("policy") != baseline), pl.col("partner")
    ways = {
        SAME_PARTNER: (pl.lit(True), partner),
        SELF_PLAY: (partner == pl.col("policy"), pl.lit(baseline)),
        HEAD_TO_HEAD: (partner == baseline, pl.col("policy")),
    }
    links = pl.concat(
        others.filter(applies).with_columns(_match=pl.lit(way), _base_partner=base_partner)
        for way, (applies, base_partner) in ways.items()
    )
    met = counts.filter(policy=baseline)["partner"].implode()
    return links.filter(pl.col("_base_partner").is_in(met)).drop(COUNTS)


def _sides(panel: Panel, links: pl.DataFrame, baseline: str) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The other policies' seats, once for each way of matching them, and the baseline's."""
    seats = keyed_seats(panel).with_columns(pl.struct(SLOT, "repeat").hash().alias(_PAIR))
    base = seats.filter(policy=baseline).drop("policy").rename({"partner": "_base_partner"})
    return seats.join(links.lazy(), on=["policy", "partner"]), base


def _pairs(
    own: pl.LazyFrame, base: pl.LazyFrame, names: Sequence[str], keep: Sequence[pl.Expr] = ()
) -> pl.DataFrame:
    pairs = _minus_means_of(own, base, [_PAIR, "_base_partner"], names, keep).collect()
    # Head to head is the last resort: there each of the two has another partner.
    is_other = (pl.col("_match") != HEAD_TO_HEAD) & pl.col(OVERALL).is_not_null()
    matched = pairs.filter(is_other)["policy"].unique().implode()
    return pairs.filter((pl.col("_match") != HEAD_TO_HEAD) | ~pl.col("policy").is_in(matched))


def _minus_means_of(
    seats: pl.LazyFrame,
    others: pl.LazyFrame,
    on: Sequence[str],
    names: Sequence[str],
    keep: Sequence[pl.Expr] = (),
) -> pl.LazyFrame:
    """Each seat's scores less the mean of the others that match it, and what bounds need."""
    failed = (pl.col("status") == "failed").cast(pl.Float64)
    means = others.group_by(on).agg(
        *(pl.col(name).mean().alias(f"_other{index}") for index, name in enumerate(names)),
        _other_failed=failed.mean(),
    )
    columns = []
    for index, name in enumerate(names):
        own, other = pl.col(name), pl.col(f"_other{index}")
        known = own.fill_null(0) - other.fill_null(0) * (1 - pl.col("_other_failed"))
        columns += [own - other, known.alias(f"_known{index}")]
    return seats.join(means, on=on).select(
        *_ROW, SCENARIO, SEED, *columns, *keep, "_other_failed", _failed=failed
    )


def _tested(table: pl.DataFrame, share: float) -> pl.DataFrame:
    """`detectable` is for the strictest step of Holm's, which a lone true difference must pass.

    A test may spend `share` of alpha, which is less than 1 after repeated looks.
    """
    errors, p = ErrorComponents(table), pl.col("p")
    p_values = np.minimum(errors.p_values(table["difference"].to_numpy()) / share, 1)
    table = table.with_columns(p=pl.Series(p_values, nan_to_null=True))
    num_tests = table.select(p.count().over("dimension").clip(1)).to_series().to_numpy()
    detectable = errors.detectable(ALPHA * share / num_tests, POWER)
    return _with_holm(table).with_columns(
        detectable=pl.Series(np.where(detectable > 0, detectable, np.nan), nan_to_null=True),
    )


def _with_holm(table: pl.DataFrame) -> pl.DataFrame:
    p = pl.col("p")
    return table.with_columns(p_holm=holm(p).over("dimension"), p_holm_all=holm(p))


def _counts(counts: pl.DataFrame, links: pl.DataFrame, baseline: str) -> pl.DataFrame:
    of_baseline = counts.filter(policy=baseline).select(
        pl.col(COUNTS).name.prefix("baseline_"), _base_partner="partner"
    )
    return (
        links.join(counts, on=["policy", "partner"])
        .join(of_baseline, on="_base_partner")
        .drop("partner", "_base_partner")
        .group_by(_ROW)
        .sum()
    )


def _bounds(pairs: pl.DataFrame, panel: Panel) -> pl.DataFrame:
    """The difference if each failed seat had scored all against the policy, or all for it."""
    known = {f"_known{index}": name for index, name in enumerate(panel.score_names)}
    shares = ["_failed", "_other_failed"]
    means = pairs.group_by(_ROW).agg(pl.col(*known, *shares).mean())
    long = means.unpivot(list(known), index=[*_ROW, *shares], variable_name="dimension")

    def bound(own: str, other: str) -> pl.Expr:
        return (
            pl.col("value")
            + pl.col("_failed") * pl.col(own)
            - pl.col("_other_failed") * pl.col(other)
        )

    return (
        long.with_columns(pl.col("dimension").replace(known))
        .join(ranges_of(panel), on="dimension")
        .select(*_KEYS, worst=bound("floor", "ceiling"), best=bound("ceiling", "floor"))
    )
