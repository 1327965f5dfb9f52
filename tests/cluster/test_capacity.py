from collections import Counter

import pytest
import ray
from pydantic import TypeAdapter
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

from duologue.cluster.capacity import Capacity, Gpu, cluster_gpus
from duologue.config.models import ModelConfig
from duologue.errors import InputError

A100, L4 = Gpu("A100"), Gpu("L4")


def models(backend="vllm", **named):
    parse = TypeAdapter(ModelConfig).validate_python
    return {name: parse({"backend": backend, "model": "m"} | keys) for name, keys in named.items()}


def fit(configs, gpus, with_adapters=()):
    Capacity(configs, gpus, with_adapters).check(configs)


@pytest.mark.parametrize(
    ("configs", "just_enough"),
    [
        (models(a={"replicas": 2, "tensor_parallel_size": 2}, b={}), [A100] * 5),
        (models(a={"gpu_fraction": 0.5}, b={"gpu_fraction": 0.5}), [A100]),
        (models(a={"gpu_fraction": 0.6, "replicas": 3}), [A100] * 3),
        (models(a={"autoscaling": {"min_replicas": 2, "max_replicas": 99}}), [A100] * 2),
        (models(a={}, b={"accelerator_type": "A100"}), [A100, L4]),
        (models(a={"accelerator_type": "A100"}), [L4, L4, A100]),
        (models(a={"accelerator_type": "A100"}), [Gpu(None, is_running=False)]),
        (models(a={"engine_kwargs": {"pipeline_parallel_size": 2}}), [A100] * 2),
        (models("local", a={"device": "gpu"}), [A100]),
    ],
)
def test_models_fit_with_just_enough_gpus_and_not_with_one_fewer(configs, just_enough):
    fit(configs, just_enough)
    with pytest.raises(InputError, match=r"\w+: the cluster can never fit it"):
        fit(configs, just_enough[:-1])


def test_local_models_share_the_gpus_that_are_left_or_use_the_cpu():
    configs = models("local", a={}, b={}, c={"device": "cpu"}) | models(big={})
    assert Capacity(configs, [A100] * 3).shares == {"a": 1, "b": 1, "c": 0, "big": 1}
    assert Capacity(configs, [A100] * 2).shares == {"a": 0.5, "b": 0.5, "c": 0, "big": 1}
    assert Capacity(configs, [A100]).shares == {"a": 0, "b": 0, "c": 0, "big": 1}


def test_gpus_that_the_autoscaler_may_add_are_counted(ray_cluster):
    assert cluster_gpus() == []
    client = ray._private.worker.global_worker.gcs_client
    group = NodeGroupConfig(name="gpus", resources={"GPU": 4}, max_count=3)
    client.report_cluster_config(ClusterConfig(node_group_configs=[group]).SerializeToString())
    try:
        assert list(Counter(gpu.node for gpu in cluster_gpus()).values()) == [4, 4, 4]
    finally:
        client.report_cluster_config(ClusterConfig().SerializeToString())


def nodes(*sizes):
    return [Gpu(None, node=str(node)) for node, size in enumerate(sizes) for _ in range(size)]


@pytest.mark.parametrize(
    ("keys", "too_small", "large_enough"),
    [
        ({"tensor_parallel_size": 4}, (2, 2, 2), (1, 4)),
        ({"tensor_parallel_size": 4, "replicas": 3}, (7, 7), (4, 9)),
        ({"engine_kwargs": {"pipeline_parallel_size": 2}}, (1, 1, 1), (2, 1)),
    ],
)
def test_a_replica_with_adapters_needs_its_gpus_on_one_node(keys, too_small, large_enough):
    configs = models(plain={}, tuned=keys)
    fit(configs, nodes(*too_small))
    fit(configs, nodes(*large_enough), ["tuned"])
    with pytest.raises(InputError, match=f"tuned: .* {max(too_small)} on its largest .* one node"):
        fit(configs, nodes(*too_small), ["tuned"])
