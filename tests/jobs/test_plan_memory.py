"""What `duologue plan` says of GPU memory, from the shapes of published models."""

import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch
from safetensors.torch import save_file

from duologue.config.loading import load_config
from duologue.config.models import VllmModel
from duologue.config.overrides import overridden
from duologue.core.model import ChatReply
from duologue.errors import InputError
from duologue.jobs.estimate.fitting import findings_of, refuse_misfits
from duologue.jobs.estimate.memory import GIB, Fit, Replica
from duologue.jobs.estimate.stages import estimate
from duologue.jobs.running import models as running
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.work import demand_of
from duologue.logs import copied_to
from duologue.serving import vllm
from tests.helpers.architectures import (
    AWQ,
    LLAMA_8B,
    MISTRAL_7B,
    QWEN_3B,
    QWEN_7B,
    QWEN_14B,
    QWEN_72B,
    decoder,
    write_model,
)
from tests.helpers.support import invoke, write_config

KIB = 1024
# The defaults of these classes in transformers are Mixtral-8x7B, DeepSeek-V3 and Qwen3-Next-80B.
MIXTRAL, DEEPSEEK, QWEN_NEXT = (
    {"model_type": kind} for kind in ("mixtral", "deepseek_v3", "qwen3_next")
)
GEMMA_27B = {
    "model_type": "gemma3",
    "text_config": decoder("gemma3_text", 62, 5376, 21_504, 32, 16, 262_208, head_dim=128)
    | {"sliding_window": 1024, "max_position_embeddings": 131_072},
    "vision_config": {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27}
    | {"num_attention_heads": 16, "image_size": 896, "patch_size": 14, "vision_use_head": False},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Gives a model's keys. Those that Duologue does not have go to the engine."""
    folder = tmp_path_factory.mktemp("models")

    def keys_of(settings, **keys):
        own = {key: keys.pop(key) for key in list(keys) if key in VllmModel.model_fields}
        return {
            "backend": "vllm",
            "model": write_model(folder, settings),
            "engine_kwargs": keys,
        } | own

    return keys_of


def replica(keys, gpu_memory_gb=80):
    return Replica.of(VllmModel.model_validate(keys), gpu_memory_gb)


def check_memory(config, *overrides):
    with copied_to((said := []).append):
        refuse_misfits(estimate(config, overrides), config)
    return said


def job(tmp_path, keys, gpu_memory_gb=80, **others):
    config = {"out": str(tmp_path / "out"), "tasks": {"limit": 2}, "max_turns": 2}
    return config | {"models": {"m": keys}, "cluster": {"gpu_memory_gb": gpu_memory_gb}} | others


@pytest.mark.parametrize(
    ("settings", "keys", "weights_gb", "token_kib"),
    [
        (QWEN_7B, {}, 15.23, 56),
        (QWEN_72B, {}, 145.4, 320),
        (QWEN_3B, {}, 6.17, 36),
        (QWEN_7B | {"dtype": "float32"}, {}, 15.23, 56),
        (QWEN_7B, {"dtype": "float32"}, 30.46, 112),
        (QWEN_7B, {"kv_cache_dtype": "fp8"}, 15.23, 28),
        (QWEN_7B, {"quantization": "fp8"}, 8.71, 56),
        # Its files hold 9.98 GB. Without them, the scales of each group are not counted.
        (QWEN_14B | AWQ, {}, 9.72, 192),
        (QWEN_72B, {"tensor_parallel_size": 4}, 145.4 / 4, 80),
        (QWEN_72B, {"tensor_parallel_size": 16}, 145.4 / 16, 40),
        (QWEN_72B, {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}, 145.4 / 4, 80),
        (QWEN_7B, {"cpu_offload_gb": 10}, 15.23 - 10.74, 56),
        (MIXTRAL, {}, 93.4, 128),
        (DEEPSEEK, {"tensor_parallel_size": 8}, 2 * 671 / 8, 61 * 576 * 2 / KIB),
        (QWEN_NEXT, {}, 159.3, 24),
        (GEMMA_27B, {}, 54.86, 496),
    ],
)
def test_weights_and_a_tokens_cache_on_each_gpu(model, settings, keys, weights_gb, token_kib):
    one = replica(model(settings, **keys))
    assert one.weights() / 1e9 == pytest.approx(weights_gb, rel=0.002)
    assert one.cache_for(1) == token_kib * KIB


def test_vllm_must_hold_one_request_of_its_context_length(model):
    assert replica(model(QWEN_72B)).least_cache() == 10 * GIB
    assert replica(model(QWEN_72B, max_model_len=8192)).least_cache() == 2.5 * GIB
    assert replica(model(MISTRAL_7B)).least_cache() == 4096 * 128 * KIB
    assert replica(model(GEMMA_27B)).least_cache() == (10 * 131_072 + 52 * 1024) * 8 * KIB
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32_768}
    assert replica(model(QWEN_72B | {"rope_scaling": yarn})).least_cache() == 40 * GIB


