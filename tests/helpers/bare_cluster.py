"""Two Ray nodes on loopback, in a Python that has all of Duologue's dependencies but not Duologue.

Run as a program, it starts the nodes, and keeps them until its input closes.
"""

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class BareCluster(NamedTuple):
    url: str
    address: str
    # What a client needs, the token among it.
    environment: dict[str, str]
    python: Path
    session: Path


def bare_python(folder, without=("duologue",)):
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in without):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


@contextmanager
def bare_cluster(python, **variables):
    import psutil

    from duologue.cluster.connection import Cluster, head_home
    from duologue.cluster.reaper import reaping

    # Short, since Ray's sockets go there.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as scratch, head_home() as home:
        with Cluster("local").settings():
            client = os.environ | {"RAY_TMPDIR": scratch, "PYTHONDONTWRITEBYTECODE": ""}
        client.pop("PYTHONPATH", None)
        own = {"HOME": home, "PATH": f"{python.parent}:{client['PATH']}", **variables}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            subprocess.Popen(
                [python, "-P", __file__], env=client | own, cwd=home, **pipes
            ) as nodes,
            reaping([psutil.Process(nodes.pid)]),
        ):
            url, address = nodes.stdout.readline().split()
            yield BareCluster(url, address, client, python, Path(scratch, "ray", "session_latest"))


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


if __name__ == "__main__":
    from ray.cluster_utils import Cluster as Nodes

    nodes, port = Nodes(), _free_port()
    each = {"num_cpus": 2, "num_gpus": 1, "object_store_memory": 200 * 2**20}
    nodes.add_node(
        include_dashboard=True,
        dashboard_host="127.0.0.1",
        dashboard_port=port,
        dashboard_agent_listen_port=_free_port(),
        no_monitor=True,
        **each,
    )
    # A node deletes and unpacks a job's files afresh, so in one folder it would take the other's.
    nodes.add_node(runtime_env_dir_name="second_node", **each)
    print(f"http://127.0.0.1:{port} {nodes.address}", flush=True)
    sys.stdin.read()
    nodes.shutdown()
