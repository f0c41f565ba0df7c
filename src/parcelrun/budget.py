"""The caps on spending: a trial's own, and the one that all trials of a study share."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout, lock_descriptor, unlock_descriptor
from numpy.typing import NDArray
from pydantic import Field

from parcelrun.errors import BadInput, Halted
from parcelrun.evidence.events import CallFinished, Record, StopReason, dollars, sha256
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Plan, PlannedCondition, PlannedHelper
from parcelrun.evidence.study import SCRATCH, TRIALS, Study, is_frozen, setup_logs
from parcelrun.evidence.trace import Call, CallLog
from parcelrun.manifest.load import load
from parcelrun.manifest.model import ModelSettings, Price
from parcelrun.models.cost import cost_bound, input_bound
from parcelrun.models.protocol import Request

# The time that a trial's budget is charged.


class Stopped(Exception):
    """No more calls may be made, for a reason that ends a trial."""

    def __init__(self, reason: StopReason, detail: str = "") -> None:
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True)
class CallSettings:
    """Who is called, at what price, and within which limits."""

    model: ModelSettings
    price: Price | None
    max_cost: float | None  # US dollars, for the whole ledger
    technical_retries: int  # in one step
    scale: int  # of the screenshots
    helper: str | None = None  # its name, if the model is a helper model
    is_metered: bool = False  # a plug-in model that spends only through helper calls


class Clock:
    """Counts seconds of play. Those spent stopped, on faults or waiting are left out."""

    def __init__(self, elapsed: float) -> None:
        self.set(elapsed)

    @property
    def elapsed(self) -> float:
        """The seconds charged so far."""
        return round(time.monotonic() - self._started, 4)

    def set(self, elapsed: float) -> None:
        """Go on from this many seconds."""
        self._started = time.monotonic() - elapsed

    def leave_out(self, seconds: float) -> None:
        """Do not charge these seconds, which have just passed."""
        self._started += seconds


# The cap on a whole study, which all its trials share. Files, so that it works across a cluster.
#
# One small table has a row for each trial. It is made anew from the ledgers whenever a run starts,
# and a trial rewrites its own row from its ledger whenever it starts, so no kill can leave it
# wrong.

FOLDER = f"{SCRATCH}/cap"
# `counted` is all that a trial has spent or may have. `held` is the part that is still in flight.
ROW = np.dtype([("trial", "<u8"), ("counted", "<f8"), ("held", "<f8")])
WAIT_SECONDS = 0.05  # between two tries of a call that does not fit yet
LOCK_POLL_SECONDS = 0.001


def counted_spend(log: CallLog) -> float:
    """What a cap counts of a ledger: charges and priced calls, an unknown cost at its reserve."""
    amounts = [charge.cost for charge in log.charges]
    for call in log.all_calls:
        if call.started.reserve is not None:
            amounts.append(call.started.reserve if call.cost is None else call.cost)
    return dollars(math.fsum(amounts))


def lift_cap(root: Path) -> None:
    """Put the trials of a run under no cap."""
    shutil.rmtree(root / FOLDER, ignore_errors=True)


def share_cap(root: Path, cap: float, spent: dict[str, float]) -> None:
    """Put the trials of a run under a cap. `spent` is what counts already, by ledger's name."""
    lift_cap(root)
    folder = root / FOLDER
    folder.mkdir(parents=True)
    rows = [(_key(name), amount, 0) for name, amount in spent.items()]
    (folder / "table").write_bytes(np.array(rows, ROW).tobytes())
    (folder / "dollars").write_text(repr(cap))


def open_account(log: CallLog, sleep: Callable[[float], None]) -> "Account | None":
    """The account of a trial whose study has a cap. Null for any other ledger."""
    root = log.folder.parent.parent
    if log.folder.parent.name != TRIALS or not (root / FOLDER).exists():
        return None
    return Account(root, log.folder.name, counted_spend(log), sleep)


