"""A set of millions of unit ids that holds no Python string for any of them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Set
from typing import TypeVar

import numpy as np
import polars as pl

T = TypeVar("T")


class IdSet(Set[str]):
    """Adds 12 bytes for each id to a column of distinct ids, where a `set` would add over 100.

    It holds the ids' hashes in order, and confirms each match against the column.
    """

    def __init__(self, ids: pl.Series) -> None:
        self._ids = ids.rechunk()
        hashes = np.fromiter(map(hash, ids), np.int64, len(ids))
        rows = hashes.argsort().astype(np.uint32)
        self._hashes, self._rows = hashes[rows].data, rows.data

    def __contains__(self, id: object) -> bool:
        place = bisect_left(self._hashes, wanted := hash(id))
        while place < len(self._hashes) and self._hashes[place] == wanted:
            if self._ids[self._rows[place]] == id:
                return True
            place += 1
        return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._hashes)

    @classmethod
    def _from_iterable(cls, values: Iterable[T]) -> set[T]:
        return set(values)
