import json
from pathlib import Path
from random import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.agent.contract import Contract, InvalidReply
from parcelrun.agent.layouts import LAYOUTS, NEWEST
from parcelrun.errors import CheckFailed
from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import Entry, MemoryChange, Reply
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import DEFAULT_BUTTONS, AgentSettings
from parcelrun.memory.facts import Facts
from parcelrun.memory.history import History, Summary
from parcelrun.memory.protocol import Turn, fits
from parcelrun.memory.registry import BUILT_IN
from parcelrun.models.protocol import Response
from parcelrun.plugins.load import load_class
from parcelrun.study.conformance import check_policy, check_provider

POLICIES = list(BUILT_IN.values())
SEEN = {"screen": "menu", "landmarks": [], "change": "", "place": "", "certainty": "high"}
REPLY = {"observation": SEEN, "goal": "g", "completed_milestones": [], "reason": "", "action": "A"}


def op(op="add", fact_id="", subject="key", object="here", evidence="seen", **more):
    fields = {"kind": "location", "predicate": "is", "confidence": 0.9} | more
    return fields | {
        "op": op,
        "fact_id": fact_id,
        "subject": subject,
        "object": object,
        "evidence": evidence,
    }


class Memory:
    def __init__(self, kind=Facts, **settings):
        self.settings, self.store, self.step = AgentSettings(**settings), {}, 0
        self.policy = kind(self.settings)

    def write(self, *operations, ask=None):
        reply = Reply(**REPLY, memory={"used": [], "operations": list(operations)})
        changes = self.policy.write(self.store, Turn(self.step, "f" * 64, reply, ask, None))
        apply_changes(self.store, changes)
        self.step += 1
        return changes

    def shown(self, field):
        return {key: self.store[key].content.get(field) for key in self.policy.read(self.store)}


def test_a_guess_becomes_a_fact_only_with_evidence():
    memory = Memory()
    memory.write(op(evidence=""))
    assert (memory.shown("status"), memory.shown("confidence")) == ({"f1": "guess"}, {"f1": 0.4})
    assert memory.write(op("confirm", "f1", evidence=" "))[0].rejected == "no evidence"
    memory.write(op("confirm", "f1"))
    assert memory.shown("status") == {"f1": "confirmed"}
    hidden = memory.store["f1"].hidden
    assert (hidden["first_seen_decision"], hidden["last_confirmed_decision"]) == (0, 2)
    assert "decision" not in memory.store["f1"].text


def test_conflicts_are_shown_together_until_resolved_and_finished_work_stays():
    memory = Memory()
    memory.write(op(), op(subject="goal", kind="objective"), op(object="there"))
    assert list(memory.shown("conflicts_with").items()) == [
        ("f1", ["f3"]),
        ("f3", ["f1"]),
        ("f2", None),
    ]
    memory.write(op("supersede", "f1", subject="lock"), op("complete", "f2"))
    assert memory.shown("status") == {"f2": "completed", "f3": "confirmed", "f4": "confirmed"}
    assert not any(memory.shown("conflicts_with").values())
    assert memory.store["f4"].hidden["supersedes"] == "f1"


def test_an_impossible_operation_is_rejected_and_the_rest_still_happen():
    changes = (memory := Memory()).write(
        op("confirm", "f9"), op(subject="x" * 121), op(confidence=2.0), op()
    )
    assert [bool(change.rejected) for change in changes] == [True, True, True, False]
    assert list(memory.store) == ["f1"]


def test_eviction_takes_guesses_first_and_objectives_last():
    memory = Memory(memory_max_records=3)
    memory.write(op(subject="a", kind="objective"), op(subject="b"), op(subject="c", evidence=""))
    evicted = [memory.write(op(subject=subject))[-1] for subject in "de"]
    assert [(change.operation, change.key) for change in evicted] == [
        ("evict", "f3"),
        ("evict", "f2"),
    ]


OPERATIONS = st.builds(
    op,
    op=st.sampled_from(["add", "add", "confirm", "supersede", "complete"]),
    fact_id=st.sampled_from(["", "f1", "f2", "f3", "f5"]),
    subject=st.sampled_from(["a", "A ", "b", "c" * 120]),
    object=st.sampled_from("xyz"),
    evidence=st.sampled_from(["", "seen"]),
)


@given(
    st.lists(st.lists(OPERATIONS, max_size=9), max_size=8), st.integers(1, 6), st.integers(500, 900)
)
def test_facts_keep_their_invariants(turns, records, chars):
    memory = Memory(memory_max_records=records, memory_max_chars=chars)
    for operations in turns:
        memory.write(*operations)
        assert fits(memory.store.values(), memory.settings)
        rivals = memory.shown("conflicts_with")
        assert all(key in rivals[rival] for key, others in rivals.items() for rival in others or [])
        for entry in memory.store.values():
            assert entry.content["status"] != "confirmed" or entry.content["evidence"]


