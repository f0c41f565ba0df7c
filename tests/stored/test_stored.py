"""A study stored in any released format must open whole, for ever."""

import json
import zipfile
from pathlib import Path

import pytest
from pydantic import BaseModel
from starlette.testclient import TestClient
from support.forging import TRACE, complaint, events, find, rehash
from support.studies import csv_rows, rows, run

import parcelrun
from parcelrun.analysis.metrics import changed_columns
from parcelrun.evidence.study import Study
from parcelrun.memory.facts import Facts
from parcelrun.memory.registry import BUILT_IN
from parcelrun.web.viewer import viewer

FINISHED = ["rough", "parcel", "errands", "state-summary", "history-plugin", "labelled", "rom"]


def require_same_rows(old, new):
    for before, after in zip(csv_rows(old), csv_rows(new), strict=True):
        for column in changed_columns({}):  # a formula that has changed since format 1
            before.pop(column, None)
        assert before.items() <= after.items()


def require_same_comparisons(old, new):
    before, after = (json.loads((folder / "summary.json").read_text()) for folder in (old, new))
    assert before.keys() <= after.keys()
    assert before["distinct_pairs"] == after["distinct_pairs"] == after["complete_pairs"]
    for metric in before["comparisons"].keys() - set(changed_columns({})):
        stored = before["comparisons"][metric]
        if stored["interval"] and stored["interval"][0] == pytest.approx(stored["interval"][1]):
            stored["interval"] = None  # a single point claims too much
        for key, value in stored.items():
            assert after["comparisons"][metric][key] == pytest.approx(value), (metric, key)
    for name, condition in before["conditions"].items():
        for key in ("completed", "completion_interval", "cost_per_milestone", "cost_lower"):
            assert after["conditions"][name][key] == pytest.approx(condition[key])
        for milestone, time in condition["actions_to"].items():
            assert after["conditions"][name]["actions_to"][milestone] == pytest.approx(time)
    assert after["cost_gap"].keys() == before["cost_gap"].keys()
    assert sum(after["cost_gap"].values()) == pytest.approx(sum(before["cost_gap"].values()))
    if not changed_columns({}):
        assert after["holm"] == pytest.approx(before["holm"])
        assert after["cost_gap"] == pytest.approx(before["cost_gap"])


@pytest.mark.parametrize("name", [*FINISHED, "paused"])
def test_it_verifies_measures_the_same_opens_and_exports(stored, tmp_path, name):
    root = stored(name)
    assert parcelrun.verify_study(root).replayed
    report = parcelrun.report_study(root, output=tmp_path / "new")
    for table in ("trials.csv", "repeats.csv"):
        require_same_rows(root / "report" / table, tmp_path / "new" / table)
    require_same_comparisons(root / "report", tmp_path / "new")
    page = TestClient(viewer(root), base_url="http://127.0.0.1")
    lines = page.get("/api/trials").json()["trials"]
    listed = [trial["name"] for trial in lines if trial["state"] != "waiting"]
    assert listed == [row["trial"] for row in report.trials]
    for row in report.trials:
        address = f"/api/runs/{row['trial']}"
        assert page.get(f"{address}/timeline").json()["steps"] == row["decisions"]
        frame = page.get(f"{address}/steps/{row['decisions'] - 1}").json()["frame"]
        assert page.get(f"{address}/frames/{frame}.png").content.startswith(b"\x89PNG")
    if name in FINISHED:
        assert parcelrun.verify_study(parcelrun.export_study(root)).trials == len(listed)


def test_a_blind_study_verifies_measures_the_same_and_opens(stored, tmp_path):
    root = stored("blind")
    assert parcelrun.verify_study(root).replayed
    report = parcelrun.report_study(root, output=tmp_path / "new")
    assert {row["condition"] for row in report.trials} == {"X", "Y"}
    written = b"".join(path.read_bytes() for path in (tmp_path / "new").rglob("*.*"))
    for condition in Study(root).plan.conditions:
        assert condition.id.encode() not in written
        assert condition.model.name.encode() not in written
    for table in ("trials.csv", "repeats.csv"):
        require_same_rows(root / "report" / table, tmp_path / "new" / table)
    require_same_comparisons(root / "report", tmp_path / "new")
    page = TestClient(viewer(root), base_url="http://127.0.0.1")
    steps = []
    for trial in page.get("/api/trials").json()["trials"]:
        address = f"/api/runs/{trial['name']}"
        steps.append(page.get(f"{address}/timeline").json()["steps"])
        frame = page.get(f"{address}/steps/{steps[-1] - 1}").json()["frame"]
        assert page.get(f"{address}/frames/{frame}.png").content.startswith(b"\x89PNG")
    assert sorted(steps) == sorted(row["decisions"] for row in report.trials)


