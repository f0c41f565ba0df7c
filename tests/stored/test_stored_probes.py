"""Format 1 probe sets store no version of their edits, and outlive a change to them."""

import json

import pytest

import parcelrun
from parcelrun.evidence.study import Study
from parcelrun.probes import plan
from parcelrun.probes.plan import probe_sets
from parcelrun.probes.results import probe_result


def test_a_set_on_free_form_memory_verifies_under_other_edits(stored, monkeypatch):
    root = stored("state-summary")
    assert not any("edited requests" in note for note in parcelrun.verify_study(root).notes)
    monkeypatch.setattr(plan, "FILLER", "Clouds drift over the hills. ")
    assert any("version 1 of the edits" in note for note in parcelrun.verify_study(root).notes)


@pytest.mark.parametrize("name", ["errands", "state-summary"])
def test_their_numbers_are_those_that_were_reported(stored, name):
    study = Study(stored(name))
    reported = json.loads((study.root / "report/summary.json").read_text())["probes"]
    results = {found.name: probe_result(study, found).data for found in probe_sets(study)}
    assert results.keys() == reported.keys()
    require_within(reported, results)


def require_within(old, new):
    """Each old value is still there. A point is no interval, so those are left out."""
    for key, value in old.items():
        if isinstance(value, dict):
            require_within(value, new[key])
        elif key != "interval":
            assert new[key] == value
