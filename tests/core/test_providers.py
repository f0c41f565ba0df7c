"""Each provider through its real SDK, against a loopback server."""

import json
import socket
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import Answer, Server

from parcelrun import limits
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Usage
from parcelrun.manifest.load import STORED, read_yaml, validate
from parcelrun.manifest.model import ModelSettings, Price, parse_model
from parcelrun.models.cost import cost_of, derive, find_price
from parcelrun.models.errors import is_substitute, same_model, without_account
from parcelrun.models.protocol import Request, Screenshot
from parcelrun.models.registry import make_model

KEY = "sk-planted/0123456789"
PROVIDERS = ["openai-compatible", "openai", "openrouter", "anthropic", "gemini"]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "enum": ["x"]}}}
REQUEST = Request("fixed", "changing", (Screenshot("0", b"png"),), json.dumps(SCHEMA))
PRICE = Price(input=3, output=15, cached_input=0.3, cache_write=3.75)


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("TEST_KEY", f" {KEY}\n")


def model(provider, server, **settings):
    url = server.root if provider in ("anthropic", "gemini") else server.url
    upstream = "one" if provider == "openrouter" else None
    given = {"name": "m", "base_url": url, "api_key_env": "TEST_KEY", "upstream": upstream}
    return make_model(ModelSettings(provider=provider, **given | settings))


def ask(provider, answer, **settings):
    """One call to a server that gives this answer. Returns the response and what the server saw."""
    with Server(lambda *_: answer) as server:
        response = model(provider, server, **settings).ask(REQUEST, 0)
    assert len(server.ledger) == 1, "an SDK made a request of its own"
    return response, server.ledger[0]


OPENAI_USAGE = {
    "prompt_tokens": 2000,
    "prompt_tokens_details": {"cached_tokens": 1200, "cache_write_tokens": 300},
    "completion_tokens": 500,
    "completion_tokens_details": {"reasoning_tokens": 400},
}
ANTHROPIC_USAGE = {
    "input_tokens": 500,
    "cache_read_input_tokens": 1200,
    "cache_creation_input_tokens": 300,
    "output_tokens": 500,
    "output_tokens_details": {"thinking_tokens": 400},
}
GEMINI_USAGE = {
    "promptTokenCount": 2000,
    "cachedContentTokenCount": 1200,
    "candidatesTokenCount": 100,
    "thoughtsTokenCount": 400,
}
BYOK = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}


@pytest.mark.parametrize(
    ("provider", "usage", "source", "total"),
    [
        # 500 × 3 + 1,200 × 0.3 + 300 × 3.75 + 500 × 15 = 10,485 millionths of a dollar
        ("openai-compatible", OPENAI_USAGE, "derived", 0.010485),
        ("openai", OPENAI_USAGE, "derived", 0.010485),
        (
            "openai-compatible",
            OPENAI_USAGE | {"completion_tokens": 100, "total_tokens": 2500},
            "derived",
            0.010485,
        ),
        ("anthropic", ANTHROPIC_USAGE, "derived", 0.010485),
        # 800 × 3 + 1,200 × 0.3 + (100 + 400) × 15 = 10,260
        ("gemini", GEMINI_USAGE, "derived", 0.01026),
        ("openrouter", OPENAI_USAGE | {"cost": 0.0123}, "reported", 0.0123),
        ("openrouter", OPENAI_USAGE | BYOK, "reported", 0.021),
    ],
)
def test_usage_gives_the_exact_cost(provider, usage, source, total):
    response, _ = ask(provider, Answer("hello", usage=usage))
    cost = cost_of(response, PRICE)
    counted = response.usage
    assert (response.text, response.served_model, response.response_id) == (
        "hello",
        "served-1",
        "id-0",
    )
    assert (counted.input, counted.cached_input, counted.output, counted.reasoning) == (
        2000,
        1200,
        500,
        400,
    )
    assert (cost.source, cost.total, cost.uncached) == (source, total, 0.0135)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_schema_key_and_settings_reach_the_server_with_the_fixed_text_first(provider):
    settings = {"reasoning_effort": "low", "options": {"extra": 77}}
    if provider != "anthropic":
        settings["temperature"] = 0.25
    _, seen = ask(provider, Answer("x"), **settings)
    wire = json.dumps(seen.body)
    for expected in (json.dumps(SCHEMA), '"low"', '"extra": 77', "32768"):
        assert expected.lower() in wire.lower()
    assert ('"temperature": 0.25' in wire) == ("temperature" in settings)
    assert wire.index("changing") < wire.index("cG5n")
    assert any(value.endswith(KEY) for value in seen.headers.values())
    assert "temperature" not in json.dumps(ask(provider, Answer("x"))[1].body)


