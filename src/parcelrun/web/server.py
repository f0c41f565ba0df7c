"""A server for one page, which answers only on this machine, and only at its printed address."""

import gc
import hmac
import inspect
import json
import os
import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parcelrun import limits
from parcelrun.errors import BadInput, ParcelrunError
from parcelrun.evidence.events import derive_seed, sha256
from parcelrun.evidence.files import write_whole

LOOPBACK = "127.0.0.1"
USUAL_PORTS = range(20_000, 30_000)  # below those that a system hands out by itself
TOKEN_DIGITS = 32
BODY_BYTES = 64 * limits.KIB
STATIC = files("parcelrun.web") / "static"
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class TokenGate:
    """Serves a site under /TOKEN/ alone, since every user of a machine can reach its ports.

    The token is in the path because a cookie would go to every port of the host. It is new at each
    start, since whoever takes the port of a stopped server is sent the old one. An open page works
    out the next token from the `key`, which it never sends, and the `nonce` that a refusal gives.
    """

    def __init__(self, app: ASGIApp, key: str) -> None:
        self.app = app
        self.key = key
        self.nonce = secrets.token_hex()
        self.token = sha256(f"{key}{self.nonce}".encode())[:TOKEN_DIGITS]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, _, _ = scope["path"].removeprefix("/").partition("/")
        if given.isascii() and hmac.compare_digest(given, self.token):
            below = {**scope, "root_path": f"/{self.token}"}
            await self.app(below, receive, _with_headers(send, {"parcelrun-key": self.key}))
            return
        advice = "Open the whole address that the command printed. It is new at each start."
        refusal = PlainTextResponse(advice, 403, {"parcelrun-nonce": self.nonce})
        await refusal(scope, receive, send)


def _page_key(subject: Path, port: int) -> str:
    """A key that is the same whenever this user serves this subject on this port."""
    secret = secrets.token_bytes()
    with suppress(OSError, RuntimeError):  # with no home folder, a restart needs a new tab
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "parcelrun")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        kept = folder / "pages.key"
        if not kept.exists():
            write_whole(kept, secret)
        secret = kept.read_bytes() or secret
    return hmac.new(secret, os.fsencode(f"{port} {subject.resolve()}"), "sha256").hexdigest()


def _with_headers(send: Send, headers: dict[str, str]) -> Send:
    async def adding(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(headers)
        await send(message)

    return adding


class LocalOnly:
    """Refuses a foreign Host or Origin, since another site's page can reach loopback too."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http" and not _is_from_own_page(Headers(scope=scope)):
            app = PlainTextResponse("This server answers only its own page.", 403)
        await app(scope, receive, _with_headers(send, SECURITY_HEADERS))


def _is_from_own_page(headers: Headers) -> bool:
    host = headers.get("host", "")
    name, _, port = host.partition(":")  # any port, since SSH may forward another
    is_local = name in (LOOPBACK, "localhost") and (not port or port.isdigit())
    own_origin = f"http://{host}"
    return is_local and headers.get("origin", own_origin) == own_origin


def site(
    page: str, subject: Path, routes: Sequence[Route], explain: Callable[[Exception], str] = str
) -> Starlette:
    """A site that serves one static page, its scripts and these routes.

    `subject` is what the page shows or writes, by which a restarted server is known. `explain` puts
    an error into words for the page. The routes, of `get` and `post`, all run on one thread.
    """

    async def refuse(request: Request, error: Exception) -> Response:
        return PlainTextResponse(explain(error), 400 if isinstance(error, BadInput) else 500)

    static = [_static("/", page)]
    for file in STATIC.iterdir():
        if file.name.endswith((".js", ".css")):
            static.append(_static(f"/{file.name}", file.name))
    app = Starlette(
        routes=[*routes, *static],
        middleware=[Middleware(LocalOnly)],
        exception_handlers={ParcelrunError: refuse, OSError: refuse},
    )
    app.state.subject = subject
    return app


def _static(path: str, name: str) -> Route:
    content = Response((STATIC / name).read_bytes(), media_type=MEDIA_TYPES[Path(name).suffix])
    return Route(path, content, methods=["GET"])


def get(path: str, answer: Callable[..., object]) -> Route:
    """A route that calls `answer` with the parameters in its path."""

    async def send(request: Request) -> Response:
        return await _reply(answer(**request.path_params))

    return Route(path, send)


def post(path: str, answer: Callable[..., object]) -> Route:
    """A route that calls `answer` with the posted JSON object, and the parameters in its path."""

    async def send(request: Request) -> Response:
        return await _reply(answer(await _posted(request), **request.path_params))

    return Route(path, send, methods=["POST"])


async def _reply(value: object) -> Response:
    """An answer, which may have to be awaited. Bytes go as PNG, and all else as JSON."""
    if inspect.isawaitable(value):
        value = await value
    if isinstance(value, bytes):  # a frame is named by its content, so it may be cached
        return Response(value, 200, {"cache-control": "private, max-age=86400"}, "image/png")
    return Response(to_json(value), 200, {"cache-control": "no-store"}, "application/json")


async def _posted(request: Request) -> dict[str, Any]:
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


def usual_port(subject: Path) -> int:
    """The same port each time for one subject, so that an open page finds a restarted server.

    It is 0, for any free port, if that one is taken.
    """
    port = USUAL_PORTS[derive_seed(str(subject.resolve())) % len(USUAL_PORTS)]
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return 0
    return port


def serve(app: Starlette, port: int) -> None:
    """Serve a site until Ctrl-C. On a terminal, open it in a browser. Port 0 is its usual one."""
    try:
        listener = socket.create_server((LOOPBACK, port or usual_port(app.state.subject)))
    except OSError as error:
        raise BadInput(f"Cannot use port {port}: {error.strerror}. Leave out --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
    _, port = listener.getsockname()
    gate = TokenGate(app, _page_key(app.state.subject, port))
    config = uvicorn.Config(
        gate, log_level="warning", lifespan="off", ws="none", proxy_headers=False, date_header=False
    )
    with listener, TemporaryDirectory() as private, suppress(KeyboardInterrupt):
        url = f"http://{LOOPBACK}:{port}/{gate.token}/"
        print(f"Open {url} (Ctrl-C stops the server)", flush=True)
        if sys.stdin.isatty() and sys.stdout.isatty():
            # Other users can read a browser's command line, so it is given a file that leads on.
            door = Path(private, "open.html")
            door.write_text(f'<meta http-equiv="refresh" content="0; url={url}">')
            # Some browsers do not return until the page has loaded.
            threading.Thread(target=webbrowser.open, args=[door.as_uri()], daemon=True).start()
        _keep_responsive()
        uvicorn.Server(config).run([listener])


def _keep_responsive() -> None:
    """Tune this process, which does nothing but serve, so that a long trial stalls no step."""
    # While a thread works out a timeline, a request waits this long after each call to the system.
    sys.setswitchinterval(0.0001)
    # A full collection scans every record that has been read, and they hold no cycles.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 10_000)
