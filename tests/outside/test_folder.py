"""An outside agent's folder as a store."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parcelrun import limits
from parcelrun.errors import Halted
from parcelrun.evidence.bundle import KeyTest
from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import Entry, MemoryChange
from parcelrun.memory import folder as folders
from parcelrun.memory.folder import TooLarge, changes_in, restore

NAMES = st.sampled_from(["a", "b.md", ".hidden", "in/deep/c", "in/d", "日本 語"])
FOLDERS = st.dictionaries(NAMES, st.binary() | st.text().map(str.encode))


def files_in(folder):
    found = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


@settings(max_examples=25)
@given(st.lists(FOLDERS, max_size=3))
def test_the_logged_changes_give_each_days_folder_back(days):
    store = {}
    for files in days:
        with TemporaryDirectory() as evening, TemporaryDirectory() as morning:
            for name, data in files.items():
                Path(evening, name).parent.mkdir(parents=True, exist_ok=True)
                Path(evening, name).write_bytes(data)
            logged = [change.model_dump_json() for change in changes_in(Path(evening), store)]
            apply_changes(store, map(MemoryChange.model_validate_json, logged))
            restore(Path(morning), store)
            assert files_in(Path(morning)) == files
            assert changes_in(Path(morning), store) == []


def test_no_link_is_followed_and_no_pipe_is_waited_for(tmp_path):
    work, private = tmp_path / "work", tmp_path / "private"
    for folder in (work, private):
        folder.mkdir()
    (private / "answers").write_text("Bexani")
    (work / "file").symlink_to(private / "answers")
    (work / "folder").symlink_to(private)
    os.mkfifo(work / "pipe")
    (work / os.fsdecode(b"\xff")).touch()
    changes = changes_in(work, {})
    assert [change.key for change in changes] == ["file", "folder", "pipe", r"\udcff"]
    assert all(change.rejected and not change.entry for change in changes)
    assert changes_in(work / "folder", {}) == []


def test_a_folder_may_reach_each_limit_and_not_pass_it(tmp_path):
    for number in range(limits.FOLDER_FILES):
        (tmp_path / str(number)).write_bytes(bytes(limits.FOLDER_BYTES // limits.FOLDER_FILES))
    logged = sum(len(change.model_dump_json()) for change in changes_in(tmp_path, {}))
    assert limits.FOLDER_BYTES < logged < limits.TRACE_LINE_BYTES
    (tmp_path / "one more").mkdir()
    with pytest.raises(TooLarge):
        changes_in(tmp_path, {})
    (tmp_path / "one more").rmdir()
    with (tmp_path / "0").open("ab") as file:
        file.write(b"x")
    with pytest.raises(TooLarge):
        changes_in(tmp_path, {})


def test_a_store_cannot_write_outside_the_folder(tmp_path):
    (tmp_path / "work").mkdir()
    with pytest.raises(Halted, match="outside the working folder"):
        restore(tmp_path / "work", {"../x": Entry(content={"text": ""})})
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("before", [b"", b"a", b"ab"])
def test_the_home_folder_is_masked_in_a_text_and_found_in_a_binary(tmp_path, monkeypatch, before):
    monkeypatch.setattr(folders, "HOME", "/home/someone")
    files = {
        "binary": before + b"\0/home/someone/a",
        "text": b"~/a /home/someone/a in /home/someone",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    binary, text = changes = changes_in(tmp_path, {})
    paths = KeyTest()
    paths.add("/home/someone", "holds a local path")
    assert paths.in_text(binary.model_dump_json()) and not paths.in_text(text.model_dump_json())
    restore(tmp_path / "morning", {change.key: change.entry for change in changes})
    assert files_in(tmp_path / "morning") == files
