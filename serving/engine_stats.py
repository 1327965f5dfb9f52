"""Readings from the replicas of a running model: vLLM's own metrics, and the use of their GPUs."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct


class EngineStats(Struct, frozen=True, kw_only=True):
    """One replica's readings. What its back end or its hardware does not report is `None`.

    The token, prefix cache and preemption counts are totals since the replica started, and the
    prefix cache's are in tokens. `kv_cache_usage` and `gpu_utilization` are between 0 and 1.
    The GPU readings cover whole devices, with any other model that shares them: the mean
    utilization of the replica's GPUs, and the sum of their memory.
    """

    num_running: int | None = None
    num_waiting: int | None = None
    prompt_tokens: int | None = None
    generation_tokens: int | None = None
    kv_cache_usage: float | None = None
    prefix_cache_queries: int | None = None
    prefix_cache_hits: int | None = None
    num_preemptions: int | None = None
    gpu_utilization: float | None = None
    gpu_memory_used_bytes: int | None = None
    gpu_memory_total_bytes: int | None = None


def gpu_readings(uuids: Sequence[str]) -> dict[str, Any]:
    """The GPU fields of `EngineStats` for these devices of this node, from NVIDIA's NVML."""
    if not uuids:
        return {}
    from ray._private.thirdparty.pynvml import pynvml as nvml

    try:
        nvml.nvmlInit()
        devices = [nvml.nvmlDeviceGetHandleByUUID(uuid) for uuid in uuids]
        memories = [nvml.nvmlDeviceGetMemoryInfo(device) for device in devices]
        percent = fmean(nvml.nvmlDeviceGetUtilizationRates(device).gpu for device in devices)
    except nvml.NVMLError:  # No NVIDIA driver, or a MIG slice, which reports no utilization.
        return {}
    return {
        "gpu_utilization": percent / 100,
        "gpu_memory_used_bytes": sum(memory.used for memory in memories),
        "gpu_memory_total_bytes": sum(memory.total for memory in memories),
    }


def gpu_uuid(device: Any) -> str | None:
    """NVML's name for a torch device. Its index there may differ from the index that torch has."""
    import torch

    if torch.device(device).type != "cuda":
        return None
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}"
