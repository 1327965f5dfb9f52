"""Decodes Redis's binary RDB format: lengths, strings, and how to skip each type of value."""

import io
from collections.abc import Iterator
from typing import BinaryIO

import lzf

from duologue.data.containers.kinds import MAX_RECORD_BYTES

MODULE_TYPE = 7
_LZF = 3
# Three bytes of LZF repeat at most 264.
_MAX_LZF_RATIO = 88
_MODULE_END, _MODULE_STRING = 0, 5

# A layout has a letter for each part: `s` a string, `n` a number in the encoding of lengths, `b` a
# byte, `w` 4 bytes, `q` 8 bytes, `t` a float as text, `m` a module's fields. A tuple is a count,
# and then what it holds that many times.
Layout = tuple["str | Layout", ...]
_WIDTHS = {"b": 1, "w": 4, "q": 8}
_PENDING: Layout = ("qqqn",)
VALUE_LAYOUTS: dict[int, Layout] = {
    **dict.fromkeys((0, 9, 10, 11, 12, 13, 16, 17, 20, 23), ("s",)),
    **dict.fromkeys((1, 2, 14), (("s",),)),
    3: (("st",),),
    4: (("ss",),),
    5: (("sq",),),
    MODULE_TYPE: ("nm",),
    15: (("ss",), "nnn", ("snn", _PENDING, ("sq", ("qq",)))),
    18: (("ns",),),
    19: (("ss",), "n" * 8, ("snnn", _PENDING, ("sq", ("qq",)))),
    21: (("ss",), "n" * 8, ("snnn", _PENDING, ("sqq", ("qq",)))),
    22: (("nss",),),
    24: ("q", ("nss",)),
    25: ("qs",),
}
# What stands between keys: slot sizes, functions, modules' own data, idle time, frequency, the
# server's facts, table sizes, expiry times and the database's number.
OPCODE_LAYOUTS: dict[int, Layout] = {
    0xF4: ("nnn",),
    0xF5: ("s",),
    0xF7: ("nm",),
    0xF8: ("n",),
    0xF9: ("b",),
    0xFA: ("ss",),
    0xFB: ("nn",),
    0xFC: ("q",),
    0xFD: ("w",),
    0xFE: ("n",),
}


class Malformed(Exception):
    """Raised for bytes that the RDB format does not allow."""


class Cursor:
    """Reads RDB values from a file, and checks that each length fits before `end`."""

    def __init__(self, file: BinaryIO, end: int) -> None:
        self._file = file
        self._end = end
        self.position = file.tell()

    def byte(self) -> int:
        return self._read(1)[0]

    def number(self) -> int:
        number, is_encoding = self._length()
        if is_encoding:
            raise Malformed("a length is expected")
        return number

    def string(self) -> bytes:
        size, is_encoding = self._length()
        if not is_encoding:
            return self._read(size)
        if size != _LZF:
            return b"%d" % int.from_bytes(self._read(_integer_width(size)), "little", signed=True)
        packed_size, size = self.number(), self.number()
        if not 0 < size <= min(MAX_RECORD_BYTES, packed_size * _MAX_LZF_RATIO):
            raise Malformed(f"{packed_size:,} bytes claim to expand to {size:,}")
        try:
            data = lzf.decompress(self._read(packed_size), size)
        except ValueError:
            data = None
        if data is None or len(data) != size:
            raise Malformed("compressed text does not expand")
        return bytes(data)

    def first_module_string(self) -> bytes | None:
        """Steps over the module's other fields."""
        first = None
        for _ in self._module_strings():
            if first is None:
                first = self.string()
            else:
                self._skip_string()
        return first

    def skip(self, layout: Layout) -> None:
        for part in layout:
            if isinstance(part, str):
                for letter in part:
                    self._skip_one(letter)
            else:
                count = self.number()
                self._check_fits(count)
                for _ in range(count):
                    self.skip(part)

    def _skip_one(self, letter: str) -> None:
        match letter:
            case "s":
                self._skip_string()
            case "n":
                self.number()
            case "m":
                for _ in self._module_strings():
                    self._skip_string()
            case "t":
                size = self.byte()
                self._skip_bytes(size if size < 253 else 0)  # The rest are NaN and the infinities.
            case _:
                self._skip_bytes(_WIDTHS[letter])

    def _module_strings(self) -> Iterator[None]:
        """Stops before each string, for the caller to read or skip it."""
        while (field_type := self.number()) != _MODULE_END:
            if field_type > _MODULE_STRING:
                raise Malformed("a module's field is of no known type")
            if field_type == _MODULE_STRING:
                yield
            else:
                self._skip_one("nnwq"[field_type - 1])

    def _skip_string(self) -> None:
        size, is_encoding = self._length()
        if is_encoding and size == _LZF:
            size = self.number()
            self.number()
        elif is_encoding:
            size = _integer_width(size)
        self._skip_bytes(size)

    def _length(self) -> tuple[int, bool]:
        """A length, or with `True` the number of a string's special encoding."""
        first = self.byte()
        form, low_bits = divmod(first, 64)
        if form == 1:
            return low_bits << 8 | self.byte(), False
        if form != 2:
            return low_bits, form == 3
        if low_bits > 1:
            raise Malformed("a length is of no known form")
        return int.from_bytes(self._read(8 if low_bits else 4), "big"), False

    def _read(self, size: int) -> bytes:
        self._check_fits(size)
        if size > MAX_RECORD_BYTES:
            raise Malformed(f"a record is over the limit of {MAX_RECORD_BYTES // 2**20} MB")
        data = self._file.read(size)
        if len(data) < size:
            raise Malformed("the file shrank while it was read")
        self.position += size
        return data

    def _skip_bytes(self, size: int) -> None:
        self._check_fits(size)
        self._file.seek(size, io.SEEK_CUR)
        self.position += size

    def _check_fits(self, size: int) -> None:
        if size > self._end - self.position:
            raise Malformed("a value runs past the end")


def _integer_width(encoding: int) -> int:
    if encoding > _LZF:
        raise Malformed("a string is of no known form")
    return 1 << encoding
