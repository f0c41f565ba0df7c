"""The metering endpoint, as a plug-in meets it."""

import json
import os
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helped import Helped
from support.server import Answer, Server
from support.studies import write_study

from parcelrun.errors import BadInput, CheckFailed, Halted
from parcelrun.manifest.model import ModelSettings, Price
from parcelrun.models.cost import cost_of
from parcelrun.models.protocol import (
    CHAT,
    EMBEDDINGS,
    MESSAGES,
    RESPONSES,
    helper_request,
    read_body,
    with_new_ids,
)
from parcelrun.models.registry import completion, make_helper, reply_in
from parcelrun.plugins.proxy import MOCK, Meter, MockMisread, mock_meter
from parcelrun.study.planning import draft_plan, plan_helpers

HELLO = [{"role": "user", "content": "Hello"}]
PRICE = Price(input=1, output=4, cached_input=0.1, cache_write=1.25)
SCHEMA = {"type": "object", "properties": {"fact": {"type": "string"}}, "required": ["fact"]}


@pytest.fixture
def meter():
    with mock_meter(["chat", "embeddings"]) as meter:
        yield meter


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "chat", "tools": [{"type": "web_search"}]}, "`web_search`"),
        ({"model": "chat", "extra_body": {"previous_response_id": "r"}}, "`previous_response_id`"),
        ({"model": "gpt-other"}, "'gpt-other', which is not one helper"),
        ({"model": "chat", "n": 3}, "several replies"),
        ({"model": "chat", "extra_body": {"models": ["dear"]}}, "`models`"),
    ],
)
def test_a_swallowed_refusal_is_raised_and_stands(meter, fields, cause):
    workspace = meter.workspace("policy")
    statuses = []
    with pytest.raises(Halted, match=cause), meter.running("memory"):
        for asked in (fields, {"model": "chat"}):
            try:
                workspace.client.chat.completions.create(messages=HELLO, **asked)
            except openai.APIStatusError as error:
                statuses.append(error.status_code)
    assert statuses == [402, 402]


def test_a_call_in_the_background_pauses(meter):
    with suppress(openai.APIStatusError):
        meter.workspace("policy").embed("late")
    with pytest.raises(Halted, match="in the background"), meter.running("memory"):
        pass


def test_another_trials_token_is_turned_away_and_pauses_nothing(meter):
    url = f"{meter.workspace('policy').base_url}/embeddings"
    with mock_meter([]) as other, meter.running("memory"):
        headers = {"Authorization": f"Bearer {other.workspace('policy').api_key}"}
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(urllib.request.Request(url, b"{}", headers))


def test_parallel_calls_each_get_their_own_reply(meter):
    workspace = meter.workspace("policy")
    texts = [f"word{number}" for number in range(16)]
    with meter.running("memory"), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(workspace.embed, texts)) == list(map(workspace.embed, texts))


def test_a_clients_own_retry_is_not_bought_again(tmp_path):
    bought = []

    def supply(helper, purpose, request):
        bought.append(request)
        return "{}"

    with closing(Meter({"chat": MOCK}, supply, tmp_path / "own")) as meter:
        chat = meter.workspace("policy").client.chat.completions
        with meter.running("memory"):
            for retries in "001":
                headers = {"X-Stainless-Retry-Count": retries}
                chat.create(model="chat", messages=HELLO, extra_headers=headers)
    assert len(bought) == 2


def test_a_plugin_sees_no_key_and_reaches_no_other_server(tmp_path, monkeypatch):
    keys = {"OPENROUTER_API_KEY": "one", "MY_KEY": "two"}
    for name, key in keys.items():
        monkeypatch.setenv(name, key)
    with Helped() as server, closing(Meter({}, None, tmp_path / "own", ["MY_KEY"])) as meter:
        with meter.running("memory"):
            assert not keys.keys() & os.environ.keys()
            with meter.outside_guard():
                assert keys.items() <= os.environ.items()
        with pytest.raises(CheckFailed, match="may reach only"), meter.running("memory"):
            urllib.request.urlopen(f"{server.url}/embeddings", b"{}")
    assert keys.items() <= os.environ.items()
    assert server.ledger == []


