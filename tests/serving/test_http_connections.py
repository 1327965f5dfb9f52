"""What a client must get right below JSON, against servers that write raw bytes."""

import asyncio
import re
import ssl
from base64 import b64encode
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta

import aiohttp.connector
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from duologue.config.models import Reachable
from duologue.errors import ModelError
from duologue.serving import http_client
from duologue.serving.http_client import HttpClient

KEY = "sk-0123456789"
BODY = b'{"data": [1]}'
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n" + BODY
FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"


class RawServer:
    """Sends `replies` in turn, and then `OK`. It hangs up after one that says so."""

    def __init__(self, replies):
        self.replies, self.heads, self.num_connections = list(replies), [], 0
        self.has_request, self.may_reply = asyncio.Event(), asyncio.Event()
        self.may_reply.set()

    async def serve(self, reader, writer):
        self.num_connections += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            reply = b""
            while b"Connection: close" not in reply:
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                length = re.search(r"Content-Length: (\d+)", head)
                await reader.readexactly(int(length[1]) if length else 0)
                reply = self.replies.pop(0) if self.replies else OK
                self.has_request.set()
                await self.may_reply.wait()
                writer.write(reply)
        writer.close()


@pytest.fixture
async def connect(monkeypatch):
    monkeypatch.setenv("KEY", KEY)

    async def connect(*replies, url="http://127.0.0.1:{port}/v1", proxy=None, tls=None):
        server = RawServer(replies)
        listener = await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls)
        stack.callback(listener.close)
        port = listener.sockets[0].getsockname()[1]
        # No proxy is used for loopback, and a test reaches nothing else.
        monkeypatch.setattr(http_client, "_proxy_for", lambda _: proxy and proxy.format(port=port))
        config = Reachable(base_url=url.format(port=port), api_key_env="KEY")
        client = HttpClient("models.m", config, "route")
        stack.push_async_callback(client.close)
        return server, client

    async with AsyncExitStack() as stack:
        yield connect


async def test_a_connection_is_used_again_with_each_request_s_own_headers(connect):
    server, client = await connect()
    assert await client.post({}, {"Own": "first"}) == await client.post({"a": 1}) == {"data": [1]}
    assert server.num_connections == 1
    assert [("Own: first" in head, KEY in head) for head in server.heads] == [(1, 1), (0, 1)]
    assert server.heads[1].startswith("POST /v1/route HTTP/1.1\r\nHost: 127.0.0.1:")


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + OK,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nd\r\n" + BODY + b"\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + BODY,
    ],
)
async def test_every_framing_of_a_reply_is_read(connect, reply):
    _, client = await connect(reply)
    assert await client.post({}) == await client.post({}) == {"data": [1]}


@pytest.mark.parametrize(
    "reply",
    [
        b"This is not HTTP\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\n",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 99\r\n\r\n" + BODY,
        OK.replace(b"OK", b"OK\r\nContent-Encoding: gzip"),
    ],
)
async def test_a_broken_reply_is_a_passing_fault_that_spoils_no_other(connect, reply):
    _, client = await connect(reply)
    with pytest.raises(ModelError) as raised:
        await client.post({})
    assert raised.value.reason == "connection"
    assert await client.post({}) == {"data": [1]}


async def test_the_reply_to_a_cancelled_request_reaches_no_other(connect):
    server, client = await connect(OK.replace(b"[1]", b"[2]"))
    server.may_reply.clear()
    cancelled = asyncio.ensure_future(client.post({}))
    await server.has_request.wait()
    cancelled.cancel()
    await asyncio.wait([cancelled])
    server.may_reply.set()
    assert await client.post({}) == {"data": [1]}


async def test_a_proxy_gets_the_whole_url_and_its_own_password(connect):
    proxy, client = await connect(proxy="http://me:secret@127.0.0.1:{port}")
    await client.post({})
    await client.post({})
    for head in proxy.heads:
        assert head.startswith(f"POST {client.base_url}/route HTTP/1.1")
        assert f"Proxy-Authorization: Basic {b64encode(b'me:secret').decode()}" in head


async def test_a_proxy_that_is_asked_for_a_tunnel_does_not_get_the_key(connect):
    proxy, client = await connect(
        FORBIDDEN, url="https://127.0.0.1:{port}/v1", proxy="http://127.0.0.1:{port}"
    )
    with pytest.raises(ModelError, match="403"):
        await client.post({})
    (head,) = proxy.heads
    assert head.startswith("CONNECT 127.0.0.1:")
    assert KEY not in head


async def test_a_proxy_s_refusal_does_not_show_its_password(connect):
    proxy = "http://me:secret@127.0.0.1:{port}"
    _, client = await connect(FORBIDDEN, url="https://127.0.0.1:{port}/v1", proxy=proxy)
    with pytest.raises(ModelError, match="403") as raised:
        await client.post({})
    assert "secret" not in raised.value.detail


async def test_a_proxy_s_address_that_cannot_be_read_is_a_connection_fault(connect):
    _, client = await connect(proxy="http://me:secret@127.0.0.1:none")
    with pytest.raises(ModelError, match="proxy is not a valid address") as raised:
        await client.post({})
    assert "secret" not in raised.value.detail


async def test_a_certificate_is_refused_until_it_is_trusted(connect, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (path := tmp_path / "own.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    _, client = await connect(url="https://localhost:{port}/v1", tls=tls)
    with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED"):
        await client.post({})
    # aiohttp reads SSL_CERT_FILE when it is imported.
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", ssl.create_default_context())
    assert await client.post({}) == {"data": [1]}
