"""Applies `key=value` overrides to a config's plain data."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from duologue.errors import InputError
from duologue.files import MAX_DEPTH, parse_yaml


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return fspath(value) if isinstance(value, PathLike) else value


def set_key(node: Any, path: str, value: Any) -> None:
    """Set a dotted path. Not `OmegaConf.update`, which would split a name such as gpt-4.1."""
    if isinstance(node, list):
        step, _, rest = path.partition(".")
        if not step.isdecimal() or int(step) >= len(node):
            raise ValueError(f"'{step}' is not the number of an item, from 0 to {len(node) - 1}")
        key: Any = int(step)
    else:
        existing = [key for key in node if f"{path}.".startswith(f"{key}.")]
        key = max(existing, key=lambda key: len(str(key)), default=path.partition(".")[0])
        rest = path[len(str(key)) + 1 :]
        if rest and node.get(key) is None:
            node[key] = {}
    if not rest:
        node[key] = value
    elif isinstance(node[key], dict | list):
        set_key(node[key], rest, value)
    else:
        raise ValueError(f"'{key}' is a single value, with no keys under it")


def overridden(data: dict[str, Any], overrides: Sequence[str], origin: str) -> dict[Any, Any]:
    data = plain(data)  # A copy, in which YAML aliases no longer share one value.
    for index, override in enumerate(overrides, start=1):
        key, equals, text = override.partition("=")
        if not (key and equals) or key.count(".") > MAX_DEPTH:
            raise InputError(f"Override {index} should be key=value, such as tasks.limit=10.")
        if key == "extends":
            raise InputError("extends works only inside a file. Run that config itself instead.")
        value = parse_yaml(text, f"The override of {key}", config_key=key)
        try:
            set_key(data, key, value)
        except ValueError as error:
            raise InputError(f"{origin}: the override of {key} does not fit: {error}.") from None
    return data
