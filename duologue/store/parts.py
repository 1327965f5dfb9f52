"""Writes Parquet parts so that a unit's rows, in all tables, count together or not at all.

A commit writes the parts of one number, that of `units` last. A part counts only if `units` has
one of its number. When a unit is committed again, the higher number supersedes the lower.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from duologue.core.units import Result
from duologue.store.folder import Folder
from duologue.store.tables import CORE_TABLES, unit_tables

# Bounds the memory that writing a part needs, however large the part.
ROW_GROUP_BYTES = 2 * 2**20
READ_BATCH_ROWS, READ_BATCH_BYTES = 1024, 2**19
# Each part names the tables of its commit, so that a reader notices when one has been lost.
SIBLINGS = b"duologue.tables"
OLDEST_OPEN, FIRST_MERGED = b"duologue.oldest_open", b"duologue.first_merged"


class Commit(NamedTuple):
    """A commit's number, and what its parts record of the commits before it.

    All those below `oldest_open` were complete when it began. If it is a merge, it holds the rows
    of all those from `first_merged` on. Where there are none, both are its own number.
    """

    number: int
    oldest_open: int
    first_merged: int

    @classmethod
    def of(cls, number: int, part: pa.Schema | None = None) -> "Commit":
        recorded = (part and part.metadata) or {}
        return cls(number, *(int(recorded.get(key, number)) for key in (OLDEST_OPEN, FIRST_MERGED)))

    def parts(
        self, tables: Iterable[str], schema_of: Callable[[str], pa.Schema]
    ) -> Iterator[tuple[str, str, pa.Schema]]:
        """Each table with the name and the schema of its part, in the order to write them."""
        ordered = sorted(tables, key=lambda table: table == "units")
        metadata = {
            SIBLINGS: ",".join(ordered),
            OLDEST_OPEN: str(self.oldest_open),
            FIRST_MERGED: str(self.first_merged),
        }
        for table in ordered:
            yield table, part_name(table, self.number), schema_of(table).with_metadata(metadata)


def part_name(table: str, number: int) -> str:
    return f"{table}/part-{number:08d}.parquet"


def part_numbers(folder: Folder, table: str) -> list[int]:
    matches = (re.fullmatch(r"part-(\d+)\.parquet", name) for name in folder.names(table))
    return sorted(int(match[1]) for match in matches if match)


def part_names(number: int, tables: Iterable[str]) -> list[str]:
    """In the order to delete them, in which the commit stops counting before it loses any rows."""
    return [part_name(one, number) for one in sorted(tables, key=lambda table: table != "units")]


def tables_of(
    results: Iterable[Result], schemas: Mapping[str, pa.Schema]
) -> dict[str, list[pa.Table]]:
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for result in results:
        for table, unit_rows in result.rows().items():
            rows[table] += unit_rows
    return {table: [pa.Table.from_pylist(rows[table], schemas[table])] for table in rows}


def encode_commit(
    commit: Commit, results: Iterable[Result], schemas: Mapping[str, pa.Schema]
) -> dict[str, bytes]:
    """The commit's finished files by name, in the order to write them."""
    tables, files = tables_of(results, schemas), {}
    for table, name, schema in commit.parts(tables, schemas.__getitem__):
        _write_parquet(buffer := pa.BufferOutputStream(), schema, tables[table])
        files[name] = buffer.getvalue().to_pybytes()
    del tables
    pa.default_memory_pool().release_unused()
    return files


def write_part(folder: Folder, name: str, schema: pa.Schema, pieces: Iterable[pa.Table]) -> None:
    with folder.create(name) as file:
        _write_parquet(file, schema, pieces)


def _write_parquet(file: pa.NativeFile, schema: pa.Schema, pieces: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _row_groups(pieces):
            writer.write_table(group)


def pieces_in(part: pq.ParquetFile, groups: Iterable[int] | None = None) -> Iterator[pa.Table]:
    """By row group, since pyarrow keeps the bytes of all that it is asked for at once."""
    for group in range(part.num_row_groups) if groups is None else groups:
        size = part.metadata.row_group(group)
        num_fitting = READ_BATCH_BYTES * size.num_rows // max(1, size.total_byte_size)
        num_rows = min(READ_BATCH_ROWS, num_fitting + 1)
        for batch in part.iter_batches(num_rows, [group], use_threads=False):
            yield pa.Table.from_batches([batch])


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
    """Writes unit tables while no runner does. It first clears what a dead job left half done."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._tables = {*CORE_TABLES, *_other_tables(folder)}
        committed = set(part_numbers(folder, "units"))
        for table in self._tables:
            for number in set(part_numbers(folder, table)) - committed:
                folder.delete(part_name(table, number))
        folder.delete_staged()
        self.next_number = max(committed, default=-1) + 1

    def commit(
        self,
        tables: Mapping[str, Iterable[pa.Table]],
        schema_of: Callable[[str], pa.Schema] = lambda table: unit_tables()[table],
    ) -> None:
        """Tables that are named get a part even without rows, so that their folders can be read."""
        commit = Commit.of(self.next_number)
        self.next_number += 1
        self._tables.update(tables)
        for table, name, schema in commit.parts(tables, schema_of):
            write_part(self.folder, name, schema, tables[table])

    def delete(self, number: int) -> None:
        for name in part_names(number, self._tables):
            self.folder.delete(name)


def _other_tables(folder: Folder) -> Iterator[str]:
    """Those of the methods, a user's included. Their parts say that they are tables."""
    for name in folder.names():
        if name.isidentifier() and name not in CORE_TABLES:
            with suppress(OSError, ValueError):
                with folder.open(part_name(name, max(part_numbers(folder, name)))) as file:
                    siblings = siblings_of(pq.read_schema(file))
                yield from {name}.intersection(siblings)
