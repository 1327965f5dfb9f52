"""The calls and decisions of units that are not committed yet, so that none is paid for twice.

Each runner writes a shard of its own, as a series of files, and so does the driver.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from contextlib import suppress
from itertools import chain, count
from uuid import uuid4

import msgspec

from duologue.core.model import TOKEN_COLUMNS, token_count
from duologue.core.questions import Call
from duologue.core.scope import Entry
from duologue.store.folder import Changes, Folder

DIRECTORY = "journal"


class Batch(msgspec.Struct, frozen=True):
    """Packed entries, which a reader unpacks only if it wants one of their units."""

    unit_ids: list[str]
    packed_entries: bytes

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Batch:
        return cls(list({entry.unit_id for entry in entries}), msgspec.msgpack.encode(entries))


def read_journal(folder: Folder, wanted: Callable[[str], bool]) -> dict[str, list[Entry]]:
    """The entries of the wanted units. Those of one shard are in the order of their writing."""
    return _read(folder, wanted, ())[0]


def _read(
    folder: Folder, wanted: Callable[[str], bool], skipped_shards: Collection[str]
) -> tuple[dict[str, list[Entry]], list[str]]:
    """Also gives the files that were read."""
    # A checkpoint repeats the entries of the segments that it replaces.
    entries: dict[str, dict[Entry, None]] = defaultdict(dict)
    seen, has_missed = set[str](), True
    while has_missed:
        has_missed = False
        for name in folder.names(DIRECTORY):
            if name in seen or name.partition("-")[0] in skipped_shards:
                continue
            seen.add(name)
            try:
                data = folder.read(f"{DIRECTORY}/{name}")
            except FileNotFoundError:
                has_missed = True  # The checkpoint that replaced it is in the next listing.
                continue
            with suppress(msgspec.DecodeError):  # A damaged segment only costs its calls.
                for entry in _entries_in(data, wanted):
                    entries[entry.unit_id][with_possible_counts(entry)] = None
    return {id: list(own) for id, own in entries.items()}, [f"{DIRECTORY}/{one}" for one in seen]


def _entries_in(segment: bytes, wanted: Callable[[str], bool]) -> Iterable[Entry]:
    for batch in msgspec.msgpack.decode(segment, type=list[Batch]):
        if unit_ids := set(filter(wanted, batch.unit_ids)):
            entries = msgspec.msgpack.decode(batch.packed_entries, type=list[Entry])
            yield from (entry for entry in entries if entry.unit_id in unit_ids)


def with_possible_counts(entry: Entry) -> Entry:
    """The first release journalled any count that a server gave, even one that no table holds."""
    if not isinstance(entry, Call):
        return entry
    counts = {name: token_count(getattr(entry, name)) for name in TOKEN_COLUMNS}
    return msgspec.structs.replace(entry, **counts)


def new_shard_name() -> str:
    """It sorts after those of earlier shards."""
    return f"{time.time_ns()}{uuid4().hex[:4]}"


class JournalShard:
    """One process's part of a folder's journal.

    It appends segments until it has `max_segments`. Then it replaces them all with a checkpoint,
    which holds only the entries of the units that have not been released.
    """

    def __init__(self, name: str, max_segments: int = 1) -> None:
        self.name = name
        self.entries: dict[str, list[Entry]] = {}
        self._max_segments = max_segments
        self._unwritten: list[Entry] = []
        self._segments: list[str] = []
        self._numbers = count()

    def add(self, entry: Entry) -> None:
        self.entries.setdefault(entry.unit_id, []).append(entry)
        self._unwritten.append(entry)

    def release(self, unit_id: str) -> None:
        """Call it when the unit has been committed."""
        self.entries.pop(unit_id, None)

    def flush(self) -> Changes | None:
        """What to write, if there are new entries."""
        if not self._unwritten:
            return None
        if len(self._segments) >= self._max_segments:
            return self.checkpoint()
        return Changes(self._segment_of(self._unwritten))

    def checkpoint(self) -> Changes:
        replaced, self._segments = self._segments, []
        # In one step, since another thread may release a unit meanwhile.
        units = list(self.entries.values())
        return Changes(self._segment_of(list(chain.from_iterable(units))), replaced)

    def adopt(
        self, folder: Folder, wanted: Callable[[str], bool], live_shards: Collection[str] = ()
    ) -> None:
        """Takes the wanted entries of all shards that are not live, and deletes their files."""
        found, files = _read(folder, wanted, {self.name, *live_shards})
        for unit_id, entries in found.items():
            self.entries[unit_id] = list(dict.fromkeys([*self.entries.get(unit_id, ()), *entries]))
        if files:
            self._segments += files
            folder.apply(self.checkpoint())

    def _segment_of(self, entries: Sequence[Entry]) -> dict[str, bytes]:
        self._unwritten = []
        if not entries:
            return {}
        self._segments.append(name := f"{DIRECTORY}/{self.name}-{next(self._numbers):010d}.msgpack")
        return {name: msgspec.msgpack.encode([Batch.of(entries)])}


def prune_journal(folder: Folder, done: Container[str]) -> None:
    JournalShard(new_shard_name()).adopt(folder, lambda id: id not in done)
    if not folder.names(DIRECTORY):
        folder.delete_directory(DIRECTORY)
