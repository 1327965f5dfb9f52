"""Reads the rows of a CSV file of episodes. Lists and mappings in them are still text."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from duologue.data.containers.kinds import MAX_RECORD_BYTES, RawRecord, field_name, kind_by_fields
from duologue.errors import InputError
from duologue.files import opened_text

MAX_LINES_ABOVE_HEADER = 10
_MAX_HEADER_CHARS = 10_000
_EXCEL_CELL_CHARS = 32_767


def read_csv_file(path: Path) -> Iterator[RawRecord]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    with opened_text(path) as file:
        lines = _lines(file, path)
        header_line, header, delimiter = _find_header(lines, path)
        rows = csv.reader(chain([header], lines), delimiter=delimiter, strict=True)
        where = f"{path}, line {header_line}"
        try:
            header_row = next(rows)
            columns = [field_name(column) for column in header_row]
            kind = kind_by_fields(dict.fromkeys(columns))
            if twice := [name for name in columns if name and columns.count(name) > 1]:
                raise InputError(f"{where}: the column '{twice[0]}' appears twice. Keep one.")
            num_needed = max(index for index, name in enumerate(columns) if name) + 1
            while True:
                where = f"{path}, line {header_line + rows.line_num}"
                if (row := next(rows, None)) is None:
                    return
                if not any(map(str.strip, row)) or row == header_row:
                    continue
                if _EXCEL_CELL_CHARS in map(len, row):
                    raise InputError(
                        f"{where}: a cell has {_EXCEL_CELL_CHARS:,} characters, where Excel cuts "
                        "text off. Give the file as it was before, or if the cell is whole, add a "
                        "space to its end."
                    )
                if len(row) < num_needed or any(map(str.strip, row[len(columns) :])):
                    raise InputError(
                        f"{where}: has {len(row)} fields, and the header has {len(columns)}. "
                        "Fix or remove the row."
                    )
                yield RawRecord(where, kind, dict(zip(columns, row, strict=False)))
        except csv.Error as error:
            raise InputError(
                f"{where}: not valid CSV ({error}). Fix the row's quotes, or if the file was cut "
                "short, copy it again."
            ) from None


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_RECORD_BYTES):
        if len(line) == MAX_RECORD_BYTES:
            raise InputError(
                f"{path}: a line is longer than the limit of {MAX_RECORD_BYTES // 2**20} MB."
            )
        yield line.lstrip("\ufeff")  # Files that were joined keep their marks.


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, str]:
    for number, line in zip(range(1, MAX_LINES_ABOVE_HEADER + 2), lines, strict=False):
        for delimiter in ",;\t|":
            cells = line[:_MAX_HEADER_CHARS].replace('"', "").split(delimiter)
            if len(cells) > 1 and kind_by_fields(dict.fromkeys(cells)):
                return number, line, delimiter
    raise InputError(
        f"{path}, line 1: no header names a column raw_messages or social_interactions. "
        "Give a CSV file of episodes."
    )
