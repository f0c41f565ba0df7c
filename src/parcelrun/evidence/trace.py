"""A trace, and the paid calls in it: how both are read and written.

A trace is an append-only list of records, one JSON object a line. Each line starts with its own
hash: SHA-256 of the previous line's hash, then this line without it.
"""

import hashlib
import json
import math
import os
from bisect import bisect_left
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json

from parcelrun import limits
from parcelrun.errors import CheckFailed
from parcelrun.evidence.events import (
    FREE,
    MODEL_OUTCOMES,
    AnyEvent,
    CallFinished,
    CallStarted,
    Charge,
    Closed,
    Cost,
    Json,
    Resumed,
    Stop,
    compact,
    dollars,
    now,
    sha256,
)
from parcelrun.evidence.files import sync
from parcelrun.evidence.upgrade import upgrade_closing
from parcelrun.manifest.load import explain
from parcelrun.version import VERSION

TRACE = "trace.jsonl"
RAW = "raw.jsonl"  # the providers' whole replies
FRAMES = "frames"
SYNCS_AT_ONCE = 4  # a disk flushes them together
EVENTS: TypeAdapter[AnyEvent] = TypeAdapter(AnyEvent)
Item = TypeVar("Item", bound=BaseModel)
OPENING, CLOSING = b'{"hash":"', b'",'
HASH_AT = slice(len(OPENING), len(OPENING) + 64)
BODY_AT = HASH_AT.stop + len(CLOSING)


class DamagedLine(CheckFailed):
    """A line of a trace is not as it was written."""

    def __init__(self, where: str, problem: str) -> None:
        super().__init__(f"{where}: {problem}")
        self.where = where
        self.problem = problem


def unchained(line: bytes) -> bytes:
    """A line's record as JSON, without its hash."""
    return b"{" + line[BODY_AT:]


def _link(previous: bytes, body: bytes) -> bytes:
    return hashlib.sha256(previous + body).hexdigest().encode()


class Trace(Generic[Item]):
    """One such file. Each read goes on from the last, so it can follow a running trial."""

    def __init__(self, path: Path, records: TypeAdapter[Item]) -> None:
        self.path = path
        self.name = "/".join(path.parts[-3:])  # for messages
        self.torn_bytes = 0  # after the last whole line
        self.is_kept = True  # false for a throwaway, which need never reach the disk
        self._records = records
        self._offset = 0
        self._lines = 0
        self._hash = b""
        self._descriptor: int | None = None

    def read(self) -> Iterator[Item]:
        """The records not yet read. Raises DamagedLine."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline(limits.TRACE_LINE_BYTES)).endswith(b"\n"):
                yield self._accept(line)
        if len(line) == limits.TRACE_LINE_BYTES:
            raise self._damaged(f"over the limit of {limits.TRACE_LINE_BYTES:,} bytes")
        self.torn_bytes = len(line)

    def append(self, record: Item) -> None:
        """Add a record, once all others have been read. It is handed to the system at once."""
        body = record.__pydantic_serializer__.to_json(record) + b"\n"
        line = OPENING + _link(self._hash, body) + CLOSING + body[1:]
        if len(line) >= limits.TRACE_LINE_BYTES:
            raise CheckFailed(
                f"{self.name}: a record is over the limit of {limits.TRACE_LINE_BYTES:,} bytes."
            )
        if self._descriptor is None:
            self._descriptor = self._open()
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError:
            self.close()  # so that the next append drops the torn line
            raise
        self._advance(line)

    def sync(self) -> None:
        """Make all that was appended reach the disk."""
        if self.is_kept and self._descriptor is not None:
            os.fsync(self._descriptor)

    def close(self) -> None:
        """Let go of the file. A later append opens it again."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> int:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        descriptor = os.open(self.path, flags, 0o666)
        os.ftruncate(descriptor, self._offset)
        sync(self.path.parent)
        sync(self.path.parent.parent)
        return descriptor

    def _accept(self, line: bytes) -> Item:
        body = unchained(line)
        if line[:BODY_AT] != OPENING + _link(self._hash, body) + CLOSING:
            raise self._damaged("the hash chain breaks; a record was edited, dropped or moved")
        try:
            # Parsed apart from the validation, equal keys and short texts are one object each.
            record = self._records.validate_python(from_json(body))
        except ValidationError as error:
            raise self._damaged(explain(error)) from None
        except ValueError as error:
            raise self._damaged(f"it is not JSON: {error}") from None
        self._advance(line)
        return record

    def _advance(self, line: bytes) -> None:
        self._hash = line[HASH_AT]
        self._offset += len(line)
        self._lines += 1

    def _damaged(self, problem: str) -> DamagedLine:
        return DamagedLine(f"{self.name}, line {self._lines + 1}", problem)