def test_a_quantised_checkpoint_weighs_what_its_tensors_do(model):
    keys = model(QWEN_3B | {"quantization_config": {"quant_method": "compressed-tensors"}})
    tensors = {"packed": torch.zeros(100, dtype=torch.int32), "scale": torch.zeros(8).half()}
    save_file(tensors, f"{keys['model']}/model.safetensors")
    assert replica(keys).weights() == 416


def test_a_config_is_read_from_the_hub():
    one = replica({"backend": "vllm", "model": "HuggingFaceTB/SmolLM2-135M-Instruct"})
    assert (one.architecture.num_parameters, one.max_model_len) == (134_515_008, 8192)


@pytest.mark.parametrize(
    ("settings", "keys", "gpu_memory_gb", "fit"),
    [
        (QWEN_72B, {"tensor_parallel_size": 2}, 80, Fit.TIGHT),
        (QWEN_72B, {"tensor_parallel_size": 4}, 80, Fit.YES),
        (QWEN_72B, {"cpu_offload_gb": 80}, 80, Fit.YES),
        (QWEN_72B | AWQ, {}, 80, Fit.YES),
        (QWEN_7B, {"gpu_memory_utilization": 0.15}, 80, Fit.NO),
        (LLAMA_8B, {"max_model_len": -1}, 24, Fit.YES),
        # vLLM then ignores its share, and it is the other models on the GPU that may not fit.
        (QWEN_7B, {"gpu_fraction": 0.1, "kv_cache_memory_bytes": 6 * GIB}, 80, Fit.TIGHT),
    ],
)
def test_what_fits(model, settings, keys, gpu_memory_gb, fit):
    assert replica(model(settings, **keys), gpu_memory_gb).fit() is fit


@pytest.mark.parametrize("fraction", [1, 0.35])
def test_the_share_of_a_gpu_is_the_one_that_the_engine_is_given(model, fraction):
    config = VllmModel.model_validate(model(QWEN_7B, gpu_fraction=fraction))
    given = vllm.llm_settings(config)["engine_kwargs"].get("gpu_memory_utilization", 0.92)
    assert Replica.of(config, 80).budget() == pytest.approx(80 * GIB * given)


@pytest.mark.parametrize(
    ("settings", "keys", "gpu_memory_gb", "cause", "fixes"),
    [
        (QWEN_72B, {}, 80, "weights take 135.4 GiB", ["tensor_parallel_size: 4"]),
        (
            QWEN_7B,
            {"tensor_parallel_size": 8},
            80,
            "28 attention heads",
            ["tensor_parallel_size: 1"],
        ),
        (QWEN_14B, {"tensor_parallel_size": 5}, 80, "8 KV heads", ["tensor_parallel_size: 1"]),
        (QWEN_7B, {"gpu_fraction": 0.2}, 80, "may use 14.4 GiB", ["gpu_fraction: 1"]),
        (
            LLAMA_8B,
            {},
            24,
            "max_model_len (131,072) 16.0 GiB",
            ["tensor_parallel_size: 2", "engine_kwargs.max_model_len: 24576"],
        ),
        (
            QWEN_7B,
            {"kv_cache_memory_bytes": GIB},
            80,
            "kv_cache_memory_bytes is 1.0 GiB",
            ["tensor_parallel_size: 2", "engine_kwargs.max_model_len: 18432"],
        ),
        (DEEPSEEK, {}, 8, "weights take", []),
    ],
)
def test_a_misfit_is_refused_and_each_fix_works(
    tmp_path, model, settings, keys, gpu_memory_gb, cause, fixes
):
    keys = model(settings, **keys)
    with pytest.raises(InputError, match=r"config: models\.m: .*cluster\.gpu_memory_gb") as error:
        check_memory(job(tmp_path, keys, gpu_memory_gb))
    assert cause in str(error.value)
    assert re.findall(r"set ([\w.]+: \d+)", str(error.value)) == fixes
    for fix in fixes:
        fixed = overridden(keys, [fix.replace(": ", "=")], "fix")
        assert replica(fixed, gpu_memory_gb).fit() is Fit.YES


