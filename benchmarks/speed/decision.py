"""The time of one decision against the peer's and the floor, taken at the server."""

import http.client
import json
import os
import subprocess
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from benchmarks.speed.harness import Figure, Server, heading, row, timed, write_study
from benchmarks.speed.replies import MISSION, SEED, replies_for, world
from parcelrun import processes
from parcelrun.emulator import Emulator
from parcelrun.evidence.study import Study, rom_file
from parcelrun.evidence.trace import TRACE
from parcelrun.games.starts import feed

MEASURED = 150  # the last decisions of the mission; those before fill the window and the store
PEER = [Path(".venv-peer/bin/python").absolute(), Path(__file__).with_name("peer.py")]


@dataclass(frozen=True)
class Load:
    """A memory under some load, and its targets."""

    name: str
    memory: str
    rounds: int = 1
    of_the_peer: float = 0.5
    above_the_floor: float | None = None
    stored: int = 0  # decisions that press nothing and fill the store, before the mission
    calls: int = 1  # for each decision of the mission; a second follows a lookup


LOADS = [
    Load("`window`", "window", rounds=3, of_the_peer=0.4, above_the_floor=0.25),
    Load("`facts`", "facts", rounds=3, of_the_peer=0.4, above_the_floor=0.25),
    Load("`retrieval` at 5,000 entries", "retrieval", stored=5000),
    Load("`retrieval` at 5,000 entries, and a lookup", "retrieval", stored=5000, calls=2),
    Load("`context` at 100 screenshots", "context", stored=100),
]


@dataclass(frozen=True)
class Round:
    """One world, played by all three. Times are milliseconds a decision."""

    request_kb: float
    floor: float
    own: float
    peer: float
    of_the_peer: float
    above_the_floor: float


def against_the_peer(scratch: Path) -> list[Figure]:
    """Play each load in a few worlds, and give the medians."""
    times = ("Floor, ms", "Parcelrun, ms", "Peer, ms")
    heading("Memory", "Request, KB", *times, "Of the peer's time", "Of its time above the floor")
    figures = []
    # Inspect AI sends no telemetry unless one of its variables asks for it.
    variables = {name: text for name, text in os.environ.items() if "INSPECT_" not in name}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(PEER, env=variables, text=True, **pipes) as peer:
        _wait_for(peer)
        for load in LOADS:
            seeds = range(SEED, SEED + load.rounds)
            rounds = [astuple(_round(scratch, peer, load, seed)) for seed in seeds]
            middle = Round(*map(median, zip(*rounds, strict=True)))
            row(load.name, *astuple(middle))
            name = f"A decision with {load.name}, against the peer's"
            figures.append(Figure(name, middle.of_the_peer, load.of_the_peer))
            if load.above_the_floor:
                name = f"Its time above the floor with {load.name}, against the peer's"
                figures.append(Figure(name, middle.above_the_floor, load.above_the_floor))
    return figures


def _round(scratch: Path, peer: subprocess.Popen, load: Load, seed: int) -> Round:
    presses = replies_for(load.memory, seed, MISSION)
    waits = [reply | {"action": "WAIT"} for reply in replies_for(load.memory, seed, load.stored)]
    mission = _with_lookups(presses) if load.calls == 2 else presses
    root = scratch / f"{load.memory}-{load.calls}-{seed}"
    with Server(waits + mission) as server:
        settings = world(seed) | {"agent": {"context_decisions": 100}}
        write_study(root, server.model, [load.memory], 1, load.stored + MISSION, **settings)
        timed("run", root, "--skip-dry-run")
    assert len(server.arrivals) == len(waits + mission)
    study = Study(root)
    slot = study.slots()[0]
    # The stop is written once every frame is synced, so that time is counted too.
    stopped = (study.folder(slot) / TRACE).stat().st_mtime
    own = (stopped - server.arrivals[-MEASURED * load.calls]) / MEASURED * 1000
    bodies = list(server.bodies)[-load.calls :]
    with Server(mission) as server:
        job = {
            "rom": str(root / rom_file(slot.pair.rom_sha256)),
            "boot": slot.pair.inputs,
            "url": server.url,
            "decisions": MISSION,
            "requests": [json.loads(body) for body in bodies],
            "logs": str(scratch / "logs"),
        }
        print(json.dumps(job), file=peer.stdin, flush=True)
        _wait_for(peer)
        theirs = _pace(server, load)
        processes.start(_floor, job, bodies, [reply["action"] for reply in presses]).join()
        floor = _pace(server, load)
    size = len(bodies[-1]) / 1000
    return Round(size, floor, own, theirs, own / theirs, (own - floor) / (theirs - floor))


def _with_lookups(presses: list[dict]) -> list[dict]:
    """Before each press, a lookup of the place and its landmarks, which many entries match."""
    replies = []
    for press in presses:
        seen = press["observation"]
        replies.append(press | {"lookup": " ".join([seen["place"], *seen["landmarks"]]) or "town"})
        replies.append(press)
    return replies


def _wait_for(peer: subprocess.Popen) -> None:
    if "ready\n" not in peer.stdout:
        raise RuntimeError("the peer failed")


def _floor(job: dict, bodies: list[bytes], buttons: list[str]) -> None:
    """The least that any harness does: post the bodies, and run the core."""
    connection = http.client.HTTPConnection(urlsplit(job["url"]).netloc)
    with Emulator(Path(job["rom"]).read_bytes()) as emulator:
        feed(emulator, job["boot"])
        for button in buttons:
            for body in bodies:
                connection.request("POST", "/v1/chat/completions", body)
                connection.getresponse().read()
            feed(emulator, [(button, 8), ("WAIT", 24)])


def _pace(server: Server, load: Load) -> float:
    """The mean milliseconds of the measured decisions. The server then starts its replies anew."""
    assert len(server.arrivals) == MISSION * load.calls
    starts = server.arrivals[:: load.calls][-MEASURED:]
    server.arrivals.clear()
    return (starts[-1] - starts[0]) / (len(starts) - 1) * 1000
