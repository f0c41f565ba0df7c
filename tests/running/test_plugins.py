"""Plug-ins that spend, keep state, or are made of several files."""

import re
import zipfile
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version

import pytest
from probes.stages import rehearsal
from support.server import Answer, Server
from support.studies import run, trials, write_study

import parcelrun
from parcelrun.errors import BadInput, CheckFailed, Halted
from parcelrun.manifest.load import load
from parcelrun.manifest.study import Manifest
from parcelrun.memory.registry import make_memory
from parcelrun.plugins.files import plugin_files
from parcelrun.study.checks import check_isolation, check_leak
from parcelrun.study.conformance import check_policy
from parcelrun.study.planning import draft_plan

RANDOM = {"provider": "scripted", "name": "random"}
POLICY = """
import pathlib, subprocess, sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
from parcelrun.evidence.events import Entry, MemoryChange

FILE = pathlib.Path(__file__).with_suffix(".state")
KEPT = {{}}
POOL = ThreadPoolExecutor(1)

def call():
    try:
        urllib.request.urlopen("{url}/chat/completions", b"{{}}")
    except Exception:
        pass

{top}

class Policy:
    instructions = "{instructions}"
    part = None

    def __init__(self, settings):
        self.kept = []
        {init}

    def read(self, store):
        {read}
        return list(store)

    def write(self, store, turn):
        note = turn.reply.goal
        {write}
        return [MemoryChange(operation="set", key="k", entry=Entry(content={{"note": note}}))]
"""


def plugin_study(root, model=RANDOM, **code):
    write_study(root, model, ["own:Policy"], actions=6)
    blanks = dict.fromkeys(("url", "top", "instructions", "init", "read", "write"), "")
    (root / "own.py").write_text(POLICY.format(**blanks | code))
    return root


def conform(root):
    plan = draft_plan(root)
    check_policy(partial(make_memory, plan.conditions[0]), plan.agent)


@pytest.fixture(scope="module")
def server():
    with Server(lambda *_: Answer("{}")) as server:
        yield server


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"top": "call()"}, "connect to 127.0.0.1.* being imported"),
        ({"init": "call()"}, "being built"),
        ({"read": "call()"}, "no charge on record"),
        ({"write": "call()"}, "no charge on record"),
        ({"top": "POOL.submit(int)", "write": "POOL.submit(call).exception()"}, "no charge"),
        ({"write": "subprocess.run([sys.executable, '-V'])"}, "start another program"),
    ],
)
def test_an_own_client_is_stopped_and_named(tmp_path, server, code, message):
    with pytest.raises(parcelrun.ParcelrunError, match=message):
        parcelrun.check_study(plugin_study(tmp_path, url=server.url, **code))
    assert not server.ledger


def test_a_model_cannot_call_while_it_is_built(tmp_path, server):
    plugin_study(tmp_path, url=server.url, init="call()")
    write_study(tmp_path, {"provider": "own:Policy", "name": "m"})
    with pytest.raises(BadInput, match="being built"):
        parcelrun.check_study(tmp_path)
    assert not server.ledger


def test_a_charged_client_is_skipped_in_the_checks_and_works_in_the_trial(tmp_path):
    with Server(lambda *_: Answer("{}")) as server:
        study = run(plugin_study(tmp_path, url=server.url, write="turn.charge('x', 1); call()"))
    assert len(server.ledger) == len(trials(tmp_path)["p01-own"].charges) == 6
    skipped = [check.name for check in study.plan.checks if "skipped for own" in check.detail]
    assert skipped == ["isolation", "leak"]


def test_the_checks_go_on_past_a_charge(tmp_path):
    charging = rehearsal(plugin_study(tmp_path / "a", write="turn.charge('x', 1)"))
    assert check_isolation(charging).passed
    assert check_leak(charging).passed
    counts = "turn.charge('x', 1); KEPT[len(KEPT)] = 1; note = len(KEPT)"
    with pytest.raises(CheckFailed, match="passes between trials"):
        check_isolation(rehearsal(plugin_study(tmp_path / "b", write=counts)))


