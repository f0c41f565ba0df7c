"""A real two-worker Ray cluster, on loopback."""

import importlib.util
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support.studies import COMMAND, cli, run, trials, write_study

import parcelrun

HAS_RAY = sys.platform == "linux" and importlib.util.find_spec("ray")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_RAY, reason="needs Ray on Linux")]
TIMES = ("_seconds", "_per_hour", "resumes")


@pytest.fixture
def cluster():
    """Yields the address, the environment for a client, and the head's process."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, socket.socket() as free:
        # Without this file, Ray's head asks cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        environment = os.environ | {
            "HOME": home,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RES_OPTIONS": "attempts:0",  # names come from the hosts file, never from DNS
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, with no route look-up
        }
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        command = [str(Path(sys.executable).with_name("ray")), "start", "--head", "--block"]
        command += ["--node-ip-address=127.0.0.1", f"--port={port}", f"--temp-dir={home}/r"]
        command += ["--num-cpus=2", "--include-dashboard=false", "--object-store-memory=100000000"]
        head = subprocess.Popen(
            command,
            env=environment | {"PYTHONUNBUFFERED": "1"},
            start_new_session=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        try:
            said = ""
            while "runtime started" not in said:
                line = head.stdout.readline()
                assert line, said
                said += line
            yield f"127.0.0.1:{port}", environment, head
        finally:
            for pid in [*descendants(head.pid), head.pid]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            head.wait()


def descendants(pid):
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, listing.read_text().split())
    return [found for child in children for found in (child, *descendants(child))]


def title(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text()
    return ""


def timeless(root):
    table = parcelrun.report_study(root).trials
    return [{name: row[name] for name in row if not name.endswith(TIMES)} for row in table]


def test_ray_gives_the_local_result_with_a_worker_killed_in_mid_trial(tmp_path, cluster):
    address, environment, head = cluster
    local, remote = (write_study(tmp_path / name, pairs=3, actions=120) for name in "ab")
    run(local)
    command = [*COMMAND, "run", str(remote), "--skip-dry-run", "--ray", address]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as driver:
        while not any(path.stat().st_size > 20_000 for path in remote.glob("trials/*/trace.jsonl")):
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.005)
        workers = [pid for pid in descendants(head.pid) if title(pid).startswith("ray::_task")]
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
        assert driver.wait(240) == 0, driver.stderr.read()
    assert workers and any(row["resumes"] for row in parcelrun.report_study(remote).trials)
    assert timeless(remote) == timeless(local)
    parcelrun.verify_study(remote)


def test_ray_workers_share_the_studys_cap(tmp_path, cluster):
    address, environment, _ = cluster
    options = ["--skip-dry-run", "--ray", address, "--max-cost", "0.3"]
    model = {"provider": "scripted", "name": "reader", "max_output_tokens": 1000}
    write_study(tmp_path, model, ["window"], pairs=2, actions=150)
    done = cli("run", tmp_path, *options, env=environment)
    assert "paused at its cap of $0.3" in done.stderr
    spent = [trial.spend().total for trial in trials(tmp_path).values()]
    assert len(spent) == 2
    assert 0.25 < sum(spent) <= 0.3


def test_a_dead_address_is_refused_at_once(tmp_path):
    with socket.socket() as closed, pytest.raises(parcelrun.CheckFailed, match="No Ray cluster"):
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        parcelrun.run_study(write_study(tmp_path), ray=address, dry_run=False)
