"""The site of `view`: how a study's run stands, and its trials, as they run or afterwards."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from starlette.applications import Starlette

from parcelrun.early_stopping import early_stop
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Json, Paused, dollars, sha256
from parcelrun.evidence.integrity import read_sums
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import (
    HASHES,
    MANIFEST,
    TRIALS,
    UNBLINDED,
    PairStatus,
    Study,
    is_frozen,
    require_no_suite,
    setup_spend,
)
from parcelrun.evidence.trace import TRACE
from parcelrun.labelling.blinding import blind_error_message, numbered_slots
from parcelrun.manifest.load import validate
from parcelrun.report.tables import money_between
from parcelrun.study.status import Run, RunStatus, TrialStatus, latest_run, stamp_of
from parcelrun.web.server import get, post, site
from parcelrun.web.steps import ViewedTrial, WantedFork

OPEN_TRIALS = 4
READING_SECONDS = 0.03  # that one overview may spend on the traces
# What to say of a run that has not ended by itself.
HEADLINES = {
    "alive": "The study is running.",
    "killed": "The run was killed, or its machine went down. The run command resumes it.",
    "unknown": "Whether a run is at work is unknown, because the study's folder is read-only.",
}


@dataclass(frozen=True)
class Headline:
    """How a study's run stands."""

    text: str
    stopped: bool = False  # it needs its owner


@dataclass(frozen=True)
class ListedTrial:
    """One line of the page's list of trials. What is unknown or withheld is null."""

    name: str
    # waiting, running, retrying, paused, interrupted, ended, damaged or missing;
    # or unfinished, if nothing more can be told yet
    state: str
    detail: str | None = None  # the cause of its state
    stop: str | None = None
    steps: int | None = None
    spent: str | None = None
    version: str = ""  # changes whenever its trace does
    milestones: int | None = None  # that the oracle has verified


@dataclass(frozen=True)
class Overview:
    """All that the page asks for, once a second. What is unknown or withheld is null."""

    headline: Headline
    trials: list[ListedTrial]
    edition: str | None = None  # changes when the study is frozen anew, or unblinded
    study: str | None = None  # its name
    milestones: int = 0  # that the oracle could verify in one trial
    first_step: int = 0  # that its trials play themselves
    blind: bool = False
    pictures: bool = True  # false for a bundle that may not hold its game's frames
    spent: str | None = None
    simulated: bool = False  # only scripted players play, so the spend is no real money
    behind: bool = False  # the traces are still being read


def viewer(root: Path, path: Path | None = None) -> Starlette:
    """The site that shows the study in this folder. `path` is the bundle that it came from."""
    require_no_suite(root)
    shown_path = (path or root).resolve()
    is_blind = False

    @lru_cache(1)
    def open_study(*_stamps: object) -> FrozenStudy:
        nonlocal is_blind
        frozen = FrozenStudy(root)
        is_blind = frozen.blind
        return frozen

    def current() -> FrozenStudy | None:
        """The study as it is frozen now, since it may be frozen anew. Null if it is not."""
        if not is_frozen(root) and (root / MANIFEST).exists():
            return None
        return open_study(stamp_of(root / HASHES), stamp_of(root / UNBLINDED))

    def opened(name: str) -> ViewedTrial:
        if frozen := current():
            return frozen.trial(name)
        raise BadInput("The study is not frozen, so it has no trials.")

    async def overview() -> Overview:
        if frozen := current():
            return await frozen.overview()
        return Overview(_unfrozen_headline(latest_run(root)), [], spent=_total_spend(root, 0, 0))

    async def fork_command(body: Json, name: str) -> list[str]:
        return await opened(name).fork_command(shown_path, validate(body, WantedFork, "fork"))

    def explain(error: Exception) -> str:
        return blind_error_message(error) if is_blind else str(error)

    current()  # a folder that is no study is refused at once
    routes = [
        get("/api/trials", overview),
        get("/api/runs/{name}/timeline", lambda name: opened(name).timeline()),
        post("/api/runs/{name}/fork", fork_command),
        get("/api/runs/{name}/undecided", lambda name: opened(name).undecided_calls()),
        get("/api/runs/{name}/steps/{step:int}", lambda name, step: opened(name).page_step(step)),
        get("/api/runs/{name}/frames/{frame}.png", lambda name, frame: opened(name).png(frame)),
    ]
    return site("view.html", shown_path, routes, explain)


