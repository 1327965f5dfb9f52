"""Escapes CSV cells against formula injection, and reverses the escaping."""

import re

# Spreadsheets skip leading blanks, and some take the full-width signs too. Text that starts with
# the mark is marked as well, so that `from_text` is exact.
_NEEDS_MARK = re.compile(r"['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_MARK = "'"


def as_text(value: str) -> str:
    return _MARK + value if _NEEDS_MARK.match(value) else value


def from_text(cell: str) -> str:
    """The inverse of `as_text`. A cell that it could not have written is left as it is."""
    return cell[1:] if cell.startswith(_MARK) and _NEEDS_MARK.match(cell, 1) else cell
