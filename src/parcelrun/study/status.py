"""A run's status: whether it is alive, and how far its trials have come.

The terminal and the viewer both read it from the study's folder, as the traces grow.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout
from pydantic import ValidationError

from parcelrun.errors import CheckFailed, ParcelrunError
from parcelrun.evidence.events import (
    MODEL_OUTCOMES,
    AnyEvent,
    CallFinished,
    Record,
    Stop,
    StopReason,
    dollars,
    now,
)
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import SCRATCH, Study
from parcelrun.evidence.trace import EVENTS, TRACE, DamagedLine, Trace

RUN_FILE = f"{SCRATCH}/run.json"
# Not the lock that keeps two runs apart: testing that one could turn a run away.
ALIVE_LOCK = f"{SCRATCH}/alive.lock"
REFUSALS = ("denied", "prompt_cut")
EVENTS_PER_TURN = 32  # read at a time, so that the viewer can answer in between


class Stamp(NamedTuple):
    """What tells that a file has changed."""

    inode: int
    size: int
    modified: int


def stamp_of(path: Path) -> Stamp | None:
    """A file's stamp. Null if it is not there."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return Stamp(stat.st_ino, stat.st_size, stat.st_mtime_ns)


class TrialStatus:
    """One trial's running totals. It keeps only the last record, so it does not grow."""

    def __init__(self, study: Study, slot: Slot, stamp: Stamp) -> None:
        self.name = slot.name("?") if study.blind else slot.id
        self.stamp = stamp
        self.end: Stop | None = study.stop(slot)  # from the last line, before the rest is read
        self.last: AnyEvent | None = None
        self.recorded_id: str | None = None  # the trial that the trace says it is
        self.steps = 0
        self.behind = True  # the file may hold records that have not been read
        self.damage: str | None = None
        self._trace = Trace(study.folder(slot) / TRACE, EVENTS)
        self._has_unknown_service = slot.condition.services is not None  # until it charges
        model = slot.condition.model
        self._is_billed_by_helpers = model.is_outside and model.price is None
        self._reset_totals()

    def _reset_totals(self) -> None:
        self.actions = 0
        self.milestones = 0
        self.cost: float | None = None  # known so far
        self.reused = 0  # replies
        self.faults = 0
        self.last_fault: CallFinished | None = None
        self.retrying = False
        self.served_model: str | None = None
        # Worst-case costs, which are infinite for a model with no price.
        self._in_flight: dict[str | None, float] = {}  # by helper model; null is the player
        self._unknown_cost = 0.0  # of the calls that ended with no known cost

    @property
    def stop(self) -> StopReason | None:
        """Why the trial ended. Null if it has not."""
        return self.end.reason if self.end else None

    @property
    def was_refused(self) -> bool:
        """Whether its last call was turned down for what it asked, and not for a key or credit."""
        fault = self.last_fault if self.retrying else None
        return bool(fault and fault.outcome in REFUSALS and fault.status not in (401, 402, 403))

    @property
    def most_cost(self) -> float:
        """The cost with each unknown call at its worst case. Infinite if there is no bound."""
        if self._has_unknown_service or (self._is_billed_by_helpers and self.cost is None):
            return math.inf
        return dollars((self.cost or 0) + self._unknown_cost + sum(self._in_flight.values()))

    def follows(self, stamp: Stamp) -> bool:
        """Take note of the file as it is. Returns false if it was rewritten, and not added to."""
        if stamp == self.stamp:
            return True
        has_grown = stamp.inode == self.stamp.inode and stamp.size > self.stamp.size
        self.stamp = stamp
        self.behind = True
        return has_grown and not self.end and not self.damage

    def read_turn(self) -> None:
        """Read a few more records."""
        try:
            for count, event in enumerate(self._trace.read(), 1):
                self._count(event)
                if count == EVENTS_PER_TURN:
                    return
        except DamagedLine as line:
            self.damage = f"{line.where}, step {self.steps}: {line.problem}"
        self.behind = False

    def _count(self, event: AnyEvent) -> None:
        self.last = event
        match event.event:
            case "call_started" if event.reused:
                self.reused += 1
            case "call_started":
                self._in_flight[event.helper] = math.inf if event.reserve is None else event.reserve
            case "call_finished":
                self._count_result(event)
            case "decision":
                self.steps += 1
                self.actions += len(event.actions)
                self.milestones += sum(len(action.reached) for action in event.actions)
            case "decision_lost":
                self.actions += 1
            case "charge":
                self._has_unknown_service = False
                self.cost = dollars((self.cost or 0) + event.cost)
            case "trial_started" | "forked":  # what comes before a fork is inherited
                self.recorded_id = event.trial
                self._reset_totals()
            case "stop":
                self.end = event

    def _count_result(self, call: CallFinished) -> None:
        was_sent = call.helper in self._in_flight
        worst_case = self._in_flight.pop(call.helper, 0)
        if call.cost.total is None:
            self._unknown_cost += worst_case
        elif was_sent and (call.helper or not self._is_billed_by_helpers):
            self.cost = dollars((self.cost or 0) + call.cost.total)
        self.retrying = call.outcome not in MODEL_OUTCOMES
        if self.retrying:
            self.faults += 1
            self.last_fault = call
        else:
            self.served_model = self.served_model or call.served_model


class RunStatus:
    """The status of every trial that has begun."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.trials: dict[str, TrialStatus] = {}  # by slot id

    def refresh(self) -> None:
        """Take in all that the trials have written. Raises CheckFailed if a trace is damaged."""
        self.look()
        for trial in self.trials.values():
            while trial.behind:
                trial.read_turn()
            if trial.damage:
                raise CheckFailed(trial.damage)

    def look(self) -> None:
        """Note which trials have begun, and which have more to read."""
        trials = {}
        for slot in self.study.slots():
            if stamp := stamp_of(self.study.folder(slot) / TRACE):
                trial = self.trials.get(slot.id)
                if trial is None or not trial.follows(stamp):
                    trial = TrialStatus(self.study, slot, stamp)
                trials[slot.id] = trial
        self.trials = trials


class Run(Record):
    """The latest run of a study. It is `unknown` to one who may not write in the folder."""

    state: Literal["alive", "ended", "killed", "unknown"]
    began: datetime
    cause: str | None = None  # why it ended early, as the terminal gave it


@contextmanager
def announce_run(root: Path) -> Iterator[None]:
    """Be seen as the study's run. The system lets go of the lock however the process ends."""
    began = now()
    cause: str | None = "The runner failed. Its terminal has the error."
    with FileLock(root / ALIVE_LOCK):
        write_whole(root / RUN_FILE, Run(state="alive", began=began).model_dump_json())
        try:
            yield
            cause = None
        except (ParcelrunError, OSError) as error:
            cause = str(error)
            raise
        except KeyboardInterrupt:
            cause = "Stopped by Ctrl-C."
            raise
        finally:
            ended = Run(state="ended", began=began, cause=cause)
            with suppress(OSError):  # a full disk may be the very cause
                write_whole(root / RUN_FILE, ended.model_dump_json())


def latest_run(root: Path) -> Run | None:
    """How the latest run stands. Null if none has left word in this folder."""
    run = _read_run(root)
    if run is None or run.state != "alive":
        return run
    try:
        with FileLock(root / ALIVE_LOCK).acquire(blocking=False):
            settled = _read_run(root)  # it may have ended since the first read
    except Timeout:
        return run
    except OSError:
        return Run(state="unknown", began=run.began)
    return Run(state="killed", began=run.began) if settled == run else settled


def _read_run(root: Path) -> Run | None:
    try:
        return Run.model_validate_json((root / RUN_FILE).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
