"""A fork's report says all that sets its conditions apart from their parent."""

import pytest
from support.studies import READER, csv_rows, run, write_study

import parcelrun
from parcelrun.evidence.context import Steps

TRIAL = "p01-history"


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    root = tmp_path_factory.mktemp("parent")
    errands = {"scenario": "errands", "errands": {"count": 1, "delays": [4]}}
    model = READER | {"temperature": 0.25}
    return run(write_study(root, model, ["history"], actions=4, environment=errands))


def fork(parent, root, **edit):
    return parcelrun.fork_study(parent.root, TRIAL, step=2, output=root, pairs=1, **edit)


def test_it_shows_what_each_edited_key_held(parent, tmp_path):
    store = Steps(parent.trial(parent.find(TRIAL)), parent.plan.agent).store_before(2)
    run(fork(parent, tmp_path, forget=["d0"], contents={"d1": {"goal": "rest"}}))
    report = parcelrun.report_study(tmp_path)
    edits = [list(row.values()) for row in csv_rows(report.page.parent / "tables/edit.csv")]
    assert edits == [
        ["d0", store["d0"].text, "forgotten"],
        ["d1", store["d1"].text, '{"goal":"rest"}'],
    ]
    assert "Unlike the parent" not in report.result


@pytest.mark.parametrize("edit", [{"wipe": True}, {}])
def test_it_names_a_setting_that_the_manifest_changed(parent, tmp_path, monkeypatch, edit):
    monkeypatch.setattr("parcelrun.forks.records._departures", lambda *_: [])  # as 0.2.0 allowed
    manifest = fork(parent, tmp_path, **edit) / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace("temperature: 0.25", "temperature: 0.75"))
    run(tmp_path)
    result = parcelrun.report_study(tmp_path).result
    assert "“intact” plays with model.temperature 0.75 in place of 0.25" in result
    assert "unchanged" not in result