class FrozenStudy:
    """One freezing of a study, either blind or not. A blind one shows what raters get unasked."""

    def __init__(self, root: Path) -> None:
        self.study = Study(root)
        self.blind = self.study.blind
        self._status = RunStatus(self.study)
        scored = self.study.plan.scored().scenario.milestones
        self._milestones = sum(each.when is not None for each in scored)
        self._opened = lru_cache(OPEN_TRIALS)(self._open)
        self._known_traces: set[str] = set()  # so that one that has gone is called missing
        with suppress(CheckFailed):  # the trials can be watched without their checksums
            self._known_traces = {name for name in read_sums(root) if name.endswith(TRACE)}

    async def overview(self) -> Overview:
        """How the study stands."""
        study = self.study
        run = latest_run(study.root)  # first, so that the traces are no older than this
        edition = sha256(f"{self.blind} {study.sha256}".encode())
        pictures = study.plan.built_in or not study.is_bundle
        if self.blind:
            trials = []
            for name, slot in numbered_slots(study).items():
                stop = study.stop(slot)
                trials.append(ListedTrial(name, "ended", steps=stop.step if stop else None))
            return Overview(_blind_headline(run), trials, edition, blind=True, pictures=pictures)
        await self._read_traces()
        trials = self._list_trials(run)
        behind = any(trial.behind for trial in self._status.trials.values())
        return Overview(
            headline=_frozen_headline(run, trials),
            trials=trials,
            edition=edition,
            study=study.plan.experiment_id,
            milestones=self._milestones,
            first_step=study.plan.fork.moment.step if study.plan.fork else 0,
            pictures=pictures,
            spent=None if behind else self._spend(trials),
            simulated=all(model.provider == "scripted" for model in study.plan.models()),
            behind=behind,
        )

    def trial(self, name: str) -> ViewedTrial:
        """The trial that the page knows by this name. Raises BadInput."""
        return self._opened(name, self._status.trials.get(name))

    async def _read_traces(self) -> None:
        """Read on for a moment, unfinished trials first. Other requests go in between."""
        self._status.look()
        deadline = time.monotonic() + READING_SECONDS
        for trial in sorted(self._status.trials.values(), key=lambda each: each.end is not None):
            if trial.behind and trial.end is None:  # each of these moves on, however many there are
                trial.read_turn()
            while trial.behind and time.monotonic() < deadline:
                trial.read_turn()
                await asyncio.sleep(0)

    def _open(self, name: str, _status: TrialStatus | None) -> ViewedTrial:
        """The status only keys the cache: it is a new one once a trace has been rewritten."""
        if self.blind:
            slots = numbered_slots(self.study)
        else:
            slots = {slot.id: slot for slot in self.study.slots()}
        if name not in slots:
            raise BadInput("There is no such trial.")
        return ViewedTrial(self.study, slots[name], self.blind)

    def _list_trials(self, run: Run | None) -> list[ListedTrial]:
        """Each trial that has begun or is due, by pair and then by condition, to any early stop."""
        lines = []
        plan = self.study.plan
        begun = self._status.trials
        stops = {id: trial.end for id, trial in begun.items()}
        stopped_at = early_stop(self.study)
        for pair in plan.schedule[: stopped_at.pairs if stopped_at else None]:
            status = PairStatus(plan, pair, lambda slot: stops.get(slot.id))
            current_ids = {slot.id for slot in status.current}
            for rerun in range(plan.trials.max_reruns + 1):
                for condition in plan.conditions:
                    id = Slot(pair, condition, rerun).id
                    trace = f"{TRIALS}/{id}/{TRACE}"
                    if id in begun:
                        self._known_traces.add(trace)
                        lines.append(_listed(begun[id], run))
                    elif trace in self._known_traces:
                        lines.append(ListedTrial(id, "missing", f"{trace} is not there."))
                    elif id in current_ids and not status.failed:
                        lines.append(ListedTrial(id, "waiting"))
        return lines

    def _spend(self, listed: list[ListedTrial]) -> str:
        trials = self._status.trials.values()
        least = math.fsum(trial.cost or 0 for trial in trials)
        most = math.fsum(trial.most_cost for trial in trials)
        if any(line.state in ("damaged", "missing") for line in listed):
            most = math.inf
        return _total_spend(self.study.root, least, most)


