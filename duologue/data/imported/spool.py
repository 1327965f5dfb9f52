"""Buffers rows in temporary files until the whole source has been validated."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any

import pyarrow as pa

from duologue.errors import RunError

# Some MB of text at most, in the widest table.
ROWS_PER_BATCH = 256


class Spool:
    """Buffers one table's rows in a temporary file, as a compressed Arrow stream."""

    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self.num_rows = 0
        self._file = file
        self._schema = schema
        self._rows: list[dict[str, Any]] = []
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        self._writer = pa.ipc.new_stream(file, schema, options=options)

    def add(self, rows: Sequence[dict[str, Any]]) -> None:
        self.num_rows += len(rows)
        self._rows += rows
        if len(self._rows) >= ROWS_PER_BATCH:
            self._flush()

    def pieces(self) -> Iterator[pa.Table]:
        """Ends the writing."""
        self._flush()
        self._writer.close()
        self._file.seek(0)
        return (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(self._file))

    def _flush(self) -> None:
        self._writer.write_table(pa.Table.from_pylist(self._rows, self._schema))
        self._rows = []


@contextmanager
def spools(schemas: Mapping[str, pa.Schema]) -> Iterator[dict[str, Spool]]:
    try:
        with ExitStack() as files:
            yield {
                table: Spool(files.enter_context(TemporaryFile()), schema)
                for table, schema in schemas.items()
            }
    except OSError as error:
        raise RunError(
            f"The import stopped: {error}. It needs room in {gettempdir()}, or where TMPDIR says."
        ) from None
