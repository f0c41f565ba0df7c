"""Freezes a study if need be, then plays whatever is left of it."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from parcelrun.audit.integrity import require_integrity
from parcelrun.episode.signals import Signals
from parcelrun.episode.stage import check_rom
from parcelrun.errors import BadInput, Halted, ParcelrunError
from parcelrun.evidence.checksums import add_sums, files_under
from parcelrun.evidence.events import TECHNICAL_STOPS
from parcelrun.evidence.plan import Check, Pair, Plan
from parcelrun.evidence.study import BUNDLE, MANIFEST, SCRATCH, Study, is_frozen
from parcelrun.evidence.trial import read_stop
from parcelrun.games.romfile import local_rom
from parcelrun.plugins import look_in
from parcelrun.processes import cores
from parcelrun.study import planning
from parcelrun.study.cluster import on_ray
from parcelrun.study.pairs import end_trial, play_pair, warm_up
from parcelrun.study.preflight import game_checks
from parcelrun.study.readiness import Bill, check_models, check_power, worst_case
from parcelrun.study.status import Board
from parcelrun.study.worker import trial_lock

PAID_JOBS = 4  # gentle on rate limits and on a local server
REFRESH_SECONDS = 0.25


class Observer:
    """Told how a run goes. Override what you want to see."""

    def checked(self, check: Check) -> None:
        """A preflight check is done."""

    def quoted(self, bill: Bill) -> None:
        """Before the first call. Raise to stop."""

    def progressed(self, board: Board) -> None:
        """A few times a second."""

    def stopping(self) -> None:
        """After Ctrl-C, while the calls in flight finish."""


@contextmanager
def exclusive(root: Path, doing: str = "running") -> Iterator[None]:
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


def check(root: Path, observer: Observer) -> list[Check]:
    with exclusive(root):
        plan = _reopen(root).plan if is_frozen(root) else planning.outline(root)
        look_in(root)
        check_models(plan)
        if not plan.schedule:
            plan = planning.schedule(root, plan)
        checks = game_checks(root, plan, observer.checked, again=True)
        observer.checked(power := check_power(plan))
        observer.quoted(worst_case(plan))
        return [*checks, power]


def run(root: Path, jobs: int | None, ray: str | None, dry_run: bool, observer: Observer) -> None:
    with exclusive(root):
        resuming = is_frozen(root)
        study = _reopen(root) if resuming else _open(root, ray, dry_run, observer)
        if left := [pair for pair in study.plan.schedule if _outcome(study, pair) is None]:
            if resuming:
                look_in(root)
                warm_up(study.plan)
                check_models(study.plan, reach=not ray)
            with on_ray(ray) if ray else nullcontext(play_pair) as play:
                jobs = jobs or (len(left) if ray else _default_jobs(study.plan))
                _play_pairs(study, left, play, jobs, observer)
        if failed := [str(p.number) for p in study.plan.schedule if _outcome(study, p) == "failed"]:
            raise ParcelrunError(
                f"Pair {', '.join(failed)} could not be completed within trials.max_reruns. "
                f"The rest are done; `parcelrun report {root}` gives the reasons."
            )


def abort(root: Path, name: str, reason: str) -> None:
    with exclusive(root):
        study = Study(root)
        slot = study.find(name)
        if not 0 < len(reason.strip()) <= 1000:
            raise BadInput("Give a reason of at most 1,000 characters; the report shows it.")
        stop = end_trial(study, slot, "MANUAL_ABORT", reason)
        add_sums(root, files_under(study.folder(slot)))
        if stop.reason != "MANUAL_ABORT":
            raise BadInput(f"{name} has ended in {stop.reason}, so it cannot be given up.")


def _open(root: Path, ray: str | None, dry_run: bool, observer: Observer) -> Study:
    sources = planning.sources(root)
    plan = planning.outline(root)
    warm_up(plan)
    check_models(plan, reach=not ray)
    plan = planning.schedule(root, plan)
    checks = game_checks(root, plan, observer.checked, again=False, dry_run=dry_run)
    observer.quoted(worst_case(plan))
    if planning.sources(root) != sources:
        raise BadInput("The manifest or prompt was edited during the checks. Run it again.")
    return planning.freeze(root, plan.model_copy(update={"checks": checks}))


def _reopen(root: Path) -> Study:
    study = Study(root)
    planning.refuse_changes(study)
    if study.plan.start:
        check_rom(study.plan.start, local_rom(root))
    ended = []
    for slot in study.slots():
        with trial_lock(root, slot):
            ended += files_under(study.folder(slot)) if read_stop(study.folder(slot)) else []
    add_sums(root, ended)  # a kill may have come between a trial's stop and its checksums
    require_integrity(study)
    return study


def _outcome(study: Study, pair: Pair) -> Literal["complete", "failed"] | None:
    for rerun in range(study.plan.manifest.trials.max_reruns + 1):
        stops = [read_stop(study.folder(slot)) for slot in study.plan.slots(pair, rerun)]
        if not any(stop and stop.reason in TECHNICAL_STOPS for stop in stops):
            return "complete" if all(stops) else None
    return "failed"


def _default_jobs(plan: Plan) -> int:
    return PAID_JOBS if worst_case(plan).paid else cores()


def _play_pairs(
    study: Study,
    pairs: list[Pair],
    play: Callable[[Path, int], None],
    jobs: int,
    observer: Observer,
) -> None:
    signals, board, reasons = Signals(study.root), Board(study), []
    signals.reset()
    board.refresh()
    for slot in study.slots():
        if served := board.trials[slot.id].served_model:
            signals.first_served(slot.condition.model, served)

    def halt(reason: str) -> None:
        reasons.append(reason)
        with suppress(OSError):  # on a full disk, each trial soon halts by itself
            signals.halt(reason)

    def play_one(pair: Pair) -> None:
        try:
            if not reasons:
                play(study.root.resolve(), pair.number)
        except (ParcelrunError, OSError) as error:
            halt(str(error))

    with ThreadPoolExecutor(jobs) as pool:
        futures = [pool.submit(play_one, pair) for pair in pairs]
        running = True
        while running:
            try:
                running = bool(wait(futures, REFRESH_SECONDS).not_done)
                board.refresh()
                observer.progressed(board)
            except KeyboardInterrupt:
                for process in multiprocessing.active_children() if reasons else []:
                    process.kill()
                halt("Stopped by Ctrl-C.")
                observer.stopping()
            except BaseException:
                halt("The runner failed.")
                raise
    for future in futures:
        future.result()
    if reasons:
        raise Halted(
            f"{reasons[0]}\nAll that was played is kept. To resume: parcelrun run {study.root}"
        )
