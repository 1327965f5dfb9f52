"""Posts to a server with OpenAI's API, and keeps its key out of whatever comes back."""

import os
import resource
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from yarl import URL

from duologue.config.models import Reachable
from duologue.errors import InputError
from serving.backend import PassingFault
from serving.openai_format import classify, error_text

OPENAI_URL = "https://api.openai.com/v1"
CONNECT_TIMEOUT_S = 20
# A placeholder such as "x" is not masked at all, and one such as "secret" only in errors: in a
# reply it is an ordinary word.
MIN_KEY_CHARS = 6
MIN_REAL_KEY_CHARS = 20


class HttpClient:
    """`section` is its place in the config. It is picklable while it is not connected."""

    def __init__(self, section: str, config: Reachable, route: str) -> None:
        self.base_url = config.base_url or OPENAI_URL
        self._url = URL(f"{self.base_url}/{route}")
        self._key = _read_key(section, config)
        self._proxy = _proxy_for(self.base_url)
        self._client: aiohttp.ClientSession | None = None

    async def listed_models(self) -> list[str]:
        """What the server says it has, to suggest a name from. Empty if it will not say."""
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, TypeError, KeyError):
            timeout = aiohttp.ClientTimeout(total=CONNECT_TIMEOUT_S)
            url = f"{self.base_url}/models"
            async with self._http().get(url, timeout=timeout, allow_redirects=False) as response:
                return [str(entry["id"]) for entry in (await response.json())["data"]]
        return []

    async def close(self) -> None:
        if self._client:
            await self._client.close()
            self._client = None

    async def post(self, body: dict[str, Any], headers: Mapping[str, str] | None = None) -> bytes:
        url = self._url
        payload = msgspec.json.encode(body)
        try:
            async with self._http().post(
                url, data=payload, headers=headers, allow_redirects=False
            ) as response:
                data = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            cause = self._without_key(f"{error}".encode() or type(error).__name__.encode())
            raise PassingFault("connection", f"{url}: {error_text(cause)}") from None
        if response.status == 200:
            return self._without_key(data) if len(self._key) >= MIN_REAL_KEY_CHARS else data
        fault = classify(response.status, error_text(self._without_key(data)))
        if isinstance(fault, PassingFault):
            fault.retry_after_s = _retry_after_s(response.headers)
        raise fault

    def _without_key(self, data: bytes) -> bytes:
        """Servers quote a bad key in their errors, and errors are stored."""
        return data.replace(self._key.encode(), b"***") if len(self._key) >= MIN_KEY_CHARS else data

    def _http(self) -> aiohttp.ClientSession:
        if self._client is None:
            headers = {"Content-Type": "application/json"}
            if self._key:
                headers["Authorization"] = f"Bearer {self._key}"
            self._client = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers=headers,
                proxy=self._proxy,
            )
        return self._client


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