@pytest.mark.parametrize(
    ("settings", "keys", "why"),
    [
        ("{not json", {}, "not a valid JSON"),
        ({"model_type": "new", "auto_map": {"AutoConfig": "code.Config"}}, {}, "custom code"),
        (QWEN_72B | {"num_hidden_layers": 10**9}, {}, "is over 2,048"),
        (QWEN_72B | {"quantization_config": {"quant_method": "new"}}, {}, "new quantisation"),
        (QWEN_72B, {"offload_group_size": 2}, "engine_kwargs.offload_group_size"),
        (QWEN_72B, {"kv_cache_dtype": "nvfp4"}, "engine_kwargs.kv_cache_dtype"),
        (QWEN_72B, {"model": "/on/the/cluster"}, "there is no /on/the/cluster/config.json here"),
        (QWEN_72B, {"model": "s3://bucket/model"}, "object store"),
    ],
)
def test_what_is_not_understood_gives_a_warning_and_no_refusal(
    tmp_path, model, settings, keys, why
):
    (warning,) = check_memory(job(tmp_path, model(settings, **keys)))
    assert "was not checked" in warning
    assert why in warning


def test_only_models_that_a_stage_puts_on_a_gpu_are_checked(tmp_path, model):
    models = {"small": model(QWEN_7B), "big": model(QWEN_72B), "cpu": model(QWEN_72B, device="cpu")}
    stages = {name: {"policies": {"a": {"model": name}}} for name in ("small", "cpu")}
    config = job(tmp_path, None, models=models, stages=stages)
    assert not check_memory(config)
    with pytest.raises(InputError, match=r"stages\.cpu: models\.big: "):
        check_memory(config, "stages.cpu.judge.model=big")


def test_the_command_refuses_only_when_it_knows_the_gpus(tmp_path, model):
    config = write_config(tmp_path / "job.json", job(tmp_path, model(QWEN_72B), None))
    output = invoke("plan", config).output
    assert "needs 135.4 GiB for weights, and 320 KiB of KV cache for a token" in output
    assert "Nothing was checked against a GPU" in output
    with pytest.raises(InputError, match=r"job\.json: models\.m: .*set tensor_parallel_size: 4"):
        invoke("plan", config, "cluster.gpu_memory_gb=80")
    output = invoke("plan", config, "cluster.gpu_memory_gb=80", "models.m.tensor_parallel_size=8")
    assert "It fits 8 x 80 GB" in output.output
    assert "The smallest tensor_parallel_size that fits is 4" in output.output


@pytest.mark.parametrize(
    "keys",
    [{}, {"max_seats": 9}, {"max_concurrency": 5}, {"enable_prefix_caching": False}],
    ids=str,
)
def test_the_sequences_are_those_that_a_job_admits(tmp_path, model, keys, monkeypatch):
    keys = model(QWEN_7B, replicas=3, kv_cache_memory_bytes=7 * GIB, **keys)
    source = job(tmp_path, keys, max_turns=20, judge={"model": "m"})
    (finding,) = findings_of(estimate(source, ()))
    assert "holds about 131,072 tokens" in finding.verdict

    config = load_config(source)
    cell = Cell(config)
    monkeypatch.setattr(running, "cluster_gpus", lambda _: [])
    monkeypatch.setattr(vllm, "cache_tokens", lambda _: 131_072)
    model_pool = running.ModelPool(config, demand_of([cell]), cell.job.prompts, ExitStack())
    model_pool.admit({"m": None}, {"m": ChatReply("")})
    assert f"admit about {model_pool._ready['m'].max_seats:,} sequences" in finding.verdict


def test_a_plan_with_no_vllm_model_imports_no_heavy_library(tmp_path):
    code = (
        "import sys; from duologue.jobs.cli import app; app(sys.argv[1:], standalone_mode=False); "
        "assert not {'torch', 'transformers', 'ray'} & sys.modules.keys()"
    )
    command = [sys.executable, "-P", "-c", code, "plan", "mock", "cluster.gpu_memory_gb=80"]
    subprocess.run(command, cwd=tmp_path, check=True)
