"""Brings a reply's JSON value into line with its schema, where it can be read in only one way.

A server that enforces the schema needs none of this. What is still wrong afterwards is left for
the question's own parser to reject.
"""

import json
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from duologue.core.model import Schema

_WHOLE_NUMBER = re.compile(r"\s*([-+]?[0-9]{1,18})(\.0*)?\s*")

# Every name in `calls.removed`. The first four are made by `core.replies`.
REPAIRS = {
    "think": "Marked reasoning was removed.",
    "reasoning_field": "The answer was taken from the server's field for reasoning.",
    "fence": "A code fence was removed.",
    "prose": "Text around the one JSON object was removed.",
    "spelling": 'A key or option had another letter case or spacing, such as `"Speak"`.',
    "quotes": 'A whole number was written as text, such as `"7"`.',
    "excess": "A text was cut at `max_chars`.",
}

Repairs = dict[str, None]


def repaired(value: Any, schema: Schema, *, cuts: bool) -> tuple[Any, Repairs]:
    """The value, and the names of the repairs that it needed.

    With `cuts`, a text over its limit is cut there, as constrained decoding would have ended it.
    """
    repairs: Repairs = {}
    return _repaired(value, _rules_of(schema), repairs, cuts), repairs


@lru_cache
def _rules_of(schema: Schema) -> dict[str, Any]:
    return json.loads(schema.text) if schema.text else {"maxLength": schema.max_chars}


def _repaired(value: Any, rules: dict[str, Any] | bool, repairs: Repairs, cuts: bool) -> Any:
    if isinstance(rules, bool):  # In a user's schema, `true` allows any value.
        return value
    if "anyOf" in rules and isinstance(value, dict) and (named := _alternative_for(value, rules)):
        rules = named
    if isinstance(value, str):
        if "enum" in rules:
            return _as_spelt_in(rules["enum"], value, repairs)
        if rules.get("type") == "integer" and (number := _WHOLE_NUMBER.fullmatch(value)):
            repairs["quotes"] = None
            return int(number[1])
        if cuts and (limit := rules.get("maxLength")) and len(value) > limit:
            repairs["excess"] = None
            return value.strip()[:limit]
    elif isinstance(value, dict) and (properties := rules.get("properties")):
        if not properties.keys() <= value.keys():
            respelt = {_as_spelt_in(properties, key, repairs): one for key, one in value.items()}
            value = respelt if len(respelt) == len(value) else value
        return {
            key: _repaired(one, properties[key], repairs, cuts) if key in properties else one
            for key, one in value.items()
        }
    elif isinstance(value, list) and "items" in rules:
        return [_repaired(one, rules["items"], repairs, cuts) for one in value]
    return value


def _alternative_for(move: dict[str, Any], rules: dict[str, Any]) -> dict[str, Any] | None:
    """Of a game's types of action, the rules of the one that this move names."""
    for one in rules["anyOf"]:
        match one:
            case {"properties": {"action_type": {"enum": [name]}}}:
                if _folded(str(name)) == _folded(str(move.get("action_type"))):
                    return one
    return None


def _as_spelt_in(options: Collection[str], word: str, repairs: Repairs) -> str:
    """The one option that differs from `word` only in letter case and in what joins its parts."""
    if word in options:
        return word
    alike = [option for option in options if _folded(str(option)) == _folded(word)]
    if len(alike) != 1:
        return word
    repairs["spelling"] = None
    return alike[0]


def _folded(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).casefold()
