"""What other programs do to a study: stray files, line ends, zipping, and reading it as it runs."""

import hashlib
import json
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.forging import TRACE, complaint
from support.server import Answer, Server
from support.studies import run, write_study

import parcelrun
from parcelrun import limits
from parcelrun.evidence.integrity import files_under, format_sums, read_sums, require_integrity
from parcelrun.evidence.study import Study
from parcelrun.verify.study import schedule_problems

STRAY = ("notes.txt", "Thumbs.db", ".DS_Store", "trace.jsonl~", "trace (1).jsonl", "shot.png")
FOLDERS = (
    "",
    "trials",
    "trials/p01-facts",
    "trials/p01-facts/frames",
    "frozen",
    "start",
    "probes/x",
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = write_study(tmp_path_factory.mktemp("original"), pairs=2, actions=3)
    run(root)
    return root


@pytest.fixture(scope="module")
def bundle(original, tmp_path_factory):
    return parcelrun.export_study(original, output=tmp_path_factory.mktemp("out") / "b.zip")


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "study")


def unlist(root, prefix):
    sums = {name: sum for name, sum in read_sums(root).items() if not name.startswith(prefix)}
    (root / "SHA256SUMS").write_text(format_sums(sums))


def exported(root):
    return zipfile.ZipFile(parcelrun.export_study(root)).namelist()


def test_a_stray_file_is_neither_hashed_nor_exported(root, original, bundle):
    strays = [root / folder / name for folder in FOLDERS for name in STRAY]
    for path in strays:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("private")
    unlist(root, "trials/p01-facts/")
    run(root)
    assert read_sums(root) == read_sums(original)
    assert files_under(root / "start") == []
    assert exported(root) == zipfile.ZipFile(bundle).namelist()
    for path in strays:
        path.unlink()
    parcelrun.verify_study(root)


def test_a_stray_file_that_was_hashed_may_go_and_is_not_exported(root):
    note = "trials/p01-facts/notes.txt"
    (root / note).write_text("private")
    sums = read_sums(root) | {note: hashlib.sha256(b"private").hexdigest()}
    (root / "SHA256SUMS").write_text(format_sums(sums))
    assert note not in exported(root)
    parcelrun.verify_study(root / "bundle.zip")
    (root / note).unlink()
    parcelrun.verify_study(root)
    study = Study(root)
    study.hashes.files["start/notes.txt"] = "0" * 64
    assert study.changed_files() == []


@pytest.mark.parametrize(
    "name",
    [
        "trials/p01-facts copy/trace.jsonl",
        "trials/p01r1-facts/trace.jsonl",
        f"trials/p01-facts/frames/{'0' * 64}.png",
        "annotations/unblinded.json",
    ],
)
def test_an_added_file_that_would_be_read_is_caught(root, name):
    (root / name).parent.mkdir(exist_ok=True)
    shutil.copy(root / TRACE, root / name)
    with pytest.raises(parcelrun.CheckFailed, match=name):
        parcelrun.report_study(root)


def test_a_kill_between_a_stop_and_its_checksums(root):
    unlist(root, "trials/p02-")
    assert len(parcelrun.report_study(root).trials) == 4
    assert "No checksum covers 2 of the 4" in parcelrun.verify_study(root).notes[0]
    with pytest.raises(parcelrun.BadInput, match="no checksums yet"):
        parcelrun.export_study(root)
    (root / "bundle.json").write_text("{}")
    assert "p02-facts/trace.jsonl: not in SHA256SUMS" in complaint(root)


@pytest.mark.slow
def test_a_running_study_verifies_at_any_moment(tmp_path):
    looks = 0
    with Server(lambda *_: Answer(delay=0.01)) as server, ThreadPoolExecutor() as pool:
        running = pool.submit(run, write_study(tmp_path, server.model(), pairs=4, actions=3), 2)
        while not running.done():
            if (tmp_path / "trials").exists():
                looks += 1
                require_integrity(Study(tmp_path))
                assert not list(schedule_problems(Study(tmp_path)))
                if looks % 10 == 0:
                    parcelrun.verify_study(tmp_path)
        running.result()
    assert looks


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("has_attributes", [True, False])
def test_a_clone_with_autocrlf(root, tmp_path, has_attributes):
    if not has_attributes:
        (root / ".gitattributes").unlink()
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=a", "-c", "user.email=a@b"]
    for command in ("init", "add .", "commit -m study", "clone . ../clone"):
        subprocess.run([*git, *command.split()], cwd=root, check=True, capture_output=True)
    clone = tmp_path / "clone"
    assert (b"\r\n" not in (clone / TRACE).read_bytes()) == has_attributes
    assert parcelrun.verify_study(clone).study_sha256 == Study(root).sha256
    if not has_attributes:
        with pytest.raises(parcelrun.CheckFailed, match="autocrlf"):
            run(clone)
    (clone / TRACE).write_bytes((clone / TRACE).read_bytes().replace(b'"goal":"', b'"goal":"x'))
    assert TRACE in complaint(clone)


def test_a_bundle_zipped_inside_a_folder(bundle, tmp_path):
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile(tmp_path / "b.zip", "w") as new:
        new.writestr("my study/", "")
        new.writestr("__MACOSX/my study/._bundle.json", "x")
        for name in old.namelist():
            new.writestr(f"my study/{name}", old.read(name))
    assert parcelrun.verify_study(tmp_path / "b.zip").trials == 4


@pytest.mark.parametrize(
    "name", ["frozen/hashes.json", "SHA256SUMS", "annotations/frozen.json", TRACE]
)
def test_a_small_bundle_that_swells_is_refused_before_unpacking(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bundle.json", json.dumps({}))
        archive.writestr(name, " " * 5_000_000)
    with pytest.raises(parcelrun.BadInput, match="over the limit"):
        parcelrun.verify_study(tmp_path / "b.zip")
