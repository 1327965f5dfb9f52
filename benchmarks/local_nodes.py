"""A Ray cluster of several nodes on loopback. Use it in a program that has not imported Ray."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from duologue.cluster.connection import Cluster, environment, head_home, lean_nodes

SMALL_NODE: dict[str, Any] = {"object_store_memory": 200 * 2**20, "include_dashboard": False}


@contextmanager
def local_nodes(*cores: int, **system_config: object) -> Iterator[Any]:
    """A head that offers no CPUs, and a worker node with each of these numbers of logical cores."""
    with Cluster("local").settings(), head_home() as home, lean_nodes():
        from ray.cluster_utils import Cluster as Nodes

        nodes = Nodes(initialize_head=False)
        try:
            with environment({"HOME": home}):
                nodes.add_node(num_cpus=0, _system_config=system_config, **SMALL_NODE)
            for number in cores:
                add_node(nodes, number)
            yield nodes
        finally:
            nodes.shutdown()


def add_node(nodes: Any, cores: int) -> Any:
    # A node unpacks a job's files afresh, so in one folder it would delete another's.
    own = f"runtime_{os.urandom(4).hex()}"
    return nodes.add_node(num_cpus=cores, wait=False, runtime_env_dir_name=own, **SMALL_NODE)
