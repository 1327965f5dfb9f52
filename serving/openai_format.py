"""The chat-completions wire format, which endpoints and vLLM replicas share."""

import re
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from duologue.engine.model import ChatReply, ChatRequest
from duologue.errors import ModelError
from serving.backend import PassingFault

MAX_ERROR_CHARS = 500
# What a request says beyond OpenAI's fields. `duologue serve` reads them; others ignore them.
AFFINITY_HEADER, MAX_CHARS_HEADER = "Duologue-Affinity", "Duologue-Max-Chars"
_BROKEN_OFF = ("abort", "error")

_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|maximum context|prompt is too long|max_model_len"
    r"|maximum model length|too many (input )?tokens|input is too long",
    re.I,
)
_FILTERED = re.compile(r"content[ _](filter|policy|management)|invalid_prompt", re.I)
_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(invalid|unknown) model|not a valid model"
    r"|model.{0,100}(does not exist|not exist|not found)",
    re.I,
)


class Conversation(ChatRequest, frozen=True):
    """From a client of `duologue serve`. `prompt` is its last message, and `role` says whose."""

    earlier: tuple[dict[str, str], ...] = ()
    role: str = "user"


def messages_of(request: ChatRequest, note: str = "") -> list[dict[str, str]]:
    if isinstance(request, Conversation):
        return [*request.earlier, {"role": request.role, "content": request.prompt + note}]
    return [{"role": "user", "content": request.prompt + note}]


def request_headers(request: ChatRequest) -> dict[str, str]:
    headers = {AFFINITY_HEADER: quote(request.affinity)}
    if request.schema.max_chars and not request.schema.text:
        headers[MAX_CHARS_HEADER] = str(request.schema.max_chars)
    return headers


def request_body(model: str, request: ChatRequest, *, schema_in_prompt: bool) -> dict[str, Any]:
    sampling = request.sampling
    is_json = bool(request.schema.text)
    note = request.schema_note if is_json and schema_in_prompt else ""
    body: dict[str, Any] = {
        "model": model,
        "messages": messages_of(request, note),
        "max_tokens": sampling.max_tokens,
        "seed": request.seed,
    }
    if sampling.temperature is not None:
        body["temperature"] = sampling.temperature
    if sampling.top_p is not None:
        body["top_p"] = sampling.top_p
    if (sampling.n or 1) > 1:
        body["n"] = sampling.n
    if is_json and not schema_in_prompt:
        schema = {"name": request.schema.name, "strict": True, "schema": Raw(request.schema.text)}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def served_name(model: str, adapter: str | None) -> str:
    return model if adapter is None else f"{model}+{adapter}"


def unknown_adapter(model: str, adapter: str) -> ModelError:
    return ModelError("unknown_model", f"{model} was loaded without the adapter '{adapter}'")


class _Part(Struct):
    type: str = "text"
    text: str | None = None


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _PromptDetails(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Completion(Struct):
    choices: list[_Choice]
    model: str | None = None
    usage: _Usage | None = None


_decode = msgspec.json.Decoder(_Completion, strict=False).decode


def parse_completion(data: bytes, *, schema_in_prompt: bool = False) -> ChatReply:
    try:
        completion = _decode(data)
        choice = completion.choices[0]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, IndexError):
        raise PassingFault("bad_response", f"not a chat completion: {error_text(data)}") from None
    if choice.finish_reason in _BROKEN_OFF:
        raise PassingFault("server_error", f"generation ended with '{choice.finish_reason}'")
    usage = completion.usage or _Usage()
    return ChatReply(
        content=_content(choice),
        finish_reason=choice.finish_reason,
        refusal=choice.message.refusal,
        served_model=completion.model,
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=(usage.prompt_tokens_details or _PromptDetails()).cached_tokens,
        completion_tokens=usage.completion_tokens,
        schema_in_prompt=schema_in_prompt,
        others=tuple(
            ChatReply(_content(other), other.finish_reason, other.message.refusal)
            for other in completion.choices[1:]
            if other.finish_reason not in _BROKEN_OFF
        ),
    )


def _content(choice: _Choice) -> str | None:
    content = choice.message.content
    if isinstance(content, list):
        return "".join(part.text or "" for part in content if part.type == "text")
    return content


def error_text(data: bytes) -> str:
    """A server's own words for an error, on one line."""
    text = data.decode(errors="replace")
    try:
        error = msgspec.json.decode(data)["error"]
        text = " ".join(str(error[key]) for key in ("message", "code") if error.get(key))
    except (ValueError, msgspec.DecodeError, RecursionError, TypeError, KeyError, AttributeError):
        pass
    return " ".join(text.split())[:MAX_ERROR_CHARS]


def classify(status: int, text: str) -> ModelError:
    detail = f"HTTP {status}: {text}"
    if status == 402 or "insufficient_quota" in text:
        return ModelError("quota", detail)
    if status == 429:
        return PassingFault("rate_limited", detail)
    if _OVERFLOW.search(text) or status == 413:
        return ModelError("context_overflow", detail)
    if status in (408, 409) or (status >= 500 and status != 501):
        return PassingFault("server_error", detail)
    if _FILTERED.search(text):
        return ModelError("refusal", detail)
    if status == 404 or _NO_SUCH_MODEL.search(text):
        return ModelError("unknown_model", detail)
    if status in (401, 403):
        return ModelError("bad_key", detail)
    return ModelError("bad_request", detail)
