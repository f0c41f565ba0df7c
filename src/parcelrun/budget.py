"""The caps on spending: that of one call log, and the one that all trials of a study share.

Before a call is sent, its worst-case cost is counted against both. Once its real cost is known,
that takes its place.
"""

import math
import re
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock, Timeout, lock_descriptor, unlock_descriptor
from numpy.typing import NDArray
from pydantic import Field

from parcelrun.errors import BadInput, Halted
from parcelrun.evidence.events import Record, StopReason, dollars, sha256
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Plan, PlannedCondition, PlannedHelper
from parcelrun.evidence.study import (
    MANIFEST,
    SCRATCH,
    TRIALS,
    Study,
    is_frozen,
    is_suite,
    setup_logs,
)
from parcelrun.evidence.trace import CallLog
from parcelrun.manifest.load import load

CAP = "cap.json"  # neither hashed nor exported, since a cap never shapes a result
SMALLEST_DEFAULT = 5.0  # US dollars
PRICE_ADVICE = "Give model.price: {input: ..., output: ...}, with zeros for a free server"
SHARED = f"{SCRATCH}/cap"
# `counted` is all that a trial has spent or may have. `held` is the part that is still in flight.
ROW = np.dtype([("trial", "<u8"), ("counted", "<f8"), ("held", "<f8")])
WAIT_SECONDS = 0.05  # between two tries of a call that does not fit yet
LOCK_POLL_SECONDS = 0.001


class Stopped(Exception):
    """No more calls may be made, for a reason that ends a trial."""

    def __init__(self, reason: StopReason, detail: str = "") -> None:
        self.reason = reason
        self.detail = detail


class Budget:
    """Enforces the caps for a trial, a probe set or a live check."""

    def __init__(self, log: CallLog, max_cost: float | None) -> None:
        self._max_cost = math.inf if max_cost is None else max_cost
        self._counted = counted_spend(log, with_reused=True)  # since this cap shapes a score
        self._in_flight = 0  # calls that may cost less than is counted for them
        self._shared = None
        root = log.folder.parent.parent
        if log.folder.parent.name == TRIALS and (root / SHARED).exists():
            self._shared = SharedCap(root, log.folder.name, counted_spend(log))

    def reserve(self, amount: float, wait: Callable[[float], None], reused: bool = False) -> None:
        """Count money that is about to be spent, waiting while calls in flight may make room.

        Raises Stopped if it would pass this log's cap, and Halted if it would pass the study's.
        The cost of a `reused` reply counts only against the first.
        """
        while dollars(self._counted + amount) > self._max_cost:
            if self._in_flight <= 0:
                raise Stopped("COST_BUDGET_EXHAUSTED", f"the next call could cost ${amount:.4f}")
            wait(WAIT_SECONDS)
        while self._shared and not reused and not self._shared.hold(amount):
            wait(WAIT_SECONDS)
        self._counted += amount
        if amount:
            self._in_flight += 1

    def settle(self, reserved: float, cost: float | None, reused: bool = False) -> None:
        """Put a cost, if it is known, in place of what was reserved."""
        correction = 0 if cost is None else cost - reserved
        self._counted += correction
        if reserved:
            self._in_flight -= 1
        if self._shared and not reused:
            self._shared.settle(correction)


