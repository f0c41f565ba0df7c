"""The metering endpoint, as a plug-in meets it."""

import json
import os
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helped import Helped
from support.server import Answer

from parcelrun.errors import CheckFailed, Halted
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.protocol import CHAT, helper_request, with_new_ids
from parcelrun.models.registry import make_helper
from parcelrun.plugins.proxy import MOCK, Meter, mock_meter
from parcelrun.study.planning import plan_helpers

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def meter():
    with mock_meter(["chat", "embeddings"]) as meter:
        yield meter


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "chat", "tools": [{"type": "web_search"}]}, "`web_search`"),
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
