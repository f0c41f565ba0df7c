"""Plays trials side by side, each in a process of its own, here or on a Ray cluster."""

import gc
import logging
import multiprocessing
import os
import re
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from parcelrun import processes
from parcelrun.emulator import Emulator, keep_freed_buffers
from parcelrun.errors import BadInput, CheckFailed, Halted, ParcelrunError
from parcelrun.evidence.context import Steps, StepView
from parcelrun.evidence.events import Stop, StopReason
from parcelrun.evidence.integrity import checksum_trial, merge_sums
from parcelrun.evidence.plan import Pair, Plan, Slot
from parcelrun.evidence.study import (
    TRIALS,
    Study,
    count_ended,
    has_begun,
    plays_in_turn,
    trial_lock,
    trials_due,
)
from parcelrun.evidence.trace import LogWriter
from parcelrun.evidence.trial import Trial
from parcelrun.forks.records import inherit
from parcelrun.games.starts import console_at_start, load_start, pair_rom
from parcelrun.memory.registry import make_memory
from parcelrun.models.caller import Signals
from parcelrun.models.errors import redact
from parcelrun.models.registry import MAKERS, key_variable, make_model, require_listener
from parcelrun.plugins.load import forget_modules, is_metered, use_plugin_folder
from parcelrun.plugins.network import ReachedOut, offline
from parcelrun.processes import HANGUPS, on_hangup, unblock_hangups
from parcelrun.study.checks import check_memories, check_models
from parcelrun.study.freezing import (
    has_replied,
    is_waiting,
    other_chances,
    require_playable,
    require_unchanged,
)
from parcelrun.study.loop import MemoryReplay, play_trial, recorded_result
from parcelrun.study.status import RunStatus

# Keeps a trial from resuming without what its plug-in policy had kept outside the store.

RECHECKED = 200  # decisions


def require_nothing_forgotten(study: Study, slot: Slot, past: Trial) -> None:
    """Raise Halted unless a new policy, given only the store, repeats the last decisions."""
    if slot.condition.policy_version is not None or not past.decisions:
        return
    if is_metered(make_memory(slot.condition, study.plan.agent)):
        return  # the trial itself replays it, from its start
    steps = Steps(past, study.plan.agent)
    rerun = MemoryReplay(study.plan, slot.condition, past, steps)
    # Backwards, or the policy would build its state up again. The last one is tried at both ends,
    # which shows state even if it is the only one.
    backwards = list(reversed(range(len(steps))))[:RECHECKED]
    for step in [*backwards, backwards[0]]:
        if problem := _difference(rerun, steps[step]):
            raise Halted(
                f"{study.name(slot)} was not resumed, since its policy keeps state outside its "
                f"store and would play on without it: at step {step}, {problem}. To play the "
                f"trial again from its start, give it up with `parcelrun abort`. To mend the "
                "policy, keep that state in the store or set `stateful = True`, and start a new "
                "study."
            )
    forget_modules()


def _difference(rerun: MemoryReplay, view: StepView) -> str | None:
    """How the policy departs from a recorded step. Null if it does not, or needs a server."""
    try:
        with offline() as guard:
            problem = next(rerun.problems(view), None)
    except ReachedOut:
        return None
    except Exception as error:
        return f"it raised {error!r}"
    return None if guard.programs else problem


# One trial in a process of its own, so that a core that hangs or crashes ends only that trial.

HUNG = 70  # exit status
HANG_SECONDS = 20  # for one frame, which takes under a millisecond