def _listed(trial: TrialStatus, run: Run | None) -> ListedTrial:
    name = trial.name
    version = f"{trial.stamp.size}-{trial.stamp.modified}"
    spent = None
    reached = None
    if not trial.behind:
        if trial.recorded_id not in (None, name):
            foreign = "Its folder holds the trace of another trial."
            return ListedTrial(name, "damaged", foreign, version=version)
        if trial.damage:
            return ListedTrial(name, "damaged", trial.damage, version=version)
        spent = _spend_in_words(trial.cost or 0, trial.most_cost)
        reached = trial.milestones
    if end := trial.end:
        return ListedTrial(name, "ended", end.detail, end.reason, end.step, spent, version, reached)
    if trial.behind:
        return ListedTrial(name, "unfinished", version=version)
    state, detail = _unfinished_state(trial, run)
    return ListedTrial(name, state, detail, None, trial.steps, spent, version, reached)


def _unfinished_state(trial: TrialStatus, run: Run | None) -> tuple[str, str | None]:
    """The state of a trial that has not ended, and its cause."""
    last = trial.last
    is_alive = run is not None and run.state == "alive"
    if run and is_alive and (last is None or last.time < run.began):
        return "waiting", None  # for this run to take it up
    if isinstance(last, Paused):
        return "paused", last.cause
    if is_alive and trial.retrying and trial.last_fault:
        return "retrying", trial.last_fault.problem or trial.last_fault.outcome
    if is_alive:
        return "running", None
    if run and run.cause:
        return "paused", run.cause
    if run and run.state == "unknown":
        return "unfinished", None
    return "interrupted", "No run is playing it."


def _headline(run: Run | None, idle: str = "No run is at work on the study.") -> Headline:
    """The headline of a run that gave no cause for stopping."""
    if run and run.state in HEADLINES:
        return Headline(HEADLINES[run.state], stopped=run.state == "killed")
    return Headline(idle)


def _unfrozen_headline(run: Run | None) -> Headline:
    if run and run.state == "alive":
        return Headline("The study is in its checks. This page opens it once it is frozen.")
    if run and run.cause:
        return Headline(f"The run stopped in its checks. {run.cause}", stopped=True)
    return _headline(run, "The study is not frozen. This page opens it once it is.")


def _frozen_headline(run: Run | None, trials: list[ListedTrial]) -> Headline:
    if all(trial.state == "ended" for trial in trials):
        return Headline("Every trial has ended.")
    causes = [trial.detail for trial in trials if trial.state == "paused"]
    if run and run.cause:
        causes.insert(0, run.cause)
    if causes and (run is None or run.state == "ended"):
        return Headline(f"The study is paused. {causes[0]}", stopped=True)
    return _headline(run)


def _blind_headline(run: Run | None) -> Headline:
    if run and run.cause:  # it may name a model
        return Headline("The study is paused. The run's terminal gives the cause.", stopped=True)
    return _headline(run)


def _total_spend(root: Path, least: float, most: float) -> str:
    """The trials' spend in words, with that of the live checks and earlier attempts added."""
    try:
        if setup := setup_spend(root):
            least += setup.spend.lower
            most += math.inf if setup.spend.upper is None else setup.spend.upper
    except CheckFailed:
        most = math.inf
    return _spend_in_words(dollars(least), dollars(most))


def _spend_in_words(least: float, most: float) -> str:
    if math.isfinite(most):
        return money_between(least, most)
    return money_between(least, None) if least else "unknown"
