"""The pool of workers, which plays trials and asks probes side by side.

Each trial has a process of its own, here or on a Ray cluster, so that a core that hangs or crashes
ends only that trial.
"""

import gc
import logging
import multiprocessing
import os
import re
import signal
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from contextvars import copy_context
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from parcelrun import processes
from parcelrun.emulator import Emulator, keep_freed_buffers
from parcelrun.errors import BadInput, CheckFailed, Halted, ParcelrunError
from parcelrun.evidence.events import Stop, StopReason
from parcelrun.evidence.integrity import checksum_trial, merge_sums
from parcelrun.evidence.plan import Pair, Plan, Slot
from parcelrun.evidence.study import (
    Study,
    count_ended,
    has_begun,
    plays_in_turn,
    trial_lock,
    trials_due,
)
from parcelrun.evidence.trace import LogWriter
from parcelrun.forks.records import inherit, served_to_parent
from parcelrun.games.registry import GAMES
from parcelrun.games.starts import console_at_start, load_start, pair_rom
from parcelrun.models.caller import Signals, find_control
from parcelrun.models.errors import redact
from parcelrun.models.registry import MAKERS, key_variables, make_model, require_listener
from parcelrun.plugins.load import in_empty_folder, use_plugin_folder
from parcelrun.processes import CTRL_C, HANGUPS, on_hangup, unblock_hangups
from parcelrun.reuse import command_to_copy, may_reuse
from parcelrun.study.checks import check_memories, check_models
from parcelrun.study.freezing import (
    is_waiting,
    may_be_edited,
    other_chances,
    require_playable,
    require_unchanged,
)
from parcelrun.study.loop import play_trial
from parcelrun.study.progress import recorded_result
from parcelrun.study.status import RunStatus

Task = TypeVar("Task")
PlayTrial = Callable[[Study, Slot, Signals], None]
POLL_SECONDS = 0.05
REFRESH_SECONDS = 0.25  # between two reports of progress
LATE_IMPORTS = ["httpcore2", "encodings.idna"]  # which the HTTP client leaves until its first use
KILLS = 3  # of one trial's process, before the study halts
HUNG = 70  # exit status
HANG_SECONDS = 20  # for one frame, which takes under a millisecond
CRASHES = {
    -getattr(signal, f"SIG{name}", 0): name for name in ("SEGV", "BUS", "ABRT", "ILL", "FPE")
}


class Pool(Generic[Task]):
    """Does tasks in threads, and pauses them all when one fails or the user asks.

    A subclass says which task may start next, and does it.
    """

    def __init__(self, signals: Signals) -> None:
        self.signals = signals
        self.running: list[Task] = []
        self._started: SimpleQueue[Task | None] = SimpleQueue()
        self._ended: SimpleQueue[tuple[Task, BaseException | None]] = SimpleQueue()
        self._failure: BaseException | None = None  # the first

    def next_task(self) -> Task | None:
        """A task that may start now, if there is one."""
        raise NotImplementedError

    def do(self, task: Task) -> None:
        """Do a task, in a worker's thread."""
        raise NotImplementedError

    def ended(self, task: Task, error: BaseException | None) -> None:
        """Take in how a task ended. Raise to pause the rest."""
        if error:
            raise error

    def tick(self) -> None:
        """Called several times a second while tasks run, and after the last."""

    def run(self, jobs: int, stopping: Callable[[], None]) -> None:
        """Do all tasks, `jobs` at a time. Raises the first failure, once the others have paused.

        Ctrl-C or a hangup waits for the calls in flight, and a second Ctrl-C does not.
        """
        heard: list[str] = []  # a handler only notes a signal, since it may interrupt anything
        has_stopped = False
        threads = 0
        with on_hangup(heard.append, ctrl_c=True):
            while CTRL_C not in heard[1:]:
                try:
                    if heard and not has_stopped:
                        has_stopped = True
                        self._fail(Halted(f"Stopped by {heard[0]}."))
                        stopping()
                    while not self._failure and len(self.running) < jobs:
                        if (task := self.next_task()) is None:
                            break
                        if threads == len(self.running):
                            self._start_thread()
                            threads += 1
                        self.running.append(task)
                        self._started.put(task)
                    if not self.running:
                        break
                    self._collect()
                    self.tick()
                except BaseException as error:
                    self._fail(error)
        if heard:  # perhaps twice, before the loop could act on the first
            self._fail(Halted(f"Stopped by {heard[0]}."))
        for _ in range(threads):
            self._started.put(None)
        if self._failure:
            raise self._failure

    def _start_thread(self) -> None:
        """A daemon, so that a call that was dropped cannot keep the program alive."""
        threading.Thread(target=copy_context().run, args=(self._work,), daemon=True).start()

    def _work(self) -> None:
        while (task := self._started.get()) is not None:
            try:
                self.do(task)
                self._ended.put((task, None))
            except BaseException as error:
                self._ended.put((task, error))

    def _collect(self) -> None:
        with suppress(Empty):
            task, error = self._ended.get(timeout=POLL_SECONDS)
            self.running.remove(task)
            self.ended(task, error)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.signals.halt(str(error) or "The runner failed.")


