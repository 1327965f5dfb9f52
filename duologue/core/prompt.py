"""A question whose prompt is a text that the user's own code wrote."""

import json
from typing import Any

from msgspec import Struct

from duologue.core.model import Sampling, Schema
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

    def prompt(self, prompts: Prompts) -> str:
        return self.text

    def parse(self, reply: Any) -> Any:
        if not self.schema.text:
            return expect_speech(reply, "The reply")
        import jsonschema

        try:
            jsonschema.validate(reply, json.loads(self.schema.text))
        except jsonschema.ValidationError as error:
            raise BadReply("invalid_reply", f"At {error.json_path}: {error.message:.300}") from None
        return reply
