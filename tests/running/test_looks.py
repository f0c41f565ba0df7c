"""Studies that may stop early, from the manifest to a verified bundle."""

import json
import shutil
import zipfile

import pytest
from support.forging import complaint, rehash
from support.server import Server
from support.studies import READER, csv_rows, run, write_study

import parcelrun
from parcelrun import early_stopping as rule
from parcelrun.early_stopping import read_interims
from parcelrun.evidence.integrity import format_sums, read_sums
from parcelrun.evidence.study import Study
from parcelrun.study import runner
from parcelrun.study.checks import check_power
from parcelrun.study.planning import draft_plan

pytestmark = pytest.mark.slow

ERRANDS = {"scenario": "errands", "errands": {"count": 4, "distractors": 0}}
FIRST = "looks/08-pairs.json"


class Notes(runner.Observer):
    def __init__(self):
        self.said = []

    def noted(self, sentence):
        self.said.append(sentence)


def with_looks(root, looks, **blocks):
    analysis = {"looks": looks} | blocks.pop("analysis", {})
    return write_study(root, **{"pairs": looks[-1]} | blocks, analysis=analysis)


def edit_look(root, name=FIRST, **changes):
    look = json.loads((root / name).read_text())
    (root / name).write_text(json.dumps(look | changes))
    rehash(root)


def remove(root, *prefixes):
    sums = read_sums(root)
    for name in [name for name in sums if name.startswith(prefixes)]:
        del sums[name]
        (root / name).unlink()
    (root / "SHA256SUMS").write_text(format_sums(sums))


@pytest.fixture(scope="module")
def _stopped(tmp_path_factory):
    """`facts` beats `window` in each of the first 8 of 10 pairs."""
    root = with_looks(tmp_path_factory.mktemp("stopped"), [8, 10], actions=60, environment=ERRANDS)
    return run(root, jobs=10).root


@pytest.fixture(scope="module")
def _tied(tmp_path_factory):
    root = with_looks(tmp_path_factory.mktemp("tied"), [6, 7], actions=1, environment=ERRANDS)
    return run(root).root


@pytest.fixture
def stopped(_stopped, tmp_path):
    return shutil.copytree(_stopped, tmp_path / "stopped")


@pytest.fixture
def tied(_tied, tmp_path):
    return shutil.copytree(_tied, tmp_path / "tied")


def test_a_clear_result_stops_at_the_first_look_and_is_published_as_such(stopped):
    notes = Notes()
    parcelrun.run_study(stopped, observer=notes)
    assert notes.said == ["The study stopped early as planned, after 8 of 10 pairs."]
    study = Study(stopped)
    assert {slot.pair.number for slot in study.slots()} == set(range(1, 9))
    [look] = read_interims(study)
    assert (look.stops, look.level, look.tests[0].p) == (True, 0.04, 2 / 256)
    report = parcelrun.report_study(stopped)
    page = report.page.read_text()
    assert "stopped early as planned, after 8 of 10 pairs" in report.result
    assert "96% interval" in report.result and "overstate" in report.result
    assert "Interim:" not in page and "interim result" not in page and "unfinished" not in page
    assert "96% interval" in csv_rows(stopped / "report/tables/differences.csv")[0]
    bundle = parcelrun.export_study(stopped)
    assert FIRST in zipfile.ZipFile(bundle).namelist()
    assert not any("Only" in note for note in parcelrun.verify_study(bundle).notes)


def test_a_tie_goes_on_and_no_pair_begins_before_its_look(tied):
    study = Study(tied)
    first, last = read_interims(study)
    assert not first.stops and not last.stops
    for slot in study.slots():
        assert (study.trial(slot).started.time > first.time) == (slot.pair.number > 6)
    result = parcelrun.report_study(tied).result
    assert f"only by a p under {last.level:.3g}" in result
    assert "stopped early" not in result and "overstate" not in result
    assert parcelrun.verify_study(tied).notes == []


def test_a_stop_without_cause_is_caught(tied):
    remove(tied, "trials/p07", "looks/07")
    name = "looks/06-pairs.json"
    edit_look(tied, name, stops=True)
    assert "does not follow from its p-values" in complaint(tied)
    test = {"condition": "facts", "baseline": "window", "difference": 0.5, "p": 0.001}
    edit_look(tied, name, tests=[test])
    assert "not what the trials give" in complaint(tied)


def test_playing_on_past_a_stop_is_caught(stopped):
    edit_look(stopped, stops=False, level=0.001)
    run(stopped)
    assert "not what the trials give" in complaint(stopped)
    edit_look(stopped, stops=True, level=0.04)
    assert "it was played, though the study stopped at 8 pairs" in complaint(stopped)
    remove(stopped, FIRST)
    assert f"it was played, though {FIRST} is missing" in complaint(stopped)


