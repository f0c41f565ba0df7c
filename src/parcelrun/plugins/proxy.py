"""The metering endpoint: a server on loopback, which is the only one that a plug-in can reach.

Libraries swallow errors. So the first refusal is kept, and raised once the plug-in returns.
"""

import json
import os
import re
import secrets
import shutil
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from parcelrun import limits
from parcelrun.errors import CheckFailed, Halted
from parcelrun.evidence.events import Purpose
from parcelrun.manifest.model import ModelSettings, Services
from parcelrun.models.protocol import (
    CHAT,
    EMBEDDINGS,
    MESSAGES,
    RESPONSES,
    HelperRequest,
    as_stream,
    dig,
    helper_request,
    is_stream,
    items,
    parse_json,
)
from parcelrun.models.registry import make_helper
from parcelrun.plugins.load import ReachedOut, Workspace, address_of, offline, online, reachable

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.02  # the longest that closing takes
KEY_ENDINGS = ("_API_KEY", "_AUTH_TOKEN")
PATHS = (CHAT, RESPONSES, EMBEDDINGS, MESSAGES)
PASSED_HEADERS = ("anthropic-version", "anthropic-beta")
# These would reach another model or server, or be billed beyond the request's worst case.
UNPRICED_FIELDS = (
    *("models", "web_search_options", "plugins", "audio", "mcp_servers", "container"),
    *("background", "previous_response_id", "conversation", "fallbacks"),
)
# The kinds of tool that the plug-in runs itself. A provider bills for those that it runs.
OWN_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer|bash|text_editor|memory"
)
ONLY_USAGE = re.compile(r'^data:.*"choices": ?\[\].*\s*', re.M)  # an event of a chat's stream
MOCK = ModelSettings(provider="scripted", name="stand-in")
Supply = Callable[[str, Purpose, HelperRequest], str]  # from a helper's name to its reply's body
Answer = Callable[[str, bytes, Mapping[str, str]], tuple[HTTPStatus, str]]  # path, body, headers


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
        trial_id: str = "check",
    ) -> None:
        self._trial_id = trial_id
        self._helpers = helpers
        self._supply = supply
        self._folder = folder
        hidden = {name for name in os.environ if name.endswith(KEY_ENDINGS)}
        self._keys = {name: os.environ.get(name) for name in hidden.union(key_variables)}
        self._lock = threading.Lock()
        self._purpose: Purpose | None = None  # null while no plug-in is meant to be running
        self.refusal: Exception | None = None  # the first
        self._served: dict[bytes, str] = {}  # since the plug-in was entered, by request
        self._mock_has_chatted = False
        shutil.rmtree(folder, ignore_errors=True)
        self._models = _names_to_ask_for(helpers)
        self._endpoint = self.endpoint(self.answer)

    def endpoint(self, answer: Answer) -> "_Endpoint":
        """A new server for these helpers, with a token of its own."""
        return _Endpoint(answer, list(self._models.values()))

    def workspace(self, owner: str) -> Workspace:
        """What the memory or the model is given when its trial starts."""
        folder = self._folder / owner
        folder.mkdir(parents=True)
        base_url = f"http://{LOOPBACK}:{self._endpoint.port}/v1"
        return Workspace(base_url, self._endpoint.token, dict(self._models), folder, self._trial_id)

    @contextmanager
    def running(self, purpose: Purpose, services: Services | None = None) -> Iterator[None]:
        """Run a plug-in's code, with no key but its services'. Raises what it was refused for."""
        changes: dict[str, str | None] = dict.fromkeys(self._keys)
        servers = [(LOOPBACK, self._endpoint.port)]
        if services:
            changes.pop(services.api_key_env or "", None)
            servers += map(address_of, services.urls)
        for name in ("no_proxy", "NO_PROXY"):
            changes[name] = ",".join(host for host, _ in servers)
        try:
            with (
                self.serving(purpose),
                _environment(changes),
                reachable(servers),
                offline(),
            ):
                yield
        except Exception as error:
            if cause := self._cause_of(error):
                raise cause from error
            raise
        if self.refusal:
            raise self.refusal

    @contextmanager
    def outside_guard(self) -> Iterator[None]:
        """Run Parcelrun's own code, which a running plug-in has called."""
        with self.serving(None), _environment(self._keys), online():
            yield

    def close(self) -> None:
        """End the endpoint, and remove the folder."""
        self._endpoint.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _cause_of(self, error: Exception) -> Exception | None:
        """What to report when a plug-in's code has raised. Null if that is its own error."""
        if self.refusal:
            return None if error is self.refusal else self.refusal
        if isinstance(error, ReachedOut):
            return CheckFailed(
                f"A plug-in tried to {error.attempt}, and was stopped. One that is stateful or "
                "has `start_trial` may reach only `workspace.base_url` and its `services`. Name a "
                "model under `helpers` in the manifest, or a memory's server in its `services`."
            )
        # A mock's reply has every field of a real one. It can only lack a key, a match or a value.
        met_null = isinstance(error, TypeError | AttributeError) and "NoneType" in str(error)
        if self._mock_has_chatted and (met_null or isinstance(error, LookupError | ValueError)):
            return MockMisread(f"A plug-in raised {error!r} after a mock's reply.")
        return None

    @contextmanager
    def serving(self, purpose: Purpose | None) -> Iterator[None]:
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

    def answer(
        self, path: str, posted: bytes, headers: Mapping[str, str]
    ) -> tuple[HTTPStatus, str]:
        """The reply to a request. A refusal is a 402, which no client tries again."""
        # A client that gave up waiting sends the same again, and must not pay twice.
        is_retry = headers.get("x-stainless-retry-count", "0") != "0"
        with self._lock:
            try:
                if self.refusal is None:
                    if not (is_retry and posted in self._served):
                        self._served[posted] = self._reply(path, posted, headers)
                    return HTTPStatus.OK, self._served[posted]
            except Exception as error:
                self.refusal = error
            message = f"Parcelrun refuses this trial's calls. {self.refusal}"
            return HTTPStatus.PAYMENT_REQUIRED, _error_body(message)

    def _reply(self, path: str, posted: bytes, headers: Mapping[str, str]) -> str:
        if self._purpose is None:
            raise _unservable("in the background", "Finish each call before returning.")
        body = _checked_body(path, posted)
        helper = self._helper_for(str(body.get("model")))
        provider = self._helpers[helper].provider
        if provider == "scripted":
            self._mock_has_chatted |= path != EMBEDDINGS
        elif (provider == "anthropic") != (path == MESSAGES):
            raise _unservable(
                f"at {path} for the helper '{helper}', whose provider is {provider}",
                "Call `anthropic` with Anthropic's client, and any other with OpenAI's.",
            )
        passed = {name: headers[name] for name in PASSED_HEADERS if name in headers}
        request = replace(helper_request(helper, path, body), headers=passed)
        reply = self._supply(helper, self._purpose, request)
        if not body.get("stream") or path == EMBEDDINGS:
            return reply
        if not is_stream(reply):
            return as_stream(path, json.loads(reply))
        if path == CHAT and not dig(body, "stream_options", "include_usage"):
            return ONLY_USAGE.sub("", reply)  # we asked for it, and the client does not expect it
        return reply

    def _helper_for(self, model: str) -> str:
        """The helper that a request names, by its own name or by its model's."""
        if model in self._helpers:
            return model
        matches = [name for name, settings in self._helpers.items() if settings.name == model]
        if len(matches) != 1:
            raise _unservable(
                f"for the model {model[:200]!r}, which is not one helper of the study",
                "Name it under `helpers` in the manifest. A plug-in asks for "
                "`workspace.model(NAME)`, and an outside agent for NAME.",
            )
        return matches[0]


