"""Merges a run's many small parts into few, and drops superseded rows, while no runner writes."""

from collections.abc import Iterator

from duologue.store.folder import Folder
from duologue.store.live_compaction import UNITS_PER_PART
from duologue.store.parts import PartWriter
from duologue.store.snapshot import Snapshot


def compact(folder: Folder) -> None:
    """Commit the live rows again and delete the old parts, so a crash midway loses nothing."""
    writer = PartWriter(folder)
    snapshot = Snapshot(folder)
    for number in snapshot.redundant:
        writer.delete(number)
    tables = [table for table in snapshot.tables if folder.names(table)]
    for numbers in _groups(snapshot):
        writer.commit({table: snapshot.pieces(table, numbers) for table in tables}, snapshot.schema)
        for number in numbers:
            writer.delete(number)


def _groups(snapshot: Snapshot) -> Iterator[list[int]]:
    sizes = dict(snapshot.index.group_by("part").len().iter_rows())
    # A reader of the finished folder should find the same columns in every part.
    rewritten = snapshot.superseded.keys() | snapshot.outdated()
    group, num_units = [], 0
    for number in snapshot.numbers:
        size = sizes.get(number, 0)
        # A part of half the full size is not worth rewriting.
        if size < UNITS_PER_PART // 2 or number in rewritten:
            group.append(number)
            num_units += size
        if num_units >= UNITS_PER_PART:
            yield group
            group, num_units = [], 0
    if len(group) > 1 or any(number in rewritten for number in group):
        yield group
