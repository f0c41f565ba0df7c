"""Asks a model until it answers. Each call is capped, and is on the disk before it is sent."""

import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from parcelrun import limits
from parcelrun.agent.contract import InvalidReply
from parcelrun.agent.layouts import layout_of, recorded_reply
from parcelrun.budget import Budget, Stopped
from parcelrun.errors import Halted, ParcelrunError
from parcelrun.evidence.context import Steps
from parcelrun.evidence.events import (
    FREE,
    MODEL_OUTCOMES,
    CallFinished,
    CallStarted,
    Charge,
    Purpose,
    derive_seed,
    sha256,
)
from parcelrun.evidence.plan import Plan, PlannedCondition, PlannedHelper
from parcelrun.evidence.study import SCRATCH, TRIAL_ID
from parcelrun.evidence.trace import CallLog, LogWriter
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.model import THINKING_OUTPUT_TOKENS, ModelSettings
from parcelrun.models.cost import cost_bound, cost_of, input_bound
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
from parcelrun.models.registry import CATALOG, make_helper, read_key
from parcelrun.plugins.load import UsesWorkspace, raised
from parcelrun.reuse import Replies, Reused

Validator = Callable[[str], object]  # raises InvalidReply
SHORT = 500  # characters of a provider's id or message that are kept
POLL_SECONDS = 0.1
MOST_CONTROLS = 3  # after one bad reply
QUOTED_CHARS = 120  # of a bad reply
PROBLEMS = {
    "refused": "the model refused",
    "truncated": "the reply was cut off at the output limit",
}


class Excused(Halted):
    """A pause that puts the last bad replies down to the set-up, so that they cost nothing."""


@dataclass(frozen=True)
class Control:
    """A request that a model has answered well, and the test that its reply passed."""

    request: Request
    validate: Validator = str


