"""The metering endpoint: a server on loopback, which is the only one that a plug-in can reach.

Libraries swallow errors. So the first refusal is kept, and raised once the plug-in returns.
"""

import json
import os
import secrets
import shutil
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from parcelrun import limits
from parcelrun.errors import CheckFailed, Halted
from parcelrun.evidence.events import Purpose
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.protocol import (
    CHAT,
    EMBEDDINGS,
    HelperRequest,
    helper_request,
)
from parcelrun.models.registry import make_helper
from parcelrun.plugins.load import ReachedOut, Workspace, offline, online, reachable

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.02  # the longest that closing takes
KEY_ENDINGS = ("_API_KEY", "_AUTH_TOKEN")
# These would reach another model, or be billed beyond its price.
UNPRICED_FIELDS = ("models", "web_search_options", "plugins", "audio")
MOCK = ModelSettings(provider="scripted", name="stand-in")
Supply = Callable[[str, Purpose, HelperRequest], str]  # from a helper's name to its reply's body


class MockMisread(CheckFailed):
    """A plug-in failed on a mock's empty reply, so a free check can say no more of it."""


class Meter:
    """One trial's endpoint and private folder. It serves one call at a time."""

    def __init__(
        self,
        helpers: Mapping[str, ModelSettings],
        supply: Supply,
        folder: Path,
        key_variables: Iterable[str] = (),
    ) -> None:
        self._helpers = helpers
        self._supply = supply
        self._folder = folder
        hidden = {name for name in os.environ if name.endswith(KEY_ENDINGS)}
        self._keys = {name: os.environ.get(name) for name in hidden.union(key_variables)}
        self._lock = threading.Lock()
        self._purpose: Purpose | None = None  # null while no plug-in is meant to be running
        self._latched: Exception | None = None
        self._served: dict[bytes, str] = {}  # since the plug-in was entered, by request
        self._mock_has_chatted = False
        shutil.rmtree(folder, ignore_errors=True)
        self._endpoint = _Endpoint(self._answer)

    def workspace(self, owner: str) -> Workspace:
        """What the memory or the model is given when its trial starts."""
        folder = self._folder / owner
        folder.mkdir(parents=True)
        names = [settings.name for settings in self._helpers.values()]
        models = {}
        for helper, settings in self._helpers.items():
            # A library may choose its parameters by a model's name, so it gets the real one.
            is_distinct = names.count(settings.name) == 1 and settings.name not in self._helpers
            models[helper] = settings.name if is_distinct else helper
        base_url = f"http://{LOOPBACK}:{self._endpoint.port}/v1"
        return Workspace(base_url, self._endpoint.token, models, folder)

    @contextmanager
    def running(self, purpose: Purpose) -> Iterator[None]:
        """Run a plug-in's code, with no real key. Raises whatever the endpoint refused it for."""
        changes: dict[str, str | None] = dict.fromkeys(self._keys)
        for name in ("no_proxy", "NO_PROXY"):
            changes[name] = LOOPBACK
        try:
            with (
                self._serving(purpose),
                _environment(changes),
                reachable(LOOPBACK, self._endpoint.port),
                offline(),
            ):
                yield
        except Exception as error:
            raise self._cause_of(error) from None
        if self._latched:
            raise self._latched

    @contextmanager
    def outside_guard(self) -> Iterator[None]:
        """Run Parcelrun's own code, which a running plug-in has called."""
        with self._serving(None), _environment(self._keys), online():
            yield

    def close(self) -> None:
        """End the endpoint, and remove the folder."""
        self._endpoint.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _cause_of(self, error: Exception) -> Exception:
        """What to report when a plug-in's code has raised."""
        if self._latched:
            return self._latched
        if isinstance(error, ReachedOut):
            return CheckFailed(
                f"A plug-in tried to {error.attempt}, and was stopped. One that is stateful or "
                "has `start_trial` may reach only `workspace.base_url`, since nothing else is "
                "recorded or can be replayed. Name that model under `helpers` in the manifest."
            )
        if self._mock_has_chatted and isinstance(error, LookupError | ValueError | TypeError):
            return MockMisread(f"A plug-in raised {error!r} on a mock's reply.")
        return error

    @contextmanager
    def _serving(self, purpose: Purpose | None) -> Iterator[None]:
        """Book calls under this purpose. Taking the lock waits for any call in flight."""
        with self._lock:
            before = self._purpose
            self._purpose = purpose
        try:
            yield
        finally:
            with self._lock:
                self._purpose = before
                self._served.clear()

    def _answer(self, path: str, posted: bytes, is_retry: bool) -> tuple[HTTPStatus, str]:
        """The reply to a request. A refusal is a 402, which no client tries again."""
        with self._lock:
            try:
                if self._latched is None:
                    if not (is_retry and posted in self._served):
                        self._served[posted] = self._reply(path, posted)
                    return HTTPStatus.OK, self._served[posted]
            except Exception as error:
                self._latched = error
            message = f"Parcelrun refuses this trial's calls. {self._latched}"
            return HTTPStatus.PAYMENT_REQUIRED, _error_body(message)

    def _reply(self, path: str, posted: bytes) -> str:
        if self._purpose is None:
            raise _unservable("in the background", "Finish each call before returning.")
        body = _checked_body(path, posted)
        helper = self._helper_for(str(body.get("model")))
        if path == CHAT and self._helpers[helper].provider == "scripted":
            self._mock_has_chatted = True
        return self._supply(helper, self._purpose, helper_request(helper, path, body))

    def _helper_for(self, model: str) -> str:
        """The helper that a request names, by its own name or by its model's."""
        if model in self._helpers:
            return model
        matches = [name for name, settings in self._helpers.items() if settings.name == model]
        if len(matches) != 1:
            raise _unservable(
                f"for the model {model[:200]!r}, which is not one helper of the study",
                "Name it under `helpers` in the manifest, and ask for `workspace.model(NAME)`.",
            )
        return matches[0]


