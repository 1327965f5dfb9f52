"""Reads sheets that people have filled in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from duologue.data.ratings.cells import Row, read_rows
from duologue.data.ratings.sheets import ITEM, NOTE, RATER, VALID, score_column
from duologue.data.ratings.stored import RaterQuestion, Rating
from duologue.errors import InputError

MAX_PROBLEMS_SHOWN = 20

Key = Mapping[str, Sequence[RaterQuestion]]
Ratings = dict[tuple[RaterQuestion, str], Rating]


class Answer(NamedTuple):
    """A rating from a sheet, and the location of its cell for messages."""

    where: str
    rating: Rating


class _Problems:
    """Collects errors, so that a rater can fix them all at once."""

    def __init__(self) -> None:
        self._found: dict[str, None] = {}

    def add(self, problem: str) -> None:
        self._found[problem] = None

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(str(error))

    def refuse(self, advice: str = "") -> None:
        lines = list(self._found)[:MAX_PROBLEMS_SHOWN]
        if (more := len(self._found) - len(lines)) > 0:
            lines.append(f"And {more:,} more.")
        if lines:
            raise InputError("\n".join([*lines, f"Nothing was stored. {advice}".strip()]))


def read_sheets(paths: Sequence[Path], key: Key) -> list[Answer]:
    problems, answers = _Problems(), []
    for path in paths:
        with problems.gathering():
            answers += _read_sheet(path, key, problems)
    problems.refuse()
    first: dict[tuple[RaterQuestion, str], Answer] = {}
    for answer in answers:
        earlier = first.setdefault((answer.rating.asked, answer.rating.rater), answer)
        if _differ(earlier.rating, answer.rating):
            problems.add(
                f"{answer.where}: {answer.rating.rater} answered otherwise in {earlier.where}."
            )
    problems.refuse(f"Keep one answer, or give each person a name of their own under {RATER}.")
    return list(first.values())


def merge(stored: Ratings, answers: Sequence[Answer], *, replace: bool) -> Ratings:
    """Two people's files can have one name, so a changed answer is not taken on trust."""
    problems, merged = _Problems(), dict(stored)
    for where, rating in answers:
        earlier = stored.get((rating.asked, rating.rater), rating)
        if _differ(earlier, rating) and not replace:
            problems.add(f"{where}: the run has another answer by {rating.rater}.")
        merged[rating.asked, rating.rater] = rating
    problems.refuse(
        f"If these are corrections, add --replace. If they are someone else's, write that "
        f"person's name under {RATER}."
    )
    return merged


def _read_sheet(path: Path, key: Key, problems: _Problems) -> list[Answer]:
    rows = list(read_rows(path, ITEM))
    if rows and not any(row.text(ITEM).lower() in key for row in rows):
        raise InputError(
            f"{path}: has no item of this run. Name the run that the sheet was written from."
        )
    named = {_rater(row.text(RATER)) for row in rows} - {""}
    usual = next(iter(named), _rater(path.stem)) if len(named) <= 1 else ""
    answers = []
    for row in rows:
        if (item := row.text(ITEM).lower()) not in key:
            problems.add(
                f"{row.where}, column {ITEM}: '{item[:40]}' is on no sheet of this run. "
                "Restore the id, or remove the row."
            )
        rater = _rater(row.text(RATER)) or usual
        for asked in key.get(item, ()):
            with problems.gathering():
                answers += _answer(row, asked, rater, path.name)
    return answers


def _answer(row: Row, asked: RaterQuestion, rater: str, source: str) -> list[Answer]:
    column = VALID if asked.judge else score_column(asked)
    score = None if asked.judge else row.score(column, asked.low, asked.high)
    valid = row.mark(column) if asked.judge else None
    if score is None and valid is None:
        return []
    if not rater:
        raise InputError(
            f"{row.where}, column {RATER}: is empty, and the file has several raters. Name one."
        )
    rating = Rating(asked, rater, source, score, valid, row.text(NOTE))
    return [Answer(f"{row.where}, column {column}", rating)]


def _rater(name: str) -> str:
    return " ".join(normalize("NFC", name).lower().split())


def _differ(one: Rating, other: Rating) -> bool:
    return (one.score, one.valid) != (other.score, other.valid)
