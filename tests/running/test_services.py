"""Memories that are servers: `memory: service`, and plug-ins with `services`."""

import multiprocessing
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helped import Helped
from support.server import REPLY
from support.service import MemoryServer
from support.studies import READER, cli, rows, run, trials, write_study

import parcelrun
from parcelrun import BadInput, CheckFailed, Halted
from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import Entry, Reply
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import Lookup, Turn
from parcelrun.memory.service import Service
from parcelrun.plugins.load import Workspace, _may_reach, address_of, reachable

ERRANDS = {"scenario": "errands", "errands": {"count": 2, "delays": [0]}}
KEY = "a-dummy-of-the-service"
PLUG_IN = """
import json, os, urllib.request
from parcelrun.evidence.events import Entry, compact

class Remote:
    instructions = "Look things up."
    part = None
    api_key_env = "REMOTE_API_KEY"

    def __init__(self, settings, url, other=None):
        self.services = [url]
        self.url = other or url

    def start_trial(self, workspace):
        self.workspace = workspace

    def post(self, path, **body):
        data = json.dumps(body | {"user_id": self.workspace.trial_id}).encode()
        headers = {"Authorization": os.environ["REMOTE_API_KEY"]}
        request = urllib.request.Request(self.url + path, data, headers)
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)

    def read(self, store):
        return []

    def search(self, store, lookup):
        self.workspace.embed(lookup.query)
        found = self.post("/search", query=lookup.query)["data"]
        return [Entry(content=json.loads(hit["content"])) for hit in found[:4]]

    def write(self, store, turn):
        turn.charge("add", 0.001)
        message = {"content": compact(turn.digest)}
        self.post("/add", request_id=self.workspace.write_id(turn.step), messages=[message])
        return []

    def end_trial(self):
        self.post("/delete")
"""


def write(root, options, memory="service", pairs=1, actions=None, **blocks):
    own = {"id": "served", "memory": memory, "memory_options": options, "model": READER}
    blocks["conditions"] = [{"id": "window", "model": READER}, own]
    write_study(root, pairs=pairs, actions=actions, environment=ERRANDS, **blocks)
    if ":" in memory:
        (root / "remote.py").write_text(PLUG_IN)
    return root


def kill():
    for process in multiprocessing.active_children():
        process.kill()
    return "drop"


