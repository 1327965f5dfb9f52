"""The committed rows of a run folder at one moment, without superseded ones."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from duologue import registry
from duologue.core.model import MAX_TOKEN_COUNT, TOKEN_COLUMNS
from duologue.core.scope import Entry
from duologue.errors import InputError
from duologue.store.folder import Folder
from duologue.store.journal import read_journal
from duologue.store.manifest import FILE, Manifest, read_manifest
from duologue.store.parts import (
    Commit,
    conformed,
    part_name,
    part_numbers,
    pieces_in,
    siblings_of,
)
from duologue.store.tables import CORE_TABLES, unit_tables

# What reading a part raises if it is damaged, or has been compacted away.
UNREADABLE = (InputError, OSError, pl.exceptions.ComputeError)


class PartIsGone(InputError):
    """A part that was listed has been deleted, as a job does some time after it has merged it."""


class Snapshot:
    """The committed rows of a run folder at one moment.

    If a job merges their parts meanwhile, it reads the same rows from the merged ones.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        manifest = read_manifest(folder) if folder.exists(FILE) else None
        self._known = unit_tables(bool(manifest and manifest.has_fractions))
        recorded = manifest.counts if manifest else {}
        self._present = present = {"units": set(listed := part_numbers(folder, "units"))}
        present |= {name: set(part_numbers(folder, name)) for name in self._known.keys() - present}
        # The commits whose rows other commits hold: those that were merged, or a torn merge.
        self.redundant: list[int] = []
        frames, missing, torn_merges, first_merged = {}, {}, {}, math.inf
        for number in reversed(listed):
            if number >= first_merged:
                self.redundant.append(number)
                continue
            with _opened(folder, part_name("units", number)) as part:
                units = part.read(use_threads=False)
            for table in siblings_of(units.schema):
                if table not in present:
                    present[table] = set(part_numbers(folder, table))
                if units.num_rows and number not in present[table]:
                    missing[number] = table
            known = conformed(units, CORE_TABLES["units"])
            frames[number] = pl.DataFrame(known).with_columns(part=pl.lit(number, pl.Int64))
            first = Commit.of(number, units.schema).first_merged
            if number not in missing:
                first_merged = first
            elif first < number:
                torn_merges[number] = first
        for number, first in reversed(torn_merges.items()):
            merged = {
                id for one in frames if first <= one < number for id in frames[one]["unit_id"]
            }
            if not merged.issuperset(frames[number]["unit_id"]):
                raise damaged(folder, part_name(missing[number], number), "it is missing")
            self.redundant.append(number)
            del frames[number], missing[number]
        # Those that this version knows, and any other that a commit names.
        self.tables = [*self._known, *sorted(present.keys() - self._known.keys())]
        self._schemas: dict[str, pa.Schema] = {}
        nothing = _empty(CORE_TABLES["units"]).with_columns(part=pl.lit(0, pl.Int64))
        commits = pl.concat([nothing, *reversed(frames.values())])
        # The commits that do not count. A job deletes their parts before it writes.
        self.incomplete = (
            _incomplete(folder, manifest, commits, missing, present) if missing else []
        )
        self.numbers = sorted(frames.keys() - self.incomplete)
        commits = commits.filter(~pl.col("part").is_in(self.incomplete))
        is_latest = commits["unit_id"].is_last_distinct()
        self.units = commits.filter(is_latest)
        self.superseded: dict[int, list[str]] = dict(
            commits.filter(~is_latest).group_by("part").agg("unit_id").iter_rows()
        )
        for kind, counts in recorded.items():
            if len(self.ids("ok", kind)) < counts.ok:
                for number, table in missing.items():
                    raise damaged(folder, part_name(table, number), "it is missing")
                raise damaged(folder, "units", f"{FILE} counts more finished units than it holds")
        has_tasks = any(
            present[name] for name, one in self._known.items() if "task_id" in one.names
        )
        if recorded and has_tasks and self.units.height and not part_numbers(folder, "tasks"):
            raise damaged(folder, "tasks", "it is missing")

    @cached_property
    def done(self) -> set[str]:
        return set(self.ids("ok"))

    @cached_property
    def journalled(self) -> dict[str, list[Entry]]:
        """The journal's entries of each unit that is not done, as they were when first asked."""
        return read_journal(self.folder, lambda id: id not in self.done)

    def ids(self, status: str | None = None, kind: str | None = None) -> pl.Series:
        if self.units.is_empty():  # A query takes long enough to show in a grid of new folders.
            return self.units["unit_id"]
        wanted = {"status": status, "kind": kind}
        matches = [pl.col(column) == value for column, value in wanted.items() if value]
        return self.units.lazy().filter(True, *matches).select("unit_id").collect().to_series()

    def hide(self, unit_ids: pl.Series) -> None:
        """From here on, these units and their rows are left out."""
        is_hidden = pl.col("unit_id").is_in(unit_ids.implode())
        hidden = self.units.filter(is_hidden).group_by("part").agg("unit_id").iter_rows()
        self.superseded = self.superseded | {
            number: self.superseded.get(number, []) + ids for number, ids in hidden
        }
        self.units = self.units.filter(~is_hidden)

    def is_whole(self) -> bool:
        """Whether no job has compacted its parts away."""
        return set(self.numbers) <= set(part_numbers(self.folder, "units"))

    def _follow_merges(self) -> None:
        if not (gone := set(self.numbers).difference(part_numbers(self.folder, "units"))):
            return
        later, is_gone = Snapshot(self.folder), pl.col("part").is_in(gone)
        same_try = [pl.col("unit_id", "status"), pl.col("earlier_errors").list.len()]
        moved = later.units.select(*same_try, "part").join(
            self.units.filter(is_gone).select(same_try),
            on=["unit_id", "status", "earlier_errors"],
            how="semi",
            nulls_equal=True,
        )
        if moved.height < self.units.filter(is_gone).height:
            raise _gone(self.folder, part_name("units", min(gone)))
        self.units = self.units.update(moved.select("unit_id", "part"), on="unit_id")
        numbers = set(moved["part"])
        others = later.units.filter(pl.col("part").is_in(numbers)).join(
            self.units, on=["unit_id", "part"], how="anti"
        )
        ids = dict(others.group_by("part").agg("unit_id").iter_rows())
        self.superseded = self.superseded | {
            number: ids.get(number, []) + later.superseded.get(number, []) for number in numbers
        }
        self.numbers = sorted(set(self.numbers) - gone | numbers)
        self._present = {
            name: own | later._present.get(name, set()) for name, own in self._present.items()
        }

    def check_parts(self) -> None:
        """Names a damaged part, as Polars' own errors do not."""
        for table in self.tables:
            deque(self.pieces(table), maxlen=0)

    def schema(self, table: str) -> pa.Schema:
        """This version's columns, and then any others that the table's parts have."""
        if table not in self._schemas:
            self._follow_merges()
            own = self._known.get(table) or pa.schema({"unit_id": pa.string()})
            fields = {field.name: field for field in own}
            for field in chain.from_iterable(dict.fromkeys(self._part_schemas(table).values())):
                # A struct may have gained a field. Any other difference is cast away on reading.
                with suppress(pa.ArrowTypeError):
                    both = [pa.schema([fields.get(field.name, field)]), pa.schema([field])]
                    fields[field.name] = pa.unify_schemas(both)[0]
            self._schemas[table] = pa.schema(fields.values())
        return self._schemas[table]

    def outdated(self) -> set[int]:
        """The commits with a part that lacks some of its table's columns."""
        return {
            number
            for table in self.tables
            for number, schema in self._part_schemas(table).items()
            if not schema.equals(self.schema(table))
        }

    def _part_schemas(self, table: str) -> dict[int, pa.Schema]:
        schemas = {}
        for number in self._numbers(table):
            with _opened(self.folder, part_name(table, number)) as part:
                schemas[number] = part.schema_arrow.remove_metadata()
        return schemas

    def scan(self, table: str) -> pl.LazyFrame:
        if table == "episodes":  # The first release had only a column for each of two seats.
            pair = pl.concat_list("policy_0", "policy_1")
            return self._scan(table).with_columns(pl.coalesce("policies", pair))
        if table != "calls":
            return self._scan(table)
        # The first release stored any count that a server reported.
        counts = pl.col(TOKEN_COLUMNS)
        possible = pl.when(counts.is_between(0, MAX_TOKEN_COUNT)).then(counts)
        return self._scan(table).with_columns(possible)

    def _scan(self, table: str) -> pl.LazyFrame:
        self._follow_merges()
        frames = [(empty := _empty(self.schema(table))).lazy()]
        if not self.folder.is_local:
            return pl.concat(frames + [pl.DataFrame(piece).lazy() for piece in self.pieces(table)])
        paths = {n: self.folder.path(part_name(table, n)) for n in self._numbers(table)}
        scan = partial(
            pl.scan_parquet,
            glob=False,
            hive_partitioning=False,
            schema=empty.schema,
            missing_columns="insert",
            cast_options=pl.ScanCastOptions(
                missing_struct_fields="insert", integer_cast="allow-float"
            ),
        )
        if intact := [path for number, path in paths.items() if number not in self.superseded]:
            frames.append(scan(intact))
        for number in sorted(paths.keys() & self.superseded):
            is_stale = pl.col("unit_id").is_in(self.superseded[number])
            frames.append(scan(paths[number]).filter(~is_stale))
        return pl.concat(frames)

    def pieces(self, table: str, numbers: Collection[int] | None = None) -> Iterator[pa.Table]:
        """The live rows of these parts, or of all, a few at a time."""
        if numbers is None:
            self._follow_merges()
        schema, superseded = self.schema(table), self.superseded
        for number in self._numbers(table):
            if numbers is None or number in numbers:
                stale = pa.array(superseded.get(number, ()), pa.string())
                for piece in read_part(self.folder, part_name(table, number)):
                    live = piece.filter(pc.invert(pc.is_in(piece["unit_id"], stale)))
                    yield conformed(live, schema)

    def pieces_of(self, table: str, unit_ids: pl.Series) -> Iterator[pa.Table]:
        """The rows of these units, read from only the row groups that hold them."""
        found = self.units.select("part", "unit_id")
        found = found.filter(pl.col("unit_id").is_in(unit_ids.implode()))
        for number, ids in found.group_by("part", maintain_order=True).agg("unit_id").iter_rows():
            schema = self.schema(table)
            if number in self._present.get(table, ()) and number in self.numbers:
                try:
                    with _opened(self.folder, part_name(table, number)) as part:
                        for piece in _rows_of_units(part, pa.array(ids, pa.string())):
                            yield conformed(piece, schema)
                    continue
                except PartIsGone:
                    self._follow_merges()
                    if number in self.numbers:
                        raise
            if number not in self.numbers:
                yield from self.pieces_of(table, pl.Series(ids))

    def rows_of(self, table: str, unit_ids: pl.Series) -> Iterator[dict[str, Any]]:
        for piece in self.pieces_of(table, unit_ids):
            yield from piece.to_pylist()

    def _numbers(self, table: str) -> list[int]:
        return sorted(self._present.get(table, set()).intersection(self.numbers))


