"""Posts to a server with OpenAI's API, and keeps its key out of whatever comes back."""

import asyncio
import json
import os
import resource
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import msgspec
from yarl import URL

from duologue.config.models import Reachable
from duologue.errors import InputError, ModelError
from duologue.keys import is_ordinary_word, masked, masked_log
from duologue.serving.backend import TransientError
from duologue.serving.http_connections import CONNECT_TIMEOUT_S, CONNECTION_ERRORS, Connections
from duologue.serving.openai_errors import classify, error_text, error_within

OPENAI_URL = "https://api.openai.com/v1"
# Several times what a model can write in one reply. It also bounds the memory of a call.
MAX_REPLY_BYTES = 4 * 2**20


class HttpClient:
    """A client of one route, for a `section` of the config. It can be pickled until it connects."""

    def __init__(self, section: str, config: Reachable, route: str) -> None:
        self.base_url = config.base_url or OPENAI_URL
        self._route = route
        self._key = _read_key(section, config)
        self._proxy = _proxy_for(self.base_url)
        self._masks_replies = bool(self._key) and not is_ordinary_word(self._key)
        self._connections: dict[str, Connections] = {}

    async def listed_models(self) -> list[str]:
        """What the server says it has, to suggest a name from. Empty if it will not say."""
        with suppress(ModelError, TimeoutError, TypeError, KeyError):
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                listed = await self._request("GET", "models", b"", {}, MAX_REPLY_BYTES)
            return [str(entry["id"]) for entry in listed["data"]]
        return []

    async def close(self) -> None:
        while self._connections:
            await self._connections.popitem()[1].close()

    async def post(
        self,
        body: dict[str, Any],
        headers: Mapping[str, str] | None = None,
        max_bytes: int = MAX_REPLY_BYTES,
    ) -> Any:
        """The decoded reply. Raises `ModelError`, also for an error that came with status 200."""
        payload = msgspec.json.encode(body)
        return await self._request("POST", self._route, payload, headers or {}, max_bytes)

    async def _request(
        self, method: str, route: str, payload: bytes, headers: Mapping[str, str], max_bytes: int
    ) -> Any:
        """All that the server sends enters here, so this is the one place that masks the key."""
        try:
            connections = self._connections.get(route) or self._connect(method, route)
            status, reply_headers, data = await connections.send(payload, headers, max_bytes)
        except CONNECTION_ERRORS as error:
            cause = masked_log(str(error), [self._key]) or type(error).__name__
            raise TransientError(
                "connection", f"{self.base_url}/{route}: {error_text(cause)}"
            ) from None
        if status == 200 and len(data) > max_bytes:
            limit = f"{max_bytes / 2**20:,.0f} MB"
            raise ModelError("bad_response", f"the reply is larger than the limit of {limit}")
        try:
            body = _decoded(data)
            if status == 200 and not (within := error_within(body)):
                return masked(body, self._key) if self._masks_replies else body
            status, body = within if status == 200 and within else (status, body)
            text = error_text(masked(body, self._key))
        except (ValueError, msgspec.DecodeError, RecursionError):
            text = error_text(masked(data.decode(errors="replace"), self._key))
        if status == 200:
            raise TransientError("bad_response", f"the reply is not JSON: {text}")
        raise classify(status, text, _retry_after_s(reply_headers))

    def _connect(self, method: str, route: str) -> Connections:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        url = URL(f"{self.base_url}/{route}")
        return self._connections.setdefault(route, Connections(method, url, headers, self._proxy))


def _decoded(data: bytearray) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        # Servers in Python may write NaN, which is not JSON. This makes it null.
        return msgspec.json.decode(msgspec.json.encode(json.loads(data)))


def allow_many_sockets() -> None:
    """Each open call to an endpoint is a socket, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _read_key(section: str, config: Reachable) -> str:
    """OpenAI's key is the default for OpenAI alone, and is never sent elsewhere unasked."""
    variable = config.api_key_env or (None if config.base_url else "OPENAI_API_KEY")
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        raise InputError(
            f"{section}.api_key_env: the environment variable {variable} holds no key. "
            "Export it. For a server that needs none, give base_url and no api_key_env."
        )
    return key


def _proxy_for(url: str) -> str | None:
    """Looked up once: aiohttp's `trust_env` would do it in a thread on every request."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host):
        return None
    return getproxies().get(parts.scheme)


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["Retry-After-Ms"]) / 1000)  # Azure's, which is more exact.
    if (retry_after := headers.get("Retry-After")) is None:
        return None
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
