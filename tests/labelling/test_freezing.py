"""From labels to the report's numbers."""

import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.labelling import STEPS, answer, error, reject_all
from support.reports import shown
from support.studies import results, rows, run, write_study

import parcelrun
import parcelrun.labelling.labels
from parcelrun.analysis import results as measuring
from parcelrun.analysis.timeline import Finding
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.integrity import read_sums
from parcelrun.evidence.study import Study
from parcelrun.games.courier.game import Courier
from parcelrun.labelling import frozen
from parcelrun.labelling.collect import Archive, adjudicator_session, rater_session, unblind
from parcelrun.labelling.frozen import RoomFigures, room_figures
from parcelrun.labelling.labels import MARGIN, ReviewWindow, unflagged_windows
from parcelrun.manifest.study import Environment

COUNTS = ("rater_confirmed_errors", "oracle_proven_errors", "candidate_errors", "uncertain_errors")


def finding(standing, start):
    kind = {"detector": "planted", "type": "fabrication", "severity": "minor", "note": "Planted."}
    steps = {"prior_step": start - 2, "start_step": start, "recovery_step": start + 2}
    return Finding(standing=standing, in_prompt=True, **kind, **steps)


@pytest.fixture
def planted(blind, monkeypatch):
    """Each trial has a proven error at step 4 and a candidate at step 8."""
    for module in (measuring, parcelrun.labelling.labels):
        found = [finding("oracle-proven", 4), finding("candidate", 8)]
        monkeypatch.setattr(module, "detect", lambda *_, found=found: found)
    return blind


def windows(root, start):
    candidates = Archive(Study(root)).round.candidates
    return [key for key, found in candidates.items() if found.start_step == start]


def counts(root):
    return [[row[name] for name in COUNTS] for row in rows(root)]


def shown_table(root, name):
    return {row[0]: list(row[1:]) for row in shown(results(root)).tables[name].rows}


def both(root):
    return [reject_all(rater_session(root, name)) for name in ("ann", "BOB")]


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [("CONFIRMED", [1, 1, 0, 0]), ("UNCERTAIN", [0, 1, 0, 1]), ("REJECTED", [0, 1, 0, 0])],
)
def test_verdicts_count_only_once_frozen(planted, verdict, expected):
    sums = read_sums(planted)
    for session in both(planted):
        for key in windows(planted, 4) + windows(planted, 8):
            session.save(answer(session, key, verdict))
    assert counts(planted) == [[None, 1, 1, 0]] * 2
    assert read_sums(planted) == sums
    unblind(Study(planted))
    assert counts(planted) == [expected] * 2
    assert read_sums(planted).keys() - sums == {frozen.FROZEN, "annotations/unblinded.json"}


def test_rates_are_given_twice_and_doubt_is_never_added(planted):
    assert shown_table(planted, "memory-errors")["Error rate, any fact shown"] == ["≥ 4.17"] * 2
    for session in both(planted):
        for key in windows(planted, 4):
            session.save(answer(session, key, "CONFIRMED", in_prompt=False, recovery_step=10))
        for key in windows(planted, 8):
            session.save(answer(session, key, "CONFIRMED", severity="material", recovery_step=15))
        for number, run_id in enumerate(session.material.brief.runs):
            session.save(error(run_id, f"{number:016}", 0, 2, "UNCERTAIN"))
    unblind(Study(planted))
    table, one = shown_table(planted, "memory-errors"), 100 / STEPS
    assert {name: values[0] for name, values in table.items()} == {
        "Rater-confirmed": 1,
        "Oracle-proven": 1,
        "Candidates, not judged": 0,
        "Uncertain": 1,
        "Candidates rejected": 0,
        "Error rate, fact in the prompt": one,
        "Error rate, any fact shown": 2 * one,
        "Material error rate, fact in the prompt": 0,
        "Material error rate, any fact shown": one,
        "Recovery cost, actions per trial": (6 - 4) + (15 - 8),  # the proof keeps its own span
    }


