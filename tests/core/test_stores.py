"""The memories `notes`, `retrieval`, `album` and `context`, and how a lookup is read."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import REPLY, SEEN

from parcelrun.agent.contract import Contract
from parcelrun.agent.layouts import LAYOUTS
from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import Reply
from parcelrun.manifest.study import DEFAULT_BUTTONS, AgentSettings
from parcelrun.memory.history import Album, Context, Retrieval
from parcelrun.memory.notes import Notes
from parcelrun.memory.protocol import Lookup, Turn, fits
from parcelrun.memory.registry import caps_for
from parcelrun.study.conformance import check_policy

WORDS = st.sampled_from(["red", "blue", "kettle", "lamp", "the", '"', "NOT", "*", "日本", "\0"])
TEXTS = st.lists(WORDS, max_size=5).map(" ".join)


class Played:
    def __init__(self, kind, **settings):
        self.settings = AgentSettings(**settings)
        self.policy = kind(self.settings)
        self.store = {}
        self.step = 0

    def write(self, *landmarks, memory=None):
        seen = SEEN | {"landmarks": list(landmarks)}
        reply = Reply.model_validate(REPLY | {"observation": seen, "memory": memory})
        turn = Turn(self.step, f"{self.step:064x}", reply, None, None)
        changes = self.policy.write(self.store, turn)
        apply_changes(self.store, changes)
        self.step += 1
        return changes

    def note(self, **files):
        listed = [{"name": name, "text": text} for name, text in files.items()]
        return self.write(memory={"files": listed})

    def shown(self):
        return [self.store[key] for key in self.policy.read(self.store)]

    def search(self, query):
        return self.policy.search(self.store, Lookup(query, b""))


def said(entries):
    return [" / ".join(entry.content["observation"]["landmarks"]) for entry in entries]


@pytest.mark.parametrize("kind", [Notes, Retrieval, Album])
def test_it_conforms(kind):
    check_policy(kind)


def test_notes_are_created_replaced_and_deleted():
    played = Played(Notes, memory_max_records=2, memory_max_chars=500)
    played.note(a="one", b="two")
    played.note(a="three")
    assert [entry.content["text"] for entry in played.shown()] == ["two", "three"]
    assert [(c.operation, c.key) for c in played.note(c="four")] == [("add", "c"), ("evict", "b")]
    changes = played.note(a=" ", b="", c="x" * 500)
    assert [c.rejected for c in changes] == [None, "there is no such file", "over the size cap"]
    assert [entry.content for entry in played.shown()] == [{"name": "c", "text": "four"}]


@given(st.lists(st.dictionaries(st.sampled_from("abcdef"), st.text("x ", max_size=300))))
def test_notes_stay_within_the_caps_and_keep_the_newest(replies):
    played = Played(Notes, memory_max_records=3, memory_max_chars=500)
    for files in replies:
        played.note(**files)
        assert fits(played.shown(), played.settings)
        if files and (last := list(files.values())[-1]).strip():
            assert played.shown()[-1].content["text"] == last


def test_a_lookup_prefers_the_phrase_and_gives_its_results_oldest_first():
    played = Played(Retrieval)
    played.write("The red kettle is for Bexani")
    for _ in range(20):
        played.write("red lamp", "blue kettle")
    for _ in range(40):
        played.write("a road")
    played.write("The red kettles are for Dovelo")
    found = said(played.search("Who gets the red kettle?"))
    assert (len(found), found[0][-6:], found[-1][-6:]) == (8, "Bexani", "Dovelo")
    assert played.search("landmarks") == played.search("?") == played.shown() == []


@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=15))
def test_a_new_policy_finds_what_one_with_an_index_does(turns):
    played = Played(Album, memory_max_images=4)
    for text, query in turns:
        played.write(text)
        found = played.search(query)
        assert found == Album(played.settings).search(dict(played.store), Lookup(query, b""))
        assert fits(found * played.settings.max_lookups, played.settings)
    assert played.policy.search({}, Lookup("red", b"")) == []


def test_a_lookup_does_not_go_through_the_store():
    class Counting(dict):
        reads = 0

        def __getitem__(self, key):
            self.reads += 1
            return super().__getitem__(key)

    played = Played(Retrieval)
    for number in range(300):
        played.write(f"word{number}")
    played.search("word1")
    played.write("the kettle")
    played.store = Counting(played.store)
    assert said(played.search("kettle")) == ["the kettle"]
    assert played.store.reads < 5


def test_context_keeps_the_newest_up_to_its_own_cap():
    played = Played(Context, context_decisions=3, memory_max_records=1, memory_max_images=1)
    for word in "abcde":
        played.write(word)
    assert said(played.shown()) == ["c", "d", "e"]
    assert [int(entry.screenshot, 16) for entry in played.shown()] == [2, 3, 4]
    assert caps_for("context", played.settings).hold(played.shown())
    assert not caps_for("album", played.settings).hold(played.shown())


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ('{"lookup": " red kettle ", "action": "A"}', "red kettle"),
        ('Let me see. ```{"Lookup": "kettle"}``` {"aside": 1}', "kettle"),
        ('<think>{"lookup": "kettle"}</think>{"lookup": "", "action": "A"}', ""),
        ('{"lookup": "kettle"', ""),
        *((json.dumps({"lookup": nothing}), "") for nothing in (None, "N/A", "None.", False, [])),
        (json.dumps({"lookup": "k" * 500}), "k" * 400),
    ],
)
def test_a_lookup_is_read_as_leniently_as_a_press(text, query):
    def schema(has_lookups):
        return Contract(LAYOUTS[2], DEFAULT_BUTTONS, [], 1, None, has_lookups).schema

    assert LAYOUTS[2].query(text, schema(True)) == query
    assert LAYOUTS[2].query(text, schema(False)) == ""
