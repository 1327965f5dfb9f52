"""`duologue browse`: serves the report on loopback, with a search of every episode."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web
from rich.console import Console

from duologue.errors import InputError
from duologue.report.build import Report
from duologue.report.document import to_html
from duologue.report.formats import files_by_block
from duologue.report.search import PAGE_SIZE, EpisodeSearch, Query
from duologue.store.snapshot import UNREADABLE
from duologue.terminal import printer

LOOPBACK = "127.0.0.1"
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"--port: Cannot listen on {port} ({error.strerror}). Name another."
        ) from None


def serve_report(report: Report, listening: socket.socket, console: Console) -> None:
    """Until Ctrl-C."""
    application = browser_application(report)
    address = f"http://{LOOPBACK}:{listening.getsockname()[1]}/"
    printer(console)(f"Open {address}#transcripts in a browser. Ctrl-C ends this.")
    web.run_app(application, sock=listening, print=None, access_log=None)


def browser_application(report: Report) -> web.Application:
    search, one_at_a_time = EpisodeSearch(report.study), asyncio.Lock()
    transcripts = report.transcripts | {"choices": search.choices(), "page_size": PAGE_SIZE}
    html = to_html(report._replace(transcripts=transcripts), files_by_block(report.sections))

    async def page(_: web.Request) -> web.Response:
        return web.Response(body=html.encode(errors="replace"), content_type="text/html")

    async def find(request: web.Request) -> web.Response:
        try:
            query = msgspec.convert(dict(request.query), Query, strict=False)
            async with one_at_a_time:
                found = await asyncio.to_thread(search.find, query)
        except msgspec.ValidationError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        except UNREADABLE as error:
            raise web.HTTPConflict(text=f"{error} Start duologue browse again.") from None
        return web.Response(body=msgspec.json.encode(found), content_type="application/json")

    application = web.Application(middlewares=[_only_for_loopback])
    application.add_routes([web.get("/", page), web.get("/transcripts", find)])
    return application


@web.middleware
async def _only_for_loopback(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Or a web site could read the transcripts, by pointing a name of its own at this machine."""
    if request.host.partition(":")[0] not in (LOOPBACK, "localhost"):
        raise web.HTTPForbidden(text=f"Use the address {LOOPBACK}.")
    return await handler(request)
