import copy
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from msgspec import structs
from pydantic import ValidationError
from transformers import AutoConfig, AutoModelForCausalLM

from duologue.config.models import LocalModel
from duologue.core.forms import Whole, schema_of
from duologue.core.model import Sampling, Schema
from duologue.serving import local_engine
from duologue.serving.device import Device
from duologue.serving.local import LocalReplica
from duologue.serving.local_engine import LocalEngine
from duologue.serving.prefix_cache import (
    BLOCK_TOKENS,
    KeyValues,
    PrefixCache,
    cacheable_prefix,
    supports_prefix_cache,
)
from tests.helpers.adapters import SMOL, prose, uncached, unlike_adapters

CONFIG = LocalModel(backend="local", model=SMOL)
CPU = Device(0, 1, is_inline=True)
# With the chat template's opening, each of these adds a block to the one before.
SHORT = "Ann has a red boat, and Bob has a green bicycle."
LONG = f"{SHORT} They meet at the harbour on Sunday to swap them for a week. Who gets the boat?"
# 30 layers' keys and values, of 3 heads of 64 dimensions, in float32.
SMOL_BLOCK_BYTES = BLOCK_TOKENS * 30 * 2 * 3 * 64 * 4


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    return unlike_adapters(tmp_path_factory.mktemp("adapters"))


@pytest.fixture(scope="module")
def loaded(adapters):
    return LocalEngine(CONFIG, adapters=adapters)


def with_cache(engine, cache):
    engine = copy.copy(engine)
    engine.prefix_cache = cache
    return engine


@pytest.fixture
def on(loaded):
    return with_cache(loaded, PrefixCache(loaded.prefix_cache.max_bytes))


@pytest.fixture
def off(loaded):
    return with_cache(loaded, None)


@pytest.fixture
def tokens_read(loaded):
    """How many tokens the model's first layer is given in each pass, padding included."""
    counts = []
    embeddings = loaded._model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel())):
        yield counts


def ask(prompt, adapter=None, max_tokens=3):
    return prose(adapter, prompt, max_tokens=max_tokens)


def blocks_hit(replies):
    return [reply.cached_tokens / BLOCK_TOKENS for reply in replies]


def test_a_batch_of_unlike_hits_and_adapters_gets_the_replies_of_no_cache(on, off, adapters):
    a, b = (adapter.id for adapter in adapters)
    on.generate([ask(SHORT, max_tokens=1)])
    form = Schema.of("s", schema_of({"boats": Whole(0, 9)}))
    requests = [
        ask(LONG, max_tokens=1),
        structs.replace(ask(LONG, max_tokens=6), schema=form),
        ask("Hi."),
        ask(SHORT, a),
        ask(SHORT, b),
        ask(LONG, a),
    ]
    replies = on.generate(requests)
    assert blocks_hit(replies) == [2, 3, 1, 0, 0, 2]
    assert uncached(replies) == off.generate(requests)
    assert replies[3].content != replies[4].content


def test_cached_tokens_are_those_that_the_model_did_not_read(on, tokens_read):
    for prompt, blocks in ((SHORT, 0), (LONG, 2), (LONG, 3)):
        tokens_read.clear()
        (reply,) = on.generate([ask(prompt, max_tokens=1)])
        assert reply.cached_tokens == blocks * BLOCK_TOKENS
        assert reply.cached_tokens == reply.prompt_tokens - sum(tokens_read)


def test_samples_read_their_prompt_once_and_do_not_count_it_as_cached(on, tokens_read):
    (reply,) = on.generate([structs.replace(ask(SHORT), sampling=Sampling(1.0, None, 1, n=3))])
    shared = 2 * BLOCK_TOKENS
    assert tokens_read == [shared, 3 * (reply.prompt_tokens - shared)]
    assert reply.cached_tokens == 0


def test_a_cache_smaller_than_a_prompt_keeps_its_opening(loaded, off):
    engine = with_cache(loaded, PrefixCache(int(1.5 * SMOL_BLOCK_BYTES)))
    replies = engine.generate([ask(SHORT, max_tokens=1)] * 2)
    assert blocks_hit(replies) == [0, 1]
    assert engine.prefix_cache.num_bytes == SMOL_BLOCK_BYTES
    assert uncached(replies) == off.generate([ask(SHORT, max_tokens=1)]) * 2


