"""FireRed as a Gymnasium environment, on the stand-in."""

import gymnasium
import pytest
from firered.acted import Acted
from gymnasium.utils.env_checker import check_env

import parcelrun
from parcelrun.study.planning import draft_plan, scheduled

ID = "parcelrun:FireRed-parcel-v1"
BUTTONS = ["UP", "DOWN", "LEFT", "RIGHT", "A", "B", "WAIT"]  # it has only part of the start menu


@pytest.fixture(autouse=True)
def acted(monkeypatch):
    monkeypatch.setattr("parcelrun.games.gym.Emulator", Acted)


def test_gymnasiums_own_checks_pass(rom):
    check_env(gymnasium.make(ID, rom=rom, buttons=BUTTONS).unwrapped)


@pytest.mark.parametrize(("mode", "options"), [("sync", {}), ("async", {"context": "fork"})])
def test_a_vector_plays(rom, mode, options):
    envs = gymnasium.make_vec(ID, 2, mode, options, rom=rom, oracle=True)
    before = envs.reset(seed=1)[1]["reading"]
    after = envs.step([2, 3])[4]["reading"]
    envs.close()
    assert [after[0].x, after[1].x] == [before[0].x - 1, before[1].x + 1]


def test_a_pair_starts_by_the_inputs_of_a_studys_pair(rom, tmp_path):
    root = parcelrun.init_study(tmp_path / "study", game="firered", rom=rom, pairs=2)
    plan = scheduled(root, draft_plan(root))
    env = gymnasium.make(ID, rom=rom).unwrapped
    for pair in plan.schedule:
        env.reset(seed=1, options={"pair": pair.number})
        played = env._console.machine._inputs
        assert each_frame(played) == each_frame(plan.start.inputs + pair.inputs)


def each_frame(inputs):
    return [button for button, frames in inputs for _ in range(frames)]
