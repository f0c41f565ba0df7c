"""Nights that a study adds to a game."""

import json

import gymnasium
from probes.stages import rehearsal
from support.studies import write_study

from parcelrun.study.planning import draft_plan


def test_an_added_night_clears_the_window_and_keeps_the_store(tmp_path):
    stage = rehearsal(write_study(tmp_path, environment={"night_every": 4}))
    facts = stage.plan.condition("facts")
    assert "once you have made 4 presses" in facts.prompt
    given = [json.loads(request.text) for request in stage.play("reader", facts, 10).requests]
    assert [len(each["recent"]) for each in given] == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert given[8]["memory"]
    assert not given[8]["goal"]


def test_presses_count_from_the_games_own_night_too():
    def nights(**settings):
        with gymnasium.make("parcelrun:Courier-errands-v1", **settings) as env:
            env.reset(seed=1)
            return [number for number in range(1, 40) if env.step(4)[4]["night"]]

    own, both = nights(), nights(night_every=3)
    assert set(own) < set(both)
    for before, night in zip([0, *both], both, strict=False):
        assert night - before == 3 or (night in own and night - before < 3)


def test_a_plan_without_added_nights_does_not_name_them(tmp_path):
    assert "night_every" not in draft_plan(write_study(tmp_path)).model_dump_json()
