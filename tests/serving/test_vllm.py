"""The vLLM back end as far as it goes without vLLM. `make test-vllm` runs the rest."""

import pytest
from ray import serve

from benchmarks.scripted_replica import ScriptedReplica
from duologue.config.models import VllmModel
from duologue.errors import InputError
from duologue.serving.adapter_upload import UploadedAdapters
from duologue.serving.vllm import check_vllm, llm_settings


def settings(**keys):
    return llm_settings(VllmModel(backend="vllm", model="org/model", **keys))


def test_defaults_cache_prefixes_and_sample_as_asked():
    engine = settings()["engine_kwargs"]
    assert engine["enable_prefix_caching"]
    assert engine["enable_prompt_tokens_details"]
    assert engine["generation_config"] == "vllm"


def test_parallelism_autoscaling_and_engine_options_pass_through():
    given = settings(
        tensor_parallel_size=4,
        autoscaling={"min_replicas": 2, "max_replicas": 8},
        engine_kwargs={"quantization": "fp8"},
    )
    assert (
        given["engine_kwargs"].items() >= {"tensor_parallel_size": 4, "quantization": "fp8"}.items()
    )
    assert "num_replicas" not in given["deployment_config"]
    options = serve.deployment(**given["deployment_config"])(ScriptedReplica)._deployment_config
    assert (options.autoscaling_config.min_replicas, options.autoscaling_config.max_replicas) == (
        2,
        8,
    )


def test_a_fraction_of_a_gpu_also_bounds_its_memory():
    given = settings(gpu_fraction=0.5)
    assert given["placement_group_config"] == {"bundle_per_worker": {"GPU": 0.5}}
    assert given["engine_kwargs"]["gpu_memory_utilization"] == 0.45


def test_each_adapter_has_a_slot_of_a_rank_that_vllm_takes():
    config = VllmModel(backend="vllm", model="org/model")
    given = llm_settings(config, UploadedAdapters(("a", "b", "c"), max_rank=17))
    wanted = {"enable_lora": True, "max_loras": 3, "max_lora_rank": 32}
    assert given["engine_kwargs"].items() >= wanted.items()
    assert given["placement_group_config"]["strategy"] == "STRICT_PACK"
    assert "enable_lora" not in settings()["engine_kwargs"]
    with pytest.raises(InputError, match="has rank 513, and vLLM serves at most 512"):
        llm_settings(config, UploadedAdapters(("a",), max_rank=513))


def test_a_missing_vllm_is_said_at_once():
    with pytest.raises(InputError, match=r"models.big.backend: vLLM is not installed"):
        check_vllm("big", VllmModel(backend="vllm", model="org/model"))
