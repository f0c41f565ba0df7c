"""Format 1 studies that met faults, or have settings that a new manifest may not have."""

import tarfile
from pathlib import Path

import pytest

import parcelrun
from parcelrun.evidence.bundle import write_bundle
from parcelrun.evidence.study import Study

NAMES = [
    *("faults", "caps", "nocall", "clock", "reruns"),
    *("aborted", "schema", "openrouter", "anthropic", "ties"),
]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1-faults")
    with tarfile.open(Path(__file__).with_name("format-1-faults.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_it_verifies_and_every_stored_value_still_follows(studies, name):
    assert (studies / name / "report/trials.csv").exists()
    verified = parcelrun.verify_study(studies / name)
    assert verified.replayed
    assert not [note for note in verified.notes if "report" in note]


def test_one_with_many_faults_exports(studies, tmp_path):
    bundle = parcelrun.export_study(studies / "faults", output=tmp_path / "bundle.zip")
    assert parcelrun.verify_study(bundle).trials == 4


def test_a_key_that_was_frozen_among_the_options_is_not_exported(studies, tmp_path):
    study = Study(studies / "schema")
    study.plan.conditions[0].model.options["headers"] = {"auth": "Bearer sk-" + "a1" * 12}
    with pytest.raises(parcelrun.CheckFailed, match="seem to hold a key") as refusal:
        write_bundle(study, tmp_path, tmp_path / "bundle.zip", {}, ())
    assert "sk-" not in str(refusal.value)
    assert not list(tmp_path.iterdir())
