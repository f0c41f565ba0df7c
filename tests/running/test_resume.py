"""Kills, crashes and full disks. PARCELRUN_TEST_KILLS=100 is the long version."""

import multiprocessing
import os
import pty
import resource
import signal
import subprocess
import threading
import time
from contextlib import suppress
from random import Random

import pytest
from support.server import Answer, Server
from support.studies import COMMAND, cli, rows, run, trials, write_study

import parcelrun
from parcelrun.evidence.events import Decision
from parcelrun.study.runner import Observer

KILLS = int(os.environ.get("PARCELRUN_TEST_KILLS", "4"))
ON_A_TERMINAL = os.environ | {"TERM": "xterm", "FORCE_COLOR": "1"}  # it goes on drawing


def start(root, jobs=2, **options):
    command = [*COMMAND, "run", str(root), "--skip-dry-run", "--jobs", str(jobs)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, start_new_session=True, **(pipes | options))


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def recorded(root):
    return sum(path.stat().st_size for path in root.glob("trials/*/trace.jsonl"))


def play_of(root):
    def essence(decision: Decision):
        return decision.model_dump(exclude={"time", "elapsed"})

    return {id: [*map(essence, t.decisions), t.stop.reason] for id, t in trials(root).items()}


def kill_repeatedly(root, kills, most_bytes):
    """Mostly in mid-play, sometimes while starting; the runner alone, or all its processes."""
    random = Random(0)
    for _ in range(kills):
        process, target = start(root), recorded(root) + random.randrange(1, most_bytes)
        if random.random() < 0.8:
            wait_for(lambda target=target: recorded(root) >= target, process)
        time.sleep(random.choice([0, 0.003, 0.01]) if recorded(root) >= target else random.random())
        assert process.poll() is None, process.stderr.read()
        random.choice([os.killpg, os.killpg, os.kill])(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.mark.slow
def test_a_study_killed_at_random_plays_as_an_uninterrupted_one(tmp_path):
    size = {"pairs": 2 + KILLS // 20, "actions": 40 + 2 * KILLS, "memories": ("summary", "facts")}
    calm, rough = (write_study(tmp_path / name, **size) for name in ("calm", "rough"))
    run(calm)
    kill_repeatedly(rough, KILLS, recorded(calm) // KILLS // 2)
    run(rough)
    assert play_of(rough) == play_of(calm)
    assert sum(row["resumes"] for row in rows(rough)) > 0
    assert [row["total_cost"] for row in rows(rough)] == [row["total_cost"] for row in rows(calm)]
    parcelrun.verify_study(rough)


@pytest.mark.slow
def test_after_kills_each_call_that_the_server_saw_is_on_record(tmp_path):
    with Server(lambda *_: Answer(delay=0.02)) as server:
        write_study(tmp_path, server.model(), pairs=2, actions=10 + KILLS * 2)
        kill_repeatedly(tmp_path, KILLS // 2, 20_000)
        run(tmp_path)
    calls = [call.finished for trial in trials(tmp_path).values() for call in trial.calls]
    answered = [call for call in calls if call.outcome == "answered"]
    assert len(answered) <= len(server.ledger) <= len(calls)
    assert len(answered) == sum(row["decisions"] for row in rows(tmp_path))
    assert all(call.cost.total is None for call in calls if call.outcome == "interrupted")
    parcelrun.verify_study(tmp_path)


def test_a_torn_decision_is_played_again_from_the_reply_that_was_paid_for(tmp_path):
    with Server(lambda n, _: Answer(status=401) if n == 3 else Answer()) as server:
        with pytest.raises(parcelrun.Halted):
            run(write_study(tmp_path, server.model(), ["facts"], actions=5))
        trace = tmp_path / "trials/p01-facts/trace.jsonl"
        *kept, decision, _, _ = trace.read_bytes().splitlines(keepends=True)
        trace.write_bytes(b"".join(kept) + decision[:100])
        for frame in trace.parent.glob("frames/*"):
            frame.write_bytes(b"")  # as after a power cut
        run(tmp_path)
    (trial,) = trials(tmp_path).values()
    assert (len(trial.decisions), len(trial.calls), len(server.ledger)) == (5, 5, 6)
    assert trial.resumes[0].torn_bytes == 100
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_a_disk_that_fills_halts_the_study_and_loses_nothing(tmp_path):
    calm, rough = (write_study(tmp_path / name, memories=["facts"], actions=60) for name in "ab")
    run(calm)
    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        patch.setattr("parcelrun.study.runner._play", interrupt)
        run(rough)  # only freezes
    limit = 2 * 2**20  # over the core's file, which each process copies
    trace = rough / "trials/p01-facts/trace.jsonl"
    process = start(
        rough, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    wait_for(trace.exists, process)
    for pid in group(process.pid):
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert "could not be written" in process.communicate()[1]
    assert process.returncode == 1
    run(rough)
    assert play_of(rough) == play_of(calm)
    parcelrun.verify_study(rough)


def interrupt(*_):
    raise KeyboardInterrupt


def group(leader):
    listed = subprocess.run(["pgrep", "-g", str(leader)], capture_output=True, text=True)
    return map(int, listed.stdout.split())


@pytest.mark.slow
def test_ctrl_c_records_the_call_in_flight_and_a_second_runner_is_refused(tmp_path):
    with Server(lambda *_: Answer(delay=0.3)) as server:
        process = start(write_study(tmp_path, server.model(), actions=200), jobs=1)
        wait_for(lambda: server.ledger, process)
        second = cli("run", tmp_path)
        os.killpg(process.pid, signal.SIGINT)
        message = process.communicate()[1]
    assert (second.returncode, "already running" in second.stderr) == (1, True)
    assert (process.returncode, "Traceback" in message, "To resume" in message) == (1, False, True)
    (row,) = rows(tmp_path)
    assert (row["stop_reason"], row["decisions"]) == (None, len(server.ledger))
    assert row["total_cost"] > 0
    assert "No results yet" in parcelrun.report_study(tmp_path).result
    parcelrun.abort_trial(tmp_path, "p01-window", "=1+1 wrong server")
    assert "MANUAL_ABORT: =1+1" in parcelrun.report_study(tmp_path).summary.exclusions["p01-window"]
    parcelrun.verify_study(tmp_path)


def hang_up(process, terminal):
    os.close(terminal)
    for _ in range(2):  # from the kernel, and from the shell
        os.killpg(process.pid, signal.SIGHUP)


STOPS = {
    "ssh closes": hang_up,
    "only the terminal dies": lambda process, terminal: os.close(terminal),
    "SIGTERM to the group": lambda process, terminal: os.killpg(process.pid, signal.SIGTERM),
    "SIGKILL to the runner": lambda process, terminal: process.kill(),
}


@pytest.mark.slow
@pytest.mark.parametrize("how", STOPS)
def test_other_stops_record_the_call_in_flight_with_no_traceback(tmp_path, how):
    terminal, screen = pty.openpty()
    with Server(lambda *_: Answer(delay=0.5)) as server:
        write_study(tmp_path, server.model(), ["window"], actions=200)
        process = start(tmp_path, stdout=screen, stdin=subprocess.DEVNULL, env=ON_A_TERMINAL)
        os.close(screen)
        wait_for(lambda: server.ledger, process)
        STOPS[how](process, terminal)
        message = process.communicate(timeout=60)[1]  # ends once every process has let go of it
    if how.startswith("SIG"):
        os.close(terminal)
    assert "Traceback" not in message
    assert "Warning" not in message
    assert ("To resume" in message) == ("SIGKILL" not in how)
    (row,) = rows(tmp_path)
    assert (row["stop_reason"], row["decisions"]) == (None, len(server.ledger))
    assert row["total_cost"] > 0


BREAKS_THE_CORE = """
import ctypes, gc, pathlib
from parcelrun.emulator import Emulator
from parcelrun.players.player import RandomPlayer
from parcelrun.study import workers

class Breaks(RandomPlayer):
    def __init__(self, settings):
        super().__init__(settings)
        workers.HANG_SECONDS = 2

    def ask(self, request, seed):
        done = pathlib.Path(__file__).with_suffix(".done")
        if not done.exists():
            done.touch()
            (emulator,) = [o for o in gc.get_objects() if type(o) is Emulator]
            libc = ctypes.CDLL(None)
            emulator._core.retro_run = {{"hung": libc.pause, "crashed": libc.abort}}["{}"]
        return super().ask(request, seed)
"""


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["hung", "crashed"])
def test_a_broken_core_is_an_emulator_failure(tmp_path, fault):
    write_study(tmp_path, {"provider": f"{fault}:Breaks", "name": "random"}, actions=2)
    (tmp_path / f"{fault}.py").write_text(BREAKS_THE_CORE.format(fault))
    run(tmp_path)
    failed = trials(tmp_path)["p01-window"]
    assert (failed.stop.reason, fault in failed.stop.detail) == ("EMULATOR_FAILURE", True)
    assert [row["trial"] for row in rows(tmp_path) if row["included"]] == [
        "p01-facts",
        "p01r1-window",
    ]
    parcelrun.verify_study(tmp_path)


def test_two_quick_presses_of_ctrl_c_leave_nothing_playing(tmp_path):
    class Impatient(Observer):
        def progressed(self, status):
            if server.ledger:
                signal.raise_signal(signal.SIGINT)
                signal.raise_signal(signal.SIGINT)

    with Server(lambda *_: Answer(delay=0.1)) as server:
        write_study(tmp_path, server.model(), ["window"], actions=500)
        with pytest.raises(parcelrun.Halted, match="Ctrl-C"):
            parcelrun.run_study(tmp_path, dry_run=False, observer=Impatient())
        for thread in threading.enumerate():
            if thread.name.endswith("(run)"):
                thread.join(10)
        assert not multiprocessing.active_children()