@dataclass(slots=True)
class Call:
    """One request to a model."""

    started: CallStarted
    finished: CallFinished | None = None  # null while in flight, or after a kill
    excused: bool = False  # a bad reply that a later pause put down to the set-up
    within: "Call | None" = None  # the call of the plug-in model that made this helper call

    @property
    def cost(self) -> float | None:
        """In US dollars; null if unknown."""
        return self.finished.cost.total if self.finished else None

    @property
    def is_control(self) -> bool:
        """Whether it repeats an answered request, only to learn if the server is up."""
        return self.started.purpose == "control"

    @property
    def has_reply(self) -> bool:
        """Whether it ended with a reply, even one that was excused."""
        return self.finished is not None and self.finished.outcome in MODEL_OUTCOMES

    @property
    def answer(self) -> CallFinished | None:
        """The model's own result, valid or not. Null after a fault, or if it was excused."""
        if self.excused or self.is_control or not self.has_reply:
            return None
        return self.finished

    @property
    def is_for_decision(self) -> bool:
        """Whether it asked what to press: first, after a lookup, or in a repair."""
        return self.started.purpose in ("decision", "lookup", "repair")

    @property
    def invalid(self) -> bool:
        """Whether the model answered with a reply that could not be used."""
        return self.answer is not None and self.answer.problem is not None


@dataclass(frozen=True)
class Spend:
    """What a call log's calls and charges cost, in US dollars."""

    lower: float  # what is known to be spent
    upper: float | None  # with each unknown call at its reserve; null without a price
    total: float | None  # null if any call's cost is unknown


