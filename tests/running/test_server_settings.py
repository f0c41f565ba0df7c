"""A server's own limits, counts and rates are never taken for the model's or the user's."""

import json

import pytest
from pydantic import ValidationError
from support.metered import Metered
from support.server import REPLY, Answer, Server
from support.studies import rows, run, write_study

import parcelrun
from parcelrun.manifest.load import STORED
from parcelrun.manifest.model import ModelSettings
from parcelrun.study.planning import draft_plan

PRICE = {"input": 3, "output": 15}
CACHED = PRICE | {"cached_input": 0.3}


def cut_off_at(tokens):
    usage = {"prompt_tokens": 1234, "completion_tokens": tokens}
    cut = Answer('{"observation": {"scr', finish="length", usage=usage)
    return Server(lambda number, _: cut if number == 1 else Answer())


def test_a_servers_own_output_limit_pauses_and_is_no_bad_reply(tmp_path):
    with cut_off_at(512) as server:
        write_study(tmp_path, server.model(), ["window"], actions=2)
        with pytest.raises(parcelrun.Halted, match=r"limit of 512 tokens\.\nRaise or remove"):
            run(tmp_path)
        run(tmp_path)
    [row] = rows(tmp_path)
    assert (row["invalid_outputs"], row["decisions"]) == (0, 2)
    billed = [(1234, 512), server.ledger[0].tokens, server.ledger[2].tokens]
    assert row["total_cost"] == pytest.approx(sum(sent + 4 * got for sent, got in billed) / 1e6)
    parcelrun.verify_study(tmp_path)


def test_the_same_limit_from_the_user_makes_a_bad_reply(tmp_path):
    with cut_off_at(512) as server:
        run(write_study(tmp_path, server.model(max_output_tokens=512), ["window"], actions=2))
    assert rows(tmp_path)[0]["truncated_outputs"] == 1


class Uncounting(Metered):
    def answer(self, number, body):
        text = super().answer(number, body).text
        return Answer(text, usage={"prompt_tokens": 100, "completion_tokens": 100})


def test_a_live_check_goes_by_the_passwords_where_the_count_never_moves(tmp_path):
    with Uncounting() as server:
        write_study(
            tmp_path, server.model(), ["window"], environment={"scenario": "errands"}, actions=None
        )
        assert "arrives whole" in parcelrun.check_study(tmp_path, live=True)[-1].detail
        server.context = 2000
        with pytest.raises(parcelrun.CheckFailed, match="repeats words from a short prompt"):
            parcelrun.check_study(tmp_path, live=True)


@pytest.mark.parametrize(
    ("provider", "price", "missing"),
    [
        ("openai", PRICE, "cached_input"),
        ("gemini", CACHED | {"tiers": [PRICE | {"above_input_tokens": 9}]}, "cached_input"),
        ("anthropic", CACHED, "cache_write"),
    ],
)
def test_a_price_for_a_public_server_needs_its_cache_rates(provider, price, missing):
    settings = {"provider": provider, "name": "new", "price": price}
    with pytest.raises(ValidationError, match=f"add {missing}"):
        ModelSettings.model_validate(settings)
    assert ModelSettings.model_validate(settings, context=STORED).price.input == 3
    assert ModelSettings.model_validate(settings | {"base_url": "http://127.0.0.1:9"}).price
    assert ModelSettings.model_validate(settings | {"price": {"input": 0, "output": 0}}).price


def test_a_control_call_is_not_charged_to_the_clock(tmp_path):
    answers = [Answer(), Answer(status=500), Answer(delay=1.5), Answer()]
    with Server(lambda number, _: answers[number]) as server:
        write_study(tmp_path, server.model(), ["window"], actions=2, agent={"technical_retries": 0})
        study = run(tmp_path)
    trial = study.trial(study.slots()[0])
    assert trial.calls[2].is_control
    assert trial.calls[2].finished.elapsed - trial.calls[1].finished.elapsed < 1


def test_a_key_that_only_describes_the_press_is_no_command(tmp_path):
    text = json.dumps(REPLY | {"action_confidence": 0.9, "moveJustification": "It is open."})
    with Server(lambda *_: Answer(text)) as server:
        run(write_study(tmp_path, server.model(), ["window"], actions=1))
    assert rows(tmp_path)[0]["invalid_outputs"] == 0


def test_no_default_clock_ends_a_trial_on_a_slow_server(tmp_path):
    plan = draft_plan(write_study(tmp_path, actions=1500))
    slowest = plan.max_decisions * plan.conditions[0].model.timeout_seconds
    assert plan.budget.max_wall_time_seconds > slowest
