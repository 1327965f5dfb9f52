"""Does work once that many cells of a grid would each repeat while they are planned together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
_MEMO: ContextVar[dict[object, Any] | None] = ContextVar("memo", default=None)


@contextmanager
def memoizing() -> Iterator[None]:
    """Results are kept only within it, so that a file which is edited later is read again."""
    token = _MEMO.set({} if _MEMO.get() is None else _MEMO.get())
    try:
        yield
    finally:
        _MEMO.reset(token)


def memoized(key: tuple[object, ...], compute: Callable[[], T]) -> T:
    """`key` names the work and holds all that it depends on. The caller must not edit the value."""
    if (memo := _MEMO.get()) is None:
        return compute()
    try:
        found = memo.setdefault(key, [])
    except TypeError:  # A user's unit may hold a list.
        return compute()
    if not found:
        found.append(compute())
    return found[0]
