"""The `vllm` back end: Ray Serve LLM replicas. Only `vllm_replica` needs vLLM to be installed."""

import logging
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from ray import serve

from duologue.config.models import VllmModel
from duologue.errors import InputError
from duologue.serving.adapter_upload import NO_ADAPTERS, UploadedAdapters
from duologue.serving.backend import Backend
from duologue.serving.replicas import REPLICA_CPUS, common_options
from duologue.serving.serve_backend import ServeBackend
from duologue.threads import run_async

# The share of its gpu_fraction that an engine on a shared GPU may fill.
GPU_MEMORY_UTILIZATION = 0.9
# The values that vLLM takes for max_lora_rank. It pads an adapter of a lower rank.
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
WORKER_EXTENSION = "duologue.serving.vllm_worker.WorkerExtension"


def llm_settings(config: VllmModel, adapters: UploadedAdapters = NO_ADAPTERS) -> dict[str, Any]:
    """The arguments of Ray's `LLMConfig`."""
    engine: dict[str, Any] = {
        "tensor_parallel_size": config.tensor_parallel_size,
        "enable_prefix_caching": config.enable_prefix_caching,
        "enable_prompt_tokens_details": True,
        "worker_extension_cls": WORKER_EXTENSION,
        # Otherwise a model's own generation_config.json adds top-k and penalties unasked.
        "generation_config": "vllm",
    }
    if config.revision:
        engine["revision"] = config.revision
    if config.gpu_fraction < 1:
        engine["gpu_memory_utilization"] = GPU_MEMORY_UTILIZATION * config.gpu_fraction
    deployment = common_options(config.max_ongoing_requests) | {
        "ray_actor_options": {"num_cpus": REPLICA_CPUS},
    }
    if config.autoscaling:
        deployment["autoscaling_config"] = config.autoscaling.model_dump()
    else:
        deployment["num_replicas"] = config.min_replicas
    worker = {"GPU": config.gpu_fraction} if config.device == "gpu" else {"CPU": REPLICA_CPUS}
    placement: dict[str, Any] = {"bundle_per_worker": worker}
    if adapters.ids:
        # Each worker reads the adapters from the folder that its replica wrote.
        placement["strategy"] = "STRICT_PACK"
    return {
        "model_loading_config": {"model_id": config.model, "model_source": config.model},
        "engine_kwargs": engine | config.engine_kwargs | _merged_options(config, adapters),
        # Ray refuses to log an engine's metrics if the engine keeps none.
        "log_engine_metrics": not config.engine_kwargs.get("disable_log_stats"),
        "deployment_config": deployment,
        "accelerator_type": config.accelerator_type,
        "accelerator_config": {"kind": config.device},
        "placement_group_config": placement,
        "runtime_env": {
            "env_vars": {
                "VLLM_NO_USAGE_STATS": "1",
                # What each worker asks Ray for. Its default of 1 fits no fractional bundle.
                "VLLM_RAY_PER_WORKER_GPUS": str(config.gpu_fraction),
            }
        },
    }


def _merged_options(config: VllmModel, adapters: UploadedAdapters) -> dict[str, Any]:
    """The engine options that are not simply replaced by those in `engine_kwargs`."""
    grammar = config.engine_kwargs.get("structured_outputs_config") or {}
    if isinstance(grammar, dict) and "backend" not in grammar:
        # Under xgrammar, vLLM's default, a string of limited length can hold no quotation mark.
        grammar = {"backend": "guidance", "disable_any_whitespace": True} | grammar
    return {"structured_outputs_config": grammar} | _lora_options(config, adapters)


def _lora_options(config: VllmModel, adapters: UploadedAdapters) -> dict[str, Any]:
    """A slot for each adapter, so that none is swapped out."""
    if not adapters.ids:
        return {}
    rank = next((rank for rank in LORA_RANKS if rank >= adapters.max_rank), None)
    if rank is None:
        raise InputError(
            f"An adapter of {config.model} has rank {adapters.max_rank}, and vLLM serves at most "
            f"{LORA_RANKS[-1]}. Train one of a lower rank, or use backend: local."
        )
    return {
        "enable_lora": True,
        "max_loras": len(adapters.ids),
        "max_lora_rank": rank,
        "worker_extension_cls": WORKER_EXTENSION,
    }


def check_vllm(name: str, config: VllmModel) -> None:
    """Refuse, without starting Ray, a missing vLLM or an option that cannot work."""
    memory_share = config.engine_kwargs.get("gpu_memory_utilization")
    if isinstance(memory_share, int | float) and config.gpu_fraction < min(1, memory_share):
        raise InputError(
            f"models.{name}.engine_kwargs.gpu_memory_utilization: {memory_share:g} of the GPU's "
            f"memory is more than the model's gpu_fraction of {config.gpu_fraction:g}, and other "
            "models may be given the rest. Remove it, or raise gpu_fraction."
        )
    if find_spec("vllm") is None:
        raise InputError(
            f"models.{name}.backend: vLLM is not installed. In Duologue's checkout, run "
            "pip install '.[vllm]' (it needs CUDA). Without a GPU, use backend: local."
        )
    root_logger = logging.getLogger()
    handlers, level = root_logger.handlers[:], root_logger.level
    try:
        from duologue.serving.vllm_replica import checked_llm_config
    except ImportError as error:
        raise InputError(
            f"models.{name}.backend: this vLLM does not load with Ray {version('ray')} ({error}). "
            "In Duologue's checkout, run pip install '.[vllm]' for the pair that works."
        ) from None
    finally:
        # Importing ray.serve.llm makes every library print its INFO lines as JSON.
        root_logger.handlers = handlers
        root_logger.setLevel(level)
    checked_llm_config(name, llm_settings(config))


def check_memory_share(memory_share: float, gpu_fraction: float) -> None:
    """With `kv_cache_memory_bytes`, vLLM itself pays no heed to an engine's share of the GPU."""
    if memory_share > gpu_fraction:
        raise ValueError(
            f"The engine holds {memory_share:.0%} of its GPU's memory, and its gpu_fraction is "
            f"{gpu_fraction:g}, so whatever shares the GPU would run out. Lower "
            "engine_kwargs.kv_cache_memory_bytes, or raise gpu_fraction."
        )


def vllm_application(name: str, config: VllmModel, adapters: UploadedAdapters) -> serve.Application:
    from duologue.serving.vllm_replica import VllmReplica, checked_llm_config

    settings = llm_settings(config, adapters)
    options = VllmReplica.get_deployment_options(checked_llm_config(name, settings))
    return serve.deployment(**options)(VllmReplica).bind(
        settings, config.chat_template_kwargs, adapters
    )


def cache_tokens(backend: Backend) -> int | None:
    """The size of one replica's KV cache."""
    assert isinstance(backend, ServeBackend)
    return run_async(backend.call("cache_tokens", None, None))
