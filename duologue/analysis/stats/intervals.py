"""Means whose 95% intervals treat scenarios, and training seeds, as samples.

An estimate's error has two independent parts: one from the scenarios, and one from training
seeds. Each part is a row with a `variance` and its degrees of freedom, `df`.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import nctdtrinc, stdtrit

from duologue.analysis.stats.seats import SEED

ALPHA = 0.05
SCENARIO = "scenario_id"
# Below this, a variance is rounding error.
_NO_VARIANCE = 1e-20
_SMALLEST_P = 1e-30
_NUM_BISECTIONS = 40


def clustered_means(
    frame: pl.DataFrame | pl.LazyFrame,
    value: str,
    by: str | Sequence[str] = (),
    seeds: Sequence[str] = (),
    alpha: float = ALPHA,
) -> pl.DataFrame:
    """`by`, then `mean`, `low`, `high` and `n`, over the rows that have a `value`.

    `frame` needs a `scenario_id`. The interval covers the training seeds in the columns `seeds`
    too. By default that is `training_seed`, if `frame` has it and `by` holds `policy`.
    """
    keys, rows = [by] if isinstance(by, str) else list(by), frame.lazy()
    if not seeds and "policy" in keys and SEED in rows.collect_schema():
        seeds = [SEED]
    cells = (
        rows.filter(pl.col(value).is_not_null())
        .group_by(
            *(pl.col(key).alias(f"_{index}") for index, key in enumerate(keys)),
            pl.lit(0).alias("_all"),
            SCENARIO,
            *seeds,
        )
        .agg(total=pl.col(value).cast(pl.Float64).sum(), n=pl.len())
        .collect()
    )
    names = {f"_{index}": key for index, key in enumerate(keys)}
    return means_of_cells(cells, [*names, "_all"], seeds, alpha).drop("_all").rename(names)


def totals(rows: pl.LazyFrame, by: Sequence[str], dimensions: Sequence[str]) -> pl.DataFrame:
    """Cells for `means_of_cells`, by `dimension` too, from rows that have every score."""
    keys = [*by, SCENARIO, SEED]
    wide = rows.group_by(keys).agg(pl.col(dimensions).sum(), _n=pl.len()).collect()
    long = wide.unpivot(
        dimensions, index=[*keys, "_n"], variable_name="_dimension", value_name="_total"
    )
    return long.rename({"_n": "n", "_dimension": "dimension", "_total": "total"})


def means_of_cells(
    cells: pl.DataFrame, by: Sequence[str], seeds: Sequence[str] = (SEED,), alpha: float = ALPHA
) -> pl.DataFrame:
    """As `clustered_means`, from the `total` and `n` of each scenario and training seed."""
    means = cells.group_by(by).agg(
        mean=pl.col("total").sum() / pl.col("n").sum(), n=pl.col("n").sum().cast(pl.Int64)
    )
    of_seeds = [seed_part(cells.with_columns(pl.col(one).alias(SEED)), by) for one in seeds]
    parts = error_part(cells, by, SCENARIO)
    if of_seeds:
        parts = pl.concat([parts, joint_part(pl.concat(of_seeds), by)])
    means = with_interval(means, parts, by, "mean", alpha)
    return means.select(*by, "mean", "low", "high", "n").sort(by)


def error_part(cells: pl.DataFrame, by: Sequence[str], cluster: str) -> pl.DataFrame:
    """The error that a mean has because its clusters are a sample."""
    total, n = pl.col("total"), pl.col("n").cast(pl.Float64)
    clusters = (
        cells.group_by(*by, cluster)
        .agg(total.sum(), n.sum())
        .with_columns(
            weight=n / n.sum().over(by),
            residual=total / n - (total.sum() / n.sum()).over(by),
        )
    )
    return cluster_variance(clusters, by)


def cluster_variance(clusters: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """The variance of a mean of clusters, from each one's `weight` (sum 1) and `residual`.

    This is the bias-reduced (CR2) estimator with Satterthwaite's degrees of freedom, both worked
    out for clusters whose means vary alike. With equal weights it is the t interval of those means.
    """
    weight, scale, offset = pl.col("weight"), pl.col("scale"), pl.col("offset")
    squares = (weight**2).sum()
    trace_of_square = (
        (scale**2 * (1 + 4 * offset)).sum()
        + 2 * scale.sum() * (scale * offset**2).sum()
        + 2 * (scale * offset).sum() ** 2
    )
    has_several, variance = pl.len() > 1, (scale * pl.col("residual") ** 2).sum()
    return (
        clusters.with_columns(offset=squares.over(by) / 2 - weight)
        .with_columns(scale=weight**2 / (1 + 2 * offset))
        .group_by(by)
        .agg(
            variance=pl.when(has_several).then(variance * (variance > _NO_VARIANCE)),
            df=pl.when(has_several).then((squares**2 / trace_of_square).clip(1)),
        )
    )


def seed_part(cells: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """What training seeds add, where there are several.

    The seeds' means also differ by noise that the scenarios' part already holds. That is taken off.
    """
    total, n = pl.col("total"), pl.col("n").cast(pl.Float64)
    seeded = (
        cells.filter(pl.col(SEED).is_not_null())
        .group_by(*by, SCENARIO, SEED)
        .agg(total.sum(), n.sum())
        .filter(pl.col(SEED).n_unique().over(by) > 1)
    )

    def mean(*within: str) -> pl.Expr:
        return (total.sum() / n.sum()).over(*by, *within)

    def correction(cluster: str) -> pl.Expr:
        return pl.col(cluster).n_unique() / (pl.col(cluster).n_unique() - 1).clip(1)

    leftover = (total / n - mean(SCENARIO) - mean(SEED) + mean()) * n / n.sum().over(by)
    noise = (
        seeded.with_columns(leftover=leftover)
        .group_by(by)
        .agg(noise=(pl.col("leftover") ** 2).sum() * correction(SCENARIO) * correction(SEED))
    )
    return (
        error_part(seeded, by, SEED)
        .join(noise, on=by, nulls_equal=True)
        .select(*by, (pl.col("variance") - pl.col("noise")).clip(0), "df")
    )


def joint_part(parts: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Combines the error parts of several policies' seeds, with Welch's degrees of freedom."""
    variance = pl.col("variance")
    df = variance.sum() ** 2 / (variance**2 / pl.col("df")).sum()
    return parts.filter(variance > 0).group_by(by).agg(variance.sum(), df=df)


