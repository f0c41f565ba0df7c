"""Checks on recorded calls, for trials and probes alike."""

from collections.abc import Iterator

from parcelrun.evidence.events import MODEL_OUTCOMES, TECHNICAL_STOPS
from parcelrun.evidence.files import sha256
from parcelrun.evidence.trial import RAW, Trial
from parcelrun.manifest.model import ModelSettings, Price
from parcelrun.models.money import cost_of
from parcelrun.models.protocol import Response

Problem = tuple[int, str]  # step, and what is wrong there


def call_problems(
    record: Trial, model: ModelSettings, price: Price | None, in_bundle: bool
) -> Iterator[Problem]:
    # Raw replies are synced at the end, so a kill before that may have lost some.
    calm = record.stop and record.stop.reason not in TECHNICAL_STOPS and not record.resumes
    raw = _raw_hashes(record) if calm and not in_bundle else None
    plugin, served = ":" in model.provider, None
    may_report = plugin or model.provider == "openrouter"
    for call in record.calls:
        first, sent = (
            c.started.settings | {"enforce_schema": None} for c in (record.calls[0], call)
        )
        if sent != first and not plugin:
            yield call.started.step, f"call {call.started.call} has other settings than the first"
        if (done := call.finished) is None:
            continue
        if done.outcome in MODEL_OUTCOMES and done.served_model:
            served = served or done.served_model
            if done.served_model != served:
                yield done.step, f"call {done.call} was answered by another model than the first"
        reported = done.cost.total if may_report and done.cost.source == "reported" else None
        response = Response(None, done.outcome, done.usage, reported, status=done.status)
        if cost_of(response, price) != done.cost:
            yield done.step, f"the cost of call {done.call} is not its usage at the frozen prices"
        if raw is not None and done.raw_sha256 and done.raw_sha256 not in raw:
            yield done.step, f"{RAW} does not hold the reply to call {done.call}"


def _raw_hashes(record: Trial) -> set[str]:
    if not (record.folder / RAW).exists():
        return set()
    with (record.folder / RAW).open("rb") as file:
        return {sha256(line.rstrip(b"\n")) for line in file}
