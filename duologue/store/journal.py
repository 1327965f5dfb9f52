"""The calls and decisions of units that are not committed yet, so that none is paid for twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from duologue.core.model import TOKEN_COLUMNS, token_count
from duologue.core.questions import Call
from duologue.core.scope import Entry

if TYPE_CHECKING:  # Runners only pack batches, and so need not load pyarrow.
    from duologue.store.folder import Folder

DIRECTORY = "journal"


class Batch(msgspec.Struct, frozen=True):
    """Entries packed by their runner, so that the writer need not unpack them."""

    unit_ids: list[str]
    packed_entries: bytes

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Batch:
        return cls(list({entry.unit_id for entry in entries}), msgspec.msgpack.encode(entries))


def _segments(folder: Folder) -> Iterable[tuple[str, list[Batch]]]:
    for name in folder.names(DIRECTORY):
        # A segment can vanish once its units are committed. A damaged one only costs its calls.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            data = folder.read(f"{DIRECTORY}/{name}")
            yield name, msgspec.msgpack.decode(data, type=list[Batch])


def read_journal(folder: Folder, wanted: Callable[[str], bool]) -> dict[str, list[Entry]]:
    """The entries of the wanted units, oldest first."""
    entries: dict[str, list[Entry]] = defaultdict(list)
    for _, batches in _segments(folder):
        for batch in batches:
            if unit_ids := set(filter(wanted, batch.unit_ids)):
                for entry in msgspec.msgpack.decode(batch.packed_entries, type=list[Entry]):
                    if entry.unit_id in unit_ids:
                        entries[entry.unit_id].append(with_possible_counts(entry))
    return dict(entries)


def with_possible_counts(entry: Entry) -> Entry:
    """The first release journalled any count that a server gave, even one that no table holds."""
    if not isinstance(entry, Call):
        return entry
    counts = {name: token_count(getattr(entry, name)) for name in TOKEN_COLUMNS}
    return msgspec.structs.replace(entry, **counts)


class JournalWriter:
    """Appends segments, and deletes each when all of its units have been committed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._open_units = {name: _unit_ids(batches) for name, batches in _segments(folder)}
        numbers = (name.partition(".")[0] for name in folder.names(DIRECTORY))
        self._next_number = max((int(n) for n in numbers if n.isdigit()), default=-1) + 1

    def append(self, batches: Sequence[Batch]) -> None:
        name = f"{self._next_number:010d}.msgpack"
        self._next_number += 1
        self._folder.write(f"{DIRECTORY}/{name}", msgspec.msgpack.encode(batches))
        self._open_units[name] = _unit_ids(batches)

    def release(self, committed: set[str]) -> None:
        for name, unit_ids in list(self._open_units.items()):
            unit_ids -= unit_ids & committed
            if not unit_ids:
                self._folder.delete(f"{DIRECTORY}/{name}")
                del self._open_units[name]


def prune_journal(folder: Folder, done: set[str]) -> None:
    JournalWriter(folder).release(done)
    if not folder.names(DIRECTORY):
        folder.delete_directory(DIRECTORY)


def _unit_ids(batches: Iterable[Batch]) -> set[str]:
    return {unit_id for batch in batches for unit_id in batch.unit_ids}
