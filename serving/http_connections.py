"""Sends requests to one URL over aiohttp's pooled connections, without a `ClientSession`.

A session builds each request from nothing and sends its body from a task of its own, which doubles
the CPU time of a call. The pool, TLS, proxies, the writer and the parser are all still aiohttp's.
`Connection.protocol` is not in aiohttp's documentation, so pyproject.toml pins its minor release.
"""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError, StreamWriter
from yarl import URL

CONNECT_TIMEOUT_S = 20
# What `Connections` raises when no whole response came.
CONNECTION_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
# Such as 100 Continue. The real response follows.
_INTERIM = frozenset(range(100, 200)) - {101}


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytearray


class Connections:
    """A connection for each open request. They follow no redirect and keep no cookie."""

    def __init__(
        self, method: str, url: URL, headers: Mapping[str, str], proxy: str | None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            self._request = aiohttp.ClientRequest(
                method, url, headers=headers, proxy=URL(proxy) if proxy else None, loop=self._loop
            )
        except ValueError:
            raise aiohttp.InvalidURL(url, "it or its proxy is not a valid address") from None
        target = url if proxy and not self._request.is_ssl() else url.raw_path_qs
        self._request_line = f"{method} {target} HTTP/1.1"
        self._timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S)
        self._pool = aiohttp.TCPConnector(limit=0)

    async def send(self, body: bytes, headers: Mapping[str, str], max_bytes: int) -> Response:
        """Stops reading the response once it has more than `max_bytes` of it."""
        try:
            connection = await self._pool.connect(self._request, [], self._timeout)
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError("Connection timeout") from None
        try:
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True)
            all_headers = self._request.headers.copy()
            all_headers.update(headers)
            all_headers["Content-Length"] = str(len(body))
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(self._request_line, all_headers)
            # A server may refuse a request before it has read it all.
            await writer.write(body, drain=False)
            message, content = await protocol.read()
            while message.code in _INTERIM:
                message, content = await protocol.read()
            data = bytearray()
            while len(data) <= max_bytes and (chunk := await content.readany()):
                data += chunk
            if content.at_eof() and not protocol.writing_paused:
                connection.release()
            return Response(message.code, message.headers, data)
        finally:
            connection.close()  # Unless it was released, a late reply could reach another request.

    async def close(self) -> None:
        await self._pool.close()
