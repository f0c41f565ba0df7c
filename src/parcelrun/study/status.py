"""How a run and its trials stand, read from the traces as they grow."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import ValidationError

from parcelrun.early_stopping import early_stop
from parcelrun.errors import CheckFailed, ParcelrunError
from parcelrun.evidence.events import (
    MODEL_OUTCOMES,
    AnyEvent,
    CallFinished,
    Charge,
    Decision,
    DecisionLost,
    Forked,
    Paused,
    Record,
    Stop,
    StopReason,
    now,
)
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.integrity import read_sums
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import SCRATCH, TRIALS, PairStatus, Study
from parcelrun.evidence.trace import EVENTS, TRACE, Spend, Trace
from parcelrun.evidence.trial import Trial
from parcelrun.report.tables import money_between

# How the trials of a run are getting on, read from their traces as they grow.


@dataclass
class TrialStatus:
    """A trial's running totals."""

    name: str
    actions: int = 0
    milestones: int = 0
    cost: float | None = None  # known so far
    faults: int = 0
    last_fault: str = ""
    retrying: bool = False
    served_model: str | None = None
    stop: StopReason | None = None

    def take(self, event: AnyEvent) -> None:
        """Count one more record."""
        match event:
            case Decision():
                self.actions += len(event.actions)
                self.milestones += sum(len(action.reached) for action in event.actions)
            case DecisionLost():
                self.actions += 1
            case CallFinished():
                if event.cost.total is not None:
                    self.cost = (self.cost or 0) + event.cost.total
                self.retrying = event.outcome not in MODEL_OUTCOMES
                if self.retrying:
                    wait = f"; retrying in {event.backoff:.0f} s" if event.backoff else ""
                    self.faults += 1
                    self.last_fault = f"{(event.problem or '')[:80]}{wait}"
                else:
                    self.served_model = self.served_model or event.served_model
            case Charge():
                self.cost = (self.cost or 0) + event.cost
            case Stop():
                self.stop = event.reason


class RunStatus:
    """The status of every trial that has begun."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.trials: dict[str, TrialStatus] = {}  # by slot id
        self._open: dict[str, Trace[AnyEvent]] = {}

    def refresh(self) -> None:
        """Take in what the trials have written since the last time."""
        for slot in self.study.slots():
            if slot.id not in self.trials:
                self.trials[slot.id] = TrialStatus(slot.name("?") if self.study.blind else slot.id)
                self._open[slot.id] = Trace(self.study.folder(slot) / TRACE, EVENTS)
        for id, trace in list(self._open.items()):
            for event in trace.read():
                if isinstance(event, Forked):  # what came before is inherited
                    self.trials[id] = TrialStatus(self.trials[id].name)
                self.trials[id].take(event)
            if self.trials[id].stop:
                del self._open[id]


# Tells other processes whether a run is at work on a study, and why the last one stopped.

NOTE = f"{SCRATCH}/run.json"
# Not the lock that keeps two runs apart: a look at that one could turn a run away.
LOCK = f"{SCRATCH}/alive.lock"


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
    with FileLock(root / LOCK):
        _write(root, Run(state="alive", began=began))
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
            with suppress(OSError):  # a full disk may be the very cause
                _write(root, Run(state="ended", began=began, cause=cause))


def latest_run(root: Path) -> Run | None:
    """How the latest run stands. Null if none has left word in this folder."""
    run = _read(root)
    if run is None or run.state != "alive":
        return run
    try:
        with FileLock(root / LOCK).acquire(blocking=False):
            settled = _read(root)  # it may have ended since the first look
    except Timeout:
        return run
    except OSError:
        return Run(state="unknown", began=run.began)
    return Run(state="killed", began=run.began) if settled == run else settled


def _write(root: Path, run: Run) -> None:
    write_whole(root / NOTE, run.model_dump_json())


def _read(root: Path) -> Run | None:
    try:
        return Run.model_validate_json((root / NOTE).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


# Where each trial of a study stands, and what it has spent, kept up with as the traces grow.

STEPS_PER_TURN = 8  # read between two looks at the clock, or two chances for another request
UNREAD = Spend(lower=0, upper=None, total=None)
State = Literal[
    "waiting",
    "running",
    "retrying",
    "paused",
    "interrupted",
    "ended",
    "unfinished",  # nothing more can be told, or not yet
    "damaged",
    "missing",
]


@dataclass(frozen=True)
class ListedTrial:
    """One line of the page's list of trials. What is unknown or withheld is null."""

    name: str
    state: State
    detail: str | None = None  # the cause of its state
    stop: str | None = None
    steps: int | None = None
    spent: str | None = None
    version: str = ""  # changes whenever its trace does


@dataclass(frozen=True)
class Stamp:
    """What tells that a file has changed."""

    inode: int
    size: int
    modified: int


def stamp_of(path: Path) -> Stamp | None:
    """A file's stamp. Null if it is not there."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


def spend_in_words(spend: Spend) -> str:
    """What is known to be spent, with the bound if some call's cost is not known."""
    if spend.lower == 0 and spend.upper is None:
        return "unknown"
    return money_between(spend.lower, spend.upper)


