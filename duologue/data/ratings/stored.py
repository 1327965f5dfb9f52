"""Stores human ratings in a run folder. They are in no unit, so no job reads or changes them."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from duologue.store.folder import Folder
from duologue.store.parts import write_part
from duologue.store.reading import read_part

FILE = "people/ratings.parquet"
# The `source` of the public ratings. That of a sheet is its file's name.
PUBLIC = "SOTOPIA-π"

_TEXT, _INT = pa.string(), pa.int64()
_ASKED = {
    "episode_id": _TEXT,
    "seat": _INT,
    #: Such as `goal`.
    "dimension": _TEXT,
    #: The lowest possible score.
    "low": _INT,
    #: The highest possible score.
    "high": _INT,
    #: For `valid`, the judge whose reasoning was rated.
    "judge": _TEXT,
}
_RATINGS = pa.schema(
    _ASKED
    | {
        #: The rater's name.
        "rater": _TEXT,
        #: Their score.
        "score": _INT,
        #: Whether they found the judge's reasoning valid.
        "valid": pa.bool_(),
        #: The sheet's file name, or `SOTOPIA-π`.
        "source": _TEXT,
        #: Their comment.
        "note": _TEXT,
    }
)
_KEYS = pa.schema({"item": _TEXT} | _ASKED)


class RaterQuestion(NamedTuple):
    """What a rater is asked: a score from `low` to `high`, or if `judge`'s reasoning is valid."""

    episode_id: str
    seat: int
    dimension: str
    low: int
    high: int
    judge: str | None = None


class Rating(NamedTuple):
    """One rater's answer to one question."""

    asked: RaterQuestion
    rater: str
    source: str
    score: int | None = None
    valid: bool | None = None
    note: str = ""


def read_ratings(folder: Folder) -> pl.DataFrame:
    pieces = read_part(folder, FILE) if folder.exists(FILE) else ()
    return pl.DataFrame(pa.concat_tables([_RATINGS.empty_table(), *pieces]))


def stored_ratings(folder: Folder) -> dict[tuple[RaterQuestion, str], Rating]:
    """By what was asked, and of whom."""
    frame = read_ratings(folder)
    answers = frame.select(Rating._fields[1:]).iter_rows()
    ratings = (
        Rating(RaterQuestion(*asked), *answer)
        for asked, answer in zip(
            frame.select(RaterQuestion._fields).iter_rows(), answers, strict=True
        )
    )
    return {(one.asked, one.rater): one for one in ratings}


def write_ratings(folder: Folder, ratings: Iterable[Rating]) -> None:
    """Replaces them all. The caller holds the folder's lock."""
    rows = [one.asked._asdict() | one._asdict() for one in ratings]
    write_part(folder, FILE, _RATINGS, [pa.Table.from_pylist(rows, _RATINGS)])


def write_key(folder: Folder, name: str, key: dict[str, list[RaterQuestion]]) -> None:
    """What each item of a sheet asks, which the sheet itself must not tell."""
    rows = [{"item": item} | one._asdict() for item, asked in key.items() for one in asked]
    write_part(folder, f"sheets/{name}.parquet", _KEYS, [pa.Table.from_pylist(rows, _KEYS)])


def read_keys(folder: Folder) -> dict[str, list[RaterQuestion]]:
    """Of all the sheets that were written. An item asks the same in each that has it."""
    found: dict[str, dict[RaterQuestion, None]] = {}
    for name in folder.names("sheets"):
        for piece in read_part(folder, f"sheets/{name}") if name.endswith(".parquet") else ():
            for row in piece.to_pylist():
                item = row.pop("item")
                found.setdefault(item, {})[RaterQuestion(**row)] = None
    return {item: list(asked) for item, asked in found.items()}
