"""Reads the RedisJSON records of a `dump.rdb` without a server. Other values are skipped."""

import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import anycrc

from duologue.data.containers.kinds import Kind, RawRecord, parse_redis_key, with_id
from duologue.data.containers.rdb_format import (
    MODULE_TYPE,
    OPCODE_LAYOUTS,
    VALUE_LAYOUTS,
    Cursor,
    Malformed,
)
from duologue.errors import InputError
from duologue.files import opened, parse_json

# From the first with a checksum, to Redis 7.4's.
VERSIONS = range(5, 13)
_HEADER_BYTES, _CHECKSUM_BYTES = 9, 8
_END = 0xFF
# A module's id is its name, here ReJSON-RL, and then 10 bits of version.
_JSON_MODULE = 0x45E25238DF912C00 >> 10
_JSON_AS_TEXT_SINCE = 2


def read_rdb_file(path: Path, kinds: Collection[Kind]) -> Iterator[RawRecord]:
    with opened(path) as file:
        _check_header(file.read(_HEADER_BYTES), path)
        end = file.seek(0, io.SEEK_END) - _CHECKSUM_BYTES
        _check_whole(file, end, path)
        file.seek(_HEADER_BYTES)
        cursor = Cursor(file, end)
        try:
            yield from _records(cursor, kinds, path)
            if cursor.position != end:
                raise Malformed("the end mark comes too early")
        except Malformed as error:
            raise _damaged(path, f"at byte {cursor.position:,}, {error}") from None


def _check_header(header: bytes, path: Path) -> None:
    if not re.fullmatch(rb"REDIS\d{4}", header):
        raise InputError(f"{path}: not a Redis dump. If it is a Git LFS pointer, run git lfs pull.")
    if (version := int(header[5:])) not in VERSIONS:
        raise InputError(
            f"{path}: is a Redis dump of version {version}, and Duologue reads {VERSIONS[0]} to "
            f"{VERSIONS[-1]}. Write its records to a JSON file, as a mapping from key to record."
        )


def _check_whole(file: BinaryIO, end: int, path: Path) -> None:
    """Before any record is used, so that damage is never mistaken for a bad record."""
    file.seek(max(end - 1, 0))
    if end <= _HEADER_BYTES or file.read(1) != bytes([_END]):
        raise _damaged(path, "it is cut short")
    expected = int.from_bytes(file.read(_CHECKSUM_BYTES), "little")
    if expected == 0:  # The server had checksums turned off.
        return
    file.seek(0)
    crc, checksum = anycrc.Model("CRC64-REDIS"), 0
    for start in range(0, end, 2**20):
        checksum = crc.calc(file.read(min(2**20, end - start)), checksum)
    if checksum != expected:
        raise _damaged(path, "its checksum does not match")


def _records(cursor: Cursor, kinds: Collection[Kind], path: Path) -> Iterator[RawRecord]:
    while (value_type := cursor.byte()) != _END:
        if value_type in OPCODE_LAYOUTS:
            cursor.skip(OPCODE_LAYOUTS[value_type])
            continue
        if value_type not in VALUE_LAYOUTS:
            raise Malformed(f"a value is of the unknown type {value_type}")
        name = cursor.string().decode(errors="replace")
        key = parse_redis_key(name) if value_type == MODULE_TYPE else None
        if key is None or key.kind is None or key.kind not in kinds:
            cursor.skip(VALUE_LAYOUTS[value_type])
            continue
        where = f"{path}, key {name}"
        module, version = divmod(cursor.number(), 2**10)
        text = cursor.first_module_string()
        if module != _JSON_MODULE or version < _JSON_AS_TEXT_SINCE or text is None:
            raise InputError(
                f"{where}: was not written by RedisJSON 2 or later. Load the dump into a current "
                "Redis Stack and save it again."
            )
        yield RawRecord(where, key.kind, with_id(parse_json(text, where), key.id))


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: this Redis dump is damaged ({cause}). Copy or download it again.")
