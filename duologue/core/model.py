"""The one protocol that every model back end speaks, in the shape of OpenAI chat completions."""

import copyreg
import json
from typing import Any, Protocol

from msgspec import UNSET, Struct, UnsetType

# Or pickle would search every loaded module for it, which takes over a millisecond each time.
copyreg.pickle(UnsetType, lambda _: (UnsetType, ()))

# A mistake in a user's template or class, which may or may not affect other units.
USER_CODE_REASONS = {
    "template_error": "A template raised an error.",
    "plugin_error": "Your class raised an error or returned a bad value.",
    "plugin_timeout": "A method of your class took over `plugin_timeout_s`.",
    "plugin_crash": "Your class ended or blocked its process.",
}
# Even a request that is known to be good fails, so the job stops.
MODEL_DOWN_REASONS = {
    "bad_key": "The server refused the key.",
    "unknown_model": "The server has no such model.",
    "quota": "The account has no credit left.",
    "outage": "Every call failed for another reason.",
}
# These always end their unit, even in a branch that it could do without.
FATAL_REASONS = frozenset(USER_CODE_REASONS | MODEL_DOWN_REASONS)
# These say nothing of the request, which may well succeed another day.
PASSING_REASONS = {
    "server_error": "The server had an internal error.",
    "connection": "The connection failed.",
    "timeout": "No reply came within `timeout_s`.",
    "bad_response": "The response was unreadable or too large.",
    "replica_error": "A replica died or raised an error.",
    "rate_limited": "Throttling lasted for `outage_s`, however many tries that took.",
}
# The model works, but not for this request.
REFUSED_REASONS = {
    "bad_request": "The server refused this request, but answers others.",
    "context_overflow": "The prompt is too long for the model.",
}
# The `finish_reason` of a reply that the server withheld, because it was not the JSON asked for.
REJECTED_BY_SERVER = "rejected_by_server"
# A server that reports more tokens than this for one call has not counted them.
MAX_TOKEN_COUNT = 10**8
TOKEN_COLUMNS = ("prompt_tokens", "cached_tokens", "completion_tokens")
# The `description` of a schema whose JSON a hosted model writes in the fewest tokens.
COMPACT = "JSON with no spaces."


class Schema(Struct, frozen=True):
    """A JSON schema, kept as text because the order of its properties matters.

    Without `text`, the reply is prose, which the `local` back end ends at `max_chars`.
    """

    name: str
    text: str
    max_chars: int | None = None

    @classmethod
    def of(cls, name: str, schema: dict[str, Any]) -> "Schema":
        return cls(name, json.dumps(schema, separators=(",", ":")))


class Sampling(Struct, frozen=True):
    """`None` leaves a setting to the server. `adapter` is the id of a LoRA adapter to draw with."""

    temperature: float | None
    top_p: float | None
    max_tokens: int
    adapter: str | None = None
    # How many replies to ask for in the one request. A server may give fewer.
    n: int | None = None
    # Asks for each token's log-probability, and those of this many of the likeliest in its place.
    top_logprobs: int | UnsetType = UNSET


class ChatRequest(Struct, frozen=True):
    """One user message, since some chat templates refuse any other shape.

    A back end that cannot enforce `schema` appends `schema_note` to the prompt instead. Requests
    with the same `affinity` go to the same replica, whose cache holds their common prefix.
    """

    prompt: str
    schema: Schema
    schema_note: str
    sampling: Sampling
    seed: int
    affinity: str


class Logprob(Struct, frozen=True):
    """A token of a reply, and the likeliest tokens in its place, without the impossible ones."""

    token: str
    logprob: float
    top_logprobs: tuple["Logprob", ...] = ()


class ChatReply(Struct, frozen=True):
    """A count that the server did not report is `None`, never zero."""

    content: str | None
    finish_reason: str | None = "stop"
    refusal: str | None = None
    served_model: str | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    schema_in_prompt: bool = False
    # The further replies, if several were asked for. The counts above cover them all.
    others: tuple["ChatReply", ...] = ()
    # What the server set apart as reasoning. It is kept only if there is no content.
    reasoning: str | None = None
    logprobs: tuple[Logprob, ...] = ()


def token_count(reported: Any) -> int | None:
    """`None` for anything that cannot be a number of tokens."""
    try:
        return int(reported) if 0 <= float(reported) <= MAX_TOKEN_COUNT else None
    except (TypeError, ValueError, OverflowError):
        return None


class Delivery(Struct, frozen=True):
    """What came of a request: a reply, or the `reason` and `detail` of there being none."""

    reply: ChatReply | None
    attempts: int = 1
    latency_s: float | None = None
    reason: str = ""
    detail: str = ""


class Model(Protocol):
    """A model as a unit sees it, with its retries and rate limits."""

    async def deliver(self, request: ChatRequest) -> Delivery:
        """Send the request, again if the fault is a passing one. Failures are returned."""
        ...
