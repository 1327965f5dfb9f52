"""The preflight check of one kind of request: whether the job could use a model's replies."""

import json
from enum import Enum, auto
from typing import NamedTuple

from msgspec import UNSET, structs

from duologue.core.logprobs import FEW_LOGPROBS, NO_LOGPROBS, has_alternatives
from duologue.core.model import ChatReply, ChatRequest, Schema
from duologue.core.questions import read_probabilities
from duologue.core.reasoning import holds_reasoning, without_reasoning
from duologue.core.replies import read_reply, reply_text
from duologue.errors import BadReply, ModelError
from duologue.serving.delivery import ManagedModel
from duologue.serving.endpoint import Endpoint

# Enough to show that a hosted model starts on its JSON at once, and does not reason first. An
# endpoint gets the real max_tokens, since it may refuse that.
HOSTED_CHECK_TOKENS = 2
# One bad reply may be chance. Each try has another seed.
NUM_TRIES = 3
# How many times max_tokens a reply gets, once, to show whether it is reasoning with no opening tag.
MORE_ROOM = 4
# Text has at least a character for every two tokens, in any script. Tokens beyond that and a few
# for the end of the turn went to reasoning that the server keeps out of the content.
MAX_TOKENS_PER_CHAR, MAX_CLOSING_TOKENS = 2, 16
# Below this max_tokens, a model that reasons draws a warning even if it passes.
MIN_TOKENS_TO_REASON = 2048


class Verdict(Enum):
    """What a reply to the preflight check was like. Of several tries, the first listed counts."""

    USABLE = auto()
    # The model reasoned and then answered, but a real prompt needs more reasoning than this one.
    LITTLE_ROOM = auto()
    # The model reasoned, and gave no whole answer.
    REASONING = auto()
    # The reply ended, and was not the JSON object that the schema describes.
    OFF_SCHEMA = auto()
    # The answer itself ran into max_tokens.
    CUT_OFF = auto()
    # Too much of a score's probability lay outside the listed log-probabilities.
    FEW_LOGPROBS = auto()


class Checked(NamedTuple):
    """A verdict on a kind of request, and the last reply to it."""

    verdict: Verdict
    reply: ChatReply


async def check_request(model: ManagedModel, request: ChatRequest) -> Checked:
    """A model that behaves is asked once. Raises `ModelError` if a request gets no reply.

    An endpoint that accepts `response_format` and ignores it gets the schema in its prompts from
    now on, if that helps.
    """
    backend = model.backend
    if request.schema.text and not (isinstance(backend, Endpoint) or request.sampling.top_logprobs):
        reply = await _ask(model, _with_max_tokens(request, HOSTED_CHECK_TOKENS))
        if (reply.content or "").lstrip().startswith("{"):
            return Checked(Verdict.USABLE, reply)
    checked = await _try_a_few_times(model, request)
    if (
        isinstance(backend, Endpoint)
        and checked.verdict is Verdict.OFF_SCHEMA
        and not checked.reply.schema_in_prompt
    ):
        backend.ignores_schema = True
        checked = await _try_a_few_times(model, request)
        backend.ignores_schema = checked.verdict is not Verdict.OFF_SCHEMA
    if checked.verdict is Verdict.CUT_OFF and await _reasons_untagged(model, request, checked):
        return checked._replace(verdict=Verdict.REASONING)
    if request.sampling.top_logprobs and _has_too_few_logprobs(checked.reply, request.schema):
        return checked._replace(verdict=Verdict.FEW_LOGPROBS)
    return checked


def _has_too_few_logprobs(reply: ChatReply, schema: Schema) -> bool:
    """Raises `ModelError` if it has none. A reply's other faults have their verdicts."""
    try:
        read_probabilities(reply, schema)
    except BadReply as bad:
        if bad.reason == NO_LOGPROBS:
            raise ModelError(NO_LOGPROBS, bad.detail) from None
        if reply.content and not has_alternatives(reply.logprobs):
            raise ModelError(NO_LOGPROBS, "The server gave no top log-probabilities.") from None
        return bad.reason == FEW_LOGPROBS
    return False


async def _try_a_few_times(model: ManagedModel, request: ChatRequest) -> Checked:
    verdicts = set()
    for seed in range(NUM_TRIES):
        reply = await _ask(model, structs.replace(request, seed=seed))
        verdicts.add(_verdict(reply, request))
        if verdicts & {Verdict.USABLE, Verdict.LITTLE_ROOM}:
            break
    return Checked(next(one for one in Verdict if one in verdicts), reply)


async def _reasons_untagged(model: ManagedModel, request: ChatRequest, checked: Checked) -> bool:
    """Some chat templates open `<think>` themselves, so only its end tells it from rambling."""
    if (checked.reply.content or "").lstrip().startswith("{"):
        return False
    longer = await model.deliver(_with_max_tokens(request, MORE_ROOM * request.sampling.max_tokens))
    return bool(longer.reply and holds_reasoning(longer.reply.content or ""))


async def _ask(model: ManagedModel, request: ChatRequest) -> ChatReply:
    delivery = await model.deliver(request)
    if delivery.reply:
        return delivery.reply
    if request.sampling.top_logprobs and delivery.reason in ("bad_request", "bad_key"):
        # Servers word this refusal in many ways, so the test is whether going without works.
        sampling = structs.replace(request.sampling, top_logprobs=UNSET)
        if (await model.deliver(structs.replace(request, sampling=sampling))).reply:
            raise ModelError(NO_LOGPROBS, delivery.detail)
    raise ModelError(delivery.reason, delivery.detail)


def _with_max_tokens(request: ChatRequest, max_tokens: int) -> ChatRequest:
    sampling = structs.replace(request.sampling, max_tokens=max_tokens)
    return structs.replace(request, sampling=sampling)


def _verdict(reply: ChatReply, request: ChatRequest) -> Verdict:
    if reply.refusal or reply.finish_reason == "content_filter":
        return Verdict.USABLE  # A refusal of this prompt says nothing about the job's prompts.
    text = reply.content or ""
    try:
        if reply.reasoning and reply.finish_reason != "length":
            text, _ = reply_text(reply, is_json=bool(request.schema.text))
        answer = without_reasoning(text.strip())
    except BadReply:
        return Verdict.REASONING
    num_chars = sum(len(one.content or one.reasoning or "") for one in (reply, *reply.others))
    hides_tokens = (reply.completion_tokens or 0) > (
        MAX_TOKENS_PER_CHAR * num_chars + MAX_CLOSING_TOKENS
    )
    has_reasoned = hides_tokens or holds_reasoning(text)
    if reply.finish_reason == "length":
        return Verdict.REASONING if has_reasoned or not answer else Verdict.CUT_OFF
    if has_reasoned and not answer:
        return Verdict.REASONING
    if request.schema.text and not _follows(answer, request.schema):
        return Verdict.OFF_SCHEMA
    has_room = not has_reasoned or request.sampling.max_tokens >= MIN_TOKENS_TO_REASON
    return Verdict.USABLE if has_room else Verdict.LITTLE_ROOM


def _follows(answer: str, schema: Schema) -> bool:
    """The check's prompt names no key, so a model that gives them all has been told the schema."""
    try:
        value, _ = read_reply(answer, is_json=True)
    except BadReply:
        return False
    required = json.loads(schema.text).get("required", ())
    return isinstance(value, dict) and all(key in value for key in required)
