"""One try at a question: render its prompt, replay or call the model, and validate the reply."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from duologue.core.logprobs import with_probabilities
from duologue.core.model import ChatReply, ChatRequest, Model, Sampling, Schema
from duologue.core.reasoning import holds_reasoning
from duologue.core.repairs import repaired
from duologue.core.replies import Removed, read_reply, reply_text
from duologue.core.transcript import quote
from duologue.errors import BadReply, Failure
from duologue.hashing import digest
from duologue.prompts import Prompts

T_co = TypeVar("T_co", covariant=True)

# Enough of a rejected reply for its model to recognise it, without risking the context window.
MAX_QUOTED_CHARS = 400
# Of a rejected reply, in `calls.reply`.
MAX_REJECTED_CHARS = 100_000


class Question(Protocol[T_co]):
    """Something to ask a model. A small picklable value, since it travels to an actor."""

    @property
    def role(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def sampling(self) -> Sampling: ...
    @property
    def schema(self) -> Schema: ...
    def prompt(self, prompts: Prompts) -> str: ...
    def parse(self, reply: Any) -> T_co:
        """The answer in a reply's JSON value, or in its prose. Raises `BadReply`.

        With `sampling.top_logprobs`, each choice in the value is its options' probabilities.
        """
        ...


class Call(Struct, frozen=True, kw_only=True, tag=True):
    """One try as it happened: a row of `calls`, and an entry of the journal."""

    unit_id: str
    place: str
    role: str
    model: str
    request_hash: str
    status: str
    error: str | None = None
    reply: str | None = None
    # Where several replies were asked for at once: the usable ones.
    samples: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    served_model: str | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    latency_s: float | None = None
    attempts: int = 1
    answered: bool = True
    schema_in_prompt: bool = False
    # Only in a game, whose prompts cannot be rebuilt without its code.
    prompt: str | None = None
    # Where log-probabilities were asked for: the reply as JSON, with each option's probability.
    probabilities: str | None = None


class Ask(Struct, frozen=True):
    """`rejected` is the try to correct; `recorded` is what the journal holds for this place."""

    question: Question[Any]
    unit_id: str
    place: str
    seed: int
    affinity: str
    rejected: Call | None = None
    recorded: tuple[Call, ...] = ()

    @property
    def role(self) -> str:
        """The role that the call is recorded under, which a place gives before the try."""
        return self.place.rsplit("/", 2)[-2]

    def request(self, prompts: Prompts) -> ChatRequest:
        question = self.question
        prompt = question.prompt(prompts)
        if rejected := self.rejected:
            # Reasoning reaches no prompt, and a model that is shown two answers may repeat both.
            is_quoted = "think" not in rejected.removed and rejected.status != "ambiguous_reply"
            reply = rejected.reply if is_quoted else None
            prompt += "\n\n" + retry_note(prompts, reply, rejected.error, question.schema)
        note = prompts.schema_note(question.schema.text)
        return ChatRequest(
            prompt, question.schema, note, question.sampling, self.seed, self.affinity
        )

    def request_hash(self, request: ChatRequest) -> str:
        """Leaves out max_tokens, which no accepted reply reached, so that it can be raised."""
        sampling, schema = request.sampling, request.schema
        drawn_with = (
            sampling.temperature,
            sampling.top_p,
            sampling.adapter,
            sampling.n,
            request.seed,
        )
        return digest(
            self.question.model, request.prompt, schema.text, schema.max_chars, drawn_with
        )


class Answer(Struct, frozen=True):
    """A call, and the parsed value of its reply."""

    call: Call
    value: Any = None
    replayed: bool = False


def retry_note(prompts: Prompts, reply: str | None, error: str | None, schema: Schema) -> str:
    quoted = quote(reply[:MAX_QUOTED_CHARS]) if reply else None
    return prompts.render("retry.j2", reply=quoted, error=error, wants_json=bool(schema.text))


async def answer(ask: Ask, prompts: Prompts, models: Mapping[str, Model]) -> Answer:
    """A recorded call is replayed only if it answered this very request.

    The answer to a question with a `sampling.n` is a list, of as many replies as were usable.
    """
    question = ask.question
    request = ask.request(prompts)
    request_hash = ask.request_hash(request)
    for call in reversed(ask.recorded):
        if call.request_hash == request_hash:
            # An earlier release may have accepted a reply that this one asks for again.
            with suppress(BadReply):
                return Answer(call, _value_of(call, question), replayed=True)

    if question.model not in models:
        raise Failure("plugin_error", f"the job did not start model '{question.model}'.")
    delivery = await models[question.model].deliver(request)
    facts: dict[str, Any] = {
        "unit_id": ask.unit_id,
        "place": ask.place,
        "role": ask.role,
        "model": question.model,
        "request_hash": request_hash,
        "attempts": delivery.attempts,
        "latency_s": delivery.latency_s,
    }
    reply = delivery.reply
    if reply is None:
        return Answer(Call(**facts, status=delivery.reason, error=delivery.detail, answered=False))
    facts.update(
        served_model=reply.served_model,
        prompt_tokens=reply.prompt_tokens,
        cached_tokens=reply.cached_tokens,
        completion_tokens=reply.completion_tokens,
        schema_in_prompt=reply.schema_in_prompt,
    )
    if getattr(question, "keeps_prompt", False):
        facts["prompt"] = request.prompt + request.schema_note * reply.schema_in_prompt
    if question.sampling.n:
        samples, removed = _usable(question, (reply, *reply.others))
        if samples:
            call = Call(**facts, status="ok", reply=reply.content, samples=samples, removed=removed)
            return Answer(call, _value_of(call, question))
    try:
        if question.sampling.top_logprobs:
            text, weighed, removed = read_probabilities(reply, question.schema)
            value, facts["probabilities"] = question.parse(weighed), json.dumps(weighed)
        else:
            text, value, removed = _read(question, reply)
    except BadReply as bad:
        kept = reply.content and reply.content[:MAX_REJECTED_CHARS]
        removed = ("think",) if bad.reason == "only_thinking" or holds_reasoning(kept or "") else ()
        error = bad.detail.encode(errors="replace").decode()
        return Answer(Call(**facts, status=bad.reason, error=error, reply=kept, removed=removed))
    return Answer(Call(**facts, status="ok", reply=text, removed=removed), value)


def read_probabilities(reply: ChatReply, schema: Schema) -> tuple[str, Any, Removed]:
    """The reply's text, its value with probabilities in place of choices, and what was removed."""
    text, moved = reply_text(reply, is_json=True)
    given, removed = read_reply(text, is_json=True)
    value, repairs = repaired(given, schema, cuts=False)
    return text, with_probabilities(value, schema, reply.logprobs), (*moved, *removed, *repairs)