def test_what_is_particular_to_each_provider():
    pin = {"only": ["one"], "allow_fallbacks": False, "require_parameters": True}
    assert ask("openrouter", Answer("x"))[1].body["provider"] == pin
    assert "cache_control" in ask("anthropic", Answer("x"))[1].body["system"][0]
    assert "prompt_cache_options" in ask("openai", Answer("x"), name="gpt-5.6")[1].body
    assert "prompt_cache_options" not in ask("openai", Answer("x"), name="gpt-5-mini")[1].body
    with pytest.raises(BadInput, match="no setting 'seed'"):
        ask("anthropic", Answer("x"), seed=1)
    with pytest.raises(BadInput, match="sets 'max_tokens' itself"):
        ask("openai", Answer("x"), options={"max_tokens": 10**6})


def test_a_local_server_is_never_sent_the_openai_account(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Proxy-Key: {KEY}")
    assert KEY not in str(ask("openai-compatible", Answer("x"), api_key_env=None)[1].headers)


@pytest.mark.parametrize("provider", ["openai-compatible", "openrouter"])
def test_the_openai_account_does_not_replace_another_providers_key(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer account")
    headers = str(ask(provider, Answer("x"))[1].headers)
    assert KEY in headers
    assert "account" not in headers


def error(status, message, **headers):
    return Answer(status=status, body={"error": {"message": message}}, headers=headers)


@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic", "gemini"])
def test_faults_are_classed_and_priced(provider):
    cases = [
        *((Answer(status=status), "busy", 0) for status in (408, 409, 429, 500, 503, 529)),
        *((Answer(status=status), "denied", 0) for status in (400, 401, 402, 403, 404, 407, 418)),
        (Answer(status=307, headers={"Location": "/elsewhere"}), "denied", 0),
        (error(429, "insufficient_quota"), "denied", 0),
        (error(400, "Your credit balance is too low"), "denied", 0),
        (error(429, "GenerateRequestsPerDayPerProject"), "denied", 0),
        (error(429, "slow down", **{"Retry-After": "86400"}), "denied", 0),
        (error(402, "in flight", **{"Retry-After": "1"}), "busy", 0),
        (error(400, "maximum context length is 8192"), "context_overflow", 0),
        (error(400, "response_format is unsupported"), "schema_unsupported", 0),
        (Answer(status=504), "lost", None),
        (Answer(status=524, body=b"<html>"), "lost", None),
        (error(502, "upstream request timeout"), "lost", None),
        (error(429, "Your prepayment credits are depleted."), "denied", 0),
        (error(429, "Your account is not active, please check your billing"), "denied", 0),
        (error(500, "image input is not supported"), "denied", 0),
        (error(500, "model requires more system memory"), "denied", 0),
        (error(400, "Grammar compilation timed out."), "busy", 0),
        (error(400, "filtered by Azure OpenAI's content management policy"), "refused", 0),
        (Answer("x", finish="never_seen", usage={"other": 1}), "denied", None),
        (Answer(body={"error": {"code": 502}}), "busy", None),
        (Answer(body={"error": {"code": 401}}), "denied", None),
        (Answer(body=b"<html>"), "lost", None),
        (Answer(body=b" " * (limits.RESPONSE_BYTES + 1)), "lost", None),
        (Answer(drop=True), "lost", None),
        (Answer("x", usage={"other": 1}), "answered", None),
    ]
    with Server(lambda number, _: cases[number][0]) as server:
        client = model(provider, server)
        for number, (_, outcome, cost) in enumerate(cases):
            response = client.ask(REQUEST, 0)
            assert (number, response.outcome, cost_of(response, PRICE).total) == (
                number,
                outcome,
                cost,
            )
            assert len(server.ledger) == number + 1
    assert ask(provider, Answer("x", finish="length"))[0].outcome == "truncated"
    assert ask(provider, Answer("x", finish="content_filter"))[0].outcome == "refused"
    assert "Timeout" in ask(provider, Answer("x", delay=1), timeout_seconds=0.4)[0].error


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_unreachable_server_costs_nothing(provider):
    with socket.socket() as closed, Server() as server:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        response = model(provider, server, base_url=url).ask(REQUEST, 0)
    assert (response.outcome, cost_of(response, PRICE).total) == ("unreachable", 0)


def test_each_way_of_asking_for_a_wait():
    assert ask("openai", error(429, "", **{"Retry-After": "7"}))[0].retry_after == 7
    past = error(429, "", **{"Retry-After": "Thu, 01 Jan 2015 00:00:00 GMT"})
    assert ask("openai", past)[0].retry_after == 0
    body = {"error": {"details": [{"retryDelay": "12s"}]}}
    assert ask("gemini", Answer(status=429, body=body))[0].retry_after == 12


WORDS = st.sampled_from(
    [
        *("choices", "message", "content", "usage", "text", "candidates", "parts", "cost", "model"),
        *("prompt_tokens", "input_tokens", "usageMetadata", "promptTokenCount", "\ud800"),
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
)


def test_any_json_body_can_be_read_priced_and_stored():
    with Server() as server:
        clients = [model(provider, server) for provider in PROVIDERS]

    @given(JSON)
    def check(body):
        for client in clients:
            response = client.interpret(body)
            assert (cost_of(response, PRICE).total or 0) >= 0
            assert f"{response.text}{response.served_model}".encode()

    check()


def test_listed_prices_are_frozen_with_their_tiers_and_never_guessed():
    def price(provider, name, **more):
        entry = find_price(ModelSettings(provider=provider, name=name, **more))
        return entry and entry.price

    sonnet = price("anthropic", "claude-sonnet-4-5-20250929")
    assert (sonnet.input, sonnet.output, sonnet.cached_input, sonnet.cache_write) == (
        3,
        15,
        0.3,
        3.75,
    )
    assert derive(Usage(input=200_000, output=0), sonnet).total == 0.6
    assert derive(Usage(input=200_001, output=0), sonnet).total == 1.200006
    assert price("anthropic", "claude-sonnet-4-5-made-up") is None
    assert price("openai", "gpt-4o", options={"service_tier": "priority"}) is None
    assert price("openai-compatible", "gpt-4o", base_url="http://127.0.0.1:1") is None


@pytest.mark.parametrize("example", ["atomic", "episodic"])
def test_the_examples_name_current_priced_models(example):
    manifest = read_yaml(Path(__file__).parents[2] / "examples" / f"{example}.yaml")
    for condition in manifest["conditions"]:
        assert find_price(ModelSettings(**condition["model"]))
        assert condition["model"]["name"] != "gpt-5-mini"


LIMITED = {"type": "array", "maxItems": 3, "items": {"type": "string", "maxLength": 9}}
LIMITED_REQUEST = replace(REQUEST, schema=json.dumps({"properties": {"maxLength": LIMITED}}))


def limits_in(seen):
    wire = json.dumps(seen.body)
    return [word for word in ("properties", '"maxItems": 3', '"maxLength": 9') if word in wire]


@pytest.mark.parametrize(
    ("provider", "kept"),
    [("openai-compatible", 3), ("openai", 2), ("openrouter", 2), ("gemini", 2), ("anthropic", 1)],
)
def test_length_limits_go_where_they_are_taken_and_give_way_before_the_schema(provider, kept):
    with Server(lambda *_: error(400, "Invalid schema")) as server:
        client = model(provider, server)
        while client.ask(LIMITED_REQUEST, 0).outcome == "schema_unsupported":
            pass
    sent = [len(limits_in(seen)) for seen in server.ledger]
    assert sent == ([kept, 1, 0] if kept > 1 else [1, 0])
    assert '"maxLength": {' in json.dumps(server.ledger[-2].body)


def test_a_schema_that_was_taken_once_is_never_given_up():
    with Server(lambda n, _: error(400, "grammar failed") if n else Answer("x")) as server:
        client = model("openai", server)
        assert [client.ask(REQUEST, 0).outcome for _ in range(2)] == ["answered", "busy"]
    assert client.sent["enforce_schema"]


@pytest.mark.parametrize(
    ("provider", "status", "message"),
    [
        ("openai", 400, "max_tokens is too large. This model supports at most 8192"),
        ("openai", 429, "Request too large for m on tokens per min (TPM): Limit 10000"),
        ("anthropic", 400, "max_tokens: {} > 8192, which is the maximum allowed"),
        ("gemini", 400, "it has a maxOutputTokens value of {} but the supported range is less"),
        ("openai-compatible", 400, "maximum context length is 9000 ({} in the completion)"),
    ],
)
def test_the_default_output_limit_gives_way_and_a_users_own_does_not(provider, status, message):
    def script(_, body):
        config = body.get("generationConfig", body)
        (limit,) = (value for name, value in config.items() if name.startswith("max"))
        return error(status, message.format(limit)) if limit > 8192 else Answer("x")

    with Server(script) as server:
        client = model(provider, server)
        outcomes = [client.ask(REQUEST, 0).outcome for _ in range(3)]
        own = model(provider, server, max_output_tokens=20_000).ask(REQUEST, 0)
    refusals = 1 if "8192" in message else 2  # a limit that is named is taken at once
    assert outcomes == ["limit_unsupported"] * refusals + ["answered"] * (3 - refusals)
    assert "8192" in json.dumps(client.sent)
    assert own.outcome in ("denied", "context_overflow")


@pytest.mark.parametrize(
    ("prompt", "output", "outcome"),
    [(3500, 595, "context_overflow"), (3500, 32768, "truncated"), (3000, 13384, "truncated")],
)
def test_a_reply_that_the_context_cut_short_is_not_the_models_fault(prompt, output, outcome):
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    response, _ = ask("openai-compatible", Answer("{", finish="length", usage=usage))
    assert response.outcome == outcome


TOKENS = {"input_tokens": 1000, "output_tokens": 100}
CHAT = {"choices": [{"message": {"content": "x"}}], "usage": OPENAI_USAGE}


@pytest.mark.parametrize(
    ("provider", "answer", "options", "is_exact"),
    [
        ("openai", Answer(body=CHAT | {"service_tier": "default"}), {}, True),
        ("openai", Answer(body=CHAT | {"service_tier": "priority"}), {}, False),
        ("openai", Answer(body=CHAT | {"service_tier": "flex"}), {"service_tier": "flex"}, True),
        (
            "openai",
            Answer(body=CHAT | {"service_tier": "default"}),
            {"service_tier": "flex"},
            False,
        ),
        ("openai", Answer("x", usage={"prompt_tokens": 0, "completion_tokens": 0}), {}, False),
        ("openai", Answer("x", usage={"prompt_tokens": 9, "completion_tokens": 0}), {}, False),
        ("gemini", Answer("x", usage=GEMINI_USAGE | {"serviceTier": "priority"}), {}, False),
        ("anthropic", Answer("x", usage=TOKENS | {"inference_geo": "global"}), {}, True),
        ("anthropic", Answer("x", usage=TOKENS | {"inference_geo": "us"}), {}, False),
        (
            "anthropic",
            Answer("x", usage=TOKENS | {"inference_geo": "us"}),
            {"inference_geo": "us"},
            True,
        ),
        (
            "anthropic",
            Answer("x", usage=TOKENS | {"cache_creation": {"ephemeral_1h_input_tokens": 5}}),
            {},
            False,
        ),
    ],
)
def test_a_cost_is_exact_only_at_the_rates_that_were_asked_for(provider, answer, options, is_exact):
    response, _ = ask(provider, answer, options=options)
    assert response.outcome == "answered"
    assert (cost_of(response, PRICE).total is not None) == is_exact


@pytest.mark.parametrize(
    ("asked", "served", "is_wrong"),
    [
        ("gpt-5.5", "gpt-5.5-2026-04-23", False),
        ("gemini-flash-latest", "gemini-3.8-flash", False),
        ("anthropic/claude-haiku-4.5", "anthropic/claude-4.5-haiku-20251001", False),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514", False),
        ("claude-haiku-4-5", "us.anthropic.claude-haiku-4-5-20251001-v1:0", False),
        ("my-gpt-deployment", "gpt-5.4-mini", False),
        ("qwen2.5vl:7b", "~/models/Qwen2.5-VL-7B-Instruct-Q4_K_M.gguf", False),
        ("my-vlm", "gemma-3-4b", False),
        ("gemini-2.5-pro", "gemini-3.8-flash", True),
        ("gpt-5.5", "gpt-5.5-mini-2026-04-23", True),
        ("gpt-5", "gpt-5.5", True),
        ("gpt-4o-mini", "gpt-4o-2024-08-06", True),
        ("gpt-6-luna", "gpt-6-preview", False),
        ("claude-opus-5-5", "claude-opus-5", True),
        ("qwen2.5-vl-72b", "qwen2.5-vl-7b", True),
        ("qwen3.5-9b", "google/gemma-3-4b", True),
    ],
)
def test_a_substitute_is_told_from_another_spelling(asked, served, is_wrong):
    assert is_substitute(asked, served) == is_wrong


def test_an_alias_is_its_release_but_two_releases_differ():
    assert same_model("gpt-5.5-2026-04-23", "openai/GPT-5.5")
    assert not same_model("gpt-5.5-2026-04-23", "gpt-5.5-2026-09-01")


def test_account_ids_leave_a_message_and_the_cause_stays():
    ids = ["org-EXAMPLE1234", "proj_aB3dE5", "projects/123456789", "me@lab.example"]
    ids += ["0b9f2c1e-1111-2222-3333-444455556666", "sk-proj-****abcd", "user_2abcDEF"]
    assert set(without_account(" ".join(ids)).split()) == {"[account]"}
    cause = "gpt-5.5-2026-04-23 has account_deactivated: Limit 30000, user_location unsupported"
    assert without_account(cause) == cause


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"api_key": "planted"}}, "hold a key"),
        ({"options": {"extra_headers": {"X-Gateway-Key": "planted"}}}, "hold a key"),
        ({"options": {"headers": [{"Authorization": "planted"}]}}, "hold a key"),
        ({"options": {"user": "sk-planted-0123456789"}}, "hold a key"),
        ({"max_output_tokens": 10**400}, "max_output_tokens: give at most"),
        ({"provider": "anthropic", "temperature": 0}, "no temperature"),
        ({"base_url": "https://r.example/d?api-version=planted"}, "openai/v1"),
    ],
)
def test_bad_settings_are_refused_unechoed_but_a_stored_plan_opens(settings, message):
    block = {"provider": "openai", "name": "m"} | settings
    with pytest.raises(BadInput, match=message) as refusal:
        validate(block, ModelSettings, "manifest")
    assert "planted" not in str(refusal.value)
    ModelSettings.model_validate(block, context=STORED)


