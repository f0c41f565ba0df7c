"""Whatever a model or a plug-in policy writes, the findings are well formed."""

from detectors.scripts import HASH, SCENARIO, SECRET, Script
from detectors.sweep import findings
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.evidence.events import (
    Action,
    Choice,
    Decision,
    Entry,
    MemoryChange,
    Observation,
    Reached,
    Reading,
    Reply,
)

IDS = [milestone.id for milestone in SCENARIO.milestones]
PLANTED = "gpt-secret"
TEXTS = ["", "blocked", "dead end", "vase Mira", "Mina", "no parcel", "nothing", "city", PLANTED]
ODD = [None, 3, [], ["blocked", {"a": None}], {"subject": 1}]


def random_trace(random, length):
    pick, keys = random.choice, ["f1", "f2", "f3", "f4", "f5"]

    def reading():
        return Reading(
            screen=pick(["overworld"] * 5 + ["battle", "dialog", "menu", "unknown"]),
            awaits_input=pick([True] * 5 + [False, None]),
            **pick([{"map": (0, pick([0, 0, 0, 1])), "x": 0, "y": pick([0, 0, 1])}] * 5 + [{}]),
            bag=pick([[]] * 15 + [None, [(1, 1)]]),
            boundary=pick([None] * 9 + ["night"]),
            cues=pick([{}] * 5 + [{"gift": pick(SECRET.options)}]),
            choice=pick([None, Choice(secret="gift", options={})]),
            picks=pick([{}] * 5 + [{"gift": pick(SECRET.options)}]),
        )

    def change():
        content = {field: pick(TEXTS[:7:3] + TEXTS[5:]) for field in ("subject", "object")}
        content |= {"predicate": pick(["is", "has"]), "confidence": pick([1, *ODD])}
        content |= {"kind": pick(["objective", "inventory"])}
        content |= {"status": pick(["confirmed", "guess", "completed"])}
        content |= pick([{}, {}, {pick(list(content)): pick(ODD)}])
        entry = Entry(content=content, hidden={"supersedes": pick([*keys, *ODD])})
        how = {"entry": pick([entry] * 5 + [None]), "rejected": pick([None] * 5 + ["no"])}
        return MemoryChange(operation="put", key=pick(keys), **how)

    def action():
        reached = [Reached(milestone=pick(IDS), after_frames=1)] * (random.random() < 0.05)
        button = pick(["UP", "UP", "DOWN", "A"])
        return Action(button=button, frames=1, frame=HASH, reading=reading(), reached=reached)

    def decision(step):
        seen = {"landmarks": [pick(TEXTS)], "change": pick(TEXTS), "place": "", "certainty": "high"}
        reply = Reply(
            observation=Observation(screen=pick(["overworld", "dialog"]), **seen),
            goal=pick(TEXTS),
            completed_milestones=random.sample([*IDS, PLANTED], pick([0, 1, 2])),
            reason=pick(TEXTS),
            action="UP",
        )
        return Decision(
            step=step,
            frame_before=HASH,
            prompt_sha256=HASH,
            reads=random.sample(keys, 4),
            reply=reply,
            changes=[change() for _ in range(pick([0, 0, 1, 2]))],
            actions=[action() for _ in range(pick([1, 1, 3]))],
            elapsed=0,
        )

    return reading(), [decision(step) for step in range(length)]


@given(st.randoms(use_true_random=True), st.integers(0, 40))
def test_findings_are_ordered_in_range_and_never_quote_the_model(random, length):
    script, (first, decisions) = Script(), random_trace(random, length)
    started = script.started.model_copy(update={"reading": first})
    found = findings(script.plan, SCENARIO, started, decisions)
    assert found == findings(script.plan, SCENARIO, started, decisions)
    assert found == sorted(found, key=lambda finding: finding.start_step)
    for finding in found:
        assert 0 <= (finding.prior_step or 0) <= finding.start_step < length
        assert (
            finding.recovery_step is None or finding.start_step <= finding.recovery_step <= length
        )
        assert PLANTED not in finding.note


def test_a_trial_that_has_not_started_has_no_findings():
    assert findings(Script().plan, SCENARIO, None, []) == []
