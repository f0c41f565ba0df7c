"""Format 1 studies in a joint report."""

import tarfile
from pathlib import Path

import pytest
from support.studies import results, rows, run, write_study

import parcelrun
from parcelrun.analysis.comparisons import compare
from parcelrun.analysis.joining import join


def test_a_study_and_a_bundle_are_joined_and_keep_their_own_numbers(stored, tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1-partner.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    errands = stored("errands")
    bundle = parcelrun.export_study(tmp_path / "partner")
    joint = parcelrun.report_study(errands, bundle, output=tmp_path / "joint")
    assert "not planned together; the report leaves out 4 worlds" in joint.result
    compared = [(each.name, each.varied) for each in joint.summary.against_baseline]
    assert compared == [
        ("facts − window (study 1)", "memory"),
        ("history − window (study 2)", "memory"),
        ("history − window (study 1)", "memory"),
        ("window (study 2) − window (study 1)", "nothing"),
    ]
    joined = {row["trial"]: row for row in joint.trials}
    for number, study in enumerate([errands, tmp_path / "partner"], 1):
        for own in rows(study):
            row = joined.pop(f"{own['trial']} (study {number})")
            for column in ("world", "progress_area", "total_cost"):
                assert row[column] == own[column]
    assert not joined


def test_a_new_study_is_refused_with_advice_that_can_work(stored, tmp_path):
    new = write_study(tmp_path / "new", memories=["window"], actions=1)
    run(new)
    with pytest.raises(parcelrun.BadInput, match=r"rules\.layout.*no setting changes"):
        parcelrun.report_study(stored("parcel"), new, output=tmp_path / "joint")


def test_old_studies_gain_the_count_of_detours_but_not_its_test(stored):
    joined = join([results(stored("parcel"))])
    assert all(trial["detour_actions"] is not None for trial in joined.trials)
    [compared] = compare(joined)
    assert "actions" in compared.metrics and "detour_actions" not in compared.metrics
