"""One look of a group sequential test: an interval for a paired difference, and what it decides.

Alpha is divided among the comparisons and the looks (Bonferroni), so all the intervals hold at
once, however the looks are correlated and whichever of them a sweep stops at.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from duologue.store.stopping import Comparison, Outcome, StoppingRule

# Fewer slots decide nothing, and each look costs some of alpha.
MIN_BLOCK = 10
MAX_DEFAULT_BLOCKS = 40
# A block is at least this share of all before it, since an interval narrows ever more slowly.
GROWTH = 0.25


class Pairs(NamedTuple):
    """Matched seats, with NaN for the score of one that failed. `scenario` numbers the clusters."""

    own: NDArray[np.float64]
    base: NDArray[np.float64]
    scenario: NDArray[np.int64]
    slot: NDArray[np.int64]


class Estimate(NamedTuple):
    """A mean, with its standard error and that error's degrees of freedom."""

    mean: float
    error: float
    df: float


def block_ends(num_slots: int, block: int | None) -> tuple[int, ...]:
    """How many slots each look covers."""
    size = block or max(MIN_BLOCK, math.ceil(num_slots / MAX_DEFAULT_BLOCKS))
    ends = [min(size, num_slots)]
    while ends[-1] < num_slots:
        ends.append(min(num_slots, ends[-1] + max(size, int(GROWTH * ends[-1]))))
    return tuple(ends)


def take_look(
    before: Comparison,
    look: int,
    pairs: Pairs,
    rule: StoppingRule,
    scale: tuple[float, float],
    num_comparisons: int,
) -> Comparison:
    """`scale` is the lowest and the highest score."""
    gains = pairs.own - pairs.base
    is_scored = ~np.isnan(gains)
    found = Comparison(
        before.match,
        before.design,
        "undecided" if look == len(rule.ends) else "open",
        look,
        difference=float(gains[is_scored].mean()) if is_scored.any() else None,
        pairs=int(is_scored.sum()),
        failed=int((~is_scored).sum()),
        scenarios=len(np.unique(pairs.scenario[is_scored])),
    )
    if found.scenarios < 2:
        return found
    if found.failed and rule.failures == "worst_case":
        worst, best = (
            _estimate(
                np.nan_to_num(pairs.own, nan=own) - np.nan_to_num(pairs.base, nan=base),
                pairs,
                scale,
            )
            for own, base in (scale, scale[::-1])
        )
    else:
        worst = best = _estimate(gains, pairs, scale)
    tail = rule.alpha * rule.share(look) / num_comparisons / 2
    low = float(worst.mean + stdtrit(worst.df, tail) * worst.error)
    high = float(best.mean - stdtrit(best.df, tail) * best.error)
    p = 2 * min(stdtr(worst.df, -worst.mean / worst.error), stdtr(best.df, best.mean / best.error))
    outcome = _decided(low, high, rule.margin) or found.outcome
    return replace(
        found, outcome=outcome, low=low, high=high, p=min(1.0, float(p) / rule.share(look))
    )


def clustered_estimate(values: NDArray[np.float64], clusters: NDArray[np.int64]) -> Estimate:
    """`intervals.cluster_variance` for one array, quick enough for the driver's event loop."""
    sizes = np.bincount(clusters)
    totals, sizes = np.bincount(clusters, values)[sizes > 0], sizes[sizes > 0]
    mean, weight = values.mean(), sizes / len(values)
    squares = (weight**2).sum()
    offset = squares / 2 - weight
    scale = weight**2 / (1 + 2 * offset)
    trace_of_square = (
        (scale**2 * (1 + 4 * offset)).sum()
        + 2 * scale.sum() * (scale * offset**2).sum()
        + 2 * (scale * offset).sum() ** 2
    )
    variance = (scale * (totals / sizes - mean) ** 2).sum()
    return Estimate(mean, math.sqrt(variance), max(1, squares**2 / trace_of_square))


def _estimate(gains: NDArray[np.float64], pairs: Pairs, scale: tuple[float, float]) -> Estimate:
    """The error allows for one more slot that differs by the whole scale.

    A small sample may have met none of a policy's rare disasters, and may have no spread at all.
    """
    is_known = ~np.isnan(gains)
    found = clustered_estimate(gains[is_known], pairs.scenario[is_known])
    unseen = (scale[1] - scale[0]) / len(np.unique(pairs.slot[is_known]))
    return found._replace(error=math.hypot(found.error, unseen))


def _decided(low: float, high: float, margin: float | None) -> Outcome | None:
    if low > 0 or high < 0:
        return "better" if low > 0 else "worse"
    return "equivalent" if margin and -margin < low and high < margin else None
