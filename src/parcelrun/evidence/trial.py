"""One recorded episode, read from its trace."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from parcelrun.errors import CheckFailed
from parcelrun.evidence.events import (
    MODEL_OUTCOMES,
    Action,
    AnyEvent,
    CallFinished,
    CallStarted,
    Charge,
    Decision,
    Resumed,
    Stop,
    TrialStarted,
    dollars,
)
from parcelrun.evidence.readings import Reading
from parcelrun.evidence.trace import BODY_AT, Trace

EVENTS: TypeAdapter[AnyEvent] = TypeAdapter(AnyEvent)
TRACE, RAW, FRAMES = "trace.jsonl", "raw.jsonl", "frames"
LONGEST_STOP = 16_384  # bytes


def read_stop(folder: Path) -> Stop | None:
    """How a trial ended, from its last line alone."""
    try:
        with (folder / TRACE).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - LONGEST_STOP))
            line = file.read().splitlines(keepends=True)[-1]
        return Stop.model_validate_json(b"{" + line[BODY_AT:]) if line.endswith(b"\n") else None
    except (FileNotFoundError, IndexError, ValidationError):
        return None


@dataclass(slots=True)
class Call:
    started: CallStarted
    finished: CallFinished | None = None  # null while in flight, or after a kill

    @property
    def cost(self) -> float | None:
        return self.finished.cost.total if self.finished else None

    @property
    def answer(self) -> CallFinished | None:
        """The model's own result, valid or not. Null after a technical fault."""
        return self.finished if self.finished and self.finished.outcome in MODEL_OUTCOMES else None

    @property
    def invalid(self) -> bool:
        return self.answer is not None and self.answer.problem is not None


@dataclass(frozen=True)
class Spend:
    lower: float  # what is known to be spent
    upper: float | None  # with each unknown call at its reserve; null without a price
    total: float | None  # null if any call's cost is unknown


class Trial:
    def __init__(self, folder: Path) -> None:
        """Reads the folder's trace, which may be absent or unfinished. Raises CheckFailed."""
        self.folder = folder
        self.trace = Trace(folder / TRACE, EVENTS)
        self.started: TrialStarted | None = None
        self.decisions: list[Decision] = []
        self.calls: list[Call] = []
        self.charges: list[Charge] = []
        self.resumes: list[Resumed] = []
        self.stop: Stop | None = None
        self.last: AnyEvent | None = None
        self.elapsed = 0.0  # seconds charged to the time budget
        self.refresh()

    def refresh(self) -> None:
        """Take in what another process has written since."""
        for event in self.trace.read():
            self._take(event)

    def actions(self) -> Iterator[tuple[int, Reading, Action]]:
        """Each action with its step and the reading before it."""
        before = self.started.reading if self.started else Reading()
        for decision in self.decisions:
            for action in decision.actions:
                yield decision.step, before, action
                before = action.reading

    def frame_path(self, sha256: str) -> Path:
        return self.folder / f"{FRAMES}/{sha256}.png"

    def spend(self) -> Spend:
        costs = [call.cost for call in self.calls] + [charge.cost for charge in self.charges]
        lower = dollars(math.fsum(cost for cost in costs if cost is not None))
        reserves = [call.started.reserve for call in self.calls if call.cost is None]
        bounds = [reserve for reserve in reserves if reserve is not None]
        upper = dollars(lower + math.fsum(bounds)) if len(bounds) == len(reserves) else None
        return Spend(lower, upper, None if reserves else lower)

    def _take(self, event: AnyEvent) -> None:
        in_flight = self.calls[-1] if self.calls and self.calls[-1].finished is None else None
        match event:
            case _ if self.stop:
                raise self._disorder(event, "a record follows the stop")
            case CallStarted() if event.call == len(self.calls) and not in_flight:
                self.calls.append(Call(event))
            case CallFinished() if in_flight and event.call == in_flight.started.call:
                in_flight.finished, self.elapsed = event, event.elapsed
            case Decision() if event.step == len(self.decisions) and self.started:
                self.decisions.append(event)
                self.elapsed = event.elapsed
            case TrialStarted() if self.last is None:
                self.started = event
            case Charge():
                self.charges.append(event)
            case Resumed():
                self.resumes.append(event)
            case Stop() if event.step == len(self.decisions):
                self.stop, self.elapsed = event, event.elapsed
            case _:
                raise self._disorder(event, f"this {event.event} record is out of order")
        self.last = event

    def _disorder(self, event: AnyEvent, problem: str) -> CheckFailed:
        return CheckFailed(f"{'/'.join(self.trace.path.parts[-3:])}, step {event.step}: {problem}")
