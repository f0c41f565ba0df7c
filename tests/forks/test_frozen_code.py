"""A study keeps its plug-ins' code, and a fork plays on with it or says why it cannot."""

import shutil
import zipfile

import pytest
from support.forging import complaint
from support.studies import run, trials, write_study

import parcelrun
from parcelrun import BadInput
from parcelrun.evidence.study import Study
from parcelrun.forks.create import refusal
from parcelrun.plugins.files import files_of_plugin
from parcelrun.study.planning import draft_plan

TRIAL = "p01-mine"
MINE = """
from parcelrun.evidence.events import Entry, MemoryChange
from words import WORD
class Mine:
    instructions = "A lookup shows the first decision."
    part = None
    def __init__(self, settings): pass
    def read(self, store): return []
    def write(self, store, turn):
        entry = Entry(content={"w": WORD})
        return [MemoryChange(operation="add", key=f"d{turn.step}", entry=entry)]
    def search(self, store, lookup): return [store["d0"]] if len(store) > 1 else []
"""


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    root = write_study(tmp_path_factory.mktemp("played"), memories=["mine:Mine"], actions=4)
    (root / "mine.py").write_text(MINE)
    (root / "words.py").write_text("WORD = 'frozen'")
    return run(root)


@pytest.fixture
def edited(played, tmp_path):
    root = shutil.copytree(played.root, tmp_path / "edited")
    (root / "mine.py").write_text(MINE.replace("from words import WORD", "WORD = 'edited'"))
    (root / "words.py").unlink()
    return root


def fork(root, output, **edit):
    return parcelrun.fork_study(root, TRIAL, step=3, pairs=1, output=output, **edit)


def test_an_edited_plugin_leaves_the_evidence_as_it_was(played, edited, tmp_path):
    assert parcelrun.verify_study(edited).study_sha256 == played.sha256
    assert files_of_plugin(edited, "mine:Mine") == {edited / "mine.py", edited / "words.py"}
    assert played.code_folder == played.root
    assert Study(edited).code_folder == edited / "frozen/code"
    bundle = parcelrun.export_study(edited)
    assert zipfile.ZipFile(bundle).read("mine.py").decode() == MINE
    assert parcelrun.verify_study(bundle).replayed
    with pytest.raises(BadInput, match=r"the original is frozen/code/mine\.py"):
        run(edited)
    (edited / "frozen/code/words.py").write_text("WORD = 'forged'")
    assert "frozen/code/words.py: changed" in complaint(edited)


def test_a_fork_has_the_frozen_code_and_a_copy_the_newest(edited, tmp_path):
    root = run(fork(edited, tmp_path / "fork", forget=["d1"])).root
    for trial in trials(root).values():
        assert trial.decisions[-1].changes[0].entry.content == {"w": "frozen"}
    copy = parcelrun.init_study(tmp_path / "copy", source=edited)
    assert "WORD = 'edited'" in (copy / "mine.py").read_text()


def test_an_edit_that_would_break_the_memory_is_refused(played, tmp_path):
    with pytest.raises(BadInput, match=r"cannot read the edited store: KeyError\('d0'\)"):
        fork(played.root, tmp_path / "fork", forget=["d0"])
    assert not (tmp_path / "fork").exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("words.py", "frozen", "other", "words.py"),
        ("manifest.yaml", "name: reader", "name: reader\n    seed: 1", "model.seed of intact"),
    ],
)
def test_intact_cannot_be_changed(played, tmp_path, name, old, new, said):
    root = fork(played.root, tmp_path / "fork", wipe=True)
    (root / name).write_text((root / name).read_text().replace(old, new))
    with pytest.raises(BadInput, match=f"so {said} cannot be changed"):
        draft_plan(root)


@pytest.mark.parametrize(
    ("step", "wipe", "key"), [(0, True, None), (4, True, None), (2, False, "d2")]
)
def test_the_viewer_is_told_the_reason_that_fork_gives(played, tmp_path, step, wipe, key):
    edit = {"wipe": wipe, "forget": [key] if key else []}
    with pytest.raises(BadInput) as refused:
        parcelrun.fork_study(played.root, TRIAL, step=step, output=tmp_path / "fork", **edit)
    assert refusal(played, played.find(TRIAL), step, wipe, key) == str(refused.value)
    assert refusal(played, played.find(TRIAL), 3, wipe, key) is None
