"""Lookups and pictures in memory, from the reply to the trace, a resume and `verify`."""

import json

import pytest
from support import forging
from support.server import REPLY, Answer, Server, read_request
from support.studies import run, trials, write_study

import parcelrun
from parcelrun.agent.layouts import layout_of
from parcelrun.errors import Halted
from parcelrun.evidence.context import Steps

ERRANDS = {"scenario": "errands"}
PLUG_IN = """
from parcelrun.evidence.events import Entry
from parcelrun.memory.history import History

class Finder(History):
    def search(self, store, lookup):
        assert lookup.screenshot.startswith(b"\\x89PNG")
        return {found}

    def write(self, store, turn):
        assert turn.screenshot.startswith(b"\\x89PNG")
        return super().write(store, turn)
"""


def says(**fields):
    return Answer(json.dumps(REPLY | {"goal": "kettle", "lookup": ""} | fields))


def study_of(root, server, memory="album", actions=3, **agent):
    return write_study(
        root, server.model(), [memory], actions=actions, environment=ERRANDS, agent=agent
    )


def only_trial(root):
    [trial] = trials(root).values()
    return trial


def given(seen):
    return json.loads(read_request(seen.body).text)


def purposes(trial, step):
    return [call.started.purpose for call in trial.calls_at(step)]


@pytest.fixture
def eager(tmp_path, monkeypatch):
    """An `album` study whose model asks for a lookup in every reply."""
    monkeypatch.setattr(forging, "TRACE", "trials/p01-album/trace.jsonl")
    with Server(lambda number, body: says(lookup="kettle", action="A")) as server:
        return run(study_of(tmp_path, server)), server.ledger


def test_one_lookup_too_many_presses_its_button(eager):
    study, ledger = eager
    trial = only_trial(study.root)
    assert [decision.reply.action for decision in trial.decisions] == ["A"] * 3
    assert purposes(trial, 2) == ["decision", "lookup", "lookup"]
    assert not any(call.invalid for call in trial.calls)
    assert [given(seen).get("lookups_left") for seen in ledger] == [None, 1, 0] * 3
    parcelrun.verify_study(study.root)


def test_each_picture_is_labelled_and_the_current_one_is_last(eager):
    study, ledger = eager
    trial = only_trial(study.root)
    found = given(ledger[-2])["lookups"][0]["found"]
    assert [record["screenshot"] for record in found] == [1, 2]
    parts = ledger[-2].body["messages"][1]["content"][1:]
    assert [part.get("text") for part in parts] == [
        *("Screenshot 1, from memory:", None, "Screenshot 2, from memory:", None),
        *("The current screenshot:", None),
    ]
    frames = [trial.frame_path(each.frame_before).read_bytes() for each in trial.decisions]
    assert [image.png for image in read_request(ledger[-2].body).images] == frames


def test_the_view_of_a_step_gives_each_of_its_requests(eager):
    study, _ = eager
    trial = only_trial(study.root)
    [condition] = study.plan.conditions
    for view in Steps(trial, study.plan.agent):
        for made, call in enumerate(trial.calls_at(view.step)):
            lookups = view.lookups[:made]
            request = layout_of(study.plan).decision(condition, view.window, view.memory, lookups)
            assert request.sha256 == call.started.prompt_sha256
    assert len(view.shown) == 4


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda lookup: lookup.update(query="violin"), "not those that the model asked for"),
        (lambda lookup: lookup.update(lookups_left=5), "not those that the model asked for"),
        (lambda lookup: lookup["found"].pop(), "not what the memory finds"),
        (lambda lookup: lookup["found"][0].update(screenshot="0" * 64), "had not seen"),
        (lambda lookup: lookup.update(found=lookup["found"] * 9), "than the caps allow"),
    ],
)
def test_a_forged_lookup_is_refused(eager, edit, complaint):
    root = eager[0].root
    records = forging.events(root)
    edit(forging.find(records, "lookup", 2))
    forging.rehash(root, records)
    assert complaint in forging.complaint(root)


def test_each_request_has_its_own_repair_and_a_lost_decision_keeps_its_lookups(tmp_path):
    bad = Answer("no")
    bare = Answer('{"lookup": "kettle"}')
    control = says()
    script = [says(), bad, bare, bad, bad, control, bare, bare, says(lookup="None.")]
    with Server(lambda number, body: script[number]) as server:
        run(study_of(tmp_path, server))
    trial = only_trial(tmp_path)
    first = ["decision", "repair", "lookup", "repair"]
    assert purposes(trial, 1) == [*first, "lookup", "lookup", "repair"]
    assert (len(trial.lost), len(trial.lookups_at(1)), len(trial.decisions)) == (1, 2, 2)
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize("last", ["call_finished", "lookup"])
def test_a_resume_buys_no_lookup_again(tmp_path, last):
    script = [says(lookup="kettle"), Answer(status=401), says()]
    with Server(lambda number, body: script[number]) as server:
        with pytest.raises(Halted):
            run(study_of(tmp_path, server, actions=1))
        trace = tmp_path / "trials/p01-album/trace.jsonl"
        lines = trace.read_text().splitlines(keepends=True)
        kinds = [json.loads(line)["event"] for line in lines]
        trace.write_text("".join(lines[: kinds.index(last) + 1]))  # as if killed there
        run(tmp_path)
    trial = only_trial(tmp_path)
    assert (purposes(trial, 0), len(trial.lookups_at(0))) == (["decision", "lookup"], 1)
    assert server.ledger[2].body == server.ledger[1].body
    parcelrun.verify_study(tmp_path)


def test_the_caps_bind_reads_and_results_together(tmp_path):
    (tmp_path / "finder.py").write_text(PLUG_IN.format(found="[Entry(content={'a': 1})] * 3"))
    with Server(lambda number, body: says(lookup="kettle")) as server:
        run(study_of(tmp_path, server, "finder:Finder", actions=2, memory_max_records=5))
    last = given(server.ledger[-1])
    assert len(last["memory"]) == 1
    assert [(len(each["found"]), each.get("left_out")) for each in last["lookups"]] == [
        (3, None),
        (1, 2),
    ]
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize("memory", ["retrieval", "finder:Finder"])
def test_a_lookup_says_how_many_more_matched(tmp_path, memory):
    (tmp_path / "finder.py").write_text("from parcelrun.memory.history import Retrieval as Finder")
    with Server(lambda number, body: says(lookup="kettle")) as server:
        run(study_of(tmp_path, server, memory, actions=4, memory_max_records=1, max_lookups=1))
    [lookup] = given(server.ledger[-1])["lookups"]
    assert (len(lookup["found"]), lookup["left_out"]) == (1, 2)
    parcelrun.verify_study(tmp_path)


def test_a_screenshot_that_the_agent_never_saw_is_not_sent(tmp_path):
    found = "[Entry(content={}, screenshot='1' * 64)] if lookup.query == 'kettle' else []"
    (tmp_path / "finder.py").write_text(PLUG_IN.format(found=found))
    with Server(lambda number, body: says(lookup="kettle")) as server:
        study_of(tmp_path, server, "finder:Finder")
        with pytest.raises(Halted, match="has not been shown"):
            run(tmp_path)
    assert len(server.ledger) == 1
