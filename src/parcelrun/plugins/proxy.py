"""The metering endpoint: a plug-in's own calls, recorded, priced, capped and replayed."""

import json
import os
import secrets
import shutil
import socket
import socketserver
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from parcelrun import limits
from parcelrun.budget import CallSettings
from parcelrun.errors import CheckFailed, Halted
from parcelrun.evidence.events import Json, Purpose, Usage, derive_seed
from parcelrun.evidence.plan import Plan, PlannedCondition, Slot
from parcelrun.evidence.trace import RAW, Call, LogWriter, RawLines
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.model import ModelSettings
from parcelrun.memory.protocol import MemorySystem
from parcelrun.models.caller import Caller, Signals
from parcelrun.models.protocol import (
    CHAT,
    EMBEDDINGS,
    HelperRequest,
    Model,
    Request,
    Response,
    helper_request,
    with_new_ids,
)
from parcelrun.models.registry import MockModel, key_variable, make_helper
from parcelrun.plugins.load import UsesWorkspace, Workspace, is_metered
from parcelrun.plugins.network import ReachedOut, offline, online, reachable

# The server on loopback that a plug-in takes for OpenAI.

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.02  # the longest that closing takes


@dataclass(frozen=True)
class Posted:
    """What a plug-in sent."""

    path: str  # after /v1/
    body: bytes
    is_retry: bool  # its client gave up waiting, and sent the same again


class Refused(Exception):
    """A request that gets an error in place of a reply."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Endpoint(socketserver.ThreadingTCPServer):
    """Hands each request that has the token to `answer`, on a thread of its own."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, answer: Callable[[Posted], str]) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.answer = answer
        self.token = secrets.token_urlsafe()
        self.port: int = self.socket.getsockname()[1]
        self.base_url = f"http://{LOOPBACK}:{self.port}/v1"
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
    server: Endpoint

    def handle(self) -> None:
        """Serve requests until either side hangs up."""
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        """Send the reply, or an error in OpenAI's format."""
        try:
            self._send(HTTPStatus.OK, self.server.answer(self._posted()))
        except Refused as refusal:
            self._send(refusal.status, json.dumps({"error": {"message": str(refusal)}}))

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing."""

    def _posted(self) -> Posted:
        given = self.headers.get("Authorization", "").encode()
        if not secrets.compare_digest(given, f"Bearer {self.server.token}".encode()):
            raise Refused(HTTPStatus.UNAUTHORIZED, "Give this trial's `workspace.api_key`.")
        length = self.headers.get("Content-Length", "")
        body = b""  # which is refused
        if length.isdecimal() and int(length) <= limits.RESPONSE_BYTES:
            body = self.rfile.read(int(length))
        is_retry = self.headers.get("X-Stainless-Retry-Count", "0") != "0"
        return Posted(self.path.removeprefix("/v1/"), body, is_retry)

    def _send(self, status: HTTPStatus, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status != HTTPStatus.OK:
            self.send_header("Connection", "close")  # the request's body may be unread
        self.end_headers()
        self.wfile.write(body)


# Runs a plug-in's code with the metering endpoint as the only server that it can reach.
#
# Libraries swallow errors. So the first refusal is latched, and raised once the plug-in returns.

Supply = Callable[[str, Purpose, HelperRequest], str]  # a helper's name, to its reply's body
KEY_ENDINGS = ("_API_KEY", "_AUTH_TOKEN")
# These would reach another model, or be billed beyond its price.
UNPRICED_FIELDS = ("models", "web_search_options", "plugins", "audio")


class MockMisread(CheckFailed):
    """A plug-in failed on the stand-in's empty reply, so a free check can say no more of it."""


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
        self._stand_in_has_chatted = False
        shutil.rmtree(folder, ignore_errors=True)
        self._endpoint = Endpoint(self._answer)

    def workspace(self, owner: str) -> Workspace:
        """What the policy or the model is given when its trial starts."""
        folder = self._folder / owner
        folder.mkdir(parents=True)
        names = [settings.name for settings in self._helpers.values()]
        models = {}
        for helper, settings in self._helpers.items():
            # A library may choose its parameters by a model's name, so it gets the real one.
            is_distinct = names.count(settings.name) == 1 and settings.name not in self._helpers
            models[helper] = settings.name if is_distinct else helper
        return Workspace(self._endpoint.base_url, self._endpoint.token, models, folder)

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
        if self._stand_in_has_chatted and isinstance(error, LookupError | ValueError | TypeError):
            return MockMisread(f"A plug-in raised {error!r} on a stand-in's reply.")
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

    def _answer(self, posted: Posted) -> str:
        """The reply to a request. A refusal is a 402, which no client tries again."""
        with self._lock:
            if self._latched is None:
                try:
                    return self._reply(posted)
                except Exception as error:
                    self._latched = error
            message = f"Parcelrun refuses this trial's calls. {self._latched}"
            raise Refused(HTTPStatus.PAYMENT_REQUIRED, message)

    def _reply(self, posted: Posted) -> str:
        if self._purpose is None:
            raise _unservable("in the background", "Finish each call before returning.")
        if not (posted.is_retry and posted.body in self._served):
            body = _checked_body(posted)
            helper = self._helper_for(str(body.get("model")))
            request = helper_request(helper, posted.path, body)
            self._served[posted.body] = self._supply(helper, self._purpose, request)
            if posted.path == CHAT and self._helpers[helper].provider == "scripted":
                self._stand_in_has_chatted = True
        return self._served[posted.body]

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


