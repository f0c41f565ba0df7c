"""A study's folder: its frozen plan, its trials, and the calls made apart from them.

Those calls are live checks, and attempts before an edit. Each such occasion is a folder in setup/,
which holds a call log for each condition whose model was called.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from parcelrun import limits
from parcelrun.errors import BadInput, CheckFailed, ParcelrunError
from parcelrun.evidence.events import Record, Stop, dollars, sha256, sum_if_known
from parcelrun.evidence.files import file_sha256
from parcelrun.evidence.plan import FrozenHashes, Pair, Plan, PlannedCondition, Slot
from parcelrun.evidence.trace import RAW, TRACE, CallLog, Spend
from parcelrun.evidence.trial import Trial, read_stop
from parcelrun.evidence.upgrade import FORMAT, upgrade_plan
from parcelrun.manifest.load import STORED, explain

MANIFEST = "manifest.yaml"
SUITE = "suite.yaml"
PROMPT = "prompts/agent.md"
LOCAL = "local.yaml"
START = "start/start.json"
SAVE = "start/start.sav"
SNAPSHOT = "start/start.snapshot"
START_PICTURE = "start/start.png"
GAME_ASSETS = (SAVE, SNAPSHOT, START_PICTURE)  # hashed, but never in a bundle
HASHES = "frozen/hashes.json"
RUBRIC = "frozen/rubric.md"
CODE = "frozen/code"  # a copy of the plug-ins' files; a study of release 0.2.0 has none
TRIALS = "trials"
TABLE = "report/trials.csv"
BUNDLE = "bundle.json"
ANNOTATIONS = "annotations"
UNBLINDED = "annotations/unblinded.json"
SCRATCH = ".run"  # locks and signals between processes; never evidence
SETUP = "setup"
REUSE = "reuse"  # replies of an earlier study; never evidence
# The folders that Parcelrun fills. A plug-in has no file in them.
OWN_FOLDERS = ("frozen", "start", "fork", "probes", "check", "report", TRIALS, ANNOTATIONS, SETUP)
LIVE = "live-"  # how the name of a live check's folder begins
ATTEMPT = "attempt-"
CONDITION = "condition.json"
LIVE_FORMAT = 2  # in which a live check is recorded, even beside the trials of an older study
# What is kept of an attempt's frozen/: all but the ROMs, which its settings give again.
KEPT_PLAN = (
    "frozen/manifest.yaml",
    "frozen/*.json",
    "frozen/prompts/*.txt",
    "frozen/schemas/*.json",
)
# The parts of a plan that have a file of their own in frozen/. The rest is in manifest.json.
PLAN_PARTS = ("rules", "scenario", "start", "schedule", "checks", "fork")
TRIAL_ID = re.compile(r"p(?P<pair>\d{1,5})(?:r(?P<rerun>\d\d?))?-(?P<condition>.+)")
# The only files that Parcelrun writes in these folders. All else there is a stray file.
OWN_FILES = {
    "start": re.compile(r"start\.(json|sav|snapshot|png)"),
    TRIALS: re.compile(r"[^/]+/(trace\.jsonl|raw\.jsonl|frames/[0-9a-f]{64}\.png)"),
    "probes": re.compile(r"[^/]+/(trace\.jsonl|raw\.jsonl|plan\.json)"),
}
MALFORMED = (ValueError, LookupError, TypeError, RecursionError)  # what JSON of any shape can raise
StopOf = Callable[[Slot], Stop | None]  # null for a trial that has not ended, or not begun
Stored = TypeVar("Stored", bound=Record)


class Study:
    """A frozen study. Raises BadInput if the folder is none, CheckFailed if it is damaged."""

    def __init__(self, root: Path) -> None:
        self.root = root
        require_no_suite(root)
        if not (root / HASHES).exists():
            if (root / TRIALS).exists():
                raise CheckFailed(f"{HASHES} is missing from {root}.")
            if (root / MANIFEST).exists():
                raise BadInput(f"{root} has not been run yet. Start it with: parcelrun run {root}")
            raise BadInput(f"{root} is not a study: it has no {MANIFEST}.")
        stored = limits.read_limited(root / HASHES, limits.WHOLE_FILE_BYTES, "frozen hashes")
        if stored.endswith(b"\r\n"):
            raise CheckFailed(
                f"The line ends in {root} were converted, as Git's core.autocrlf does. `verify`, "
                "`report` and `view` can read it. For anything else, get the original bytes "
                "with: git clone -c core.autocrlf=false"
            )
        self.sha256 = sha256(stored)
        try:
            format = json.loads(stored)["format"]
            if format > FORMAT:
                raise BadInput(f"{root} is in format {format}. Upgrade Parcelrun to open it.")
            self.hashes = FrozenHashes.model_validate_json(stored)
        except MALFORMED as error:
            raise CheckFailed(f"{HASHES} is damaged.") from error

    @cached_property
    def plan(self) -> Plan:
        """The frozen plan, checked against its hashes."""
        try:
            plan = _read_plan(self.hashes, self._frozen_file)
        except MALFORMED as error:
            problem = explain(error) if isinstance(error, ValidationError) else "not a plan"
            raise CheckFailed(f"frozen/: {problem}") from error
        ids = sorted(condition.id for condition in plan.conditions)
        orders = [self.hashes.blind_order, *(pair.order for pair in plan.schedule)]
        if any(sorted(order) != ids for order in orders):
            raise CheckFailed("frozen/: a stored order does not list each condition once")
        if [pair.number for pair in plan.schedule] != list(range(1, plan.trials.pairs + 1)):
            raise CheckFailed("frozen/schedule.json: it does not hold the planned pairs")
        return plan

    @property
    def is_bundle(self) -> bool:
        """Whether this is an exported copy, which lacks all that may not be published."""
        return (self.root / BUNDLE).exists()

    @property
    def blind(self) -> bool:
        """Whether the conditions must go unnamed, because raters have yet to finish."""
        return bool(self.plan.analysis.raters) and not (self.root / UNBLINDED).exists()

    @property
    def blind_names(self) -> dict[str, str]:
        """What each condition is called while the study is blind, by its id."""
        return {id: blind_name(index) for index, id in enumerate(self.hashes.blind_order)}

    @cached_property
    def shown_names(self) -> dict[str, str]:
        """The name to show for each condition, by its id, in the order to show them."""
        if self.blind:
            return self.blind_names
        return {condition.id: condition.id for condition in self.plan.conditions}

    def name(self, slot: Slot) -> str:
        """The name to show for a trial."""
        return slot.name(self.shown_names[slot.condition.id])

    def folder(self, slot: Slot) -> Path:
        """Where a trial is kept."""
        return self.root / TRIALS / slot.id

    def trial(self, slot: Slot) -> Trial:
        """A trial, read as far as it has been written."""
        return Trial(self.folder(slot))

    def stop(self, slot: Slot) -> Stop | None:
        """How a trial ended, without reading the rest of it. Null if it has not."""
        return read_stop(self.folder(slot))

    def status(self, pair: Pair) -> "PairStatus":
        """Where a pair stands now."""
        return PairStatus(self.plan, pair, self.stop)

    def slots(self) -> list[Slot]:
        """The trials that have begun, reruns included, in an order that names no condition."""
        names = (path.parent.name for path in (self.root / TRIALS).glob(f"*/{TRACE}"))
        slots = filter(None, map(self._scheduled, names))
        ranks = {id: rank for rank, id in enumerate(self.shown_names)}
        return sorted(slots, key=lambda s: (s.pair.number, s.rerun, ranks[s.condition.id]))

    def counted_slots(self) -> list[Slot]:
        """The trials that are in the results: one for each condition of each complete pair."""
        statuses = {pair.number: self.status(pair) for pair in self.plan.schedule}
        return [slot for slot in self.slots() if statuses[slot.pair.number].counts(slot)]

    def find(self, name: str) -> Slot:
        """The trial that is shown under this name. Raises BadInput."""
        slots = {self.name(slot): slot for slot in self.slots()}
        if name in slots:
            return slots[name]
        hint = f"Its trials have names such as {next(iter(slots))}" if slots else "It has none"
        raise BadInput(f"{self.root} has no trial '{name}'. {hint}.")

    def changed_files(self) -> list[str]:
        """The frozen files that no longer match their hashes."""
        changed = []
        for name in self.hashes.files:
            if is_stray(name) or (self.is_bundle and name in GAME_ASSETS):
                continue
            if not self._is_unchanged(name):
                changed.append(name)
        return changed

    def as_frozen(self, name: str) -> str:
        """The name of a file as evidence. For a plug-in's, that of the study's own copy."""
        copy = f"{CODE}/{name}"
        return copy if copy in self.hashes.files and not self.is_bundle else name

    @property
    def code_folder(self) -> Path:
        """Where to import the frozen plug-ins from: where they were written, unless edited since.

        There they also find any file that was not frozen.
        """
        copied = [name for name in self.hashes.files if self.as_frozen(name) != name]
        if all(map(self._is_unchanged, copied)):
            return self.root
        return self.root / CODE

    def _is_unchanged(self, name: str) -> bool:
        return self.holds(name) and file_sha256(self.root / name) == self.hashes.files[name]

    def holds(self, name: str) -> bool:
        """Whether this names a file inside the study. A stranger's name may lead outside."""
        path = self.root / name
        return path.is_file() and path.resolve().is_relative_to(self.root.resolve())

    def _scheduled(self, id: str) -> Slot | None:
        """The place in the schedule that a folder's name stands for, if any."""
        parts = TRIAL_ID.fullmatch(id)
        if not parts or parts["condition"] not in self.shown_names:
            return None
        number = int(parts["pair"])
        rerun = int(parts["rerun"] or 0)
        if not 1 <= number <= self.plan.trials.pairs or rerun > self.plan.trials.max_reruns:
            return None
        slot = Slot(self.plan.schedule[number - 1], self.plan.condition(parts["condition"]), rerun)
        return slot if slot.id == id else None

    def _frozen_file(self, name: str) -> bytes:
        if not self.holds(name):
            raise CheckFailed(f"{name}: missing")
        data = limits.read_limited(self.root / name, limits.WHOLE_FILE_BYTES, "frozen file")
        if sha256(data) != self.hashes.files.get(name):
            raise CheckFailed(f"{name}: changed after freezing")
        return data


