"""Whether a cluster can ever hold a job's models, since Ray would wait for them for ever.

Ray does the real placing, and may do worse. It may put two shares of a GPU on two GPUs, so the
larger presets use no shares. It may also scatter one-GPU replicas so that a larger replica spans
two nodes and is slower. `ray list placement-groups --detail` shows where each one went.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from typing import NamedTuple

from duologue.config.models import Replicated, VllmModel
from duologue.config.services import EndpointEmbedder, Hosted
from duologue.errors import InputError

# Stands for a node group with no upper bound.
_UNBOUNDED_NODES = 1024
_ACCELERATOR = "accelerator_type:"


class Gpu(NamedTuple):
    """One GPU of a cluster. A node group that has yet to start may not say which kind it has."""

    accelerator_type: str | None
    is_running: bool = True
    node: str = ""

    def suits(self, wanted: str | None) -> bool:
        unknown = self.accelerator_type is None and not self.is_running
        return wanted is None or unknown or self.accelerator_type == wanted


def cluster_gpus(engine: str = "ray") -> list[Gpu]:
    """Every GPU that the cluster has, or that its autoscaler may add. Inline, torch's first."""
    if engine == "inline":
        torch = find_spec("torch") and import_module("torch")
        return [Gpu(None)] if torch and torch.cuda.is_available() else []
    import ray
    from ray._private.state import state

    alive = [node for node in ray.nodes() if node["Alive"]]
    running = [gpu for node in alive for gpu in _gpus(node["Resources"], node["NodeID"])]
    autoscaler = state.get_cluster_config()
    possible = [
        gpu._replace(is_running=False)
        for group in (autoscaler.node_group_configs if autoscaler else ())
        for number in range(
            _UNBOUNDED_NODES if group.max_count < 0 else min(group.max_count, _UNBOUNDED_NODES)
        )
        for gpu in _gpus(group.resources, f"{group.name}-{number}")
    ]
    return possible if len(possible) > len(running) else running


def _gpus(resources: Mapping[str, float], node: str) -> list[Gpu]:
    kinds = [key.removeprefix(_ACCELERATOR) for key in resources if key.startswith(_ACCELERATOR)]
    return [Gpu(kinds[0] if kinds else None, node=node)] * int(resources.get("GPU", 0))


def _gpu_shares(models: Mapping[str, Hosted], gpus: Sequence[Gpu]) -> dict[str, float]:
    """The share of a GPU that each worker of each model reserves; 0 on the CPU.

    Those of plain torch with no `gpu_fraction` divide the GPUs that the others leave. If none is
    left, those with `device: auto` run on the CPU.
    """
    shares: dict[str, float] = {}
    flexible: dict[str, Replicated] = {}
    for name, config in models.items():
        if (
            isinstance(config, EndpointEmbedder)
            or config.device == "cpu"
            or (config.device == "auto" and not gpus)
        ):
            shares[name] = 0
        elif isinstance(config, Replicated) and config.gpu_fraction is None:
            flexible[name] = config
        else:
            shares[name] = config.gpu_fraction or 1
    num_free = len(gpus) - math.ceil(_reserved(models, shares) - 1e-9)
    num_replicas = sum(config.replicas for config in flexible.values())
    for name, config in flexible.items():
        if num_free > 0:
            shares[name] = math.floor(100 / math.ceil(num_replicas / num_free)) / 100
        else:
            shares[name] = 1 if config.device == "gpu" else 0
    return shares


def _reserved(models: Mapping[str, Hosted], shares: Mapping[str, float]) -> float:
    return sum(share * num_workers(models[name]) for name, share in shares.items())


class Capacity:
    """A job's deployments and a cluster's GPUs. `reserved` is how many GPUs all of them take.

    The workers of a replica with adapters read them from its node's disk, so they share that node.
    """

    def __init__(
        self, models: Mapping[str, Hosted], gpus: Sequence[Gpu], with_adapters: Collection[str] = ()
    ) -> None:
        self.shares = _gpu_shares(models, gpus)
        self.reserved = _reserved(models, self.shares)
        self.fits = cache(lambda names: not self._misfit(names, with_adapters))
        self._models, self._gpus, self._with_adapters = models, gpus, with_adapters

    def check(self, names: Collection[str]) -> None:
        """Raises `InputError` if these deployments can never be up together."""
        if not (name := self._misfit(names, self._with_adapters)):
            return
        needs = "; ".join(map(self.describe, self._on_gpus(names)))
        kinds = sorted({gpu.accelerator_type for gpu in self._gpus if gpu.accelerator_type})
        has = f"{len(self._gpus)} GPU(s)" + (f" ({', '.join(kinds)})" if kinds else "")
        fix = "Lower replicas, tensor_parallel_size or gpu_fraction, or add GPUs."
        if not self._misfit(names, ()):
            has += f", {max(Counter(gpu.node for gpu in self._gpus).values())} on its largest node"
            fix = (
                "A replica with adapters needs all its GPUs on one node. Lower tensor_parallel_size"
                " or replicas, merge the adapters into their base, or use larger nodes."
            )
        raise InputError(
            f"{name}: the cluster can never fit it. It has at most {has}, and the job needs at "
            f"once: {needs}. {fix} If nodes will join later, set cluster.check_capacity: false."
        )

    def describe(self, name: str) -> str:
        """Its replicas, and the GPUs of each."""
        config = self._models[name]
        each = _workers_per_replica(config)
        gpus = f"{each * self.shares[name]:g} {_kind(config) or 'GPU'}"
        return f"{num_workers(config) // each:,} x {gpus} for {name}"

    def _on_gpus(self, names: Collection[str]) -> list[str]:
        return [name for name in self._models if name in names and self.shares[name]]

    def _misfit(self, names: Collection[str], with_adapters: Collection[str]) -> str | None:
        """Places each worker on one GPU, the choosiest and largest first. Gives what is left."""
        models, shares, gpus = self._models, self.shares, self._gpus
        room = [1.0] * len(gpus)
        nodes: dict[str, list[int]] = {}
        for index, gpu in enumerate(gpus):
            nodes.setdefault(gpu.node, []).append(index)

        def num_together(name: str) -> int:
            return _workers_per_replica(models[name]) if name in with_adapters else 1

        def take(name: str, among: Iterable[int], count: int) -> bool:
            kind, share = _kind(models[name]), shares[name]
            places = (
                index
                for index in among
                if gpus[index].suits(kind)
                for _ in range(math.floor((room[index] + 1e-9) / share))
            )
            if len(chosen := list(islice(places, count))) < count:
                return False
            for index in chosen:
                room[index] -= share
            return True

        on_gpus = self._on_gpus(names)
        on_gpus.sort(key=lambda name: (not _kind(models[name]), -num_together(name), -shares[name]))
        for name in on_gpus:
            left, size = num_workers(models[name]), num_together(name)
            for node in sorted(nodes.values(), key=len):
                while left and take(name, node, size):
                    left -= size
            if left:
                return name
        return None


def num_workers(config: Hosted) -> int:
    if not isinstance(config, VllmModel):
        return config.replicas if isinstance(config, Replicated) else 1
    return config.min_replicas * _workers_per_replica(config)


def _workers_per_replica(config: Hosted) -> int:
    if not isinstance(config, VllmModel):
        return 1
    return config.tensor_parallel_size * int(config.engine_kwargs.get("pipeline_parallel_size", 1))


def _kind(config: Hosted) -> str | None:
    return config.accelerator_type if isinstance(config, VllmModel) else None