def _checked_body(posted: Posted) -> dict[str, Any]:
    """A request's JSON. Raises Halted for one that cannot be metered."""
    if posted.path not in (CHAT, EMBEDDINGS):
        raise _unservable(f"at {posted.path[:200]!r}", f"It serves only {CHAT} and {EMBEDDINGS}.")
    try:
        body = json.loads(posted.body)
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


# A workspace for the conformance checks, whose helper models are free stand-ins.

MOCK = ModelSettings(provider="scripted", name="stand-in")


@contextmanager
def mock_meter(helpers: Iterable[str]) -> Iterator[Meter]:
    """A meter with helpers of these names, which records nothing and spends nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        meter = Meter(dict.fromkeys(helpers, MOCK), _supply, Path(scratch) / "workspaces")
        with closing(meter):
            yield meter


def _supply(_helper: str, _purpose: Purpose, request: HelperRequest) -> str:
    return MockModel(MOCK).ask(request, seed=0).raw or ""


# The helper replies that a trial has bought, to serve again when it resumes.


class RecordedReplies:
    """Each is served once, at its own step, to a request that is the same but for dates and ids."""

    def __init__(self, past: Trial) -> None:
        self._lines = RawLines(past.folder)
        self._unserved: dict[tuple[int, Purpose], list[Call]] = defaultdict(list)
        for call in [*past.inherited_helper_calls, *past.helper_calls]:
            # A model is asked again only what it had not answered.
            is_wanted = call.within is None or call.within is past.call_in_flight
            if call.answer and is_wanted:
                self._unserved[call.started.step, call.started.purpose].append(call)

    def take(self, step: int, purpose: Purpose, request: HelperRequest) -> str | None:
        """The body of the next recorded reply to this request, if there is one."""
        calls = self._unserved.get((step, purpose), [])
        for call in calls:
            if call.started.prompt_sha256 == request.sha256:
                calls.remove(call)
                return self._body(call, request)
        return None

    def has_unserved(self, step: int) -> bool:
        """Whether the policy once made a call at this step that it has not made again."""
        return bool(self._unserved.get((step, "memory")))

    def _body(self, call: Call, request: HelperRequest) -> str:
        assert call.answer
        found = self._lines.find(call.answer.raw_sha256 or "")
        if found is None:
            raise Halted(
                f"A trial cannot resume: its {RAW} has lost the reply to helper call "
                f"{call.started.call}. Restore the file, or give the trial up with "
                "`parcelrun abort` to play it again from its start."
            )
        line = json.loads(found)
        return with_new_ids(line["body"], line["request"], request.body)


# One trial's calls: its model's, and those that its plug-ins make to helper models.


class TrialCalls:
    """Makes a trial's callers, and its endpoint if the policy or the model is metered.

    A metered policy is replayed on resuming: it repeats its calls, and gets the recorded replies.
    """

    def __init__(
        self,
        plan: Plan,
        slot: Slot,
        past: Trial,
        policy: MemorySystem,
        model: Model,
        writer: LogWriter,
        signals: Signals,
    ) -> None:
        condition = slot.condition
        self.replays_policy = is_metered(policy)
        self._slot = slot
        self._policy = policy
        self._model = model
        self._step = past.step
        self._may_buy = True
        self._recorded = RecordedReplies(past)
        self._meter: Meter | None = None
        settings = CallSettings(
            model=condition.model,
            price=condition.price,
            max_cost=plan.budget.max_cost,
            technical_retries=plan.agent.technical_retries,
            scale=plan.environment.scale,
        )
        has_metered_model = isinstance(model, UsesWorkspace)
        own = replace(settings, is_metered=has_metered_model)
        player = _MeteredModel(model, self) if has_metered_model else model
        self.caller = Caller(player, own, writer, signals, past.step)
        self._helpers = helper_callers(condition, settings, writer, signals, self.caller)
        if self.replays_policy or has_metered_model:
            helpers = {name: helper.model for name, helper in condition.helpers.items()}
            variables = filter(None, map(key_variable, plan.models()))
            self._meter = Meter(helpers, self._supply, signals.scratch(slot.id), variables)

    def start(self, is_replay: bool) -> None:
        """Give each plug-in its workspace. Only a policy may call a helper as it starts."""
        if isinstance(self._model, UsesWorkspace):
            assert self._meter
            with self._meter.running("control"):
                self._model.start_trial(self._meter.workspace("model"))
        if isinstance(self._policy, UsesWorkspace):
            assert self._meter
            with self.policy_runs(0, is_replay):
                self._policy.start_trial(self._meter.workspace("policy"))

    def policy_runs(self, step: int, is_replay: bool = False) -> AbstractContextManager[None]:
        """The block in which to call the policy. In a replay, nothing is bought."""
        self._step = step
        if not self.replays_policy:
            return nullcontext()
        return self._running("memory", may_buy=not is_replay)

    def model_runs(self) -> AbstractContextManager[None]:
        """The block in which to ask a metered model."""
        self._step = self.caller.step
        return self._running("decision", may_buy=True)

    def outside_guard(self) -> AbstractContextManager[None]:
        """The block in which to answer a policy's question to the model."""
        return self._meter.outside_guard() if self._meter else nullcontext()

    def require_all_served(self, step: int) -> None:
        """Raise Halted if the policy has finished a step without a call that it once made there."""
        if self._recorded.has_unserved(step):
            raise self.diverged(step, "it left out a helper call that is on record")

    def diverged(self, step: int, how: str) -> Halted:
        """The pause for a policy that does not repeat what it did."""
        return Halted(
            f"A trial of pair {self._slot.pair.number} was not resumed, since its policy did not "
            f"repeat itself: at step {step}, {how}. A policy must go by what it is given alone, "
            "and not by chance, the clock or files outside its folder. If a library was updated, "
            "go back to the version in frozen/checks.json. Otherwise give the trial up with "
            "`parcelrun abort`, to play it again from its start."
        )

    def close(self) -> None:
        """End the endpoint, if there is one."""
        if self._meter:
            self._meter.close()

    @contextmanager
    def _running(self, purpose: Purpose, may_buy: bool) -> Iterator[None]:
        assert self._meter
        self._may_buy = may_buy
        with self._meter.running(purpose):
            yield

    def _supply(self, helper: str, purpose: Purpose, request: HelperRequest) -> str:
        """A helper's reply: from the record if it is there, and bought if not."""
        if purpose == "control":
            raise Halted("A plug-in model called a helper in `start_trial`. Call it in `ask`.")
        if (recorded := self._recorded.take(self._step, purpose, request)) is not None:
            return recorded
        if not self._may_buy:
            raise self.diverged(self._step, f"it made a call to '{helper}' that is not on record")
        caller = self._helpers[helper]
        seed = derive_seed(self._slot.pair.seed, self._slot.condition.id, helper)
        try:
            caller.ask(self._step, purpose, request, seed, validate=str)
        except Halted as pause:
            raise Halted(f"With the helper model '{helper}': {pause}") from None
        return caller.last_body or ""


def helper_callers(
    condition: PlannedCondition,
    settings: CallSettings,
    writer: LogWriter,
    signals: Signals,
    main: Caller,
) -> dict[str, Caller]:
    """A caller for each of a condition's helper models. They spend from the wallet of `main`."""
    callers = {}
    for name, helper in condition.helpers.items():
        terms = replace(settings, model=helper.model, price=helper.price, helper=name)
        callers[name] = Caller(make_helper(helper.model), terms, writer, signals, main.step, main)
    return callers


class _MeteredModel:
    """A plug-in model that is billed for its helper calls, and so for nothing that it reports."""

    def __init__(self, model: Model, calls: TrialCalls) -> None:
        self._model = model
        self._calls = calls

    @property
    def sent(self) -> Json:
        return self._model.sent

    def ask(self, request: Request, seed: int) -> Response:
        with self._calls.model_runs():
            response = self._model.ask(request, seed)
        return replace(response, usage=Usage(), cost=None)