def work(root: Path, slot: Slot, environment: dict[str, str], problems: Connection) -> None:
    """Play a trial. If it must pause, the reason is sent to `problems`."""
    for number in HANGUPS:
        signal.signal(number, lambda *_: None)  # the runner pauses this trial between two calls
    unblock_hangups()
    gc.freeze()  # or the collector would copy every page shared with the fork server
    keep_freed_buffers()
    os.environ.clear()  # the fork server's copy may be older than a key
    os.environ.update(environment)
    try:
        with trial_lock(root, slot):
            _play(Study(root), slot)
        return
    except ParcelrunError as error:
        problem = str(error)
    except OSError as error:
        problem = f"A file could not be written or read: {error.strerror or error}."
    except Exception:  # most often a plug-in's bug, so show where
        problem = f"A trial's code raised an error.\n{traceback.format_exc(-3)}"
    helpers = [helper.model for helper in slot.condition.helpers.values()]
    for model in [slot.condition.model, *helpers]:
        problem = redact(problem, environment.get(key_variable(model) or "", "").strip())
    with suppress(BrokenPipeError):  # the runner was killed
        problems.send(problem[:4000])


def _play(study: Study, slot: Slot) -> None:
    plan = study.plan
    inherit(study, slot)
    past = study.trial(slot)
    if past.stop:
        return
    use_plugin_folder(study.root)
    require_nothing_forgotten(study, slot, past)
    model = make_model(slot.condition.model)
    rom = pair_rom(study, slot.pair)
    signals = Signals(study.root)
    threading.Thread(target=_watch, args=(signals,), daemon=True).start()
    with console_at_start(plan, slot.pair, rom, load_start(study.root, plan.start, rom)) as console:
        play_trial(plan, study.sha256, slot, past, console, model, signals)


def _watch(signals: Signals) -> None:
    """Notice a runner that is gone, and end this process if the core is stuck on one frame."""
    runner = multiprocessing.parent_process()
    assert runner
    seen = None
    stalled = 0
    while stalled < HANG_SECONDS:
        if signals.orphaned:
            time.sleep(1)
        else:
            runner.join(1)
            signals.orphaned = not runner.is_alive()
        before = seen
        seen = Emulator.busy and (Emulator.busy, Emulator.busy.frames)
        stalled = stalled + 1 if seen and seen == before else 0
    os._exit(HUNG)


# Plays one pair to its end. Local threads and Ray tasks both run this.

POLL_SECONDS = 0.05  # while a trial's process starts
LATE_IMPORTS = ["httpcore2", "encodings.idna"]  # which the HTTP client leaves until its first use
KILLS = 3  # of one trial's process, before the study halts
CRASHES = {
    -getattr(signal, f"SIG{name}", 0): name for name in ("SEGV", "BUS", "ABRT", "ILL", "FPE")
}


def warm_up(plan: Plan) -> None:
    """Start the fork server, with the SDKs that this study needs."""
    providers = {condition.model.provider for condition in plan.conditions}
    modules = [MAKERS[name].partition(":")[0] for name in providers if name in MAKERS]
    if providers != {"scripted"}:
        modules += LATE_IMPORTS
    processes.warm_up([__name__, *modules])


def play_pair(study: Study, number: int, jobs: int) -> None:
    """Play a pair's trials, `jobs` at a time, until none is due. Raises Halted if it must pause."""
    warm_up(study.plan)
    if plays_in_turn(study.plan):
        jobs = 1
    _PairPlay(study, study.plan.schedule[number - 1], jobs).play()


