"""The server, over real HTTP, in front of a back end that records what reaches it."""

import asyncio
import base64
import io
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from duologue.config.models import EndpointModel
from duologue.config.services import EndpointEmbedder
from duologue.core.model import ChatReply, ChatRequest, Sampling, Schema
from duologue.errors import ModelError
from duologue.serving.api import MAX_BODY_BYTES, Api, RequestQueue, ServedEmbedder, ServedModel
from duologue.serving.backend import TransientError
from duologue.serving.embedders import EmbeddingEndpoint
from duologue.serving.endpoint import Endpoint
from duologue.serving.openai_format import messages_of

REPLY = ChatReply("é", "length", None, "m", 9, 4, 2, others=(ChatReply("b"),))
REQUEST = ChatRequest("Hi", Schema("prose", ""), "", Sampling(1, None, 9), 0, "unit")
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
KEY = "k" * 32


class Recorder:
    def __init__(self):
        self.requests, self.error = [], None
        self.entered, self.may_answer = asyncio.Event(), asyncio.Event()
        self.may_answer.set()

    async def complete(self, request):
        self.requests.append(request)
        self.entered.set()
        await self.may_answer.wait()
        if self.error:
            raise self.error
        return REPLY

    async def embed(self, texts):
        return np.array([[len(text) / 3, 0.1] for text in texts], np.float32)


@asynccontextmanager
async def served(key="", timeout_s=60):
    model, line = Recorder(), RequestQueue(1, timeout_s, max_waiting=1)
    models = {
        "m": ServedModel(model, line),
        "m+a": ServedModel(model, line, "a"),
        "org/other": ServedModel(Recorder(), RequestQueue(1, 60)),
    }
    api = Api(models, {"e": ServedEmbedder(model, RequestQueue(1, 60))}, key)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"

    async def send(route="chat/completions", method="POST", **options):
        async with http.request(method, f"{url}/{route}", **options) as response:
            return response.status, await response.json()

    async def ask(request, id="m"):
        client = Endpoint("m", EndpointModel(backend="openai", model=id, base_url=url))
        try:
            return await client.complete(request)
        finally:
            await client.close()

    async with api.listening(listener), aiohttp.ClientSession() as http:
        yield SimpleNamespace(model=model, url=url, send=send, ask=ask)


@pytest.fixture
async def api():
    async with served() as running:
        yield running


schemas = st.one_of(
    st.builds(Schema, st.just("prose"), st.just(""), st.none() | st.integers(1, 5000)),
    st.lists(st.text(max_size=4), max_size=3).map(lambda keys: Schema.of("s", dict.fromkeys(keys))),
)
samplings = st.builds(
    Sampling,
    st.none() | st.floats(0, 3),
    st.none() | st.floats(0, 1, exclude_min=True),
    st.integers(1, 10**5),
    st.sampled_from([None, "a"]),
    st.none() | st.integers(2, 1024),
)


@settings(max_examples=40)
@given(st.text(), schemas, samplings, st.integers(0, 2**31 - 1))
def test_a_job_s_request_and_its_reply_pass_unchanged(prompt, schema, sampling, seed):
    async def check():
        async with served() as api:
            request = ChatRequest(prompt, schema, "", sampling, seed, "unit")
            assert await api.ask(request, "m+a" if sampling.adapter else "m") == REPLY
        (arrived,) = api.model.requests
        assert messages_of(arrived) == messages_of(request)
        assert (arrived.schema, arrived.sampling, arrived.seed) == (schema, sampling, seed)

    asyncio.run(check())


async def test_an_episode_and_a_growing_chat_each_keep_one_affinity(api):
    for prompt, unit in (("One", "e1"), ("Two", "e1"), ("One", "e2")):
        await api.ask(structs.replace(REQUEST, prompt=prompt, affinity=unit))
    reply = {"role": "assistant", "content": "Yes?"}
    for body in ({}, {"messages": [*HELLO["messages"], reply]}, {"prompt_cache_key": "own"}):
        await api.send(json=HELLO | body)
    keys = [request.affinity for request in api.model.requests]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3, 3, 5]


async def test_another_client_s_conversation_gets_openai_s_shape(api):
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    ]
    idle = {"stream": False, "stop": None, "frequency_penalty": 0.0, "max_completion_tokens": 5}
    status, body = await api.send(json=HELLO | idle | {"messages": messages})
    assert (status, body["object"]) == (200, "chat.completion")
    assert [(one["index"], one["finish_reason"]) for one in body["choices"]] == [
        (0, "length"),
        (1, "stop"),
    ]
    assert body["usage"]["total_tokens"] == 11
    await api.send(json=HELLO)
    first, second = api.model.requests
    assert messages_of(first) == [{"role": "system", "content": "Be brief."}, *HELLO["messages"]]
    assert first.sampling.max_tokens == 5
    assert first.seed != second.seed

    _, listed = await api.send("models", "GET")
    assert [one["id"] for one in listed["data"]] == ["m", "m+a", "org/other", "e"]
    assert await api.send("models/org/other", "GET") == (200, listed["data"][2])