def test_a_bundle_verifies_and_gives_the_same_rows(tmp_path):
    bundle = Path(__file__).with_name("format-1.zip")
    assert parcelrun.verify_study(bundle).replayed
    parcelrun.report_study(bundle, output=tmp_path)
    old = zipfile.ZipFile(bundle).extract("report/trials.csv", tmp_path)
    require_same_rows(Path(old), tmp_path / "trials.csv")


def left_to_defaults(value):
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            if name not in value.model_fields_set and not field.exclude_if:  # absent is null
                yield name
        yield from left_to_defaults([*dict(value).values()])
    elif isinstance(value, list):
        for item in value:
            yield from left_to_defaults(item)


@pytest.mark.parametrize("name", ["rough", "rom"])
def test_an_old_plan_takes_none_of_todays_defaults(stored, name):
    """If this fails, give the new setting its old value in evidence/upgrade.py."""
    assert set(left_to_defaults(Study(stored(name)).plan)) == set()


def test_a_reworded_prompt_changes_nothing(stored, monkeypatch):
    monkeypatch.setattr("parcelrun.agent.contract.REPLY", "Say something else. ")
    monkeypatch.setattr("parcelrun.memory.facts.INSTRUCTIONS", "Other words.")
    monkeypatch.setattr("parcelrun.memory.history.QUESTION", "Shorten this: {material}")
    notes = parcelrun.verify_study(stored("rough")).notes
    assert [note for note in notes if "report/trials.csv" not in note] == []
    parcelrun.verify_study(stored("state-summary"))


class Mended(Facts):
    def write(self, store, turn):
        return super().write(store, turn)[::-1][:1]

    def read(self, store):
        return super().read(store)[:1]


@pytest.mark.slow
def test_a_changed_policy_is_not_rechecked_and_verify_says_so(stored, monkeypatch):
    root = stored("parcel")
    monkeypatch.setitem(BUILT_IN, "facts", Mended)
    assert "p01-facts" in complaint(root)  # a change must come with a new version
    monkeypatch.setattr(Mended, "version", 2)
    assert any("facts@1 was not rechecked" in note for note in parcelrun.verify_study(root).notes)
    run(root)  # nothing is left to play, so nothing is missed
    with pytest.raises(parcelrun.BadInput, match=r"facts@1.*Parcelrun 0\.1\.0"):
        run(stored("paused"))


def plant_memory(records):
    find(records, "decision", 3)["changes"][0:0] = [
        {"operation": "add", "key": "f9", "entry": {"content": {"status": "confirmed"}}}
    ]
    find(records, "decision", 4)["reads"].append("f9")


def invent_milestone(records):
    reached = [{"milestone": "errand_2", "after_frames": 8}]
    find(records, "decision", 0)["actions"][0]["reached"] = reached


FORGERIES = [
    plant_memory,
    invent_milestone,
    lambda records: find(records, "decision", 2)["actions"][0].update(button="START"),
    lambda records: find(records, "decision", 0)["reply"]["memory"].update(used=["f1"]),
    lambda records: find(records, "call_finished", 2)["cost"].update(total=0),
    lambda records: find(records, "call_started", 2).update(prompt_sha256="0" * 64),
    lambda records: records[-1].update(reason="MODEL_API_FAILURE"),
]


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_a_forgery_is_caught_with_or_without_its_policy(stored, monkeypatch, version):
    monkeypatch.setattr(Facts, "version", version)
    root = stored("paused")
    honest = json.dumps(events(root))
    for forge in FORGERIES:
        forge(records := json.loads(honest))
        rehash(root, records)
        assert TRACE in complaint(root)


def test_a_paused_study_resumes_by_its_own_rules(stored):
    root = stored("paused")
    played = (root / "trials/p02-window/trace.jsonl").read_bytes()
    run(root)
    assert (root / "trials/p02-window/trace.jsonl").read_bytes().startswith(played)
    assert [row["included"] for row in rows(root)] == [1] * 4
    [probed] = parcelrun.probe_study(root)
    assert (probed.name, probed.data["answered"], probed.data["calls"]) == ("choices-1", 8, 8)
    parcelrun.verify_study(parcelrun.export_study(root))


def test_a_format_1_study_still_reruns_the_whole_pair(stored):
    root = stored("paused")
    parcelrun.abort_trial(root, "p02-window", "Wrong server.")
    run(root)
    counted = [row["trial"] for row in rows(root) if row["included"]]
    assert counted == ["p01-window", "p01-facts", "p02r1-window", "p02r1-facts"]
    parcelrun.verify_study(root)