class CallLog:
    """The trace in a folder, which may be absent or unfinished. Raises CheckFailed if damaged."""

    def __init__(self, folder: Path, lazy: bool = False) -> None:
        self.folder = folder
        self.trace = Trace(folder / TRACE, EVENTS)
        self.end: Stop | Closed | None = None
        self.last: AnyEvent | None = None
        self._open_accounts()
        if not lazy:
            self.refresh()

    def _open_accounts(self) -> None:
        """Count calls, money and time from nothing."""
        self.calls: list[Call] = []  # to the model that plays
        self.helper_calls: list[Call] = []
        self.all_calls: list[Call] = []  # both kinds, in the order in which they began
        self.charges: list[Charge] = []
        self.resumes: list[Resumed] = []
        self.elapsed = 0.0  # seconds charged to the time budget

    @property
    def step(self) -> int:
        """The step that the trace has got to."""
        return self.last.step if self.last else 0

    @property
    def call_in_flight(self) -> Call | None:
        """The model's call that has started and not finished, if there is one."""
        return _in_flight(self.calls)

    @property
    def helper_call_in_flight(self) -> Call | None:
        """The helper call that has started and not finished, if there is one."""
        return _in_flight(self.helper_calls)

    def calls_to(self, helper: str | None) -> list[Call]:
        """The calls to one helper model, or with null to the model that plays."""
        if helper is None:
            return self.calls
        return [call for call in self.helper_calls if call.started.helper == helper]

    def refresh(self) -> None:
        """Take in all that has been written since the last read."""
        for _ in self._read():
            pass

    def calls_at(self, step: int) -> list[Call]:
        """The calls that were made for one step, in order. A control call asks about no step."""
        first = bisect_left(self.calls, step, key=_step_of)
        end = bisect_left(self.calls, step + 1, key=_step_of)
        return [call for call in self.calls[first:end] if not call.is_control]

    def open_calls(self, step: int) -> list[Call]:
        """The calls of a step that a resume may go on from."""
        return self.calls_at(step)

    def spend(self) -> Spend:
        """What has been spent so far."""
        known = [charge.cost for charge in self.charges]
        reserves = []
        for call in self.all_calls:
            if call.cost is None:
                reserves.append(call.started.reserve)
            else:
                known.append(call.cost)
        lower = dollars(math.fsum(known))
        if None in reserves:
            return Spend(lower, upper=None, total=None)
        upper = dollars(lower + math.fsum(reserve or 0 for reserve in reserves))
        return Spend(lower, upper, total=None if reserves else lower)

    def _read(self) -> Iterator[AnyEvent]:
        """Takes in each new event, and then yields it."""
        try:
            for event in self.trace.read():
                if self.end:
                    raise self._disorder(event, "a record follows the stop")
                self._take(event)
                self.last = event
                yield event
        except DamagedLine as line:
            raise CheckFailed(f"{line.where}, step {self.step}: {line.problem}") from None

    def _take(self, event: AnyEvent) -> None:
        """The grammar of a call log."""
        match event:
            case CallStarted() | CallFinished():
                self._take_call(event)
            case Charge():
                self.charges.append(event)
            case Resumed():
                self.resumes.append(event)
            case Closed():
                self.end = event
            case Stop():
                self.end = upgrade_closing(event)
            case _:
                raise self._disorder(event, f"this {event.event} record is out of order")

    def _take_call(self, event: CallStarted | CallFinished) -> None:
        """Each kind of call comes one at a time. A plug-in model calls helpers inside its own."""
        calls = self.calls if event.helper is None else self.helper_calls
        in_flight = _in_flight(calls)
        match event:
            case CallStarted() if event.call == len(calls) and not in_flight:
                within = None if event.purpose == "memory" else self.call_in_flight
                calls.append(Call(event, within=within))
                self.all_calls.append(calls[-1])
            case CallFinished() if in_flight and event.call == in_flight.started.call:
                in_flight.finished = event
                self.elapsed = event.elapsed
            case _:
                raise self._disorder(event, f"this {event.event} record is out of order")

    def _disorder(self, event: AnyEvent, problem: str) -> CheckFailed:
        return CheckFailed(f"{self.trace.name}, step {event.step}: {problem}")


def _in_flight(calls: list[Call]) -> Call | None:
    if calls and calls[-1].finished is None:
        return calls[-1]
    return None


def _step_of(call: Call) -> int:
    return call.started.step


