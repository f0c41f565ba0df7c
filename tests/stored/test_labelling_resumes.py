"""Labelling that a format 1 release began can be finished, and its frozen labels still read."""

import json
import tarfile
from dataclasses import asdict
from pathlib import Path

import pytest
from support.labelling import answer

import parcelrun
from parcelrun.evidence.study import Study
from parcelrun.labelling.collect import Archive, adjudicator_session, rater_session
from parcelrun.labelling.frozen import FROZEN, read_frozen, reliability
from parcelrun.labelling.packet import held_in_prompt


def test_the_second_rater_finishes_and_the_study_is_unblinded_and_exported(stored):
    root = stored("blind")
    begun = {path: path.read_bytes() for path in (root / "annotations").rglob("*.json*")}
    archive = Archive(Study(root))
    raters = [name.lower() for name in archive.study.plan.analysis.raters]
    idle, finished = sorted(raters, key=lambda name: len(archive.book(name).history()))
    given = archive.book(finished).current()
    second = rater_session(root, idle)
    for label in given.values():
        second.save(label.model_dump(exclude={"rater"}))
    key = next(iter(archive.round.brief.windows))
    other = "REJECTED" if given[key].confirms else "CONFIRMED"
    second.save(answer(second, key, other))

    judge = adjudicator_session(root)
    assert [case.key for case in judge.disputes] == [key]
    judge.save(answer(judge, key, "CONFIRMED", notes="The earlier fact was shown."))
    report = parcelrun.unblind_study(root)

    study = Study(root)
    assert {row["condition"] for row in report.trials} == {c.id for c in study.plan.conditions}
    assert {path: path.read_bytes() for path in begun} == begun
    assert "The blind was not measured" in report.page.read_text()
    figures = reliability(read_frozen(study))
    assert (figures.raters, figures.disagreements) == (2, 1)
    assert figures.raw_agreement == pytest.approx(1 - 1 / len(archive.round.brief.windows))
    assert parcelrun.verify_study(parcelrun.export_study(root)).trials == len(report.trials)


def test_a_packet_and_its_labels_file_are_finished_and_imported(stored, tmp_path):
    root = stored("blind")
    with tarfile.open(Path(__file__).with_name("format-1-packet.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    bob = rater_session(tmp_path / "packet.zip", "bob")
    (key,) = set(bob.material.brief.asked()) - bob.book.current().keys()
    ann = rater_session(root, "ann")
    label = ann.book.current()[key]
    held, whole = (held_in_prompt(each.material, label.run_id, 5) for each in (bob, ann))
    for part in ("recent", "memory", "goal"):
        assert held[part] == whole[part]
    bob.save({"kind": "opening", "run_id": label.run_id, "part": "words"})
    for left in ann.book.current().keys() - bob.book.current().keys():
        bob.save(ann.book.current()[left].model_dump(exclude={"rater"}))
    Archive(Study(root)).import_labels(bob.book.path, None)
    parcelrun.unblind_study(root)
    assert reliability(read_frozen(Study(root))).raw_agreement == 1


@pytest.mark.parametrize("name", ["labelled", "rom"])
def test_frozen_labels_keep_their_form_and_their_agreement(stored, name):
    root = stored(name)
    frozen = read_frozen(Study(root))
    assert frozen.model_dump_json(exclude_unset=True) + "\n" == (root / FROZEN).read_text()
    reported = json.loads((root / "report/summary.json").read_text())["agreement"]
    figures = asdict(reliability(frozen))
    assert figures.keys() == reported.keys()
    for figure, value in figures.items():
        assert value == pytest.approx(reported[figure]), figure