@pytest.mark.parametrize("has_cache", [True, False])
async def test_a_replica_counts_queries_and_hits_in_tokens(has_cache, on, off, monkeypatch):
    monkeypatch.setattr(local_engine, "LocalEngine", lambda *_: on if has_cache else off)
    replica = LocalReplica(CONFIG, CPU, list)
    first, _ = [await replica.complete(ask("Hi.", max_tokens=1)) for _ in range(2)]
    stats = replica.engine_stats()
    expected = (2 * first.prompt_tokens, BLOCK_TOKENS) if has_cache else (None, None)
    assert (stats.prefix_cache_queries, stats.prefix_cache_hits) == expected


def test_there_is_no_cache_at_size_zero_or_around_a_model_in_training(loaded, monkeypatch):
    # Loading these again would take seconds.
    for loader, part in (("AutoTokenizer", "_tokenizer"), ("AutoModelForCausalLM", "_model")):
        load = Mock(return_value=getattr(loaded, part))
        monkeypatch.setattr(local_engine, loader, SimpleNamespace(from_pretrained=load))
    monkeypatch.setattr("llguidance.hf.from_tokenizer", lambda *_, **__: loaded._vocabulary)
    assert LocalEngine(CONFIG.model_copy(update={"prefix_cache_gb": 0})).prefix_cache is None
    assert LocalEngine.around(loaded._model, loaded._tokenizer, CONFIG).prefix_cache is None


def sequence(*blocks):
    return [block for block in blocks for _ in range(BLOCK_TOKENS)]


def test_eviction_keeps_to_the_bound_and_takes_the_end_of_the_least_used_prefix():
    cache = PrefixCache(max_bytes=4 * BLOCK_TOKENS * 8)

    def store(*blocks):
        ids = sequence(*blocks)
        cache.store(None, ids, KeyValues((torch.tensor(ids).view(1, -1, 1),)))
        tensors = [one for block in cache._blocks.values() for one in block.tensors_htd]
        held_bytes = sum(one.untyped_storage().nbytes() for one in tensors)
        assert held_bytes == cache.num_bytes <= cache.max_bytes

    def held(*blocks):
        found = cache.longest_prefix(None, sequence(*blocks)).tensors_htd
        return found[0].flatten()[::BLOCK_TOKENS].tolist() if found else []

    store(1, 2)
    store(3, 4)
    assert held(3, 2) == [3]
    assert held(2) == []
    assert held(1, 2, 9) == [1, 2]
    store(5)
    assert (held(1, 2), held(3, 4), held(5)) == ([1, 2], [3], [5])
    store(1, 2, 6, 7, 8)
    assert (held(1, 2, 6, 7, 8), held(3), held(5)) == ([1, 2, 6, 7], [], [])


def test_the_last_token_of_a_prompt_is_always_left_to_read():
    assert cacheable_prefix(sequence(1)) == []
    assert cacheable_prefix(sequence(1, 2)) == cacheable_prefix([*sequence(1), 2]) == sequence(1)


LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4}


@pytest.mark.parametrize(
    ("kind", "options", "is_supported"),
    [
        ("mistral", {"sliding_window": None}, True),
        ("mistral", {"sliding_window": 8}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("phi3", {"rope_parameters": LONGROPE, "pad_token_id": 0}, False),
    ],
)
def test_only_plain_full_attention_is_cached(kind, options, is_supported):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "vocab_size": 8}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = AutoConfig.for_model(kind, **sizes, **heads, **options)
    assert supports_prefix_cache(AutoModelForCausalLM.from_config(config)) == is_supported


def test_the_size_is_checked_and_may_change_when_a_run_is_resumed():
    keys = {"backend": "local", "model": SMOL}
    assert LocalModel(**keys, prefix_cache_gb=0).fingerprint() == CONFIG.fingerprint()
    for size in (-1, float("inf"), float("nan")):
        with pytest.raises(ValidationError, match="prefix_cache_gb"):
            LocalModel(**keys, prefix_cache_gb=size)
