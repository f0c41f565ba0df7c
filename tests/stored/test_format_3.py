"""Format 3 studies verify, measure the same, open and export, for ever."""

import json
import tarfile
from pathlib import Path

import pytest
from starlette.testclient import TestClient
from support.comparing import require_within
from support.studies import csv_rows

import parcelrun
from parcelrun.web.viewer import viewer

STUDIES = ["rounds", "fork", "harder", "nights", "service", "agent", "reuse"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-3")
    with tarfile.open(Path(__file__).with_name("format-3.tar.xz")) as packed:
        packed.extractall(folder, filter="data")
    return folder


def figures(path):
    if path.suffix == ".csv":
        return csv_rows(path)
    return json.loads(path.read_text("utf-8")) | {"result": None, "limitations": None}


@pytest.mark.parametrize("name", [*STUDIES, "sweep"])
def test_it_reports_the_same_values(archive, tmp_path, name):
    parcelrun.report_study(archive / name, output=tmp_path)
    old = archive / name / "report"
    stored = [path.relative_to(old) for path in old.rglob("*.*")]
    assert "trials.csv" in [path.name for path in stored]
    for path in stored:
        require_within(figures(old / path), figures(tmp_path / path), str(path))


@pytest.mark.parametrize("name", STUDIES)
def test_it_verifies_and_opens_in_the_viewer(archive, name):
    rows = csv_rows(archive / name / "report/trials.csv")
    verified = parcelrun.verify_study(archive / name)
    assert (verified.replayed, verified.trials) == (True, len(rows))
    page = TestClient(viewer(archive / name), base_url="http://127.0.0.1")
    for row in rows:
        address = f"/api/runs/{row['trial']}"
        timeline = page.get(f"{address}/timeline").json()
        assert timeline["actions"] == int(row["actions"])
        frame = page.get(f"{address}/steps/{timeline['steps'] - 1}").json()["frame"]
        assert page.get(f"{address}/frames/{frame}.png").content.startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*STUDIES, "sweep"])
def test_it_exports_a_bundle_that_verifies(archive, tmp_path, name):
    bundle = parcelrun.export_study(archive / name, output=tmp_path / "bundle.zip")
    assert parcelrun.verify_study(bundle).replayed


def test_the_bundle_of_a_suite_verifies():
    verified = parcelrun.verify_study(Path(__file__).with_name("format-3.zip"))
    assert (verified.replayed, verified.trials) == (True, 4)
