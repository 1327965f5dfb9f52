"""Finds which of a run folder's commits count, and which units each holds."""

import math
from collections.abc import Iterable

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from duologue import registry
from duologue.store.folder import Folder
from duologue.store.manifest import Manifest
from duologue.store.parts import Commit, conformed, part_name, part_numbers, siblings_of
from duologue.store.reading import missing_part, open_part
from duologue.store.tables import CORE_TABLES

# What is kept in memory of each unit. Its error texts can be long, and stay on disk.
INDEX = pl.Schema(
    {
        "unit_id": pl.String,
        "kind": pl.String,
        "status": pl.String,
        "num_earlier_errors": pl.Int32,
        "part": pl.Int64,
    }
)
_READ = pa.schema(map(CORE_TABLES["units"].field, ["unit_id", "kind", "status", "earlier_errors"]))
_NO_UNITS = INDEX.to_frame()


class Commits:
    """A folder's commits at one moment. It raises `InputError` if one has been damaged."""

    def __init__(self, folder: Folder, manifest: Manifest | None, tables: Iterable[str]) -> None:
        self._folder = folder
        # The numbers of each table's parts. `units` is listed first, since it is written last.
        self.present = {
            name: set(part_numbers(folder, name)) for name in dict.fromkeys(["units", *tables])
        }
        # The commits whose rows other commits hold: those that were merged, or a torn merge.
        self.redundant: list[int] = []
        # For each commit that lacks a part, the table of that part.
        self.missing: dict[int, str] = {}
        self._units: dict[int, pl.DataFrame] = {}
        self._drop_torn_merges(self._read())
        # The commits that do not count. A job deletes their parts before it writes.
        self.incomplete = self._incomplete(manifest) if self.missing else []
        self.numbers = sorted(self._units.keys() - self.incomplete)

    def units(self) -> pl.DataFrame:
        """The rows of `INDEX` of the commits that count, oldest first."""
        return self._units_of(self.numbers)

    def _units_of(self, numbers: Iterable[int]) -> pl.DataFrame:
        frames = [self._units[number] for number in sorted(numbers)]
        return pl.concat(frames or [_NO_UNITS])

    def _read(self) -> list[Commit]:
        """Reads the commits that no whole merge replaces. Gives the merges that lack a part."""
        torn_merges, first_merged = [], math.inf
        for number in sorted(self.present["units"], reverse=True):
            if number >= first_merged:
                self.redundant.append(number)
                continue
            with open_part(self._folder, part_name("units", number)) as part:
                schema, self._units[number] = part.schema_arrow, _index_of(part, number)
            for table in siblings_of(schema):
                if table not in self.present:
                    self.present[table] = set(part_numbers(self._folder, table))
                if self._units[number].height and number not in self.present[table]:
                    self.missing[number] = table
            commit = Commit.of(number, schema)
            if number not in self.missing:
                first_merged = commit.first_merged
            elif commit.first_merged < number:
                torn_merges.append(commit)
        return torn_merges

    def _drop_torn_merges(self, merges: list[Commit]) -> None:
        for number, _, first in sorted(merges):
            inputs = self._units_of(one for one in self._units if first <= one < number)
            if not set(inputs["unit_id"]).issuperset(self._units[number]["unit_id"]):
                raise missing_part(self._folder, self.missing[number], number)
            self.redundant.append(number)
            del self._units[number], self.missing[number]

    def _incomplete(self, manifest: Manifest | None) -> list[int]:
        """The commits to leave out of a copy that was made while a job was writing.

        Such a copy takes its tables at different moments, so a table can lack its latest parts.
        All later commits go too, since one may hold the judging of an episode that will be played
        again. Any other folder that lacks a part is damaged.
        """
        latest = self._units_of(self._units).filter(pl.col("unit_id").is_last_distinct())
        needed = self.missing.keys() & set(latest["part"])
        was_running = manifest and manifest.jobs and manifest.jobs[-1].ended is None
        # These get an empty part when a job begins.
        never_empty = ("calls", *registry.kind_of(manifest).first_tables()) if manifest else ()
        for number, table in self.missing.items():
            # Runners commit at the same time, so a part can appear after one of a higher number.
            complete_below = math.inf if table in never_empty else -1
            if self.present[table]:
                last = max(self.present[table])
                with open_part(self._folder, part_name(table, last)) as part:
                    complete_below = Commit.of(last, part.schema_arrow).oldest_open
            if not was_running or (number in needed and number < complete_below):
                raise missing_part(self._folder, table, number)
        if not needed:  # They were compacted while the copy was made.
            return [*self.missing]
        return sorted(one for one in self.present["units"] if one >= min(self.missing))


def _index_of(part: pq.ParquetFile, number: int) -> pl.DataFrame:
    if not part.metadata.num_rows:
        return _NO_UNITS
    units = conformed(part.read(_READ.names, use_threads=False), _READ)
    counts = pc.list_value_length(units["earlier_errors"])
    units = units.drop_columns("earlier_errors").append_column("num_earlier_errors", counts)
    return pl.DataFrame(units).with_columns(part=pl.lit(number, pl.Int64))
