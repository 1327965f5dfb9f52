"""Brings a job's models and services up on Ray Serve, all at once, and takes them down again."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from uuid import uuid4

from ray import serve
from ray.exceptions import RayError
from ray.serve.api import RunTarget
from ray.serve.schema import DeploymentStatus

from duologue.config.models import LocalModel, Replicated, VllmModel
from duologue.config.services import EndpointEmbedder, Hosted, LocalEmbedder, SurrogateDeployment
from duologue.errors import RunError
from duologue.serving.adapter_upload import UploadedAdapters, uploaded_adapters
from duologue.serving.device import Device
from duologue.serving.replica_logs import FETCH_TIMEOUT_S
from duologue.serving.replicas import (
    REPLICA_CPUS,
    common_options,
    deployments,
)
from duologue.serving.serve_backend import ServeBackend
from duologue.serving.services import replica_of
from duologue.serving.sharing import cleanup_actor, pass_on_environment, start_serve
from duologue.serving.startup import StartupWatch
from duologue.serving.vllm import vllm_application
from duologue.store.adapter import Adapter
from duologue.store.manifest import SECRET_KEY

POLL_S = 0.25


@contextmanager
def hosted(
    models: Mapping[str, Hosted],
    gpus: Mapping[str, float],
    timeout_s: float,
    saved: Mapping[str, Any] | None = None,
    adapters: Mapping[str, Sequence[Adapter]] | None = None,
) -> Iterator[dict[str, ServeBackend]]:
    """Deploys the models, by their config sections. `gpus` is one worker's share of a GPU."""
    logging.getLogger("ray.serve").disabled = True
    start_serve()
    job = uuid4().hex[:8]
    names = {section: f"duologue-{job}-{section}" for section in models}
    num_on_cpu = sum(
        config.replicas
        for section, config in models.items()
        if isinstance(config, Replicated) and not gpus[section]
    )
    with ExitStack() as stack:
        targets = []
        for section, config in models.items():
            device = Device(gpus[section], num_on_cpu)
            upload = stack.enter_context(uploaded_adapters((adapters or {}).get(section, ())))
            application = application_of(section, config, device, saved or {}, upload)
            pass_on_environment(application)
            targets.append(RunTarget(application, name=names[section], route_prefix=None))
        stack.enter_context(cleanup_actor(list(names.values())))
        stack.callback(take_down, set(names.values()))
        serve.run_many(
            targets, wait_for_ingress_deployment_creation=False, wait_for_applications_running=False
        )
        watches = {
            names[section]: StartupWatch(section, _keys_of(config))
            for section, config in models.items()
        }
        _wait_until_running(watches, timeout_s)
        try:
            yield {name: ServeBackend(application) for name, application in names.items()}
        except RunError as error:
            if type(error) is RunError and (fuller := _with_engine_error(error, watches)):
                raise fuller from None
            raise


def take_down(applications: set[str]) -> None:
    for application in applications:
        serve.delete(application, _blocking=False)
    while serve.status().applications.keys() & applications:
        time.sleep(POLL_S)


def application_of(
    section: str,
    config: Hosted,
    device: Device,
    saved: Mapping[str, Any],
    adapters: UploadedAdapters,
) -> serve.Application:
    if isinstance(config, VllmModel):
        return vllm_application(section.removeprefix("models."), config, adapters)
    assert isinstance(config, LocalModel | LocalEmbedder | EndpointEmbedder | SurrogateDeployment)
    # This also caps a batch, so it leaves room for a full one to wait behind another.
    options: dict[str, Any] = common_options(max_ongoing_requests=2 * config.max_batch_size) | {
        "num_replicas": config.replicas if isinstance(config, Replicated) else 1,
        "ray_actor_options": {"num_cpus": REPLICA_CPUS, "num_gpus": device.gpus},
    }
    kind, arguments = replica_of(config, device, saved, adapters.fetch)
    return serve.deployment(**options)(kind).bind(*arguments)


def _keys_of(config: Hosted) -> list[str]:
    options = config.engine_kwargs if isinstance(config, VllmModel) else {}
    return [str(value) for name, value in options.items() if SECRET_KEY.search(name)]


def _wait_until_running(watches: Mapping[str, StartupWatch], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    loading = dict(watches)
    while True:
        found = deployments()
        for application, watch in list(loading.items()):
            if deployment := found.get(application):
                watch.check(deployment)
            if deployment and deployment.status == DeploymentStatus.HEALTHY:
                del loading[application]
            elif time.monotonic() > deadline:
                raise watch.timed_out(deployment, timeout_s)
        if not loading:
            return
        time.sleep(POLL_S)


def _with_engine_error(error: RunError, watches: Mapping[str, StartupWatch]) -> RunError | None:
    with suppress(RayError, ValueError):  # The cluster itself may be what stopped the job.
        for application, deployment in deployments(FETCH_TIMEOUT_S).items():
            if application in watches and (
                fuller := watches[application].explained(error, deployment)
            ):
                return fuller
    return None
