"""Reads a custom split: scenarios with their tested seats, as `duologue hard` writes them."""

from collections import defaultdict
from typing import Annotated

from pydantic import Field

from duologue.core.tasks import MAX_SEATS
from duologue.errors import InputError
from duologue.files import read_document, user_path
from duologue.validation import Checked, Count, Integer, Number, Text, validate


class Entry(Checked):
    """A scenario and its tested seat. `duologue hard` adds the figures, which change nothing."""

    scenario: Text
    """The id of a scenario in `tasks.source`."""
    seat: Annotated[Integer, Field(ge=0, lt=MAX_SEATS)]
    """The tested seat."""
    difficulty: Number | None = None
    """How hard the entry was found to be."""
    mean: Number | None = None
    """Its mean score."""
    scored: Count | None = None
    """The number of scores behind the mean."""


class SplitFile(Checked):
    """A YAML or JSON file for `tasks.split`. Every task of a listed scenario is played, and a
    pairing means `[tested, partner]`.
    """

    description: str | None = None
    """A note for readers."""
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
