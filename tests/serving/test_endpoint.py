import asyncio
import itertools
import json
import math
import time
from email.utils import formatdate

import pytest
from msgspec import structs

from duologue.config.models import EndpointModel
from duologue.core.forms import Whole, Words, schema_of
from duologue.core.model import ChatRequest, Sampling, Schema
from duologue.errors import InputError
from duologue.serving import faults
from duologue.serving.delivery import ManagedModel
from duologue.serving.endpoint import Endpoint
from duologue.serving.limits import Lease, Limits
from duologue.serving.rate_limiter import RateLimiter
from tests.helpers.servers import completion, error, prompt_of

SCHEMA = Schema.of("s", schema_of({"z": Words(9), "a": Whole(0, 9)}))
REQUEST = ChatRequest("Hi", SCHEMA, " NOTE", Sampling(0.5, None, 99), 42, "unit")


@pytest.fixture
async def connect(server, monkeypatch):
    monkeypatch.setattr(faults, "FIRST_BACKOFF_S", 0.001)
    opened = []

    def connect(timeout_s=5, outage_s=5, **keys):
        config = EndpointModel(backend="openai", model="m", base_url=server.url, **keys)
        opened.append(Endpoint("name", config))
        return ManagedModel(opened[-1], RateLimiter(Limits(8), permits=8), timeout_s, outage_s)

    yield connect
    for endpoint in opened:
        await endpoint.close()


async def test_the_request_and_the_reply(server, connect):
    _, body = completion("{}")
    body["usage"]["prompt_tokens_details"] = {"cached_tokens": 4}
    server.script = lambda _: (200, body)
    reply = (await connect(extra_body={"top_k": 5}).deliver(REQUEST)).reply
    assert (reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens) == (7, 4, 3)
    assert reply.served_model == "served-name"
    (sent,) = server.bodies
    schema = sent.pop("response_format")["json_schema"]
    assert (schema["strict"], list(schema["schema"]["properties"])) == (True, ["z", "a"])
    messages = [{"role": "user", "content": "Hi"}]
    expected = {"model": "m", "max_tokens": 99, "seed": 42, "temperature": 0.5, "top_k": 5}
    assert sent == expected | {"messages": messages}


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "This response_format type is unavailable now"),
        error(422, "extra fields not permitted"),
        error(500, "json_schema is not supported"),
    ],
)
async def test_a_refused_schema_moves_into_the_prompt_for_good(server, connect, refusal):
    server.script = lambda body: refusal if "response_format" in body else completion("{}")
    model = connect()
    assert (await model.deliver(REQUEST)).reply.schema_in_prompt
    assert (await model.deliver(REQUEST)).reply.schema_in_prompt
    assert list(map(prompt_of, server.bodies)) == ["Hi", "Hi NOTE", "Hi NOTE"]


async def test_a_later_error_does_not_give_up_a_schema_that_worked(server, connect):
    model = connect()
    await model.deliver(REQUEST)
    server.script = lambda body: error(400, "no") if "response_format" in body else None
    assert (await model.deliver(REQUEST)).reason == "bad_request"


async def test_max_tokens_is_renamed_and_a_seed_dropped_but_never_a_temperature(server, connect):
    def picky(body):
        if "max_tokens" in body:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return error(400, 'Unknown name "seed"') if "seed" in body else None

    server.script = picky
    model = connect()
    assert (await model.deliver(REQUEST)).reply
    assert server.bodies[-1]["max_completion_tokens"] == 99
    assert "response_format" in server.bodies[-1]
    server.script = lambda body: error(400, "Unsupported value: 'temperature'")
    assert (await model.deliver(REQUEST)).reason == "bad_request"
    assert all("temperature" in body for body in server.bodies)


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (error(401, "Incorrect API key"), "bad_key"),
        (error(404, "The model `m` does not exist"), "unknown_model"),
        (error(400, "This model's maximum context length is 8192 tokens"), "context_overflow"),
        (error(400, "blocked by the content management policy"), "refusal"),
    ],
)
async def test_in_an_opening_check_a_refusal_is_final(server, connect, response, reason):
    server.script = lambda _: response
    result = await connect().deliver(REQUEST)
    assert (result.reply, result.reason, len(server.bodies)) == (None, reason, 1)