@pytest.mark.parametrize(
    "write",
    [
        "turn.charge('x', 1); self.kept.append(note); note = self.kept[-2:]",
        "self.kept.append(note); note = turn.ask(str(self.kept))",
        "KEPT[turn.step] = note; note = KEPT.get(turn.step - 1)",
        "KEPT[turn.step] = 'seen'; note = KEPT.get(turn.step - 1)",
        "FILE.touch(); new = note; note = FILE.read_text(); FILE.write_text(new)",
    ],
    ids=["instance", "question", "global", "lost global", "file"],
)
def test_state_is_refused(tmp_path, write):
    with pytest.raises(CheckFailed, match="keep no state"):
        conform(plugin_study(tmp_path, write=write))


@pytest.mark.parametrize("repeats", [True, False])
def test_a_resume_brings_state_back_or_pauses(tmp_path, repeats):
    note = "len(self.kept)" if repeats else "__import__('os').getpid()"
    hidden = f"if turn.frame_sha256.strip('0'): self.kept.append(1); note = {note}"
    with Server(lambda n, _: Answer(status=401) if n == 3 else Answer()) as server:
        plugin_study(tmp_path, server.model(), write=hidden)
        with pytest.raises(Halted):
            run(tmp_path)
        with nullcontext() if repeats else pytest.raises(Halted, match="did not repeat itself"):
            run(tmp_path)
    decisions = trials(tmp_path)["p01-own"].decisions
    assert len(decisions) == (6 if repeats else 3)
    if repeats:
        assert [each.changes[0].entry.content["note"] for each in decisions] == [1, 2, 3, 4, 5, 6]


HANDLED_PROGRAM = """
        try: note = subprocess.run(["true"]).returncode
        except OSError: note = "none"
        call()"""


@pytest.mark.parametrize("client", ["; call()", HANDLED_PROGRAM], ids=["server", "program"])
def test_a_memory_with_its_own_client_resumes_from_its_store(tmp_path, client):
    with (
        Server(lambda n, _: Answer(status=401) if n == 3 else Answer()) as server,
        Server(lambda *_: Answer("{}")) as own,
    ):
        plugin_study(tmp_path, server.model(), url=own.url, write=f"turn.charge('x', 1){client}")
        with pytest.raises(Halted):
            run(tmp_path)
        run(tmp_path)
    assert len(own.ledger) == len(trials(tmp_path)["p01-own"].decisions) == 6


IN_PLAY = "if turn.step == 2 and turn.frame_sha256.strip('0'): "


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("turn.replies", r"AttributeError.*in own.py, line \d+: .*turn.replies"),
        ("sys.exit(3)", r"SystemExit\(3\) in own.py, line \d+"),
        ("__import__('json').loads('{')", r"JSONDecodeError.*in own.py, line \d+"),
        ("store['k'].content['note'] = 1", r"leave the store alone.*in own.py"),
        ("store.pop('k')", "leave the store alone"),
        ("note = 'x' * 5_000_000", "write less than"),
        ("note = chr(0xD800)", "only what JSON can hold"),
    ],
)
@pytest.mark.parametrize("when", [IN_PLAY, "if turn.step == 2: "], ids=["play", "checks"])
def test_a_plugins_own_error_is_shown_with_its_name_and_step(tmp_path, when, code, said):
    with pytest.raises(parcelrun.ParcelrunError, match=said) as failure:
        run(plugin_study(tmp_path, write=when + code))
    assert "At step 2" in str(failure.value)
    assert "own:Policy" in str(failure.value)


@pytest.mark.parametrize("where", ["top", "init"])
@pytest.mark.parametrize("code", ["sys.exit()", "len(5)"])
def test_an_error_on_import_or_construction_names_its_line(tmp_path, where, code):
    with pytest.raises(BadInput, match=rf"in own.py, line \d+: {re.escape(code)}"):
        run(plugin_study(tmp_path, **{where: code}))


def test_a_plugin_models_error_names_its_line_and_step(tmp_path):
    code = "class M:\n sent = {}\n def __init__(s, _): pass\n def ask(s, *_): raise SystemExit(1)"
    write_study(tmp_path, {"provider": "own:M", "name": "m"}, ["window"])
    (tmp_path / "own.py").write_text(code)
    with pytest.raises(Halted, match=r"At step 0, the model own:M raised SystemExit.*line 4"):
        run(tmp_path)