def _usable(
    question: Question[Any], replies: Sequence[ChatReply]
) -> tuple[tuple[str, ...], Removed]:
    """The texts of the usable replies, and all that was removed from any of them."""
    texts, removed = [], list[str]()
    for reply in replies[: question.sampling.n]:
        with suppress(BadReply):
            text, _, own = _read(question, reply)
            texts.append(text)
            removed += own
    return tuple(texts), tuple(dict.fromkeys(removed))


def _read(question: Question[Any], reply: ChatReply) -> tuple[str, Any, Removed]:
    text, moved = reply_text(reply, is_json=bool(question.schema.text))
    value, removed = _parse(question, text, cuts=True)
    return text, value, moved + removed


def _value_of(call: Call, question: Question[Any]) -> Any:
    """A text is cut only if it was when it came, since what followed was played on that text."""
    cuts = "excess" in call.removed
    if call.probabilities:
        return question.parse(json.loads(call.probabilities))
    if call.samples:
        return [_parse(question, text, cuts=cuts)[0] for text in call.samples]
    return _parse(question, call.reply or "", cuts=cuts)[0] if call.status == "ok" else None


def _parse(question: Question[Any], text: str, *, cuts: bool) -> tuple[Any, Removed]:
    schema = question.schema
    given, removed = read_reply(text, is_json=bool(schema.text))
    value, repairs = repaired(given, schema, cuts=cuts)
    if "excess" in repairs:
        # The part that is cut off may hold the mark which shows that the rest is reasoning.
        question.parse(repaired(given, schema, cuts=False)[0])
    return question.parse(value), (*removed, *repairs)
