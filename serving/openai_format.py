"""The chat-completions wire format, which endpoints and vLLM replicas share."""

from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import UNSET, Raw, Struct

from duologue.core.model import ChatReply, ChatRequest, Logprob, token_count
from duologue.errors import ModelError
from duologue.serving.backend import TransientError
from duologue.serving.openai_errors import error_text

# What a request says beyond OpenAI's fields. `duologue serve` reads them; others ignore them.
AFFINITY_HEADER, MAX_CHARS_HEADER = "Duologue-Affinity", "Duologue-Max-Chars"
_BROKEN_OFF = ("abort", "error")
_CUT_OFF = ("length", "max_tokens", "model_length", "max_output_tokens")
MAX_MODEL_NAME_CHARS = 500
# The log-probability that OpenAI and vLLM give for a token that cannot be drawn.
IMPOSSIBLE = -9999.0
_quoted = lru_cache(4096)(quote)


class Conversation(ChatRequest, frozen=True):
    """A request of several messages, to `duologue serve`. `prompt` is the last, from `role`."""

    earlier: tuple[dict[str, str], ...] = ()
    role: str = "user"


def messages_of(request: ChatRequest, note: str = "") -> list[dict[str, str]]:
    if isinstance(request, Conversation):
        return [*request.earlier, {"role": request.role, "content": request.prompt + note}]
    return [{"role": "user", "content": request.prompt + note}]


def request_headers(request: ChatRequest) -> dict[str, str]:
    headers = {AFFINITY_HEADER: _quoted(request.affinity)}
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
    if sampling.top_logprobs is not UNSET:
        body |= {"logprobs": True, "top_logprobs": sampling.top_logprobs}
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
    thought: bool | None = None


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    # Servers differ in the name, and some put a list or an object there.
    reasoning_content: Any = None
    reasoning: Any = None


class _Token(Struct):
    token: str
    logprob: float | None = None
    top_logprobs: list["_Token"] | None = None

    def read(self) -> Logprob:
        top = (one.read() for one in self.top_logprobs or ())
        logprob = IMPOSSIBLE if self.logprob is None else max(IMPOSSIBLE, self.logprob)
        return Logprob(self.token, logprob, tuple(one for one in top if one.logprob > IMPOSSIBLE))


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None
    # Those of another shape must not cost a reply that did not ask for them.
    logprobs: Any = None


class _Completion(Struct):
    choices: list[_Choice]
    model: str | None = None
    # Counts that make no sense must not cost the reply.
    usage: Any = None


def parse_completion(body: Any, *, schema_in_prompt: bool = False) -> ChatReply:
    """The reply in a chat completion's decoded JSON."""
    try:
        completion = msgspec.convert(body, _Completion, strict=False)
        choice, *others = completion.choices
    except (msgspec.ValidationError, ValueError):
        raise TransientError("bad_response", f"not a chat completion: {error_text(body)}") from None
    if choice.finish_reason in _BROKEN_OFF:
        raise TransientError("server_error", f"generation ended with '{choice.finish_reason}'")
    usage = completion.usage
    prompt_tokens = _count(usage, "prompt_tokens")
    cached_tokens = _count(usage, "prompt_tokens_details", "cached_tokens")
    return _reply_in(
        choice,
        served_model=completion.model and completion.model[:MAX_MODEL_NAME_CHARS],
        prompt_tokens=prompt_tokens,
        cached_tokens=None if (cached_tokens or 0) > (prompt_tokens or 0) else cached_tokens,
        completion_tokens=_count(usage, "completion_tokens"),
        schema_in_prompt=schema_in_prompt,
        others=tuple(_reply_in(one) for one in others if one.finish_reason not in _BROKEN_OFF),
    )


def _reply_in(choice: _Choice, **facts: Any) -> ChatReply:
    message, content = choice.message, choice.message.content
    if isinstance(content, list):
        content = "".join(
            one.text or "" for one in content if one.type == "text" and not one.thought
        )
    reasoning = message.reasoning_content or message.reasoning
    if not isinstance(reasoning, str) or (content and content.strip()):
        reasoning = None
    refusal = message.refusal and error_text(message.refusal)
    is_cut_off = (choice.finish_reason or "").lower() in _CUT_OFF
    finish_reason = "length" if is_cut_off else choice.finish_reason
    facts["logprobs"] = _logprobs(choice.logprobs) if choice.logprobs else ()
    return ChatReply(content, finish_reason, refusal, reasoning=reasoning, **facts)


def _logprobs(given: Any) -> tuple[Logprob, ...]:
    try:
        return tuple(one.read() for one in msgspec.convert(given["content"], list[_Token]))
    except (msgspec.ValidationError, LookupError, TypeError):
        return ()


def _count(usage: Any, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return None if usage is None else token_count(usage)