class SharedCap:
    """One trial's row in a table of what each trial has spent. A file, so it serves a cluster.

    The table is made anew from the call logs whenever a run starts, and a trial rewrites its row
    whenever it starts, so no kill can leave it wrong. A trial has one call in flight at a time.
    """

    def __init__(self, root: Path, trial: str, spent: float) -> None:
        self._folder = root / SHARED
        self._table = FileIO(self._folder / "table", "r+")
        weakref.finalize(self, self._table.close)
        self._cap = float((self._folder / "dollars").read_text())
        self._key = _row_key(trial)
        self._counted = spent
        with self._locked():
            table = self._read()
            own = np.flatnonzero(table["trial"] == np.uint64(self._key))
            self._index = int(own[0]) if len(own) else len(table)
            self._write(held=0)
        # The system lets go of this if the process dies, so that nobody waits for its call.
        self._alive = FileLock(self._folder / f"{self._index}.lock")
        self._alive.acquire()

    def hold(self, amount: float) -> bool:
        """Count an amount if it fits now. Raises Halted if it never will."""
        with self._locked():
            table = self._read()
            counted = float(table["counted"].sum())
            if dollars(counted + amount) <= self._cap:
                self._counted += amount
                self._write(held=amount)
                return True
            spent = counted - float(table["held"].sum())
            holders = np.flatnonzero(table["held"]).tolist()
            if dollars(spent + amount) <= self._cap and any(map(self._is_alive, holders)):
                return False
        raise Halted(
            f"The study is paused at its cap of ${self._cap:,.10g}: the next call may cost "
            f"${amount:.4f}, on top of the ${spent:.4f} counted before it. "
            "A call of unknown cost counts at the most that it may have cost. "
            "To go on, add a higher --max-cost to the run command, or it pauses here again."
        )

    def settle(self, correction: float) -> None:
        """End the call in flight. `correction` is its cost less what was held for it."""
        self._counted += correction
        with self._locked():
            self._write(held=0)

    def _is_alive(self, index: int) -> bool:
        try:
            with FileLock(self._folder / f"{index}.lock").acquire(blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock_descriptor(self._table.fileno(), poll_interval=LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            unlock_descriptor(self._table.fileno())

    def _read(self) -> NDArray[np.void]:
        self._table.seek(0)
        return np.frombuffer(self._table.readall(), ROW)

    def _write(self, held: float) -> None:
        self._table.seek(self._index * ROW.itemsize)
        self._table.write(np.array((self._key, self._counted, held), ROW).tobytes())


class Cap(Record):
    """The most that a whole study may spend."""

    dollars: float = Field(gt=0)
    set_by_user: bool
    covers: Literal["study", "suite"] = "study"

    def __str__(self) -> str:
        origin = "as you set it" if self.set_by_user else "by default"
        whole = self.covers
        amount = re.sub(r"\.\d$", r"\g<0>0", f"{self.dollars:,.10g}")  # $5, $9.90 or $0.125
        return f"Cap: ${amount} on the whole {whole}, {origin}. The {whole} pauses there."


def share_cap(root: Path, cap: Cap | None, spent: dict[str, float]) -> None:
    """Put the trials of a run under a cap, or none. `spent` counts already, by log's name."""
    folder = root / SHARED
    shutil.rmtree(folder, ignore_errors=True)
    if cap:
        folder.mkdir(parents=True)
        rows = [(_row_key(name), amount, 0) for name, amount in spent.items()]
        (folder / "table").write_bytes(np.array(rows, ROW).tobytes())
        (folder / "dollars").write_text(repr(cap.dollars))


def _row_key(name: str) -> int:
    """A number that stands for a call log's name, so that all rows have one size."""
    return int(sha256(name.encode())[:16], 16)


def counted_spend(log: CallLog, with_reused: bool = False) -> float:
    """What a cap counts of a log: charges and priced calls, an unknown cost at its worst case."""
    amounts = [charge.cost for charge in log.charges]
    for call in log.all_calls:
        if call.started.reserve is not None and (with_reused or not call.started.reused):
            amounts.append(call.started.reserve if call.cost is None else call.cost)
    return dollars(math.fsum(amounts))


def spent_so_far(root: Path) -> dict[str, float]:
    """What the cap counts of each trial, live check and earlier attempt, by its log's name.

    In a suite it counts every other study too, even one whose value has left the sweep.
    """
    spent = _own_spend(root)
    if not is_suite(root.parent):
        return spent
    for manifest in root.parent.glob(f"*/{MANIFEST}"):
        if manifest.parent != root:
            spent[f"../{manifest.parent.name}"] = math.fsum(_own_spend(manifest.parent).values())
    return spent


def _own_spend(root: Path) -> dict[str, float]:
    spent = {found.name: counted_spend(found.log) for found in setup_logs(root)}
    if is_frozen(root):
        study = Study(root)
        for slot in study.slots():
            spent[slot.id] = counted_spend(study.trial(slot))
    return spent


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


def save_cap(root: Path, cap: Cap | None) -> None:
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
            f"--max-cost cannot be enforced: {names[0]} has no listed price. {_advice(plan)}."
        )


def _advice(plan: Plan) -> str:
    """How to get a price. An outside agent can be given none."""
    if any(each.model.is_outside and each.price is None for each in plan.conditions):
        return "Name the outside agent's model under `helpers`, and have it call that"
    return PRICE_ADVICE


def uncapped(plan: Plan) -> list[str]:
    """What no cap counts, in sentences."""
    sentences = []
    if names := unpriced(plan):
        sentences.append(
            f"No cap applies to calls to {', '.join(names)}: no price is known. {_advice(plan)}."
        )
    if served := [condition.id for condition in plan.conditions if condition.services]:
        sentences.append(
            f"What the memory service of {', '.join(served)} spends is not in the likely bill, "
            "and no cap counts it, unless a plug-in charges it."
        )
    return sentences
