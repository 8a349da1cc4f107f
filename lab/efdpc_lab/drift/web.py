"""The page over HTTP: its files, and `POST /run`, which streams a run's events as JSON lines.

There is no password, and other web sites that are open in the user's browser can send requests to
this machine. So every request must first pass `reason_to_refuse`.
"""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import aclosing
from importlib.resources import files
from ipaddress import ip_address
from urllib.parse import urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    PlainTextResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from efdpc_common.errors import InputError
from efdpc_lab.drift.runs import Runs
from efdpc_lab.drift.setting import ROUNDS, Setting

#: These headers go on every response.
HEADERS = [
    # The page may call only its own server. Inline styles are allowed, because plotly sets them.
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data: blob:; "
        "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    # After an upgrade, a browser must not run cached scripts against the new page.
    ("Cache-Control", "no-cache"),
]
#: A setting is a short line of JSON. These limits keep a caller from holding memory or a
#: connection by sending much more, or by never finishing.
_MAX_BODY_BYTES = 1_000
_MAX_BODY_SECONDS = 10.0


def application(runs: Runs, host: str, *, loopback: bool) -> ASGIApp:
    """Make the web application.

    `host` is the address that it listens on, as the user gave it. `loopback` says whether only
    this machine can reach that address.
    """
    html = _render_page()

    async def page(request: Request) -> Response:
        return HTMLResponse(html)

    async def plotly(request: Request) -> Response:
        return FileResponse(str(files("plotly") / "package_data/plotly.min.js"))

    async def theme(request: Request) -> Response:
        """The reports' own colours and script, so that all pages look and print alike."""
        name = "theme.css" if request.url.path.endswith(".css") else "theme.js"
        return FileResponse(str(files("efdpc.report") / "templates" / name))

    async def run(request: Request) -> Response:
        return await _stream_run(runs, request)

    routes = Starlette(
        routes=[
            Route("/", page),
            Route("/plotly.js", plotly),
            Route("/theme.css", theme),
            Route("/theme.js", theme),
            Route("/run", run, methods=["POST"]),
            Mount("/static", StaticFiles(packages=[("efdpc_lab.drift", "static")])),
        ]
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        reason = reason_to_refuse(Headers(scope=scope), host, loopback=loopback)
        respond = PlainTextResponse(reason, 403) if reason else routes
        await respond(scope, receive, send)

    return guarded


def _render_page() -> str:
    templates = Environment(
        loader=PackageLoader("efdpc_lab.drift"), autoescape=True, undefined=StrictUndefined
    )
    fields = Setting.model_json_schema()["properties"]
    return templates.get_template("drift.html").render(fields=fields, rounds=ROUNDS)


async def _stream_run(runs: Runs, request: Request) -> Response:
    """Answer a setting with the events of its run, one JSON object to a line."""
    # A browser lets another site's page send this type only if the server agrees beforehand, and
    # this server never does.
    content_type, _, _ = request.headers.get("content-type", "").partition(";")
    if content_type != "application/json":
        return PlainTextResponse("Send the setting as application/json.", 415)
    try:
        job = Setting.parse(await _read_body(request), "The setting").job()
    except InputError as error:
        return PlainTextResponse(str(error), 400)

    async def lines() -> AsyncIterator[str]:
        async with aclosing(runs.events(job)) as events:
            async for event in events:
                yield json.dumps(event, allow_nan=False, separators=(",", ":")) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


async def _read_body(request: Request) -> bytes:
    body = b""
    try:
        async with asyncio.timeout(_MAX_BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > _MAX_BODY_BYTES:
                    raise InputError(
                        "request_too_large",
                        t"The setting is over the limit of {_MAX_BODY_BYTES:,} bytes.",
                    )
    except TimeoutError, ClientDisconnect:
        raise InputError("request_incomplete", "The setting did not arrive in full.") from None
    return body


def reason_to_refuse(headers: Headers, host: str, *, loopback: bool) -> str:
    """Return why a request may come from another web site, or "" if it should be answered."""
    requested_host = headers.get("host", "")
    if not _is_our_name(requested_host, host, loopback=loopback):
        return "This page does not go by that name. Use the address that efdpc drift printed."
    origin = headers.get("origin")
    if origin is not None and origin != f"http://{requested_host}":
        return "Requests from other sites are refused."
    return ""


def _is_our_name(requested_host: str, host: str, *, loopback: bool) -> bool:
    """Check a Host header, because another site can point a name of its own at this machine.

    The port is not checked, since a tunnel changes it.
    """
    our_names = {"localhost", host.lower()}
    if not loopback:
        our_names.add(socket.gethostname().lower())
    try:
        name = urlsplit(f"//{requested_host}").hostname or ""
        if name in our_names:
            return True
        address = ip_address(name)
    except ValueError:  # The header is malformed, or it has a name that is not ours.
        return False
    # Off loopback, the machine may be reached at any of its numeric addresses.
    return address.is_loopback or not loopback
