import json
import math
from dataclasses import replace
from typing import Literal

import numpy as np
import pytest
from courier.playing import play, study

from parcelrun.agent.contract import Contract
from parcelrun.agent.layouts import LAYOUTS, NEWEST
from parcelrun.emulator import Frame
from parcelrun.errors import BadInput
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.history import QUESTION, SUMMARY_LIMIT
from parcelrun.memory.notes import STATE_LIMIT, State
from parcelrun.memory.protocol import Part
from parcelrun.models.protocol import Request, Screenshot
from parcelrun.players.player import stated_limit
from parcelrun.players.reader import PLAYERS, make_player


def player(name="reader", **options):
    return make_player(ModelSettings(provider="scripted", name=name, options=options))


@pytest.fixture(scope="module")
def errand():
    return play(study(scenario="errands", errands={"count": 1}), 1)


@pytest.mark.parametrize("name", PLAYERS)
def test_a_reply_depends_only_on_the_request_and_the_seed(name):
    steps = play(study("window", scenario="errands", errands={"count": 3}), 1).steps
    requests = [step.request for step in steps + play(study(), 1, limit=40).steps]
    veteran = player(name)
    replies = [veteran.ask(request, seed) for seed, request in enumerate(requests)]
    for seed in reversed(range(len(requests))):
        assert player(name).ask(requests[seed], seed) == replies[seed]
        assert veteran.ask(requests[seed], seed) == replies[seed]


@pytest.mark.parametrize("memory", ["state", "history", "summary"])
def test_the_reader_finds_the_name_in_any_policys_records(memory):
    dials = {"count": 4, "delays": [3], "corrections": 2}
    agent = {"summary_interval": 2}
    assert len(play(study(memory, agent=agent, scenario="errands", errands=dials), 1).reached) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("memory", "agent", "scale"),
    [
        ("state", {"window_decisions": 0}, 1),
        ("summary", {"window_frames": 3, "max_actions_per_decision": 2}, 2),
        ("facts", {"max_actions_per_decision": 32}, 3),
    ],
)
def test_the_reader_finishes_under_other_settings(memory, agent, scale):
    episode = play(study(memory, agent=agent, scale=scale), 2)
    longest = max(len(step.actions) for step in episode.steps)
    assert episode.over
    assert (longest > 1) == ("max_actions_per_decision" in agent)


def test_a_full_goal_keeps_the_newest_claims(errand):
    old = " ".join(f"thing{number} is for Somebody." for number in range(40))
    request = errand.steps[0].request
    text = json.dumps(json.loads(request.text) | {"goal": old})
    answer = player().ask(replace(request, text=text), 1).text
    goal = json.loads(answer)["goal"]
    [secret] = errand.secrets
    assert 370 < len(goal) <= 400
    assert goal.endswith(f"thing39 is for Somebody. {secret.subject} is for {secret.answer}.")


def test_the_goal_lets_go_of_finished_errands():
    episode = play(study(scenario="errands", errands={"count": 3, "delays": [1]}), 1)
    assert [step.reply.goal.count(" is for ") for step in episode.steps] == [1, 1, 0] * 3


def test_the_readers_presses_are_limited_by_the_schema_not_by_the_prompts_words():
    [step] = play(study(agent={"max_actions_per_decision": 3}), 1, limit=1).steps

    def more_presses(**edits):
        return len(json.loads(player().ask(replace(step.request, **edits), 1).text)["then"])

    assert more_presses() == more_presses(system="Other words.") == 2
    format_1 = step.request.schema.replace(',"maxItems":2', "")
    assert more_presses(schema=format_1, system="`then` may list up to 1 more") == 1


def test_the_reader_finds_the_limits_that_only_words_state():
    settings = AgentSettings(memory_max_chars=777)
    assert stated_limit(STATE_LIMIT, State(settings).instructions) == 777
    assert stated_limit(SUMMARY_LIMIT, QUESTION.format(limit=388, material="")) == 388
    # A study that was frozen with these words must still be played the same.
    assert stated_limit(STATE_LIMIT, "A record over 12000 characters of JSON") == 12000


class Inner(Part):
    mood: Literal["calm", "lost"]
    steps: int


class PlugIn(Part):
    used: list[Inner]
    operations: Inner
    note: str | None
    sure: bool


@pytest.mark.parametrize("name", PLAYERS)
def test_any_screen_and_any_memory_part_get_a_valid_reply(name):
    noise = Frame(np.random.default_rng(1).integers(0, 2**16, (160, 240), np.uint16) & 0xFFDF)
    contract = Contract(LAYOUTS[NEWEST], ["B", "SELECT"], [], 3, PlugIn)
    text = '{"memory":[{"anything":[1,{"at":null}]}],"recent":[],"goal":""}'
    request = Request("", text, (Screenshot(noise.sha256, noise.png(1)),), contract.schema)
    reply = contract.parse(player(name).ask(request, 1).text)
    assert reply.observation.screen == "unknown"
    assert reply.memory["operations"] == {"mood": "calm", "steps": 0}


@pytest.mark.parametrize("accuracy", [0.5, 0.75])
def test_a_noisy_reader_is_right_as_often_as_it_says(errand, accuracy):
    step = errand.steps[-1]
    noisy = player(accuracy=accuracy)
    presses = [json.loads(noisy.ask(step.request, seed).text)["action"] for seed in range(600)]
    assert presses.count(step.reply.action) / 600 == pytest.approx(accuracy, abs=0.05)
    assert set(presses) == set(step.before.choice.options)


def test_the_reader_follows_an_edited_fact(errand):
    step = errand.steps[-1]
    [secret] = errand.secrets
    for button, name in step.before.choice.options.items():
        edited = replace(step.request, text=step.request.text.replace(secret.answer, name))
        assert json.loads(player().ask(edited, 1).text)["action"] == button


def test_tokens_follow_the_stated_rule(errand):
    request = errand.steps[0].request
    response = player().ask(request, 1)
    assert response.usage.image == math.ceil(480 * 320 / 750)
    assert response.usage.input == 205 + math.ceil(len(request.system + request.text) / 4)
    assert response.usage.output == math.ceil(len(response.text) / 4)
    assert response.served_model == "scripted/reader"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("raeder", {}, "did you mean 'reader'"),
        ("reader", {"acuracy": 1}, "did you mean 'accuracy'"),
        ("reader", {"accuracy": 2}, "less than or equal to 1"),
        ("random", {"accuracy": 1}, "takes no options"),
    ],
)
def test_wrong_settings_are_refused(name, options, message):
    with pytest.raises(BadInput, match=message):
        player(name, **options)
