"""What a game shows one seat in one turn: its private status, and the actions open to it."""

import json
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from duologue.core.replies import expect_number, expect_object, expect_speech, expect_whole
from duologue.errors import BadReply

JsonSchema = dict[str, Any]


class LegalAction(Struct, frozen=True, omit_defaults=True):
    """One type of action. `argument` is the JSON schema of its argument, if it has one.

    `to` has the other seats that see it, or is `None` if all do. With `can_be_private`, the
    player may name them.
    """

    action_type: str
    help: str
    argument: JsonSchema | None = None
    to: tuple[int, ...] | None = None
    can_be_private: bool = False

    @property
    def takes_free_text(self) -> bool:
        return self.argument == {"type": "string"}

    def stored(self, value: Any) -> str:
        """The argument as a move holds it, if it is valid. Raises `BadReply`."""
        if not self.argument:
            return ""
        if isinstance(value, str) and self.argument["type"] != "string":
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        value = _checked(self.argument, value, "argument")
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def value(self, stored: str) -> Any:
        if not self.argument:
            return None
        return stored if self.argument["type"] == "string" else json.loads(stored)

    @property
    def usage(self) -> str:
        """A sentence on its argument. Small models copy a placeholder for text, so it has none."""
        if not self.argument:
            return ""
        form = "your own words" if self.takes_free_text else placeholder(self.argument)
        return f" The argument is {form}." + ' It also takes "to".' * self.can_be_private


class Observation(Struct, frozen=True):
    """It is plain data, so a run folder stores it and needs none of the game's code to be read."""

    status: str
    actions: tuple[LegalAction, ...]

    def find(self, action_type: Any) -> LegalAction:
        for one in self.actions:
            if one.action_type == action_type:
                return one
        allowed = ", ".join(f'"{one.action_type}"' for one in self.actions)
        raise BadReply("illegal_move", f"In this turn, action_type must be one of {allowed}.")

    def reply_schema(self, max_chars: int, others: Sequence[str]) -> JsonSchema:
        """Ties each argument to its type. OpenAI allows `anyOf` only below the top level."""

        def schema(one: LegalAction) -> JsonSchema:
            fields = {"action_type": {"type": "string", "enum": [one.action_type]}}
            fields |= {"argument": _bounded(one.argument, max_chars)} if one.argument else {}
            return strict_object(fields | ({"to": to_schema(others)} if one.can_be_private else {}))

        return strict_object({"move": {"anyOf": list(map(schema, self.actions))}})


def strict_object(properties: JsonSchema) -> JsonSchema:
    """As OpenAI's strict mode wants it: every property is required, and no other is allowed."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def to_schema(others: Sequence[str]) -> JsonSchema:
    name = {"type": "string"} | ({"enum": list(others)} if others else {})
    return {"type": "array", "items": name, "minItems": 0, "maxItems": len(others)}


def _bounded(schema: JsonSchema, max_chars: int) -> JsonSchema:
    if schema["type"] == "object":
        fields = schema["properties"].items()
        return strict_object({key: _bounded(one, max_chars) for key, one in fields})
    is_free_text = schema == {"type": "string"}
    return schema | {"minLength": 1, "maxLength": max_chars} if is_free_text else schema


def placeholder(schema: JsonSchema) -> str:
    """How a prompt shows the values that an argument may have."""
    match schema:
        case {"enum": options}:
            return "|".join(json.dumps(one, ensure_ascii=False) for one in options)
        case {"properties": fields}:
            parts = (f'"{key}": {placeholder(one)}' for key, one in fields.items())
            return f"{{{', '.join(parts)}}}"
        case {"minimum": low, "maximum": high}:
            return f"<{low} to {high}>"
    return "true|false" if schema["type"] == "boolean" else "<text>"


def _checked(schema: JsonSchema, value: Any, label: str) -> Any:
    match schema:
        case {"enum": options}:
            if isinstance(value, bool) or value not in options:
                raise BadReply("illegal_move", f"{label} must be one of {placeholder(schema)}.")
            return options[options.index(value)]
        case {"properties": fields}:
            given = expect_object(value, list(fields), label)
            return {key: _checked(one, given[key], f"{label}.{key}") for key, one in fields.items()}
        case {"type": "integer", "minimum": low, "maximum": high}:
            return expect_whole(value, low, high, label)
        case {"type": "number", "minimum": low, "maximum": high}:
            return expect_number(value, low, high, label)
        case {"type": "boolean"}:
            if not isinstance(value, bool):
                raise BadReply("invalid_reply", f"{label} must be true or false.")
            return value
    return expect_speech(value, label)


def random_value(schema: JsonSchema, rng: random.Random, text: str) -> Any:
    """A valid argument. Numbers are often at an end of their range, where legal ones tend to be."""
    match schema:
        case {"enum": options}:
            return rng.choice(options)
        case {"properties": fields}:
            return {key: random_value(one, rng, text) for key, one in fields.items()}
        case {"minimum": low, "maximum": high}:
            inner = rng.randint if schema["type"] == "integer" else rng.uniform
            return rng.choice([low, high, inner(low, high), inner(low, high)])
    return rng.random() < 0.5 if schema["type"] == "boolean" else text
