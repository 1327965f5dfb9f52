"""What all Serve deployments of models share, and the client that calls them."""

import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray import serve
from ray._common.tls_utils import add_port_to_grpc_server
from ray.exceptions import RayError
from ray.serve._private.constants import SERVE_CONTROLLER_NAME, SERVE_NAMESPACE
from ray.serve.config import RequestRouterConfig
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import DeploymentDetails, ReplicaDetails

from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import ModelError, last_line
from duologue.serving.backend import TransientError
from duologue.serving.engine_stats import EngineStats

# A fraction, so that several models and the actors all fit on a 2-core machine.
REPLICA_CPUS = 0.25
LOOPBACK = "127.0.0.1"
CONSTRUCTOR_FAILED = "The replica failed to start."
STATS_TIMEOUT_S = 2.0


def common_options() -> dict[str, Any]:
    return {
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


def affinity_router() -> RequestRouterConfig:
    """Sends requests with the same `affinity` to the same replica, unless it is full."""
    # With the default of 100 points on the ring, replicas' shares differ by about a tenth.
    ring = {"num_virtual_nodes": 1000}
    router: Any = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
    return RequestRouterConfig(request_router_class=router, request_router_kwargs=ring)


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


class ServeBackend:
    """A client of a Serve application whose methods return a result or a `ModelError`."""

    def __init__(self, application: str) -> None:
        self.application = application
        self._handle: DeploymentHandle | None = None

    async def complete(self, request: ChatRequest) -> ChatReply:
        return await self.call("complete", request, request.affinity)

    async def call(self, method: str, request: object, affinity: str) -> Any:
        try:
            if self._handle is None:
                self._handle = serve.get_app_handle(self.application)
            handle = self._handle.options(method_name=method, session_id=affinity)
            result = await handle.remote(request)
        except (RayError, RayServeException) as error:
            raise TransientError("replica_error", last_line(str(error))) from None
        if isinstance(result, ModelError):
            raise result
        return result

    def engine_stats(self, timeout_s: float = STATS_TIMEOUT_S) -> dict[str, EngineStats]:
        """The readings of each running replica of a language model, by the replica's id.

        It blocks for up to `timeout_s`, so call it in a thread, and it never raises. A replica that
        does not answer in time is left out. A replica that restarts gets a new id, and its totals
        begin again at 0.
        """
        if not ray.is_initialized():
            return {}
        deadline = time.monotonic() + timeout_s
        asked, stats = {}, {}
        # Any replica, or the cluster itself, may be going down. Readings are never worth a job.
        with suppress(Exception):
            for replica in deployments(timeout_s)[self.application].replicas:
                if replica.state == "RUNNING":
                    with suppress(ValueError):
                        asked[replica.replica_id] = call_directly(replica, "engine_stats")
        for id, reference in asked.items():
            with suppress(Exception):
                stats[id] = ray.get(reference, timeout=max(0.01, deadline - time.monotonic()))
        return stats

    async def close(self) -> None:
        self._handle = None