@pytest.mark.slow
def test_a_service_is_ranked_with_no_code_and_verifies_when_it_is_off(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", KEY)
    with MemoryServer() as server:
        options = server.options | {"api_key_env": "SERVICE_API_KEY", "images": True}
        root = run(write(tmp_path / "study", options, pairs=2)).root
    monkeypatch.delenv("SERVICE_API_KEY")
    assert server.keys == {f"Bearer {KEY}"}
    played = [trial for id, trial in trials(root).items() if "served" in id]
    assert sorted(map(len, server.trials.values())) == sorted(trial.step for trial in played)
    lookups = [each for step in range(played[0].step) for each in played[0].lookups_at(step)]
    assert lookups[0].found[0].screenshot
    for row in rows(root):
        is_served = row["condition"] == "served"
        assert row["cost_lower"] > 0
        for column in ("total_cost", "cost_upper", "memory_total_cost", "cost_per_action"):
            assert (row[column] is None) == is_served
        assert row["progress"] == 1 or not is_served
    parcelrun.report_study(root)
    page = next(root.glob("report/*.html")).read_text()
    assert "2 trials used a memory service whose own spend is unknown" in page
    assert "no known price" not in page
    verified = cli("verify", root)
    assert verified.returncode == 0 and "needs its server" in verified.stdout
    for path in root.rglob("*"):
        assert path.is_dir() or KEY.encode() not in path.read_bytes()
    with pytest.raises(BadInput, match="its memory is in a service"):
        parcelrun.fork_study(root, "p01-served", step=2, output=tmp_path / "fork")


def test_kills_and_faults_neither_lose_nor_double_a_write(tmp_path):
    faults = {1: kill, 6: lambda: (503, {}), 12: kill}

    def fault(path, body):
        return faults.pop(len(server.calls), lambda: None)()

    with MemoryServer(fault) as server:
        trial = trials(run(write(tmp_path, server.options), jobs=1).root)["p01-served"]
    [held] = server.trials.values()
    assert len(trial.resumes) == 2 and not faults
    sent = [decision.changes[0].entry.text for decision in trial.decisions]
    assert [message["content"] for message in held.values()] == sent
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize(
    "answer, cause",
    [((401, {"error": KEY}), r"HTTP 401.*\[key\]"), ((200, {"success": False}), "contract's form")],
)
def test_a_failing_service_pauses_the_study(tmp_path, monkeypatch, answer, cause):
    monkeypatch.setenv("MINE", KEY)
    with MemoryServer(lambda path, body: answer) as server:
        write(tmp_path, server.options | {"api_key_env": "MINE"}, actions=3)
        with pytest.raises(Halted, match=cause):
            run(tmp_path)
    assert not trials(tmp_path)["p01-served"].stop
    with pytest.raises(CheckFailed, match="No memory service answers"):
        run(tmp_path)


@pytest.mark.slow
def test_a_service_that_forgot_is_not_scored_and_no_attempt_or_copy_shares_an_id(tmp_path):
    root = tmp_path / "study"
    with MemoryServer(lambda path, body: len(server.calls) == 5 and (400, {})) as server:
        with pytest.raises(Halted, match="HTTP 400"):
            run(write(root, server.options, actions=4), jobs=1)
        [first] = server.trials
        server.users.clear()
        with pytest.raises(Halted, match="lost its contents"):
            run(root)
        parcelrun.abort_trial(root, "p01-served", "The service lost its contents.")
        shutil.copytree(root, tmp_path / "copy")
        run(root)
        run(tmp_path / "copy")
    assert first not in server.trials
    assert list(map(len, server.trials.values())) == [4, 4]


def test_a_service_that_restarts_empty_with_no_call_failing_is_not_scored(tmp_path):
    def restart(path, body):
        if len(server.calls) == 6:
            server.users.clear()

    with MemoryServer(restart) as server:
        write(tmp_path, server.options)
        for _ in range(2):  # nor does resuming get past it
            with pytest.raises(Halted, match="lost its contents"):
                run(tmp_path, jobs=1)
    trial = trials(tmp_path)["p01-served"]
    assert not trial.stop and not trial.lookups_at(trial.step)


class InMemory(Service):
    """The client, with no HTTP. `keeps` tells from the ages of a message whether it is found."""

    def __init__(self, keeps=lambda in_user, in_all: True, restart_at=None):
        super().__init__(AgentSettings(), add_url="http://a.test", search_url="http://a.test")
        self._workspace = Workspace("", "", {}, Path(), "trial")
        self.keeps, self.restart_at = keeps, restart_at
        self.held, self.calls, self.has_lost = [], 0, False

    def _call(self, url, body, form):
        self.calls += 1
        if self.calls == self.restart_at:
            self.has_lost = any(user == "trial" for user, _ in self.held)
            self.held.clear()
        if "messages" in body:
            return self.held.append((body["user_id"], body["messages"][0]["content"]))
        found = []
        own = [(at, text) for at, (user, text) in enumerate(self.held) if user == body["user_id"]]
        for number, (at, text) in enumerate(own):
            if self.keeps(len(own) - number, len(self.held) - at):
                found.append({"content": text})
        return form(data=found)

    def play(self, lookups):
        store = {}
        for step in range(60):
            self.read(store)
            if step in lookups:
                found = self.search(store, Lookup("kettle", b""))
                assert not self.has_lost, "a lookup was answered from what a restart left"
                assert all("WAIT" in entry.text and "umbrella" not in entry.text for entry in found)
            turn = Turn(step, "", Reply(**REPLY), None, None)
            apply_changes(store, self.write(store, turn))


LOOKUPS = st.sets(st.integers(0, 59), max_size=4)


@given(st.integers(1, 80), LOOKUPS)
def test_no_lookup_is_answered_after_a_restart_at_any_call(call, lookups):
    with suppress(Halted):
        InMemory(restart_at=call).play(lookups | {59})


def test_a_trial_with_no_marker_resumes_only_on_a_service_that_finds_its_decisions():
    store = {"d0": Entry(content={"goal": "kettle"})}
    with pytest.raises(Halted, match="lost its contents"):
        InMemory().read(store)
    service = InMemory()
    service.held.append(("trial", store["d0"].text))
    service.read(store)
    [change] = service.write(store, Turn(1, "", Reply(**REPLY), None, None))
    assert change.entry.hidden["marker"] == "trial-marker0"


@pytest.mark.parametrize(
    "keeps",
    [
        pytest.param(lambda in_user, in_all: False, id="finds nothing"),
        pytest.param(lambda in_user, in_all: in_all > 20, id="slow to index"),
        pytest.param(lambda in_user, in_all: in_user <= 1, id="keeps the last message"),
        pytest.param(lambda in_user, in_all: in_all <= 20, id="messages expire"),
    ],
)
def test_a_weak_slow_or_forgetful_service_is_not_accused(keeps):
    service = InMemory(keeps)
    service.play(lookups=range(60))
    assert sum(user == "trial" for user, _ in service.held) == 60


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"add_url": "localhost/add"}, "add_url: give a URL"),
        ({"search_url": "http://localhost/search?user=me"}, "the URL is published"),
        ({"api_key_env": "UNSET_VARIABLE"}, "UNSET_VARIABLE is not set"),
        ({"image": True}, "images"),
    ],
)
def test_bad_options_are_refused_before_any_call(tmp_path, options, cause):
    with MemoryServer() as server, pytest.raises(BadInput, match=re.escape(cause)):
        run(write(tmp_path, server.options | options))
    assert not server.calls


