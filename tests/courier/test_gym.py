"""The Gymnasium environments play as a study does."""

import copy
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image
from support.studies import run, write_study

from parcelrun import BadInput
from parcelrun.games.registry import GYM_IDS, resolve_scenario
from parcelrun.manifest.study import Environment

DIALS = {
    "parcel": {},
    "errands": {"count": 2},
    "season": {"load": 16, "questions": 2},
    "rounds": {"places": 16, "days": 4},
}


def make(scenario, **keywords):
    return gymnasium.make(f"parcelrun:Courier-{scenario}-v1", **DIALS[scenario] | keywords)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scenario", DIALS)
def test_gymnasiums_own_checks_pass(scenario):
    with make(scenario) as env:
        check_env(env.unwrapped)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("scenario", DIALS)
def test_a_vector_plays_as_its_environments_do_alone(scenario, mode):
    id = f"parcelrun:Courier-{scenario}-v1"
    envs = gymnasium.make_vec(id, 2, mode, max_actions=1, oracle=True, **DIALS[scenario])
    envs.reset(seed=3)
    screens, _, _, truncated, info = envs.step([4, 4])
    next_pairs = envs.step([4, 4])[4]["pair"]
    envs.close()
    with make(scenario, oracle=True) as env:
        env.reset(seed=4)
        alone = env.step(4)
    assert np.array_equal(screens[1], alone[0]) and info["reading"][1] == alone[4]["reading"]
    assert truncated.all() and list(next_pairs) == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("scenario", DIALS)
def test_a_seed_and_a_studys_presses_give_that_studys_trial(scenario, tmp_path):
    environment = {"scenario": scenario} | ({scenario: DIALS[scenario]} if DIALS[scenario] else {})
    settings = {"environment": environment, "trials": {"seed": 7}}
    study = run(write_study(tmp_path, memories=["facts"], pairs=2, actions=400, **settings))
    weights = {each.id: each.weight for each in study.plan.scenario.milestones}
    trial = study.trial(study.find("p02-facts"))
    actions = [action for _, _, action in trial.actions()]
    with make(scenario, oracle=True, scale=2) as env:
        env.reset(seed=7)
        first, info = env.reset()
        assert (info["seed"], info["pair"], info["reading"]) == (7, 2, trial.started.reading)
        assert np.array_equal(env.reset(seed=7, options={"pair": 2})[0], first)
        for action in actions:
            number = env.unwrapped.buttons.index(action.button)
            screen, reward, terminated, truncated, info = env.step(number)
            assert info == {"night": action.reading.boundary == "night", "reading": action.reading}
            assert reward == sum(weights[each.milestone] for each in action.reached)
            assert (terminated, truncated) == (action is actions[-1], False)
    assert np.array_equal(screen, Image.open(trial.frame_path(actions[-1].frame)).convert("RGB"))


def test_the_oracle_is_told_only_on_request():
    with make("errands") as env:
        assert set(env.reset(seed=1)[1]) == {"night", "seed", "pair"}
        assert set(env.step(0)[4]) == {"night"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"count": 99}, "errands.count"),
        ({"load": 16}, "unknown key 'load'"),
        ({"max_actions": 0}, "max_actions"),
    ],
)
def test_a_bad_keyword_is_named(keywords, message):
    with pytest.raises(BadInput, match=message):
        make("errands", **keywords)


def test_a_bad_action_option_or_missing_rom_is_named():
    with make("parcel") as env:
        env.reset(seed=1)
        env.step(0)
        with pytest.raises(BadInput, match="from 0 to 7"):
            env.step(-1)
        with pytest.raises(BadInput, match="'pair', a number from 1"):
            env.reset(options={"pair": 0})
    with pytest.raises(BadInput, match="rom=PATH"):
        gymnasium.make("parcelrun:FireRed-parcel-v1")


def test_a_scenario_that_changes_needs_a_new_id():
    named = {id: Environment(**given) for id, given in GYM_IDS.items() if given}
    versions = {id: resolve_scenario(environment).version for id, environment in named.items()}
    assert versions == {
        "Courier-parcel-v1": 2,
        "Courier-errands-v1": 2,
        "Courier-season-v1": 1,
        "Courier-rounds-v1": 1,
        "FireRed-parcel-v1": 2,
    }


@pytest.mark.parametrize(
    "first", ["", "import parcelrun.cli.main, sys; assert 'gymnasium' not in sys.modules;"]
)
def test_the_ids_are_found_whichever_package_is_imported_first(first):
    program = f"{first}import gymnasium; gymnasium.make('parcelrun:Courier-parcel-v1').reset()"
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("played", [None, 0, 9])
def test_a_copy_plays_alike_and_apart(clone, played):
    def go_on(env):
        if played is None:
            env.reset(seed=3)
        steps = [env.step(action % 5) for action in range(20)]
        return [(pixels.tobytes(), *rest) for pixels, *rest in steps], env.reset()[1]

    with make("parcel", oracle=True) as env:
        if played is not None:
            env.reset(seed=3)
            for action in range(played):
                env.step(action % 5)
        with clone(env) as twin:
            assert go_on(twin) == go_on(env)
