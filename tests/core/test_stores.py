"""The memories `notes`, `retrieval`, `album` and `context`, and how a lookup is read."""

import json
from contextlib import suppress
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import REPLY, SEEN

from parcelrun.agent.contract import Contract
from parcelrun.agent.layouts import LAYOUTS
from parcelrun.errors import BadInput
from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import Entry, Reply
from parcelrun.evidence.plan import PlannedCondition
from parcelrun.forks.create import WantedEdit, make_edit
from parcelrun.manifest.study import DEFAULT_BUTTONS, AgentSettings
from parcelrun.memory.facts import FactsPart
from parcelrun.memory.history import Album, Context, Retrieval
from parcelrun.memory.notes import Files, Notes
from parcelrun.memory.protocol import Lookup, Searchable, Turn, count_matches, fits
from parcelrun.memory.registry import BUILT_IN, can_rerun, caps_for, make_memory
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


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_top_k_sets_how_many_a_lookup_gives_up_to_its_share_of_the_caps():
    for top_k, expected in [(3, 3), (20, 20), (10**30, 32)]:
        played = Played(partial(Album, top_k=top_k), memory_max_images=64)
        for _ in range(40):
            played.write("kettle")
        assert len(played.search("kettle")) == expected
    for top_k in (0, -1, "8", 2.5, True):
        with pytest.raises(BadInput, match="top_k must be a whole number"):
            Retrieval(AgentSettings(), top_k=top_k)


def test_a_lookup_follows_an_edit_of_the_store():
    played = Played(Retrieval)
    for word in ("kettle", "lamp", "rope", "boot"):
        played.write(word)
    assert said(played.search("kettle")) == ["kettle"]
    played.store["d0"] = Entry(content={"note": "a\nspoon"})
    assert played.search("kettle") == []
    assert played.search("spoon") == [played.store["d0"]]
    del played.store["d1"]
    assert [change.key for change in played.write("drum")] == ["d4"]
    assert said(played.search("lamp rope boot drum")) == ["rope", "boot", "drum"]


def any_part(memory, random):
    """A sound `memory` for a reply."""
    word = partial(random.choice, ["red", "kettle", "灯笼 " * 30])
    if memory.part is Files:
        return {"files": [{"name": word()[:3], "text": word()}]}
    if memory.part is not FactsPart:
        return {"current_goal": word()}
    operation = {
        "op": random.choice(["add", "add", "add", "confirm", "supersede", "complete"]),
        "fact_id": f"f{random.randint(1, 8)}",
        "kind": "event",
        "confidence": 0.9,
    }
    texts = {name: word() for name in ("subject", "predicate", "object", "evidence")}
    return {"used": [], "operations": [operation | texts]}


def any_edit(store, random):
    junk = [None, 7, "", "kettle", "x" * 700, [], ["f1", "f2", "f99", 3], {"landmarks": 1}]
    key, other = random.choices(list(store), k=2)
    old = store[key].content
    field = random.choice([*old, "status", "conflicts_with"])
    without = {name: old[name] for name in old if name != field}
    content = random.choice([{}, without, *[old | {field: random.choice(junk)}] * 4])
    edits = [(True, [], {}), (False, [key], {}), (False, [other], {key: content})]
    return WantedEdit(*random.choice([*edits, *[(False, [], {key: content})] * 3]))


@pytest.mark.parametrize("name", [name for name in BUILT_IN if not BUILT_IN[name].stateful])
def test_it_plays_on_after_any_edit_as_a_new_memory_would(name):
    limits = {"memory_max_records": 4, "memory_max_chars": 1500, "context_decisions": 4}
    settings = AgentSettings(summary_interval=3, **limits)
    condition = SimpleNamespace(memory=name, stateful=False)
    caps = caps_for(name, settings)
    random = Random(0)
    edits = 0
    memory, store = BUILT_IN[name](settings), {}
    for step in range(300):
        if store and random.random() < 0.3:
            with suppress(BadInput):
                changes = make_edit(any_edit(store, random), condition, store).changes
                edited = dict(store)
                apply_changes(edited, changes)
                if caps.hold(edited[key] for key in memory.read(edited)):  # or `fork` refuses it
                    apply_changes(store, changes)
                    edits += 1
        resumed = BUILT_IN[name](settings)
        keys = memory.read(store)
        assert keys == resumed.read(store)
        assert caps.hold(store[key] for key in keys)
        if isinstance(memory, Searchable):
            lookup = Lookup(random.choice(["kettle", f"word{step - 2}"]), b"")
            found = memory.search(store, lookup)
            assert found == resumed.search(dict(store), lookup)
            assert all(entry in store.values() for entry in found)
        own = {"goal": f"kettle word{step}", "memory": any_part(memory, random)}
        turn = Turn(step, f"{step:064x}", Reply(**REPLY | own), lambda question: "So far.", None)
        changes = memory.write(store, turn)
        assert changes == resumed.write(store, turn)
        assert not any(c.operation == "add" and c.entry and c.key in store for c in changes)
        apply_changes(store, changes)
    assert edits > 20 or name == "window"


WRITTEN = {
    "蓝色灯笼要送给面包师": ["蓝色灯笼", "面包师", "谁要灯笼"],
    "我看见一只猫": ["猫", "猫在哪里"],
    "赤いやかんはパンやさんのものです": ["やかん", "パン", "やかんはどこ"],
    "파란 등불은 제빵사에게": ["등불", "제빵사는 누구"],
    "โคมไฟสีน้ำเงินเป็นของคนทำขนมปัง": ["โคมไฟ", "ขนมปัง"],
    "把kettle交给Bexani第12天": ["Bexani", "kettles", "12"],
    "หมวกแดง": ["หมวก"],
}


def test_a_lookup_finds_words_in_scripts_without_spaces():
    played = Played(partial(Retrieval, top_k=1))
    for text in WRITTEN:
        played.write(text)
    for text, queries in WRITTEN.items():
        for query in queries:
            assert said(played.search(query)) == [text], query
    assert played.search("狗") == played.search("のり") == []


def test_a_study_of_version_1_finds_what_it_found_then():
    played = Played(Retrieval)
    played.write("蓝色灯笼要送给面包师")
    for version, expected in [(1, []), (2, [played.store["d0"]])]:
        fields = {"memory": "retrieval", "memory_options": {}, "policy_version": version}
        condition = PlannedCondition.model_construct(stateful=False, **fields)
        assert can_rerun(condition)
        memory = make_memory(condition, played.settings)
        assert memory.search(played.store, Lookup("蓝色灯笼", b"")) == expected


def test_a_study_of_version_2_is_not_told_how_many_matched():
    played = Played(Retrieval)
    for _ in range(9):
        played.write("kettle")
    for version, expected in [(2, 8), (3, 9)]:
        fields = {"memory": "retrieval", "memory_options": {}, "policy_version": version}
        condition = PlannedCondition.model_construct(stateful=False, **fields)
        assert can_rerun(condition)
        memory = make_memory(condition, played.settings)
        assert count_matches(memory.search(played.store, Lookup("kettle", b""))) == expected
