"""Worker processes, forked from a server that has the heavy imports loaded, and their signals."""

import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from parcelrun.errors import ParcelrunError

Result = TypeVar("Result")
FORKS = "forkserver" in multiprocessing.get_all_start_methods()
CONTEXT: Any = multiprocessing.get_context("forkserver" if FORKS else "spawn")
# How a closed terminal, a scheduler or `kill` asks a program to stop.
HANGUPS = [signal.Signals[name] for name in ("SIGHUP", "SIGTERM") if hasattr(signal, name)]
CTRL_C = "Ctrl-C"
BATCHES_A_WORKER = 16
_starting = threading.Lock()


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def warm_up(modules: list[str]) -> None:
    """Start the fork server now, so that its imports overlap the caller's work."""
    if FORKS:
        from multiprocessing import forkserver, resource_tracker

        CONTEXT.set_forkserver_preload(modules)
        # Workers inherit the mask: a signal to the group reaches only this process, which then
        # stops them cleanly.
        stops = [signal.SIGINT, *HANGUPS]
        before = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # starting the tracker unblocks some
        try:
            forkserver.ensure_running()
        except OSError as error:  # its socket lies in TMPDIR, and a socket's path must be short
            raise ParcelrunError(
                f"Workers cannot start: {error}. If TMPDIR is a long path, set a shorter one."
            ) from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def on_hangup(react: Callable[[str], object], ctrl_c: bool = False) -> Iterator[None]:
    """Call `react` with the name of the first SIGHUP or SIGTERM, in place of dying.

    Later ones do nothing, since a closing terminal sends several. With `ctrl_c`, it is called for
    each Ctrl-C too. A signal that is ignored, as under `nohup`, stays ignored. Only the main
    thread can listen.
    """
    heard = False

    def hear(number: int, _frame: object) -> None:
        nonlocal heard
        if number == signal.SIGINT:
            react(CTRL_C)
        elif not heard:
            heard = True
            react(signal.Signals(number).name)

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in [*HANGUPS, signal.SIGINT] if ctrl_c else HANGUPS:
            if signal.getsignal(number) != signal.SIG_IGN:
                before[number] = signal.signal(number, hear)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def unblock_hangups() -> None:
    """Let a worker, and any program that it starts, get SIGHUP and SIGTERM again."""
    if FORKS:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, HANGUPS)


def start(target: Callable[..., None], *arguments: object) -> BaseProcess:
    """Run a module's function in a new process."""
    process: BaseProcess = CONTEXT.Process(target=target, args=arguments)
    with _main_hidden():
        process.start()
    return process


def parallel_map(work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Apply a module's function, or a partial of one, to each item in worker processes."""
    warm_up([getattr(work, "func", work).__module__])
    workers = max(1, min(len(items), cores()))
    # `work` is pickled anew for each batch, and it may hold the plan of a large study.
    batch = max(1, len(items) // (workers * BATCHES_A_WORKER))
    with ProcessPoolExecutor(workers, CONTEXT, unblock_hangups) as pool:
        with _main_hidden():
            results = pool.map(work, items, chunksize=batch)
        try:
            return list(results)
        except BrokenProcessPool as error:
            raise ParcelrunError("A worker process crashed or ran out of memory.") from error
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _main_hidden() -> Iterator[None]:
    """Hide the user's script from new workers, which would run it, and its paid studies, again."""
    with _starting:
        main = sys.modules["__main__"]
        sys.modules["__main__"] = types.ModuleType("__main__")
        try:
            yield
        finally:
            sys.modules["__main__"] = main
