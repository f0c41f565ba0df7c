"""`view`: a study's trials, step by step, as they run or afterwards."""

import asyncio
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Json, dollars, sha256
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import HASHES, MANIFEST, UNBLINDED, Study, is_frozen, setup_spend
from parcelrun.evidence.trace import Spend
from parcelrun.labelling.packet import ShownStep, ShownTrial
from parcelrun.report.tables import money
from parcelrun.study.status import (
    STEPS_PER_TURN,
    UNREAD,
    FollowedTrial,
    ListedTrial,
    Run,
    TrialList,
    latest_run,
    spend_in_words,
    stamp_of,
)
from parcelrun.web.server import discreet, picture, reply, site
from parcelrun.web.steps import ShownCall, ShownCalls, timeline_of

# What `view` says of a whole study: how its run stands, what it has spent, and its trials.

KILLED = "The run was killed, or its machine went down. The run command resumes it."
UNTOLD = "Whether a run is at work is unknown, because the study's folder is read-only."


@dataclass(frozen=True)
class Headline:
    """How a study's run stands."""

    text: str
    stopped: bool = False  # it needs its owner


@dataclass(frozen=True)
class Overview:
    """All that the page asks for, once a second. What is unknown or withheld is null."""

    headline: Headline
    trials: list[ListedTrial]
    edition: str | None = None  # changes when the study is frozen anew, or unblinded
    study: str | None = None  # its name
    path: str | None = None  # as a command takes it
    blind: bool = False
    pictures: bool = True  # false for a bundle that may not hold its game's frames
    spent: str | None = None
    simulated: bool = False  # only scripted players play, so the spend is no real money
    behind: bool = False  # the traces are still being read


def unfrozen_headline(run: Run | None) -> Headline:
    """The headline of a study that has no trials yet."""
    if run and run.state == "alive":
        return Headline("The study is in its checks. This page opens it once it is frozen.")
    if run and run.cause:
        return Headline(f"The run stopped in its checks. {run.cause}", stopped=True)
    return _of_run(run) or Headline("The study is not frozen. This page opens it once it is.")


def run_headline(run: Run | None, trials: list[ListedTrial]) -> Headline:
    """The headline of a frozen study that is not blind."""
    if all(trial.state == "ended" for trial in trials):
        return Headline("Every trial has ended.")
    if told := _of_run(run):
        return told
    causes = [trial.detail for trial in trials if trial.state == "paused"]
    if run and run.cause:
        causes.insert(0, run.cause)
    if causes:
        return Headline(f"The study is paused. {causes[0]}", stopped=True)
    return Headline("No run is at work on the study.")


def blind_headline(run: Run | None) -> Headline:
    """The headline of a blind study. A cause may name a model, so none is given."""
    if run and run.cause:
        return Headline("The study is paused. The run's terminal gives the cause.", stopped=True)
    return _of_run(run) or Headline("No run is at work on the study.")


def spent(root: Path, trials: list[Spend]) -> str:
    """What these trials have spent, with the study's live checks and earlier attempts."""
    spends = list(trials)
    try:
        if setup := setup_spend(root):
            spends.append(setup.spend)
    except CheckFailed:
        spends.append(UNREAD)
    lower = dollars(math.fsum(spend.lower for spend in spends))
    uppers = [spend.upper for spend in spends if spend.upper is not None]
    upper = dollars(math.fsum(uppers)) if len(uppers) == len(spends) else None
    return spend_in_words(Spend(lower, upper, total=None))


def _of_run(run: Run | None) -> Headline | None:
    """What there is to say of a run that has not ended by itself."""
    match run.state if run else None:
        case "alive":
            return Headline("The study is running.")
        case "killed":
            return Headline(KILLED, stopped=True)
        case "unknown":
            return Headline(UNTOLD)
    return None


# `view`: a study's trials, step by step, as they run or afterwards.

OPEN_TRIALS = 4
READING_SECONDS = 0.03  # that one overview may spend on the traces, so that no step waits long


