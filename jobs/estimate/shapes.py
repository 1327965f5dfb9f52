"""Finds the units of a grid that make the same calls, so that one dry run counts them all."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import Enum
from typing import Any

from msgspec import Struct, UnsetType

from duologue.agents.policy import Policy
from duologue.core.model import Sampling
from duologue.core.tasks import Task
from duologue.core.units import Unit

# No prompt holds these fields, and the stand-in model of a dry run does not read them.
_UNREAD = {(Sampling, "temperature"), (Sampling, "top_p"), (Policy, "name")}
_HOLDS_NO_MODEL = (str, bytes, int, float, type(None), UnsetType, Enum, Task)


def shape_of(units: Sequence[Unit], models: Collection[str]) -> tuple[object, list[str]]:
    """A key that is equal for units which differ only in their models and in unread fields.

    Each such value is replaced by a number in order of appearance, so the key still says which of
    them are equal. Also gives the names of the models, in that order.
    """
    numbers: dict[str, dict[Any, int]] = defaultdict(dict)

    def number(field: str, value: Any) -> int:
        return numbers[field].setdefault(value, len(numbers[field]))

    def shape(value: Any, owner: type | None = None, field: str = "") -> object:
        if (owner, field) in _UNREAD:
            return number(field, value)
        if isinstance(value, str) and value in models:
            # In another field, it may be a model's name, or a word that only reads like one.
            return number("model", value), None if field == "model" else value
        if isinstance(value, _HOLDS_NO_MODEL):
            return value
        if isinstance(value, Struct):
            kind, names = type(value), value.__struct_fields__
            return kind, *(shape(getattr(value, name), kind, name) for name in names)
        if isinstance(value, tuple):
            return type(value), *map(shape, value)
        raise _UnknownValue

    try:
        return shape(tuple(units)), list(numbers["model"])
    except _UnknownValue:
        return (*units, *models), list(models)


class _UnknownValue(Exception):
    """A user's object may name any model, and its code may read any field."""