class Signals:
    """What the workers of one run tell each other. Files, so that it works across a cluster."""

    def __init__(self, root: Path, run: str = "trials") -> None:
        self.folder = root / SCRATCH / run  # for files that last no longer than the run
        self.reason: str | None = None  # to pause, as far as this process knows
        self._halt = self.folder / "halt"

    def reset(self) -> None:
        """Forget the signals of any earlier run."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def halt(self, reason: str) -> None:
        """Make every worker pause before its next call. The first reason stands."""
        self.reason = self.reason or reason
        with suppress(OSError):  # on a full disk, each trial soon halts by itself
            self._write_once(self._halt, reason)

    def check(self) -> None:
        """Raise Halted if the run must pause."""
        if self.reason:
            raise Halted(self.reason)
        if self._halt.exists():
            raise Halted(self._halt.read_text("utf-8") or "Halted.")  # empty on a full disk

    def first_served(self, model: ModelSettings, served: str) -> str:
        """The id under which this model first answered in the study: `served`, if none has."""
        key = f"{model.provider} {model.base_url} {model.name}"
        return self._write_once(self.folder / sha256(key.encode()), served)

    def _write_once(self, path: Path, text: str) -> str:
        with FileLock(self.folder / "lock"):
            if not path.exists():
                draft = path.with_suffix(".draft")
                try:
                    draft.write_text(text, "utf-8")
                finally:
                    draft.replace(path)
            return path.read_text("utf-8")


class _Callee:
    """One model, and what its earlier calls in a log have shown."""

    def __init__(
        self,
        model: Model,
        planned: PlannedCondition | PlannedHelper,
        past: CallLog,
        helper: str | None = None,
    ) -> None:
        calls = past.calls_to(helper)
        self.model = model
        self.helper = helper  # its name, unless it is the model that plays
        self.settings = planned.model
        self.price = planned.price
        self.key = read_key(planned.model)
        self.is_flex = planned.model.service_tier == "flex"
        # Its helper calls hold all its cost.
        self.is_metered = isinstance(model, UsesWorkspace) or planned.model.is_outside
        self.last_answered: Request | None = None
        self.truncation = TruncationWatcher(past, helper)
        self.served = {call.answer.served_model for call in calls if call.answer}
        # What the server has really billed is trusted over our own bound.
        self.dearest = max((call.cost or 0 for call in calls), default=0)
        self.excess_tokens = 0


class Caller:
    """Makes the calls of one log: to the model that plays, and to its helper models.

    Threads may share it. They take turns, and give a turn up only while they wait.
    """

    def __init__(
        self,
        plan: Plan,
        planned: PlannedCondition | PlannedHelper,
        model: Model,
        writer: LogWriter,
        signals: Signals,
        max_cost: float | None,
    ) -> None:
        past = writer.past
        self.last_body: str | None = None  # the provider's whole reply to the last call
        self.set_clock(past.elapsed)
        self._plan = plan
        self._writer = writer
        self._signals = signals
        self._budget = Budget(past, max_cost)
        self._turn = threading.Lock()
        self._is_closed = False
        self._bought = deque(call for call in past.open_calls(past.step) if call.answer)
        self._kept = Replies(plan, past)
        self._player = _Callee(model, planned, past)
        self._helpers = {}
        if isinstance(planned, PlannedCondition):
            for name, helper in planned.helpers.items():
                self._helpers[name] = _Callee(make_helper(helper.model), helper, past, name)
        # The call of a script or a metered plug-in went to no server itself, and can go on.
        can_go_on = self._player.is_metered or planned.model.provider == "scripted"
        writer.close_interrupted(helpers_only=can_go_on and isinstance(past, Trial))

    @property
    def elapsed(self) -> float:
        """Seconds charged to the time budget: not those spent stopped, on faults or waiting."""
        return round(max(0, time.monotonic() - self._started), 4)

    def set_clock(self, elapsed: float) -> None:
        """Go on from this many seconds."""
        self._started = time.monotonic() - elapsed

    def ask(
        self,
        step: int,
        purpose: Purpose,
        request: Request,
        seed: int,
        validate: Validator = str,
        helper: str | None = None,
    ) -> CallFinished:
        """The model's own result, valid or not. Raises Stopped or Halted if there is none."""
        callee = self._helpers[helper] if helper else self._player
        with self._turn:
            is_reusable = not helper and purpose != "control"
            call = self._already_bought(step, request) if is_reusable else None
            call = call or self._buy(callee, step, purpose, request, seed, validate)
            if purpose != "control":
                callee.last_answered = request
            return call

    def require_sound(self, bad: CallFinished, control: Control | None) -> None:
        """Raise Excused unless the server of a bad reply still gives a good one to the control."""
        model = (self._helpers[bad.helper] if bad.helper else self._player).settings
        if control is None:
            raise Excused(
                f"The model {model.name} has not given one valid reply, so nothing is held against "
                f"it. The problem with its last reply: {bad.problem}. {_advice_on(bad, model)}"
            )
        if bad.outcome == "truncated" and model.max_output_tokens == THINKING_OUTPUT_TOKENS:
            raise Excused(
                f"The replies of {model.name} are cut off, by the default limit of "
                f"{THINKING_OUTPUT_TOKENS:,} tokens or by its server's context. If resuming does "
                "not help, copy the study with `parcelrun init NEW --from OLD --reuse`, and give "
                "max_output_tokens another value, which then binds it. Or lower reasoning_effort, "
                "which buys all of its replies anew."
            )
        if model.provider == "scripted" or model.is_outside:  # it has no server
            return
        for attempt in range(MOST_CONTROLS):
            seed = derive_seed("control", bad.step, bad.call, attempt)
            try:
                call = self.ask(
                    bad.step, "control", control.request, seed, control.validate, bad.helper
                )
            except Halted as pause:
                raise Excused(str(pause)) from None
            if call.problem is None:
                return
            if call.text == bad.text:  # an outage repeats itself, where a weak model varies
                break
        raise Excused(
            f"The model {model.name} gives a bad reply even to a control request, so its server "
            f"seems to be at fault: {call.problem}. {_advice_on(call, model)}"
        )

    def charge(self, step: int, label: str, cost: float) -> None:
        """Record what a memory is about to spend. Raises Stopped if that would pass the cap."""
        with self._turn:
            self._budget.reserve(cost, self._wait)
            self._budget.settle(cost, cost)
            self._writer.append(Charge(step=step, label=label[:SHORT], cost=cost))

    def close(self) -> None:
        """Drop any calls in flight: their late replies write nothing."""
        with self._turn:
            self._is_closed = True

    def _already_bought(self, step: int, request: Request) -> CallFinished | None:
        """The next answer to this request from before an interruption. Each is given out once."""
        while self._bought and self._bought[0].started.step == step:
            call = self._bought.popleft()
            if call.started.prompt_sha256 == request.sha256:
                return call.answer
        return None

    def _buy(
        self,
        callee: _Callee,
        step: int,
        purpose: Purpose,
        request: Request,
        seed: int,
        validate: Validator,
    ) -> CallFinished:
        """Try until the model answers, the study must pause, or this request has failed."""
        retries = Retries(self._plan.agent.technical_retries, callee.is_flex)

        def attempt(purpose: Purpose, request: Request, validate: Validator) -> CallFinished:
            reused = None if purpose == "control" else self._kept.take(request)
            started = self._start(callee, step, purpose, request, reused)
            return self._finish(callee, started, request, seed, validate, retries, reused)

        can_be_rerun = isinstance(self._writer.past, Trial) and not callee.helper
        control = callee.last_answered if can_be_rerun else None
        others_succeed = False
        while (call := attempt(purpose, request, validate)).outcome not in MODEL_OUTCOMES:
            if not retries.may_pass(call):
                raise pause_for(call)
            if not retries.used_up:
                self._wait(call.backoff)
            elif not may_be_the_request(call, callee.is_flex):
                raise pause_for(call)
            elif others_succeed:
                raise Stopped("MODEL_API_FAILURE", call.problem or "")
            elif control and attempt("control", control, str).outcome in MODEL_OUTCOMES:
                others_succeed = True  # or an outage has just ended, so the request gets a last try
            else:
                raise pause_for(call)
        return call

    def _start(
        self, callee: _Callee, step: int, purpose: Purpose, request: Request, reused: Reused | None
    ) -> CallStarted:
        """Reserve a call's worst-case cost, and put the call on the disk."""
        self._signals.check()
        if not callee.helper and (reopened := self._writer.reopen_call(request.sha256)):
            return reopened
        reserve = None
        if callee.price:
            tokens = self._most_tokens(callee, request) + callee.excess_tokens
            reserve = max(cost_bound(tokens, callee.settings, callee.price), callee.dearest)
            self._budget.reserve(reserve, self._wait, bool(reused))
        started = CallStarted(
            step=step,
            call=self._writer.helper_calls if callee.helper else self._writer.calls,
            purpose=purpose,
            prompt_sha256=request.sha256,
            settings=reused.settings(callee.model.sent) if reused else callee.model.sent,
            reserve=reserve,
            prompt=request.text if purpose == "memory" and not callee.helper else None,
            helper=callee.helper,
            reused=reused.kept.study_sha256 if reused else None,
        )
        self._writer.start_call(started, may_cost=not (reused or callee.settings.is_outside))
        return started

    def _finish(
        self,
        callee: _Callee,
        started: CallStarted,
        request: Request,
        seed: int,
        validate: Validator,
        retries: Retries,
        reused: Reused | None,
    ) -> CallFinished:
        """Send a call that has started, unless its reply is at hand, and record how it ends."""
        step = started.step
        began = time.monotonic()
        try:
            response = reused.response if reused else self._send(callee, step, request, seed)
        except Stopped as stop:  # at a helper call that a plug-in model made
            denied = Response(outcome="denied", error=stop.detail)
            self._record(callee, started, request, denied, latency=None, backoff=0)
            raise
        latency = round(time.monotonic() - began, 4)
        if reused:  # its time counts as its cost does
            latency = reused.kept.answer.latency or 0
            self._started -= latency
        response = self._judge(callee, request, response, validate)
        if response.outcome not in MODEL_OUTCOMES or started.purpose == "control" or callee.is_flex:
            self._started += latency  # the time of a fault, or of a queue, is not the model's
        backoff = retries.count(response, seed)
        finished = self._record(callee, started, request, response, latency, backoff)
        if started.reserve is not None:
            self._budget.settle(started.reserve, finished.cost.total, bool(reused))
            callee.dearest = max(callee.dearest, finished.cost.total or 0)
            excess = (finished.usage.input or 0) - self._most_tokens(callee, request)
            callee.excess_tokens = max(callee.excess_tokens, excess)
        return finished

    def _most_tokens(self, callee: _Callee, request: Request) -> int:
        return input_bound(request, callee.settings, self._plan.environment.scale)

    def _send(self, callee: _Callee, step: int, request: Request, seed: int) -> Response:
        with self._out_of_turn():
            try:
                response = callee.model.ask(request, seed)
            except (
                Exception,
                SystemExit,
            ) as error:  # a plug-in's bug; its call stays on record, cost unknown
                if callee.is_metered and isinstance(error, Stopped | ParcelrunError):
                    raise
                blame = f"At step {step}, the model {callee.settings.provider} {raised(error)}"
                raise Halted(redact(blame, callee.key)) from None
        # The providers have done this already; a plug-in may not have.
        text, raw, error_text = (
            part and redact(part, callee.key)
            for part in (response.text, response.raw, response.error)
        )
        error_text = error_text and without_account(error_text[: 2 * SHORT])
        return replace(response, text=text, raw=raw, error=error_text)

    def _judge(
        self, callee: _Callee, request: Request, response: Response, validate: Validator
    ) -> Response:
        """The response, with the reason in `error` if its reply may not be used."""
        if response.outcome not in MODEL_OUTCOMES or callee.settings.is_outside:
            return response
        if response.outcome == "context_overflow":
            too_small = f"The context window is too small. {response.error or ''}"
            return replace(response, outcome="denied", error=too_small)
        if change := self._change_of_model(callee, _short(response.served_model)):
            return replace(response, outcome="model_changed", error=change)
        is_chat = not (isinstance(request, HelperRequest) and request.path == EMBEDDINGS)
        is_watched = is_chat and callee.settings.provider in CATALOG
        if is_watched and (sign := callee.truncation.evidence(request, response.usage.input)):
            return replace(response, outcome="prompt_cut", error=sign)
        unusable = response.error if callee.helper else None  # as its own client has judged it
        return replace(response, error=_problem(response, validate) or unusable)

    def _change_of_model(self, callee: _Callee, served: str | None) -> str | None:
        """What shows that the wrong model answered, and the fix. Null if nothing does."""
        if not served or served in callee.served:
            return None
        model = callee.settings
        is_wrong = model.provider in CATALOG and is_substitute(model.name, served)
        # A substitute is never noted as the first, but a study that began with one goes on.
        first = self._signals.first_served(model, model.name if is_wrong else served)
        if is_wrong and not same_model(first, served):
            return (
                f"The study asks for {model.name}, but {served} answered. "
                f"Have {model.name} served, or name {served} in the manifest."
            )
        for earlier in (first, *callee.served):
            if earlier and not same_model(earlier, served):
                return (
                    f"The served model changed from {earlier} to {served}. "
                    "Resume only once the first is served again."
                )
        callee.served.add(served)
        return None

    def _record(
        self,
        callee: _Callee,
        started: CallStarted,
        request: Request,
        response: Response,
        latency: float | None,
        backoff: float,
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
            cost=FREE if callee.is_metered else cost_of(response, callee.price),
            latency=latency,
            backoff=round(backoff, 3),
            elapsed=self.elapsed,
        )
        self.last_body = response.raw
        if isinstance(request, HelperRequest):
            return self._writer.finish_helper_call(finished, request.body, response.raw)
        return self._writer.finish_call(finished, response.raw)

    def _wait(self, seconds: float) -> None:
        """Sleep off the clock, unless the run must pause first."""
        began = time.monotonic()
        with self._out_of_turn():
            while (left := began + seconds - time.monotonic()) > 0:
                time.sleep(min(left, POLL_SECONDS))
                self._signals.check()
        self._started += time.monotonic() - began

    @contextmanager
    def _out_of_turn(self) -> Iterator[None]:
        self._turn.release()
        try:
            yield
        finally:
            self._turn.acquire()
        if self._is_closed:
            raise Halted("The call was dropped.")


