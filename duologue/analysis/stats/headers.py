"""Gives the statistics' frames readable headers, and pivots them."""

from collections.abc import Sequence

import polars as pl

from duologue.analysis.stats.identity import unused
from duologue.analysis.stats.results import heading

_HEADERS = {
    "low": "95% low",
    "high": "95% high",
    "worst": "Worst case",
    "best": "Best case",
    "match": "Matched",
    "p": "p",
    "p_holm": "p (Holm)",
    "p_holm_all": "p (Holm)",
    "half_width": "± (official)",
    "n": "N",
}


def select_columns(table: pl.DataFrame, columns: Sequence[str], **headers: str) -> pl.DataFrame:
    """Selects columns under readable headers, numbering any that a user's dimension has taken."""
    if "dimension" in columns:
        names = {name: heading(name) for name in table["dimension"].unique()}
        table = table.with_columns(pl.col("dimension").replace(names))
    known, taken = _HEADERS | headers, set[str]()
    return table.select(
        pl.col(name).alias(unused(known.get(name) or name.replace("_", " ").capitalize(), taken))
        for name in columns
    )


def pivot(
    table: pl.DataFrame, across: str, value: str, counts: Sequence[str], *, is_sorted: bool = False
) -> pl.DataFrame:
    """A row for each policy, with a column for each name in `across`."""
    names = table[across].unique(maintain_order=True)
    taken = {"Policy", *(count.capitalize() for count in counts)}
    # A dimension's rows repeat the policy's counts, and a partner's rows divide them.
    total = pl.col(counts).first() if across == "dimension" else pl.col(counts).sum()
    return table.group_by(Policy="policy", maintain_order=True).agg(
        *(
            pl.col(value).filter(pl.col(across) == name).first().alias(unused(name, taken))
            for name in (names.sort() if is_sorted else names)
        ),
        total.name.map(str.capitalize),
    )