@pytest.mark.slow
def test_a_plug_in_calls_its_service_charges_resumes_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setenv("REMOTE_API_KEY", KEY)

    def kill_at_the_write_after_a_search(path, body):
        paths = [path for path, _ in server.calls]
        return paths[-2:] == ["/search", "/add"] and paths.count("/search") == 1 and kill()

    with MemoryServer(kill_at_the_write_after_a_search) as server, Helped() as models:
        write(tmp_path, {"url": server.url}, "remote:Remote", helpers=models.helpers())
        parcelrun.check_study(tmp_path)
        assert not server.calls
        trial = trials(run(tmp_path, jobs=1).root)["p01-served"]
    paths = [path for path, _ in server.calls]
    assert len(trial.resumes) == 1 and paths.count("/add") == trial.step + 1
    assert paths.count("/delete") == 1 and not server.users and server.keys == {KEY}
    [row] = [row for row in rows(tmp_path) if row["condition"] == "served"]
    assert row["progress"] == 1 and row["total_cost"] > 0.001 * trial.step
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_a_plug_in_reaches_no_server_that_it_has_not_named(tmp_path, monkeypatch):
    monkeypatch.setenv("REMOTE_API_KEY", KEY)
    with MemoryServer() as named, MemoryServer() as other:
        write(tmp_path, {"url": named.url, "other": other.url}, "remote:Remote", actions=2)
        with pytest.raises(Halted, match="was stopped"):
            run(tmp_path)
    assert not other.calls


@given(st.ip_addresses(), st.sampled_from(["memory.test", "other.test"]), st.integers(442, 444))
def test_naming_a_service_opens_only_its_own_host_and_port(number, name, port):
    with reachable([address_of("https://Memory.test/add")]):
        assert _may_reach(f"{name}:{port}") == (name == "memory.test" and port == 443)
        assert _may_reach(f"{number}:{port}") == (port == 443)  # whatever its name resolves to
    with reachable([address_of("http://127.0.0.1:443")]):
        assert _may_reach(f"{number}:443") == (str(number) == "127.0.0.1")
    assert not _may_reach(f"{name}:{port}")
