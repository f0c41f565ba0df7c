"""Format 2 studies verify, measure the same, open, export, resume and fork, for ever."""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from starlette.testclient import TestClient
from support.comparing import require_within
from support.studies import csv_rows

import parcelrun
from parcelrun.labelling.collect import rater_session
from parcelrun.web.viewer import viewer

BUNDLE = Path(__file__).with_name("format-2.zip")
FINISHED = ["grid", "season", "errands", "fork", "looks", "helpers", "plugin-models", "labelled"]
PAUSED = ["paused", "paused-plugin"]
# Words from each note that `verify` gave when the study was stored. It may give no other.
NOTES = {
    "looks": ["stopped early as planned"],
    "helpers": ["nearest:Nearest was not run", "mem0@1 was not run"],
    "paused-plugin": [
        "mine:Mine was not run",
        "notebook:Notebook was not run",
        "tally:Tally was not run",
    ],
}
UNFINISHED_NOTES = ["report is older than 1", "No checksum covers 1", "1 of the 2 planned pairs"]
BUNDLE_NOTE = "only trials.csv was checked"
CLOCK_COLUMNS = ["milestones_per_hour", "wall_seconds", "median_latency_seconds", "stopped_seconds"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-2")
    with tarfile.open(Path(__file__).with_name("format-2.tar.xz")) as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(archive, tmp_path):
    """Gives a copy of one of the format 2 studies that README.md lists."""
    return lambda name: shutil.copytree(archive / name, tmp_path / name)


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text("utf-8"))