class _PairPlay:
    """Starts a pair's trials in their order, each once the one before it has begun.

    A trial whose model has given no valid reply is set aside while that model plays its other
    trials. Without this, the order would decide whether a failure is a pause or a result.
    """

    def __init__(self, study: Study, pair: Pair, jobs: int) -> None:
        self._study = study
        self._pair = pair
        self._jobs = jobs
        self._signals = Signals(study.root)
        self._running: dict[Future[None], Slot] = {}
        self._set_aside: dict[str, Halted] = {}  # the pause of each, by its id

    def play(self) -> None:
        with ThreadPoolExecutor(self._jobs) as threads:
            try:
                self._fill(threads)
                while self._running:
                    wait(self._running, return_when=FIRST_COMPLETED)
                    self._fill(threads)
            except (ParcelrunError, OSError) as error:
                with suppress(OSError):  # on a full disk, each trial soon halts by itself
                    self._signals.halt(str(error))  # before waiting for the pair's other trials
                raise

    def _fill(self, threads: ThreadPoolExecutor) -> None:
        """Start trials until every job is busy or none can start."""
        self._collect()
        while (slot := self._next()) and len(self._running) < self._jobs:
            future = threads.submit(_play_trial, self._study, slot, self._signals)
            self._running[future] = slot
            while not future.done() and not has_begun(self._study, slot):
                wait([future], POLL_SECONDS)
            self._collect()

    def _collect(self) -> None:
        """Take in the trials that have ended or paused. Raises Halted if the study must pause."""
        for future in [future for future in self._running if future.done()]:
            slot = self._running.pop(future)
            try:
                future.result()
            except Halted as pause:
                if slot.id in self._set_aside or not is_waiting(self._study.trial(slot)):
                    raise
                self._set_aside[slot.id] = pause

    def _next(self) -> Slot | None:
        """The trial to start next. Raises Halted if a model has failed in all of its trials."""
        running = {slot.id for slot in self._running.values()}
        due = trials_due(self._study, self._pair)
        if waiting := next(filter(self._waits_for_a_reply, due), None):
            others = other_chances(self._study, waiting)
            due = [slot for slot in others if slot.id not in self._set_aside]
            # A trial that is running may give the reply, or may just have ended with one.
            if not due and not self._is_playing(waiting):
                raise self._set_aside[waiting.id]
        return next((slot for slot in due if slot.id not in running), None)

    def _waits_for_a_reply(self, slot: Slot) -> bool:
        if slot.id not in self._set_aside:
            return False
        return not has_replied(self._study.plan, slot.condition.model, self._study.root / TRIALS)

    def _is_playing(self, slot: Slot) -> bool:
        """Whether this trial's model plays in any trial that is running."""
        return any(each.condition.model == slot.condition.model for each in self._running.values())


def end_trial(study: Study, slot: Slot, reason: StopReason, detail: str) -> Stop:
    """Stop a trial from outside its process, unless it already has a result."""
    with trial_lock(study.root, slot):
        past = study.trial(slot)
        if past.stop:
            return past.stop
        if result := recorded_result(study.plan, past):
            reason = result
            detail = ""
        stop = Stop(
            step=past.step,
            reason=reason,
            detail=detail,
            elapsed=past.elapsed,
            ended_before=count_ended(study.plan, slot.pair, study.stop),
        )
        with closing(LogWriter(past)) as writer:
            writer.finish(stop)
        return stop


def _play_trial(study: Study, slot: Slot, signals: Signals) -> None:
    """Play a trial to its stop in a process of its own, and in a new one if that is killed."""
    for _ in range(KILLS):
        signals.check()
        problems, sender = processes.CONTEXT.Pipe(duplex=False)
        with problems, sender:
            process = processes.start(work, study.root, slot, dict(os.environ), sender)
            process.join()
            if problems.poll():
                raise Halted(problems.recv())
        status = process.exitcode
        if status and (status == HUNG or status in CRASHES):
            fault = "hung" if status == HUNG else f"crashed (SIG{CRASHES[status]})"
            end_trial(study, slot, "EMULATOR_FAILURE", f"the core {fault}")
        if study.stop(slot):
            checksum_trial(study.root, study.folder(slot))
            return
    raise Halted(f"A trial's process was killed {KILLS} times. Is memory short? Try fewer --jobs.")


# Plays pairs side by side, and pauses them all when one cannot go on.

REFRESH_SECONDS = 0.25
PlayPair = Callable[[Study, int, int], None]  # given a pair's number, and the jobs that it may use


def share_jobs(jobs: int, pairs: int) -> list[int]:
    """How many trials each pair may play at once. With more jobs than pairs, they share them."""
    each, extra = divmod(max(jobs, pairs), pairs)
    return [each + 1] * extra + [each] * (pairs - extra)