class _TrialPool(Pool[Slot]):
    """Spreads the jobs over the pairs. A pair starts each trial once the one before it has begun.

    A trial whose bad replies were excused gets one more try at that step before the study pauses.
    If its model has given no valid reply, it first waits while that model plays the pair's other
    trials. Without this, the order would decide whether a failure is a pause or a result.
    """

    def __init__(
        self,
        study: Study,
        pairs: list[Pair],
        play: PlayTrial,
        progressed: Callable[[RunStatus], None],
    ) -> None:
        super().__init__(Signals(study.root))
        self._study = Study(study.root.resolve())  # a worker may start in another folder
        self._progressed = progressed
        self._status = RunStatus(study)
        self._next_refresh = 0.0
        self._play = play
        self._due = {pair.number: trials_due(study, pair) for pair in pairs}
        self._set_aside: dict[str, BaseException] = {}  # the pause of each, by its id
        self._tried_again: set[tuple[str, int]] = set()  # trials, each with a step
        self._status.refresh()
        progressed(self._status)
        self.signals.reset()
        for slot in study.slots():
            if served := self._status.trials[slot.id].served_model:
                self.signals.first_served(slot.condition.model, served)
        for model, served in served_to_parent(study):
            self.signals.first_served(model, served)

    def next_task(self) -> Slot | None:
        playing = defaultdict(list)
        for slot in self.running:
            playing[slot.pair.number].append(slot)
        for number in sorted(self._due, key=lambda number: len(playing[number])):
            if found := self._next_of_pair(self._due[number], playing[number]):
                return found
        return None

    def do(self, task: Slot) -> None:
        self._play(self._study, task, self.signals)

    def ended(self, task: Slot, error: BaseException | None) -> None:
        paused = self._study.trial(task) if isinstance(error, Halted) else None
        if (
            error
            and paused
            and is_waiting(paused)
            and (task.id, paused.step) not in self._tried_again
        ):
            self._tried_again.add((task.id, paused.step))
            self._set_aside[task.id] = error
        elif error:
            raise error
        self._due[task.pair.number] = trials_due(self._study, task.pair)
        if not self._due[task.pair.number]:
            del self._due[task.pair.number]

    def tick(self) -> None:
        if time.monotonic() >= self._next_refresh or not self.running:
            self._status.refresh()
            self._progressed(self._status)
            self._next_refresh = time.monotonic() + REFRESH_SECONDS

    def _next_of_pair(self, due: list[Slot], playing: list[Slot]) -> Slot | None:
        """The trial to start next. Raises Halted if a model has failed in all of its trials."""
        study = self._study
        if playing and (plays_in_turn(study.plan) or not has_begun(study, playing[-1])):
            return None
        if waiting := next(filter(self._waits_for_a_reply, due), None):
            model = waiting.condition.model
            others = other_chances(study, waiting)
            due = [slot for slot in others if slot.id not in self._set_aside]
            # A trial that is running may give the reply, or may just have ended with one.
            if not due and all(slot.condition.model != model for slot in playing):
                raise self._set_aside[waiting.id]
        return next((slot for slot in due if slot not in playing), None)

    def _waits_for_a_reply(self, slot: Slot) -> bool:
        if slot.id not in self._set_aside:
            return False
        return not find_control(self._study.plan, slot.condition, self._study.folder(slot))


def play_pairs(
    study: Study,
    pairs: list[Pair],
    jobs: int,
    ray: str | None,
    progressed: Callable[[RunStatus], None],
    stopping: Callable[[], None],
) -> None:
    """Play these pairs, `jobs` trials at a time. Raises Halted if the study pauses."""
    with _on_ray(ray) if ray else nullcontext(_play_trial) as play:
        pool = _TrialPool(study, pairs, play, progressed)
        try:
            try:
                pool.run(jobs, stopping)
            finally:
                for process in multiprocessing.active_children() if pool.running else []:
                    process.kill()  # the user will not wait for its call
                merge_sums(study.root)
        except (ParcelrunError, OSError) as error:
            raise Halted(
                f"{pool.signals.reason or error}\n"
                f"All that was played is kept. To resume: parcelrun run {study.root}"
                + _way_past_a_refusal(study)
            ) from None


