"""Keeps a config's models up behind OpenAI's API, until it is interrupted."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from duologue.config.loading import naming
from duologue.errors import InputError
from duologue.jobs.running.models import Ready, ready_models
from duologue.jobs.serve.client_config import ClientConfig, for_a_shell
from duologue.jobs.serve.models import ServedModels, read_jobs, read_jobs_leniently, served_models
from duologue.logs import log
from duologue.prompts import Prompts
from duologue.serving.api import Api, RequestQueue, ServedEmbedder, ServedModel, is_loopback
from duologue.serving.http_client import allow_many_sockets
from duologue.terminal import escape_controls
from duologue.threads import run_async

KEY_VARIABLE = "DUOLOGUE_SERVE_KEY"
MIN_KEY_CHARS = 20
# A batch at work and another waiting, as for a local model.
EMBEDDER_BATCHES = 2


def serve(source: str, overrides: Sequence[str], host: str, port: int) -> None:
    key = _read_key()
    jobs = read_jobs_leniently(source, overrides)
    with listen(host, port, has_key=bool(key)) as listener, ExitStack() as stack:
        with naming(f"{source}: "):
            served = served_models(jobs)
            on_ray = served.config.model_copy(update={"engine": "ray"})
            ready = stack.enter_context(ready_models(on_ray, served.demand, Prompts.load()))
        url = _url(host, listener)
        connection = {"base_url": url} | ({"api_key_env": KEY_VARIABLE} if key else {})
        client = ClientConfig(served, connection, ready.max_seats)
        _warn_of_other_nodes(listener)
        allow_many_sockets()
        announce = partial(_announce, client, source, overrides)
        try:
            run_async(_answer_forever(api_of(served, ready, key), listener, announce))
        finally:
            log.info("Taking the models down.")


def listen(host: str, port: int, *, has_key: bool) -> socket.socket:
    """Opens the port before the models load. A request that comes meanwhile waits for them."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host: '{host}' is not an address, such as 127.0.0.1.") from None
    family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)
    if not (has_key or is_loopback(str(address[0]))):
        raise InputError(
            f"--host: other machines can reach {host}, so it needs a key. Set one with "
            f"export {KEY_VARIABLE}=$(openssl rand -hex 32)"
        )
    try:
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        cause = os.strerror(error.errno or errno.EINVAL)
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise InputError(
                f"--port: cannot listen on {port} ({cause}). Choose another, or 0 for any."
            ) from None
        raise InputError(
            f"--host: cannot listen on {host} ({cause}). Give one of this machine's addresses."
        ) from None


def api_of(served: ServedModels, ready: Ready, key: str) -> Api:
    config = served.config
    queues = {
        name: RequestQueue(model.concurrency_limit, model.timeout_s)
        for name, model in config.models.items()
    }
    models = {
        served.id_of(name, adapter): ServedModel(ready.models[name].backend, queues[name], adapter)
        for name, adapter in served.variants
    }
    embedders = {}
    if ready.services:
        embedder = config.embedder
        max_open = EMBEDDER_BATCHES * embedder.max_batch_size * getattr(embedder, "replicas", 1)
        queue = RequestQueue(max_open, embedder.timeout_s)
        embedders[embedder.model] = ServedEmbedder(ready.services.embedder, queue)
    return Api(models, embedders, key)


async def _answer_forever(api: Api, listener: socket.socket, announce: Callable[[], None]) -> None:
    async with api.listening(listener):
        announce()
        await asyncio.Event().wait()


def _announce(client: ClientConfig, source: str, given: Sequence[str]) -> None:
    log.info(f"Serving at {client.connection['base_url']}. Ctrl-C stops it.")
    models = client.served.config.models
    replaced = tuple(f"models.{name}{mark}" for name in models for mark in ".=")
    given = [override for override in given if not override.startswith(replaced)]
    parts = [f"# In a later job's config:\n{client.lines()}"]
    if overrides := client.overrides(lambda more: read_jobs(source, [*given, *more])):
        command = f"duologue run {for_a_shell([source, *given, *overrides])}"
        parts.append(f"# Or, with this config as it is:\n{command}")
    print(escape_controls("\n\n".join(parts)), flush=True)
    if any(client.served.adapters.values()):
        log.info(
            "Each adapter is served as a model of its own. A job that uses one so is not warned "
            "of playing the scenarios that it was trained on."
        )


def _read_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if key and not (len(key) >= MIN_KEY_CHARS and key.isascii() and key.isprintable()):
        raise InputError(
            f"{KEY_VARIABLE} should hold at least {MIN_KEY_CHARS} printable ASCII characters. "
            "Make a key with openssl rand -hex 32."
        )
    return key


def _url(host: str, listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    if address in ("0.0.0.0", "::"):
        host = socket.gethostname()
    elif is_loopback(address):
        host = address
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


def _warn_of_other_nodes(listener: socket.socket) -> None:
    import ray

    machines = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
    if len(machines) > 1 and is_loopback(listener.getsockname()[0]):
        log.warning(
            "a job's actors on this cluster's other machines cannot reach a loopback "
            f"address. For them, give --host and set {KEY_VARIABLE}."
        )
