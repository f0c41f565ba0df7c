"""Findings in the report: findings.csv, and the list with frames."""

from dataclasses import replace

import pytest
from support.studies import READER, csv_rows, results, run, write_study

import parcelrun
from parcelrun.report.errors import MOST_LISTED, findings
from parcelrun.report.tables import Gallery


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One trial of three errands, each given to the wrong person."""
    model = READER | {"options": {"fault": "ignore_name"}}
    environment = {"scenario": "errands", "errands": {"count": 3, "delays": [0]}}
    root = tmp_path_factory.mktemp("listing")
    return run(write_study(root, model, ["facts"], actions=30, environment=environment), jobs=1)


def galleries(section):
    return [block for block in section.blocks if isinstance(block, Gallery)]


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
    section = findings(replace(measured, trials=[trial]), None)
    assert len(galleries(section)) == MOST_LISTED
    assert "first 100 of 2,001 findings" in section.blocks[0]
    assert "rater-confirmed" in next(iter(galleries(section)[0].rows))


@pytest.mark.parametrize(("built_in", "shown"), [(True, True), (False, False)])
def test_a_bundle_shows_frames_only_of_the_built_in_game(study, monkeypatch, built_in, shown):
    public = replace(results(study.root), public=True)
    monkeypatch.setattr(type(public.plan), "built_in", built_in)
    rows = [row for gallery in galleries(findings(public, None)) for row in gallery.rows.values()]
    assert {picture is not None for row in rows for picture, _ in row} == {shown}
