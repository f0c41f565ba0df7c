"""What the benchmarks share: a server that does no work, studies, timed commands and tables."""

import json
import socketserver
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "parcelrun"]
READER = {"provider": "scripted", "name": "reader"}
# 32 frames an action, and a mission that never ends, with as many milestones to watch as `parcel`.
ENDLESS = {
    "settle": "fixed",
    "hold_frames": 8,
    "release_frames": 24,
    "milestones": [{"id": f"m{n}", "when": {"flag": 0x8F0 + n}} for n in range(8)],
}
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
USAGE = b',"usage":{"prompt_tokens":%d,"completion_tokens":100,"total_tokens":%d}}'
BYTES_A_TOKEN = 4


@cache
def _scratch() -> TemporaryDirectory:
    return TemporaryDirectory()


def new_folder() -> Path:
    """An empty folder, which lasts until the program ends.

    For minutes after many files are deleted, ext4 with no journal can take 50 times as long to
    make one. So one part's tidying would be counted in the next part's time.
    """
    return Path(mkdtemp(dir=_scratch().name))


@dataclass(frozen=True)
class Figure:
    """A measurement, and the limit that is its target."""

    name: str
    value: float
    limit: float
    form: str = "{:.2f}"  # of both numbers
    is_floor: bool = False  # the target is to reach the limit, and not to stay within it

    def cells(self) -> list[str]:
        """Its row in the table of targets."""
        bound = "at least" if self.is_floor else "at most"
        is_missed = self.value < self.limit if self.is_floor else self.value > self.limit
        measured = self.form.format(self.value) + (" (missed)" if is_missed else "")
        return [self.name, measured, f"{bound} {self.form.format(self.limit)}"]


def heading(*names: str) -> None:
    """Print the head of a Markdown table."""
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: str | float) -> None:
    """Print a row of a Markdown table, with numbers to two places."""
    texts = [cell if isinstance(cell, str) else f"{cell:,.2f}" for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


class Server(socketserver.ThreadingTCPServer):
    """Answers its calls from a list, in turn, and notes when each arrived."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, replies: list[dict], delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.responses = [_without_usage(reply) for reply in replies]
        self.delay = delay
        self.arrivals: list[float] = []
        self.bodies: deque[bytes] = deque(maxlen=2)  # of the last calls
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def model(self) -> dict:
        """A manifest's settings for the model that it serves."""
        price = {"input": 0.01, "output": 0.04}  # so low that the default cap never binds
        return {"provider": "openai-compatible", "name": "m", "base_url": self.url, "price": price}


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        server = self.server
        size = 0
        for line in self.rfile:
            if line.lower().startswith(b"content-length:"):
                size = int(line.partition(b":")[2])
            elif line == b"\r\n":
                server.bodies.append(self.rfile.read(size))
                response = server.responses[len(server.arrivals) % len(server.responses)]
                server.arrivals.append(time.time())
                if server.delay:
                    time.sleep(server.delay)
                tokens = size // BYTES_A_TOKEN  # a fixed count would look like a cut prompt
                response += USAGE % (tokens, tokens + 100)
                self.wfile.write(HEAD % len(response) + response)


def _without_usage(reply: dict) -> bytes:
    """A response's body, left open for its token counts."""
    message = {"role": "assistant", "content": json.dumps(reply)}
    body = {"id": "1", "object": "chat.completion", "created": 1, "model": "m"}
    body["choices"] = [{"index": 0, "message": message, "finish_reason": "stop"}]
    return json.dumps(body).encode().removesuffix(b"}")


def write_study(
    root: Path, model: dict, memories: list[str], pairs: int, actions: int, **more: object
) -> Path:
    """Write a study of one model under these memories. `more` replaces parts of its manifest."""
    design = "memory" if len(set(memories)) > 1 else "same"
    manifest = {
        "design": design if len(memories) > 1 else "single",
        "conditions": [
            {"id": f"{memory}{number}", "memory": memory, "model": model}
            for number, memory in enumerate(memories)
        ],
        "budget": {"max_actions": actions},
        "trials": {"pairs": pairs},
    }
    root.mkdir(parents=True)
    (root / "manifest.yaml").write_text(json.dumps(manifest | more))
    return root


class Took(NamedTuple):
    """What a command took from its start to its exit."""

    seconds: float
    megabytes: float  # the peak of all its processes together; 0 unless it was asked for


def timed(*arguments: object, memory: Callable[[int], float] | None = None) -> Took:
    """Run a command. `memory` is the measure to sample: `resident` or `proportional`."""
    began = time.perf_counter()
    peak = 0.0
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while memory and process.poll() is None:
            peak = max(peak, sum(map(memory, _family(process.pid))))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05 if memory is resident else 1)  # the other is slow to read
    if process.returncode:
        raise RuntimeError(f"parcelrun {' '.join(map(str, arguments))} failed")
    return Took(time.perf_counter() - began, peak)


@contextmanager
def served(*arguments: object) -> Iterator[str]:
    """Run a command that serves a page, and give the address that it prints."""
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.terminate()


def resident(pid: int) -> float:
    """The most megabytes that a process has held so far, with its shared libraries in full."""
    return _megabytes(f"/proc/{pid}/status", "VmHWM:")


def proportional(pid: int) -> float:
    """The megabytes that a process holds now, with its share of the pages that others hold too."""
    return _megabytes(f"/proc/{pid}/smaps_rollup", "Pss:")


def _megabytes(path: str, field: str) -> float:
    with suppress(OSError):  # the process has ended
        for line in Path(path).read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1]) * 1024 / 1e6
    return 0


def _family(pid: int) -> Iterator[int]:
    """A process and all its descendants."""
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _family(int(child))