class PairStatus:
    """Which trials of a pair count. It is complete once each has the model's own result."""

    def __init__(self, plan: Plan, pair: Pair, stop_of: StopOf) -> None:
        self.pair = pair
        self._plan = plan
        self._stop_of = stop_of
        # Each condition's attempt that stands or is to be played, in the order of play.
        self.current = [self._last_attempt(Slot(pair, plan.condition(id))) for id in pair.order]
        stops = list(map(stop_of, self.current))  # read once, since the study may be running
        # The current attempts that have not ended.
        self.unfinished = [slot for slot, stop in zip(self.current, stops, strict=True) if not stop]
        # Whether technical stops have used up a trial's reruns, so that the pair cannot count.
        self.failed = any(stop and stop.technical for stop in stops)
        self.complete = not self.unfinished and not self.failed  # whether the pair counts

    def counts(self, slot: Slot) -> bool:
        """Whether this trial is in the results."""
        return self.complete and slot.rerun == self._current(slot).rerun

    def allows(self, slot: Slot) -> bool:
        """Whether this attempt may exist: each one before it must have had a technical stop."""
        return slot.rerun <= self._current(slot).rerun

    def spoiled_by(self, slot: Slot) -> Slot | None:
        """The trial whose technical stop keeps this one out of the results, if one does."""
        suspects = [*self._played_again_with(slot), *self.current]
        return next(filter(self._is_technical, suspects), None)

    def played_before(self, slot: Slot) -> list[Slot]:
        """The trials that come before this one in the order of play."""
        position = self.pair.order.index(slot.condition.id)
        if self._plan.rules.rerun == "pair":
            return self._played_again_with(slot)[:position]
        return self.current[:position]

    def _current(self, slot: Slot) -> Slot:
        return self.current[self.pair.order.index(slot.condition.id)]

    def _last_attempt(self, slot: Slot) -> Slot:
        while slot.rerun < self._plan.trials.max_reruns:
            if not any(map(self._is_technical, self._played_again_with(slot))):
                break
            slot = Slot(self.pair, slot.condition, slot.rerun + 1)
        return slot

    def _played_again_with(self, slot: Slot) -> list[Slot]:
        """The trials that stand or fall together with this one, itself included."""
        if self._plan.rules.rerun == "trial":
            return [slot]
        return [Slot(self.pair, self._plan.condition(id), slot.rerun) for id in self.pair.order]

    def _is_technical(self, slot: Slot) -> bool:
        stop = self._stop_of(slot)
        return stop is not None and stop.technical


