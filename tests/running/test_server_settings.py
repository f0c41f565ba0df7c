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
from parcelrun.models.cost import most_pictures
from parcelrun.models.errors import named_limit
from parcelrun.models.registry import reply_in
from parcelrun.study.planning import draft_plan

PRICE = {"input": 3, "output": 15}
CACHED = PRICE | {"cached_input": 0.3}


def cut_off_at(tokens):
    usage = {"prompt_tokens": 1234, "completion_tokens": tokens}
    cut = Answer('{"observation": {"scr', finish="length", usage=usage)
    return Server(lambda number, _: cut if number == 1 else Answer())


@pytest.mark.parametrize("limit", [512, 8192])
def test_a_servers_own_output_limit_pauses_and_is_no_bad_reply(tmp_path, limit):
    with cut_off_at(limit) as server:
        write_study(tmp_path, server.model(max_output_tokens=32_768), ["window"], actions=2)
        with pytest.raises(parcelrun.Halted, match=rf"limit of {limit:,} tokens\.\nRaise or"):
            run(tmp_path)
        run(tmp_path)
    [row] = rows(tmp_path)
    assert (row["invalid_outputs"], row["decisions"]) == (0, 2)
    billed = [(1234, limit), server.ledger[0].tokens, server.ledger[2].tokens]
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


@pytest.mark.slow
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


def refusal(message, status=400):
    return Answer(status=status, body={"error": {"message": message}})


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("max_tokens is too large: 32768. This model supports at most 8000 completion", 8000),
        ("max_tokens: 32768 > 8192, the maximum for claude-3-5-haiku-20241022", 8192),
        ("maxOutputTokens is 32768 but the range is from 1 (inclusive) to 8193 (exclusive)", 8192),
        ("Range of max_tokens should be [1,16000]", 16_000),
        ("max_tokens may not exceed 2,048.", 2048),
        ('{"code": 1210, "id": "20015", "message": "bad max_tokens for gpt-4-1106"}', None),
        ("maximum context length is 9000 tokens; lower max_tokens", None),
    ],
)
def test_the_limit_that_a_server_names_is_found(message, limit):
    assert named_limit(message, 32_768) == limit


def test_a_reply_cut_off_at_a_limit_that_we_lowered_is_billed_and_pauses(tmp_path):
    def script(number, body):
        if body["max_tokens"] > 10_000:
            return refusal("max_tokens is too large. This model supports at most 10000.")
        usage = {"prompt_tokens": 1234, "completion_tokens": 10_000}
        return Answer("", finish="length", usage=usage) if number == 2 else Answer()

    with Server(script) as server:
        write_study(tmp_path, server.model(max_output_tokens=32_768), ["window"], actions=2)
        with pytest.raises(parcelrun.Halted, match=r"at 10,000 tokens.*\n.*set max_output_tokens"):
            run(tmp_path)
        run(tmp_path)
    [row] = rows(tmp_path)
    assert (row["invalid_outputs"], row["decisions"]) == (0, 2)
    billed = [
        (1234, 10_000),
        *(seen.tokens for seen in server.ledger if seen is not server.ledger[2]),
    ]
    assert row["total_cost"] == pytest.approx(sum(sent + 4 * got for sent, got in billed) / 1e6)
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize(
    "candidates",
    [[{"finishReason": "MAX_TOKENS"}], [{"content": {}, "finishReason": "STOP"}], [{}], []],
)
def test_thinking_that_uses_up_the_limit_names_it(tmp_path, monkeypatch, candidates):
    monkeypatch.setenv("GEMINI_API_KEY", "dummy")
    usage = {"promptTokenCount": 2003, "thoughtsTokenCount": 4093}
    answer = Answer(body={"candidates": candidates, "usageMetadata": usage})
    with Server(lambda *_: answer) as server:
        model = server.model(provider="gemini", base_url=server.root)
        with pytest.raises(parcelrun.Halted, match="max_output_tokens from 4096"):
            run(write_study(tmp_path, model, ["window"], actions=2))


@pytest.mark.parametrize(("name", "refusals"), [("gpt-5.5-pro", 0), ("gpt-6-cyber", 1)])
def test_a_model_that_only_responses_serves_plays(tmp_path, monkeypatch, name, refusals):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")

    def script(_, body):
        if "messages" in body:
            return refusal("This model is only supported in v1/responses.", 404)
        reply = reply_in("responses", name, {"content": json.dumps(REPLY)})
        reply["output"].insert(0, {"type": "reasoning", "content": [{"text": "hm"}]})
        return Answer(body=reply | {"usage": {"input_tokens": 900, "output_tokens": 25}})

    with Server(script) as server:
        model = server.model(provider="openai", name=name, reasoning_effort="high")
        run(write_study(tmp_path, model, ["window"], actions=2))
    [row] = rows(tmp_path)
    assert (row["invalid_outputs"], row["decisions"], row["total_cost"]) == (0, 2, 0.002)
    assert [seen.path for seen in server.ledger[refusals:]] == ["/v1/responses"] * 2
    body = server.ledger[-1].body
    assert (body["store"], body["max_output_tokens"]) == (False, 4096)
    assert (body["reasoning"], body["text"]["format"]["strict"]) == ({"effort": "high"}, True)
    assert body["input"][1]["content"][-1]["type"] == "input_image"
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize(
    ("provider", "name", "most"),
    [
        ("anthropic", "claude-haiku-4-5", 100),
        ("anthropic", "claude-sonnet-4-5-20250929", 100),
        ("anthropic", "claude-sonnet-4-20250514", 100),
        ("anthropic", "claude-sonnet-4-6", 600),
        ("openai", "gpt-6-luna", 1500),
        ("gemini", "gemini-3.8-flash", 3600),
        ("openai", "my-deployment", None),
    ],
)
def test_the_documented_limits_on_pictures(provider, name, most):
    assert most_pictures(ModelSettings(provider=provider, name=name)) == most


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("At most 4 image(s) may be provided in one prompt.", 500),
        ("Too much media: 0 document pages + 101 images > 100", 400),
        ("Exceeded maximum number of images (50) allowed in the request.", 400),
        ("Request Entity Too Large", 413),
    ],
)
def test_a_refusal_of_too_many_pictures_names_the_settings(tmp_path, message, status):
    with Server(lambda *_: refusal(message, status)) as server:
        write_study(tmp_path, server.model(), ["window"], actions=1)
        with pytest.raises(parcelrun.Halted, match="context_decisions or memory_max_images"):
            run(tmp_path)
    assert len(server.ledger) == 1
