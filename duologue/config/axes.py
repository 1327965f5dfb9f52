"""Parses the key `grid`: the settings that a sweep varies, and the values of each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import product
from math import prod
from typing import Any, NamedTuple

from duologue.config.overrides import plain, set_key
from duologue.errors import InputError
from duologue.files import MAX_DEPTH
from duologue.hashing import digest

MAX_CELLS = 256
MAX_LABEL_CHARS = 32
_FIXED = ("out", "job", "grid", "extends", "max_failed")


class Axis(NamedTuple):
    """One setting that a grid varies, with its values."""

    key: str
    # Each value by its part of a name, such as `+eta-10`.
    values: dict[str, Any]

    @property
    def policy_key(self) -> tuple[str | None, str] | None:
        """If it is a policy's setting: its stage, and the key from the policy's name on."""
        found = re.fullmatch(r"(?:stages\.([^.]+)\.)?policies\.(.+\..+)", self.key)
        return (found[1], found[2]) if found else None

    def widened(self) -> "Axis":
        """With at least two values, so that what it changes can be seen."""
        first, *others = self.values.values()
        unlike = first | {"?": 0} if isinstance(first, dict) else [first]
        return self if others else Axis(self.key, self.values | {"?": unlike})


def read_axes(grid: Any, origin: str) -> list[Axis]:
    listed = flat_grid(grid, (), origin)
    axes = []
    for key, values in listed.items():
        path = re.sub(r"^stages\.[^.]+\.", "", key)
        if path.partition(".")[0] in (*_FIXED, "stages") or key.count(".") > MAX_DEPTH:
            raise InputError(f"{origin}: grid.{key}: Cannot be varied. Name a job's setting.")
        if any(other.startswith(f"{key}.") for other in listed):
            raise InputError(f"{origin}: grid.{key}: A key inside it is varied too. Keep one.")
        labels, name = Counter(map(_label, values)), _short_name(key, listed)
        named = {
            f"+{name}-{_label(one)}" + (f"-{_hash(one)}" if labels[_label(one)] > 1 else ""): one
            for one in values
        }
        if len(named) < len(values):
            raise InputError(f"{origin}: grid.{key}: A value appears twice. List it once.")
        axes.append(Axis(key, named))
    return axes


def cells_of(axes: Sequence[Axis], origin: str) -> list[tuple[str, ...]]:
    """Every choice of one value's name from each axis."""
    if (count := prod(len(axis.values) for axis in axes)) > MAX_CELLS:
        raise InputError(
            f"{origin}: grid: Has {count:,} cells, and may have {MAX_CELLS}. Split it."
        )
    return list(product(*(axis.values for axis in axes)))


def set_value(data: dict[str, Any], key: str, axis: Axis, name: str, origin: str) -> None:
    try:
        set_key(data, key, plain(axis.values[name]))
    except ValueError as error:
        raise InputError(f"{origin}: grid.{axis.key}: Does not fit: {error}.") from None


def flat_grid(grid: Any, prefix: tuple[str, ...], origin: str) -> dict[str, list[Any]]:
    return dict(_flattened(grid or {}, prefix, origin))


def refuse_overrides(axes: Sequence[Axis], overrides: Sequence[str], origin: str) -> None:
    for key, axis in product((one.partition("=")[0] for one in overrides), axes):
        if fnmatchcase(f"{key}.", f"{axis.key}.*"):
            raise InputError(
                f"{origin}: grid.{axis.key}: Would undo the override of {key}. Set the grid's "
                f"values instead, as in 'grid.{axis.key}=[...]'."
            )


def _flattened(node: Any, path: tuple[str, ...], origin: str) -> Iterator[tuple[str, list[Any]]]:
    """Keys may be dotted or nested, as an override leaves them."""
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _flattened(child, (*path, str(key)), origin) if child is not None else ()
    elif isinstance(node, list) and node and path:
        yield ".".join(path), node
    else:
        raise InputError(
            f"{origin}: {'.'.join(('grid', *path))}: Should give each key a list of values, as in "
            "grid: {max_turns: [10, 20]}."
        )


def _short_name(key: str, keys: Iterable[str]) -> str:
    """As few of the key's last words as tell it from the others that may stand in one name."""
    words, policy = key.replace("*", "all").split("."), _policy_of(key)
    meeting = {policy, "*"} if policy else {None}
    rivals = [one for one in keys if one != key and (policy == "*" or _policy_of(one) in meeting)]
    for count in range(1, len(words)):
        if not any(f".{other}".endswith("." + ".".join(words[-count:])) for other in rivals):
            return _slug(".".join(words[-count:]))
    return _slug(".".join(words))


def _policy_of(key: str) -> str | None:
    found = Axis(key, {}).policy_key
    return found[1].partition(".")[0] if found else None


def _label(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "none" if value is None else str(value).lower()
    # Without a class's hash, so that an edited class meets its earlier results.
    text = _slug(re.sub(r"(:\w+)@\w+$", r"\1", str(value)).rstrip("/").rpartition("/")[2])
    is_short = not isinstance(value, dict | list) and 0 < len(text) <= MAX_LABEL_CHARS
    return text if is_short else _hash(value)


def _hash(value: Any) -> str:
    return digest(repr(value))[:6]


def _slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)
