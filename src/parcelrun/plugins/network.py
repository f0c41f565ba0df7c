"""Keeps a plug-in's own client from reaching a server, where a call would be on no record.

It stops Python's sockets and other programs. It guards against mistakes and is no sandbox: a
library that opens sockets in native code gets past it.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from parcelrun.errors import CheckFailed

SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
PROGRAMS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn")


class ReachedOut(CheckFailed):
    """A plug-in tried to reach a server, or to start a program, and was stopped."""

    def __init__(self, attempt: str) -> None:
        super().__init__(f"A plug-in tried to {attempt}, and was stopped.")
        self.attempt = attempt


class ProgramRefused(ReachedOut, PermissionError):
    """Libraries start programs to learn about the machine, and cope with such an error."""


@dataclass(eq=False)
class _Guard:
    """The connections that were stopped in one `offline` block."""

    attempts: list[str] = field(default_factory=list)


class _Cut(BaseException):
    """Ends a client's call. It is no Exception, so that the client does not wait and retry."""


_open_guards: list[_Guard] = []
# Each guarded thread. One that a plug-in starts stays here, since a pool outlives its block.
_guard_of: WeakKeyDictionary[threading.Thread, _Guard] = WeakKeyDictionary()
_reachable: list[str] = []  # the metering endpoints that are open, as host:port


@contextmanager
def reachable(host: str, port: int) -> Iterator[None]:
    """Let guarded threads connect to this one server."""
    _reachable.append(f"{host}:{port}")
    try:
        yield
    finally:
        _reachable.remove(f"{host}:{port}")


@contextmanager
def online() -> Iterator[None]:
    """Lift this thread's guard, for code of ours that a plug-in has called."""
    thread = threading.current_thread()
    guard = _guard_of.pop(thread, None)
    try:
        yield
    finally:
        if guard:
            _guard_of[thread] = guard


@contextmanager
def offline() -> Iterator[None]:
    """Cut off this thread and those that it starts. Raises ReachedOut if they tried to connect."""
    _install()
    thread = threading.current_thread()
    outer = _guard_of.get(thread)
    guard = _Guard()
    _guard_of[thread] = guard
    _open_guards.append(guard)
    try:
        yield
    except (Exception, _Cut, BaseExceptionGroup):
        if not guard.attempts:
            raise
    finally:
        _open_guards.remove(guard)
        del _guard_of[thread]
        if outer:
            _guard_of[thread] = outer
    if guard.attempts:
        raise ReachedOut(guard.attempts[0])


@cache
def _install() -> None:
    """Watch sockets and programs, and pass a thread's guard on to the threads that it starts."""
    sys.addaudithook(_audit)
    start = threading.Thread.start

    def start_guarded(self: threading.Thread) -> None:
        if guard := _guard_of.get(threading.current_thread()):
            _guard_of[self] = guard
        start(self)

    threading.Thread.start = start_guarded  # type: ignore[method-assign]


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this before each socket operation and new program, among much else."""
    if not _open_guards or not event.startswith(("socket.", *PROGRAMS)):
        return
    guard = _guard_of.get(threading.current_thread())
    if guard is None:
        return
    if guard not in _open_guards:
        guard = _open_guards[-1]
    if event in PROGRAMS:
        raise ProgramRefused("start another program")
    server = _server(event, arguments)
    if server and server not in _reachable:
        guard.attempts.append(f"connect to {server}")
        raise _Cut


def _server(event: str, arguments: tuple[Any, ...]) -> str | None:
    """The address that a socket operation would reach, if any."""
    if event == "socket.getaddrinfo":
        address = arguments[:2]
    elif event in SENDS:
        address = arguments[1]
    else:
        return None
    if not isinstance(address, tuple):
        return "a local socket"
    host, port, *_ = address
    name = host.decode() if isinstance(host, bytes) else host
    return f"{name}:{port}" if name else None
