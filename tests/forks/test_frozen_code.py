"""A study keeps its plug-ins' code, and a fork plays on with it or says why it cannot."""

import shutil
import zipfile

import pytest
from support.forging import complaint
from support.server import Answer, Server
from support.studies import run, trials, write_study

import parcelrun
from parcelrun import BadInput
from parcelrun.evidence.study import Study
from parcelrun.forks.create import refusal
from parcelrun.forks.records import served_to_parent
from parcelrun.plugins.files import files_of_plugin
from parcelrun.study.create import edited_plugins
from parcelrun.study.planning import draft_plan
from parcelrun.study.runner import Observer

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


@pytest.mark.slow
def test_a_fork_has_the_frozen_code_and_a_copy_the_newest(edited, tmp_path):
    root = run(fork(edited, tmp_path / "fork", forget=["d1"])).root
    for trial in trials(root).values():
        assert trial.decisions[-1].changes[0].entry.content == {"w": "frozen"}
    copy = parcelrun.init_study(tmp_path / "copy", source=edited)
    assert "WORD = 'edited'" in (copy / "mine.py").read_text()


def test_an_edit_that_breaks_the_memory_is_named_by_the_run(tmp_path):
    root = write_study(tmp_path / "old", memories=["mine:Mine"], actions=4)
    (root / "mine.py").write_text(MINE.replace("store): return []", "store): return FIRST(store)"))
    with (root / "mine.py").open("a") as file:
        file.write("FIRST = lambda store: ['d0'] if 'd2' in store and store['d0'] else []")
    (root / "words.py").write_text("WORD = 'frozen'")
    with pytest.raises(parcelrun.ParcelrunError, match="KeyError"):
        run(fork(run(root).root, tmp_path / "fork", forget=["d0"]))


def test_init_says_which_plugin_it_took_as_edited(played, edited, tmp_path):
    for source, names in [(played.root, []), (edited, ["mine.py"])]:
        copy = parcelrun.init_study(tmp_path / f"copy{len(names)}", source=source)
        assert edited_plugins(source, copy) == names


def test_the_data_that_a_plugin_names_is_part_of_it(tmp_path):
    root = write_study(tmp_path / "old", memories=["mine:Mine"], actions=4)
    (root / "mine.py").write_text(MINE)
    names = "'keep.txt', 'prompts/own.md', 'manifest.yaml', 'agent.md', 'report/trials.csv'"
    (root / "words.py").write_text(f"WORD = 'w'\nNAMES = {names}")
    (root / "prompts").mkdir(exist_ok=True)
    for name in ("keep.txt", "prompts/own.md", "notes.txt"):
        (root / name).write_text("8")
    parcelrun.report_study(root)
    run(root)
    files = {"mine.py", "words.py", "keep.txt", "prompts/own.md"}
    assert files_of_plugin(root, "mine:Mine") == {root / name for name in files}
    (root / "keep.txt").write_text("1")
    assert (fork(root, tmp_path / "fork", wipe=True) / "keep.txt").read_text() == "8"


def test_a_file_that_changes_during_the_checks_is_not_frozen(tmp_path):
    class Editor(Observer):
        def quoted(self, bill):
            (tmp_path / "keep.txt").write_text("1")

    write_study(tmp_path, memories=["mine:Mine"], actions=1)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "words.py").write_text("WORD = 'keep.txt'")
    with pytest.raises(BadInput, match=r"keep\.txt was edited during the checks"):
        parcelrun.run_study(tmp_path, dry_run=False, observer=Editor())


def test_a_fork_knows_which_model_served_its_parent(tmp_path):
    with Server(lambda *_: Answer()) as server:
        parent = run(write_study(tmp_path / "old", server.model(), ["history"], actions=2))
        root = parcelrun.fork_study(
            parent.root, "p01-history", step=1, pairs=1, wipe=True, output=tmp_path / "fork"
        )
        study = run(root)
    served = trials(parent.root)["p01-history"].calls[0].answer.served_model
    assert list(served_to_parent(study)) == [(study.plan.conditions[0].model, served)]
    assert list(served_to_parent(parent)) == []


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