def plays_in_turn(plan: Plan) -> bool:
    """Whether a pair's trials must be played one at a time, since one's failure voids the rest."""
    return plan.rules.rerun == "pair"


def count_ended(plan: Plan, pair: Pair, stop_of: StopOf) -> int:
    """How many trials of a pair have ended, reruns included."""
    ended = 0
    for condition in plan.conditions:
        for rerun in range(plan.trials.max_reruns + 1):
            ended += stop_of(Slot(pair, condition, rerun)) is not None
    return ended


def trials_due(study: Study, pair: Pair) -> list[Slot]:
    """A pair's trials that are still to be played, in order.

    A failed pair starts no more. One that it has begun is played out, so that it can be exported.
    """
    status = study.status(pair)
    if status.failed:
        return [slot for slot in status.unfinished if has_begun(study, slot)]
    return status.unfinished


def has_begun(study: Study, slot: Slot) -> bool:
    """Whether a trial has a trace."""
    return (study.folder(slot) / TRACE).exists()


def plan_files(plan: Plan) -> dict[str, bytes]:
    """The contents of each file, by its name within the study."""
    settings = plan.model_dump(mode="json")
    parts = {name: settings.pop(name) for name in PLAN_PARTS}
    if plan.fork is None:
        del parts["fork"]
    prices = {}
    texts = {}
    for condition in settings["conditions"]:
        id = condition["id"]
        prices[id] = condition.pop("pricing")
        texts[f"frozen/prompts/{id}.txt"] = condition.pop("prompt")
        texts[f"frozen/schemas/{id}.json"] = condition.pop("reply_schema")
    for name, part in (parts | {"manifest": settings, "prices": prices}).items():
        texts[f"frozen/{name}.json"] = json.dumps(part, indent=1, ensure_ascii=False) + "\n"
    return {name: text.encode() for name, text in texts.items()}


