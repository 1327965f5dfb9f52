"""What all Serve deployments of models share."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private.constants import SERVE_CONTROLLER_NAME, SERVE_NAMESPACE
from ray.serve.schema import DeploymentDetails, ReplicaDetails

# A fraction, so that several models and the actors all fit on a 2-core machine.
REPLICA_CPUS = 0.25
LOOPBACK = "127.0.0.1"
CONSTRUCTOR_FAILED = "The replica failed to start."
# Serve sees only exchanges, of which a caller keeps one or two open. They must never queue.
MAX_OPEN_EXCHANGES = 10_000


def common_options(max_ongoing_requests: int) -> dict[str, Any]:
    """The options of a deployment whose class extends `Replica`."""
    return {
        "max_ongoing_requests": MAX_OPEN_EXCHANGES,
        "user_config": {"max_ongoing_requests": max_ongoing_requests},
        # This counts all replicas' failures together. `StartupWatch` gives up well before it.
        "max_constructor_retry_count": 10_000,
        # A burst of work can make a live engine miss the default of 10 or 30 s.
        "health_check_timeout_s": 180,
        # Calls still open when a job ends have nobody waiting for them.
        "graceful_shutdown_timeout_s": 2,
        "graceful_shutdown_wait_loop_s": 0.1,
        "logging_config": {"enable_access_log": False},
    }


@contextmanager
def starting_replica(shared_gpus: Sequence[int | str] = ()) -> Iterator[None]:
    """Enter in a replica's constructor, with Ray's id of the GPU if the replica shares one.

    Replicas that share a GPU load one at a time. vLLM sizes its KV cache by how much of the whole
    GPU's memory went while it loaded, so it would count a neighbour's weights as its own.
    """
    _follow_node_to_loopback()
    node = ray.get_runtime_context().get_node_id()
    own_node: Any = ray._private.worker._global_node
    folder = Path(own_node.get_session_dir_path())
    try:
        with ExitStack() as locks:
            for gpu in shared_gpus:
                print(f"Waiting until no other model is loading on GPU {gpu}.", flush=True)
                locks.enter_context(FileLock(folder / f"duologue-gpu-{node}-{gpu}.lock"))
            yield
    except Exception:
        # Serve keeps only the latest error of all replicas, and only for a moment.
        print(f"\n{traceback.format_exc()}\n{CONSTRUCTOR_FAILED}", file=sys.stderr, flush=True)
        raise


def _follow_node_to_loopback() -> None:
    """After a replica's constructor, Serve would open a port on all interfaces."""
    from ray.serve._private import replica

    if ray.util.get_node_ip_address() == LOOPBACK:
        replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(
            server, f"{LOOPBACK}:0"
        )


def deployments(timeout_s: float | None = None) -> dict[str, DeploymentDetails]:
    """The first deployment of each application, by the application's name. Ours have only one."""
    controller = ray.get_actor(SERVE_CONTROLLER_NAME, SERVE_NAMESPACE)
    details: Any = ray.get(controller.get_serve_instance_details.remote(), timeout=timeout_s)
    return {
        name: DeploymentDetails(**deployment)
        for name, application in details["applications"].items()
        for deployment in list(application["deployments"].values())[:1]
    }


def call_directly(replica: ReplicaDetails, method: str) -> ray.ObjectRef:
    """Calls a quick, synchronous method of one replica, without waiting behind its requests."""

    def call(actor: Any) -> Any:
        return getattr(actor._replica_impl._user_callable_wrapper.user_callable, method)()

    return ray.get_actor(replica.actor_name or "", SERVE_NAMESPACE).__ray_call__.remote(call)