def _incomplete(
    folder: Folder,
    manifest: Manifest | None,
    commits: pl.DataFrame,
    missing: Mapping[int, str],
    present: Mapping[str, set[int]],
) -> list[int]:
    """The commits to leave out of a copy that was made while a job was writing. Else it is damaged.

    Such a copy takes its tables at different moments, so a table can lack its latest parts. All
    later commits go too, since one may hold the judging of an episode that will be played again.
    """
    needed = missing.keys() & set(commits.filter(pl.col("unit_id").is_last_distinct())["part"])
    was_running = manifest and manifest.jobs and manifest.jobs[-1].ended is None
    # These get an empty part when a job begins.
    never_empty = ("calls", *registry.kind_of(manifest).first_tables()) if manifest else ()
    for number, table in missing.items():
        # Runners commit at the same time, so a part can appear after one of a higher number.
        complete_below = math.inf if table in never_empty else -1
        if present[table]:
            with _opened(folder, part_name(table, last := max(present[table]))) as part:
                complete_below = Commit.of(last, part.schema_arrow).oldest_open
        if not was_running or (number in needed and number < complete_below):
            raise damaged(folder, part_name(table, number), "it is missing")
    # If no commit is needed, they were compacted while the copy was made.
    return sorted(one for one in present["units"] if one >= min(missing)) if needed else [*missing]