def _names_to_ask_for(helpers: Mapping[str, ModelSettings]) -> dict[str, str]:
    """Each helper's `model`. A library may choose its parameters by it, so it is the real one."""
    names = [settings.name for settings in helpers.values()]
    models = {}
    for helper, settings in helpers.items():
        is_distinct = names.count(settings.name) == 1 and settings.name not in helpers
        models[helper] = settings.name if is_distinct else helper
    return models


class _Endpoint(socketserver.ThreadingTCPServer):
    """Hands each request that has the token to `answer`, on a thread of its own."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, answer: Answer, models: list[str]) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.answer = answer
        self.models = models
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

    def do_GET(self) -> None:
        """List the helper models, or one of them, as both OpenAI's and Anthropic's clients read."""
        if not self._admit():
            return
        pages: dict[str, Any] = {"models": {"object": "list", "data": [], "has_more": False}}
        for name in self.server.models:
            model = {"id": name, "object": "model", "type": "model", "created": 0, "owned_by": ""}
            pages["models"]["data"].append(model)
            pages[f"models/{name}"] = model
        if self._route in pages:
            self._send(HTTPStatus.OK, json.dumps(pages[self._route]))
        else:
            self._send(HTTPStatus.NOT_FOUND, _error_body("Only `models` can be read."))

    def do_POST(self) -> None:
        """Send the reply, or an error."""
        if not self._admit():
            return
        length = self.headers.get("Content-Length", "")
        body = b""  # which is refused
        if length.isdecimal() and int(length) <= limits.HELPER_BYTES:
            body = self.rfile.read(int(length))
        if self._route == f"{MESSAGES}/count_tokens":  # agents do without it, so nothing pauses
            self._send(HTTPStatus.NOT_FOUND, _error_body("Tokens are not counted here."))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._send(*self.server.answer(self._route, body, headers))

    @property
    def _route(self) -> str:
        """The path, without its query and version. Anthropic's client adds a version of its own."""
        return re.sub(r"^(/v1)*/", "", unquote(self.path.partition("?")[0]))

    def _admit(self) -> bool:
        """Whether the request has this trial's token. If not, it is turned away."""
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        for given in (bearer, self.headers.get("X-Api-Key", "")):
            if secrets.compare_digest(given.encode(), self.server.token.encode()):
                return True
        self._send(HTTPStatus.UNAUTHORIZED, _error_body("Give this trial's `workspace.api_key`."))
        return False

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing."""

    def _send(self, status: HTTPStatus, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        kind = "text/event-stream" if is_stream(text) else "application/json"
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if status != HTTPStatus.OK:
            self.send_header("Connection", "close")  # the request's body may be unread
        self.end_headers()
        self.wfile.write(body)


def _error_body(message: str) -> str:
    return json.dumps({"error": {"message": message}})


def _checked_body(path: str, posted: bytes) -> dict[str, Any]:
    """A request's JSON. Raises Halted for one that cannot be metered."""
    if path not in PATHS:
        raise _unservable(f"at {path[:200]!r}", f"It serves only {', '.join(PATHS)}.")
    body = parse_json(posted)
    if not isinstance(body, dict):
        fix = f"Send a JSON object of at most {limits.HELPER_BYTES:,} bytes, with its length."
        raise _unservable("with a body that it cannot read", fix)
    if body.get("n") not in (None, 1):
        raise _unservable("for several replies at once", "Make one call for each.")
    unpriced = [name for name in UNPRICED_FIELDS if body.get(name) not in (None, False, [])]
    kinds = [str(dig(tool, "type") or "custom") for tool in items(body, "tools")]
    unpriced += [kind[:200] for kind in kinds if not OWN_TOOL.match(kind)]
    if unpriced:
        raise _unservable(
            f"with `{unpriced[0]}`, which the study's prices and cap do not cover", "Remove it."
        )
    return body


def _unservable(how: str, fix: str) -> Halted:
    return Halted(f"A plug-in or agent called the metering endpoint {how}. {fix}")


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
