"""Runs a job on a two-node cluster and removes one node midway. Prints the actors that it held.

A program of its own, since a process can be connected to only one cluster.
"""

import json
import os
import sys
import threading

from duologue.cluster.connection import Cluster, head_home, lean_nodes


def main(out):
    import ray
    from ray.cluster_utils import Cluster as Nodes

    import duologue
    from tests.helpers.faults import EVERY_POOL, at_requests, live_actors, long_job
    from tests.helpers.servers import ScriptedServer

    def hold_until_removed():
        remove_now.set()
        is_removed.wait(120)

    lost, remove_now, is_removed = [], threading.Event(), threading.Event()
    # The head offers no CPUs, so all but the pinned actors start on the node that will go.
    nodes = Nodes(initialize_head=False)
    small = {"object_store_memory": 200 * 2**20, "include_dashboard": False}
    # Ray would take 15 s to give up on a node. One that is only slow still has 10 s for each check.
    nodes.add_node(num_cpus=0, _system_config={"health_check_period_ms": 200}, **small)
    doomed = nodes.add_node(num_cpus=2, **small)
    ray.init(address=nodes.address, log_to_driver=False)

    with ScriptedServer() as server:
        server.script = at_requests({60: hold_until_removed})
        config = long_job(server.url, out, cluster=EVERY_POOL)
        job = threading.Thread(target=duologue.run, args=[config])
        try:
            job.start()
            assert remove_now.wait(120)
            for actor in live_actors("duologue-"):
                if actor["Address"]["NodeID"] == doomed.node_id:
                    lost.append(actor["Name"].split("-", 2)[2])
            nodes.remove_node(doomed, allow_graceful=False)
            is_removed.set()
            nodes.add_node(num_cpus=2, wait=False, **small)
            job.join()
        finally:
            ray.shutdown()
            nodes.shutdown()
    print(json.dumps(lost))


if __name__ == "__main__":
    with Cluster("local").settings(), head_home() as home, lean_nodes():
        os.environ["HOME"] = home
        main(sys.argv[1])
