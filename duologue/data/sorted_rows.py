"""Sorts an export's rows on disk, so that its memory does not grow with their text."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby

import msgspec

from duologue.data.export import Row
from duologue.errors import RunError


class SortedRows:
    """Rows in a temporary SQLite database, which is deleted when it is closed."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE rows (key, score, row)")

    def add(self, rows: Iterable[Row]) -> int:
        """Gives their number. They count once `commit` is called."""
        packed = ((row.key, row.score, msgspec.msgpack.encode(row)) for row in rows)
        return self._database.executemany("INSERT INTO rows VALUES (?, ?, ?)", packed).rowcount

    def commit(self) -> None:
        self._database.commit()

    def rollback(self) -> None:
        self._database.rollback()

    def groups(self) -> Iterator[list[Row]]:
        """The rows of each key, best first. The order does not depend on how they were added."""
        found = self._database.execute("SELECT key, row FROM rows ORDER BY key, score DESC, row")
        for _, group in groupby(found, lambda pair: pair[0]):
            yield [msgspec.msgpack.decode(row, type=Row) for _, row in group]

    def distinct(self) -> Iterator[Row]:
        return (group[0] for group in self.groups())


@contextmanager
def sorted_rows() -> Iterator[SortedRows]:
    try:
        with closing(sqlite3.connect("")) as database:
            yield SortedRows(database)
    except sqlite3.OperationalError as error:
        raise RunError(
            f"The export stopped: {error}. It needs room in /var/tmp, or where TMPDIR says."
        ) from None
