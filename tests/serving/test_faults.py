"""Whose fault an error is, decided against a real HTTP server."""

import asyncio
import gzip
import itertools
import json
from urllib.parse import quote

import pytest
from msgspec import structs

from duologue.config.models import EndpointModel
from duologue.core.model import REJECTED_BY_SERVER, ChatRequest, Sampling, Schema
from duologue.serving import faults
from duologue.serving.delivery import ManagedModel
from duologue.serving.endpoint import Endpoint
from duologue.serving.http_client import MAX_REPLY_BYTES
from duologue.serving.limits import Limits
from duologue.serving.rate_limiter import RateLimiter
from tests.helpers.servers import completion, error, prompt_of

REQUEST = ChatRequest("Real", Schema("prose", ""), "", Sampling(0.5, None, 99), 42, "unit")
PROBE = structs.replace(REQUEST, prompt="Probe")
NESTED = {"error": {"message": "Upstream failed", "metadata": {"raw": '{"why": "It is retired"}'}}}


@pytest.fixture
async def model(server, monkeypatch):
    monkeypatch.setattr(faults, "FIRST_BACKOFF_S", 0.001)
    opened = []

    def connect(key=None, outage_s=30):
        monkeypatch.setenv("KEY", key or "")
        keys = {"base_url": server.url, "api_key_env": key and "KEY"}
        opened.append(Endpoint("name", EndpointModel(backend="openai", model="m", **keys)))
        return ManagedModel(
            opened[-1], RateLimiter(Limits(8), permits=8), 30, outage_s, probe=PROBE
        )

    yield connect
    for endpoint in opened:
        await endpoint.close()


def only_real(response):
    return lambda body: response if prompt_of(body) == "Real" else None


@pytest.mark.parametrize(
    ("response", "reason", "num_sent"),
    [
        (error(403, "Your prompt was flagged"), "refusal", 1),
        (error(403, "Forbidden"), "bad_request", 3),
        (error(401, "Not for this input"), "bad_request", 3),
        (error(404, "No provider takes this"), "bad_request", 3),
        (error(400, "Over the context length"), "context_overflow", 1),
        (error(500, "Choked"), "server_error", 10),
        ((200, {"error": {"code": 403, "message": "Moderation said no"}}), "refusal", 1),
        (error(429, "Larger than a day's tokens", Retry_After="86400"), "rate_limited", 1),
    ],
)
async def test_a_request_that_fails_while_a_probe_succeeds_fails_alone(
    server, model, response, reason, num_sent
):
    server.script = only_real(response)
    delivery = await model().deliver(REQUEST)
    assert (delivery.reason, delivery.attempts) == (reason, num_sent)


async def test_one_request_that_is_always_throttled_is_no_outage(server, model):
    server.script = only_real(error(429, "Too large for your tier"))
    assert (await model(outage_s=0.1).deliver(REQUEST)).reason == "rate_limited"


@pytest.mark.parametrize(
    ("response", "reason", "words"),
    [
        (error(400, "Your account is empty"), "outage", "account is empty"),
        (error(400, "Suspended under the content policy"), "outage", "Suspended"),
        ((400, NESTED), "outage", "It is retired"),
        ((200, [NESTED]), "outage", "It is retired"),
        (error(401, "Revoked"), "bad_key", "Revoked"),
        (error(402, "Pay first"), "quota", "Pay first"),
    ],
)
async def test_if_the_probe_fails_too_no_request_is_blamed(server, model, response, reason, words):
    server.script = lambda _: response
    managed = model(outage_s=0.1)
    deliveries = await asyncio.gather(*(managed.deliver(REQUEST) for _ in range(8)))
    assert {one.reason for one in deliveries} == {reason}
    assert words in deliveries[0].detail


@pytest.mark.parametrize(
    ("response", "is_throttle"),
    [
        (error(402, "Credit is held by your other requests"), True),
        ((429, {"error": {"message": "Over your quota", "code": "insufficient_quota"}}), True),
        ((200, {"error": {"code": 429, "message": "Busy"}}), True),
        ((200, {"choices": [{"error": {"message": "Rate limit upstream"}}]}), True),
        (error(403, "Later", Retry_After="0"), True),
        ((200, {"base_resp": {"status_code": 1002, "status_msg": "rate limit"}}), True),
        (error(401, "The key service is restarting"), False),
        ((200, {"error": "Overloaded"}), False),
    ],
)
async def test_a_fault_that_passes_costs_nothing(server, model, response, is_throttle):
    numbers = itertools.count()
    server.script = lambda _: response if next(numbers) < 8 else None
    managed = model()
    assert (await managed.deliver(REQUEST)).reply
    assert bool(managed.rate_limiter.report().num_throttled) == is_throttle


async def test_a_server_that_rejects_its_models_json_has_given_a_bad_reply(server, model):
    rejection = {"error": {"message": "Bad output", "failed_generation": '{"act'}}
    server.script = lambda _: (400, rejection)
    delivery = await model().deliver(REQUEST)
    assert (delivery.reply.finish_reason, delivery.attempts) == (REJECTED_BY_SERVER, 2)


@pytest.mark.parametrize("key", ["ab/cd+ef/0123456789abcdef=", "tok-42x"])
async def test_a_key_is_masked_however_it_comes_back(server, model, key):
    escaped = json.dumps(key).replace("/", "\\/").replace("-", "\\u002D")[1:-1]
    echoes = f"{key} {escaped} {quote(key, safe='')}"
    for response in (
        completion(echoes, model=key),
        completion(None, refusal=echoes),
        (400, f'{{"error": {{"message": "{escaped}"}}}}'.encode()),
        (400, {"error": {"metadata": {"raw": f'{{"key": "{escaped}"}}'}}}),
        (200, {"error": {"code": 400, "message": echoes}}),
        (400, {"error": {"message": "Bad", "keys": {key: "revoked"}}}),
        (400, ("x" * 995 + echoes).encode()),
    ):
        server.script = only_real(response)
        shown = repr(await model(key).deliver(REQUEST))
        assert "***" in shown
        assert key[:2] + "/" not in shown
        assert not any(part in shown for part in ("42x", "tok-", "0123456789"))


@pytest.mark.parametrize("is_compressed", [False, True])
async def test_a_reply_over_the_limit_is_not_read(server, model, is_compressed):
    data = json.dumps(completion("x" * 2 * MAX_REPLY_BYTES)[1]).encode()
    response = (200, gzip.compress(data), {"Content-Encoding": "gzip"}) if is_compressed else None
    server.script = only_real(response or (200, data))
    delivery = await model().deliver(REQUEST)
    assert delivery.reason == "bad_response"
    assert "larger than the limit of 4 MB" in delivery.detail


@pytest.mark.parametrize(
    ("count", "read"), [(-1, None), (2**64 - 1, None), ([], None), (float("nan"), None), ("9", 9)]
)
async def test_a_count_that_cannot_be_one_is_unknown(server, model, count, read):
    _, body = completion("Hi")
    body["usage"] |= {"completion_tokens": count, "prompt_tokens_details": {"cached_tokens": count}}
    server.script = lambda _: (200, body)
    reply = (await model().deliver(REQUEST)).reply
    assert (reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens) == (7, None, read)
