"""What the benchmarks share: a server that does no work, studies, and timed commands."""

import json
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

COMMAND = [sys.executable, "-m", "parcelrun"]
READER = {"provider": "scripted", "name": "reader"}
# 32 frames an action, and a mission that never ends, with as many milestones to watch as `parcel`.
ENDLESS = {
    "settle": "fixed",
    "hold_frames": 8,
    "release_frames": 24,
    "milestones": [{"id": f"m{n}", "when": {"flag": 0x8F0 + n}} for n in range(8)],
}


class Server(socketserver.ThreadingTCPServer):
    """Answers its calls from a list, in turn, and notes when each arrived."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, replies: list[dict], delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.responses, self.delay = [_response(reply) for reply in replies], delay
        self.arrivals: list[float] = []
        self.last_body = b""
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def model(self) -> dict:
        price = {"input": 1, "output": 4}
        return {"provider": "openai-compatible", "name": "m", "base_url": self.url, "price": price}


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        server, size = self.server, 0
        for line in self.rfile:
            if line.lower().startswith(b"content-length:"):
                size = int(line[15:])
            elif line == b"\r\n":
                server.last_body = self.rfile.read(size)
                response = server.responses[len(server.arrivals) % len(server.responses)]
                server.arrivals.append(time.time())
                if server.delay:
                    time.sleep(server.delay)
                self.wfile.write(response)


def _response(reply: dict) -> bytes:
    message = {"role": "assistant", "content": json.dumps(reply)}
    body = {"id": "1", "object": "chat.completion", "created": 1, "model": "m"}
    body["choices"] = [{"index": 0, "message": message, "finish_reason": "stop"}]
    body["usage"] = {"prompt_tokens": 1500, "completion_tokens": 100, "total_tokens": 1600}
    data = json.dumps(body).encode()
    head = (
        f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
    )
    return head.encode() + data


def write_study(
    root: Path, model: dict, memories: list[str], pairs: int, actions: int, **more: object
) -> Path:
    design = "single" if len(memories) == 1 else "memory" if len(set(memories)) > 1 else "same"
    conditions = [{"id": f"{m}{n}", "memory": m, "model": model} for n, m in enumerate(memories)]
    manifest = {"design": design, "conditions": conditions, "budget": {"max_actions": actions}}
    root.mkdir(parents=True)
    (root / "manifest.yaml").write_text(json.dumps(manifest | {"trials": {"pairs": pairs}} | more))
    return root


def timed(*arguments: object, memory: bool = False) -> tuple[float, float]:
    """Seconds, and with `memory` the peak proportional set size of all its processes in MB."""
    began, peak = time.perf_counter(), 0.0
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while memory and process.poll() is None:
            peak = max(peak, _set_size(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
    if process.returncode:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - began, peak


def _set_size(pid: int) -> float:
    with suppress(OSError, StopIteration):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        own = int(next(line for line in lines if line.startswith("Pss:")).split()[1]) / 1000
        children = [
            c for f in Path(f"/proc/{pid}/task").glob("*/children") for c in f.read_text().split()
        ]
        return own + sum(_set_size(int(child)) for child in children)
    return 0
