"""The free checks refuse what cannot be played, and pass only what they have seen."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from support.studies import run, write_study

from parcelrun import BadInput, check_study
from parcelrun.study.checks import check_pictures
from parcelrun.study.planning import draft_plan

HAIKU = {"provider": "anthropic", "name": "claude-haiku-4-5"}
FORGETFUL = """
class Forgetful:
    instructions = "Nothing is shown."
    part = None
    def __init__(self, settings): pass
    def read(self, store): return []
    def write(self, store, turn): return []
"""


@pytest.mark.parametrize(
    ("memory", "agent", "actions", "said"),
    [
        ("context", {"context_decisions": 99}, 200, None),
        ("context", {"context_decisions": 100}, 200, "100 by agent.context_decisions"),
        ("context", {"context_decisions": 104}, 100, None),
        ("context", {"context_decisions": 99, "window_frames": 2}, 200, "2 by agent.window_frames"),
        ("album", {"memory_max_images": 200, "memory_max_records": 200}, 200, "memory_max_images"),
        ("history", {"memory_max_images": 200, "memory_max_records": 200}, 200, None),
    ],
)
def test_more_pictures_than_the_model_takes_are_refused(tmp_path, memory, agent, actions, said):
    write_study(tmp_path, HAIKU, [memory], actions=actions, agent=agent)
    with pytest.raises(BadInput, match=said) if said else nullcontext():
        check_pictures(draft_plan(tmp_path))
    if said:
        with pytest.raises(BadInput, match="takes 100"):
            run(tmp_path)


@pytest.mark.slow
def test_a_plug_in_that_the_model_writes_is_checked_with_a_script_that_writes(tmp_path):
    season = {"scenario": "season", "season": {"load": 16, "questions": 4}}
    write_study(tmp_path, memories=["tally:Tally"], environment=season, actions=None)
    shutil.copy(Path(__file__).parents[2] / "examples/tally.py", tmp_path)
    passed = {each.name for each in check_study(tmp_path) if each.passed}
    assert {"isolation", "leak"} <= passed


@pytest.mark.slow
def test_a_check_that_saw_nothing_stored_does_not_pass(tmp_path):
    (tmp_path / "forgetful.py").write_text(FORGETFUL)
    memories = ["window", "state", "notes", "facts", "retrieval", "forgetful:Forgetful"]
    checks = {
        each.name: each
        for each in run(write_study(tmp_path, memories=memories, actions=1)).plan.checks
    }
    for name in ("isolation", "leak"):
        assert not checks[name].passed
        assert (
            checks[name].detail
            == "skipped for forgetful:Forgetful, which was not seen to store anything"
        )
