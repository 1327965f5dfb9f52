"""Correlations, slopes and shares, with 95% intervals that treat scenarios as the sample.

An array's rows are seats, and `scenario` numbers each row's scenario.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import stdtrit

from duologue.analysis.judges.data import SEAT
from duologue.analysis.stats.intervals import ALPHA, clustered_means
from duologue.judging.dimensions import ABBREVIATIONS

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]
# With fewer, leaving one out says next to nothing.
MIN_SCENARIOS = 3
_ROUNDING = 1e-9
INTERVALS = "Low and High bound a 95% interval that treats scenarios as the sample."
NO_INTERVAL = "An r without an interval rests on one or two scenarios, and means little."


class Estimate(NamedTuple):
    """A point estimate and its 95% interval. What cannot be computed is `None`."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


def codes(frame: pl.DataFrame, *columns: str) -> Codes:
    """Numbers the distinct rows of these columns from 0."""
    ranks = frame.select(pl.struct(columns).hash().rank("dense")).to_series()
    return ranks.to_numpy().astype(np.intp) - 1


def mean(frame: pl.DataFrame, value: pl.Expr) -> Estimate:
    means = clustered_means(frame.select("scenario_id", value=value), "value")
    return Estimate(*means.row(0)[:3]) if means.height else Estimate()


def share(frame: pl.DataFrame, value: pl.Expr) -> Estimate:
    """Wilson's interval, for as many independent items as would be as precise as these.

    If all scenarios give one share, they tell nothing of that, and each counts as one item.
    """
    frame = frame.select("scenario_id", value=value).drop_nulls()
    rate, _, high = mean(frame, pl.col("value"))
    num_scenarios = frame["scenario_id"].n_unique()
    if rate is None or num_scenarios < 2:
        return Estimate(rate)
    t = _quantile(num_scenarios)
    variance = 0 if high is None else ((high - rate) / t) ** 2
    size = min(frame.height, rate * (1 - rate) / variance) if variance else num_scenarios
    pull = t**2 / size
    half = (pull * rate * (1 - rate) + pull**2 / 4) ** 0.5
    low, high = ((rate + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return Estimate(rate, max(0.0, low), min(1.0, high))


def correlation(x: Floats, y: Floats, scenario: Codes, weight: Floats | None = None) -> Estimate:
    """Pearson's, or none if a column is constant. The interval is on Fisher's scale."""
    if not len(x):
        return Estimate()
    x, y = x - x.mean(), y - y.mean()
    weights = np.ones(len(x)) if weight is None else weight

    def fisher_z(sums: Floats) -> Floats:
        _, ex, ey, exx, eyy, exy = (sums / sums[..., :1]).T
        spreads = np.array([exx - ex**2, eyy - ey**2])
        r = (exy - ex * ey) / np.sqrt(np.where(spreads > _ROUNDING, spreads, np.nan).prod(axis=0))
        return np.arctanh(np.clip(r, -1 + 1e-15, 1 - 1e-15))

    terms = [weights * term for term in (1, x, y, x * x, y * y, x * y)]
    on_scale = _jackknife(_by_scenario(terms, scenario), fisher_z)
    return Estimate(*(None if z is None else round(float(np.tanh(z)), 12) for z in on_scale))


def slope(x: Floats, y: Floats, scenario: Codes) -> Estimate:
    """Of `y` on `x`, both with the controls taken out. None if no variation in `x` is left."""
    sums = _by_scenario([x * y, x * x], scenario)
    return _jackknife(sums[sums[:, 1] > _ROUNDING], lambda sums: sums[..., 0] / sums[..., 1])


def residuals(values: Floats, many: Codes, few: Codes) -> Floats:
    """What is left of each column after least squares on the levels of two factors."""
    rows, ones = np.arange(len(values)), np.ones(len(values))
    first, second = (sparse.csr_array((ones, (rows, levels))) for levels in (many, few))
    inverse = sparse.diags_array(1 / np.maximum(np.bincount(many), 1))

    def within(columns: Floats) -> Floats:
        return columns - first @ (inverse @ (first.T @ columns))

    crossed = first.T @ second
    normal = (second.T @ second - crossed.T @ inverse @ crossed).toarray()
    strengths, directions = np.linalg.eigh(normal)
    # The others are effects that the first factor already holds.
    is_free = strengths > _ROUNDING * len(values)
    basis = directions[:, is_free] / np.sqrt(strengths[is_free])
    return within(values - second @ (basis @ (basis.T @ (second.T @ within(values)))))


def _by_scenario(terms: list[Floats], scenario: Codes) -> Floats:
    sums = np.column_stack([np.bincount(scenario, term) for term in terms]).astype(float)
    return sums[np.bincount(scenario) > 0]


def _jackknife(sums: Floats, statistic: Callable[[Floats], Floats]) -> Estimate:
    """Leaves out one scenario at a time. There is no interval if one decides it all."""
    count, total = len(sums), sums.sum(axis=0)
    with np.errstate(all="ignore"):
        value, without_one = float(statistic(total)), statistic(total - sums)
    if not np.isfinite(value):
        return Estimate()
    if count < MIN_SCENARIOS or not np.isfinite(without_one).all():
        return Estimate(value)
    half = _quantile(count) * float(np.sqrt((count - 1) * without_one.var()))
    return Estimate(value, value - half, value + half)


def _quantile(num_scenarios: int) -> float:
    return float(stdtrit(num_scenarios - 1, 1 - ALPHA / 2))


class Comparison(NamedTuple):
    """Two sets of scores compared. `difference` is first minus second, `gap` its mean size."""

    num_seats: int
    num_scenarios: int
    first_mean: float
    second_mean: float
    difference: Estimate
    gap: float
    r: Estimate


def side_by_side(
    seats: pl.DataFrame, first: pl.DataFrame, second: pl.DataFrame, column: str
) -> pl.DataFrame:
    """The seats that have both scores, as `first` and `second`."""
    return (
        first.select(*SEAT, first=column)
        .join(second.select(*SEAT, second=column), on=SEAT)
        .drop_nulls()
        .join(seats, on=SEAT)
    )


def compare(paired: pl.DataFrame) -> Comparison:
    first, second = paired["first"].to_numpy(), paired["second"].to_numpy()
    return Comparison(
        paired.height,
        paired["scenario_id"].n_unique(),
        float(first.mean()),
        float(second.mean()),
        mean(paired, pl.col("first") - pl.col("second")),
        float(abs(first - second).mean()),
        correlate(paired),
    )


def correlate(paired: pl.DataFrame) -> Estimate:
    """The correlation of `first` and `second`, with each row's `weight` if there is one."""
    weight = paired["weight"].to_numpy() if "weight" in paired.columns else None
    first, second = paired["first"].to_numpy(), paired["second"].to_numpy()
    return correlation(first, second, codes(paired, "scenario_id"), weight)


def short(dimension: str) -> str:
    return ABBREVIATIONS.get(dimension, dimension)


def table_of(
    rows: Iterable[Sequence[Any]],
    texts: Sequence[str],
    counts: Sequence[str],
    figures: Sequence[str],
) -> pl.DataFrame:
    """Columns keep their types, also where all of one is missing."""
    groups = ((texts, pl.String), (counts, pl.Int64), (figures, pl.Float64))
    schema = [(name, dtype) for names, dtype in groups for name in names]
    return pl.DataFrame(list(rows), schema, orient="row")