def test_options_that_only_sound_like_keys_are_taken():
    options = {"prompt_cache_key": "study-1", "eos_token": "</s>", "api_key_env": "MY_KEY"}
    assert ModelSettings(provider="openai", name="m", options=options).options == options


@pytest.mark.parametrize(
    ("provider", "variable"),
    [
        ("openai", "OPENAI_BASE_URL"),
        ("anthropic", "ANTHROPIC_BASE_URL"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL"),
    ],
)
def test_a_gateways_key_never_goes_to_the_public_host(provider, variable, monkeypatch):
    monkeypatch.setenv(variable, "http://127.0.0.1:9/gateway")
    assert parse_model(f"{provider}:m").base_url == "http://127.0.0.1:9/gateway"
    assert parse_model(f"{provider}:m", "http://127.0.0.1:9").base_url == "http://127.0.0.1:9"
    with pytest.raises(BadInput, match=f"{variable} is set"):
        make_model(ModelSettings(provider=provider, name="m", api_key_env="TEST_KEY"))


@pytest.mark.parametrize(
    ("variable", "value"),
    [("ALL_PROXY", "socks9://me:planted@127.0.0.1:9"), ("SSL_CERT_FILE", "/no/such/file")],
)
def test_a_broken_network_setting_is_named(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    with Server() as server, pytest.raises(BadInput, match=variable) as refusal:
        model("openai", server)
    assert "planted" not in str(refusal.value)


def test_a_socks_proxy_without_its_library_names_the_fix(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:9")
    monkeypatch.setitem(sys.modules, "socksio", None)
    with Server() as server, pytest.raises(BadInput, match="pip install socksio"):
        model("openai", server)
