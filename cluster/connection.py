"""Attaches to a Ray cluster, or starts a private one that stays on loopback.

Ray reads its settings when it is imported, so this module imports it only inside functions.
"""

import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from duologue.cluster.reaper import KEEP, reaping
from duologue.cluster.submission_code import is_submitted
from duologue.errors import InputError, RunError
from duologue.paths import PACKAGE

_PRIVATE_CLUSTER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is also what makes Ray use 127.0.0.1 on Linux.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # Ray lowers its workers' priority, and any other busy program then starves them.
    "RAY_worker_niceness": "0",
    # Nothing collects them from a private cluster, and every process would keep exporting them.
    "RAY_enable_metrics_collection": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
# Only the channel's batches pass through the object store. Ray's default is 30% of all memory.
OBJECT_STORE_BYTES = 2**30
# The autoscaler, the forwarder of workers' output, and a server that only reports usage.
_UNUSED_PROCESSES = ("start_monitor", "start_log_monitor", "start_api_server")


class Cluster:
    """Where a job runs: the caller's own Ray, the one at an address, or else a private one."""

    def __init__(self, address: str | None = None) -> None:
        self._address = address or os.environ.get("RAY_ADDRESS") or "local"
        self._is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.is_private = self._address == "local" and not self._is_connected
        if self._address.startswith(("ray://", "http://", "https://")) and not self._is_connected:
            raise InputError(
                f"cluster.address or RAY_ADDRESS: {self._address} is not a head node's HOST:PORT. "
                "Send the job to a dashboard's address with `duologue submit`, or run it on one of "
                "the cluster's nodes, with the address auto or HOST:PORT."
            )

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Enter before anything imports Ray."""
        private = _PRIVATE_CLUSTER | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        with environment(private if self.is_private else {}):
            yield

    @contextmanager
    def connected(self, **init_options: Any) -> Iterator[None]:
        if self._is_connected:
            yield
        elif self.is_private:
            with _private_cluster(init_options):
                yield
        else:
            with _ray(address=self._address, runtime_env=None if is_submitted() else _own_code()):
                yield


def _own_code() -> dict[str, Any]:
    """So that every node runs the driver's Duologue, whatever is installed there."""
    return {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}


@contextmanager
def head_home() -> Iterator[str]:
    """A HOME to start a head with, and to keep while it lives.

    Without the file in it, a head queries cloud metadata addresses, even with usage statistics off.
    """
    with tempfile.TemporaryDirectory(prefix="duologue-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield home


def lean_nodes() -> AbstractContextManager[Any]:
    """Nodes that start meanwhile leave out three processes that `ray.init` has no option for."""
    skipped: dict[str, Any] = dict.fromkeys(_UNUSED_PROCESSES, lambda *_, **__: None)
    return patch.multiple("ray._private.node.Node", **skipped)


@contextmanager
def _private_cluster(init_options: Mapping[str, Any]) -> Iterator[None]:
    from ray._private import ray_constants, services
    from ray._private.authentication import authentication_token_setup as authentication

    # In case the caller imported Ray before `settings` was entered.
    authentication.Config.initialize("")
    authentication.AuthenticationTokenLoader.instance().reset_cache()
    options = {
        "address": "local",
        "include_dashboard": False,
        "object_store_memory": min(OBJECT_STORE_BYTES, psutil.virtual_memory().available // 4),
        **init_options,
    }
    with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False), head_home() as home:
        # Workers need the real HOME. Given through a runtime_env, it would double their
        # start-up. Their temporary files go where they are deleted even after a kill.
        start = environment({"HOME": str(Path.home()), "TMPDIR": home})(services.start_raylet)
        with patch.object(services, "start_raylet", start), lean_nodes(), _ray(home, **options):
            yield


@contextmanager
def _ray(home: str | None = None, **options: Any) -> Iterator[None]:
    """`home` is that of a private cluster's head."""
    import ray

    me = psutil.Process()
    before = set(me.children())
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with environment({"HOME": home} if home else {}):
            context: Any = ray.init(
                log_to_driver=False,
                # Ray warns of a detached actor in a namespace that has no name.
                namespace=f"duologue-{secrets.token_hex(8)}",
                logging_level=logging.ERROR,
                **options,
            )
    except Exception as error:  # Ray raises a plain Exception when a node does not come up.
        with reaping(set(me.children()) - before):
            ray.shutdown()
        address = options["address"]
        failure = "start Ray" if address == "local" else f"connect to Ray at {address}"
        raise RunError(f"Could not {failure}: {error}") from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler exits without flushing.
    # Whoever chooses the place for Ray's logs wants them kept.
    logs = [context.address_info["session_dir"]] if home and "RAY_TMPDIR" not in os.environ else []
    with reaping(set(me.children()) - before, [home, *logs] if home else []):
        try:
            yield
        except Exception:
            for folder in logs:
                with suppress(OSError):
                    Path(folder, KEEP).touch()
            raise
        finally:
            ray.shutdown()


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