def test_a_plugin_may_change_its_copies_and_what_it_has_returned(tmp_path):
    write = """
        import copy
        self.kept.append('ghost')
        mine = copy.deepcopy(store)
        for entry in mine.values():
            entry.content["note"].append(0)
        note = [turn.step]
        self.entry = Entry(content={"note": note})
        changes = [MemoryChange(operation="set", key="k", entry=self.entry)]
        return changes"""
    read = """if hasattr(self, 'entry'): self.entry.content['note'].append('later')
        self.kept[:] = store
        return self.kept"""
    run(plugin_study(tmp_path, write=write, read=read))
    parcelrun.verify_study(tmp_path)
    last = trials(tmp_path)["p01-own"].decisions[-1]
    assert last.changes[0].entry.content == {"note": [5]}


@pytest.mark.parametrize("folder", ["'.'", "__import__('tempfile').gettempdir()"])
def test_no_two_trials_share_a_relative_or_temporary_file(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    write = f"with open({folder} + '/log.txt', 'a') as log: log.write('.'); note = log.tell()"
    root = plugin_study(tmp_path / "study", write=write)
    (root / "own.py").write_text((root / "own.py").read_text() + "Policy.stateful = True\n")
    write_study(root, RANDOM, ["own:Policy"], actions=3, pairs=2)
    run(root, jobs=1)
    for trial in trials(root).values():
        assert [each.changes[0].entry.content["note"] for each in trial.decisions] == [1, 2, 3]
    assert not (tmp_path / "log.txt").exists()


def test_an_edit_during_a_run_reaches_no_later_trial(tmp_path):
    def edit(number, body):
        (tmp_path / "own.py").write_text(source.replace("'frozen'", "'edited'"))
        return Answer()

    with Server(edit) as server:
        plugin_study(tmp_path, write="note = 'frozen'")
        write_study(tmp_path, server.model(), ["own:Policy"], actions=1, pairs=2)
        source = (tmp_path / "own.py").read_text()
        run(tmp_path, jobs=1)
    for trial in trials(tmp_path).values():
        assert trial.decisions[0].changes[0].entry.content == {"note": "frozen"}


OWN = {
    "helper.py": "import numpy\nfrom kit.deep import words\nfrom loose import used\n",
    "kit/__init__.py": "PROMPT = 'prompt.txt'\nKEYS = 'api_keys.json'\n",
    "kit/deep/__init__.py": "",
    "kit/deep/words.py": "from .. import PROMPT\n",
    "kit/lazy.py": "import importlib\nimportlib.import_module('late')\n",
    "kit/prompt.txt": "",
    "late.py": "raise SystemExit\n",
    "loose/used.py": "",
}
OTHER = ("plot.py", "json.py", ".env", "kit/notes.txt", "kit/api_keys.json", "loose/unused.py")


@pytest.mark.slow
def test_a_plugin_is_frozen_exported_and_copied_whole(tmp_path):
    root = plugin_study(tmp_path / "study", top="import helper, json")
    for name, text in (OWN | dict.fromkeys(OTHER, "")).items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    study = run(root)
    assert f"numpy {version('numpy')}" in study.plan.checks[0].detail
    bundle = parcelrun.export_study(root)
    copy = parcelrun.init_study(tmp_path / "copy", source=bundle)
    copied = [path.relative_to(copy).as_posix() for path in copy.rglob("*")]
    for names in (study.hashes.files, zipfile.ZipFile(bundle).namelist(), copied):
        assert {*OWN, *OTHER} & {*names} == {*OWN}
    parcelrun.verify_study(bundle)


def test_a_key_in_a_plugin_is_refused(tmp_path):
    plugin_study(tmp_path, top=f"KEY = 'sk-{'a' * 30}'")
    with pytest.raises(BadInput, match="seems to hold an API key"):
        plugin_files(tmp_path, load(tmp_path / "manifest.yaml", Manifest).conditions, "courier")


def test_each_study_gets_its_own_modules(tmp_path, monkeypatch):
    for name in ("first", "second"):
        plugin_study(
            tmp_path / name,
            top="import helper",
            instructions=f"I am {name}.",
            write="note = helper.NAME",
        )
        (tmp_path / name / "helper.py").write_text(f"NAME = {name!r}")
    monkeypatch.syspath_prepend(tmp_path / "first")  # as if the user's script were there
    for name in ("first", "second"):
        study = run(tmp_path / name)
        assert f"I am {name}." in study.plan.conditions[0].prompt
        decision = trials(study.root)["p01-own"].decisions[0]
        assert decision.changes[0].entry.content == {"note": name}
