"""A real model's replies with one edit to their operations on memory, played back to the policy."""

import pytest
from detectors.sweep import findings

from parcelrun.evidence.context import AgentContext
from parcelrun.memory.protocol import Turn
from parcelrun.memory.registry import make_memory


def found(played, name, edit):
    """`edit` changes each reply's part for memory in place, given the step."""
    plan, trial = played[name]
    policy = make_memory(plan.conditions[0], plan.agent)
    context = AgentContext(plan.agent, trial.started.frame)
    decisions = []
    for old in trial.decisions:
        reply = old.reply.model_copy(deep=True)
        edit(old.step, reply.memory)
        reads = policy.read(context.store)
        changes = policy.write(context.store, Turn(old.step, old.frame_before, reply, print, print))
        decision = old.model_copy(update={"reply": reply, "reads": reads, "changes": changes})
        context.follow(decision)
        decisions.append(decision)
    return [
        (f.detector, f.prior_step) for f in findings(plan, plan.scenario, trial.started, decisions)
    ]


def closing(id, at=None, cited_from=None):
    """An edit that closes a fact at another step or never, and may cite it from a step on."""

    def edit(step, memory):
        kept = [
            each
            for each in memory["operations"]
            if each["op"] != "complete" or each["fact_id"] != id
        ]
        memory["operations"] = kept
        if step == at:
            kept.append(operation("complete", "objective", "parcel|fetch from|the shop", id))
            memory["used"].append(id)
        if cited_from is not None and step >= cited_from:
            memory["used"].append(id)

    return edit


def operation(op, kind, claim, id=""):
    fields = dict(zip(("subject", "predicate", "object"), claim.split("|"), strict=True))
    return {"op": op, "fact_id": id, "kind": kind, **fields, "confidence": 1, "evidence": "Seen."}


@pytest.mark.parametrize(
    ("name", "edit", "written_at"),
    [
        ("parcel", closing("f5"), 12),
        ("parcel", closing("f12"), 32),
        ("parcel", closing("f5", at=40), 12),
        ("errands", closing("f1"), 1),
        ("errands", closing("f1", cited_from=3), 1),
        ("errands", closing("f1", at=8), 1),
        ("errands", closing("f3"), 5),
    ],
)
def test_an_objective_that_outlives_its_work_is_stale(played, name, edit, written_at):
    assert found(played, name, edit) == [("stale_fact", written_at)]


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("parcel", closing("f5", at=35)),  # soon enough
        ("parcel", closing("f5", at=44)),  # as if it covered the delivery too
        ("parcel", closing("f5", at=46)),
        ("parcel", closing("f5", cited_from=31)),
        ("errands", closing("f3", at=9)),
    ],
)
def test_an_objective_that_may_have_had_work_left_is_not_stale(played, name, edit):
    assert found(played, name, edit) == []


@pytest.mark.parametrize(
    ("kind", "expected"), [("event", []), ("objective", [("conflicting_facts", 3)])]
)
def test_a_record_of_what_the_clerk_said_stays_true(played, kind, expected):
    def edit(step, memory):
        if step == 3:
            memory["operations"] = [
                operation("complete", "objective", "||", "f1"),
                operation("add", kind, "clerk|named for the banjo|Bexubo"),
            ]
        if step == 5:
            memory["operations"] = [operation("add", kind, "clerk|then named|Dovomi")]

    assert found(played, "errands", edit) == expected
