"""Places the cluster presets and runs a job in waves, on loopback nodes with logical GPUs.

A program of its own, since a process can be connected to only one cluster. It writes what it saw
to FOLDER/seen.json.
"""

import json
import os
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from duologue.cluster.connection import Cluster, head_home, lean_nodes

PATIENCE_S = 120
# A process takes seconds to start, so the other presets only reserve their placement groups.
WITH_PROCESSES = {"also/1-gpu", "also/16-gpus"}


class IdleService:
    def __init__(self, *_):
        pass

    def reconfigure(self, _):
        pass


def free_gpus(expected):
    """Once that many are free, or else in the end. Nodes report with a delay."""
    import ray

    deadline = time.monotonic() + PATIENCE_S
    while (free := round(ray.available_resources().get("GPU", 0), 2)) != expected:
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)
    return free


@contextmanager
def reserved(groups):
    import ray
    from ray.util import placement_group, placement_group_table, remove_placement_group

    made = [placement_group(bundles, strategy) for bundles, strategy in groups]
    deadline = time.monotonic() + PATIENCE_S
    while any(placement_group_table(one)["state"] != "CREATED" for one in made):
        assert time.monotonic() < deadline, ray.available_resources()
        time.sleep(0.02)
    yield
    for one in made:
        remove_placement_group(one)


def place(stage, with_processes):
    """Gives the GPUs that are free while the stage is up."""
    from benchmarks.scripted_replica import replica_group
    from duologue.actors.trainer import WORKER_CPUS
    from duologue.cluster.capacity import cluster_gpus
    from duologue.cluster.waves import Placement
    from duologue.config.models import VllmModel
    from duologue.jobs.train.capacity import place_trials
    from duologue.serving.adapter_upload import UploadedAdapters
    from duologue.serving.hosting import hosted
    from duologue.serving.replicas import REPLICA_CPUS

    gpus, groups = cluster_gpus(), []
    placed = Placement(stage.hosted, gpus, stage.with_adapters)
    assert placed.fits(frozenset(stage.hosted))
    for name, model in () if with_processes else stage.hosted.items():
        if isinstance(model, VllmModel):
            adapters = UploadedAdapters(("adapter",) * (name in stage.with_adapters))
            groups += [replica_group(model, adapters)] * model.min_replicas
        else:
            groups += [
                ([{"CPU": REPLICA_CPUS, "GPU": placed.shares[name]}], "PACK")
            ] * model.replicas
    if train := stage.config.train:
        trials = place_trials(train, stage.hosted, gpus, 0, is_checked=True)
        workers = [{"CPU": WORKER_CPUS, "GPU": trials.gpus}] * train.workers
        groups += [(workers, "PACK")] * min(trials.num_at_once, len(train.points()))
    with ExitStack() as stack:
        if with_processes:
            stack.enter_context(hosted(stage.hosted, placed.shares, PATIENCE_S))
        stack.enter_context(reserved(groups))
        return free_gpus(0)


def place_presets(num_gpus):
    from tests.helpers.presets import SIZES, stages_of

    return {
        f"{preset} {name}": [place(stage, preset in WITH_PROCESSES), free_gpus(num_gpus)]
        for preset in SIZES
        if SIZES[preset] == num_gpus
        for name, stage in stages_of(preset).items()
    }


def refusal_of_a_wide_replica():
    from duologue.cluster.capacity import Capacity, cluster_gpus
    from duologue.config.models import VllmModel
    from duologue.errors import InputError

    models = {"wide": VllmModel(backend="vllm", model="m", tensor_parallel_size=16)}
    Capacity(models, cluster_gpus()).check(models)
    try:
        Capacity(models, cluster_gpus(), models).check(models)
    except InputError as error:
        return str(error)


def run_in_waves(model, out):
    import duologue

    duologue.run(
        {
            "out": out,
            "tasks": {"limit": 2},
            "max_turns": 2,
            "models": dict.fromkeys(["a", "b", "c", "judge"], model | {"device": "gpu"}),
            "policies": {name: {"model": name} for name in "abc"},
            "pairings": "all",
            "judge": {"model": "judge"},
        }
    )


def main(folder):
    import ray
    from ray.cluster_utils import Cluster as Nodes

    from benchmarks.scripted_replica import scripted_vllm
    from tests.helpers.presets import GPUS_PER_NODE

    def add_nodes(num_nodes, num_gpus):
        added = [
            nodes.add_node(num_cpus=4, num_gpus=num_gpus, wait=False, **small)
            for _ in range(num_nodes)
        ]
        nodes.wait_for_nodes(PATIENCE_S)
        return added

    nodes = Nodes(initialize_head=False)
    small = {"object_store_memory": 80 * 2**20, "include_dashboard": False}
    idle = {"prestart_worker_first_driver": False, "enable_worker_prestart": False}
    try:
        nodes.add_node(num_cpus=0, num_gpus=0, _system_config=idle, **small)
        ray.init(address=nodes.address, log_to_driver=False)
        services = dict.fromkeys(["EmbedderReplica", "SurrogateReplica"], IdleService)
        with (
            scripted_vllm(latency_s=0) as model,
            patch.multiple("duologue.serving.services", **services),
        ):
            small_nodes = add_nodes(1, 1)
            stages = place_presets(1)
            small_nodes += add_nodes(1, 1)
            run_in_waves(model, folder / "waves")
            seen = {"free_after_waves": free_gpus(2)}
            for node in small_nodes:
                nodes.remove_node(node)
            add_nodes(2, GPUS_PER_NODE)
            stages |= place_presets(16)
            seen["refusal"] = refusal_of_a_wide_replica()
            add_nodes(6, GPUS_PER_NODE)
            stages |= place_presets(64)
    finally:
        ray.shutdown()
        nodes.shutdown()
    (folder / "seen.json").write_text(json.dumps(seen | {"stages": stages}))


if __name__ == "__main__":
    with Cluster("local").settings(), head_home() as home, lean_nodes():
        os.environ["HOME"] = home
        main(Path(sys.argv[1]))