def test_history_drops_its_oldest_at_the_cap():
    memory = Memory(History, memory_max_records=2)
    for _ in range(3):
        memory.write()
    assert memory.shown("goal") == {"d1": "g", "d2": "g"}


def test_summary_asks_at_its_interval_and_a_failed_call_loses_nothing():
    memory, asked = Memory(Summary, summary_interval=3), []
    answers = iter(["first", None, "second"])
    for _ in range(6):
        memory.write(ask=lambda text: asked.append(text) or next(answers))
    assert memory.shown("summary") == {"summary": "first", "d3": None, "d4": None, "d5": None}
    memory.write(ask=lambda text: asked.append(text) or next(answers))
    assert [text.count('"goal"') for text in asked] == [3, 3, 4]
    assert "first" in asked[2]
    assert memory.shown("summary") == {"summary": "second"}


@given(st.lists(st.booleans(), max_size=30), st.integers(1, 20), st.integers(1, 8))
def test_every_decision_is_in_the_summary_or_in_the_store(answered, interval, records):
    memory = Memory(Summary, summary_interval=interval, memory_max_records=records)
    folded = []
    for works in answered:

        def ask(text, works=works):
            folded.append(text.count('"goal"') if works else 0)
            return "so far" if works else None

        memory.write(ask=ask)
        shown = memory.policy.read(memory.store)
        assert sum(folded) + len(memory.store.keys() - {"summary"}) == memory.step
        assert fits([memory.store[key] for key in shown], memory.settings)
        if all(answered):
            assert set(shown) == set(memory.store)


@pytest.mark.slow
def test_built_in_and_example_plugins_conform(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    for policy in (*POLICIES, load_class("notebook:Notebook")):
        check_policy(policy, AgentSettings(context_decisions=12))  # within the shared caps
    model = load_class("compass:Compass")(ModelSettings(provider="compass:Compass", name="c"))
    check_provider(model)
    model.ask = lambda *_: Response(outcome="lost")
    with pytest.raises(CheckFailed, match="must answer"):
        check_provider(model)


@pytest.mark.parametrize(
    ("method", "code", "rule"),
    [
        ("read", lambda self, store: ["ghost"], "only keys of the store"),
        ("write", lambda self, store, turn: store.update(a=Entry(content={})) or [], "store alone"),
        (
            "write",
            lambda self, store, turn: [MemoryChange(operation="x", key=str(random()))],
            "randomness",
        ),
        (
            "write",
            lambda s, _, t: [MemoryChange(operation="x", key=str(t.step), entry=Entry(content={}))],
            "caps",
        ),
        ("write", lambda self, store, turn: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_conformance_names_the_broken_rule(method, code, rule):
    with pytest.raises(CheckFailed, match=rule):
        check_policy(type("Broken", (History,), {method: code}))


CONTRACT = Contract(LAYOUTS[1], DEFAULT_BUTTONS, ["one"], 1, None)


@pytest.mark.parametrize(
    "change",
    [
        {"action": "SELECT"},
        {"action": "a"},
        {"then": ["A"]},
        {"goal": "x" * 401},
        {"completed_milestones": ["two"]},
        {"observation": SEEN | {"certainty": 1}},
        {"observation": SEEN | {"landmarks": ["x"] * 9}},
    ],
)
def test_layout_1_refuses_a_reply_that_breaks_any_rule(change):
    assert CONTRACT.parse(f"```json\n{json.dumps(REPLY)}\n```\n").buttons == ["A"]
    with pytest.raises(InvalidReply, match=next(iter(change))):
        CONTRACT.parse(json.dumps(REPLY | change))


@given(st.text() | st.sampled_from(["[" * 9999, '"\\ud800"', "NaN", "```", "1" * 9999]))
def test_any_other_text_is_an_invalid_reply(text):
    with pytest.raises(InvalidReply):
        CONTRACT.parse(text)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_schema_is_one_that_every_provider_takes(policy):
    def visit(node):
        assert node.keys() <= {
            "type",
            "enum",
            "items",
            "maxItems",
            "maxLength",
            "properties",
            "required",
            "additionalProperties",
        }
        if node["type"] == "object":
            assert (node["required"], node["additionalProperties"]) == (
                list(node["properties"]),
                False,
            )
        for child in [*node.get("properties", {}).values(), *filter(None, [node.get("items")])]:
            visit(child)

    visit(json.loads(Contract(LAYOUTS[NEWEST], DEFAULT_BUTTONS, ["one"], 4, policy.part).schema))