def test_a_changed_formula_is_no_forgery_and_moves_no_level(stopped, monkeypatch):
    monkeypatch.setattr(rule, "alpha_spending", lambda looks, _: [0.001] * len(looks))
    assert "not what the trials give" in complaint(stopped)
    monkeypatch.setattr(rule, "VERSION", rule.VERSION + 1)
    assert any("were not rechecked" in note for note in parcelrun.verify_study(stopped).notes)
    assert "only by a p under 0.04" in parcelrun.report_study(stopped).result


def test_a_look_that_a_kill_left_unsealed_is_taken_again(stopped):
    look = json.loads((stopped / FIRST).read_text())
    remove(stopped, FIRST)
    (stopped / FIRST).write_text(json.dumps(look | {"stops": False}))
    assert "not in SHA256SUMS" in complaint(stopped)
    notes = Notes()
    parcelrun.run_study(stopped, observer=notes)
    said = " ".join(notes.said)
    assert "Interim analysis at 8 pairs: p is 0.00781, against an alpha of 0.04." in said
    assert "stopped early as planned" in said
    parcelrun.verify_study(stopped)


def test_a_failed_pair_is_left_out_of_its_look_and_not_replaced(tmp_path):
    root = with_looks(tmp_path, [6, 7], actions=1, environment=ERRANDS, trials={"max_reruns": 0})
    with pytest.raises(parcelrun.Halted):
        parcelrun.run_study(root, dry_run=False, jobs=1, max_cost=1e-9)
    parcelrun.abort_trial(root, "p01-window", "A test.")
    notes = Notes()
    with pytest.raises(parcelrun.ParcelrunError, match="Pair 1 could not"):
        parcelrun.run_study(root, max_cost=1000, observer=notes)
    assert [look.complete_pairs for look in read_interims(Study(root))] == [5, 6]
    assert any("only 5 are complete, which is too few" in note for note in notes.said)
    parcelrun.verify_study(root)


def test_a_joint_report_keeps_the_level_and_the_warning(stopped, tmp_path):
    settings = {"pairs": 9, "actions": 60, "environment": ERRANDS}
    other = run(write_study(tmp_path / "other", READER, ["state"], **settings)).root
    said = parcelrun.report_study(stopped, other, output=tmp_path / "joint").result
    assert "one of the studies stopped early as planned" in said
    assert "p under 0.04" in said and "overstate" in said and "Interim:" not in said


def test_check_says_what_each_look_can_show(tmp_path):
    memories = ["window", "facts", "state", "history", "summary"]
    check = check_power(draft_plan(with_looks(tmp_path, [8, 16, 24], memories=memories)))
    intro, first, second, _ = check.detail.splitlines()
    assert check.passed and "4 comparisons, all of which" in intro
    assert "8 pairs: no gap is enough. p must be under 0.0167, and is 0.031 at best" in first
    assert "16 pairs: 0.11 if it is steady" in second


def test_the_bill_gives_the_cost_of_a_stop_at_each_look(tmp_path):
    class Declining(runner.Observer):
        def quoted(self, bill):
            raise parcelrun.Halted(f"{bill.high / 2:.4f} {bill}")

    with Server() as server, pytest.raises(parcelrun.Halted) as quote:
        root = with_looks(tmp_path, [6, 12], model=server.model(), actions=2, environment=ERRANDS)
        parcelrun.run_study(root, dry_run=False, observer=Declining())
    half, _, bill = str(quote.value).partition(" ")
    assert f"${half} after 6 pairs" in bill


@pytest.mark.parametrize(
    ("looks", "blocks", "message"),
    [
        ([16, 8], {}, "rising"),
        ([8, 8], {}, "rising"),
        ([8], {}, "two or more"),
        ([4, 8], {}, "needs 6 pairs"),
        ([8, 16], {"pairs": 12}, "ends at 16, but trials.pairs is 12"),
        ([8, 16], {"memories": ["facts"]}, "needs a comparison"),
        ([8, 16], {"analysis": {"raters": ["ann"]}}, "withheld"),
        ([8, 16], {"environment": {"milestones": [{"id": "home"}]}}, "raters would label 'home'"),
    ],
)
def test_looks_that_cannot_work_are_refused(tmp_path, looks, blocks, message):
    with pytest.raises(parcelrun.BadInput, match=message):
        parcelrun.run_study(with_looks(tmp_path, looks, **blocks))


def test_one_episode_can_be_played_from_a_manifest_with_looks(tmp_path):
    root = with_looks(tmp_path / "study", [8, 16], actions=1, environment=ERRANDS)
    model = tmp_path / "model.yaml"
    model.write_text(json.dumps(READER))
    report = parcelrun.run_episode(root / "manifest.yaml", model, tmp_path / "one")
    assert len(report.trials) == 1