def find_control(plan: Plan, condition: PlannedCondition, folder: Path) -> Control | None:
    """A request that a condition's model has answered well: in this trial, or else in another."""
    same_model = [each for each in plan.conditions if each.model == condition.model]
    for each, its_condition in [(folder, condition), *trials_of(same_model, folder.parent)]:
        if control := _first_control(plan, its_condition, Trial(each, lazy=True)):
            return control
    return None


def trials_of(
    conditions: list[PlannedCondition], trials: Path
) -> Iterator[tuple[Path, PlannedCondition]]:
    """The folder of each trial that these conditions have begun."""
    by_id = {condition.id: condition for condition in conditions}
    for folder in sorted(trials.iterdir()):
        name = TRIAL_ID.fullmatch(folder.name)
        if name and name["condition"] in by_id:
            yield folder, by_id[name["condition"]]


def _first_control(plan: Plan, condition: PlannedCondition, trial: Trial) -> Control | None:
    """The request that got a trial's first valid reply."""
    step = plan.fork.moment.step if plan.fork else 0
    is_decided = trial.read_until(step)
    layout = layout_of(plan)
    steps = Steps(trial, plan.agent)
    bad = None
    for call in trial.calls_at(step):
        if call.invalid or call.excused:
            bad = call.finished
        elif call.answer:
            memory = steps[step].memory if is_decided else ()
            request = layout.decision(condition, steps.window_before(step), memory)
            if bad and call.started.purpose == "repair":
                request = layout.repair(request, bad.text, bad.problem or "")
            if request.sha256 != call.started.prompt_sha256:
                return None  # what a fork's memory showed is on record only with its decision
            loaded = request.with_pictures(lambda name: trial.frame_path(name).read_bytes())
            return Control(loaded, partial(_require_a_reply, plan, condition))
    return None


def _require_a_reply(plan: Plan, condition: PlannedCondition, text: str) -> None:
    """Raise InvalidReply unless a text is a lookup or a press under this condition."""
    is_lookup = layout_of(plan).query(text, condition.reply_schema)
    if not (is_lookup or recorded_reply(plan, condition, text)):
        raise InvalidReply("it holds no decision")


def _advice_on(bad: CallFinished, model: ModelSettings) -> str:
    """The likely fix for a model whose replies are all like this bad one."""
    text = (bad.text or "").strip()
    if model.is_outside:
        return "Check that its command gives its model the prompt and the tools."
    if bad.outcome == "truncated":
        return f"Raise the model's max_output_tokens from {model.max_output_tokens}."
    if bad.outcome == "refused":
        return "Turn off the provider's content filter, reword the prompt, or use another model."
    if not text:
        return "Its text was empty. Try enforce_schema: false, or raise max_output_tokens."
    return (
        f"Its text began {text[:QUOTED_CHARS]!r}\nCheck that its server works, that it takes what "
        "it is sent and follows a JSON schema, and try the other value of enforce_schema."
    )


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
