"""Reads a CSV file of ratings, as Excel, LibreOffice or Google Sheets saved it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from duologue.data.containers.csv_file import MAX_LINES_ABOVE_HEADER
from duologue.data.containers.kinds import field_name
from duologue.errors import InputError
from duologue.files import opened
from duologue.spreadsheet import from_text

MAX_BYTES = 128 * 2**20
_WHOLE_NUMBER = re.compile(r"'?([-+]?) ?(\d{1,9})(?:[.,]0{0,2}|[.,]0{4,})?")
_DASHES = str.maketrans("\u2212\u2013", "--")
_NO_ANSWER = ("", "na", "n/a")
_YES, _NO = ("yes", "y", "true", "1", "valid"), ("no", "n", "false", "0", "invalid", "not valid")


class Row(NamedTuple):
    """One row of a sheet. `number` counts as a spreadsheet does, however many lines a cell has."""

    where: str
    number: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        return from_text(self.cells.get(column, "")).strip()

    def score(self, column: str, low: int, high: int) -> int | None:
        if (cell := self._answer(column)) is None:
            return None
        found = _WHOLE_NUMBER.fullmatch(cell.translate(_DASHES))
        if not found or not low <= (score := int(found[1] + found[2])) <= high:
            raise self._refusal(column, f"a whole number from {low} to {high}")
        return score

    def mark(self, column: str) -> bool | None:
        if (cell := self._answer(column)) is None:
            return None
        if cell not in (*_YES, *_NO):
            raise self._refusal(column, "yes or no")
        return cell in _YES

    def _answer(self, column: str) -> str | None:
        if column_name(column) not in self.cells:
            raise InputError(
                f"{self.where.rpartition(', row')[0]}: has no column {column}. "
                "Restore its header. The cells under it may stay empty."
            )
        cell = normalize("NFKC", self.text(column_name(column))).lower()
        return None if cell in _NO_ANSWER else cell

    def _refusal(self, column: str, wanted: str) -> InputError:
        shown = self.text(column_name(column))[:40]
        return InputError(f"{self.where}, column {column}: '{shown}' should be {wanted}, or empty.")


def column_name(header: str) -> str:
    """Without its case, or a hint in brackets."""
    return field_name(normalize("NFKC", from_text(header)).partition("(")[0].strip(' "'))


def read_rows(path: Path, key_column: str) -> Iterator[Row]:
    """The rows that hold anything, under the first one that names `key_column`."""
    text = _decode(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    number, columns, records = _find_header(text, key_column, path)
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise InputError(f"{path}, row {number}: the column '{twice[0]}' appears twice. Keep one.")
    try:
        for cells in records:
            number += 1
            if any(map(str.strip, cells[len(columns) :])):
                raise InputError(
                    f"{path}, row {number}: has {len(cells)} cells, and the header has "
                    f"{len(columns)}. Give each column a header."
                )
            if any(map(str.strip, cells)):
                by_column = dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
                yield Row(f"{path}, row {number}", number, by_column)
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: not valid CSV ({error}). Save or copy the file again."
        ) from None


def _decode(path: Path) -> str:
    """What is not Unicode is taken for Excel's plain CSV. Ids and scores are ASCII in any case."""
    with opened(path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MB. Split it.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if b"\0" in data:
        raise InputError(f"{path}: not UTF-8 text. Save the sheet as CSV UTF-8.")
    data = data.removeprefix(codecs.BOM_UTF8)
    with suppress(UnicodeDecodeError):
        return data.decode()
    return data.decode("cp1252", errors="replace")


def _find_header(
    text: str, key_column: str, path: Path
) -> tuple[int, list[str], Iterator[list[str]]]:
    # Excel reads this line, and shows no row for it.
    text = re.sub(r"\Asep=.\r?\n", "", text)
    for delimiter in ",;\t|":
        records = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        with suppress(csv.Error):
            for number, cells in enumerate(islice(records, MAX_LINES_ABOVE_HEADER + 1), start=1):
                columns = [column_name(cell) for cell in cells]
                if len(columns) > 1 and key_column in columns:
                    return number, columns, records
    raise InputError(f"{path}, row 1: no header names a column {key_column}. Restore the header.")
