"""Writes Parquet parts so that a unit's rows, in all tables, count together or not at all.

A commit writes the parts of one number, that of `units` last. A part counts only if `units` has
one of its number. When a unit is committed again, the higher number supersedes the lower.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from duologue.store.folder import Folder
from duologue.store.tables import CORE_TABLES, unit_tables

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


def siblings_of(schema: pa.Schema) -> list[str]:
    """The tables of a part's commit. A name that is not a plain one cannot be of this folder."""
    names = (schema.metadata or {}).get(SIBLINGS, b"").decode().split(",")
    return [name for name in names if name.isidentifier()]


def conformed(piece: pa.Table, schema: pa.Schema) -> pa.Table:
    """With the schema's columns. A column or a nested field that an older part lacks is null."""
    if piece.schema.equals(schema):
        return piece
    columns = [
        piece[field.name].cast(field.type)
        if field.name in piece.column_names
        else pa.nulls(piece.num_rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


class PartWriter:
    """The only writer of a folder's unit tables. It first clears what a dead one left half done."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._tables = {*CORE_TABLES, *_other_tables(folder)}
        committed = set(part_numbers(folder, "units"))
        for table in self._tables:
            for number in set(part_numbers(folder, table)) - committed:
                folder.delete(part_name(table, number))
        folder.delete_staged()
        self._next_number = max(committed, default=-1) + 1

    def commit(
        self,
        tables: Mapping[str, Iterable[pa.Table]],
        schema_of: Callable[[str], pa.Schema] = lambda table: unit_tables()[table],
    ) -> None:
        """Tables that are named get a part even without rows, so that their folders can be read."""
        number = self._next_number
        self._next_number += 1
        self._tables.update(tables)
        written = sorted(tables, key=lambda table: table == "units")
        for table in written:
            schema = schema_of(table).with_metadata({SIBLINGS: ",".join(written)})
            write_part(self.folder, part_name(table, number), schema, tables[table])

    def delete(self, number: int) -> None:
        for table in sorted(self._tables, key=lambda table: table != "units"):
            self.folder.delete(part_name(table, number))


def _other_tables(folder: Folder) -> Iterator[str]:
    """Those of the methods, a user's included. Their parts say that they are tables."""
    for name in folder.names():
        if name.isidentifier() and name not in CORE_TABLES:
            with suppress(OSError, ValueError):
                with folder.open(part_name(name, max(part_numbers(folder, name)))) as file:
                    siblings = siblings_of(pq.read_schema(file))
                yield from {name}.intersection(siblings)