def records(root, trial):
    lines = (root / "trials" / trial / "trace.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def requests_from(step, root, trial):
    """The hash of each request from this step on."""
    calls = [record for record in records(root, trial) if record["event"] == "call_started"]
    return [call["prompt_sha256"] for call in calls if call["step"] >= step]


def require_verified(study, allowed_notes=()):
    verified = parcelrun.verify_study(study)
    assert verified.replayed
    if study.suffix == ".zip":
        allowed_notes = [*allowed_notes, BUNDLE_NOTE]
    for note in verified.notes:
        assert any(words in note for words in allowed_notes), note
    return verified


def require_same_report(old, new):
    """All but the wording, the layout of tables/, the usual intervals and the forgetting curve."""
    for name in ("trials", "choices", "findings", "repeats"):
        require_within(csv_rows(old / f"{name}.csv"), csv_rows(new / f"{name}.csv"), name)
    compared = csv_rows(old / "comparisons.csv")
    for before, after in zip(compared, csv_rows(new / "comparisons.csv"), strict=True):
        if after["bounded_low"]:
            before["bounded_low"], before["bounded_high"] = before.pop("low"), before.pop("high")
        require_within(before, after, "comparisons")
    summary = read_summary(old)
    assert summary.keys() <= read_summary(new).keys()
    del summary["result"], summary["limitations"]
    for condition in summary["conditions"].values():
        del condition["primary_interval"]
    if accuracy := summary.get("accuracy"):
        del accuracy["curve_skills"], accuracy["spans"]
        for own in accuracy["conditions"].values():
            del own["by_delay"]
            for share in [own["overall"], own["false_answers"], own["denials"], *own["by_skill"]]:
                (share or {}).pop("interval", None)
    require_within(summary, read_summary(new), "summary.json")


@pytest.mark.parametrize("name", [*FINISHED, *PAUSED, "blind"])
def test_it_verifies(archive, name):
    notes = NOTES.get(name, []) + (UNFINISHED_NOTES if name in PAUSED else [])
    verified = require_verified(archive / name, notes)
    assert verified.trials == len(csv_rows(archive / name / "report/trials.csv"))


@pytest.mark.parametrize("name", [*FINISHED, *PAUSED, "blind"])
def test_it_reports_the_same_values(archive, tmp_path, name):
    parcelrun.report_study(archive / name, output=tmp_path)
    require_same_report(archive / name / "report", tmp_path)


@pytest.mark.parametrize("name", [*FINISHED, *PAUSED, "blind"])
def test_it_opens_in_the_viewer(archive, name):
    root = archive / name
    page = TestClient(viewer(root), base_url="http://127.0.0.1")
    shown = {}
    for trial in page.get("/api/trials").json()["trials"]:
        if trial["state"] == "waiting":
            continue
        address = f"/api/runs/{trial['name']}"
        steps = shown[trial["name"]] = page.get(f"{address}/timeline").json()["steps"]
        frame = page.get(f"{address}/steps/{steps - 1}").json()["frame"]
        assert page.get(f"{address}/frames/{frame}.png").content.startswith(b"\x89PNG")
    played = {}
    for folder in (root / "trials").iterdir():
        events = [record["event"] for record in records(root, folder.name)]
        played[folder.name] = events.count("decision")
    if name == "blind":
        assert not shown.keys() & played.keys()
        assert sorted(shown.values()) == sorted(played.values())
    else:
        assert shown == played


@pytest.mark.parametrize("name", FINISHED)
def test_it_exports_a_bundle_that_verifies(archive, tmp_path, name):
    bundle = parcelrun.export_study(archive / name, output=tmp_path / "bundle.zip")
    verified = require_verified(bundle, NOTES.get(name, []))
    assert verified.study_sha256 == read_summary(archive / name / "report")["study_sha256"]
    assert verified.trials == len(csv_rows(archive / name / "report/trials.csv"))


def test_the_bundle_verifies_and_reports_the_same_values(tmp_path):
    assert require_verified(BUNDLE).trials == 8
    parcelrun.report_study(BUNDLE, output=tmp_path / "new")
    with zipfile.ZipFile(BUNDLE) as bundle:
        bundle.extractall(tmp_path / "old")
    require_same_report(tmp_path / "old/report", tmp_path / "new")


@pytest.mark.parametrize("name", PAUSED)
def test_a_paused_study_resumes_to_the_same_end(archive, stored, tmp_path, name):
    root = stored(name)
    played = {path: path.read_bytes() for path in root.glob("trials/*/trace.jsonl")}
    parcelrun.run_study(root, jobs=1, max_cost=5)
    for path, start in played.items():
        assert path.read_bytes().startswith(start)
    bundle = parcelrun.export_study(root)
    require_verified(bundle, NOTES.get(name, []))
    with zipfile.ZipFile(bundle) as packed:
        table = Path(packed.extract("report/trials.csv", tmp_path))
    expected = csv_rows(archive / "resumed" / f"{name}.csv")
    for row in expected:
        for column in CLOCK_COLUMNS:
            del row[column]
    require_within(expected, csv_rows(table), "trials.csv")


def test_a_study_that_stopped_at_a_look_plays_no_more(stored):
    root = stored("looks")
    parcelrun.run_study(root, jobs=1)
    assert len(list((root / "trials").iterdir())) == 16


def test_a_blind_study_is_labelled_to_the_end_and_unblinded(stored):
    root = stored("blind")
    with pytest.raises(parcelrun.BadInput, match="unblind"):
        parcelrun.export_study(root)
    ann, bob = (rater_session(root, rater) for rater in ("ann", "bob"))
    assert len(bob.book.current()) == 1
    for label in ann.book.current().values():
        bob.save(label.model_dump(exclude={"rater"}))
    report = parcelrun.unblind_study(root)
    assert {row["condition"] for row in report.trials} == {"left-arm", "right-arm"}
    assert sum(row["rater_confirmed_errors"] for row in report.trials) == 3
    require_verified(root)


@pytest.mark.parametrize(
    ("name", "trial", "step"),
    [("errands", "p01-facts", 4), ("season", "p01-album", 5), ("fork", "p01-edited", 8)],
)
def test_a_fork_is_asked_what_its_parent_was_asked(archive, tmp_path, name, trial, step):
    parent, fork = archive / name, tmp_path / "fork"
    parcelrun.fork_study(parent, trial, step=step, output=fork, pairs=1, wipe=True)
    parcelrun.run_study(fork, jobs=1, dry_run=False)
    assert require_verified(fork).trials == 2
    asked = requests_from(step, parent, trial)
    assert requests_from(step, fork, "p01-intact") == asked
    assert requests_from(step, fork, "p01-edited") != asked
