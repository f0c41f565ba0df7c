"""The two settings that lower a bill: the flex tier, and a window that drops several at once."""

import json

import pytest
from pydantic import ValidationError
from ruamel.yaml import YAML
from support.caching_server import CachingServer
from support.server import REPLY, Answer, Server, read_request
from support.studies import trials, write_study

import parcelrun
from parcelrun.errors import Halted
from parcelrun.evidence.study import Study
from parcelrun.manifest.model import ModelSettings, parse_model
from parcelrun.models.cost import find_price
from parcelrun.models.errors import Retries
from parcelrun.models.protocol import Response
from parcelrun.players.reader import make_player
from parcelrun.study.create import manifest_text
from parcelrun.study.runner import Observer

NAME = "gpt-5.6-terra"
USAGE = {"prompt_tokens": 2000, "completion_tokens": 100}


def served_at(tier, **more):
    choice = {"message": {"content": json.dumps(REPLY)}, "finish_reason": "stop"}
    body = {"model": NAME, "service_tier": tier, "choices": [choice], "usage": USAGE}
    return Answer(body=body, **more)


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")

    def run(model, budget, memory="window", **agent):
        condition = {"id": "a", "memory": memory, "model": model}
        manifest = {"design": "single", "conditions": [condition], "trials": {"pairs": 1}}
        manifest |= {"budget": budget, "agent": agent}
        (tmp_path / "manifest.yaml").write_text(json.dumps(manifest))
        parcelrun.run_study(tmp_path, dry_run=False)
        parcelrun.verify_study(tmp_path)
        study = Study(tmp_path)
        return study.trial(study.slots()[0])

    return run


def flex(server, **more):
    return {
        "provider": "openai",
        "name": NAME,
        "base_url": server.url,
        "service_tier": "flex",
    } | more


@pytest.mark.slow
def test_waiting_for_capacity_is_free_and_off_the_clock(play):
    def script(number, body):
        if number == 0:
            return Answer(status=429, body={"error": {"message": "Resource Unavailable"}})
        return served_at("flex" if number == 1 else "default", delay=1.1)

    with Server(script) as server:
        trial = play(flex(server), {"max_actions": 2, "max_wall_time_seconds": 1})
    assert trial.stop.reason == "ACTION_BUDGET_EXHAUSTED"
    assert {seen.body["service_tier"] for seen in server.ledger} == {"flex"}
    *turned_away, at_flex, at_default = (call.cost for call in trial.calls)
    standard = find_price(ModelSettings(provider="openai", name=NAME)).price
    assert turned_away == [0]
    assert at_flex == pytest.approx((2000 * standard.input + 100 * standard.output) / 2e6)
    assert at_default is None


def test_a_call_served_at_a_dearer_tier_counts_for_no_less_than_it_cost(play):
    with Server(lambda number, body: served_at("priority")) as server:
        trial = play(flex(server, max_output_tokens=100), {"max_actions": 1})
    standard = find_price(ModelSettings(provider="openai", name=NAME)).price
    at_priority = 2 * (2000 * standard.input + 100 * standard.output) / 1e6
    assert trial.spend().upper >= at_priority


@pytest.mark.parametrize("status", [408, 504])
def test_a_call_that_never_leaves_the_queue_pauses_the_study(play, status):
    def script(number, body):
        is_first_request = not json.loads(text(body))["recent"]
        return served_at("flex") if is_first_request else Answer(status=status)

    def text(body):
        return read_request(body).text

    with Server(script) as server, pytest.raises(Halted, match="down or busy"):
        play(flex(server), {"max_actions": 2}, technical_retries=0)


@pytest.mark.parametrize(("is_flex", "least", "most"), [(True, 3600, 3900), (False, 140, 180)])
def test_flex_waits_an_hour_for_capacity(is_flex, least, most):
    retries = Retries(5, is_flex)
    waited = 0
    while not retries.used_up:
        waited += retries.count(Response(outcome="busy", status=429), seed=7)
    assert least < waited < most


def test_flex_is_refused_or_unpriced_where_there_is_none():
    with pytest.raises(ValidationError, match="only for the providers openai and gemini"):
        ModelSettings(provider="anthropic", name="claude-sonnet-5-5", service_tier="flex")
    with pytest.raises(ValidationError, match="also given in options"):
        ModelSettings(
            provider="openai", name=NAME, service_tier="flex", options={"service_tier": 1}
        )
    assert find_price(ModelSettings(provider="openai", name="gpt-4o", service_tier="flex")) is None
    gemini = ModelSettings(provider="gemini", name="gemini-4-argon", service_tier="flex")
    assert "flex" in find_price(gemini).source
    assert gemini.timeout_seconds == 1800


@pytest.mark.parametrize(
    ("drop", "held"), [(3, [0, 1, 2, 3, 4, 2, 3, 4, 2]), (9, [0, 1, 2, 3, 4, 1, 2, 3, 4])]
)
def test_a_full_window_drops_several_and_the_prompt_says_so(play, drop, held):
    with Server() as server:
        play(server.model(), {"max_actions": 9}, "summary", window_decisions=4, window_drop=drop)
    requests = [read_request(seen.body) for seen in server.ledger]
    shown = [json.loads(request.text) for request in requests]
    assert [len(each["recent"]) for each in shown] == held
    assert [len(each["memory"]) for each in shown] == list(range(9))
    assert f"its oldest {min(drop, 4)} decisions are dropped at once" in requests[0].system


@pytest.mark.parametrize(
    ("models", "memories", "drop"),
    [
        (["openai:gpt-6-sol"], [], 6),
        (["openrouter:anthropic/claude-sonnet-5.5"], [], 6),
        (["gemini:gemini-3.5-flash", "anthropic:claude-opus-5"], [], 6),
        (["anthropic:claude-haiku-4-5", "gemini:gemini-3.5-flash"], [], None),
        (["openai:gpt-6-sol"], ["state", "history"], None),
        (["scripted:reader"], [], None),
    ],
)
def test_init_writes_the_drop_where_it_pays(models, memories, drop):
    text = manifest_text("s", None, None, None, [*map(parse_model, models)], memories, None)
    assert YAML().load(text)["agent"].get("window_drop") == drop


class Quoted(Observer):
    def quoted(self, bill):
        self.bill = bill


def test_the_likely_bill_counts_on_the_flex_price_and_on_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    observer = Quoted()
    reader = make_player(ModelSettings(provider="scripted", name="reader"))
    with CachingServer(lambda body: reader.ask(read_request(body), 0).text) as server:
        model = {"provider": "openai", "name": NAME, "service_tier": "flex"}
        model["base_url"] = server.root
        write_study(tmp_path, model, ["window"], actions=30, agent={"window_drop": 6})
        parcelrun.run_study(tmp_path, dry_run=False, observer=observer)
    [trial] = trials(tmp_path).values()
    costs = [call.finished.cost for call in trial.calls]
    assert observer.bill.high == pytest.approx(sum(cost.uncached for cost in costs), rel=0.15)
    assert sum(cost.total for cost in costs) < observer.bill.high
    assert "no thinking, retries or cache discount" in str(observer.bill)
    assert "price of the flex tier" in str(observer.bill)