def play_side_by_side(
    study: Study,
    pairs: list[Pair],
    play: PlayPair,
    jobs: int,
    progressed: Callable[[RunStatus], None],
    stopping: Callable[[], None],
) -> None:
    """Play these pairs, `jobs` trials at a time. Raises Halted if the study pauses."""
    board = RunStatus(study)
    board.refresh()
    signals = _fresh_signals(study, board)
    shared = Study(study.root.resolve())  # a worker may start in another folder
    reasons: list[str] = []

    def halt(reason: str) -> None:
        reasons.append(reason)
        with suppress(OSError):  # on a full disk, each trial soon halts by itself
            signals.halt(reason)

    def play_one(pair: Pair, share: int) -> None:
        try:
            if not reasons:
                play(shared, pair.number, share)
        except (ParcelrunError, OSError) as error:
            halt(str(error))

    hangups: list[str] = []  # a handler only notes one, since it may interrupt `halt` itself
    interrupted = False
    with on_hangup(hangups.append), ThreadPoolExecutor(jobs) as pool:
        shares = zip(pairs, share_jobs(jobs, len(pairs)), strict=True)
        futures = [pool.submit(play_one, pair, share) for pair, share in shares]
        running = True
        while running:
            try:
                running = bool(wait(futures, REFRESH_SECONDS).not_done)
                if hangups and (running or study.plan.analysis.looks):  # more pairs may follow
                    halt(f"Stopped by {hangups.pop()}.")
                    stopping()
                board.refresh()
                progressed(board)
            except KeyboardInterrupt:
                if interrupted:  # twice, so the user will not wait for the calls in flight
                    for process in multiprocessing.active_children():
                        process.kill()
                interrupted = True
                halt("Stopped by Ctrl-C.")
                stopping()
            except BaseException:
                halt("The runner failed.")
                raise
    try:
        merge_sums(study.root)
    except OSError as error:
        reasons.append(f"The checksums could not be merged: {error.strerror}.")
    for future in futures:
        future.result()
    if reasons:
        raise Halted(
            f"{reasons[0]}\nAll that was played is kept. To resume: parcelrun run {study.root}"
        )


def _fresh_signals(study: Study, board: RunStatus) -> Signals:
    """Signals for a new run, which know the id under which each model has answered so far."""
    signals = Signals(study.root)
    signals.reset()
    for slot in study.slots():
        if served := board.trials[slot.id].served_model:
            signals.first_served(slot.condition.model, served)
    return signals


# Pairs as tasks on a Ray cluster. The study must be on a file system that all nodes share.


@contextmanager
def on_ray(address: str) -> Iterator[PlayPair]:
    """Join a cluster, and give a function that plays a pair on it."""
    try:
        import ray
    except ImportError as error:
        raise BadInput("--ray needs Ray. In the checkout, run: pip install '.[ray]'") from error
    if address == "local":
        raise BadInput("--ray joins a cluster that is running. To run here, leave it out.")
    # Ray itself would keep trying a dead address for minutes.
    if head := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d+)", address):
        require_listener(head[1], int(head[2]), f"No Ray cluster answers at {address}")
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise CheckFailed(f"Cannot join the Ray cluster at {address}: {error}") from error
    # Ray must not repeat a task by itself. Ours is sent again below, and resumes from its trace.
    task = ray.remote(max_retries=0, num_cpus=1)(_task)

    def play(study: Study, number: int, jobs: int) -> None:
        for _ in range(KILLS):
            try:
                problem = ray.get(task.remote(study.root, number, jobs))
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError:  # a lost worker or node
                continue
            if problem:
                raise Halted(problem)
            return
        raise Halted(f"Ray lost the worker of pair {number} {KILLS} times.")

    try:
        yield play
    finally:
        ray.shutdown()


def _task(root: Path, number: int, jobs: int) -> str | None:
    """Play a pair on a node, once its own core and keys are checked. Returns why it paused."""
    try:
        study = Study(root)
        require_unchanged(study)
        require_playable(study)
        use_plugin_folder(root)
        check_models(study.plan)
        check_memories(study.plan)
        play_pair(study, number, jobs)
    except (ParcelrunError, OSError) as error:
        return f"On a Ray worker: {error}"
    return None
