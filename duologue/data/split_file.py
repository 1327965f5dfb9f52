"""Reads a custom split: scenarios with their tested seats, as `duologue hard` writes them."""

from collections import defaultdict
from typing import Annotated

from pydantic import Field

from duologue.core.tasks import MAX_SEATS
from duologue.errors import InputError
from duologue.files import read_document, user_path
from duologue.validation import Checked, Count, Integer, Number, Text, validate


class Entry(Checked):
    """A scenario and its tested seat. The figures say why it was chosen, and change nothing."""

    scenario: Text
    seat: Annotated[Integer, Field(ge=0, lt=MAX_SEATS)]
    difficulty: Number | None = None
    mean: Number | None = None
    scored: Count | None = None


class SplitFile(Checked):
    """The schema of a split file."""

    description: str | None = None
    entries: Annotated[tuple[Entry, ...], Field(min_length=1)]


def read_split(location: str) -> dict[str, list[int]]:
    """The tested seats of each scenario."""
    path, seats = user_path(location), defaultdict(set)
    try:
        split = validate(SplitFile, read_document(path), str(path))
    except InputError as error:
        raise InputError(f"tasks.split: {error}") from None
    for entry in split.entries:
        seats[entry.scenario].add(entry.seat)
    return {scenario: sorted(own) for scenario, own in seats.items()}
