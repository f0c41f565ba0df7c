"""A server for one page, which answers only that page on this machine."""

import json
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parcelrun import limits
from parcelrun.errors import BadInput, ParcelrunError
from parcelrun.evidence.events import derive_seed

LOOPBACK = "127.0.0.1"
USUAL_PORTS = range(20_000, 30_000)  # below those that a system hands out by itself
BODY_BYTES = 64 * limits.KIB
MEDIA = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
GUARDS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class LocalOnly:
    """Refuses a foreign Host or Origin, since another site's page can reach loopback too."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = [(name.encode(), value.encode()) for name, value in GUARDS.items()]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        app = self.app
        if scope["type"] == "http" and not _is_from_own_page(Headers(scope=scope)):
            app = PlainTextResponse("This server answers only its own page.", 403)
        await app(scope, receive, guarded)


def _is_from_own_page(headers: Headers) -> bool:
    host = headers.get("host", "")
    name, _, port = host.partition(":")  # any port, since SSH may forward another
    is_local = name in (LOOPBACK, "localhost") and (not port or port.isdigit())
    own_origin = f"http://{host}"
    return is_local and headers.get("origin", own_origin) == own_origin


def site(
    page: str, routes: Sequence[Route], explain: Callable[[Exception], str] = str
) -> Starlette:
    """A site that serves one static page, its scripts and these routes.

    `explain` puts an error into words for the page. Every handler must be `async`, so that all
    run on one thread and share state without locks.
    """

    async def refuse(request: Request, error: Exception) -> Response:
        return PlainTextResponse(explain(error), 400 if isinstance(error, BadInput) else 500)

    static = [Route("/", _static(page))]
    for file in files(__package__).joinpath("static").iterdir():
        if file.name.endswith((".js", ".css")):
            static.append(Route(f"/{file.name}", _static(file.name)))
    return Starlette(
        routes=[*routes, *static],
        middleware=[Middleware(LocalOnly)],
        exception_handlers={ParcelrunError: refuse, OSError: refuse},
    )


def _static(name: str) -> Callable[[Request], Awaitable[Response]]:
    content = files(__package__).joinpath("static", name).read_bytes()

    async def send(request: Request) -> Response:
        return Response(content, media_type=MEDIA[PurePath(name).suffix])

    return send


def reply(value: object) -> Response:
    """A JSON response that is never cached."""
    return Response(to_json(value), 200, {"cache-control": "no-store"}, "application/json")


def picture(png: bytes) -> Response:
    """A PNG response. It may be cached, since a frame is named by its content."""
    return Response(png, 200, {"cache-control": "private, max-age=86400"}, "image/png")


async def posted(request: Request) -> dict[str, Any]:
    """The JSON object that a request holds. Raises BadInput."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > BODY_BYTES:
            raise BadInput(f"The request is over the limit of {BODY_BYTES:,} bytes.")
    # Only a script on the page itself can send this type: a form on another site cannot.
    if request.headers.get("content-type") == "application/json":
        with suppress(ValueError, RecursionError):
            value = json.loads(body)
            if isinstance(value, dict):
                return value
    raise BadInput("Send one JSON object.")


def usual_port(study: Path) -> int:
    """The same port each time for one study, so that an open page finds a restarted server.

    It is 0, for any free port, if that one is taken.
    """
    port = USUAL_PORTS[derive_seed(str(study.resolve())) % len(USUAL_PORTS)]
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return 0
    return port


def serve(app: Starlette, port: int, announce: Callable[[str], None]) -> None:
    """Announce the site's address and serve it until Ctrl-C. Port 0 is any free one."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise BadInput(f"Cannot use port {port}: {error.strerror}. Leave out --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", proxy_headers=False, date_header=False
    )
    with listener, suppress(KeyboardInterrupt):
        _, bound_port = listener.getsockname()
        announce(f"http://{LOOPBACK}:{bound_port}/")
        uvicorn.Server(config).run([listener])


def discreet(error: Exception) -> str:
    """An error in words that name no file, since a trial's folder names its condition."""
    if isinstance(error, BadInput):
        return str(error)
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error.strerror}."
    return "The study's files are damaged. Its owner can find out where with `parcelrun verify`."
