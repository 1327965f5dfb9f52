"""Fits score = the policy's skill + its partner's effect + an effect of the scenario and seat.

Axes: C cells, L levels (the policies, then the partners), D dimensions, G scenarios, F (scenario,
seat) groups, K contrasts.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from duologue.analysis.stats.intervals import (
    SCENARIO,
    cluster_variance,
    joint_part,
    seed_part,
    with_interval,
)
from duologue.analysis.stats.means import COUNTS
from duologue.analysis.stats.seats import PARTNER_SEED, SEED
from duologue.analysis.study import Panel
from duologue.analysis.summary import PAIRING

Array = NDArray[np.float64]
_KEYS = ["role", "name", "dimension"]
_SEED_OF = {"policy": SEED, "partner": PARTNER_SEED}
_TOLERANCE = 1e-8


def effects(panel: Panel, names: Sequence[str] | None = None) -> pl.DataFrame:
    """Each policy's effect in each `role`, relative to the mean of those that have one.

    It is null where the pairings cannot tell it from the other effects.
    """
    names = names or panel.score_names
    every = pl.concat(
        panel.counts.group_by(pl.lit(role).alias("role"), name=role)
        .agg(pl.col(COUNTS).sum())
        .sort("name")
        for role in PAIRING
    ).join(pl.DataFrame({"dimension": names}), how="cross", maintain_order="left_right")
    cells = (
        panel.scored_seats.group_by(*PAIRING, SCENARIO, "seat", SEED, PARTNER_SEED)
        .agg(pl.col(names).mean(), _n=pl.len())
        .collect()
    )
    figures = ["effect", "low", "high"]
    if not (fitted := list(_Fit(cells, names).effects()) if cells.height else []):
        every = every.with_columns(pl.lit(None, pl.Float64).alias(name) for name in figures)
    else:
        every = every.join(pl.concat(fitted), on=_KEYS, how="left", maintain_order="left")
    return every.select(*_KEYS, *figures, *COUNTS)


class _Fit:
    """Weighted least squares, after taking each (scenario, seat) group's mean off both sides."""

    def __init__(self, cells: pl.DataFrame, names: Sequence[str]) -> None:
        self._cells, self._names = cells, names
        self._levels = [
            (role, name) for role in PAIRING for name in cells[role].unique().sort().to_list()
        ]
        self._n_C = cells["_n"].to_numpy().astype(np.float64)
        self._design_CL = sparse.hstack([_indicators(cells, role) for role in PAIRING]).tocsr()
        self._scenarios_CG = _indicators(cells, SCENARIO)
        self._groups_CF = _indicators(cells, SCENARIO, "seat")
        weighted_LC = (self._design_CL * self._n_C[:, None]).T
        self._size_F = self._groups_CF.T @ self._n_C
        between_LF = weighted_LC @ self._groups_CF
        whole_LL = (weighted_LC @ self._design_CL).toarray()
        within_LL = whole_LL - ((between_LF / self._size_F) @ between_LF.T).toarray()
        values, vectors = np.linalg.eigh(within_LL)
        is_known = values > _TOLERANCE * np.sqrt(whole_LL.max())
        self._unknowable_L = vectors[:, ~is_known]
        self._inverse_LL = (vectors[:, is_known] / values[is_known]) @ vectors[:, is_known].T
        scores_CD = self._centred(cells.select(names).to_numpy())
        self._effects_LD = self._inverse_LL @ (weighted_LC @ scores_CD)
        self._residuals_CD = scores_CD - self._centred(self._design_CL @ self._effects_LD)

    def effects(self) -> Iterator[pl.DataFrame]:
        for role in PAIRING:
            if len(members := self._comparable(role)) < 2:
                continue
            contrasts_KL = np.zeros((len(members), len(self._levels)))
            contrasts_KL[:, members] = np.eye(len(members)) - 1 / len(members)
            labels = [self._levels[level][1] for level in members]
            estimates = pl.DataFrame(
                {
                    "name": np.repeat(labels, len(self._names)),
                    "dimension": np.tile(self._names, len(labels)),
                    "effect": (contrasts_KL @ self._effects_LD).ravel(),
                }
            )
            parts = [*map(self._scenario_part, labels, contrasts_KL), self._seed_part(role, labels)]
            table = with_interval(estimates, pl.concat(parts), _KEYS[1:], "effect")
            yield table.with_columns(role=pl.lit(role))

    def _centred(self, values_CD: Array) -> Array:
        sums_FD = self._groups_CF.T @ (values_CD * self._n_C[:, None])
        return values_CD - self._groups_CF @ (sums_FD / self._size_F[:, None])

    def _comparable(self, role: str) -> list[int]:
        """The most levels whose differences are known, since the same is unknown of each."""
        own = [index for index, level in enumerate(self._levels) if level[0] == role]
        unknown = self._unknowable_L
        alike = ([j for j in own if np.allclose(unknown[i], unknown[j], atol=1e-6)] for i in own)
        return max(alike, key=len)

    def _scenario_part(self, label: str, contrast_L: Array) -> pl.DataFrame:
        """An effect is a weighted sum of scores, and each scenario has a share in its variance."""
        pull_C = self._centred(self._design_CL @ (self._inverse_LL @ contrast_L)[:, None])[:, 0]
        weight_G = self._scenarios_CG.T @ (self._n_C * pull_C**2)
        weight_G /= weight_G.sum()
        error_GD = self._scenarios_CG.T @ (self._residuals_CD * (self._n_C * pull_C)[:, None])
        counts = weight_G > _TOLERANCE**2
        clusters = pl.DataFrame(
            {
                "index": np.tile(np.arange(len(self._names)), counts.sum()),
                "weight": np.repeat(weight_G[counts], len(self._names)),
                "residual": (error_GD[counts] / weight_G[counts, None]).ravel(),
            }
        )
        return cluster_variance(clusters, ["index"]).select(
            pl.lit(label).alias("name"),
            pl.lit(pl.Series(self._names)).gather(pl.col("index")).alias("dimension"),
            "variance",
            "df",
        )

    def _seed_part(self, role: str, labels: Sequence[str]) -> pl.DataFrame:
        """An effect holds its own policy's seeds, and through the mean a little of the others'."""
        totals_CD = self._residuals_CD * self._n_C[:, None]
        keys = self._cells.select(SCENARIO, "_n", _source=role, **{SEED: _SEED_OF[role]})
        cells = (
            keys.hstack(pl.DataFrame(totals_CD, list(self._names), orient="row"))
            .filter(pl.col(SEED).is_not_null(), pl.col("_source").is_in(labels))
            .unpivot(self._names, index=keys.columns, variable_name="_name", value_name="_total")
            .rename({"_n": "n", "_name": "dimension", "_total": "total"})
        )
        share = (pl.col("name") == pl.col("_source")).cast(pl.Float64) - 1 / len(labels)
        return (
            seed_part(cells, ["_source", "dimension"])
            .join(pl.DataFrame({"name": labels}), how="cross")
            .select("name", "dimension", pl.col("variance") * share**2, "df")
            .pipe(joint_part, _KEYS[1:])
        )


def _indicators(cells: pl.DataFrame, *columns: str) -> Any:
    """A sparse matrix with a column for each value, in order."""
    values = cells.select(columns).unique().sort(columns).with_row_index("_code")
    codes = cells.select(columns).join(values, on=columns, maintain_order="left")["_code"]
    rows = np.arange(cells.height)
    return sparse.csr_array((np.ones(cells.height), (rows, codes.to_numpy())))