class FollowedTrial:
    """One trace, read a little at a time. Its records are let go once it has ended."""

    def __init__(self, study: Study, slot: Slot, stamp: Stamp) -> None:
        self.slot = slot
        self.stamp = stamp
        self.stop = study.stop(slot)
        self.spend = UNREAD
        self.behind = True  # the file may hold records that have not been read
        self._damage: str | None = None
        self._trial: Trial | None = Trial(study.folder(slot), lazy=True)

    def keeps_up_with(self, stamp: Stamp) -> bool:
        """Take note of the file as it is. Returns false if it was rewritten, and not added to."""
        if stamp == self.stamp:
            return True
        has_grown = stamp.inode == self.stamp.inode and stamp.size > self.stamp.size
        self.stamp = stamp
        self.behind = True
        return has_grown and self._trial is not None

    def read_until(self, deadline: float) -> None:
        """Read on, to the end of the file or until this time on the monotonic clock."""
        trial = self._trial
        if trial is None or not self.behind:
            return
        try:
            while trial.read_until(trial.step + STEPS_PER_TURN):
                if time.monotonic() > deadline:
                    return
        except CheckFailed as error:
            self._damage = str(error)
        if trial.started and trial.started.trial != self.slot.id:
            self._damage = "Its folder holds the trace of another trial."
        self.behind = False
        self.stop = trial.stop
        self.spend = trial.spend()
        if self._damage:
            self.spend = Spend(self.spend.lower, upper=None, total=None)
        if self.stop or self._damage:
            self._trial = None

    def listed(self, run: Run | None) -> ListedTrial:
        """Its line in the list."""
        name = self.slot.id
        version = f"{self.stamp.size}-{self.stamp.modified}"
        if self._damage:
            return ListedTrial(name, "damaged", self._damage, version=version)
        spent = None if self.behind else spend_in_words(self.spend)
        if stop := self.stop:
            return ListedTrial(name, "ended", stop.detail, stop.reason, stop.step, spent, version)
        if self.behind or self._trial is None:
            return ListedTrial(name, "unfinished", version=version)
        state, detail = _standing(self._trial, run)
        return ListedTrial(name, state, detail, None, self._trial.step, spent, version)


class TrialList:
    """Every trial of a study that has begun or is due."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.followed: dict[str, FollowedTrial] = {}  # by slot id
        # The traces that are known to have existed.
        self._recorded: set[str] = set()
        with suppress(CheckFailed):  # the trials can be watched without their checksums
            self._recorded = {name for name in read_sums(study.root) if name.endswith(TRACE)}

    @property
    def behind(self) -> bool:
        """Whether some trace has not been read to its end."""
        return any(trial.behind for trial in self.followed.values())

    def refresh(self, seconds: float) -> None:
        """Take in what has been written, for about this long. Unfinished trials come first."""
        earlier = self.followed
        self.followed = {}
        for slot in self._study.slots():
            stamp = stamp_of(self._study.folder(slot) / TRACE)
            if stamp is None:
                continue
            trial = earlier.get(slot.id)
            if trial is None or not trial.keeps_up_with(stamp):
                trial = FollowedTrial(self._study, slot, stamp)
            self.followed[slot.id] = trial
            self._recorded.add(_trace_name(slot))
        deadline = time.monotonic() + seconds
        for trial in sorted(self.followed.values(), key=lambda each: each.stop is not None):
            if trial.stop is None or time.monotonic() < deadline:
                trial.read_until(deadline)

    def listed(self, run: Run | None) -> list[ListedTrial]:
        """A line for each trial, by pair and then by condition, up to any early stop."""
        lines = []
        plan = self._study.plan
        look = early_stop(self._study)
        for pair in plan.schedule[: look.pairs if look else None]:
            status = PairStatus(plan, pair, self._stop)
            due = set() if status.failed else {slot.id for slot in status.current}
            for rerun in range(plan.trials.max_reruns + 1):
                for condition in plan.conditions:
                    slot = Slot(pair, condition, rerun)
                    if slot.id in self.followed:
                        lines.append(self.followed[slot.id].listed(run))
                    elif _trace_name(slot) in self._recorded:
                        gone = f"{_trace_name(slot)} is not there."
                        lines.append(ListedTrial(slot.id, "missing", gone))
                    elif slot.id in due:
                        lines.append(ListedTrial(slot.id, "waiting"))
        return lines

    def _stop(self, slot: Slot) -> Stop | None:
        trial = self.followed.get(slot.id)
        return trial.stop if trial else None


def _trace_name(slot: Slot) -> str:
    return f"{TRIALS}/{slot.id}/{TRACE}"


def _standing(trial: Trial, run: Run | None) -> tuple[State, str | None]:
    """The state of a trial that has not ended, and its cause."""
    last = trial.last
    is_alive = run is not None and run.state == "alive"
    if run and is_alive and (last is None or last.time < run.began):
        return "waiting", None  # for this run to take it up
    if isinstance(last, Paused):
        return "paused", last.cause
    if is_alive:
        fault = _fault_to_retry(trial)
        return ("retrying", fault) if fault else ("running", None)
    if run and run.cause:
        return "paused", run.cause
    if run and run.state == "unknown":
        return "unfinished", None
    return "interrupted", "No run is playing it."


def _fault_to_retry(trial: Trial) -> str | None:
    """What went wrong with the last call that has ended, if it is being tried again."""
    ended = [call.finished for call in trial.all_calls[-2:] if call.finished]
    if not ended or ended[-1].outcome in MODEL_OUTCOMES:
        return None
    return ended[-1].problem or ended[-1].outcome
