"""Writes Parquet parts so that a unit's rows, in all tables, count together or not at all.

A commit writes the parts of one number, that of `units` last. A part counts only if `units` has
one of its number. When a unit is committed again, the higher number supersedes the lower.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from duologue.store.folder import Folder
from duologue.store.tables import UNIT_TABLES

# Bounds the memory that writing a part needs, however large the part.
ROW_GROUP_BYTES = 16 * 2**20
# Each part names the tables of its commit, so that a reader notices when one has been lost.
SIBLINGS = b"duologue.tables"


def part_name(table: str, number: int) -> str:
    return f"{table}/part-{number:08d}.parquet"


def part_numbers(folder: Folder, table: str) -> list[int]:
    matches = (re.fullmatch(r"part-(\d+)\.parquet", name) for name in folder.names(table))
    return [int(match[1]) for match in matches if match]


def write_part(folder: Folder, name: str, schema: pa.Schema, pieces: Iterable[pa.Table]) -> None:
    with folder.create(name) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _row_groups(pieces):
            writer.write_table(group)


def _row_groups(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    group, size = [], 0
    for piece in pieces:
        group.append(piece)
        size += piece.nbytes
        if size >= ROW_GROUP_BYTES:
            yield pa.concat_tables(group)
            group, size = [], 0
    if group:
        yield pa.concat_tables(group)


class PartWriter:
    """The only writer of a folder's unit tables. It first clears what a dead one left half done."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        committed = set(part_numbers(folder, "units"))
        for table in UNIT_TABLES:
            for number in set(part_numbers(folder, table)) - committed:
                folder.delete(part_name(table, number))
        folder.delete_staged()
        self._next_number = max(committed, default=-1) + 1

    def commit(self, tables: Mapping[str, Iterable[pa.Table]]) -> None:
        """Tables that are named get a part even without rows, so that their folders can be read."""
        number = self._next_number
        self._next_number += 1
        written = [table for table in UNIT_TABLES if table in tables]
        for table in written:
            schema = UNIT_TABLES[table].with_metadata({SIBLINGS: ",".join(written)})
            write_part(self.folder, part_name(table, number), schema, tables[table])

    def delete(self, number: int) -> None:
        for table in reversed(UNIT_TABLES):
            self.folder.delete(part_name(table, number))
