"""Numbers a running job's commits, and merges them, so that its folder stays small.

Only neighbouring commits of this job are merged, and a merge takes the free number just above
theirs. So the order of all rows stays as it was, and what earlier jobs wrote does not move.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from duologue.store.folder import Changes, Folder
from duologue.store.parts import Commit, part_name, part_names, write_part
from duologue.store.reading import read_pieces

# Some hundreds of MB of text. A commit of this size is not merged again.
UNITS_PER_PART = 50_000
COMMITS_PER_MERGE = 16
# A commit's number is a multiple of this. The remainder says how often its rows have been merged.
NUMBER_STEP = 10
# Merged parts are kept until there are this many newer ones, for readers that have listed them.
MAX_RETIRED_FILES = 400


class Merge(NamedTuple):
    """A commit that replaces others. `inputs` gives the tables of each, by its number.

    `obsolete` are parts that earlier merges replaced, which can now be deleted.
    """

    commit: Commit
    inputs: Mapping[int, Sequence[str]]
    obsolete: Sequence[str]

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(table for own in self.inputs.values() for table in own))

    def write(self, folder: Folder, schemas: Mapping[str, pa.Schema]) -> None:
        """Doing it again, as after the death of its process, gives the same parts."""
        folder.apply(Changes({}, self.obsolete))
        superseded, later = {}, pa.array([], pa.string())
        for number in reversed([number for number, tables in self.inputs.items() if tables]):
            with folder.open(part_name("units", number)) as file:
                ids = pq.ParquetFile(file).read(["unit_id"], use_threads=False)["unit_id"]
            superseded[number] = ids.filter(pc.is_in(ids, later))
            later = pa.concat_arrays([later, *ids.chunks])

        def pieces(table: str) -> Iterator[pa.Table]:
            for number in (number for number, own in self.inputs.items() if table in own):
                with folder.open(part_name(table, number)) as file:
                    for piece in read_pieces(pq.ParquetFile(file)):
                        is_stale = pc.is_in(piece["unit_id"], superseded[number])
                        yield piece.filter(pc.invert(is_stale)).cast(schemas[table])

        for table, name, schema in self.commit.parts(self.tables, schemas.__getitem__):
            write_part(folder, name, schema, pieces(table))


class _Span(NamedTuple):
    """A commit, and the first of the numbers that it stands for."""

    first: int
    number: int
    num_units: int


class CommitLog:
    """Decides which of a job's commits to one folder are merged, and when. It does no I/O.

    Commits may be written at the same time, and end in any order.
    """

    def __init__(self, lowest_free_number: int) -> None:
        self._next_number = -(-lowest_free_number // NUMBER_STEP) * NUMBER_STEP
        # The commits since the last full one, as they will be when all planned merges are done.
        self._small: list[_Span] = []
        self._open: set[int] = set()
        self._tables: dict[int, Sequence[str]] = {}
        # The inputs of each merge that waits for some of them.
        self._planned: dict[_Span, list[int]] = {}
        self._merging: dict[int, Merge] = {}
        self._retired: deque[list[str]] = deque()

    @property
    def num_unfinished_merges(self) -> int:
        return len(self._planned) + len(self._merging)

    def begin(self, num_units: int) -> Commit:
        number, self._next_number = self._next_number, self._next_number + NUMBER_STEP
        self._open.add(number)
        self._small.append(_Span(number, number, num_units))
        while group := self._next_group():
            merged = _Span(group[0].first, group[-1].number + 1, _size(group))
            self._planned[merged] = [one.number for one in group]
            self._small[-len(group) :] = [merged] if merged.num_units < UNITS_PER_PART else []
        return Commit(number, min(self._open), number)

    def end(self, number: int, tables: Sequence[str]) -> Merge | None:
        """Ends a commit or a merge. Gives the merge that can start now, if there is one.

        A commit whose process died has no `tables`. Its units are committed again, so whatever it
        did write is superseded.
        """
        self._open.discard(number)
        self._tables[number] = tables
        if merge := self._merging.pop(number, None):
            self._retired.extend(part_names(*one) for one in merge.inputs.items())
        for merged, numbers in self._planned.items():
            if all(one in self._tables for one in numbers):
                del self._planned[merged]
                commit = Commit(merged.number, min([merged.number, *self._open]), merged.first)
                inputs = {one: self._tables.pop(one) for one in numbers}
                self._merging[merged.number] = Merge(commit, inputs, self._take_obsolete())
                return self._merging[merged.number]
        return None

    def _next_group(self) -> list[_Span]:
        if _size(self._small) >= UNITS_PER_PART:
            return self._small[:]
        last = self._small[-COMMITS_PER_MERGE:]
        levels = {one.number % NUMBER_STEP for one in last}
        return last if len(last) == COMMITS_PER_MERGE and len(levels) == 1 else []

    def _take_obsolete(self) -> list[str]:
        obsolete, excess = list[str](), sum(map(len, self._retired)) - MAX_RETIRED_FILES
        while len(obsolete) < excess:
            obsolete += self._retired.popleft()
        return obsolete


def _size(commits: Sequence[_Span]) -> int:
    return sum(one.num_units for one in commits)
