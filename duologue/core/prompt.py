"""A question whose prompt is a text that the user's own code wrote."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from duologue.core.model import Sampling, Schema
from duologue.core.reasoning import holds_reasoning
from duologue.core.replies import expect_speech
from duologue.errors import BadReply
from duologue.prompts import Prompts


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
        if not (isinstance(text, str) and text.strip()):
            raise TypeError("ask takes a prompt as text that is not empty")
        limits = {"max_tokens": sampling.max_tokens, "max_chars": max_chars or 1}
        for name, limit in limits.items():
            if type(limit) is not int or limit < 1:
                raise ValueError(f"ask takes {name} as a whole number from 1, not {limit!r}")
        if not (isinstance(heat := sampling.temperature or 0, int | float) and 0 <= heat <= 2):
            raise ValueError(f"ask takes a temperature from 0 to 2, not {heat!r}")
        if schema is None:
            return cls("ask", model, text, sampling, Schema("reply", "", max_chars))
        if not (isinstance(schema, Mapping) and schema.get("type") == "object"):
            raise TypeError('ask takes a JSON schema as a dict, with "type": "object"')
        import jsonschema

        jsonschema.Draft202012Validator.check_schema(schema)
        return cls("ask", model, text, sampling, Schema.of("reply", dict(schema)))

    def prompt(self, prompts: Prompts) -> str:
        return self.text

    def parse(self, reply: Any) -> Any:
        if not self.schema.text:
            return expect_speech(reply, "The reply")
        import jsonschema
        from referencing import Registry

        try:
            # With an empty registry, a $ref to an address is not fetched.
            rules = json.loads(self.schema.text)
            jsonschema.Draft202012Validator(rules, registry=Registry()).validate(reply)
        except jsonschema.ValidationError as error:
            raise BadReply("invalid_reply", f"At {error.json_path}: {error.message:.300}") from None
        if holds_reasoning(json.dumps(reply, ensure_ascii=False)):
            raise BadReply("only_thinking", "The reply must not hold your private reasoning.")
        return reply