def test_the_manifest_binds_what_is_forwarded():
    with Helped(lambda *_: Answer("Hi")) as server:
        helper = make_helper(ModelSettings(**server.model(temperature=0, max_output_tokens=100)))
        for limit in (50, 5000):
            body = {"model": "chat", "messages": HELLO, "temperature": 1, "seed": 7}
            helper.ask(helper_request("chat", CHAT, body | {"max_completion_tokens": limit}), 0)
    fixed = {"model": "my-vlm", "messages": HELLO, "temperature": 0, "seed": 7}
    assert server.asked("my-vlm") == [fixed | {"max_tokens": 100}] * 2


def test_at_openai_both_helpers_come_by_default_with_listed_prices():
    helpers = plan_helpers(ModelSettings(provider="openai", name="gpt-5-mini"), {})
    assert helpers["chat"].model.name == "gpt-5-mini"
    assert (helpers["embeddings"].price.input, helpers["embeddings"].price.output) == (0.02, 0)


@given(st.lists(st.integers(0, 3), max_size=6), st.dates(), st.dates(), st.randoms(), st.booleans())
def test_a_request_is_known_again_whatever_its_ids_and_date(order, day, later, random, dashed):
    def request(date, seed):
        ids = [uuid.uuid5(uuid.NAMESPACE_DNS, f"{seed}.{number}") for number in range(4)]
        cited = " ".join(str(ids[number]) if dashed else ids[number].hex for number in order)
        return {"messages": [{"content": f"On {date}: {cited}"}]}, json.dumps({"patch": cited})

    first, reply = request(day, random.random())
    again, expected = request(later, "again")
    other = {"messages": [{"content": first["messages"][0]["content"] + "!"}]}
    hashes = [helper_request("chat", CHAT, body).sha256 for body in (first, again, other)]
    assert hashes[0] == hashes[1] != hashes[2]
    assert with_new_ids(reply, first, again) == expected


@pytest.fixture
def through(tmp_path, monkeypatch):
    """Runs a plug-in whose one helper gives this answer. Yields its client and what was bought."""
    monkeypatch.setenv("TEST_KEY", "the-real-key")

    @contextmanager
    def running(provider, answer, **given):
        bought = []
        with Server(lambda *_: answer) as server:
            url = server.root if provider == "anthropic" else server.url
            given = {"name": "gpt-6-luna", "base_url": url, "api_key_env": "TEST_KEY"} | given
            settings = ModelSettings(provider=provider, **given)
            helper = make_helper(settings)

            def supply(_helper, _purpose, request):
                bought.append((helper.ask(request, 0), server.ledger[-1]))
                return bought[-1][0].raw

            with closing(Meter({"chat": settings}, supply, tmp_path / "own")) as meter:
                workspace = meter.workspace("policy")
                client = claude(workspace) if provider == "anthropic" else workspace.client
                with meter.running("memory"):
                    yield client, bought

    return running


def claude(workspace):
    return anthropic.Anthropic(base_url=workspace.base_url, api_key=workspace.api_key)


def stream_of(events):
    lines = []
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        lines.append(f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n")
    return "".join(lines)


def chat_events(*pieces):
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces)]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    usage = {"prompt_tokens": 1000, "completion_tokens": 50}
    usage["prompt_tokens_details"] = {"cached_tokens": 600}
    chunks = [{"choices": [choice], "usage": None} for choice in choices]
    return [*chunks, {"choices": [], "usage": usage}, "[DONE]"]


def response_events(*pieces):
    usage = {"input_tokens": 1000, "output_tokens": 50}
    usage["input_tokens_details"] = {"cached_tokens": 600}
    whole = reply_in(RESPONSES, "m", {"content": "".join(pieces)}) | {"usage": usage}
    return [
        {"type": "response.created", "response": whole | {"output": [], "usage": None}},
        *({"type": "response.output_text.delta", "delta": piece} for piece in pieces),
        {"type": "response.completed", "response": whole},
    ]


def message_events(*pieces):
    usage = {"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 1}
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 50}}
    return [
        {"type": "message_start", "message": {"content": [], "stop_reason": None, "usage": usage}},
        {"type": "ping"},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", **ending},
        {"type": "message_stop"},
    ]