async def test_passing_faults_are_ridden_out(server, connect):
    faults = [error(500, "oops"), error(429, "slow"), (200, b"<html>"), (200, {"choices": []})]
    server.script = lambda _: faults.pop() if faults else None
    result = await connect().deliver(REQUEST)
    assert result.attempts == 5
    assert "z" in json.loads(result.reply.content)


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_honoured_by_every_call(server, connect, as_date):
    times, until = [], math.ceil(time.time() + 0.5)

    def script(_):
        times.append(time.time())
        wait = formatdate(until, usegmt=True) if as_date else str(until - time.time())
        return error(429, "Wait", Retry_After=wait) if len(times) == 1 else None

    server.script = script
    model = connect()
    first = asyncio.create_task(model.deliver(REQUEST))
    await asyncio.sleep(0.3)
    assert (await model.deliver(REQUEST)).attempts == 1
    assert (await first).attempts == 2
    assert min(times[1:]) > until - 0.05


async def test_a_wait_longer_than_an_outage_is_one(server, connect):
    server.script = lambda _: error(429, "Come back tomorrow", Retry_After="86400")
    assert (await connect().deliver(REQUEST)).reason == "outage"


async def test_a_request_that_always_fails_while_others_succeed_fails_alone(server, connect):
    server.script = lambda body: error(500, "Choked") if prompt_of(body) == "Bad" else None
    model = connect()
    bad = asyncio.create_task(model.deliver(structs.replace(REQUEST, prompt="Bad")))
    while not bad.done():
        assert (await model.deliver(REQUEST)).reply
    assert bad.result().reason == "server_error"


async def test_a_model_that_never_answers_is_an_outage(server, connect):
    server.script = lambda _: time.sleep(0.3)
    result = await connect(timeout_s=0.05, outage_s=0.1).deliver(REQUEST)
    assert result.reason == "outage"
    assert "timeout" in result.detail


async def test_a_key_is_sent_only_where_asked_and_never_comes_back(server, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-TOPSECRET")
    await connect().deliver(REQUEST)
    server.script = lambda _: error(401, "Incorrect API key provided: sk-TOPSECRET")
    result = await connect(api_key_env="OPENAI_API_KEY").deliver(REQUEST)
    assert server.keys == [None, "Bearer sk-TOPSECRET"]
    assert result.detail == "HTTP 401: Incorrect API key provided: ***"


async def test_a_redirect_is_not_followed(server, connect):
    server.script = lambda _: error(307, "moved", Location=f"{server.url}/elsewhere")
    assert (await connect(response_format="never").deliver(REQUEST)).reply is None
    assert len(server.bodies) == 1


async def test_a_missing_key_names_its_variable(connect):
    with pytest.raises(InputError, match=r"models.name.api_key_env: .* NO_SUCH_KEY holds no key"):
        connect(api_key_env="NO_SUCH_KEY")


async def test_a_placeholder_key_is_an_ordinary_word_in_a_reply(server, connect, monkeypatch):
    monkeypatch.setenv("KEY", "anything")
    server.script = lambda _: completion("Ask me anything.")
    assert (await connect(api_key_env="KEY").deliver(REQUEST)).reply.content == "Ask me anything."


async def test_an_error_that_only_echoes_the_seed_does_not_give_it_up(server, connect):
    model = connect()
    server.script = lambda body: error(400, f"Could not read {body}")
    assert (await model.deliver(REQUEST)).reason == "bad_request"
    server.script = lambda _: None
    await model.deliver(REQUEST)
    assert server.bodies[-1]["seed"] == 42


async def test_answers_to_other_actors_show_that_there_is_no_outage(server, connect):
    server.script = lambda _: error(500, "Choked")
    model = connect(outage_s=0.5)
    bad = asyncio.create_task(model.deliver(REQUEST))
    for total in itertools.count(1):
        model.rate_limiter.accept(Lease(8, num_answered=total))
        if (await asyncio.wait([bad], timeout=0.001))[0]:
            break
    assert bad.result().reason == "server_error"