def _read_plan(hashes: FrozenHashes, read: Callable[[str], bytes]) -> Plan:
    """The plan that was frozen, in today's form. `read` gives a frozen file by its name."""
    parts = {"traits": None} | json.loads(read("frozen/manifest.json")) | {"fork": None}
    for name in PLAN_PARTS:
        if f"frozen/{name}.json" in hashes.files:
            parts[name] = json.loads(read(f"frozen/{name}.json"))
    prices = json.loads(read("frozen/prices.json"))
    for condition in parts["conditions"]:
        id = condition["id"]
        condition["pricing"] = prices[id]
        condition["prompt"] = read(f"frozen/prompts/{id}.txt").decode()
        condition["reply_schema"] = read(f"frozen/schemas/{id}.json").decode()
    upgrade_plan(parts, hashes.format)
    return Plan.model_validate(parts, context=STORED)


def rom_file(rom_sha256: str) -> str:
    """Where a study keeps a ROM of the built-in game."""
    return f"frozen/roms/{rom_sha256}.gba"


def frozen_code(root: Path) -> Path:
    """The folder of a study's plug-ins as they were frozen: its copy, if it has one."""
    return root / CODE if (root / CODE).is_dir() else root


def is_stray(name: str) -> bool:
    """Whether a file was left among the evidence by someone else, as a note or Thumbs.db is.

    Parcelrun never reads, hashes or exports one. Format 1 may list one, which is passed over.
    """
    folder, _, rest = name.partition("/")
    return folder in OWN_FILES and not OWN_FILES[folder].fullmatch(rest)


def is_frozen(root: Path) -> bool:
    """Whether the study in this folder has a stored plan, or ought to have one."""
    return (root / HASHES).exists() or (root / TRIALS).exists()


def is_suite(root: Path) -> bool:
    """Whether this folder holds several studies that are made from one manifest."""
    return (root / SUITE).is_file() and not is_frozen(root)


def require_no_suite(root: Path) -> None:
    """Raise BadInput, naming the studies to choose from, if this is a suite."""
    if is_suite(root):
        names = sorted(path.parent.name for path in root.glob(f"*/{MANIFEST}"))
        raise BadInput(
            "That is a suite, and this command takes one study. Name a folder inside it: "
            f"{', '.join(names) or '`parcelrun check` makes them'}."
            + (" Unzip the bundle first." if (root / BUNDLE).exists() else "")
        )


