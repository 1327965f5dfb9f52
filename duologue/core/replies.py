"""Gets the JSON object out of a model's reply, or says precisely why there is none."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from duologue.core.model import REJECTED_BY_SERVER, ChatReply
from duologue.core.reasoning import holds_reasoning, without_reasoning
from duologue.errors import BadReply
from duologue.files import unique_keys

# The reasons for which a reply that did come is of no use.
REJECTIONS = {
    "refusal": "The model or a content filter refused.",
    "truncated": "The reply reached `max_tokens`.",
    "empty_reply": "The reply was empty.",
    "only_thinking": "The reply had reasoning and no answer, or reasoning inside a speech.",
    "malformed_json": "The reply had no complete JSON object.",
    "ambiguous_reply": "The reply had two different JSON objects.",
    "invalid_reply": "The reply did not fit the schema.",
    "out_of_range": "A score was outside its range.",
    "illegal_move": "The move broke the game's rules.",
    "no_logprobs": "`scoring: expected` got no log-probabilities.",
    "few_logprobs": "`scoring: expected` got too few log-probabilities.",
}
_FENCE = re.compile(r"[^{`]*```(?:json)?(?P<body>.*)```[^{`]*", re.S | re.I)
_FENCED_PROSE = re.compile(r"```(?:\w*\n)?(?P<body>[^`]*)```")
_OBJECT_START = re.compile(r"""\{\s*+(["'\u201c]|\w++\s*+:)""")
_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys, strict=False)

# What was taken out of a reply, or changed in it, as `calls.removed` names it.
Removed = tuple[str, ...]


def reply_text(reply: ChatReply, *, is_json: bool) -> tuple[str, Removed]:
    """The text that holds the answer, of a reply that ran to its end."""
    if reply.refusal or reply.finish_reason == "content_filter":
        raise BadReply("refusal", f"The reply was a refusal ({reply.refusal or 'content filter'}).")
    if reply.finish_reason == "length":
        raise BadReply("truncated", "The reply reached max_tokens before its end. Be briefer.")
    if reply.finish_reason == REJECTED_BY_SERVER:
        raise BadReply("malformed_json", "The server found that the reply was not valid JSON.")
    if reply.content and reply.content.strip():
        return reply.content, ()
    if not (reply.reasoning and reply.reasoning.strip()):
        raise BadReply("empty_reply", "The reply was empty.")
    # A server takes an answer for reasoning if it misses the mark between them. An object with
    # sentences around it may be a draft, and unmarked prose may be reasoning.
    with suppress(BadReply):
        removed = read_reply(reply.reasoning, is_json=is_json)[1]
        if "prose" not in removed and (is_json or "think" in removed):
            return reply.reasoning, ("reasoning_field",)
    raise BadReply("only_thinking", "The reply held reasoning but no answer.")


def read_reply(text: str, *, is_json: bool) -> tuple[Any, Removed]:
    """The JSON value or the prose in a reply's text, and what was removed from around it."""
    if is_json:
        with suppress(ValueError, RecursionError):
            return _DECODER.decode(text), ()
    text = text.strip()
    body = without_reasoning(text)
    removed = ("think",) * (body != text)
    if fenced := (_FENCE if is_json else _FENCED_PROSE).fullmatch(body):
        body, removed = fenced["body"].strip(), (*removed, "fence")
    if not is_json:
        return body, removed
    try:
        return _DECODER.decode(body), removed
    except (ValueError, RecursionError) as error:
        return _only_object(body, error), (*removed, "prose")


def _only_object(text: str, error: Exception) -> Any:
    """An object that breaks off is another reading, so it makes the whole reply unusable."""
    found, position = None, 0
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as broken:
            found, error = None, broken
            break
        if found not in (None, value):
            raise BadReply("ambiguous_reply", "The reply holds several JSON objects. Give one.")
        found = value
    if found is None:
        raise BadReply("malformed_json", f"The reply is not one JSON object: {error}.")
    return found


def expect_object(value: Any, keys: Sequence[str], label: str) -> dict[str, Any]:
    """`value`, if it is an object with these keys. Other keys are never read."""
    if not isinstance(value, dict):
        raise BadReply("invalid_reply", f"{label} must be an object with {', '.join(keys)}.")
    if missing := [key for key in keys if key not in value]:
        raise BadReply("invalid_reply", f"{label} lacks {', '.join(missing)}.")
    return value


def expect_text(value: Any, label: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise BadReply("invalid_reply", f"{label} must be a string that is not empty.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise BadReply("invalid_reply", f"{label} holds half of a surrogate pair.") from None
    return value.strip()


def expect_speech(value: Any, label: str) -> str:
    """Text that another model will read."""
    text = expect_text(value, label)
    # Made to open with JSON, a thinking model may put its reasoning inside the string.
    if holds_reasoning(text):
        raise BadReply("only_thinking", f"{label} must not hold your private reasoning.")
    return text


def expect_whole(value: Any, low: float, high: float, label: str) -> int:
    bounds = f"a whole number from {low} to {high}"
    if not (type(value) is int or (type(value) is float and value.is_integer())):
        raise BadReply("invalid_reply", f"{label} must be {bounds}.")
    if not low <= value <= high:
        raise BadReply("out_of_range", f"{label} is {value}, but must be {bounds}.")
    return int(value)


def expect_number(value: Any, low: float, high: float, label: str) -> float:
    bounds = f"a number from {low} to {high}"
    if type(value) not in (int, float):
        raise BadReply("invalid_reply", f"{label} must be {bounds}.")
    if not low <= value <= high:
        raise BadReply("out_of_range", f"{label} is {value}, but must be {bounds}.")
    return float(value)