async def test_what_cannot_be_done_is_refused_by_name(api):
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]
    no_schema = {"type": "json_schema", "json_schema": {"schema": []}}
    refused = [
        ({"json": HELLO | {"stream": True}}, 400, "'stream'"),
        ({"json": HELLO | {"stop": "."}}, 400, "'stop'"),
        ({"json": HELLO | {"top_k": 0}}, 400, "'top_k'"),
        ({"json": HELLO | {"messages": picture}}, 400, "image_url"),
        ({"json": HELLO | {"messages": []}}, 400, "$.messages"),
        ({"json": HELLO | {"n": 1025}}, 400, "$.n"),
        ({"json": HELLO | {"seed": 2**63}}, 400, "$.seed"),
        ({"json": HELLO | {"response_format": no_schema}}, 400, "a JSON object"),
        ({"json": HELLO, "headers": {"Duologue-Max-Chars": "0"}}, 400, "Max-Chars"),
        ({"json": HELLO | {"model": "org/otter"}}, 404, "Did you mean 'org/other'"),
        ({"json": [HELLO]}, 400, "Expected `object`"),
        ({"data": b"\xff{"}, 400, "not usable JSON"),
        ({"data": b'{"a":' * 100_000}, 400, "not usable JSON"),
        ({"data": io.BytesIO(b" " * (MAX_BODY_BYTES + 1))}, 413, "4 MiB"),
        ({"route": "completions", "json": HELLO}, 404, "/v1/chat/completions"),
        ({"method": "GET"}, 405, "POST /v1/chat"),
        ({"route": "embeddings", "json": {"model": "m", "input": "a"}}, 404, "embedding model"),
        ({"route": "embeddings", "json": {"model": "e", "input": [1]}}, 400, "$.input"),
        ({"json": HELLO, "headers": {"Origin": "null"}}, 403, "no web page"),
        ({"json": HELLO, "headers": {"Host": "other.test"}}, 403, "no name but localhost"),
    ]
    for options, wanted_status, words in refused:
        status, body = await api.send(**options)
        assert body["error"].keys() == {"message", "type", "param", "code"}
        assert (status, words in body["error"]["message"]) == (wanted_status, True), body
    assert not api.model.requests


async def test_a_job_reads_a_failure_as_it_would_from_the_model(api):
    for reason in ("context_overflow", "bad_request", "refusal", "unknown_model"):
        api.model.error = ModelError(reason, "because")
        with pytest.raises(ModelError, match=f"{reason}: .*because"):
            await api.ask(REQUEST)
    api.model.error = TransientError("replica_error", "died")
    with pytest.raises(TransientError, match="503: died"):
        await api.ask(REQUEST)


async def test_a_full_queue_refuses_for_its_own_model_alone(api):
    api.model.may_answer.clear()
    calls = [asyncio.create_task(api.ask(REQUEST, id)) for id in ("m", "m+a", "m")]
    (refused,), admitted = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert (refused.exception().reason, refused.exception().retry_after_s) == ("rate_limited", 1)
    assert await api.ask(REQUEST, "org/other") == REPLY
    assert len(api.model.requests) == 1
    api.model.may_answer.set()
    assert [*await asyncio.gather(*admitted), await api.ask(REQUEST)] == [REPLY] * 3


async def test_a_caller_that_leaves_gives_up_its_place(api):
    api.model.may_answer.clear()
    for _ in range(3):
        api.model.entered.clear()
        call = asyncio.create_task(api.ask(REQUEST))
        await asyncio.wait_for(api.model.entered.wait(), 30)
        call.cancel()
    assert len(api.model.requests) == 3


async def test_a_stuck_model_times_out():
    async with served(timeout_s=0.01) as api:
        api.model.may_answer.clear()
        assert (await api.send(json=HELLO))[0] == 504


async def test_embeddings_arrive_bit_for_bit(api):
    wanted = await api.model.embed(["a", "bb"])
    client = EmbeddingEndpoint(EndpointEmbedder(backend="openai", model="e", base_url=api.url))
    assert (await client.embed(["a", "bb"])).tobytes() == wanted.tobytes()
    await client.http.close()
    _, body = await api.send(
        "embeddings", json={"model": "e", "input": "a", "encoding_format": "base64"}
    )
    assert base64.b64decode(body["data"][0]["embedding"]) == wanted[0].tobytes()


async def test_with_a_key_every_route_needs_it():
    async with served(KEY) as api:
        wrong = {"Authorization": f"Bearer {KEY[1:]}"}
        assert (await api.send("models", "GET"))[0] == 401
        assert (await api.send(json=HELLO, headers=wrong))[0] == 401
        assert not api.model.requests
        right = {"Authorization": f"Bearer {KEY}", "Host": "other.test"}
        assert (await api.send(json=HELLO, headers=right))[0] == 200
