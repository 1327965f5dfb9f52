"""Runs a job on one node, adds a second, and then removes the first. Prints what it saw.

A program of its own, since a process can be connected to only one cluster.
"""

import json
import os
import sys
import threading
import time

from benchmarks.local_nodes import add_node, local_nodes


def main(nodes, out):
    import ray

    import duologue
    from duologue.actors import sizes
    from tests.helpers.faults import live_actors, long_job, wait_for
    from tests.helpers.servers import ScriptedServer

    def actors_on(node):
        own = (one for one in live_actors("-runner-") if one["Address"]["NodeID"] == node.node_id)
        return [actor["Name"].split("-", 2)[2] for actor in own]

    def shards():
        return {name.partition("-")[0] for name in os.listdir(f"{out}/journal")}

    first, is_quick = add_node(nodes, 1), threading.Event()
    ray.init(address=nodes.address, log_to_driver=False)
    sizes.UNITS_PER_RUNNER = 2
    with ScriptedServer() as server:
        server.script = lambda body: time.sleep(0 if is_quick.is_set() else 0.8)
        job = threading.Thread(target=duologue.run, args=[long_job(server.url, out)], daemon=True)
        try:
            job.start()
            wait_for(lambda: len(server.bodies) > 10)
            second = add_node(nodes, 1)
            wait_for(lambda: len(shards()) > 1)
            seen = {"first": actors_on(first), "second": actors_on(second)}
            seen["num_shards"] = len(shards())
            nodes.remove_node(first, allow_graceful=False)
            wait_for(lambda: not actors_on(first))
            is_quick.set()
            job.join()
        finally:
            ray.shutdown()
    print(json.dumps(seen | {"num_requests": len(server.bodies)}))


if __name__ == "__main__":
    # Ray would take 15 s to give up on a node. One that is only slow still has 10 s for each check.
    with local_nodes(health_check_period_ms=200) as cluster:
        main(cluster, sys.argv[1])