class FullStep(ShownStep):
    """A decision with its calls, and the oracle's reading afterwards."""

    calls: list[ShownCall]
    charges: list[tuple[str, str]]  # what a policy paid for by itself, and the amount
    entries: list[tuple[str, str]]  # the key and JSON of each stored entry that it was shown
    reading: Json  # only what the oracle could tell


@dataclass(frozen=True)
class OpenTrial:
    """A trial that the page is showing."""

    shown: ShownTrial
    calls: ShownCalls


class FrozenStudy:
    """One freezing of a study, either blind or not. A blind one shows what raters get unasked."""

    def __init__(self, root: Path) -> None:
        self.study = Study(root)
        self.blind = self.study.blind
        self._edition = sha256(f"{self.blind} {self.study.sha256}".encode())
        self._list = TrialList(self.study)
        self._opened = lru_cache(OPEN_TRIALS)(self._open)

    def overview(self, path: Path) -> Overview:
        """How the study stands. `path` is what the user calls it."""
        study = self.study
        run = latest_run(study.root)  # first, so that the traces are no older than this
        pictures = study.plan.built_in or not study.is_bundle
        if self.blind:
            headline = blind_headline(run)
            trials = self._blind_list()
            return Overview(headline, trials, self._edition, blind=True, pictures=pictures)
        self._list.refresh(READING_SECONDS)
        trials = self._list.listed(run)
        spends = [trial.spend for trial in self._list.followed.values()]
        spends += [UNREAD for trial in trials if trial.state == "missing"]
        return Overview(
            headline=run_headline(run, trials),
            trials=trials,
            edition=self._edition,
            study=study.plan.experiment_id,
            path=str(path),
            pictures=pictures,
            spent=None if self._list.behind else spent(study.root, spends),
            simulated=all(model.provider == "scripted" for model in study.plan.models()),
            behind=self._list.behind,
        )

    def trial(self, name: str) -> OpenTrial:
        """The trial that the page knows by this name. Raises BadInput."""
        return self._opened(name, self._list.followed.get(name))

    def _open(self, name: str, followed: FollowedTrial | None) -> OpenTrial:
        """`followed` only keys the cache: it is a new one once a trace has been rewritten."""
        if self.blind:
            slots = _numbered_slots(self.study)
        else:
            slots = {slot.id: slot for slot in self.study.slots()}
        if name not in slots:
            raise BadInput("There is no such trial.")
        shown = ShownTrial(self.study, slots[name], self.blind)
        return OpenTrial(shown, ShownCalls(shown))

    def _blind_list(self) -> list[ListedTrial]:
        listed = []
        for name, slot in _numbered_slots(self.study).items():
            stop = self.study.stop(slot)
            listed.append(ListedTrial(name, "ended", steps=stop.step if stop else None))
        return listed


