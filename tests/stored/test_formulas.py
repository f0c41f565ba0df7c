"""A stored report outlives a changed formula, and a forged one is caught all the same."""

import csv
import json
from dataclasses import replace

import pytest
from support.forging import complaint
from support.studies import csv_rows

import parcelrun
from parcelrun.analysis import metrics
from parcelrun.analysis.metrics import FORMULAS, score_within


def raise_version(monkeypatch, name):
    monkeypatch.setitem(FORMULAS, name, replace(FORMULAS[name], version=FORMULAS[name].version + 1))


def forge(root, column, value):
    path = root / "report/trials.csv"
    rows = csv_rows(path)
    rows[0][column] = value
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.slow
def test_a_changed_formula_is_not_rechecked_and_verify_says_so(stored, monkeypatch):
    root = stored("errands")
    changed = {"progress_area": 0.123}
    monkeypatch.setattr(metrics, "score_within", lambda *a: score_within(*a) | changed)
    assert "progress_area is not what" in complaint(root)  # a change must come with a new version
    raise_version(monkeypatch, "progress")
    [note] = [note for note in parcelrun.verify_study(root).notes if "trials.csv" in note]
    assert "were not rechecked" in note and "progress_area" in note
    parcelrun.report_study(root)
    assert not [note for note in parcelrun.verify_study(root).notes if "trials.csv" in note]
    forge(root, "progress_area", "0.9")
    assert "progress_area is not what" in complaint(root)


@pytest.mark.parametrize("column", ["milestones", "actions", "cost_lower", "included", "condition"])
def test_plain_counts_and_costs_are_rechecked_at_any_version(stored, monkeypatch, column):
    for name in FORMULAS:
        raise_version(monkeypatch, name)
    root = stored("rough")
    forge(root, column, "77")
    assert f"{column} is not what" in complaint(root)


def test_the_detectors_reach_only_the_columns_of_one_version(stored, monkeypatch, tmp_path):
    root = stored("parcel")
    before = csv_rows(root / "report/trials.csv")
    assert any(
        row["oracle_proven_errors"] != "0" or row["candidate_errors"] != "0" for row in before
    )
    monkeypatch.setattr("parcelrun.analysis.results.detect", lambda *_: [])
    raise_version(monkeypatch, "findings")
    assert any("candidate_errors" in note for note in parcelrun.verify_study(root).notes)


@pytest.mark.parametrize("version", [0, 99])
def test_a_version_that_never_was_excuses_no_column(stored, version):
    root = stored("rough")
    forge(root, "progress", "0.9")
    (root / "report/summary.json").write_text(json.dumps({"formulas": {"progress": version}}))
    assert "no release up to this one has that version of the formula" in complaint(root)


def test_an_older_formula_is_noted_only_where_its_values_differ(stored, monkeypatch):
    raise_version(monkeypatch, "progress")
    root = stored("rough")
    assert not [note for note in parcelrun.verify_study(root).notes if "progress" in note]
    forge(root, "progress_area", "0.9")
    [note] = [note for note in parcelrun.verify_study(root).notes if "progress" in note]
    assert "differ from what the traces give today: progress_area" in note
