"""Checks a study, freezes it if need be, then plays whatever is left of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from parcelrun.budget import (
    Cap,
    given_cap,
    last_cap,
    require_enforceable,
    save_cap,
    share_cap,
    spent_so_far,
    uncapped,
    users_cap,
)
from parcelrun.early_stopping import pairs_due, require_scores
from parcelrun.errors import BadInput, ParcelrunError
from parcelrun.evidence.integrity import add_sums, files_under, require_integrity
from parcelrun.evidence.plan import Check, Pair, Plan
from parcelrun.evidence.study import (
    LOCAL,
    TABLE,
    Study,
    exclusive,
    is_frozen,
    setup_files,
    trial_lock,
)
from parcelrun.games.registry import load_game, traits_of
from parcelrun.games.starts import check_rom, load_start, local_rom, local_rom_path, pair_rom
from parcelrun.plugins.load import use_plugin_folder
from parcelrun.probes.run import Quote
from parcelrun.processes import cores
from parcelrun.study import freezing
from parcelrun.study.checks import (
    check_game,
    check_memories,
    check_models,
    check_pictures,
    check_power,
    earlier_pass,
)
from parcelrun.study.dry_run import DryRun
from parcelrun.study.estimate import (
    Bill,
    Samples,
    has_paid_model,
    likely_bill,
    may_spend,
    pairs_for,
    stand_in,
)
from parcelrun.study.live import LiveQuote, check_live
from parcelrun.study.planning import draft_plan, planned_rom, scheduled
from parcelrun.study.status import RunStatus, announce_run
from parcelrun.study.workers import end_trial, play_pairs, warm_up

PAID_JOBS = 4  # gentle on rate limits and on a local server
NO_ROM = "game"  # the name of the check that stands for all those that need the ROM


class Incomplete(ParcelrunError):
    """All that could be played has been, and some pairs have failed for good."""


@dataclass(frozen=True)
class Draft:
    """A study that has passed its checks, and is not frozen yet."""

    bill: Bill
    freeze: Callable[[Cap | None], Study]


class Observer:
    """Told how a run goes. Override what you want to see."""

    def checked(self, check: Check) -> None:
        """A preflight check is done."""

    def quoted(self, bill: Bill | Quote) -> None:
        """The bill for the trials or a probe set is known, before any call. Raise to stop."""

    def quoted_live(self, quote: LiveQuote) -> None:
        """A live check is about to make real calls. Raise to stop."""

    def noted(self, sentence: str) -> None:
        """There is something to know, such as the cap under which a study resumes."""

    def progressed(self, board: RunStatus) -> None:
        """The trials may have moved on. This is called before play, then a few times a second."""

    def stopping(self) -> None:
        """Ctrl-C was pressed, and the calls in flight are finishing."""


def check(
    root: Path,
    observer: Observer,
    live: bool = False,
    max_cost: float | None = None,
    to_suite: Callable[[Bill], None] | None = None,
) -> list[Check]:
    """Run every free check anew, then the live one if asked. Raises at the first that fails.

    The game and the bill come before the models, so that they need no key and no server.
    `max_cost` is a sum for which to say how many pairs it buys. A suite takes the bill, and
    looks for keys and servers itself.
    """
    if given_cap(max_cost) and live:
        raise BadInput("--max-cost does not cap a live check. Run `check --live` without it.")
    with exclusive(root):
        unfrozen = unfreeze(root, observer)
        cap = None
        rom = None
        if is_frozen(root):
            study = _reopen(root)
            _require_ready(study)
            plan = study.plan
            rom = pair_rom(study, plan.schedule[0])
            cap = last_cap(root)
        else:
            plan, sources = _draft(root)
            check_memories(plan)
            if live or traits_of(plan).generated or local_rom_path(root):
                plan = scheduled(root, plan)
                rom = planned_rom(root, plan, plan.schedule[0])
        if rom:
            checks = check_game(root, plan, rom, observer.checked, observer.noted)
            plan = plan.model_copy(update={"checks": list(checks)})
            check_models(plan, reach=live)
        else:  # the rest needs no game, and no key or server either
            detail = f"not checked, and the study cannot run, until {root / LOCAL} has 'rom: PATH'"
            checks = [Check(name=NO_ROM, passed=False, detail=detail)]
            observer.checked(checks[0])
        checks.append(check_power(plan))
        observer.checked(checks[-1])
        samples = _samples(root, plan, rom) if rom else Samples(stand_in(plan))
        if live:
            try:
                checks += check_live(root, samples, observer.quoted_live, observer.checked)
            finally:
                if is_frozen(root):  # or else freezing will list them
                    add_sums(root, setup_files(root))
        bill = likely_bill(root, plan, samples, cap)
        if to_suite:
            to_suite(bill)
        elif max_cost:  # the cap is another sum, which would be taken for this one
            observer.quoted(replace(bill, cap=None))
            observer.noted(pairs_for(max_cost, plan, bill))
        else:
            observer.quoted(bill)
        if rom and not to_suite:
            check_models(plan)
        if unfrozen and rom:
            _freeze(root, plan, bill.cap, sources)
        return checks


def run(
    root: Path,
    jobs: int | None,
    ray: str | None,
    dry_run: bool,
    observer: Observer,
    max_cost: float | None = None,
) -> None:
    """Play every trial that is due. Raises Halted if the study pauses."""
    given = given_cap(max_cost)
    with exclusive(root), announce_run(root):
        unfreeze(root, observer)
        resuming = is_frozen(root)
        if resuming:
            study = _reopen(root)
        else:
            draft = prepare(root, ray, dry_run, given, observer)
            observer.quoted(draft.bill)
            study = draft.freeze(draft.bill.cap)
        left = pairs_due(study, observer.noted)
        if left and resuming:
            warm_up(study.plan)
            _require_ready(study)
            check_models(study.plan, reach=not ray)
            _renew_cap(study, given, observer)
        while left:
            _play(study, left, jobs, ray, observer)
            left = pairs_due(study, observer.noted)
        failed = [str(pair.number) for pair in study.plan.schedule if study.status(pair).failed]
        if failed:
            raise Incomplete(
                f"Pair {', '.join(failed)} could not be completed within trials.max_reruns. "
                f"The rest are done; `parcelrun report {root}` gives the reasons."
            )


def abort(root: Path, name: str, reason: str) -> None:
    """Give up an unfinished trial, for a reason that the report shows."""
    with exclusive(root):
        study = Study(root)
        slot = study.find(name)
        if not 0 < len(reason.strip()) <= 1000:
            raise BadInput("Give a reason of at most 1,000 characters; the report shows it.")
        if not study.stop(slot):
            (root / TABLE).unlink(missing_ok=True)  # it would no longer be what the traces give
        stop = end_trial(study, slot, "MANUAL_ABORT", reason)
        add_sums(root, files_under(study.folder(slot)))
        if stop.reason != "MANUAL_ABORT":
            raise BadInput(f"{name} has ended in {stop.reason}, so it cannot be given up.")


def unfreeze(root: Path, observer: Observer) -> bool:
    """Unfreeze a study that was edited before any valid reply. Returns whether it was."""
    kept = freezing.unfreeze_if_edited(root)
    if kept:
        observer.noted(
            "The study was edited before any valid reply, so it starts anew. "
            f"The earlier attempt and its spend are kept in {kept}."
        )
    return kept is not None


def _draft(root: Path) -> tuple[Plan, dict[Path, str]]:
    """The plan of a study that is not frozen, and the hashes of the files that it was made of."""
    sources = freezing.require_no_key(root)  # first, since a plug-in's error could quote one
    plan = draft_plan(root)
    require_scores(plan)
    check_pictures(plan)
    if not plan.fork:  # which must play as its parent did
        load_game(plan.environment.game).check_timing(plan.environment)
    return plan, sources


def prepare(
    root: Path, ray: str | None, dry_run: bool, given: Cap | None, observer: Observer
) -> Draft:
    """Check a study for its first run, and find its bill."""
    plan, sources = _draft(root)
    if cap := given or users_cap(root):
        require_enforceable(plan)
        save_cap(root, cap)  # at once, so that it holds even if a check fails
    warm_up(plan)
    check_models(plan, reach=not ray)  # a missing key must not wait for the long walk
    check_memories(plan)
    plan = scheduled(root, plan)
    rom = planned_rom(root, plan, plan.schedule[0])
    checks = earlier_pass(root, plan)
    if checks is None:
        checks = check_game(root, plan, rom, observer.checked, observer.noted, play_mission=dry_run)
    plan = plan.model_copy(update={"checks": checks})
    bill = likely_bill(root, plan, _samples(root, plan, rom))
    return Draft(bill, lambda cap: _freeze(root, plan, cap, sources))


def _samples(root: Path, plan: Plan, rom: bytes) -> Samples:
    return Samples(DryRun(plan, rom, load_start(root, plan.start, rom)))


def _freeze(root: Path, plan: Plan, cap: Cap | None, sources: dict[Path, str]) -> Study:
    for path, _ in sources.items() ^ freezing.require_no_key(root).items():
        raise BadInput(
            f"{path} was edited during the checks. Run it again. "
            "If a plug-in writes that file, have it write outside the study."
        )
    save_cap(root, cap)
    return freezing.freeze(root, plan)


def _renew_cap(study: Study, given: Cap | None, observer: Observer) -> None:
    """A study resumes under the cap that is given, or else under that of its last run."""
    root = study.root
    plan = study.plan
    last = last_cap(root)
    if given and not last:  # one that already binds a part of the study can always be moved
        require_enforceable(plan)
    cap = given or last
    if cap is None and may_spend(plan):
        samples = _samples(root, plan, pair_rom(study, plan.schedule[0]))
        cap = likely_bill(root, plan, samples).cap
    save_cap(root, cap)
    for sentence in uncapped(plan):
        observer.noted(sentence)
    if cap and (cap.set_by_user or has_paid_model(plan)):
        observer.noted(str(cap))


def _reopen(root: Path) -> Study:
    study = Study(root)
    freezing.require_unchanged(study)
    ended = setup_files(root)
    for slot in study.slots():
        with trial_lock(root, slot):
            if study.stop(slot):
                ended += files_under(study.folder(slot))
    add_sums(root, ended)  # a kill may have come between a ledger's end and its checksums
    require_integrity(study)
    return study


def _require_ready(study: Study) -> None:
    """A frozen study can go on only with its own parts, its ROM and its plug-ins at hand."""
    freezing.require_playable(study)
    if study.plan.start:
        check_rom(study.plan.start, local_rom(study.root))
    use_plugin_folder(study.root)
    check_memories(study.plan)


def _play(
    study: Study, pairs: list[Pair], jobs: int | None, ray: str | None, observer: Observer
) -> None:
    if not jobs:
        most = PAID_JOBS if has_paid_model(study.plan) else cores()
        jobs = len(pairs) if ray else min(len(pairs), most)
    cap = last_cap(study.root)
    share_cap(study.root, cap, spent_so_far(study.root) if cap else {})
    (study.root / TABLE).unlink(missing_ok=True)  # it would no longer be what the traces give
    try:
        play_pairs(study, pairs, jobs, ray, observer.progressed, observer.stopping)
    finally:
        (study.root / TABLE).unlink(missing_ok=True)  # nor is one that was written meanwhile
