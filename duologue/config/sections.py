"""Walks through the nested sections of a config."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel

Section = TypeVar("Section", bound=BaseModel)
# Most values are of these types, and a grid walks through hundreds of configs.
_SCALARS = frozenset({str, int, float, bool, type(None)})


def sections_in(value: Any, key: str = "") -> Iterator[tuple[str, BaseModel]]:
    """Each section at or below `value`, with its dotted key. A lone list item gets no number."""
    if isinstance(value, BaseModel):
        yield key, value
        value = vars(value)
    if isinstance(value, tuple | list):
        for number, item in enumerate(value):
            yield from sections_in(item, f"{key}.{number}" if len(value) > 1 else key)
    elif isinstance(value, dict):
        for name, item in value.items():
            if type(item) not in _SCALARS:
                yield from sections_in(item, f"{key}.{name}".lstrip("."))


def with_replaced(value: Any, kind: type[Section], change: Callable[[Section], Any]) -> Any:
    """A copy of `value`, in which each section of this kind is what `change` gives for it."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, BaseModel):
        nested = (pair for pair in vars(value).items() if type(pair[1]) not in _SCALARS)
        fields = ((key, with_replaced(one, kind, change)) for key, one in nested)
        return value.model_copy(update={k: v for k, v in fields if v != getattr(value, k)})
    if isinstance(value, dict):
        return {key: with_replaced(one, kind, change) for key, one in value.items()}
    if isinstance(value, tuple):
        return tuple(with_replaced(one, kind, change) for one in value)
    return value