def blind_name(index: int) -> str:
    """What a blind study calls a condition: X, Y, Z, then X2, Y2, Z2, X3 and so on."""
    lap, letter = divmod(index, 3)
    return "XYZ"[letter] + (str(lap + 1) if lap else "")


@contextmanager
def exclusive(root: Path, doing: str = "running") -> Iterator[None]:
    """Be the only process that is doing this to a study. A second one is refused at once."""
    if not (root / MANIFEST).is_file():
        raise BadInput(
            f"{root / MANIFEST} does not exist. Make a study with: parcelrun init {root}"
        )
    if (root / BUNDLE).exists():
        raise BadInput(f"{root} is a bundle. To run it again: parcelrun init NEW --from {root}")
    try:
        held = FileLock(root / SCRATCH / f"{doing}.lock").acquire(blocking=False)
    except Timeout:
        raise ParcelrunError(f"Another Parcelrun process is already {doing} {root}.") from None
    with held:
        yield


def trial_lock(root: Path, slot: Slot) -> FileLock:
    """The lock on one trial. The worker of a killed runner may still be recording a reply."""
    return FileLock(root / SCRATCH / f"{slot.id}.lock")


@dataclass(frozen=True)
class SetupLog:
    """The calls to one condition's model on one occasion."""

    name: str  # its folder within the study
    is_live_check: bool  # false: a trial of an earlier attempt
    format: int  # an attempt has that of its own frozen hashes
    condition: PlannedCondition
    log: CallLog


@dataclass(frozen=True)
class SetupSpend:
    """All that was spent apart from the trials."""

    live_checks: int
    attempts: int  # that were frozen, and edited before any valid reply
    calls: int
    spend: Spend


def has_valid_reply(log: CallLog) -> bool:
    """Whether a log holds a reply that could be used. One in a trial ends a study's set-up."""
    return any(call.answer and not call.invalid for call in log.calls)


def setup_logs(root: Path) -> list[SetupLog]:
    """Every call log in setup/. Raises CheckFailed if one is damaged."""
    found = []
    for trace in sorted((root / SETUP).glob(f"[!.]*/*/{TRACE}")):
        folder = trace.parent
        name = folder.relative_to(root).as_posix()
        is_live_check = folder.parent.name.startswith(LIVE)
        if is_live_check:
            log = CallLog(folder)
            format = LIVE_FORMAT
        else:
            log = Trial(folder)
            format = _read(root, folder.parent / HASHES, FrozenHashes).format
        condition = _read(root, folder / CONDITION, PlannedCondition)
        found.append(SetupLog(name, is_live_check, format, condition, log))
    return found


def setup_spend(root: Path) -> SetupSpend | None:
    """The sum of setup/, for a study that is frozen or not. Null if there is nothing in it."""
    live_checks = len(list((root / SETUP).glob(f"{LIVE}*")))
    attempts = len(list((root / SETUP).glob(f"{ATTEMPT}*")))
    if not live_checks and not attempts:
        return None
    calls = 0
    spends = []
    for found in setup_logs(root):
        calls += len(found.log.all_calls)
        spends.append(found.log.spend())
    spend = Spend(
        lower=dollars(math.fsum(each.lower for each in spends)),
        upper=sum_if_known([each.upper for each in spends]),
        total=sum_if_known([each.total for each in spends]),
    )
    return SetupSpend(live_checks, attempts, calls, spend)


def setup_files(root: Path) -> list[Path]:
    """The files that Parcelrun wrote in setup/."""
    paths: list[Path] = []
    for pattern in (f"*/{TRACE}", f"*/{RAW}", f"*/{CONDITION}", *KEPT_PLAN):
        paths += (root / SETUP).glob(f"[!.]*/{pattern}")
    return sorted(path for path in paths if not path.name.startswith("."))


def _read(root: Path, path: Path, kind: type[Stored]) -> Stored:
    try:
        text = limits.read_limited(path, limits.WHOLE_FILE_BYTES, "record")
        return kind.model_validate_json(text, context=STORED)
    except (BadInput, ValidationError):
        raise CheckFailed(f"{path.relative_to(root).as_posix()} is missing or damaged.") from None
