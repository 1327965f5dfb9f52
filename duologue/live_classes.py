"""Classes and reward functions that a config holds as objects, as in a notebook."""

import dis
import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from duologue.errors import InputError
from duologue.files import read_text
from duologue.hashing import digest

# Each by the text that stands for it in a config: `module:Class@hash`.
_CLASSES: dict[str, type] = {}
# Each list, set or dict of a class's that was empty when it was first seen, by its id.
_LOGS: dict[int, object] = {}
_IMMUTABLE = (str, bytes, int, float, bool, type(None))


def with_names_for_classes(value: Any, key: str = "") -> Any:
    """A config's plain data, with a text in place of each class. `key` is its dotted place."""
    if isinstance(value, Mapping):
        return {
            name: with_names_for_classes(item, f"{key}.{name}".lstrip("."))
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [with_names_for_classes(item, key) for item in value]
    if isinstance(value, type):
        is_a_judge = key.rpartition(".")[2] in ("judge", "evaluator")
        return {"kind": _name_of(value)} if is_a_judge else _name_of(value)
    if isinstance(value, FunctionType) and key.endswith((".reward", ".reward.function")):
        return _name_of(value)
    if callable(value) or any(hasattr(value, method) for method in ("act", "choose", "score")):
        raise InputError(f"{key}: Should be a class, not an instance or a function.")
    return value


def _name_of(cls: Any) -> str:
    # Two classes that one function made can differ in objects that no hash covers.
    source = source_of(cls)
    path = f"{cls.__module__}:{cls.__name__.strip('<>')}"
    names = (f"{path}@{digest(source, n)[:8]}" for n in count())
    return next(name for name in names if _CLASSES.setdefault(name, cls) is cls)


def class_named(name: str) -> type | None:
    return _CLASSES.get(name)


def source_of(cls: type) -> str:
    """The text of its module's file, just as if the config had named it as `module:Class`.

    For a class of a script, a notebook or a function, it is the text of the class's methods, and
    of the functions and constants that they use. So an edit elsewhere changes nothing.
    """
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    if cls.__module__ != "__main__" and cls.__qualname__ == cls.__name__ and file.endswith(".py"):
        return read_text(Path(file))
    return "\n".join(_texts(cls, cls.__module__, set()))


def _texts(value: Any, module: str, seen: set[int]) -> Iterator[str]:
    if isinstance(value, _IMMUTABLE):
        yield repr(value)
    elif isinstance(value, tuple | frozenset):
        items = sorted(value, key=repr) if isinstance(value, frozenset) else value
        yield f"({len(items)} items)"
        yield from (text for item in items for text in _texts(item, module, seen))
    elif id(value) not in seen:
        seen.add(id(value))
        for part in _parts_of(value, module):
            yield from _texts(part, module, seen)


def _parts_of(value: Any, module: str) -> tuple[Any, ...]:
    if isinstance(value, list | set | dict):
        return (_contents(value),)
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, *(f".{name}(" for name in value.co_names)
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, cached_property):
        return (value.func,)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, FunctionType) and value.__globals__.get("__name__") == module:
        # A variable that the function assigns to, such as a counter, is its state.
        state = set(_globals_in(value.__code__, "STORE_GLOBAL"))
        names = _globals_in(value.__code__, "LOAD_GLOBAL")
        used = [value.__globals__.get(name) for name in names if name not in state]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                used.append(cell.cell_contents)
        return _text_of(value), value.__defaults__, value.__kwdefaults__, *used
    if isinstance(value, type) and value.__module__ == module:
        members = vars(value).items()
        own = [(name, one) for name, one in members if name[:2] != "__" or inspect.isroutine(one)]
        return *value.__bases__, *own
    if callable(value) or isinstance(value, classmethod):
        return (getattr(value, "__wrapped__", None),)
    return ()


def _contents(container: list[Any] | set[Any] | dict[Any, Any]) -> object:
    """A class may fill an empty container as it runs, as it would a log, and that is no edit."""
    if not container or id(container) in _LOGS:
        _LOGS[id(container)] = container
        return ()
    items = container.items() if isinstance(container, dict) else container
    return frozenset(items) if isinstance(items, set) else tuple(items)


def _text_of(function: FunctionType) -> str | CodeType:
    try:
        return inspect.getsource(function.__code__)
    except OSError:  # It was typed at a prompt that keeps no source.
        return function.__code__


def _globals_in(code: CodeType, operation: str) -> Iterator[str]:
    yield from (one.argval for one in dis.get_instructions(code) if one.opname == operation)
    for inner in code.co_consts:
        yield from _globals_in(inner, operation) if isinstance(inner, CodeType) else ()


class ByValue:
    """Holds a user's object as it is, and pickles it with its code if it leaves this process."""

    def __init__(self, value: Any, module: str, key: str = "", pickled: bytes = b"") -> None:
        self._value, self._module, self._key, self._pickled = value, module, key, pickled

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, ByValue) and "" != self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"ByValue({self._value!r})"

    def get(self) -> Any:
        if self._value is None:
            self._value = _CLASSES.get(self._key) or pickle.loads(self._pickled)
            if self._key:
                _CLASSES[self._key] = self._value
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        self._pickled = self._pickled or _dumps(self._value, self._module)
        return ByValue, (None, self._module, self._key, self._pickled)


def _dumps(value: Any, name: str) -> bytes:
    import cloudpickle

    with ExitStack() as stack:
        # A node may not have the module that the class came from.
        is_registered = name in cloudpickle.list_registry_pickle_by_value()
        if not is_registered and (module := sys.modules.get(name)):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(value)
        except Exception as error:  # Pickling runs the user's own code.
            raise InputError(
                f"{value!r} cannot be sent to Ray's workers ({error}). Create that object within "
                "the class, or use engine: inline."
            ) from None