def test_the_bundle_is_anonymous_whole_and_outlives_the_detectors(planted, monkeypatch, tmp_path):
    ann, _ = both(planted)
    key = windows(planted, 8)[0]
    ann.save(answer(ann, key, "CONFIRMED", notes="Bob will miss this."))
    judge = adjudicator_session(planted)
    judge.save(answer(judge, key, "CONFIRMED", notes="ANN is right."))
    report = parcelrun.unblind_study(planted)
    assert sorted(row["rater_confirmed_errors"] for row in report.trials) == [0, 1]
    monkeypatch.setattr(measuring, "detect", lambda *_: [finding("oracle-proven", 20)])
    bundle = parcelrun.export_study(planted)
    with zipfile.ZipFile(bundle) as archive:
        names = [name for name in archive.namelist() if name.startswith("annotations/")]
        text = archive.read(frozen.FROZEN).decode()
    assert names == [frozen.FROZEN, "annotations/unblinded.json"]
    (case,) = (case for case in json.loads(text)["cases"] if case["disputed"])
    labels = {label["verdict"]: label for label in case["labels"]}
    assert case["ruling"]["notes"] == f"{labels['CONFIRMED']['rater']} is right."
    assert labels["CONFIRMED"]["notes"] == f"{labels['REJECTED']['rater']} will miss this."
    assert '"ann"' not in text.lower()
    assert "bob" not in text.lower()
    again = parcelrun.report_study(bundle, output=tmp_path / "again")
    for name in ("trials.csv", "tables/agreement.csv"):
        assert (again.page.parent / name).read_text() == (report.page.parent / name).read_text()
    assert parcelrun.verify_study(bundle).trials == 2
    (planted / frozen.FROZEN).write_text(text.replace("CONFIRMED", "UNCERTAIN"))
    with pytest.raises(CheckFailed, match=r"frozen\.json: does not match"):
        parcelrun.report_study(planted)


def test_each_stage_waits_for_the_one_before(planted):
    ann, key = reject_all(rater_session(planted, "ann")), windows(planted, 8)[0]
    for early in (adjudicator_session, parcelrun.unblind_study):
        with pytest.raises(BadInput, match=r"bob has \d+ labels left"):
            early(planted)
    with pytest.raises(BadInput, match="not one of the manifest's raters"):
        rater_session(planted, "eve")
    bob = reject_all(rater_session(planted, "bob"))
    bob.save(answer(bob, key, "UNCERTAIN"))
    with pytest.raises(BadInput, match="Disagreements left to rule on: 1"):
        unblind(Study(planted))
    judge = adjudicator_session(planted)
    with pytest.raises(BadInput, match="reason"):
        judge.save(answer(judge, key, notes=" "))
    with pytest.raises(BadInput, match="do not dispute"):
        judge.save(answer(judge, windows(planted, 4)[0], notes="Why not."))
    judge.save(answer(judge, key, notes="It was exploring."))
    with pytest.raises(BadInput, match="Adjudication has begun"):
        ann.save(answer(ann, key, "UNCERTAIN"))
    assert Study(planted).blind
    unblind(Study(planted))
    sums = read_sums(planted)
    unblind(Study(planted))
    assert not Study(planted).blind
    assert read_sums(planted) == sums
    with pytest.raises(BadInput, match="frozen"):
        judge.save(answer(judge, key, "CONFIRMED", notes="Second thoughts."))


def test_a_frozen_file_that_the_sums_do_not_list_counts_for_nothing(planted):
    both(planted)
    sums, before = (planted / "SHA256SUMS").read_bytes(), counts(planted)
    Archive(Study(planted)).freeze()
    assert counts(planted) != before
    (planted / "SHA256SUMS").write_bytes(sums)
    assert counts(planted) == before


