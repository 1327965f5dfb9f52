"""The committed rows of a run folder at one moment, without superseded ones."""

from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from duologue.core.model import MAX_TOKEN_COUNT, TOKEN_COLUMNS
from duologue.core.scope import Entry
from duologue.errors import InputError
from duologue.store.commits import Commits
from duologue.store.folder import Folder
from duologue.store.id_set import IdSet
from duologue.store.journal import DIRECTORY as JOURNAL
from duologue.store.journal import read_journal
from duologue.store.manifest import FILE, Manifest, read_manifest
from duologue.store.parts import conformed, part_name, part_numbers
from duologue.store.reading import (
    PartIsGone,
    damaged,
    gone_part,
    missing_part,
    open_part,
    read_part,
    read_pieces,
)
from duologue.store.tables import unit_tables

# What reading a part raises if it is damaged, or has been compacted away.
UNREADABLE = (InputError, OSError, pl.exceptions.ComputeError)


class Journalled(NamedTuple):
    """The journal's entries of each unit that is not done, and the files they were read from."""

    entries: dict[str, list[Entry]]
    files: list[str]


class Snapshot:
    """The committed rows of a run folder at one moment.

    If a job merges their parts meanwhile, it reads the same rows from the merged ones. In memory
    it holds only `index`, which has a row of `commits.INDEX` for each unit.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        manifest = read_manifest(folder) if folder.exists(FILE) else None
        self._known = unit_tables(bool(manifest and manifest.has_fractions))
        self._schemas: dict[str, pa.Schema] = {}
        commits = Commits(folder, manifest, self._known)
        self._present, self.numbers = commits.present, commits.numbers
        self.redundant, self.incomplete = commits.redundant, commits.incomplete
        # Those that this version knows, and any other that a commit names.
        self.tables = [*self._known, *sorted(self._present.keys() - self._known.keys())]
        self.index, self.superseded = _latest_tries(commits.units())
        if manifest and manifest.counts:
            self._check_nothing_is_lost(manifest, commits)

    def _check_nothing_is_lost(self, manifest: Manifest, commits: Commits) -> None:
        for kind, counts in manifest.counts.items():
            if len(self.ids("ok", kind)) < counts.ok:
                for number, table in commits.missing.items():
                    raise missing_part(self.folder, table, number)
                cause = f"{FILE} counts more finished units than it holds"
                raise damaged(self.folder, "units", cause)
        has_tasks = self.index.height and any(
            self._present[name] for name, one in self._known.items() if "task_id" in one.names
        )
        if has_tasks and not part_numbers(self.folder, "tasks"):
            raise damaged(self.folder, "tasks", "it is missing")

    @property
    def units(self) -> pl.DataFrame:
        """The table with its error texts, which is read anew each time."""
        return pl.concat([_empty(self.schema("units")), *map(pl.DataFrame, self.pieces("units"))])

    @cached_property
    def done(self) -> IdSet:
        return IdSet(self.ids("ok"))

    @cached_property
    def journal(self) -> Journalled:
        """As it was when first asked."""
        files = [f"{JOURNAL}/{name}" for name in self.folder.names(JOURNAL)]
        return Journalled(read_journal(self.folder, lambda id: id not in self.done), files)

    def ids(self, status: str | None = None, kind: str | None = None) -> pl.Series:
        if self.index.is_empty():  # A query takes long enough to show in a grid of new folders.
            return self.index["unit_id"]
        wanted = {"status": status, "kind": kind}
        matches = [pl.col(column) == value for column, value in wanted.items() if value]
        return self.index.lazy().filter(True, *matches).select("unit_id").collect().to_series()

    def hide(self, unit_ids: pl.Series) -> None:
        """From here on, these units and their rows are left out."""
        is_hidden = pl.col("unit_id").is_in(unit_ids.implode())
        self.superseded = self.superseded | {
            number: self.superseded.get(number, []) + ids
            for number, ids in _ids_by_part(self.index.filter(is_hidden)).items()
        }
        self.index = self.index.filter(~is_hidden)

    def is_whole(self) -> bool:
        """Whether no job has compacted its parts away."""
        return set(self.numbers) <= set(part_numbers(self.folder, "units"))

    def _follow_merges(self) -> None:
        if not (gone := set(self.numbers).difference(part_numbers(self.folder, "units"))):
            return
        later, is_gone = Snapshot(self.folder), pl.col("part").is_in(gone)
        same_try = ["unit_id", "status", "num_earlier_errors"]
        moved = later.index.select(*same_try, "part").join(
            self.index.filter(is_gone).select(same_try),
            on=same_try,
            how="semi",
            nulls_equal=True,
        )
        if moved.height < self.index.filter(is_gone).height:
            raise gone_part(self.folder, part_name("units", min(gone)))
        self.index = self.index.update(moved.select("unit_id", "part"), on="unit_id")
        numbers = set(moved["part"])
        others = later.index.filter(pl.col("part").is_in(numbers)).join(
            self.index, on=["unit_id", "part"], how="anti"
        )
        ids = _ids_by_part(others)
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
            with open_part(self.folder, part_name(table, number)) as part:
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
        found = self.index.select("part", "unit_id")
        found = found.filter(pl.col("unit_id").is_in(unit_ids.implode()))
        for number, ids in _ids_by_part(found).items():
            schema = self.schema(table)
            if number in self._present.get(table, ()) and number in self.numbers:
                try:
                    with open_part(self.folder, part_name(table, number)) as part:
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


def _latest_tries(units: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, list[str]]]:
    """Each unit's last row, and by part the ids of the rows that it supersedes."""
    if units.is_empty():
        return units, {}
    is_latest = units["unit_id"].is_last_distinct()
    return units.filter(is_latest), _ids_by_part(units.filter(~is_latest))


def _ids_by_part(units: pl.DataFrame) -> dict[int, list[str]]:
    return dict(units.group_by("part", maintain_order=True).agg("unit_id").iter_rows())


def _rows_of_units(part: pq.ParquetFile, unit_ids: pa.Array) -> Iterator[pa.Table]:
    for group in range(part.num_row_groups):
        ids = part.read_row_group(group, ["unit_id"], use_threads=False)["unit_id"]
        num_left = pc.sum(pc.is_in(ids, unit_ids)).as_py()
        for rows in read_pieces(part, [group] if num_left else []):
            piece = rows.filter(pc.is_in(rows["unit_id"], unit_ids))
            yield piece
            if not (num_left := num_left - piece.num_rows):
                break


@cache
def _empty(schema: pa.Schema) -> pl.DataFrame:
    return pl.DataFrame(schema.empty_table())
