"""Runs a command, and leaves none of its processes behind. It is a program of its own.

It ends them all when the command exits or when its own input closes. The system closes that input
however the trial's process ends, so even a killed trial leaves nothing running.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 2  # in which a container's client can pass a request to stop on to the container


def keep(command: list[str]) -> str | None:
    """Run the command until it must end. Returns how it failed, if it did."""
    if sys.platform == "linux":  # orphans become our children, even from a session of their own
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        agent = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        return f"Cannot start {command[0]}: {error.strerror}."
    is_over = threading.Event()

    def await_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        is_over.set()

    def await_exit() -> None:
        agent.wait()
        is_over.set()

    for wait in (await_end_of_input, await_exit):
        threading.Thread(target=wait, daemon=True).start()
    is_over.wait()
    status = agent.returncode
    _signal_descendants(signal.SIGTERM)
    with suppress(OSError):
        os.killpg(agent.pid, signal.SIGKILL)
    while _signal_descendants(signal.SIGKILL):
        pass
    return f"(exit status {status})" if status else None


def _signal_descendants(number: signal.Signals) -> bool:
    """Send them a signal, and give them time to end. Returns whether there were any."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    psutil.wait_procs(descendants, GRACE_SECONDS)
    return bool(descendants)


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1:]))