def streamed_text(path, client):
    if path == CHAT:
        chunks = client.chat.completions.create(model="chat", messages=HELLO, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    if path == RESPONSES:
        events = client.responses.create(model="chat", input="Hello", stream=True)
        return "".join(event.delta for event in events if event.type.endswith("text.delta"))
    with client.messages.stream(model="chat", messages=HELLO, max_tokens=9) as stream:
        return "".join(stream.text_stream)


STREAMS = [
    ("openai", CHAT, chat_events),
    ("openai", RESPONSES, response_events),
    ("anthropic", MESSAGES, message_events),
]


@pytest.mark.parametrize(("provider", "path", "events"), STREAMS)
def test_a_stream_is_served_and_priced_by_its_own_usage(through, provider, path, events):
    answer = Answer(body=stream_of(events("Hel", "lo\u2028", "!")).encode())
    with through(provider, answer) as (client, bought):
        assert streamed_text(path, client) == "Hello\u2028!"
    [(response, seen)] = bought
    assert (response.outcome, response.text, response.error) == ("answered", "Hello\u2028!", None)
    assert cost_of(response, PRICE).total == 0.00066  # 400 × 1 + 600 × 0.1 + 50 × 4 millionths
    assert seen.path == f"/v1/{path}"
    assert seen.body.get("stream_options") == ({"include_usage": True} if path == CHAT else None)
    assert "the-real-key" in str(seen.headers)


@pytest.mark.parametrize(("provider", "path", "events"), STREAMS)
def test_a_stream_that_is_cut_or_fails_is_a_fault_of_unknown_cost(
    provider, path, events, monkeypatch
):
    monkeypatch.setenv("TEST_KEY", "the-real-key")
    whole = events("Hel", "lo")
    ends = range(1, len(whole) - (path == CHAT))  # a chat is whole once its usage has come
    failure = {"type": "error", "error": {"message": "Overloaded"}}
    streams = [*(whole[:end] for end in ends), [*whole[:2], failure]]
    with Server(lambda number, _: Answer(body=stream_of(streams[number]).encode())) as server:
        helper = make_helper(
            ModelSettings(**server.model(provider=provider, api_key_env="TEST_KEY"))
        )
        responses = [helper.ask(helper_request("chat", path, {"stream": True}), 0) for _ in streams]
    assert [response.outcome for response in responses] == ["lost"] * len(ends) + ["busy"]
    assert {cost_of(response, PRICE).source for response in responses} == {"unknown"}


@given(st.integers(0, 36), st.sampled_from([chat_events, response_events, message_events]))
def test_a_recorded_stream_cites_the_new_id_wherever_it_was_split(split, events):
    old, new = (str(uuid.uuid5(uuid.NAMESPACE_DNS, name)) for name in "ab")
    recorded = stream_of(events(old[:split], old[split:]))
    served = with_new_ids(recorded, {"input": old}, {"input": new})
    assert read_body(served) == read_body(stream_of(events(new)))
    assert new in served


def test_tool_calls_in_pieces_are_put_together():
    calls = [
        {"index": 0, "id": "a", "function": {"name": "one", "arguments": ""}},
        {"index": 1, "id": "b", "function": {"name": "two", "arguments": "{}"}},
        *({"index": 0, "function": {"arguments": piece}} for piece in ('{"n"', ": 1}")),
    ]
    chunks = [{"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]} for call in calls]
    message = read_body(stream_of([*chunks, "[DONE]"]))["choices"][0]["message"]
    assert [call["function"]["arguments"] for call in message["tool_calls"]] == ['{"n": 1}', "{}"]
    events = message_events("", "")
    events[2]["content_block"] = {"type": "tool_use", "name": "one", "input": {}}
    for event, piece in zip(events[3:5], ('{"n"', ": 1}"), strict=True):
        event["delta"] = {"type": "input_json_delta", "partial_json": piece}
    [block] = read_body(stream_of(events))["content"]
    assert block == {"type": "tool_use", "name": "one", "input": {"n": 1}}


def test_the_mock_answers_every_format_streamed_or_not(meter):
    workspace = meter.workspace("policy")
    client, other = workspace.client, claude(workspace)
    expected = {"fact": "Nothing to note."}
    function = {"name": "keep", "parameters": SCHEMA}
    chat = {"model": "chat", "messages": HELLO, "tool_choice": "required"}
    chat["tools"] = [{"type": "function", "function": function | {"strict": True}}]
    asked = {"model": "chat", "input": "Hello", "tool_choice": "required"}
    asked["tools"] = [{"type": "function", **function}]
    message = {"model": "chat", "messages": HELLO, "max_tokens": 9, "tool_choice": {"type": "any"}}
    message["tools"] = [{"name": "keep", "input_schema": SCHEMA}]
    with meter.running("memory"):
        for path, each in ((CHAT, client), (RESPONSES, client), (MESSAGES, other)):
            assert streamed_text(path, each) == "Nothing to note."
        with client.chat.completions.stream(**chat) as stream:
            [call] = stream.get_final_completion().choices[0].message.tool_calls
        with client.responses.stream(**asked) as stream:
            calls = [call.function, *stream.get_final_response().output]
        calls += client.responses.create(**asked).output
        assert [json.loads(call.arguments) for call in calls] == [expected] * 3
        with other.messages.stream(**message) as stream:
            assert stream.get_final_message().content[0].input == expected
        assert other.beta.messages.create(**message).content[0].input == expected
        form = {"format": {"type": "json_schema", "name": "fact", "schema": SCHEMA}}
        with client.responses.stream(model="chat", input="Hello", text=form) as stream:
            assert json.loads(stream.get_final_response().output_text) == expected


def test_the_helpers_are_listed_and_asking_for_a_count_pauses_nothing(meter):
    workspace = meter.workspace("policy")
    with meter.running("memory"):
        for client in (workspace.client, claude(workspace)):
            assert [model.id for model in client.models.list()] == ["chat", "embeddings"]
            assert client.models.retrieve("chat").id == "chat"
        with pytest.raises(anthropic.NotFoundError):
            claude(workspace).messages.count_tokens(model="chat", messages=HELLO)
        with pytest.raises(openai.AuthenticationError):
            workspace.client.with_options(api_key="wrong").models.list()


@pytest.mark.slow
def test_a_large_request_and_300_long_vectors_are_served(through):
    data = [{"index": index, "embedding": [-0.012345678901234567] * 1536} for index in range(300)]
    answer = Answer(body={"data": data, "usage": {"prompt_tokens": 2000}})
    with through("openai", answer) as (client, bought):
        create = client.embeddings.with_raw_response.create
        assert json.loads(create(model="chat", input=["x" * 30_000] * 300).text) == answer.body
    assert cost_of(bought[0][0], PRICE).total == 0.002


def test_the_manifest_wins_in_every_format_and_the_cache_is_left_alone(through):
    own = {"model": "chat", "extra_body": {"temperature": 0.1, "top_p": 0.1}}
    manifest = {"max_output_tokens": 16_000, "reasoning_effort": "low"}
    with through("openai", Answer("Hi"), **manifest) as (client, bought):
        client.chat.completions.create(messages=HELLO, max_tokens=2000, **own)
        reasoning = {"effort": "high", "summary": "auto"}
        client.responses.create(input="Hello", max_output_tokens=2000, reasoning=reasoning, **own)
    with through("anthropic", Answer("Hi"), **manifest) as (client, more):
        form = {"format": {"type": "json_schema", "schema": SCHEMA}}
        create = client.beta.messages.create
        create(messages=HELLO, max_tokens=2000, output_config=form, betas=["new"], **own)
    expected = [
        {"messages": HELLO, "max_completion_tokens": 16_000, "reasoning_effort": "low"},
        {"input": "Hello", "max_output_tokens": 16_000, "reasoning": reasoning | {"effort": "low"}},
        {"messages": HELLO, "max_tokens": 16_000, "output_config": form | {"effort": "low"}},
    ]
    sent = [seen.body for _, seen in bought + more]
    assert sent == [body | {"model": "gpt-6-luna"} for body in expected]
    assert more[0][1].headers["anthropic-beta"] == "new"


def test_a_format_that_the_helper_does_not_speak_is_refused_unsent(through):
    with (
        pytest.raises(Halted, match="whose provider is openai"),
        through("openai", Answer()) as (client, bought),
    ):
        client.post("/messages", cast_to=object, body={"model": "chat"})
    assert bought == []


def test_a_library_is_refused_a_helper_that_it_cannot_call(tmp_path):
    helpers = {"chat": {"provider": "anthropic", "name": "claude-haiku-4-5"}}
    with pytest.raises(BadInput, match=r"another model under helpers\.chat"):
        draft_plan(write_study(tmp_path, memories=["mem0"], helpers=helpers))


WANTS_JSON = {"response_format": {"type": "json_object"}}
WANTS_TOOL = {"tools": [{"function": {"name": "keep"}}], "tool_choice": "required"}
CALL = {"tool_calls": [{"id": "a", "function": {"name": "keep", "arguments": "{}"}}]}


def test_an_answer_that_cannot_be_what_was_asked_for_says_why():
    def said(text):
        return completion("m", {"content": text})

    cases = [
        (CHAT, {}, said("Any prose."), None),
        (CHAT, {}, said(" "), "empty"),
        (CHAT, {}, said("<think>{}</think>"), "empty"),
        (CHAT, WANTS_JSON, said("The service is unavailable."), "no JSON"),
        (CHAT, WANTS_JSON, said("503"), "no JSON"),
        (CHAT, WANTS_JSON, said('{"memory": ['), "no JSON"),
        (CHAT, WANTS_JSON, said('<think>{a}</think> Here: {"a": "b\nc"}. Done.'), None),
        (CHAT, WANTS_JSON, said("As {asked}:\n```json\n[]\n```"), None),
        (CHAT, WANTS_TOOL, said("keep({})"), "no tool call"),
        (CHAT, WANTS_TOOL | {"tool_choice": "auto"}, said("Nothing new."), None),
        (CHAT, WANTS_TOOL, completion("m", CALL), None),
        (RESPONSES, WANTS_TOOL, reply_in(RESPONSES, "m", CALL), None),
        (RESPONSES, WANTS_TOOL, reply_in(RESPONSES, "m", {"content": "No."}), "no tool call"),
        (EMBEDDINGS, {}, {"data": [{"embedding": [0.0, 0.5]}]}, None),
        (EMBEDDINGS, {}, {"data": [{"embedding": [0.0, 0.0]}]}, "vectors"),
        (EMBEDDINGS, {}, {"data": [{"embedding": "AAAAAAAAAAA="}]}, "vectors"),
        (EMBEDDINGS, {}, {"data": []}, "vectors"),
        (EMBEDDINGS, {}, {"data": [{"embedding": [1]}, {"embedding": None}]}, "vectors"),
    ]
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 9}}
    with Server(lambda number, _: Answer(body=cases[number][2] | usage)) as server:
        helper = make_helper(ModelSettings(**server.model()))
        for path, body, _, flaw in cases:
            response = helper.ask(helper_request("chat", path, body), 0)
            assert response.outcome == "answered"
            assert flaw in response.error if flaw else response.error is None


@pytest.mark.parametrize(
    ("use", "raised"),
    [
        (lambda reply: reply.choises, AttributeError),
        (lambda reply: len(reply, 2), TypeError),
        (lambda reply: int(reply.choices[0].message.content), MockMisread),
        (lambda reply: reply.choices[0].message.tool_calls[0], MockMisread),
    ],
)
def test_only_what_a_mock_lacks_ends_a_free_check_and_the_cause_is_kept(meter, use, raised):
    client = meter.workspace("policy").client
    with pytest.raises(raised) as caught, meter.running("memory"):
        use(client.chat.completions.create(model="chat", messages=HELLO))
    assert isinstance(caught.value.__cause__, ValueError | TypeError) == (raised is MockMisread)


def test_anthropics_pictures_are_counted_as_pictures():
    source = {"type": "base64", "media_type": "image/png", "data": "cG5n" * 9000}
    request = helper_request("chat", MESSAGES, {"messages": [{"content": [{"source": source}]}]})
    assert (len(request.images), len(request.text) < 200) == (1, True)