@pytest.mark.parametrize("forge", [list.clear, list.pop, lambda x: x[0].update(run_id="0" * 16)])
def test_frozen_labels_that_do_not_fit_together_are_called_damaged(planted, forge):
    both(planted)
    Archive(Study(planted)).freeze()
    data = json.loads((planted / frozen.FROZEN).read_text())
    forge(data["cases"][0]["labels"])
    (planted / frozen.FROZEN).write_text(json.dumps(data))
    with pytest.raises(CheckFailed, match="damaged"):
        rows(planted)


def test_added_spans_are_matched_or_disputed(planted):
    ann, bob = both(planted)
    run_id = next(iter(ann.material.brief.runs))
    ann.save(error(run_id, "a" * 16, 12, 18))
    bob.save(error(run_id, "b" * 16, 13, 18))
    bob.save(error(run_id, "c" * 16, 20, None))
    ann.save(error(run_id, "d" * 16, 1, 2))
    ann.save(error(run_id, "d" * 16, 1, 2, "REJECTED"))
    judge = adjudicator_session(planted)
    assert [case.key for case in judge.disputes] == ["c" * 16]
    judge.save(error(run_id, "c" * 16, 20, None, "REJECTED") | {"notes": "A slip."})
    unblind(Study(planted))
    assert sorted(row["memory_recovery_cost"] for row in rows(planted)) == [2, 2 + 18 - 13]
    assert shown_table(planted, "agreement")["Added spans: F1"] == [2 / 3]


def test_raters_score_a_game_with_no_oracle_in_a_study_that_declared_none(tmp_path):
    (tmp_path / "game.gba").write_bytes(Courier().cartridge(Environment(), 5, None))
    game = {"game": "rom", "task": "Go out.", "milestones": [{"id": "out"}, {"id": "far"}]}
    root = write_study(tmp_path, memories=["window"], actions=10, environment=game)
    (root / "local.yaml").write_text("rom: game.gba")
    run(root)
    assert rows(root)[0]["progress"] is None
    for name, out, far, rooms in (("ann", 3, 9, "ABa"), ("bob", 4, None, "AB")):
        session = reject_all(rater_session(root, name))
        (run_id,) = session.material.brief.runs
        for milestone, step in (("out", out), ("far", far)):
            label = {"kind": "milestone", "run_id": run_id, "milestone": milestone}
            session.save(label | {"reached_step": step})
        for step, room in enumerate(rooms):
            session.save({"kind": "room", "run_id": run_id, "room": room, "step": step})
        with pytest.raises(BadInput, match=f"{name} has 1 label left"):
            Archive(Study(root)).finished_books()
        session.save({"kind": "rooms", "run_id": run_id})
    judge = adjudicator_session(root)
    assert [case.key for case in judge.disputes] == [f"{run_id}:far"]
    judge.save(label | {"reached_step": None, "notes": "It stops short."})
    unblind(Study(root))
    (row,) = rows(root)
    assert (row["progress"], row["progress_area"]) == (0.5, 0.3)  # from the fifth action of ten
    assert shown_table(root, "rooms") == {"window": [2, 2, 0.5]}
    labels = frozen.read_frozen(Study(root))
    assert room_figures(labels, ["p01-window"]) == RoomFigures(walks=2, rooms=2, returns=0.5)
    assert room_figures(labels, ["p02-window"]) is None


@given(st.lists(st.integers(20, 300), max_size=12), st.integers(0, 20), st.integers(0, 20))
def test_unflagged_windows_copy_the_shape_of_candidates_and_keep_clear(starts, back, on):
    lengths = {"a" * 16: 400, "b" * 16: 0}
    flagged = [
        ReviewWindow(run_id="a" * 16, prior_step=at - back, start_step=at, recovery_step=at + on)
        for at in starts
    ]
    drawn = unflagged_windows(lengths, flagged)
    assert len(drawn) == max(2, len(starts) // 2)
    for window in drawn:
        assert all(abs(window.start_step - at) > MARGIN for at in starts)
        assert window.recovery_step < 400
        shape = (window.start_step - window.prior_step, window.recovery_step - window.start_step)
        assert shape == (back, on) or not starts
