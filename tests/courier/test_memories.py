"""`reader` under `notes`, `retrieval`, `album` and `context`, through the real loop."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.studies import rows, run, trials, write_study

import parcelrun
from parcelrun.evidence.study import Study
from parcelrun.memory.protocol import BuiltInMemory
from parcelrun.memory.registry import memory_traits

pytestmark = pytest.mark.slow

NEW = ("notes", "retrieval", "album", "context")
HARD = {"count": 8, "held": 8, "corrections": 4, "delays": [2], "distractors": 1}


@pytest.fixture(scope="module")
def errands(tmp_path_factory):
    environment = {"scenario": "errands", "errands": HARD}
    root = tmp_path_factory.mktemp("errands")
    run(write_study(root, memories=NEW, actions=200, environment=environment))
    return root


def test_reader_delivers_every_errand_and_the_study_verifies(errands):
    assert {row["condition"]: row["progress"] for row in rows(errands)} == dict.fromkeys(NEW, 1)
    parcelrun.verify_study(errands)


def season(root, memories, **dials):
    environment = {"scenario": "season", "season": {"load": 64} | dials}
    run(write_study(root, memories=memories, actions=200, environment=environment))
    return {row["condition"]: row["progress"] for row in rows(root)}


def test_reader_answers_all_that_season_puts_in_words(tmp_path):
    skills = ["recall", "update", "link", "order", "count", "place"]
    assert season(tmp_path, NEW, questions=12, skills=skills) == dict.fromkeys(NEW, 1)


def test_only_a_memory_with_pictures_knows_how_people_look(tmp_path):
    progress = season(tmp_path, NEW[1:], questions=10, skills=["look"])
    assert progress["retrieval"] < progress["album"] == progress["context"] == 1


def test_a_new_built_in_memory_takes_one_file_and_its_entry_in_the_registry(tmp_path):
    """In a copy of the package, since trials run in processes that import it anew."""
    package = shutil.copytree(Path(parcelrun.__file__).parent, tmp_path / "src/parcelrun")
    shutil.copy(Path(__file__).with_name("diary.py"), package / "memory")
    registry = package / "memory/registry.py"
    listed = registry.read_text().replace('"window": Window,', '"window": Window, "diary": Diary,')
    registry.write_text(f"from parcelrun.memory.diary import Diary\n{listed}")

    root = tmp_path / "study"
    environment = {"scenario": "season", "season": {"load": 16, "skills": ["link"]}}
    blocks = {"environment": environment, "agent": {"memory_max_records": 1}}  # not its cap
    write_study(root, memories=["diary"], actions=None, **blocks)
    code = "import parcelrun as p; p.run_study('study'); assert not p.verify_study('study').notes"
    variables = os.environ | {"PYTHONPATH": str(package.parent)}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=variables, check=True)

    assert [row["progress"] for row in rows(root)] == [1]
    [trial] = trials(root).values()
    assert all(decision.reply.memory == {"files": []} for decision in trial.decisions)
    assert Study(root).plan.conditions[0].policy_version == 3


def test_a_plug_in_has_the_default_traits_without_being_imported():
    assert memory_traits("nowhere:Mine") is BuiltInMemory
