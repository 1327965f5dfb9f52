import asyncio
import json
import shutil

import psutil
import pytest
import torch
from msgspec import structs
from ray import serve

import duologue
from duologue.config.models import LocalModel
from duologue.core.forms import Whole, Words, schema_of
from duologue.core.model import ChatRequest, Sampling, Schema
from duologue.errors import ModelError, RunError
from duologue.serving.hosting import hosted
from duologue.serving.local_engine import LocalEngine, _sample
from duologue.serving.openai_format import Conversation
from duologue.store.folder import Folder
from tests.helpers.adapters import SMOL, prose, uncached, unlike_adapters

CONFIG = LocalModel(backend="local", model=SMOL)
SCHEMA = Schema.of("s", schema_of({"word": Words(16, may_be_empty=True), "score": Whole(-10, -3)}))


def request(prompt="Name a fruit.", seed=0, temperature=1.0, max_tokens=60):
    return ChatRequest(prompt, SCHEMA, "", Sampling(temperature, None, max_tokens), seed, "unit")


@pytest.fixture(scope="module")
def engine():
    return LocalEngine(CONFIG)


def test_a_conversation_is_read_whole_and_odd_requests_spoil_no_other(engine):
    plain = request(max_tokens=1)
    earlier = ({"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."})
    alone, longer, cold, narrow, impossible = engine.generate(
        [
            plain,
            Conversation(*structs.astuple(plain), earlier),
            structs.replace(plain, schema=Schema("prose", ""), sampling=Sampling(1e-300, None, 1)),
            structs.replace(plain, schema=Schema("prose", ""), sampling=Sampling(1, 1e-300, 1)),
            structs.replace(plain, schema=Schema.of("s", {"type": "nothing"})),
        ]
    )
    assert longer.prompt_tokens > alone.prompt_tokens
    assert cold.content == narrow.content != ""
    assert impossible.reason == "bad_request"


def test_replies_keep_to_the_schema_and_do_not_depend_on_the_batch(engine):
    requests = [
        request(seed=1),
        request(seed=2),
        request("Name a city that lies on a large river in Europe, please.", temperature=0),
        request(max_tokens=4),
        request("word " * 9000),
    ]
    *whole, cut_short, too_long = engine.generate(requests)
    for reply in whole:
        value = json.loads(reply.content)
        assert reply.finish_reason == "stop"
        assert len(value["word"]) <= 16
        assert -10 <= value["score"] <= -3
    assert whole[0].content != whole[1].content
    assert (cut_short.finish_reason, cut_short.completion_tokens) == ("length", 4)
    (both,) = engine.generate([structs.replace(requests[0], sampling=Sampling(1.0, None, 60, n=2))])
    assert both.content == whole[0].content != both.others[0].content
    assert too_long.reason == "context_overflow"
    assert uncached(engine.generate([one])[0] for one in requests[:3]) == uncached(whole)


def test_prose_ends_with_the_turn_or_at_max_chars(engine):
    ended, bounded, cut_short = engine.generate(
        [
            prose(prompt="Reply with one word: yes.", max_tokens=12),
            prose(max_chars=7),
            prose(max_chars=99, max_tokens=2),
        ]
    )
    assert ended.finish_reason == "stop"
    assert "<|" not in ended.content
    assert (len(bounded.content), bounded.finish_reason) == (7, "stop")
    assert (cut_short.content, cut_short.finish_reason) == ("Once upon", "length")


def test_top_p_keeps_the_smallest_set_that_reaches_it():
    logits, generator = torch.tensor([0.1, 0.5, 0.1, 0.3]).log(), torch.Generator().manual_seed(0)
    assert {_sample(logits, Sampling(1.0, 0.7, 1), generator) for _ in range(200)} == {1, 3}


async def test_serve_batches_a_base_and_its_adapters_past_its_default_of_five(
    ray_cluster, engine, tmp_path
):
    a, b = unlike_adapters(tmp_path / "adapters")
    shutil.rmtree(tmp_path / "adapters")
    requests = [prose(), prose(a.id), prose(b.id)]
    with hosted({"smol": CONFIG}, {"smol": 0}, 200, adapters={"smol": [a, b, a]}) as backends:
        backend = backends["smol"]
        alone = [await backend.complete(one) for one in requests]
        leaves_first = prose(b.id, max_tokens=1)
        _, *mixed = await asyncio.gather(*map(backend.complete, [leaves_first, *requests * 5]))
        assert max(await serve.get_app_handle(backend.application).batch_sizes.remote()) == 8
        with pytest.raises(ModelError, match=r"unknown_model.* without the adapter 'other'"):
            await backend.complete(prose("other"))
        applications = serve.context._get_global_client().get_serve_details()["applications"]
        (replica,) = applications[backend.application]["deployments"]["LocalReplica"]["replicas"]
        ports = [
            one
            for one in psutil.Process(replica["pid"]).net_connections()
            if one.status == "LISTEN"
        ]
        assert {one.laddr.ip.removeprefix("::ffff:") for one in ports} == {"127.0.0.1"}
    assert uncached(mixed) == uncached(alone) * 5
    assert uncached(alone[:1]) == uncached(engine.generate([prose()]))
    assert len({reply.content for reply in alone}) == 3
    assert [reply.served_model for reply in alone] == [SMOL, f"{SMOL}+{a.id}", f"{SMOL}+{b.id}"]
    assert backend.application not in serve.status().applications


@pytest.mark.slow
def test_the_demo_plays_steers_and_judges_with_real_models(ray_cluster, tmp_path):
    smaller = [f"models.smol.model={SMOL}", "max_turns=3", f"out={tmp_path}"]
    shorter = ["judge.dimensions=[goal]", "judge.max_chars=20", "policies.plain.max_chars=40"]
    steered = [
        "max_chars=40",
        "controller.evaluator={model: smol, dimensions: [goal], max_chars: 10}",
    ]
    run = duologue.run(
        "also/demo", [*smaller, *shorter, *(f"policies.steered.{one}" for one in steered)]
    )
    assert run.steps["predictions"].list.len().to_list() == [None, 13]
    assert run.episodes.select("status", "num_turns").rows() == [("ok", 3)]
    assert run.scores.select("seat", "dimension").rows() == [(0, "goal"), (1, "goal")]
    assert run.calls["prompt_tokens"].min() > 300


def test_a_model_that_cannot_load_is_reported_and_binds_no_folder(ray_cluster, tmp_path):
    (tmp_path / "weights").mkdir()
    config = {"out": tmp_path / "run", "models": {"m": {"model": tmp_path / "weights"}}}
    with pytest.raises(RunError, match=r"models.m failed to load: \w*Error"):
        duologue.run(config)
    assert Folder(tmp_path / "run").names() == ["job-error.log"]
    assert not serve.status().applications
