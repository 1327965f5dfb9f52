"""`scoring: expected`: the judge picks a letter for each score, and writes no reasoning.

The score is the mean of the letters' values, weighted by their probabilities.
"""

from collections.abc import Mapping
from functools import lru_cache
from string import ascii_uppercase

from msgspec import Struct

from duologue.core.forms import OneOf, schema_of
from duologue.core.logprobs import TOP_LOGPROBS
from duologue.core.model import COMPACT, Schema
from duologue.judging.dimensions import ABBREVIATIONS, Dimension

# For a fractional dimension, or one with more whole scores than there are top log-probabilities.
NUM_STEPS = 10


class LetterScale(Struct, frozen=True):
    """A dimension's key in the reply, and the score that each letter stands for."""

    key: str
    letters: dict[str, float]

    def expectation(self, probabilities: Mapping[str, float]) -> float:
        total = sum(self.letters[letter] * one for letter, one in probabilities.items())
        scores = self.letters.values()
        return float(min(max(total / sum(probabilities.values()), min(scores)), max(scores)))


@lru_cache
def letter_scales(dimensions: tuple[Dimension, ...]) -> dict[str, LetterScale]:
    """By the dimension's name. Keys are most of a reply's tokens, so built-in ones are short."""
    names, scales = {one.name for one in dimensions}, {}
    for one in dimensions:
        key, span = ABBREVIATIONS.get(one.name, "").lower(), one.high - one.low
        steps = NUM_STEPS if one.fractional or span >= TOP_LOGPROBS else int(span)
        scores = (one.low + span * step / steps for step in range(steps + 1))
        letters = dict(zip(ascii_uppercase, scores, strict=False))
        scales[one.name] = LetterScale(key if key and key not in names else one.name, letters)
    return scales


@lru_cache
def letters_schema(seat_keys: tuple[str, ...], dimensions: tuple[Dimension, ...]) -> Schema:
    """The letters of a lone seat have no key above them."""
    seat = {one.key: OneOf(tuple(one.letters)) for one in letter_scales(dimensions).values()}
    form = seat if len(seat_keys) == 1 else dict.fromkeys(seat_keys, seat)
    return Schema.of("letters", schema_of(form) | {"description": COMPACT})