def _way_past_a_refusal(study: Study) -> str:
    """How to change a setting that a server refused, once the study can no longer be edited."""
    status = RunStatus(study)
    status.refresh()
    was_refused = any(trial.was_refused for trial in status.trials.values())
    if not was_refused or study.plan.fork or may_be_edited(study):
        return ""
    way = f"\nIf a setting must change, edit and run a copy: {command_to_copy(study)}"
    if may_reuse(study.plan):
        way += (
            "\nA model with a changed setting, other than max_output_tokens or service_tier, is "
            "bought anew from its first call. `parcelrun check NEW` says what can be reused."
        )
    return way


def warm_up(plan: Plan) -> None:
    """Start the fork server, with the game and the SDKs that this study needs."""
    providers = {condition.model.provider for condition in plan.conditions}
    modules = [MAKERS[name].partition(":")[0] for name in providers if name in MAKERS]
    if plan.environment.game in GAMES:
        modules.append(GAMES[plan.environment.game].partition(":")[0])
    if providers != {"scripted"}:
        modules += LATE_IMPORTS
    processes.warm_up([__name__, *modules])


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
    warm_up(study.plan)
    for _ in range(KILLS):
        signals.check()
        problems, sender = processes.CONTEXT.Pipe(duplex=False)
        with problems, sender:
            process = processes.start(_trial_process, study.root, slot, dict(os.environ), sender)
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
    raise Halted(
        f"A trial's process was killed {KILLS} times, at step {study.trial(slot).step}. Is memory "
        "short? Try fewer --jobs. Or does a plug-in end its process?"
    )


def _trial_process(
    root: Path, slot: Slot, environment: dict[str, str], problems: Connection
) -> None:
    """Play a trial. If it must pause, the reason is sent to `problems`."""
    for number in HANGUPS:
        signal.signal(number, lambda *_: None)  # the runner pauses this trial between two calls
    unblock_hangups()
    gc.freeze()  # or the collector would copy every page shared with the fork server
    keep_freed_buffers()
    os.environ.clear()  # the fork server's copy may be older than a key
    os.environ.update(environment)
    try:
        with trial_lock(root, slot), in_empty_folder():
            _play(Study(root), slot)
        return
    except ParcelrunError as error:
        problem = str(error)
    except OSError as error:
        problem = f"A file could not be written or read: {error.strerror or error}."
    except BaseException:  # most often a plug-in's bug, so show where
        step = Study(root).trial(slot).step
        problem = f"At step {step}, a trial's code raised an error.\n{traceback.format_exc(-3)}"
    problem = redact(problem, None)
    for variable in key_variables([slot.condition]):
        problem = redact(problem, environment.get(variable, "").strip())
    with suppress(BrokenPipeError):  # the runner was killed
        problems.send(problem[:4000])


def _play(study: Study, slot: Slot) -> None:
    plan = study.plan
    inherit(study, slot)
    past = study.trial(slot)
    if past.stop:
        return
    use_plugin_folder(study.code_folder)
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
        if signals.reason:
            time.sleep(1)
        else:
            runner.join(1)
            if not runner.is_alive():
                signals.reason = "The runner is gone."
        before = seen
        seen = Emulator.busy and (Emulator.busy, Emulator.busy.frames)
        stalled = stalled + 1 if seen and seen == before else 0
    os._exit(HUNG)


@contextmanager
def _on_ray(address: str) -> Iterator[PlayTrial]:
    """Join a cluster, and give a function that plays a trial on it. All nodes share the folder."""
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

    def play(study: Study, slot: Slot, signals: Signals) -> None:
        for _ in range(KILLS):
            signals.check()
            try:
                problem = ray.get(task.remote(study.root, slot))
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError:  # a lost worker or node
                continue
            if problem:
                raise Halted(problem)
            return
        raise Halted(f"Ray lost the worker of a trial of pair {slot.pair.number} {KILLS} times.")

    try:
        yield play
    finally:
        ray.shutdown()


def _task(root: Path, slot: Slot) -> str | None:
    """Play a trial on a node, once its own core and keys are checked. Returns why it paused."""
    try:
        study = Study(root)
        require_unchanged(study)
        require_playable(study)
        use_plugin_folder(study.code_folder)
        own = study.plan.model_copy(update={"conditions": [slot.condition]})
        check_models(own)
        check_memories(own)
        _play_trial(study, slot, Signals(root))
    except (ParcelrunError, OSError) as error:
        return f"On a Ray worker: {error}"
    return None
