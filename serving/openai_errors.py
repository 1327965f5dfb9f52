"""Reads the errors of servers with OpenAI's API.

The status and the wording only name an error. `serving.faults` decides what follows from it.
"""

import re
from collections.abc import Iterator
from typing import Any

from duologue.errors import ModelError
from duologue.serving.backend import TransientError

MAX_ERROR_CHARS = 1000
# The reasons of errors which say that the model did answer, and that its answer was of no use.
BAD_JSON, RAN_OUT = "malformed_json", "truncated"

_BAD_JSON = re.compile(
    r"failed_generation|(json_validate|output_parse)_failed|failed to (generate|validate) json"
    r"|(generated|model'?s) (json|output) (is|was|does|did) (not|invalid)",
    re.I,
)
# OpenAI's way to say that reasoning used up max_tokens.
_RAN_OUT = re.compile(r"max_tokens or model output limit was reached")
_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|maximum context|prompt is too long|max_model_len"
    r"|maximum model length|too many (input )?tokens|input is too long",
    re.I,
)
_FILTERED = re.compile(
    r"content[ _](filter|policy|management)|invalid_prompt|moderation|flagged", re.I
)
_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(invalid|unknown) model|not a valid model"
    r"|model.{0,100}(does not exist|not exist|not found)",
    re.I,
)
_THROTTLE = re.compile(r"rate.?limit|too many requests|throttl|resource.?exhausted", re.I)


def classify(status: int, text: str, retry_after_s: float | None = None) -> ModelError:
    """The error for an HTTP status and text: a `TransientError` if a retry should get past it."""
    detail = f"HTTP {status}: {text}"
    is_server_error = status in (408, 409) or (status >= 500 and status != 501)
    if status == 402 or "insufficient_quota" in text:
        return TransientError("quota", detail, retry_after_s)
    if status == 429:
        return TransientError("rate_limited", detail, retry_after_s)
    if _BAD_JSON.search(text):
        return ModelError(BAD_JSON, detail)
    if _RAN_OUT.search(text):
        return ModelError(RAN_OUT, detail)
    if _OVERFLOW.search(text) or status == 413:
        return ModelError("context_overflow", detail)
    if _THROTTLE.search(text) or (retry_after_s is not None and not is_server_error):
        return TransientError("rate_limited", detail, retry_after_s)
    if is_server_error:
        return TransientError("server_error", detail, retry_after_s)
    if _FILTERED.search(text):
        return ModelError("refusal", detail)
    if status == 404 or _NO_SUCH_MODEL.search(text):
        return ModelError("unknown_model", detail)
    if status in (401, 403):
        return ModelError("bad_key", detail)
    return ModelError("bad_request", detail)


def error_within(body: Any) -> tuple[int, Any] | None:
    """The status and the error in the body of a 200 reply, if it holds one.

    A gateway that has sent its headers before the provider fails has no other place for it.
    """
    match body:
        case [first]:
            return error_within(first)
        case {"choices": [{"error": error}, *_]} | {"error": error} if error:
            pass
        case dict() if not (body.get("choices") or body.get("data")):
            error = body
        case _:
            return None
    fields = error if isinstance(error, dict) else {}
    codes = (str(fields.get(key)) for key in ("code", "status", "status_code", "http_code"))
    return next((int(code) for code in codes if re.fullmatch(r"[45][0-9]{2}", code)), 502), error


def error_text(body: Any) -> str:
    """A server's own words on one line: its message, and then every detail nested beside it."""
    if isinstance(body, dict) and body.keys() == {"error"}:
        body = body["error"]
    text = ""
    for words in _words_in(body, ""):
        if len(text := f"{text} {words}") > MAX_ERROR_CHARS:
            break
    return " ".join(text[: 2 * MAX_ERROR_CHARS].split())[:MAX_ERROR_CHARS]


def _words_in(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key in sorted(value, key=lambda key: key not in ("error", "message")):
            yield from _words_in(value[key], key)
    elif isinstance(value, list):
        for item in value:
            yield from _words_in(item, name)
    elif value not in (None, ""):
        yield str(value) if name in ("", "error", "message") else f"[{name}: {value}]"
