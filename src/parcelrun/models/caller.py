"""Asks a model until it answers. Each call is on the disk before it is sent."""

import shutil
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from parcelrun import limits
from parcelrun.agent.contract import InvalidReply
from parcelrun.budget import Budget, CallSettings, Clock, Reserves, Stopped
from parcelrun.errors import Halted, ParcelrunError
from parcelrun.evidence.events import (
    MODEL_OUTCOMES,
    CallFinished,
    CallStarted,
    Charge,
    Purpose,
    sha256,
)
from parcelrun.evidence.study import SCRATCH
from parcelrun.evidence.trace import CallLog, LogWriter
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.cost import FREE, cost_of
from parcelrun.models.errors import (
    Retries,
    TruncationWatcher,
    is_substitute,
    may_be_the_request,
    pause_for,
    redact,
    same_model,
    without_account,
)
from parcelrun.models.protocol import EMBEDDINGS, HelperRequest, Model, Request, Response
from parcelrun.models.registry import CATALOG, read_key

# Hands back the replies that were bought before an interruption, so none is bought twice.


POLL_SECONDS = 0.1


class Signals:
    """The signals of one run of a study's trials, or of its probes."""

    def __init__(self, root: Path, run: str = "trials") -> None:
        self._folder = root / SCRATCH / run
        self._halt = self._folder / "halt"
        self.orphaned = False  # the process that started this one is gone
        self._served: dict[str, str] = {}

    def reset(self) -> None:
        """Forget the signals of any earlier run."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)

    def scratch(self, name: str) -> Path:
        """A place for files that last no longer than this run."""
        return self._folder / name

    def halt(self, reason: str) -> None:
        """Make every trial pause before its next call. The first reason stands."""
        self._first(self._halt, reason)

    def reason(self) -> str | None:
        """Why the run must pause. Null if it may go on."""
        if self.orphaned:
            return "The runner is gone."
        if not self._halt.exists():
            return None
        return self._halt.read_text("utf-8") or "Halted."  # on a full disk it stays empty

    def check(self) -> None:
        """Raise Halted if the run must pause."""
        if reason := self.reason():
            raise Halted(reason)

    def sleep(self, seconds: float) -> None:
        """Wait, unless the run must pause first."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, POLL_SECONDS))

    def first_served(self, model: ModelSettings, served: str) -> str:
        """The id under which this model first answered in the study: `served`, if none has."""
        key = f"{model.provider} {model.base_url} {model.name}"
        if key not in self._served:
            self._served[key] = self._first(self._folder / sha256(key.encode()), served)
        return self._served[key]

    def _first(self, path: Path, text: str) -> str:
        with FileLock(self._folder / "lock"):
            if not path.exists():
                draft = path.with_suffix(".draft")
                try:
                    draft.write_text(text, "utf-8")
                finally:
                    draft.replace(path)
            return path.read_text("utf-8")


class BoughtReplies:
    """The answers on record for the decision that was interrupted."""

    def __init__(self, past: CallLog, step: int) -> None:
        self._step = step
        self._calls = deque(call for call in past.open_calls(step) if call.answer)

    def take(self, step: int, prompt_sha256: str) -> CallFinished | None:
        """The next answer to this very request, if there is one. Each is given out once."""
        while self._calls and step == self._step:
            call = self._calls.popleft()
            if call.started.prompt_sha256 == prompt_sha256:
                return call.answer
        return None


# Asks a model until it answers. Each call is on the disk before it is sent.

Validator = Callable[[str], object]  # raises InvalidReply
SHORT = 500  # characters of a provider's id or message that are kept
PROBLEMS = {
    "refused": "the model refused",
    "truncated": "the reply was cut off at the output limit",
}