def read_part(folder: Folder, name: str) -> Iterator[pa.Table]:
    with _opened(folder, name) as part:
        yield from pieces_in(part)


def _rows_of_units(part: pq.ParquetFile, unit_ids: pa.Array) -> Iterator[pa.Table]:
    for group in range(part.num_row_groups):
        ids = part.read_row_group(group, ["unit_id"], use_threads=False)["unit_id"]
        num_left = pc.sum(pc.is_in(ids, unit_ids)).as_py()
        for rows in pieces_in(part, [group] if num_left else []):
            piece = rows.filter(pc.is_in(rows["unit_id"], unit_ids))
            yield piece
            if not (num_left := num_left - piece.num_rows):
                break


@contextmanager
def _opened(folder: Folder, name: str) -> Iterator[pq.ParquetFile]:
    file = None
    try:
        with folder.open(name) as file:
            yield pq.ParquetFile(file)
    except (pa.ArrowInvalid, OSError) as error:
        if file is None and isinstance(error, FileNotFoundError):
            raise _gone(folder, name) from None
        raise damaged(folder, name, str(error).strip()) from None


def _gone(folder: Folder, name: str) -> PartIsGone:
    return PartIsGone(
        f"{folder.label}/{name} was deleted while the run was being read, as happens when a job "
        "merges its parts. Run this command again."
    )


def damaged(folder: Folder, name: str, cause: str) -> InputError:
    return InputError(f"{folder.label}/{name} is damaged ({cause}). Restore it from a copy.")


@cache
def _empty(schema: pa.Schema) -> pl.DataFrame:
    return pl.DataFrame(schema.empty_table())
