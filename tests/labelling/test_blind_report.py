"""What the report says while a study is blind, and of the blind afterwards."""

import json
import shutil

import pytest
from support.labelling import answer, reject_all
from support.studies import csv_rows, run, write_study

import parcelrun
from parcelrun.errors import BadInput
from parcelrun.evidence.study import Study
from parcelrun.labelling.collect import Archive, rater_session


@pytest.fixture(scope="module")
def _played(tmp_path_factory):
    root = tmp_path_factory.mktemp("six-pairs")
    run(write_study(root, pairs=6, actions=4, analysis={"raters": ["ann"]}), jobs=1)
    return root


@pytest.fixture
def root(_played, tmp_path):
    return shutil.copytree(_played, tmp_path / "study")


def test_a_blind_report_is_the_same_for_every_condition(root):
    report = parcelrun.report_study(root)
    folder = report.page.parent
    files = {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert len(files) == 8
    rows = csv_rows(folder / "trials.csv")
    assert [row["condition"] for row in rows] == ["X", "Y"] * 6
    assert {name for row in rows for name in row if row[name]} == {"trial", "pair", "condition"}
    for name in ("comparisons", "repeats", "detours"):
        assert csv_rows(folder / f"{name}.csv") == []
    assert csv_rows(folder / "choices.csv") == []
    for text in (files["index.html"], files["summary.json"], report.result):
        assert not {"X", "Y", "facts", "window"} & set(text.replace('"', " ").split())
    assert json.loads(files["summary.json"])["spend_lower"] > 0
    assert not [note for note in parcelrun.verify_study(root).notes if "older" in note]
    with pytest.raises(BadInput, match="blind"):
        parcelrun.animate_trial(root, "p01-X")


@pytest.mark.parametrize(
    ("groups", "said"),
    [
        ({"window": 2, "facts": 1}, "The blind did not hold: R1 told"),
        ({"window": 1, "facts": 1}, "rightly in 6 of 12 cases, where chance gives 6.0"),
        ({"window": None, "facts": None}, "whether the blind held is unknown"),
    ],
)
def test_the_report_says_how_the_guesses_went_and_what_was_opened(root, groups, said):
    ann = reject_all(rater_session(root, "ann"))
    key, window = next(iter(ann.material.brief.windows.items()))
    ann.save({"kind": "opening", "run_id": window.run_id, "part": "words"})
    ann.save(answer(ann, key, "CONFIRMED", in_prompt=None))
    for run_id, trial in Archive(Study(root)).round.trials.items():
        ann.save({"kind": "guess", "run_id": run_id, "group": groups[trial.partition("-")[2]]})
    ann.save({"kind": "opening", "run_id": window.run_id, "part": "memory"})
    ann.save(answer(ann, key, "CONFIRMED", in_prompt=True))
    report = parcelrun.unblind_study(root)
    assert said in report.page.read_text()
    assert ("did not hold" in report.result) == ("did not hold" in said)
    windows = len(ann.material.brief.windows)
    opened = csv_rows(report.page.parent / "tables/openings.csv")
    assert [list(row.values())[1:] for row in opened] == [
        ["words", "1 of 12", f"1 of {windows}"],
        ["memory", "1 of 12", f"0 of {windows}"],
    ]