class Viewer:
    """Answers the page's requests from the study as it is then, which may be frozen anew."""

    def __init__(self, root: Path, path: Path) -> None:
        self._root = root
        self._path = path
        self._frozen: FrozenStudy | None = None
        self._marks: object = None  # of the files that `_frozen` was made from
        self._current()  # a folder that is no study is refused at once

    async def trials(self, request: Request) -> Response:
        """Send the overview."""
        if frozen := self._current():
            return reply(frozen.overview(self._path))
        headline = unfrozen_headline(latest_run(self._root))
        return reply(Overview(headline, [], spent=spent(self._root, [])))

    async def step(self, request: Request) -> Response:
        """Send one decision."""
        frozen = self._require_frozen()
        opened = frozen.trial(request.path_params["trial"])
        step = request.path_params["step"]
        return reply(opened.shown.scene(step) if frozen.blind else _full_step(opened, step))

    async def timeline(self, request: Request) -> Response:
        """Send a trial's timeline."""
        frozen = self._require_frozen()
        shown = frozen.trial(request.path_params["trial"]).shown
        trial = shown.trial
        while trial.read_until(trial.step + STEPS_PER_TURN):
            shown.steps[trial.step - 1]  # now, so that a jump to the end need not wait
            await asyncio.sleep(0)
        if trial.decisions:
            shown.steps[trial.step - 1]  # the last few, so that a thread only reads them
        if trial.stop:
            return reply(await asyncio.to_thread(timeline_of, shown, frozen.blind))
        # A later request may read on in a running trial, so no thread may work on it.
        return reply(timeline_of(shown, frozen.blind))

    async def undecided(self, request: Request) -> Response:
        """Send the calls that have led to no decision, as far as the timeline has read."""
        frozen = self._require_frozen()
        opened = frozen.trial(request.path_params["trial"])
        return reply([] if frozen.blind else opened.calls.at(opened.shown.trial.step))

    async def frame(self, request: Request) -> Response:
        """Send a screenshot."""
        shown = self._require_frozen().trial(request.path_params["trial"]).shown
        return picture(shown.png(request.path_params["frame"]))

    def explain(self, error: Exception) -> str:
        """An error in words that the page may show."""
        return discreet(error) if self._frozen and self._frozen.blind else str(error)

    def _current(self) -> FrozenStudy | None:
        """The study as it is frozen now. Null if it is not."""
        root = self._root
        if not is_frozen(root) and (root / MANIFEST).exists():
            self._frozen = None
            return None
        marks = (stamp_of(root / HASHES), stamp_of(root / UNBLINDED))
        if self._frozen is None or marks != self._marks:
            self._frozen = FrozenStudy(root)
            self._marks = marks
        return self._frozen

    def _require_frozen(self) -> FrozenStudy:
        frozen = self._current()
        if frozen is None:
            raise BadInput("The study is not frozen, so it has no trials.")
        return frozen


def viewer(root: Path, path: Path | None = None) -> Starlette:
    """The site that shows the study in this folder. `path` is the bundle that it came from."""
    pages = Viewer(root, (path or root).resolve())
    routes = [
        Route("/api/trials", pages.trials),
        Route("/api/runs/{trial}/timeline", pages.timeline),
        Route("/api/runs/{trial}/undecided", pages.undecided),
        Route("/api/runs/{trial}/steps/{step:int}", pages.step),
        Route("/api/runs/{trial}/frames/{frame}.png", pages.frame),
    ]
    return site("view.html", routes, pages.explain)


def _numbered_slots(study: Study) -> dict[str, Slot]:
    """The trials that count, as p01-1, p01-2 and so on, in another order in every pair.

    Even the names X and Y would show a rater which trials share a condition.
    """
    pairs = defaultdict(list)
    for slot in study.counted_slots():
        pairs[slot.pair.number].append(slot)
    salt = study.hashes.model_dump_json()  # not the study's hash, which a blind report gives
    named = {}
    for pair, slots in pairs.items():
        slots.sort(key=lambda slot: sha256(f"{salt}{slot.id}".encode()))
        for number, slot in enumerate(slots, 1):
            named[f"p{pair:02}-{number}"] = slot
    return named


def _full_step(opened: OpenTrial, step: int) -> FullStep:
    shown = opened.shown
    seen_by_raters = shown.step(step)
    view = shown.steps[step]
    entries = dict(zip(view.decision.reads, view.memory, strict=False))
    if view.lookups:  # they record what was found, and not its key
        store = shown.steps.store_before(step)
        found = {entry.text for entry in view.shown}
        entries |= {key: entry for key, entry in store.items() if entry.text in found}
    charges = [charge for charge in shown.trial.charges if charge.step == step]
    return FullStep(
        **dict(seen_by_raters),
        calls=opened.calls.at(step),
        charges=[(charge.label, money(charge.cost)) for charge in charges],
        entries=[(key, entry.text) for key, entry in entries.items()],
        reading=view.decision.actions[-1].reading.model_dump(mode="json", exclude_defaults=True),
    )
