"""A question whose prompt is a text that the user's own code wrote."""

import json
import math
import reprlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from duologue.core.model import Sampling, Schema
from duologue.core.reasoning import holds_reasoning
from duologue.core.replies import expect_speech
from duologue.errors import BadReply
from duologue.prompts import Prompts

_EXAMPLE = '{"type": "object", "properties": {"best": {"type": "integer"}}, "required": ["best"]}'


class Prompt(Struct, frozen=True):
    """Asks for prose, or for JSON that follows `schema`."""

    role: str
    model: str
    text: str
    sampling: Sampling
    schema: Schema

    @classmethod
    def of(
        cls,
        text: str,
        model: str,
        sampling: Sampling,
        schema: Mapping[str, Any] | None,
        max_chars: int | None,
    ) -> "Prompt":
        """Raises for a mistake in the user's arguments."""
        if isinstance(text, list | tuple):
            raise TypeError("ask takes one text as its prompt, not a list of messages. Join them")
        if not (isinstance(text, str) and text.strip()):
            raise TypeError(f"ask takes a text as its prompt, not {reprlib.repr(text)}")
        whole_number(sampling.max_tokens, 1, "ask", "max_tokens")
        heat = sampling.temperature
        if not (heat is None or (type(heat) in (int, float) and 0 <= heat < math.inf)):
            raise ValueError(f"ask takes temperature as a number from 0, not {heat!r}")
        if max_chars is not None:
            whole_number(max_chars, 1, "ask", "max_chars")
            if schema is not None:
                raise ValueError("ask takes max_chars only for prose. In a schema, use maxLength")
        wanted = Schema("reply", "", max_chars) if schema is None else _checked(schema)
        return cls("ask", model, text, sampling, wanted)

    def prompt(self, prompts: Prompts) -> str:
        return self.text

    def parse(self, reply: Any) -> Any:
        if not self.schema.text:
            return expect_speech(reply, "The reply")
        if error := next(_validator(self.schema.text).iter_errors(reply), None):
            raise BadReply("invalid_reply", f"At {error.json_path}: {error.message:.300}")
        if holds_reasoning(json.dumps(reply, ensure_ascii=False)):
            raise BadReply("only_thinking", "The reply must not hold your private reasoning.")
        return reply


def whole_number(value: Any, least: int, method: str, name: str) -> int:
    """Checks an argument that a user's code gave to `method`."""
    if type(value) is not int or value < least:
        given = reprlib.repr(value)
        raise ValueError(f"{method} takes {name} as a whole number from {least}, not {given}")
    return value


def _checked(schema: Any) -> Schema:
    if isinstance(schema, type) and hasattr(schema, "model_json_schema"):
        raise TypeError(f"ask takes a JSON schema. Give {schema.__name__}.model_json_schema()")
    try:
        if not (isinstance(schema, Mapping) and schema.get("type") == "object"):
            raise TypeError
        checked = Schema.of("reply", dict(schema))
    except TypeError:
        raise TypeError(f"ask takes the JSON schema of an object, such as {_EXAMPLE}") from None
    _validator(checked.text)
    return checked


@lru_cache
def _validator(text: str) -> Any:
    """Raises `ValueError` unless the text is a JSON schema that refers only to its own parts."""
    from jsonschema import Draft202012Validator, SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    objects: list[dict[str, Any]] = []

    def collected(one: dict[str, Any]) -> dict[str, Any]:
        objects.append(one)
        return one

    rules = json.loads(text, object_hook=collected)
    try:
        Draft202012Validator.check_schema(rules)
        # With an empty registry, a $ref to an address is not fetched.
        validator = Draft202012Validator(rules, registry=Registry())
        for one in objects:
            if isinstance(one.get("$ref"), str):
                validator.evolve(schema={"$ref": one["$ref"]}).is_valid(None)
    except SchemaError as error:
        raise ValueError(f"ask's schema is wrong at {error.json_path}: {error.message}") from None
    except Unresolvable as error:
        raise ValueError(f"ask's schema refers to {error.ref}, which it does not hold") from None
    return validator
