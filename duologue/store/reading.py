"""Opens a run's Parquet parts, and names the one that is damaged or gone."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from duologue.errors import InputError
from duologue.store.folder import Folder
from duologue.store.parts import part_name, pieces_in


class PartIsGone(InputError):
    """A part that was listed has been deleted, as a job does some time after it has merged it."""


def read_part(folder: Folder, name: str) -> Iterator[pa.Table]:
    with open_part(folder, name) as part:
        yield from read_pieces(part)


def read_pieces(part: pq.ParquetFile, groups: Iterable[int] | None = None) -> Iterator[pa.Table]:
    """As `pieces_in`, and gives freed memory back to the system after each piece.

    Arrow's allocator would keep it for a while, so a long merge would raise a job's peak.
    """
    for piece in pieces_in(part, groups):
        yield piece
        pa.default_memory_pool().release_unused()


@contextmanager
def open_part(folder: Folder, name: str) -> Iterator[pq.ParquetFile]:
    file = None
    try:
        with folder.open(name) as file:
            yield pq.ParquetFile(file)
    except (pa.ArrowInvalid, OSError) as error:
        if file is None and isinstance(error, FileNotFoundError):
            raise gone_part(folder, name) from None
        raise damaged(folder, name, str(error).strip()) from None


def gone_part(folder: Folder, name: str) -> PartIsGone:
    return PartIsGone(
        f"{folder.label}/{name} was deleted while the run was being read, as happens when a job "
        "merges its parts. Run this command again."
    )


def damaged(folder: Folder, name: str, cause: str) -> InputError:
    return InputError(f"{folder.label}/{name} is damaged ({cause}). Restore it from a copy.")


def missing_part(folder: Folder, table: str, number: int) -> InputError:
    return damaged(folder, part_name(table, number), "it is missing")