class RawLines:
    """Finds a line of the raw replies in a folder by its hash. The file may still grow."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / RAW
        self._offsets: dict[str, int] = {}
        self._indexed = 0  # bytes

    def find(self, digest: str) -> bytes | None:
        """The line with this hash. Null if there is none."""
        if not self._path.exists():
            return None
        with self._path.open("rb") as file:
            file.seek(self._indexed)
            while digest not in self._offsets:
                line = file.readline()
                if not line.endswith(b"\n"):
                    return None
                self._offsets[sha256(line.rstrip(b"\n"))] = self._indexed
                self._indexed += len(line)
            file.seek(self._offsets[digest])
            return file.readline()


class LogWriter:
    """Adds to a call log. `past` stays as it was read, so that it does not grow with play."""

    def __init__(self, past: CallLog) -> None:
        self.past = past
        self.calls = len(past.calls)  # how many have been started
        self.helper_calls = len(past.helper_calls)
        self._interrupted = [call for call in past.all_calls if call.finished is None]
        self._raw: BinaryIO | None = None

    def append(self, event: AnyEvent) -> None:
        """Add a record to the trace."""
        self.past.trace.append(event)

    def note_resume(self, step: int) -> None:
        """Record that work goes on after an interruption, if there was earlier work."""
        if self.past.last:
            away = (now() - self.past.last.time).total_seconds()
            torn = self.past.trace.torn_bytes
            self.append(Resumed(step=step, stopped_seconds=away, torn_bytes=torn, version=VERSION))

    def start_call(self, call: CallStarted, may_cost: bool = True) -> None:
        """Record a call. One that may cost money is put on the disk, with all that came before."""
        self.append(call)
        if may_cost:
            self.past.trace.sync()
        if call.helper is None:
            self.calls += 1
        else:
            self.helper_calls += 1

    def finish_call(self, call: CallFinished, body: str | None) -> CallFinished:
        """Record how a call ended, with the provider's whole body. Returns the record."""
        if not body:
            self.append(call)
            return call
        line = compact({"call": call.call, "body": body}).encode()
        call = call.model_copy(update={"raw_sha256": sha256(line)})
        self.append(call)  # first, since it is what was paid for
        self._save_raw(line)
        return call

    def finish_helper_call(self, call: CallFinished, asked: Json, body: str | None) -> CallFinished:
        """Record how a helper call ended. Its body is on the disk first, since resume needs it."""
        if body:
            parts = {"call": call.call, "helper": call.helper, "request": asked, "body": body}
            line = json.dumps(parts).encode()
            call = call.model_copy(update={"raw_sha256": sha256(line)})
            os.fsync(self._save_raw(line).fileno())
        self.append(call)
        return call

    def close_interrupted(self, helpers_only: bool = False) -> None:
        """Finish the calls that were in flight at a kill. Each may be billed: cost unknown."""
        for call in self._interrupted[::-1]:  # a helper's lies inside its model's
            if call.started.helper or not helpers_only:
                self._interrupted.remove(call)
                was_sent = call.started.reused is None
                call.finished = CallFinished(
                    step=call.started.step,
                    call=call.started.call,
                    helper=call.started.helper,
                    outcome="interrupted" if was_sent else "unreachable",
                    problem="the run ended in mid-call",
                    cost=Cost(source="unknown") if was_sent else FREE,
                    elapsed=self.past.elapsed,
                )
                self.append(call.finished)

    def reopen_call(self, prompt_sha256: str) -> CallStarted | None:
        """The call that was in flight at a kill, if it asked this. The caller must finish it."""
        if self._interrupted and self._interrupted[0].started.prompt_sha256 == prompt_sha256:
            return self._interrupted.pop(0).started
        self.close_interrupted()
        return None

    def finish(self, end: Stop | Closed) -> None:
        """Write the last line, once all else is on the disk: no resume can mend a file after it."""
        self.close_interrupted()
        if self.past.trace.is_kept:
            with ThreadPoolExecutor(SYNCS_AT_ONCE) as threads:
                list(threads.map(sync, self.past.folder.rglob("*")))
        self.append(end)
        self.past.trace.sync()

    def close(self) -> None:
        """Let go of the files."""
        self.past.trace.close()
        if self._raw:
            self._raw.close()

    def _save_raw(self, line: bytes) -> BinaryIO:
        if self._raw is None:
            self._raw = (self.past.folder / RAW).open("ab")
            if self._raw.tell():
                self._raw.write(b"\n")  # ends a line that a kill may have torn
        self._raw.write(line + b"\n")
        self._raw.flush()
        return self._raw


def frame_path(folder: Path, sha256: str) -> Path:
    """Where the trial in this folder keeps a screenshot."""
    return folder / f"{FRAMES}/{sha256}.png"
