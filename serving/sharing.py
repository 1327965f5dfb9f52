"""Keeps jobs apart on a shared cluster, where Serve and its applications outlive their drivers."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import ray
from ray import serve
from ray._private import worker
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray.exceptions import ActorAlreadyExistsError
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.serve._private.constants import SERVE_CONTROLLER_NAME, SERVE_NAMESPACE

WATCH_INTERVAL_S = 1.0
GCS_TIMEOUT_S = 30
# No HTTP proxy: actors call the replicas through Ray, so nothing more listens on a port.
_NO_PROXY = "Disabled"
_START_SERVE = f"""
import sys, ray
from ray import serve
ray.init(address=sys.argv[1])
serve.start(proxy_location={_NO_PROXY!r})
"""


def start_serve() -> None:
    """Serve's controller keeps its starter's runtime_env, and passes it to every later replica.

    So a job with keys, packages or code in its own has a driver with none start the controller.
    """
    context = ray.get_runtime_context()
    if context.runtime_env and not _is_serve_up():
        theirs = {RAY_JOB_CONFIG_JSON_ENV_VAR, *context.runtime_env.get("env_vars", ())}
        subprocess.run(
            [sys.executable, "-P", "-c", _START_SERVE, context.gcs_address],
            env={
                k: v for k, v in os.environ.items() if k not in theirs or k.startswith("RAY_AUTH")
            },
            cwd="/",
            capture_output=True,
            check=False,  # It fails if another job has just done the same.
        )
    try:
        serve.start(proxy_location=_NO_PROXY)
    except ActorAlreadyExistsError:
        serve.start(proxy_location=_NO_PROXY)


def _is_serve_up() -> bool:
    with suppress(ValueError):
        ray.get_actor(SERVE_CONTROLLER_NAME, SERVE_NAMESPACE)
        return True
    return False


def pass_on_environment(application: serve.Application) -> None:
    """A deployment with variables of its own, as vLLM's has, would get none of the job's."""
    options = application._bound_deployment.ray_actor_options or {}
    if (job := ray.get_runtime_context().runtime_env) and (own := options.get("runtime_env")):
        variables = job.get("env_vars", {}) | own.get("env_vars", {})
        options["runtime_env"] = {**job, **own, "env_vars": variables}


@contextmanager
def cleanup_actor(applications: Sequence[str]) -> Iterator[None]:
    """If this driver ends without taking the applications down, an actor that outlives it does."""
    if worker.global_worker.node.is_head():  # Then the whole cluster ends with this process.
        yield
        return

    # Defined here so that it is sent by value, and its process imports nothing of ours.
    class CleanupActor:
        def __init__(self) -> None:
            threading.Thread(target=self._watch, daemon=True).start()

        def _watch(self) -> None:
            while True:
                # The head may be busy or restarting, and nothing is removed on a guess.
                with suppress(Exception):
                    if asyncio.run(self._is_job_over()):
                        self._clear_up()
                time.sleep(WATCH_INTERVAL_S)

        async def _is_job_over(self) -> bool:
            jobs = await internal_kv_get_gcs_client().async_get_all_job_info(
                job_or_submission_id=job_id,
                skip_submission_job_info_field=True,
                skip_is_running_tasks_field=True,
                timeout=GCS_TIMEOUT_S,
            )
            return any(job.is_dead for job in jobs.values() if job.job_id.hex() == job_id)

        def _clear_up(self) -> None:
            from ray import serve

            left = serve.status().applications.keys() & set(applications)
            for application in left:
                serve.delete(application, _blocking=False)
            if not left:
                ray.kill(ray.get_actor(name, namespace))

    context, name = ray.get_runtime_context(), f"duologue-cleanup-{uuid4().hex[:8]}"
    job_id, namespace = context.get_job_id(), context.namespace
    options = {
        "name": name,
        "lifetime": "detached",
        "max_restarts": -1,
        "num_cpus": 0,
        # The driver's own node may be what is lost.
        "resources": {"node:__internal_head__": 0.001},
    }
    actor: Any = ray.remote(CleanupActor).options(**options).remote()
    ray.get(actor.__ray_ready__.remote())
    yield
    # After an error it stays until the job ends, since the taking down may be what failed.
    ray.kill(actor)
