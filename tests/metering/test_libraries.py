"""Real mem0 and real LangMem, on a loopback server. PARCELRUN_TEST_KILLS=20 is the long version."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from importlib.metadata import version
from random import Random

import pytest
from support.helped import Helped
from support.server import Answer
from support.studies import READER, rows, run, trials, write_study

import parcelrun
from parcelrun.errors import BadInput, Halted

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("PARCELRUN_TEST_KILLS", "1"))
ERRANDS = {"scenario": "errands", "errands": {"count": 2 + KILLS // 5, "corrections": 1}}
PACKAGES = {"mem0": "mem0ai", "langmem": "langmem"}
# Every Python process of a run notes each address that it looks up or connects to.
WATCH = """
import os, sys

def note(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments[:2]
        if isinstance(address, tuple):
            with open(os.environ["CONNECTIONS"], "a") as file:
                print(address[0], file=file)

sys.addaudithook(note)
"""
RUN = "import parcelrun, sys; parcelrun.run_study(sys.argv[1], dry_run=False)"


def library_study(root, server, library):
    blocks = {"environment": ERRANDS, "helpers": server.helpers()}
    return write_study(root, READER, [library], actions=400, **blocks)


def start(root, **variables):
    command = [sys.executable, "-c", RUN, str(root)]
    return subprocess.Popen(command, env=os.environ | variables, start_new_session=True)


def play_of(root):
    (trial,) = trials(root).values()
    play = []
    for decision in trial.decisions:
        found = [lookup.found for lookup in trial.lookups_at(decision.step)]
        play.append((found, decision.changes, decision.actions))
    return play


@pytest.fixture(scope="module", params=PACKAGES)
def calm(request, tmp_path_factory):
    """An unbroken study, its library, its server, and the hosts that it reached."""
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "sitecustomize.py").write_text(WATCH)
    variables = {"PYTHONPATH": str(folder), "CONNECTIONS": str(folder / "connections")}
    with Helped() as server:
        root = library_study(folder / "study", server, request.param)
        assert start(root, OPENROUTER_API_KEY="not-a-real-key", **variables).wait() == 0
        yield root, request.param, server, set((folder / "connections").read_text().split())


def test_the_record_is_the_servers_ledger(calm, tmp_path):
    root, library, server, hosts = calm
    (row,) = rows(root)
    (trial,) = trials(root).values()
    assert (row["stop_reason"], hosts) == ("SUCCESS", {"127.0.0.1"})
    assert len(trial.calls_to("chat")) == len(server.asked("extractor")) > 0
    assert len(trial.calls_to("embeddings")) == len(server.asked("embedder")) > 0
    operations = {change.operation for each in trial.decisions for change in each.changes}
    assert ("revise" in operations) == (library == "langmem")  # by an id that a replay must map
    assert row["helper_calls"] == len(server.ledger)
    assert row["helper_cost"] == pytest.approx(server.helper_bill, abs=1e-9)
    controls = sum(call.cost for call in trial.helper_calls if call.is_control)  # count as retries
    for_memory = server.helper_bill - controls + row["lookup_cost"]
    assert row["memory_cost"] == pytest.approx(for_memory, abs=1e-9)
    assert f"{PACKAGES[library]} {version(PACKAGES[library])}" in (
        (root / "frozen/checks.json").read_text()
    )
    bundle = parcelrun.export_study(root, output=tmp_path / "bundle.zip")
    with zipfile.ZipFile(bundle) as archive:
        assert not any(b'"embedding"' in archive.read(name) for name in archive.namelist())
    imported = set(sys.modules)
    assert any(library in note for note in parcelrun.verify_study(bundle).notes)
    assert library not in set(sys.modules) - imported


def test_after_a_swallowed_refusal_and_kills_it_plays_as_an_unbroken_trial(calm, tmp_path):
    unbroken, library, calm_server, _ = calm
    random = Random(0)
    total = len(calm_server.ledger)
    kill_at = sorted(random.sample(range(total // 3, total - 3), KILLS))
    refused = []

    def refuse_to_embed_a_fact(number, body):
        """Both libraries carry on as if nothing were wrong when this call fails."""
        after_chat = number and server.ledger[number - 1].body["model"] == "extractor"
        if after_chat and not refused and is_a_fact(body):
            refused.append(number)
            return Answer(status=402)
        return None

    with Helped(refuse_to_embed_a_fact) as server:
        root = library_study(tmp_path, server, library)
        with pytest.raises(Halted, match=r"helper model 'embeddings'.*402"):
            run(root)
        assert len(server.ledger) == refused[0] + 1
        for calls in kill_at:
            process = start(root)
            while len(server.ledger) < calls and process.poll() is None:
                time.sleep(0.001)
            time.sleep(random.random() / 100)
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        run(root)
    (trial,) = trials(root).values()
    outcomes = [call.finished.outcome for call in trial.helper_calls]
    assert play_of(root) == play_of(unbroken)
    assert trial.resumes
    assert outcomes.count("answered") == total
    assert total + 1 <= len(server.ledger) <= total + 1 + outcomes.count("interrupted")
    assert outcomes.count("interrupted") <= KILLS
    parcelrun.verify_study(root)


def is_a_fact(body):
    text = str(body.get("input", ""))
    return " is for " in text and "observation" not in text


def test_a_missing_extra_or_helper_is_named(tmp_path, monkeypatch):
    write_study(tmp_path, READER, ["mem0"])
    with pytest.raises(BadInput, match=r"helper model called 'chat'(.|\n)*helpers:\n  chat: "):
        run(tmp_path)
    shutil.rmtree(tmp_path)
    monkeypatch.setitem(sys.modules, "langmem", None)
    with pytest.raises(BadInput, match=r"pip install .*\.\[langmem\]"):
        run(write_study(tmp_path, READER, ["langmem"]))
