"""The GPU or the CPU cores that a replica runs on."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import psutil


class Device(NamedTuple):
    """A replica's share of a GPU, or else how many replicas share the CPU's cores."""

    gpus: float
    num_on_cpu: int
    # In the user's own process, whose settings are left alone.
    is_inline: bool = False

    def starting(self) -> AbstractContextManager[None]:
        if self.is_inline:
            return nullcontext()
        import ray

        from duologue.serving.replicas import starting_replica

        return starting_replica(ray.get_gpu_ids() if 0 < self.gpus < 1 else ())

    def claim(self) -> str:
        """Call in the replica. Ray would give torch one thread, as it reserves less than a core."""
        import torch

        if self.gpus or self.is_inline:
            return "cuda" if self.gpus else "cpu"
        allowed = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        usable = min(allowed or 1, max(2, psutil.cpu_count(logical=False) or 1))
        torch.set_num_threads(max(1, usable // self.num_on_cpu))
        return "cpu"