class _Endpoint(socketserver.ThreadingTCPServer):
    """Hands each request that has the token to `answer`, on a thread of its own."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, answer: Callable[[str, bytes, bool], tuple[HTTPStatus, str]]) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.answer = answer
        self.token = secrets.token_urlsafe()
        self.port: int = self.socket.getsockname()[1]
        self.connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        """Stop serving, on the connections that are open too."""
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    """One connection to the endpoint."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Endpoint

    def handle(self) -> None:
        """Serve requests until either side hangs up."""
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        """Send the reply, or an error in OpenAI's format."""
        given = self.headers.get("Authorization", "").encode()
        if not secrets.compare_digest(given, f"Bearer {self.server.token}".encode()):
            advice = _error_body("Give this trial's `workspace.api_key`.")
            self._send(HTTPStatus.UNAUTHORIZED, advice)
            return
        length = self.headers.get("Content-Length", "")
        body = b""  # which is refused
        if length.isdecimal() and int(length) <= limits.RESPONSE_BYTES:
            body = self.rfile.read(int(length))
        # A client that gave up waiting sends the same again, and must not pay twice.
        is_retry = self.headers.get("X-Stainless-Retry-Count", "0") != "0"
        self._send(*self.server.answer(self.path.removeprefix("/v1/"), body, is_retry))

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing."""

    def _send(self, status: HTTPStatus, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status != HTTPStatus.OK:
            self.send_header("Connection", "close")  # the request's body may be unread
        self.end_headers()
        self.wfile.write(body)


def _error_body(message: str) -> str:
    return json.dumps({"error": {"message": message}})


def _checked_body(path: str, posted: bytes) -> dict[str, Any]:
    """A request's JSON. Raises Halted for one that cannot be metered."""
    if path not in (CHAT, EMBEDDINGS):
        raise _unservable(f"at {path[:200]!r}", f"It serves only {CHAT} and {EMBEDDINGS}.")
    try:
        body = json.loads(posted)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        fix = f"Send a JSON object of at most {limits.RESPONSE_BYTES:,} bytes, with its length."
        raise _unservable("with a body that it cannot read", fix)
    if body.get("stream"):
        raise _unservable("for a streamed reply", "Turn streaming off in the library.")
    if body.get("n") not in (None, 1):
        raise _unservable("for several replies at once", "Make one call for each.")
    for name in UNPRICED_FIELDS:
        if body.get(name) is not None:
            raise _unservable(f"with `{name}`, which the study's prices do not cover", "Remove it.")
    return body


def _unservable(how: str, fix: str) -> Halted:
    return Halted(f"A plug-in called the metering endpoint {how}. {fix}")


@contextmanager
def _environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for a while. Null removes one."""
    before = {name: os.environ.get(name) for name in changes}
    _set_variables(changes)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def mock_meter(helpers: Iterable[str]) -> Iterator[Meter]:
    """A meter with mock helpers of these names, which records nothing and spends nothing."""

    def supply(_helper: str, _purpose: Purpose, request: HelperRequest) -> str:
        return make_helper(MOCK).ask(request, seed=0).raw or ""

    with tempfile.TemporaryDirectory() as scratch:
        meter = Meter(dict.fromkeys(helpers, MOCK), supply, Path(scratch) / "workspaces")
        with closing(meter):
            yield meter
