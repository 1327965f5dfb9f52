"""Reads records from JSON: one record, JSON Lines, a list, or a mapping from key to record."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from duologue.data.containers.json_stream import JsonStream
from duologue.data.containers.kinds import (
    MAX_RECORD_BYTES,
    RawRecord,
    kind_by_fields,
    parse_redis_key,
    with_id,
)
from duologue.errors import InputError
from duologue.files import opened_text, parse_json


def read_json_file(path: Path) -> Iterator[RawRecord]:
    with opened_text(path) as file:
        stream = JsonStream(file, str(path))
        while start := stream.peek():
            if start == "[":
                for _ in stream.items():
                    yield from _records_in_value(stream)
            else:
                yield from _records_in_value(stream)


def is_keyed_dump(path: Path, other_keys: Collection[str]) -> bool:
    """Whether the file maps keys to records, and has none of the keys of another layout."""
    holds_records = False
    with opened_text(path) as file:
        stream = JsonStream(file, str(path))
        for key, value in stream.members() if stream.peek() == "{" else ():
            if key.strip().lower() in other_keys:
                return False
            if parse_redis_key(key):
                return True
            holds_records = holds_records or bool(_keyed_record(key, value, stream.where))
    return holds_records


def _records_in_value(stream: JsonStream) -> Iterator[RawRecord]:
    """An object is one record, unless its values turn out to be records."""
    where, start = stream.where, stream.num_chars_read
    if stream.peek() != "{":
        data = stream.value()
        data = parse_json(data, where) if _is_encoded_twice(data) else data
        yield RawRecord(where, kind_by_fields(data), data)
        return
    fields: dict[str, Any] = {}
    holds_records = has_redis_keys = False
    for key, value in stream.members():
        has_redis_keys = has_redis_keys or bool(parse_redis_key(key))
        if found := _keyed_record(key, value, stream.where):
            holds_records = True
            yield found
        elif not has_redis_keys and stream.num_chars_read - start <= MAX_RECORD_BYTES:
            if key in fields:
                raise InputError(f"{stream.where}: the key '{key}' appears twice. Keep one.")
            fields[key] = value
    kind = kind_by_fields(fields)
    if not has_redis_keys and (kind or not holds_records):
        if stream.num_chars_read - start > MAX_RECORD_BYTES:
            raise stream.too_large()
        yield RawRecord(where, kind, fields)


def _keyed_record(key: str, value: Any, line: str) -> RawRecord | None:
    redis_key = parse_redis_key(key)
    if redis_key and not redis_key.kind:
        return None
    where = f"{line}, key {key}"
    # Question for the path `$`, Redis answers with a list of one.
    value = value[0] if redis_key and isinstance(value, list) and len(value) == 1 else value
    if _is_encoded_twice(value) and (redis_key or '"pk"' in value):
        try:
            value = parse_json(value, where)
        except InputError:
            if redis_key:
                raise
    kind = redis_key.kind if redis_key else kind_by_fields(value)
    return (
        RawRecord(where, kind, with_id(value, redis_key.id if redis_key else key)) if kind else None
    )


def _is_encoded_twice(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("{")
