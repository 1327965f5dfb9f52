"""Applies the key `substitutes`, which replaces a model that is no longer available.

A preset keeps its paper's models under their own names, so overrides that use those names keep
working, and `substitutes: null` gives exactly the config that an earlier run was begun with.
"""

import re
from collections.abc import Collection
from typing import Any

# With the methods' own sections, these refer to models and policies by name.
_NAMING_SECTIONS = ("policies", "pairings", "judge")
# A model is retired by one provider, or dropped by one engine, and may live on elsewhere.
_PROVIDER_KEYS = ("backend", "base_url")


def with_substitutes(data: dict[Any, Any], sections: Collection[str]) -> dict[Any, Any]:
    """One job's plain data with its `substitutes` applied and taken out. Raises `ValueError`."""
    data = dict(data)
    substitutes = data.pop("substitutes", None) or {}
    if not isinstance(substitutes, dict):
        raise ValueError("substitutes: Should map each substitute's name to its keys, or be null.")
    for name, keys in substitutes.items():
        if keys is None:
            continue
        if not (isinstance(keys, dict) and keys.get("replaces") and keys.get("model")):
            raise ValueError(
                f"substitutes.{name}: Should have model, and as replaces the model that it stands "
                "in for."
            )
        if isinstance(data.get("models"), dict):
            data |= _substituted(data, str(name), keys, {*_NAMING_SECTIONS, *sections} - {"export"})
    return data


def _substituted(
    data: dict[Any, Any], name: str, substitute: dict[Any, Any], sections: Collection[str]
) -> dict[Any, Any]:
    """The sections that change. None does if no entry under `models` is the replaced model."""
    models = data["models"]
    old = next((key for key, entry in models.items() if _is_replaced(entry, substitute)), None)
    if old is None:
        return {}
    entry, override = models[old], models.get(name) if name != old else None
    # The substitute's other keys, such as extra_body, are meant for its own model alone.
    if not (isinstance(override, dict) and "model" in override):
        defaults = {key: value for key, value in substitute.items() if key != "replaces"}
        entry = defaults | entry | {"model": substitute["model"]}
    changed = {key: _renamed(data[key], str(old), name) for key in sections if key in data}
    return changed | {"models": _with_key_renamed(models | {old: entry}, old, name)}


def _is_replaced(entry: Any, substitute: dict[Any, Any]) -> bool:
    return (
        isinstance(entry, dict)
        and entry.get("model") == substitute["replaces"]
        and all(entry.get(key) == substitute.get(key) for key in _PROVIDER_KEYS)
    )


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, str):
        # Also within the names that a grid makes, such as OLD+top_p-0.9 and plain+model-OLD.
        pattern = rf"(^|\+[\w.]+-){re.escape(old)}(?=\+|$)"
        return re.sub(pattern, lambda found: found[1] + new, value)
    if isinstance(value, list):
        return [_renamed(item, old, new) for item in value]
    if isinstance(value, dict):
        entries = _with_key_renamed(value, old, new)
        return {_renamed(key, old, new): _renamed(one, old, new) for key, one in entries.items()}
    return value


def _with_key_renamed(entries: dict[Any, Any], old: Any, new: str) -> dict[Any, Any]:
    """What an override has set under the new name is laid over the entry."""
    if old == new or old not in entries:
        return entries
    entry, override = entries[old], entries.get(new, {})
    if isinstance(entry, dict):
        is_partial = isinstance(override, dict) and "backend" not in override
        entry = entry | override if is_partial else override
    others = {key: one for key, one in entries.items() if key != new}
    return dict((new, entry) if key == old else (key, one) for key, one in others.items())
