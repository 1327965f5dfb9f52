"""The server's side of OpenAI's wire format: which requests it takes, and how it answers."""

import base64
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Raw, Struct

from duologue.core.embedder import Floats
from duologue.core.logprobs import TOP_LOGPROBS
from duologue.core.model import ChatReply, Logprob, Sampling, Schema
from duologue.hashing import digest
from duologue.serving.openai_format import AFFINITY_HEADER, MAX_CHARS_HEADER, Conversation

# As many as a lookahead may ask for.
MAX_CHOICES = 1024
MAX_INPUTS = 2048
MAX_PROSE_CHARS = 10**6
DEFAULT_MAX_TOKENS = 4096
# What no back end here can do, each with the value that asks for nothing. Clients send those.
_UNUSED: dict[str, Any] = {
    "stream": False,
    "store": False,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "stop": [],
    "tools": [],
}

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
T = TypeVar("T", bound=Struct)


class ApiError(Exception):
    """An HTTP error, in OpenAI's shape."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _TextPart(Struct):
    type: Literal["text"]
    text: str


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_TextPart]

    def plain(self) -> dict[str, str]:
        content = self.content
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class _NamedSchema(Struct):
    schema: Raw
    name: str = "reply"


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _NamedSchema | None = None


class ChatBody(Struct, frozen=True):
    """The body of a request to /v1/chat/completions."""

    model: str
    messages: Annotated[list[_Message], Meta(min_length=1)]
    response_format: _ResponseFormat | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=TOP_LOGPROBS)] | None = None
    prompt_cache_key: str | None = None
    user: str | None = None

    def request(self, headers: Mapping[str, str], adapter: str | None) -> Conversation:
        messages = tuple(message.plain() for message in self.messages)
        max_tokens = self.max_completion_tokens or self.max_tokens or DEFAULT_MAX_TOKENS
        # A conversation keeps its opening as it grows.
        opening = next((one for one in messages if one["role"] == "user"), messages[0])
        key = self.prompt_cache_key or opening["content"]
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "invalid_value", "top_logprobs needs logprobs: true.", "logprobs")
        top = (self.top_logprobs or 0) if self.logprobs else UNSET
        return Conversation(
            prompt=messages[-1]["content"],
            schema=self._schema(headers.get(MAX_CHARS_HEADER)),
            schema_note="",
            sampling=Sampling(self.temperature, self.top_p, max_tokens, adapter, self.n, top),
            seed=secrets.randbits(31) if self.seed is None else self.seed,
            affinity=digest(ascii(headers.get(AFFINITY_HEADER) or key)),
            earlier=messages[:-1],
            role=messages[-1]["role"],
        )

    def _schema(self, max_chars: str | None) -> Schema:
        wanted = self.response_format or _ResponseFormat()
        if wanted.type == "text":
            return Schema("prose", "", None if max_chars is None else _prose_limit(max_chars))
        if wanted.type == "json_object":
            return Schema.of("reply", {"type": "object"})
        given = wanted.json_schema
        if given is None or not bytes(given.schema).startswith(b"{"):
            message = "response_format.json_schema.schema should be a JSON object."
            raise ApiError(400, "invalid_value", message, "response_format")
        return Schema(given.name, bytes(given.schema).decode())


class EmbeddingsBody(Struct, frozen=True):
    """The body of a request to /v1/embeddings."""

    model: str
    input: str | Annotated[list[str], Meta(min_length=1, max_length=MAX_INPUTS)]
    encoding_format: Literal["float", "base64"] | None = None
    user: str | None = None

    @property
    def texts(self) -> list[str]:
        return [self.input] if isinstance(self.input, str) else self.input


def parse(data: bytes, kind: type[T]) -> T:
    """Decodes a request's body. A parameter that would be ignored is refused instead."""
    try:
        for key, value in msgspec.json.decode(data, type=dict[str, Any]).items():
            if key not in kind.__struct_fields__ and value not in (None, _UNUSED.get(key)):
                message = f"This server does not support '{key[:100]}'. Leave it out."
                raise ApiError(400, "unsupported_parameter", message, key[:100])
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise ApiError(400, "invalid_value", f"{error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ApiError(400, "invalid_json", f"The body is not usable JSON: {error}.") from None


def completion(model: str, reply: ChatReply) -> dict[str, Any]:
    """The body of a chat completion. A count that the model did not report is null."""
    read, written = reply.prompt_tokens, reply.completion_tokens
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": reply.served_model or model,
        "choices": [
            {
                "index": index,
                "message": {"role": "assistant", "content": one.content, "refusal": one.refusal},
                "finish_reason": one.finish_reason,
                "logprobs": _logprobs(one.logprobs) if one.logprobs else None,
            }
            for index, one in enumerate((reply, *reply.others))
        ],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": None if read is None or written is None else read + written,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        },
    }


def _logprobs(tokens: Sequence[Logprob]) -> dict[str, Any]:
    def entry(one: Logprob) -> dict[str, Any]:
        return {"token": one.token, "logprob": one.logprob, "bytes": list(one.token.encode())}

    content = [entry(one) | {"top_logprobs": list(map(entry, one.top_logprobs))} for one in tokens]
    return {"content": content, "refusal": None}


def embeddings(asked: EmbeddingsBody, vectors: Floats) -> dict[str, Any]:
    def encoded(vector: Floats) -> str | list[float]:
        if asked.encoding_format == "base64":
            return base64.b64encode(vector.astype("<f4").tobytes()).decode()
        return vector.tolist()

    data = [
        {"object": "embedding", "index": index, "embedding": encoded(vector)}
        for index, vector in enumerate(vectors)
    ]
    return {"object": "list", "model": asked.model, "data": data}


def _prose_limit(header: str) -> int:
    if not (header.isdecimal() and len(header) < 10 and 1 <= int(header) <= MAX_PROSE_CHARS):
        message = f"{MAX_CHARS_HEADER} should be a whole number from 1 to {MAX_PROSE_CHARS:,}."
        raise ApiError(400, "invalid_value", message)
    return int(header)