class Caller:
    """Makes one model's calls in one ledger. `step` is the first that is not finished.

    A helper model's caller shares the wallet and the clock of the `main` one.
    """

    def __init__(
        self,
        model: Model,
        settings: CallSettings,
        writer: LogWriter,
        signals: Signals,
        step: int,
        main: "Caller | None" = None,
    ) -> None:
        past = writer.past
        calls = past.calls_to(settings.helper)
        self.clock: Clock = main.clock if main else Clock(past.elapsed)
        self.budget: Budget = (
            main.budget if main else Budget(settings.max_cost, past, self.clock, signals.sleep)
        )
        self.last_body: str | None = None  # the provider's whole reply to the last call
        self._model = model
        self._settings = settings
        self._journal = writer
        self._signals = signals
        self._key = read_key(settings.model)
        self._reserves = Reserves(settings, calls)
        self._bought = BoughtReplies(past, step)
        self.step = step
        self._is_flex = settings.model.service_tier == "flex"
        self._retries = Retries(settings.technical_retries, self._is_flex)
        self._cuts = TruncationWatcher(past, settings.helper)
        self._served = {call.answer.served_model for call in calls if call.answer}
        self._last_answered: Request | None = None
        writer.close_helper_call()
        # The call of a script or a metered plug-in went to no server itself, and can go on.
        if not (main or settings.is_metered or settings.model.provider == "scripted"):
            writer.close_call()

    @property
    def elapsed(self) -> float:
        """Seconds charged to the time budget: not those spent stopped, on faults or waiting."""
        return self.clock.elapsed

    def ask(
        self, step: int, purpose: Purpose, request: Request, seed: int, validate: Validator
    ) -> CallFinished:
        """The model's own result, valid or not. Raises Stopped or Halted if there is none."""
        self.step = step
        if not self._settings.helper and (bought := self._bought.take(step, request.sha256)):
            self._last_answered = request
            return bought
        self._retries = Retries(self._settings.technical_retries, self._is_flex)
        others_succeed = False
        while True:
            call = self._call(purpose, request, seed, validate)
            if call.outcome in MODEL_OUTCOMES:
                self._last_answered = request
                return call
            if not self._retries.may_pass(call):
                raise pause_for(call)
            if not self._retries.used_up:
                self._signals.sleep(call.backoff)
                self.clock.leave_out(call.backoff)
            elif not may_be_the_request(call, self._is_flex):
                raise pause_for(call)
            elif others_succeed:
                raise Stopped("MODEL_API_FAILURE", call.problem or "")
            elif self._control_succeeds(seed):
                others_succeed = True  # or an outage has just ended, so the request gets a last try
            else:
                raise pause_for(call)

    def charge(self, step: int, label: str, cost: float) -> None:
        """Record what a policy is about to spend. Raises Stopped if that would pass the cap."""
        self.budget.take(cost)
        self._journal.append(Charge(step=step, label=label[:SHORT], cost=cost))

    def _control_succeeds(self, seed: int) -> bool:
        """Whether the server still answers the last request that it answered."""
        can_be_rerun = isinstance(self._journal.past, Trial) and not self._settings.helper
        if self._last_answered is None or not can_be_rerun:
            return False
        control = self._call("control", self._last_answered, seed, validate=str)
        return control.outcome in MODEL_OUTCOMES

    def _call(
        self, purpose: Purpose, request: Request, seed: int, validate: Validator
    ) -> CallFinished:
        """One attempt, recorded from start to finish."""
        self._signals.check()
        reopened = None if self._settings.helper else self._journal.reopen_call(request.sha256)
        started = reopened or self._start(purpose, request)
        began = time.monotonic()
        try:
            response = self._send(request, seed)
        except Stopped as stop:  # at a helper call that a plug-in model made
            self._finish(started, request, Response(outcome="denied", error=stop.detail), None, 0)
            raise
        latency = round(time.monotonic() - began, 4)
        response = self._judge(request, response, validate)
        if response.outcome not in MODEL_OUTCOMES or purpose == "control" or self._is_flex:
            self.clock.leave_out(latency)  # the time of a fault, or of a queue, is not the model's
        wait = self._retries.count(response, seed)
        finished = self._finish(started, request, response, latency, wait)
        self.budget.settle(started.reserve, finished.cost.total)
        self._reserves.learn(request, finished)
        return finished

    def _start(self, purpose: Purpose, request: Request) -> CallStarted:
        helper = self._settings.helper
        reserve = self._reserves.of(request)
        self.budget.take(reserve)
        started = CallStarted(
            step=self.step,
            call=self._journal.helper_calls if helper else self._journal.calls,
            purpose=purpose,
            prompt_sha256=request.sha256,
            settings=self._model.sent,
            reserve=reserve,
            prompt=request.text if purpose == "memory" and not helper else None,
            helper=helper,
        )
        self._journal.start_call(started)
        return started

    def _send(self, request: Request, seed: int) -> Response:
        try:
            response = self._model.ask(request, seed)
        except Exception as error:  # a plug-in's bug; its call stays on record, cost unknown
            if self._settings.is_metered and isinstance(error, Stopped | ParcelrunError):
                raise
            raise Halted(redact(f"The model's code raised {error!r}", self._key)) from None
        # The providers have done this already; a plug-in may not have.
        return replace(
            response,
            text=self._redacted(response.text),
            error=response.error
            and without_account(redact(response.error, self._key)[: 2 * SHORT]),
            raw=self._redacted(response.raw),
        )

    def _redacted(self, text: str | None) -> str | None:
        return text and redact(text, self._key)

    def _judge(self, request: Request, response: Response, validate: Validator) -> Response:
        """The response, with the reason in `error` if its reply may not be used."""
        if response.outcome not in MODEL_OUTCOMES:
            return response
        if response.outcome == "context_overflow":
            too_small = f"The context window is too small. {response.error or ''}"
            return replace(response, outcome="denied", error=too_small)
        if change := self._change_of_model(_short(response.served_model)):
            return replace(response, outcome="model_changed", error=change)
        if cut := self._sign_of_a_cut(request, response):
            return replace(response, outcome="prompt_cut", error=cut)
        return replace(response, error=_problem(response, validate))

    def _sign_of_a_cut(self, request: Request, response: Response) -> str | None:
        """What shows that a server cut the prompt of a chat. Null if nothing does."""
        is_chat = not (isinstance(request, HelperRequest) and request.path == EMBEDDINGS)
        if is_chat and self._settings.model.provider in CATALOG:
            return self._cuts.evidence(request, response.usage.input)
        return None

    def _change_of_model(self, served: str | None) -> str | None:
        """What shows that the wrong model answered, and the fix. Null if nothing does."""
        if not served or served in self._served:
            return None
        model = self._settings.model
        is_wrong = model.provider in CATALOG and is_substitute(model.name, served)
        # A substitute is never noted as the first, but a study that began with one goes on.
        first = self._signals.first_served(model, model.name if is_wrong else served)
        if is_wrong and not same_model(first, served):
            return (
                f"The study asks for {model.name}, but {served} answered. "
                f"Have {model.name} served, or name {served} in the manifest."
            )
        for earlier in (first, *self._served):
            if earlier and not same_model(earlier, served):
                return (
                    f"The served model changed from {earlier} to {served}. "
                    "Resume only once the first is served again."
                )
        self._served.add(served)
        return None

    def _finish(
        self,
        started: CallStarted,
        request: Request,
        response: Response,
        latency: float | None,
        wait: float,
    ) -> CallFinished:
        too_long = len(response.text or "") > limits.REPLY_CHARS
        finished = CallFinished(
            step=started.step,
            call=started.call,
            helper=started.helper,
            outcome=response.outcome,
            text=None if too_long else response.text,
            problem=_short(response.error),
            status=response.status,
            served_model=_short(response.served_model),
            response_id=_short(response.response_id),
            fingerprint=_short(response.fingerprint),
            service_tier=_short(response.service_tier),
            off_price=_short(response.off_price),
            usage=response.usage,
            cost=FREE if self._settings.is_metered else cost_of(response, self._settings.price),
            latency=latency,
            backoff=round(wait, 3),
            elapsed=self.elapsed,
        )
        self.last_body = response.raw
        if isinstance(request, HelperRequest):
            return self._journal.finish_helper_call(finished, request.body, response.raw)
        return self._journal.finish_call(finished, response.raw)


def _problem(response: Response, validate: Validator) -> str | None:
    """Why the model's reply cannot be used. Null if it can."""
    text = response.text or ""
    if len(text) > limits.REPLY_CHARS:
        return f"the reply is over the limit of {limits.REPLY_CHARS:,} characters"
    if response.outcome in PROBLEMS:
        return PROBLEMS[response.outcome]
    try:
        validate(text)
    except InvalidReply as invalid:
        return str(invalid)
    return None


def _short(text: str | None) -> str | None:
    return text and text[:SHORT]
