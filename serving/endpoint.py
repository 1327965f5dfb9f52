"""The `openai` back end: a client for any compatible endpoint."""

import re
from typing import Any

from duologue.config.models import EndpointModel
from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import ModelError
from duologue.serving.http_client import HttpClient
from duologue.serving.openai_format import parse_completion, request_body, request_headers

_NAMES_THE_SCHEMA = re.compile(r"response_format|json_schema", re.I)


class Endpoint:
    """A chat client that learns from refusals what its server cannot take, and stops sending it.

    Only what leaves the answers' meaning alone is given up: `response_format` for the same schema
    in the prompt, `max_tokens` for its newer name, `n`, and the seed. A temperature never is.
    """

    def __init__(self, name: str, config: EndpointModel) -> None:
        self.config = config
        self.http = HttpClient(f"models.{name}", config, "chat/completions")
        self.takes_schema: dict[str, bool] = {}
        # Set by the preflight check, for a server that accepts `response_format` and ignores it.
        self.ignores_schema = False
        self.takes_seed = True
        self._takes_n = True
        self._max_tokens_key = "max_tokens"

    async def complete(self, request: ChatRequest) -> ChatReply:
        schema = request.schema.text
        if not schema:
            return await self._send(request, schema_in_prompt=False)
        is_never_sent = self.ignores_schema or self.config.response_format == "never"
        known = False if is_never_sent else self.takes_schema.get(schema)
        if known is not None:
            return await self._send(request, schema_in_prompt=not known)
        try:
            reply = await self._send(request, schema_in_prompt=False)
        except ModelError as error:
            # Servers word this refusal in many ways, so the test is whether going without works.
            if error.reason != "bad_request" and not _NAMES_THE_SCHEMA.search(error.detail):
                raise
            reply = await self._send(request, schema_in_prompt=True)
        self.takes_schema[schema] = not reply.schema_in_prompt
        return reply

    async def close(self) -> None:
        await self.http.close()

    async def _send(self, request: ChatRequest, *, schema_in_prompt: bool) -> ChatReply:
        body = request_body(self.config.model, request, schema_in_prompt=schema_in_prompt)
        body[self._max_tokens_key] = body.pop("max_tokens")
        if not self.takes_seed:
            del body["seed"]
        if not self._takes_n:
            body.pop("n", None)
        wanted_n = "n" in body
        while True:
            try:
                data = await self.http.post(body | self.config.extra_body, request_headers(request))
                reply = parse_completion(data, schema_in_prompt=schema_in_prompt)
                break
            except ModelError as error:
                if error.reason != "bad_request" or not _adapt(body, error.detail):
                    raise
        # Only now is it known that the change was what the server wanted.
        self.takes_seed &= "seed" in body
        self._takes_n &= wanted_n == ("n" in body)
        if "max_completion_tokens" in body:
            self._max_tokens_key = "max_completion_tokens"
        return reply


def _adapt(body: dict[str, Any], complaint: str) -> bool:
    if "max_tokens" in body and re.search(r"use .?max_completion_tokens", complaint, re.I):
        body["max_completion_tokens"] = body.pop("max_tokens")
    elif "seed" in body and re.search(r"\bseed\b", complaint):
        del body["seed"]
    elif "n" in body and re.search(
        r"\bn\b|candidate_?count|multiple (choices|candidates)", complaint, re.I
    ):
        del body["n"]
    else:
        return False
    return True
