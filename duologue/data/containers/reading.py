"""Reads the records in a file or a folder, choosing the reader by its format."""

from collections.abc import Collection, Iterator
from pathlib import Path

from duologue.data.containers.csv_file import read_csv_file
from duologue.data.containers.json_file import read_json_file
from duologue.data.containers.kinds import CLASS_KINDS, Kind, RawRecord, with_id
from duologue.errors import InputError
from duologue.files import check_values, is_stray, opened, opened_text, suffix_of

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".rdb")


def read_records(path: Path, kinds: Collection[Kind]) -> Iterator[RawRecord]:
    """Those of these kinds, and rows of no known kind, which may be damaged records."""
    for found in _in_folder(path, kinds) if path.is_dir() else _in_file(path, kinds):
        if found.kind is None or found.kind in kinds:
            check_values(found.data, found.where)
            yield found


def is_local_store(path: Path) -> bool:
    return any((path / name).is_dir() for name in CLASS_KINDS)


def is_redis_dump(path: Path) -> bool:
    if not path.is_file():
        return False
    with opened(path) as file:
        return path.suffix.lower() == ".rdb" or file.read(6) == b"REDIS0"


def _in_folder(folder: Path, kinds: Collection[Kind]) -> Iterator[RawRecord]:
    if not is_local_store(folder):
        for path in _files(folder, SUFFIXES):
            yield from _in_file(path, kinds)
        return
    for name, kind in CLASS_KINDS.items():
        if kind in kinds and (folder / name).is_dir():
            for path in _files(folder / name, (".json",)):
                for found in read_json_file(path):
                    yield RawRecord(str(path), kind, with_id(found.data, path.stem))


def list_folder(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not is_stray(path.name))
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}).") from None


def _files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return [path for path in list_folder(folder) if suffix_of(path) in suffixes and path.is_file()]


def _in_file(path: Path, kinds: Collection[Kind]) -> Iterator[RawRecord]:
    if not path.is_file():
        raise InputError(f"{path}: not a regular file. Save its contents to one.")
    if is_redis_dump(path):
        # Only a dump needs the two compiled libraries that this loads.
        from duologue.data.containers.rdb_file import read_rdb_file

        return read_rdb_file(path, kinds)
    return read_csv_file(path) if _is_a_table(path) else read_json_file(path)


def _is_a_table(path: Path) -> bool:
    """A spreadsheet that is saved as text gets the suffix .txt."""
    if suffix_of(path) != ".txt":
        return suffix_of(path) in (".csv", ".tsv")
    with opened_text(path) as file:
        return not file.read(1024).lstrip().startswith(("[", "{", '"{'))