class Account:
    """One trial's row in the table. A trial has one call in flight at a time."""

    def __init__(
        self, root: Path, trial: str, spent: float, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._folder = root / FOLDER
        self._sleep = sleep
        self._cap = float((self._folder / "dollars").read_text())
        self._table = self._folder / "table"
        self._key = _key(trial)
        self._counted = spent
        with self._locked() as file:
            table = _read(file)
            own = np.flatnonzero(table["trial"] == np.uint64(self._key))
            self._index = int(own[0]) if len(own) else len(table)
            self._write(file, held=0)
        # The system lets go of this if the process dies, so that nobody waits for its call.
        self._alive = self._sign_of_life(self._index)
        self._alive.acquire()

    def hold(self, amount: float) -> float:
        """Count money that is about to be spent, once it fits. Raises Halted if it never will.

        Returns the seconds that it waited for other trials' calls to end.
        """
        waited = 0.0
        while not self._try_to_hold(amount):
            began = time.monotonic()
            self._sleep(WAIT_SECONDS)
            waited += time.monotonic() - began
        return waited

    def settle(self, correction: float) -> None:
        """End the call in flight. `correction` is its cost less its reserve."""
        self._counted += correction
        with self._locked() as file:
            self._write(file, held=0)

    def _try_to_hold(self, amount: float) -> bool:
        """Whether it fits now. False means that it may fit once other calls have ended."""
        with self._locked() as file:
            counted = float(_read(file)["counted"].sum())
            if dollars(counted + amount) <= self._cap:
                self._counted += amount
                self._write(file, held=amount)
                return True
            self._write(file, held=0)  # anything that it still held was a charge, and is spent
            table = _read(file)
            spent = counted - float(table["held"].sum())
            holders = np.flatnonzero(table["held"]).tolist()
            if dollars(spent + amount) <= self._cap and any(map(self._is_alive, holders)):
                return False
        raise Halted(
            f"The study is paused at its cap of ${self._cap:,.10g}: a call that may cost "
            f"${amount:.4f} does not fit beside the ${spent:.4f} counted before it, "
            "in which a call of unknown cost counts at the most that it may have cost. "
            "To go on, give a higher --max-cost: without one, it pauses here again."
        )

    def _is_alive(self, index: int) -> bool:
        try:
            with self._sign_of_life(index).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _sign_of_life(self, index: int) -> FileLock:
        return FileLock(self._folder / f"{index}.lock")

    @contextmanager
    def _locked(self) -> Iterator[FileIO]:
        with FileIO(self._table, "r+") as file:
            lock_descriptor(file.fileno(), poll_interval=LOCK_POLL_SECONDS)
            try:
                yield file
            finally:
                unlock_descriptor(file.fileno())

    def _write(self, file: FileIO, held: float) -> None:
        file.seek(self._index * ROW.itemsize)
        file.write(np.array((self._key, self._counted, held), ROW).tobytes())


def _read(file: FileIO) -> NDArray[np.void]:
    file.seek(0)
    return np.frombuffer(file.readall(), ROW)


def _key(name: str) -> int:
    """A number that stands for a ledger's name, so that all rows have one size."""
    return int(sha256(name.encode())[:16], 16)


# What one ledger has spent, and whether more fits under its own cap and under the study's.


class Budget:
    """Counts spend against the caps. A call counts at its reserve until its cost is known."""

    def __init__(
        self, max_cost: float | None, past: CallLog, clock: Clock, sleep: Callable[[float], None]
    ) -> None:
        self._max_cost = max_cost
        self._spent = counted_spend(past)
        self._account = open_account(past, sleep)
        self._clock = clock

    def take(self, amount: float | None) -> None:
        """Count a reserve or a charge.

        Raises Stopped if it would pass the ledger's cap, and Halted if it would pass the study's.
        """
        if amount is None:
            return
        spent = dollars(self._spent + amount)
        if self._max_cost is not None and spent > self._max_cost:
            raise Stopped("COST_BUDGET_EXHAUSTED", f"the next call could cost ${amount:.4f}")
        if self._account:
            self._clock.leave_out(self._account.hold(amount))
        self._spent = spent

    def settle(self, reserve: float | None, cost: float | None) -> None:
        """Put a call's cost, if it is known, in place of its reserve."""
        correction = 0.0
        if reserve is not None and cost is not None:
            correction = cost - reserve
        self._spent += correction
        if self._account:
            self._account.settle(correction)


class Reserves:
    """Bounds the cost of one model's calls. What its server has billed is trusted over a bound."""

    def __init__(self, settings: CallSettings, past: list[Call]) -> None:
        self._settings = settings
        self._dearest = max((call.cost or 0 for call in past), default=0)
        self._excess_input = 0

    def of(self, request: Request) -> float | None:
        """The most that a call should cost. Null without a price."""
        if self._settings.price is None:
            return None
        tokens = self._input_bound(request) + self._excess_input
        bound = cost_bound(tokens, self._settings.model, self._settings.price)
        return max(bound, self._dearest)

    def learn(self, request: Request, call: CallFinished) -> None:
        """Take in what a call really used."""
        self._dearest = max(self._dearest, call.cost.total or 0)
        excess = (call.usage.input or 0) - self._input_bound(request)
        self._excess_input = max(self._excess_input, excess)

    def _input_bound(self, request: Request) -> int:
        return input_bound(request, self._settings.model, self._settings.scale)


# Chooses the cap on a whole study, and remembers it from one run to the next.

CAP = "cap.json"  # neither hashed nor exported, since a cap never shapes a result
SMALLEST_DEFAULT = 5.0  # US dollars
PRICE_ADVICE = "Give model.price: {input: ..., output: ...}, with zeros for a free server"


class Cap(Record):
    """The most that a whole study may spend."""

    dollars: float = Field(gt=0)
    set_by_user: bool

    def __str__(self) -> str:
        origin = "as you set it" if self.set_by_user else "by default"
        return f"Cap: ${self.dollars:,.10g} on the whole study, {origin}. The study pauses there."


def given_cap(max_cost: float | None) -> Cap | None:
    """The cap that `--max-cost` asks for, if any. Raises BadInput."""
    if max_cost is None:
        return None
    if not 0 < max_cost < math.inf:
        raise BadInput("--max-cost must be a number of US dollars above 0.")
    return Cap(dollars=max_cost, set_by_user=True)


def default_cap(likely_top: float, dearest_reserve: float) -> Cap:
    """Twice the top of the likely bill, with room for a call that runs to its output limit."""
    amount = max(SMALLEST_DEFAULT, 2 * likely_top, likely_top + dearest_reserve)
    return Cap(dollars=math.ceil(amount * 100) / 100, set_by_user=False)


def last_cap(root: Path) -> Cap | None:
    """The cap of the last run, if it had one."""
    return load(root / CAP, Cap, "cap") if (root / CAP).exists() else None


def users_cap(root: Path) -> Cap | None:
    """The cap of the last run, if the user set it. Such a cap outlives an edit of the study."""
    cap = last_cap(root)
    return cap if cap and cap.set_by_user else None


def remember(root: Path, cap: Cap | None) -> None:
    """Store the cap for later runs."""
    if cap is None:
        (root / CAP).unlink(missing_ok=True)
    else:
        write_whole(root / CAP, cap.model_dump_json() + "\n")


def unpriced(plan: Plan) -> list[str]:
    """The names of the models whose calls no cap can count."""
    names = []
    for condition in plan.conditions:
        called: list[PlannedCondition | PlannedHelper] = [condition, *condition.helpers.values()]
        names += [each.model.name for each in called if each.price is None]
    return list(dict.fromkeys(names))


def require_enforceable(plan: Plan) -> None:
    """Raise BadInput unless a cap would count every call."""
    if names := unpriced(plan):
        raise BadInput(
            f"--max-cost cannot be enforced: {names[0]} has no listed price. {PRICE_ADVICE}."
        )


def cap_sentences(plan: Plan, cap: Cap | None) -> list[str]:
    """What is capped, and what is not."""
    sentences = [str(cap)] if cap else []
    if names := unpriced(plan):
        sentences.append(
            f"No cap applies to calls to {', '.join(names)}: no price is known. {PRICE_ADVICE}."
        )
    return sentences


def spent_so_far(root: Path) -> dict[str, float]:
    """What the cap counts of each trial, live check and earlier attempt, by its ledger's name."""
    spent = {found.name: counted_spend(found.log) for found in setup_logs(root)}
    if is_frozen(root):
        study = Study(root)
        for slot in study.slots():
            spent[slot.id] = counted_spend(study.trial(slot))
    return spent
