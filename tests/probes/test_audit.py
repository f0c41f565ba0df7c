"""Edited probe records fail, even with their hash chain and checksums made anew."""

import json

import pytest

import parcelrun
from parcelrun.evidence.files import file_sha256
from parcelrun.evidence.integrity import format_sums, read_sums
from parcelrun.evidence.trace import EVENTS, Trace
from parcelrun.memory.facts import Facts
from parcelrun.probes import plan as edits
from parcelrun.probes import requests


@pytest.fixture
def folder(world):
    parcelrun.probe_study(world)
    return world / "probes/choices-1"


def change_the_filler(monkeypatch, version):
    monkeypatch.setattr(edits, "FILLER", "Clouds drift over the hills. ")
    monkeypatch.setattr(requests, "VERSION", version)


@pytest.fixture(params=["this release", "later edits"])
def any_release(request, folder, monkeypatch):
    if request.param == "later edits":
        change_the_filler(monkeypatch, edits.VERSION + 1)


def edit_calls(folder, edit):
    path = folder / "trace.jsonl"
    events = [event.model_dump() for event in Trace(path, EVENTS).read()]
    edit(events)
    trace = Trace(path, EVENTS)
    for event in events:
        trace.append(EVENTS.validate_python(event))
    trace.close()


def refused(folder, message):
    root = folder.parents[1]
    sums = {name: file_sha256(root / name) for name in read_sums(root)}
    (root / "SHA256SUMS").write_text(format_sums(sums))
    with pytest.raises(parcelrun.CheckFailed, match=f"probes/choices-1/.*{message}"):
        parcelrun.verify_study(root)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda events: events[2].update(prompt_sha256="0" * 64), "prompt rebuilt"),
        (lambda events: events[3]["cost"].update(total=0), "is not its usage"),
        (lambda events: events[3].update(problem="disliked"), "wrongly marked as invalid"),
        (lambda events: events[3].update(text="{}"), "wrongly marked as valid"),
        (lambda events: events[2].update(purpose="repair"), "makes no repair calls"),
        (lambda events: events[2].update(step=0), "asked twice"),
        (lambda events: events.__delitem__(slice(-3, -1)), "ends before every question"),
    ],
)
def test_edited_calls(folder, any_release, edit, message):
    edit_calls(folder, edit)
    refused(folder, message)


def test_changed_edits_need_a_new_version_and_verify_says_what_it_skipped(folder, monkeypatch):
    root = folder.parents[1]
    assert parcelrun.verify_study(root).notes == []
    change_the_filler(monkeypatch, edits.VERSION)
    refused(folder, "not those that the trials and the rule give")
    change_the_filler(monkeypatch, edits.VERSION + 1)
    [note] = parcelrun.verify_study(root).notes
    assert "edited requests of the probe set choices-1 were not rechecked" in note


def test_an_unfinished_set_resumes_only_if_its_questions_are_unchanged(world, monkeypatch):
    def pause(answered, total):
        raise parcelrun.Halted("Enough.")

    for variants in ([], ["swapped"]):
        with pytest.raises(parcelrun.Halted):
            parcelrun.probe_study(world, variants=variants, progress=pause)
    change_the_filler(monkeypatch, edits.VERSION + 1)
    with pytest.raises(parcelrun.CheckFailed, match="--give-up choices-1"):
        parcelrun.probe_study(world)
    [probed] = parcelrun.probe_study(world, variants=["swapped"])
    assert (probed.name, probed.answered, probed.calls) == ("choices-2", 2, 2)


def test_without_its_policy_a_reply_marked_valid_must_still_be_one(folder, monkeypatch):
    monkeypatch.setattr(Facts, "version", 99)
    notes = parcelrun.verify_study(folder.parents[1]).notes
    assert any("choices-1, the replies on facts were not rechecked" in note for note in notes)
    edit_calls(folder, lambda events: events[3].update(text="{}"))
    refused(folder, "wrongly marked as valid")


def test_a_broken_chain(folder):
    path = folder / "trace.jsonl"
    path.write_text(path.read_text().replace("Give the", "Keep the", 1))
    refused(folder, "hash chain breaks")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan["points"].pop(), "not those that the trials and the rule give"),
        (lambda plan: plan["points"][0]["stake"].update(answer="Nobody"), "not those"),
        (lambda plan: plan["points"][0]["stake"].update(decoy="Nobody"), "not those"),
        (lambda plan: plan["points"][0]["prompts"].update(intact="0" * 64), "not those"),
        (lambda plan: plan["points"][0]["prompts"].pop("repaired"), "not those"),
        (lambda plan: plan["points"][0]["prompts"].update(swapped="0" * 64), "not th"),
        (lambda plan: plan["points"][0].update(condition="../x"), "condition"),
        (lambda plan: plan.update(time="2999-01-01T00:00:00Z"), "after the first call"),
        (lambda plan: plan.update(time="2020-01-01T00:00:00"), "timezone"),
    ],
)
def test_an_edited_plan(folder, any_release, edit, message):
    plan = json.loads((folder / "plan.json").read_text())
    edit(plan)
    (folder / "plan.json").write_text(json.dumps(plan))
    refused(folder, message)
