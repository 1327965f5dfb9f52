import asyncio
import threading

import numpy as np
import pytest

from benchmarks.diversity import measure_diversity, seats_of
from duologue.config.services import EndpointEmbedder, LocalEmbedder
from duologue.errors import InputError, ModelError
from duologue.jobs.running.preflight import check_embedding_endpoint
from duologue.serving.embedders import ENTRY_BYTES, Cached, EmbeddingEndpoint, Encoder
from tests.helpers.servers import error
from tests.helpers.steering import HashEmbedder, vector_of


async def test_a_history_beyond_the_window_keeps_its_latest_turns():
    encoder, long = Encoder(LocalEmbedder()), "Ada: The weather is fine today. " * 80
    texts = [
        long + "Bo: I hate you.",
        long + "Bo: It is a deal.",
        "Hello. " + long + "Bo: I hate you.",
    ]
    hate, deal, other_opening = await encoder.embed(texts)
    assert hate.shape == (384,)
    assert hate @ deal < 0.99
    assert (hate == other_opening).all()


def test_diversity_falls_when_real_turns_are_paraphrased_or_repeated(sotopia_data):
    seats = [texts[:4] for texts in seats_of([sotopia_data / "episodes/v1_full.jsonl"])[:6]]
    real, paraphrased, repeated = measure_diversity(seats).values()
    assert real > paraphrased + 0.3
    assert paraphrased > repeated == pytest.approx(0, abs=1e-6)


async def test_the_cache_asks_once_for_each_text_and_keeps_within_its_bytes():
    inner = HashEmbedder()
    cached = Cached(inner, max_bytes=3 * (24 + ENTRY_BYTES))
    first, second = await asyncio.gather(cached.embed(["a", "b", "a"]), cached.embed(["c", "b"]))
    assert (np.vstack([first, second]) == [vector_of(text) for text in "abacb"]).all()
    await cached.embed(["c", "b", "d"])
    await cached.embed(["a"])
    assert inner.texts == ["a", "b", "c", "d", "a"]


def embeddings(body):
    data = [
        {"index": i, "embedding": [len(text), ord(text[-1])]}
        for i, text in enumerate(body["input"])
    ]
    return 200, {"data": data[::-1]}


async def test_an_endpoint_is_sent_only_the_end_of_a_text_that_is_too_long(server):
    server.script = lambda body: (
        error(400, "This model's maximum context length is 100 tokens")
        if max(map(len, body["input"])) > 400
        else embeddings(body)
    )
    config = EndpointEmbedder(backend="openai", model="e", base_url=server.url, max_chars=640)
    endpoint = EmbeddingEndpoint(config)
    vectors = await endpoint.embed(["a" * 399 + "b", "x" * 5000 + "y", "z"])
    assert vectors.tolist() == [[400, ord("b")], [360, ord("y")], [1, ord("z")]]

    server.script = lambda body: (200, {"data": [{"index": 0, "embedding": [1]}]})
    with pytest.raises(ModelError, match="not one embedding for each text"):
        await endpoint.embed(["a", "b"])
    await endpoint.http.close()


async def test_a_bad_key_is_refused_before_any_work_and_not_repeated(server, monkeypatch):
    monkeypatch.setenv("KEY", "sk-TOPSECRET")
    server.script = lambda body: error(401, "sk-TOPSECRET is wrong")
    config = EndpointEmbedder(backend="openai", model="e", base_url=server.url, api_key_env="KEY")
    with pytest.raises(InputError, match=r"embedder failed .*bad_key.*\*\*\* is wrong"):
        await check_embedding_endpoint(config)


async def test_a_hung_request_times_out_and_costs_only_its_own_texts(server):
    hangs = threading.Event()
    server.script = lambda body: (hangs.wait(5) if "b" in body["input"] else 0, embeddings(body))[1]
    config = EndpointEmbedder(backend="openai", model="e", base_url=server.url, timeout_s=0.5)
    endpoint = EmbeddingEndpoint(config)
    cached = Cached(endpoint, batch_size=1)
    with pytest.raises(ModelError, match="timeout"):
        await cached.embed(["a", "b"])
    hangs.set()
    assert (await cached.embed(["a", "b"]))[:, 1].tolist() == [ord("a"), ord("b")]
    assert sorted(body["input"] for body in server.bodies) == [["a"], ["b"], ["b"]]
    await endpoint.http.close()
