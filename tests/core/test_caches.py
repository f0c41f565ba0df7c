"""What each provider is sent, so that its cache can be used and the schema is shown once."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.caching_server import CachingServer
from support.server import REPLY, Answer, Server, read_request

from parcelrun.agent.contract import default_template
from parcelrun.agent.layouts import LAYOUTS
from parcelrun.evidence.context import PastDecision, WorkingWindow
from parcelrun.evidence.events import Entry, Reply
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import Manifest
from parcelrun.models.cost import Markers, caches_a_window
from parcelrun.models.registry import make_model
from parcelrun.study.planning import plan_for

READER = {"provider": "scripted", "name": "reader"}
MANIFEST = Manifest(design="single", conditions=[{"id": "a", "model": READER}])
CONDITION = plan_for(MANIFEST, default_template()).conditions[0]
MARKED = [
    ("anthropic", "claude-sonnet-5-5"),
    ("openai", "gpt-5.6-terra"),
    ("openrouter", "anthropic/claude-sonnet-5.5"),
    ("openrouter", "openai/gpt-6-sol"),
]
AUTOMATIC = [("openai", "gpt-5.4"), ("gemini", "gemini-3.5-flash")]
PLAIN = [
    ("openai-compatible", "gpt-5.6-terra"),
    ("openai", "gpt-oss-20b"),
    ("anthropic", "qwen3-vl"),
    ("openrouter", "qwen/qwen3-vl"),
]


def request_of(notes, steps, layout=2, pictures=False):
    entries = [Entry(content={"n": n}, screenshot="a" * 64 if pictures else None) for n in notes]
    recent = []
    for step in steps:
        seen = REPLY["observation"] | {"place": f"place {step}"}
        recent.append(PastDecision(step, Reply.model_validate(REPLY | {"observation": seen})))
    window = WorkingWindow(("f" * 64,), tuple(recent))
    request = LAYOUTS[layout].decision(CONDITION, window, entries)
    return request.with_pictures(lambda _: b"png")


@pytest.fixture
def bodies(monkeypatch):
    monkeypatch.setenv("TEST_KEY", "not-a-real-key")

    def send(provider, name, requests, script=lambda *_: Answer("x"), **more):
        with Server(script) as server:
            url = server.root if provider in ("anthropic", "gemini") else server.url
            upstream = "one" if provider == "openrouter" else None
            given = {"base_url": url, "api_key_env": "TEST_KEY", "upstream": upstream} | more
            model = make_model(ModelSettings(provider=provider, name=name, **given))
            for request in requests:
                model.ask(request, 0)
        return [seen.body for seen in server.ledger]

    return send


def message(body):
    return body["contents"][0]["parts"] if "contents" in body else body["messages"][-1]["content"]


def markers(body):
    sent = json.dumps(body)
    return sent.count('"cache_control"') + sent.count('"prompt_cache_breakpoint"')


@pytest.mark.parametrize(("provider", "name"), MARKED + AUTOMATIC + PLAIN)
def test_each_provider_gets_the_same_text_and_the_schema_once(bodies, provider, name):
    requests = [request_of("ab", range(3)), request_of("ab", range(4)), request_of("ab", [0], 1)]
    _, body, old = bodies(provider, name, requests)
    is_marked = (provider, name) in MARKED
    assert read_request(body).text == requests[1].text
    assert len(message(body)) == (8 if is_marked else 2)
    assert markers(body) == (4 if is_marked else int(provider == "anthropic"))
    assert (CONDITION.reply_schema in read_request(body).system) == ((provider, name) in PLAIN)
    assert read_request(old).system == CONDITION.prompt
    assert len(message(old)) == 2
    assert markers(old) == int(is_marked or provider == "anthropic")


@pytest.mark.parametrize(("provider", "name"), MARKED + AUTOMATIC)
def test_a_schema_that_is_not_enforced_is_in_the_prompt(bodies, provider, name):
    refusal = Answer(status=400, body={"error": {"message": "response_format is not supported"}})
    requests = [request_of("a", [0])] * 3
    first, *_, last = bodies(provider, name, requests, lambda *_: refusal)
    [switched_off] = bodies(provider, name, requests[:1], enforce_schema=False)
    assert CONDITION.reply_schema not in read_request(first).system
    assert read_request(last).system == read_request(switched_off).system == CONDITION.prompt


@pytest.mark.parametrize(("provider", "name"), MARKED + AUTOMATIC)
def test_a_growing_memory_of_screenshots_keeps_its_start(bodies, provider, name):
    requests = [request_of(notes, [0], pictures=True) for notes in ("ab", "abc")]
    before, after = (message(body)[:6] for body in bodies(provider, name, requests))
    for part in (*before, *after):
        part.pop("cache_control", None)
        part.pop("prompt_cache_breakpoint", None)
    assert before == after
    assert ["text" in part for part in after] == [True, True, False] * 2


def test_what_changes_at_every_call_is_not_marked():
    def last_placed(requests):
        placer = Markers()
        return [placer.place(request) for request in requests][-1]

    assert last_placed(request_of("ab", range(n, n + 3)) for n in range(4)) == {1}
    assert last_placed(request_of([n], range(n)) for n in range(4)) == set()
    assert last_placed(request_of(range(n), range(n)) for n in range(5)) == {2, 3}
    assert last_placed(request_of("ab", s) for s in ([0, 1], [0, 1, 2], [2, 3])) == {1, 3}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.text('a"é', max_size=3), st.integers(0, 3)), max_size=6), st.booleans()
)
def test_blocks_make_up_the_text_and_markers_stay_within_the_limit(calls, pictures):
    placer = Markers()
    for notes, steps in calls:
        request = LAYOUTS[2].repair(request_of(notes, range(steps), pictures=pictures), "", "bad")
        texts = [p for p in request.parts if isinstance(p, str) and p not in request.labels]
        assert all(texts)
        assert "".join(texts) == request.text
        assert tuple(p for p in request.parts if not isinstance(p, str)) == request.images
        placed = placer.place(request)
        assert len(placed) <= 3
        assert all(position < request.parts.index(texts[-1]) for position in placed)


def test_the_hash_covers_the_blocks_and_the_prompt_without_its_schema():
    request = request_of("ab", [0])
    others = [replace(request, blocks=None), replace(request, bare_system="other")]
    assert len({each.sha256 for each in (request, *others)}) == 3


@pytest.mark.parametrize(
    ("provider", "name", "caches"),
    [
        ("anthropic", "claude-haiku-4-5", False),
        ("anthropic", "claude-sonnet-5-20260630", True),
        ("anthropic", "claude-sonnet-5-5", True),
        ("gemini", "gemini-3.5-flash", False),
        ("openai", "gpt-6-sol", True),
        ("openai", "my-deployment", False),
    ],
)
def test_which_caches_keep_a_start_as_short_as_a_window(provider, name, caches):
    assert caches_a_window(ModelSettings(provider=provider, name=name)) == caches


@pytest.mark.parametrize(("provider", "name"), MARKED[:2])
def test_a_caching_server_reads_most_of_a_growing_window(monkeypatch, provider, name):
    monkeypatch.setenv("TEST_KEY", "not-a-real-key")
    windows = [range(step - step % 6, step + 7) for step in range(9)]
    requests = [request_of("abc", steps) for steps in windows]
    with CachingServer(lambda _: "reply") as server:
        given = {"base_url": server.root, "api_key_env": "TEST_KEY"}
        model = ModelSettings(provider=provider, name=name, **given)
        client = make_model(model)
        counted = [client.ask(request, 0).usage for request in requests]
    assert counted[1].cached_input > 0.7 * counted[1].input
