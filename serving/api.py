"""An HTTP server with OpenAI's API, in front of models that are already up."""

import asyncio
import hmac
import socket
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from typing import Any, NamedTuple, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from duologue.core.embedder import Embedder
from duologue.errors import Failure, suggest
from duologue.serving.api_format import (
    ApiError,
    ChatBody,
    EmbeddingsBody,
    completion,
    embeddings,
    parse,
)
from duologue.serving.backend import Backend

MAX_BODY_BYTES = 4 * 2**20
# For each model, beyond the requests that it is working on.
MAX_WAITING = 1024
RETRY_AFTER_S = 1
# Calls that are open at the end are sent again by their jobs, so they are not worth waiting for.
SHUTDOWN_S = 0.5
# A job's client reads each reason back from these. Any other is a transient fault.
_ERRORS = {
    "context_overflow": (400, "context_length_exceeded"),
    "bad_request": (400, "invalid_value"),
    "refusal": (400, "content_filter"),
    "unknown_model": (404, "model_not_found"),
}

T = TypeVar("T")


class RequestQueue:
    """One deployment's requests: `max_open` at work, and a bounded queue behind them."""

    def __init__(self, max_open: int, timeout_s: float, max_waiting: int = MAX_WAITING) -> None:
        self._permits = asyncio.Semaphore(max_open)
        self._room, self._timeout_s = max_open + max_waiting, timeout_s

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        if not self._room:
            raise ApiError(429, "rate_limit_exceeded", "This model's queue is full. Try again.")
        self._room -= 1
        try:
            async with self._permits, asyncio.timeout(self._timeout_s):
                yield
        except TimeoutError:
            raise ApiError(504, "timeout", f"No reply within {self._timeout_s:g} s.") from None
        except Failure as failure:
            status, code = _ERRORS.get(failure.reason, (503, failure.reason))
            raise ApiError(status, code, failure.detail) from None
        finally:
            self._room += 1


class ServedModel(NamedTuple):
    """A chat model that the API serves, perhaps with an adapter."""

    backend: Backend
    queue: RequestQueue
    adapter: str | None = None


class ServedEmbedder(NamedTuple):
    """An embedding model that the API serves."""

    embedder: Embedder
    queue: RequestQueue


class Api:
    """The HTTP server for models by their ids. Without a `key`, it answers only this machine."""

    def __init__(
        self, models: Mapping[str, ServedModel], embedders: Mapping[str, ServedEmbedder], key: str
    ) -> None:
        self._models, self._embedders, self._key = models, embedders, key
        self._created = int(time.time())

    @asynccontextmanager
    async def listening(self, listener: socket.socket) -> AsyncIterator[None]:
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY_BYTES)
        app.router.add_get("/v1/models", self._list)
        app.router.add_get("/v1/models/{id:.+}", self._retrieve)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/embeddings", self._embed)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=SHUTDOWN_S
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
            yield
        finally:
            await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._authorise(request)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            message = f"A request may have {MAX_BODY_BYTES // 2**20} MiB. Send less."
            failed = ApiError(413, "request_too_large", message)
        except web.HTTPClientError as error:
            message = "There are GET /v1/models, POST /v1/chat/completions and POST /v1/embeddings."
            failed = ApiError(error.status, "unknown_url", message)
        except ApiError as error:
            failed = error
        response = _json(failed.body, failed.status)
        if failed.status == 429:
            response.headers["Retry-After"] = str(RETRY_AFTER_S)
        return response

    def _authorise(self, request: web.Request) -> None:
        if self._key:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self._key}".encode()):
                raise ApiError(401, "invalid_api_key", "Send the server's key as a Bearer token.")
        elif "Origin" in request.headers or not _is_addressed_to_loopback(request):
            # Any web page that is open on this machine can send requests to loopback.
            message = "Without a key, this server answers no web page, and no name but localhost."
            raise ApiError(403, "forbidden", message)

    def _cards(self) -> dict[str, dict[str, Any]]:
        card = {"object": "model", "created": self._created, "owned_by": "duologue"}
        return {id: {"id": id, **card} for id in (*self._models, *self._embedders)}

    async def _list(self, _: web.Request) -> web.Response:
        return _json({"object": "list", "data": list(self._cards().values())})

    async def _retrieve(self, request: web.Request) -> web.Response:
        return _json(_find(request.match_info["id"], self._cards(), "model"))

    async def _chat(self, request: web.Request) -> web.Response:
        asked = parse(await request.read(), ChatBody)
        backend, queue, adapter = _find(asked.model, self._models, "chat model")
        conversation = asked.request(request.headers, adapter)
        async with queue.slot():
            return _json(completion(asked.model, await backend.complete(conversation)))

    async def _embed(self, request: web.Request) -> web.Response:
        asked = parse(await request.read(), EmbeddingsBody)
        embedder, queue = _find(asked.model, self._embedders, "embedding model")
        async with queue.slot():
            return _json(embeddings(asked, await embedder.embed(asked.texts)))


def is_loopback(address: str) -> bool:
    with suppress(ValueError):
        return ip_address(address).is_loopback
    return False


def _is_addressed_to_loopback(request: web.Request) -> bool:
    with suppress(ValueError):
        return request.url.host == "localhost" or is_loopback(request.url.host or "")
    return False


def _find(id: str, served: Mapping[str, T], kind: str) -> T:
    if id not in served:
        message = f"The {kind} '{id[:200]}' does not exist here. {suggest(id[:200], served)}"
        raise ApiError(404, "model_not_found", message, "model")
    return served[id]


def _json(body: object, status: int = 200) -> web.Response:
    data = msgspec.json.encode(body)
    return web.Response(body=data, status=status, content_type="application/json")
