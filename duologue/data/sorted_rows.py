"""Sorts, groups and looks up rows on disk, so that memory does not grow with their number."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Generic, TypeVar

import msgspec

from duologue.errors import RunError

T = TypeVar("T")


class SortedRows(Generic[T]):
    """Rows of one type in a temporary SQLite file, which is deleted with this object.

    A row is added as `(key, rank, row)`, and rows are read by key and then by rank. Ties are
    broken by their contents, so the order does not depend on how they were added.
    """

    def __init__(
        self, kind: type[T], rows: Iterable[tuple[str | int, str | float, T]] = ()
    ) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode
        # A job lists its units on another thread than the one that planned it.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute("CREATE TABLE rows (key, rank, row)")
        self.add(rows)

    def add(self, rows: Iterable[tuple[str | int, str | float, T]]) -> int:
        """Gives their number."""
        packed = ((key, rank, msgspec.msgpack.encode(row)) for key, rank, row in rows)
        with _needing_room():
            return self._database.executemany("INSERT INTO rows VALUES (?, ?, ?)", packed).rowcount

    def commit(self) -> None:
        with _needing_room():
            self._database.commit()

    def rollback(self) -> None:
        """Removes the rows that were added since the last `commit`."""
        self._database.rollback()

    def get(self, key: str | int) -> list[T]:
        found = self._indexed.execute(
            "SELECT row FROM rows WHERE key = ? ORDER BY rank, row", [key]
        )
        return [self._decode(row) for (row,) in found]

    def groups(self) -> Iterator[Iterator[T]]:
        """The rows of each key. As with `groupby`, read a group before taking the next."""
        with _needing_room():
            found = self._indexed.execute("SELECT key, row FROM rows ORDER BY key, rank, row")
            for _, group in groupby(found, itemgetter(0)):
                yield (self._decode(row) for _, row in group)

    def distinct(self) -> Iterator[T]:
        """The first row of each key."""
        return map(next, self.groups())

    @cached_property
    def _indexed(self) -> sqlite3.Connection:
        """Sorting once is much faster than keeping an index while rows are added."""
        with _needing_room():
            self._database.execute("CREATE INDEX in_order ON rows (key, rank)")
        return self._database


@contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise RunError(
            f"Rows could not be sorted: {error}. That needs room in /var/tmp, or where TMPDIR says."
        ) from None
