"""A run folder, opened for reading."""

from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, TypeVar

import msgspec
import polars as pl

from duologue.errors import InputError, RunError, suggest
from duologue.store import readings
from duologue.store.folder import Folder
from duologue.store.manifest import Counts, read_manifest
from duologue.store.parts import part_numbers
from duologue.store.snapshot import UNREADABLE, Snapshot
from duologue.store.task_table import read_task_table

T = TypeVar("T")
# A read that takes longer than a job keeps its merged parts would never end.
MAX_READS = 20


class Run:
    """A run folder. Each access reads it afresh, so you can follow a job that is still running."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._folder = Folder(path)
        read_manifest(self._folder)

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    def _repr_html_(self) -> str:
        from duologue.jobs.status.summary import status_html

        return status_html(self.path)

    @property
    def path(self) -> str:
        """The folder's path."""
        return self._folder.label

    @property
    def info(self) -> dict[str, Any]:
        """The contents of `run.json`, as a dict."""
        return msgspec.to_builtins(read_manifest(self._folder))

    @property
    def counts(self) -> dict[str, Counts]:
        """For each kind of work, the numbers `planned`, `ok`, `failed` and `pending`."""
        planned = [(kind, n.planned) for kind, n in read_manifest(self._folder).counts.items()]
        return count_units(read_consistently(self._folder, lambda now: now.index), planned)

    def scan(self, table: str) -> pl.LazyFrame:
        """A table as a lazy frame. While a job runs, collect it soon: the job merges its files."""
        if table == readings.TABLE:
            return readings.read_readings(self._folder).lazy()
        if table == "tasks":
            return pl.DataFrame(read_task_table(self._folder)).lazy()
        return read_consistently(self._folder, lambda snapshot: _scan(snapshot, table))

    def __getitem__(self, table: str) -> pl.DataFrame:
        """A table as a polars frame. `episodes`, `scores`, `tasks`, `calls`, `units`, `steps`,
        `contexts`, `candidates` and `attempts` are also attributes, as in `run.scores`.
        """
        if table in ("tasks", readings.TABLE):
            return self.scan(table).collect()
        return read_consistently(self._folder, lambda snapshot: _scan(snapshot, table).collect())

    @property
    def tasks(self) -> pl.DataFrame:
        return self["tasks"]

    @property
    def episodes(self) -> pl.DataFrame:
        return self["episodes"]

    @property
    def scores(self) -> pl.DataFrame:
        return self["scores"]

    @property
    def steps(self) -> pl.DataFrame:
        return self["steps"]

    @property
    def contexts(self) -> pl.DataFrame:
        return self["contexts"]

    @property
    def candidates(self) -> pl.DataFrame:
        return self["candidates"]

    @property
    def attempts(self) -> pl.DataFrame:
        return self["attempts"]

    @property
    def calls(self) -> pl.DataFrame:
        return self["calls"]

    @property
    def units(self) -> pl.DataFrame:
        return self["units"]


def _scan(snapshot: Snapshot, table: str) -> pl.LazyFrame:
    if table not in snapshot.tables:
        hint = suggest(table, ["tasks", *snapshot.tables, readings.TABLE])
        raise InputError(f"Unknown table '{table}'. {hint}")
    return snapshot.scan(table)


def read_consistently(folder: Folder, read: Callable[[Snapshot], T]) -> T:
    """Read from a snapshot, and again if a job compacted its parts away meanwhile."""

    def has_lost_parts() -> bool:
        return not listed.issubset(part_numbers(folder, "units"))

    for _ in range(MAX_READS):
        listed = set(part_numbers(folder, "units"))
        try:
            snapshot = Snapshot(folder)
            listed.update(snapshot.numbers, snapshot.incomplete)
            # Parts also seem incomplete if they were compacted away while they were listed.
            if not (snapshot.incomplete and has_lost_parts()):
                return read(snapshot)
        except UNREADABLE as error:
            if has_lost_parts():
                continue
            if isinstance(error, InputError):
                raise
            Snapshot(folder).check_parts()
            raise InputError(f"{folder.label}: a table cannot be read: {error}") from None
    raise kept_merging(folder.label)


def kept_merging(label: str) -> RunError:
    return RunError(
        f"{label}: a job merged its parts during each of {MAX_READS} tries to read them. "
        "Run this command again when the job has ended, or on a copy of the folder."
    )


def count_units(units: pl.DataFrame, planned: Iterable[tuple[str, int]]) -> dict[str, Counts]:
    # A query takes long enough to show in a grid of new folders.
    sizes = units.group_by("kind", "status").len().rows() if units.height else ()
    seen = {(kind, status): n for kind, status, n in sizes}
    counts = {}
    for kind, total in planned:
        ok, failed = seen.get((kind, "ok"), 0), seen.get((kind, "failed"), 0)
        counts[kind] = Counts(total, ok, failed, total - ok - failed)
    return counts
