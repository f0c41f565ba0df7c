"""Checks on recorded calls, for trials and probes alike. They hold in every release."""

from collections.abc import Iterator
from typing import NamedTuple

from parcelrun.evidence.events import FREE, CallFinished, Json, Stop, sha256
from parcelrun.evidence.plan import PlannedHelper
from parcelrun.evidence.trace import RAW, Call, CallLog
from parcelrun.manifest.model import ModelSettings, Price
from parcelrun.models.cost import cost_of, derive
from parcelrun.models.errors import same_model
from parcelrun.models.protocol import Response

# The settings that are relaxed when a server refuses them, and one that helpers once were sent.
RELAXED = frozenset(
    {"enforce_schema", "api", "max_tokens", "max_completion_tokens", "maxOutputTokens"}
    | {"prompt_cache_options"}
)


class Problem(NamedTuple):
    """Something wrong in a trace."""

    step: int
    what: str


def call_problems(
    log: CallLog,
    model: ModelSettings,
    price: Price | None,
    in_bundle: bool,
    format: int,
    helpers: dict[str, PlannedHelper] | None = None,
) -> Iterator[Problem]:
    """Calls whose settings, model, cost or raw reply are not what they must be.

    `format` is the study's. Format 1 took some costs for exact that are not.
    """
    raw_hashes = None if in_bundle else _raw_hashes(log)
    yield from _problems_of(log.calls, model, price, raw_hashes, format)
    helpers = helpers or {}
    for name, helper in helpers.items():
        calls = log.calls_to(name)
        for step, what in _problems_of(calls, helper.model, helper.price, raw_hashes, format):
            yield Problem(step, f"among the helper calls, {what}")
    for call in log.helper_calls:
        started = call.started
        if started.helper not in helpers:
            yield Problem(started.step, f"helper call {started.call} is to no model of the study")
        if started.purpose not in ("memory", "control") and call.within is None:
            yield Problem(started.step, f"helper call {started.call} was made for nothing")
    if log.end and log.helper_call_in_flight:
        yield Problem(log.end.step, "a helper call has no result")


def _problems_of(
    calls: list[Call],
    model: ModelSettings,
    price: Price | None,
    raw_hashes: set[str] | None,
    format: int,
) -> Iterator[Problem]:
    """The problems of one model's calls."""
    is_plugin = model.is_users_code
    served: set[str] = set()
    answered: set[str] = set()
    for call in calls:
        step = call.started.step
        number = call.started.call
        if not is_plugin and _fixed(call.started.settings) != _fixed(calls[0].started.settings):
            yield Problem(step, f"call {number} has other settings than the first")
        # A helper's control, or one at the first step, may repeat a request of another trial.
        is_own = not call.started.helper and step > calls[0].started.step
        if call.is_control and is_own and call.started.prompt_sha256 not in answered:
            yield Problem(step, f"call {number} repeats no request that was answered")
        if call.answer:
            answered.add(call.started.prompt_sha256)
        if call.answer and (name := call.answer.served_model):
            if all(same_model(name, earlier) for earlier in served):
                served.add(name)
            else:
                yield Problem(step, f"call {number} was answered by another model than the first")
        if (done := call.finished) is None:
            continue
        if not _cost_follows(done, model, price, format):
            yield Problem(step, f"the cost of call {number} is not its usage at the frozen prices")
        if raw_hashes is not None and done.raw_sha256 and done.raw_sha256 not in raw_hashes:
            yield Problem(step, f"{RAW} does not hold the reply to call {number}")


def _fixed(settings: Json) -> Json:
    """All that a call sent but what may be relaxed."""
    fixed: Json = {}
    for name, value in settings.items():
        if name not in RELAXED:
            fixed[name] = _fixed(value) if isinstance(value, dict) else value
    return fixed


def _cost_follows(
    call: CallFinished, model: ModelSettings, price: Price | None, format: int
) -> bool:
    """Whether a call's cost is the one that its record and the frozen price give."""
    is_plugin = model.is_users_code
    if is_plugin and call.cost == FREE:  # its helper calls hold its cost
        return True
    is_reported = call.cost.source == "reported" and (is_plugin or model.provider == "openrouter")
    if format == 1:  # it took every error status for free, and counts of 0 for true
        expected = derive(call.usage, price)
        if is_reported:
            expected = expected.model_copy(update={"source": "reported", "total": call.cost.total})
        elif call.usage.input is None:
            expected = FREE
        has_old_rule = is_reported or call.usage.input is not None or (call.status or 0) >= 300
        if has_old_rule and call.cost == expected:
            return True
    response = Response(
        outcome=call.outcome,
        usage=call.usage,
        cost=call.cost.total if is_reported else None,
        status=call.status,
        off_price=call.off_price,
    )
    return cost_of(response, price) == call.cost


def _raw_hashes(log: CallLog) -> set[str] | None:
    """The hash of each raw reply. Null unless it ran to its end in one go, which syncs them."""
    if log.end is None or log.resumes:
        return None
    was_cut_short = log.end.technical if isinstance(log.end, Stop) else log.end.given_up
    if was_cut_short:
        return None
    if not (log.folder / RAW).exists():
        return set()
    with (log.folder / RAW).open("rb") as file:
        return {sha256(line.rstrip(b"\n")) for line in file}
