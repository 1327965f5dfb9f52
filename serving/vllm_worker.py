"""Methods that vLLM adds to each of its workers, so that a replica can ask what they loaded."""

from typing import Any

from duologue.serving.engine_stats import gpu_uuid


class WorkerExtension:
    """vLLM's `worker_extension_cls`. It becomes a base class of the worker, which is `self`."""

    def duologue_gpu(self: Any) -> dict[str, Any] | None:
        """The worker's GPU, and the share of its memory that torch holds. `None` on a CPU."""
        import torch

        if not (uuid := gpu_uuid(self.device)):
            return None
        total = torch.cuda.get_device_properties(self.device).total_memory
        return {"uuid": uuid, "memory_share": torch.cuda.memory_reserved(self.device) / total}

    def duologue_applied_matrices(self: Any, names: list[str]) -> list[str]:
        """Those of these names of LoRA matrices that match a layer. vLLM skips the others."""
        from vllm.lora.utils import parse_fine_tuned_lora_name

        manager = self.model_runner.lora_manager._adapter_manager
        layers = set(manager.modules).union(*manager.packed_modules.values())
        mapper = getattr(manager.model, "hf_to_vllm_mapper", None)
        renames = mapper.get_rename_mapper() if mapper else None
        return [name for name in names if parse_fine_tuned_lora_name(name, renames)[0] in layers]
