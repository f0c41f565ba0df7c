"""Findings in the report: findings.csv, and the list with frames."""

import re
from dataclasses import replace

import pytest
from support.reports import shown
from support.studies import READER, csv_rows, results, run, write_study

import parcelrun


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One trial of three errands, each given to the wrong person."""
    model = READER | {"options": {"fault": "ignore_name"}}
    environment = {"scenario": "errands", "errands": {"count": 3, "delays": [0]}}
    root = tmp_path_factory.mktemp("listing")
    return run(write_study(root, model, ["facts"], actions=30, environment=environment), jobs=1)


def test_the_report_lists_each_finding_and_writes_its_row(study, tmp_path):
    report = parcelrun.report_study(study.root, output=tmp_path)
    rows = csv_rows(tmp_path / "findings.csv")
    assert [(row["trial"], row["type"]) for row in rows] == [
        ("p01-facts", "memory_use_failure")
    ] * 3
    assert "findings.csv has a row for each." in report.page.read_text("utf-8")


def test_thousands_are_cut_short_with_the_confirmed_first_and_none_rejected(study):
    measured = results(study.root)
    [trial] = measured.trials
    one = trial.measured.findings[0]
    standings = ["rejected"] + ["candidate"] * 2000 + ["rater-confirmed"]
    many = [one.model_copy(update={"standing": standing}) for standing in standings]
    trial = replace(trial, measured=replace(trial.measured, findings=many))
    report = shown(replace(measured, trials=[trial]))
    listed = re.findall(r"memory use failure \(([\w-]+)\)", report.text)
    assert listed == ["rater-confirmed"] + ["candidate"] * 99
    assert "first 100 of 2,001 findings" in report.text


@pytest.mark.parametrize(("built_in", "has_frames"), [(True, True), (False, False)])
def test_a_bundle_shows_frames_only_of_the_built_in_game(study, monkeypatch, built_in, has_frames):
    public = replace(results(study.root), public=True)
    monkeypatch.setattr(type(public.plan), "built_in", built_in)
    assert ("image/png" in shown(public).html) == has_frames
