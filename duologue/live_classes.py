"""Classes that a config holds as objects, such as those defined in a notebook."""

import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from duologue.errors import InputError
from duologue.files import read_text
from duologue.hashing import digest

# Each by the text that stands for it in a config: `module:Class@hash`.
_CLASSES: dict[str, type] = {}
_IMMUTABLE = (str, bytes, int, float, bool, type(None))


def with_names_for_classes(value: Any) -> Any:
    """A config's plain data, with a text in place of each class."""
    if isinstance(value, Mapping):
        return {key: with_names_for_classes(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_names_for_classes(item) for item in value]
    if not isinstance(value, type):
        return value
    name = f"{value.__module__}:{value.__name__}@{digest(source_of(value))[:8]}"
    _CLASSES[name] = value
    return name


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
    value = getattr(value, "__func__", None) or getattr(value, "fget", None) or value
    if isinstance(value, _IMMUTABLE):
        yield repr(value)
    elif isinstance(value, tuple):
        yield from (text for item in value for text in _texts(item, module, seen))
    elif getattr(value, "__module__", None) == module and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, FunctionType):
            yield _text_of(value)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            used = [value.__globals__.get(name) for name in _names_in(value.__code__)]
            yield from _texts((value.__defaults__, *closure, *used), module, seen)
        elif isinstance(value, type):
            own = (one for name, one in vars(value).items() if name not in _NOT_BEHAVIOUR)
            yield from _texts((*value.__bases__, *own), module, seen)


_NOT_BEHAVIOUR = {"__doc__", "__firstlineno__", "__static_attributes__", "__slotnames__"}


def _text_of(function: FunctionType) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # It was typed at a prompt that keeps no source.
        codes = list(_codes_in(function.__code__))
        constants = [one for code in codes for one in code.co_consts if isinstance(one, _IMMUTABLE)]
        calls = " ".join(f".{name}(" for name in _names_in(function.__code__))
        return f"{[code.co_code.hex() for code in codes]} {constants} {calls}"


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes_in(inner) if isinstance(inner, CodeType) else ()


def _names_in(code: CodeType) -> list[str]:
    return [name for one in _codes_in(code) for name in one.co_names]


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
        if module := sys.modules.get(name):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(value)
        except Exception as error:  # Pickling runs the user's own code.
            raise InputError(
                f"{value!r} cannot be sent to Ray's workers ({error}). Create that object within "
                "the class, or use engine: inline."
            ) from None
