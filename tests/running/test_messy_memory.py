"""A model that is careless with lookups and notes, on each provider's wire format."""

import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.server import Answer, Server, read_request
from support.studies import run, trials, write_study

import parcelrun
from parcelrun.agent.contract import Contract, InvalidReply
from parcelrun.agent.layouts import LayoutTwo
from parcelrun.evidence.events import Entry
from parcelrun.memory.history import WordIndex
from parcelrun.memory.protocol import Caps

LAYOUT = LayoutTwo()
CONTRACT = Contract(LAYOUT, ["A", "B"], [], 1, None, has_lookups=True)
MODELS = {
    "openai-compatible": "my-vlm",
    "openai": "gpt-5.4",
    "openrouter": "some/model",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-3.5-flash",
}
SYNTAX = 'kettle" OR (text: NEAR(a b) -* ^\x00 \ud800'
LOOKING = [
    {"goal": "the red kettle", "lookup": None, "action": "WAIT"},
    {"lookup": SYNTAX},
    {"lookup": "kettle " * 20_000, "action": None},
    {"lookup": "one too many"},
    {"lookup": "one too many", "action": "WAIT"},
    {"lookup": {"query": ["kettle"]}, "action": "lookup"},
    {"lookup": {"query": ""}, "action": "WAIT"},
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
seeded = partial(settings, derandomize=True, deadline=None, max_examples=60)


def played(root, provider, memory, script, actions):
    def answer(number, _):
        return Answer(json.dumps(script[number]), model=MODELS[provider])

    with Server(answer) as server:
        url = server.root if provider in ("anthropic", "gemini") else server.url
        model = server.model(
            provider=provider, name=MODELS[provider], base_url=url, api_key_env="MESSY_KEY"
        )
        model["upstream"] = "one" if provider == "openrouter" else None
        model["price"] |= {"cached_input": 0.1, "cache_write": 1.25}
        run(write_study(root, model, [memory], actions=actions))
    parcelrun.verify_study(root)
    [trial] = trials(root).values()
    return trial, [json.loads(read_request(seen.body).text) for seen in server.ledger]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("MESSY_KEY", "not-a-real-key")


@pytest.mark.parametrize("provider", MODELS)
def test_a_lookup_needs_no_button_until_none_is_left(tmp_path, provider):
    trial, requests = played(tmp_path, provider, "album", LOOKING, actions=3)
    assert [call.started.call for call in trial.calls if call.invalid] == [3]
    assert requests[4]["rejected"]["problem"].startswith("no lookup is left")
    lookups = [*trial.lookups_at(1), *trial.lookups_at(2)]
    assert [lookup.query[:6] for lookup in lookups] == ["kettle"] * 3
    assert len(lookups[1].query) == 400
    assert all(lookup.found[0].content["goal"] == "the red kettle" for lookup in lookups)
    assert (len(trial.decisions), trial.lost) == (3, [])


def test_junk_notes_are_rejected_and_a_name_is_never_a_path(tmp_path):
    files = [
        {"name": "../../escaped.txt", "text": "kept"},
        {"name": " ", "text": "nameless"},
        {"name": "number", "text": 7},
        {"name": "absent", "text": ""},
        {"name": "long", "text": "x" * 20_000},
        {"command": "rename", "path": "a"},
        "junk",
    ]
    parts = [{"files": files}, {"files": "none"}, None]
    script = [{"action": "WAIT", "memory": part} for part in parts]
    trial, requests = played(tmp_path / "study", "openai-compatible", "notes", script, actions=3)
    assert requests[1]["memory"] == requests[2]["memory"] == files[:1]
    problems = [change.rejected for change in trial.decisions[0].changes]
    assert {"a file needs a name", "there is no such file", "over the size cap"} < set(problems)
    assert not any(call.invalid for call in trial.calls)
    assert not list(tmp_path.rglob("escaped.txt"))


@pytest.mark.parametrize("empty", [None, True, 0, [], [None], {"query": None}, {"q": "N/A"}, " "])
def test_a_lookup_with_no_words_buys_no_call(empty):
    text = json.dumps({"lookup": empty, "action": "A"})
    assert (LAYOUT.query(text, CONTRACT.schema), CONTRACT.parse(text).action) == ("", "A")


def test_a_lookup_and_a_press_in_two_objects_is_no_blind_press():
    with pytest.raises(InvalidReply, match="more than one JSON object"):
        CONTRACT.parse('{"lookup": "kettle"} and then {"action": "A"}')
    assert CONTRACT.parse('{"lookup": ""} so {"action": "A"}').action == "A"


@seeded()
@given(JSON)
def test_any_lookup_can_be_searched_and_leaves_its_button_good(lookup):
    text = json.dumps({"lookup": lookup, "action": "B"})
    index = WordIndex()
    index.add("a red kettle")
    assert index.best(LAYOUT.query(text, CONTRACT.schema), 8) in (([], 0), ([0], 1))
    assert CONTRACT.parse(text).action == "B"


@seeded()
@given(st.lists(st.integers(0, 60), min_size=1), st.integers(1, 9), st.integers(1, 4))
def test_a_lookups_share_is_the_most_that_every_lookup_could_take(sizes, records, lookups):
    caps = Caps(records=records, chars=200, images=1, lookups=lookups)
    ranked = [Entry(content={"a": "x" * size}) for size in sizes]
    share = caps.share_of(ranked)
    assert share == ranked[: max(1, len(share))]
    assert len(share) == 1 or caps.hold(share * lookups)
    assert share == ranked or not caps.hold(ranked[: len(share) + 1] * lookups)
