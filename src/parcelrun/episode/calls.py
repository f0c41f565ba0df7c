"""Buys replies: each call is recorded before it is sent, and none is bought twice."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from parcelrun import limits
from parcelrun.agent.contract import InvalidReply
from parcelrun.episode.journal import Journal, raw_line
from parcelrun.episode.signals import Signals
from parcelrun.errors import Halted
from parcelrun.evidence.events import (
    MODEL_OUTCOMES,
    CallFinished,
    CallStarted,
    Charge,
    Purpose,
    StopReason,
    dollars,
)
from parcelrun.evidence.trial import Call
from parcelrun.manifest.model import ModelSettings, Price
from parcelrun.models.faults import backoff
from parcelrun.models.keys import read_key, redact
from parcelrun.models.money import cost_bound, cost_of, input_bound
from parcelrun.models.protocol import Model, Request, Response

Validator = Callable[[str], object]  # raises InvalidReply
SHORT = 500  # characters of a provider's id or message that are kept
PASSING = ("busy", "lost", "unreachable")
PROBLEMS = {
    "refused": "the model refused",
    "truncated": "the reply was cut off at the output limit",
    "context_overflow": "the prompt is too long for the model",
}


class Stopped(Exception):
    """The episode is over."""

    def __init__(self, reason: StopReason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Terms:
    settings: ModelSettings
    price: Price | None
    max_cost: float | None
    technical_retries: int  # in one step
    scale: int
    rerun: bool = False


class Caller:
    def __init__(self, model: Model, terms: Terms, journal: Journal, signals: Signals, step: int):
        """`step` is the first that is not finished; replies already bought for it are reused."""
        self._model, self._terms, self._journal, self._signals = model, terms, journal, signals
        past = journal.past
        self._epoch = time.monotonic() - past.elapsed
        self._calls = len(past.calls)
        spend = past.spend()
        self._spent = spend.upper or spend.lower
        # The cap trusts what a server has really billed over our own bounds.
        self._excess_input = 0
        self._dearest = max((call.cost or 0 for call in past.calls), default=0)
        self._step, self._failures = step, 0
        self._answered = any(call.answer for call in past.calls)
        self._key = read_key(terms.settings)
        self._bought = deque(call for call in past.calls if call.started.step >= step)
        if terms.settings.provider != "scripted":  # a script's call went nowhere, and can go on
            journal.close_call()

    @property
    def elapsed(self) -> float:
        """Seconds charged to the time budget: not those spent stopped or backing off."""
        return round(time.monotonic() - self._epoch, 4)

    def ask(
        self, step: int, purpose: Purpose, request: Request, seed: int, validate: Validator
    ) -> CallFinished:
        """The model's own result, valid or not. Raises Stopped or Halted if there is none."""
        if step != self._step:
            self._step, self._failures = step, 0
        while call := self._reuse(request):
            if call.outcome in MODEL_OUTCOMES:
                return call
        while (call := self._send(purpose, request, seed, validate)).outcome not in MODEL_OUTCOMES:
            if call.outcome == "denied":
                raise Halted(f"A call was not accepted. {call.problem}")
            if call.outcome == "model_changed":
                raise Halted(f"{call.problem} Resume only once the first is served again.")
            self._failures += call.outcome in PASSING
            if self._failures > self._terms.technical_retries:
                # An outage is waited out. It must not use up a pair's reruns.
                if call.outcome == "unreachable" or (self._terms.rerun and not self._answered):
                    raise Halted(f"The model's server is down. {call.problem}")
                raise Stopped("MODEL_API_FAILURE", call.problem or "")
            self._signals.sleep(call.backoff)
            self._epoch += call.backoff
        self._answered = True
        return call

    def charge(self, step: int, label: str, cost: float) -> None:
        self._afford(cost)
        self._journal.append(Charge(step=step, label=label[:SHORT], cost=cost))
        self._spent += cost

    def _reuse(self, request: Request) -> CallFinished | None:
        while self._bought and self._bought[0].started.step <= self._step:
            call: Call = self._bought.popleft()
            if (call.started.step, call.started.prompt_sha256) == (self._step, request.sha256):
                return call.finished  # none if it is still open
        return None

    def _afford(self, cost: float | None) -> None:
        cap = self._terms.max_cost
        if cap is not None and dollars(self._spent + (cost or 0)) > cap:
            raise Stopped("COST_BUDGET_EXHAUSTED", f"the next call could cost ${cost:.4f}")

    def _send(
        self, purpose: Purpose, request: Request, seed: int, validate: Validator
    ) -> CallFinished:
        self._signals.check()
        settings, price = self._terms.settings, self._terms.price
        tokens = input_bound(request, settings, self._terms.scale)
        reserve = None
        if price:
            bound = cost_bound(tokens + self._excess_input, settings.max_output_tokens, price)
            reserve = max(bound, self._dearest)
        if (started := self._journal.reopen_call(request.sha256)) is None:
            self._afford(reserve)
            started = CallStarted(
                step=self._step,
                call=self._calls,
                purpose=purpose,
                prompt_sha256=request.sha256,
                settings=self._model.sent,
                reserve=reserve,
                prompt=request.text if purpose == "memory" else None,
            )
            self._journal.append(started)
            self._journal.sync()  # also makes the last reply and decision durable
            self._calls += 1
        else:
            self._spent -= started.reserve or 0
        began = time.monotonic()
        response = self._answer(request, seed)
        latency = round(time.monotonic() - began, 4)
        response = self._judge(response, validate)
        retrying = response.outcome in PASSING and self._failures < self._terms.technical_retries
        wait = (
            backoff(self._failures + 1, response.retry_after, seed % 100 / 100) if retrying else 0
        )
        finished = self._finish(started, response, latency, wait)
        self._spent += (reserve or 0) if finished.cost.total is None else finished.cost.total
        self._dearest = max(self._dearest, finished.cost.total or 0)
        self._excess_input = max(self._excess_input, (response.usage.input or 0) - tokens)
        return finished

    def _answer(self, request: Request, seed: int) -> Response:
        try:
            response = self._model.ask(request, seed)
        except Exception as error:  # a plug-in's bug; its call stays on record, cost unknown
            raise Halted(redact(f"The model's code raised {error!r}", self._key)) from None
        # The providers have done this already; a plug-in may not have.
        text, problem, raw = (
            part and redact(part, self._key)
            for part in (response.text, response.error, response.raw)
        )
        return replace(response, text=text, error=problem, raw=raw)

    def _judge(self, response: Response, validate: Validator) -> Response:
        """Puts the reason in `error` if the reply may not be used."""
        if response.outcome not in MODEL_OUTCOMES:
            return response
        if response.outcome == "context_overflow" and not self._answered:
            advice = "Even the first prompt is too long: give the server a larger context."
            return replace(response, outcome="denied", error=f"{advice} {response.error or ''}")
        if served := response.served_model:
            first = self._signals.first_served(self._terms.settings, served[:SHORT])
            if served[:SHORT] != first:
                changed = f"The served model changed from {first} to {served}."
                return replace(response, outcome="model_changed", error=changed)
        problem = PROBLEMS.get(response.outcome)
        if len(response.text or "") > limits.REPLY_CHARS:
            problem = f"the reply is over the limit of {limits.REPLY_CHARS:,} characters"
        if problem is None:
            try:
                validate(response.text or "")
            except InvalidReply as invalid:
                problem = str(invalid)
        return replace(response, error=problem)

    def _finish(
        self, started: CallStarted, response: Response, latency: float, wait: float
    ) -> CallFinished:
        line, digest = raw_line(started.call, response.raw) if response.raw else (None, None)
        text = response.text
        finished = CallFinished(
            step=started.step,
            call=started.call,
            outcome=response.outcome,
            text=text if text is None or len(text) <= limits.REPLY_CHARS else None,
            problem=_short(response.error),
            status=response.status,
            served_model=_short(response.served_model),
            response_id=_short(response.response_id),
            fingerprint=_short(response.fingerprint),
            service_tier=_short(response.service_tier),
            usage=response.usage,
            cost=cost_of(response, self._terms.price),
            latency=latency,
            backoff=round(wait, 3),
            raw_sha256=digest,
            elapsed=self.elapsed,
        )
        self._journal.append(finished)  # first, since it is what was paid for
        if line:
            self._journal.save_raw(line)
        return finished


def _short(text: str | None) -> str | None:
    return text and text[:SHORT]
