import json

import pytest
import safetensors.torch
from transformers import AutoModelForCausalLM, LlamaConfig

from duologue.serving.lora import check_effect, matrices_for_vllm, renamed_for, with_adapter
from duologue.store.adapter import CONFIG, WEIGHTS
from tests.helpers.adapters import random_adapter

TINY = {"hidden_size": 18, "intermediate_size": 8, "num_hidden_layers": 2}


def tiny(**sizes):
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64}
    return LlamaConfig(vocab_size=8, **heads, **TINY | sizes)


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    return random_adapter(tmp_path_factory.mktemp("adapter"), **TINY)


def with_settings(adapter, **settings):
    config = json.dumps(json.loads(adapter.files[CONFIG]) | settings).encode()
    return adapter._replace(files=adapter.files | {CONFIG: config})


@pytest.mark.parametrize(
    ("sizes", "settings", "message"),
    [
        ({"num_hidden_layers": 3}, {}, r"it lacks \S+layers\.2\."),
        ({"num_hidden_layers": 1}, {}, r"the model has no place for \S+layers\.1\."),
        ({"hidden_size": 36}, {}, r"has the shape \[4, 18\], and the model needs \[4, 36\]"),
        ({}, {"target_modules": ["c_attn"]}, "c_attn"),
        ({}, {"use_dora": True}, "it sets use_dora"),
        ({}, {"bias": "all"}, "it sets bias"),
        ({}, {"init_lora_weights": "pissa"}, "it sets init_lora_weights"),
    ],
)
def test_both_back_ends_refuse_what_does_not_fit(adapter, tmp_path, sizes, settings, message):
    adapter, config = with_settings(adapter, **settings), tiny(**sizes)
    config.save_pretrained(tmp_path)
    match = f"Adapter {adapter.id}.* does not fit the model: .*{message}"
    with pytest.raises(ValueError, match=match):
        with_adapter(AutoModelForCausalLM.from_config(config), adapter)
    with pytest.raises(ValueError, match=match):
        matrices_for_vllm(adapter, str(tmp_path))


def test_vllm_is_not_given_scales_that_it_would_ignore(adapter, tmp_path):
    tiny().save_pretrained(tmp_path)
    matrices_for_vllm(adapter, str(tmp_path))
    scaled = with_settings(adapter, alpha_pattern={"q_proj": 1})
    with_adapter(AutoModelForCausalLM.from_config(tiny()), scaled)
    with pytest.raises(ValueError, match="it sets alpha_pattern"):
        matrices_for_vllm(scaled, str(tmp_path))


def test_truncated_weights_are_refused(adapter):
    damaged = adapter._replace(files=adapter.files | {WEIGHTS: adapter.files[WEIGHTS][:-8]})
    with pytest.raises(ValueError, match=f"Adapter {adapter.id}"):
        with_adapter(AutoModelForCausalLM.from_config(tiny()), damaged)


def test_matrices_follow_their_layers_to_another_prefix():
    saved, served = (
        f"base_model.model.{prefix}.layers.0.mlp.down_proj.lora_A.weight"
        for prefix in ("model", "language_model.model")
    )
    assert renamed_for({saved: 1}, {served}) == {served: 1}
    assert renamed_for({saved: 1}, {served, saved}) == {saved: 1}


def test_an_adapter_must_change_the_log_probabilities_unless_it_is_all_zeros(adapter):
    check_effect(adapter, [-1.0, -2.0], [-1.0, -2.5])
    with pytest.raises(ValueError, match="would score as its base"):
        check_effect(adapter, [-1.0, -2.0], [-1.0, -2.0])
    with pytest.raises(ValueError, match="NaN or infinite"):
        check_effect(adapter, [-1.0], [float("nan")])
    weights = safetensors.torch.load(adapter.files[WEIGHTS])
    untrained = {name: one * ("lora_A" in name) for name, one in weights.items()}
    files = adapter.files | {WEIGHTS: safetensors.torch.save(untrained)}
    check_effect(adapter._replace(files=files), [-1.0], [-1.0])
