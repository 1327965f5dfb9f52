"""The presets' placement, as Ray Serve LLM and vLLM's Ray executor work it out themselves."""

from types import SimpleNamespace

import pytest

from benchmarks.scripted_replica import replica_group
from duologue.cluster.connection import Cluster, environment
from duologue.config.models import VllmModel
from duologue.serving.adapter_upload import UploadedAdapters
from duologue.serving.vllm import llm_settings
from tests.helpers.presets import SIZES, stages_of

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def logical_gpus():
    cluster = Cluster("local")
    with cluster.settings(), cluster.connected(num_cpus=4, num_gpus=4):
        yield


def gpu_ids_of_workers(options, size):
    """Reserves a replica's bundles, and runs a task where the executor would start each worker."""
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
    from vllm.v1.executor import ray_utils
    from vllm.v1.executor.ray_executor_v2 import RayExecutorV2

    group = ray.util.placement_group(
        options["placement_group_bundles"], options["placement_group_strategy"]
    )
    assert group.wait(60)
    parallel = SimpleNamespace(placement_group=group, world_size=size, tensor_parallel_size=size)
    ray_utils.initialize_ray_cluster(parallel, require_gpu_on_driver=False)
    with environment(options["ray_actor_options"]["runtime_env"]["env_vars"]):
        resources = RayExecutorV2._get_actor_resource_kwargs()
    worker = ray.remote(lambda: ray.get_gpu_ids())
    tasks = [
        worker.options(
            num_cpus=0,
            scheduling_strategy=PlacementGroupSchedulingStrategy(group, bundle),
            **resources,
        ).remote()
        for bundle, *_ in ray_utils.get_bundles_sorted_by_node(group)
    ]
    ids = ray.get(tasks, timeout=60)
    ray.util.remove_placement_group(group)
    return ids


@pytest.mark.parametrize("preset", SIZES)
def test_each_worker_of_each_model_gets_a_gpu_of_its_own_in_its_bundle(preset, logical_gpus):
    """test_placement.py puts the bundles of `replica_group` on clusters of the presets' sizes."""
    from duologue.serving.vllm_replica import VllmReplica, checked_llm_config

    models = [
        (name, model, UploadedAdapters(("adapter",) * (name in stage.with_adapters)))
        for stage in stages_of(preset).values()
        for name, model in stage.hosted.items()
        if isinstance(model, VllmModel)
    ]
    assert models
    for name, model, adapters in models:
        llm = checked_llm_config(name, llm_settings(model, adapters))
        options = VllmReplica.get_deployment_options(llm)
        bundles = [
            {resource: amount for resource, amount in bundle.items() if amount}
            for bundle in options["placement_group_bundles"]
        ]
        assert (bundles, options["placement_group_strategy"]) == replica_group(model, adapters)
        ids = gpu_ids_of_workers(options, model.tensor_parallel_size)
        assert len({gpu for (gpu,) in ids}) == model.tensor_parallel_size
