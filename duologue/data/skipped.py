"""Counts the records that were skipped in a source, to report each cause once."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from duologue.errors import InputError


class SkippedRecords:
    """The number of skipped records for each cause, with one example of each."""

    def __init__(self, *, is_strict: bool = False) -> None:
        self._is_strict = is_strict
        self._counts = Counter[str]()
        self._examples: dict[str, str] = {}

    def add(self, what: str, example: str) -> None:
        self._counts[what] += 1
        self._examples.setdefault(what, example.partition("\n")[0])

    @contextmanager
    def catching(self, what: str) -> Iterator[None]:
        """Unless strict, a bad record is counted and the work goes on."""
        try:
            yield
        except InputError as error:
            if self._is_strict:
                raise
            self.add(what, str(error))

    def notes(self) -> list[str]:
        return [
            f"Left out {what}: {count:,}. The first is {self._examples[what]}"
            for what, count in self._counts.items()
        ]