def with_interval(
    estimates: pl.DataFrame,
    parts: pl.DataFrame,
    by: Sequence[str],
    column: str,
    alpha: float = ALPHA,
) -> pl.DataFrame:
    """Adds `low` and `high`, and the lists `variance` and `df`.

    There is no interval for one scenario, or without any spread: that would claim certainty.
    """
    joined = estimates.join(
        parts.group_by(by).agg("variance", "df"), on=by, how="left", nulls_equal=True
    )
    width = ErrorComponents(joined).half_width(alpha)
    half = pl.Series(np.where(width > 0, width, np.nan), nan_to_null=True)
    return joined.with_columns(low=pl.col(column) - half, high=pl.col(column) + half)


class ErrorComponents:
    """The variance components of each row's estimate. A row with an unknown one gives NaN."""

    def __init__(self, estimates: pl.DataFrame) -> None:
        parts = (
            estimates.select(pl.col("variance", "df").fill_null([None]))
            .with_row_index()
            .explode("variance", "df")
        )
        self._num_rows, self._row = estimates.height, parts["index"].to_numpy()
        self._variance, self._df = (parts[name].to_numpy() for name in ("variance", "df"))

    def half_width(self, alpha: float | NDArray[np.float64]) -> NDArray[np.float64]:
        """Each part has its own t (Banerjee's rule), which stays safe with two or three seeds."""
        return self._combined(self._critical_t(alpha))

    def detectable(self, alpha: NDArray[np.float64], power: float) -> NDArray[np.float64]:
        """The true value that a test at `alpha` finds with this power, by the noncentral t."""
        return self._combined(nctdtrinc(self._df, 1 - power, self._critical_t(alpha)))

    def _critical_t(self, alpha: float | NDArray[np.float64]) -> NDArray[np.float64]:
        return -stdtrit(self._df, np.broadcast_to(alpha, self._num_rows)[self._row] / 2)

    def _combined(self, multiples: NDArray[np.float64]) -> NDArray[np.float64]:
        squares = multiples**2 * self._variance
        return np.sqrt(np.bincount(self._row, squares, self._num_rows), dtype=np.float64)

    def p_values(self, estimates: NDArray[np.float64]) -> NDArray[np.float64]:
        """The level at which each interval just reaches 0. With one part, that is the t-test's p.

        A difference that is the same in every scenario, and not 0, cannot be tested.
        """
        low, high = np.full(self._num_rows, np.log(_SMALLEST_P)), np.zeros(self._num_rows)
        for _ in range(_NUM_BISECTIONS):
            middle = (low + high) / 2
            excludes_zero = self.half_width(np.exp(middle)) < abs(estimates)
            low, high = np.where(excludes_zero, low, middle), np.where(excludes_zero, middle, high)
        width = self.half_width(ALPHA)
        is_nothing = (width == 0) & (estimates**2 < _NO_VARIANCE)
        return np.where(width > 0, np.exp(high), np.where(is_nothing, 1, np.nan))
