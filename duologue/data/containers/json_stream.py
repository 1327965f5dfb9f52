"""A streaming JSON parser, which holds one value in memory at a time.

It is built on the standard decoder because published files hold NaN, which ijson refuses, and
because a message must name its line.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from duologue.data.containers.kinds import MAX_RECORD_BYTES
from duologue.errors import InputError
from duologue.files import too_deep, unique_keys

CHUNK_CHARS = 2**20
# A number that ends this near the end of a chunk may go on in the next.
_MARGIN_CHARS = 4
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_decode = json.JSONDecoder(object_pairs_hook=unique_keys).raw_decode


class JsonStream:
    """Reads JSON values from a text file in chunks, and tracks the line number."""

    def __init__(self, file: TextIO, origin: str) -> None:
        self._file = file
        self._origin = origin
        self._text = ""
        self._position = 0
        self._line = 1
        self.num_chars_read = 0

    @property
    def where(self) -> str:
        return f"{self._origin}, line {self._line}"

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            self._advance(space.end() if space else self._position)
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._position)
            except json.JSONDecodeError as error:
                if self._may_go_on(error) and self._read_more():
                    continue
                self._advance(error.pos)
                raise self._invalid(error.msg.removesuffix(" at")) from None
            except RecursionError:
                raise too_deep(self.where) from None
            except ValueError as error:
                raise self._invalid(str(error)) from None
            if end + _MARGIN_CHARS <= len(self._text) or not self._read_more():
                self._advance(end)
                return value

    def items(self) -> Iterator[None]:
        """Stops before each item of the list that comes next, for the caller to read it."""
        return self._sequence("[", "]")

    def members(self) -> Iterator[tuple[str, Any]]:
        for _ in self._sequence("{", "}"):
            if self.peek() != '"':
                raise self._invalid("Expecting a key in double quotes")
            key = self.value()
            self._expect(":")
            yield key, self.value()

    def _sequence(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._expect(",")
                self.peek()
                yield
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        line = self._line
        if self.peek() != mark:
            self._line = line
            raise self._invalid(f"Expecting '{mark}'")
        self._advance(self._position + 1)

    def _may_go_on(self, error: json.JSONDecodeError) -> bool:
        is_at_end = len(self._text) - error.pos <= len("-Infinity\\uXXXX")
        return is_at_end or error.msg.startswith("Unterminated string")

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self.num_chars_read += position - self._position
        self._position = position

    def _read_more(self) -> bool:
        num_held = len(self._text) - self._position
        if num_held > MAX_RECORD_BYTES:
            raise self.too_large()
        more = self._file.read(max(CHUNK_CHARS, num_held))
        if more:
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    def too_large(self) -> InputError:
        return InputError(
            f"{self.where}: a value is larger than the limit of {MAX_RECORD_BYTES // 2**20} MB. "
            "Write one record on each line, a list of records, or a mapping from key to record."
        )

    def _invalid(self, problem: str) -> InputError:
        return InputError(f"{self.where}: not valid JSON: {problem}.")
