"""The reply contract: strict about presses, lenient about wrapping."""

import json
import time

import pytest
from courier.playing import play, study
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from parcelrun.agent.contract import Contract, InvalidReply, sift
from parcelrun.agent.layouts import LAYOUTS
from parcelrun.evidence.context import WorkingWindow, apply_changes
from parcelrun.evidence.events import Action, Decision, MemoryChange, Reading
from parcelrun.manifest.study import DEFAULT_BUTTONS, AgentSettings
from parcelrun.memory.facts import Facts
from parcelrun.memory.history import History
from parcelrun.memory.notes import State
from parcelrun.memory.protocol import Part, Turn
from parcelrun.study.conformance import check_policy
from parcelrun.study.progress import drops_later_presses

LAYOUT = LAYOUTS[2]
SEEN = {"screen": "menu", "landmarks": [], "change": "", "place": "", "certainty": "high"}
REPLY = {"observation": SEEN, "goal": "g", "completed_milestones": [], "reason": "", "action": "A"}
TEXT = json.dumps(REPLY)
DRAFT = json.dumps(REPLY | {"action": "B"})
FACT = {
    "op": "add",
    "fact_id": "",
    "kind": "location",
    "subject": "key",
    "predicate": "is",
    "object": "here",
    "confidence": 1,
    "evidence": "seen",
}
RECORD = {
    "current_goal": "go",
    "location": {"map_label": "", "local_landmarks": [], "confidence": 1},
    "last_action": "",
    "last_action_effect": "",
    "completed_checkpoints": [],
    "route_memory": [],
    "open_questions": [],
    "recovery_plan": "",
}


def contract(part=None, max_actions=3):
    return Contract(LAYOUT, DEFAULT_BUTTONS, ["one", "two"], max_actions, part)


PLAIN = contract()
PROSE = st.lists(
    st.sampled_from(
        [
            *("Here is my move:", "\n", " ", "{x}", "{", "}", '"', "it's", "[1]", "```", "\ufeff"),
            *('{"x": 1}', '{"unfinished ', "{'a': 1}", "日本", "```json\n", "I press B."),
        ]
    ),
    max_size=5,
).map("".join)
THOUGHT = st.lists(PROSE | st.sampled_from([DRAFT, DRAFT[:-9]]), max_size=3).map(" ".join)
TAGS = st.sampled_from(
    [
        ("<think>", "</think>"),
        ("", "</think>"),
        ("<THINKING>", "</THINKING>"),
        ("[THINK]", "[/THINK]"),
        ("<|channel|>analysis<|message|>", "<|end|><|channel|>final<|message|>"),
    ]
)
THINKING = st.just("") | st.builds(lambda tags, text: tags[0] + text + tags[1], TAGS, THOUGHT)
SAID = st.text(max_size=20) | st.sampled_from(["</think>", "<think>", DRAFT, "```", "}"])


@given(THINKING, PROSE, SAID, PROSE, st.sampled_from([None, 2]))
def test_no_wrapping_changes_a_reply(thinking, before, said, after, indent):
    bare = json.dumps(REPLY | {"reason": said}, indent=indent)
    assert PLAIN.parse(thinking + before + bare + after) == PLAIN.parse(bare)
    assert PLAIN.parse(bare).reason == said
    answer = json.dumps({"answer": said}, indent=indent)
    assert PLAIN.parse_answer(thinking + before + answer + after) == said


@given(THINKING, PROSE, st.sampled_from([DRAFT, TEXT, DRAFT[:-1], '{"button": "B"}']))
def test_no_wrapping_hides_a_second_reply(thinking, between, second):
    with pytest.raises(InvalidReply):
        PLAIN.parse(thinking + TEXT + between + second)


def test_no_beginning_of_a_reply_is_taken_for_one():
    route = [{"from": "a", "action": "UP", "result": "b"}]
    whole = json.dumps({"memory": RECORD | {"route_memory": route}} | REPLY)
    for end in range(len(whole)):
        with pytest.raises(InvalidReply):
            PLAIN.parse(whole[:end])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (json.dumps(REPLY | {"action": "SELECT"}), "action: give one of UP"),
        (json.dumps(REPLY | {"action": "A B"}), "action"),
        (json.dumps(REPLY | {"action": ["A"]}), "action"),
        (json.dumps(REPLY | {"action": None}), "action"),
        (json.dumps(REPLY | {"then": ["A", "JUMP"]}), "then"),
        (json.dumps(REPLY | {"then": ["A"] * 3}), "at most 2"),
        (json.dumps(REPLY | {"load_state": 1}), "no such command"),
        (json.dumps(REPLY | {"nextAction": "B"}), "no such command"),
        (json.dumps(REPLY | {"Action": "B"}), "twice"),
        (TEXT[:-1] + ', "action": "B"}', "twice"),
        (TEXT[:-1] + ",}", "broken"),
        (TEXT + ', "then": ["B"]}', "broken"),
        (TEXT.replace('"g"', "NaN"), "NaN"),
        (f"[{TEXT}, {DRAFT}]", "more than one"),
        (f"{DRAFT} <think>No.</think> {TEXT}", "more than one"),
        (f"<think>{TEXT}", "no JSON object"),
        (f"<think>{TEXT}</think>", "no JSON object"),
        (f"{TEXT}</think> I press A.", "no JSON object"),
    ],
)
def test_a_reply_with_a_doubtful_press_is_bad(text, problem):
    with pytest.raises(InvalidReply, match=problem):
        PLAIN.parse(text)


def test_then_is_an_extra_command_where_a_decision_holds_one_action():
    single = contract(max_actions=1)
    assert single.parse(json.dumps(REPLY | {"then": []})).buttons == ["A"]
    with pytest.raises(InvalidReply, match="then"):
        single.parse(json.dumps(REPLY | {"then": ["A"]}))


def test_what_only_describes_never_makes_a_reply_bad():
    sent = {
        "Action": " a ",
        "then": ["up"],
        "observation": {"screen": "Dialog ", "landmarks": "door", "place": None, "mood": 1},
        "completed_milestones": ["TWO", "three", "two", 4],
        "reason": "half of \ud83d",
        "last_action": "B",
        "confidence": 0.5,
    }
    reply = PLAIN.parse(json.dumps(sent))
    assert reply.buttons == ["A", "UP"]
    assert (reply.observation.screen, reply.observation.landmarks) == ("dialog", ["door"])
    assert (reply.goal, reply.completed_milestones, reply.reason) == ("", ["two"], "half of ?")


@pytest.mark.parametrize(
    "piece", ["{", '{"', '{"a":', '{"a":[', "<think>", "</think>", '{"a":1}', "{ ", '"', "A", "1"]
)
def test_a_hostile_reply_is_read_quickly(piece):
    filler = piece * (64_000 // len(piece))
    began = time.process_time()
    for text in (filler, '{"a":[' * 150 + filler, json.dumps({filler: 1})):
        with pytest.raises(InvalidReply):
            PLAIN.parse(text)
    assert time.process_time() - began < 1


def written(kind, memory, store=None, pressed=1, **fields):
    policy = kind(AgentSettings())
    terms = contract(policy.part)
    reply = terms.parse(json.dumps(REPLY | {"memory": memory} | fields))
    store = {} if store is None else store
    changes = terms.write(policy, store, Turn(0, "f" * 64, reply, None, None), pressed)
    apply_changes(store, changes)
    return store, [change.key for change in changes if change.rejected]


def test_sound_operations_happen_beside_malformed_ones():
    operations = [
        FACT | {"kind": "hunch"},
        7,
        FACT | {"op": " ADD", "status": "new"},
        {"op": "add"},
    ]
    store, rejected = written(Facts, {"operations": operations})
    assert [entry.content["subject"] for entry in store.values()] == ["key"]
    assert {"memory.used", "memory.operations[0].kind", "memory.operations[1]"} < set(rejected)


@pytest.mark.parametrize("memory", [None, "text", [], {}, RECORD | {"route_memory": "none"}])
def test_a_malformed_record_leaves_the_last_one_in_place(memory):
    store, _ = written(State, RECORD)
    store, rejected = written(State, memory, store)
    assert rejected
    assert store["state"].content == RECORD


class Notes(Part):
    notes: list[int] = Field(max_length=2)
    title: str = "none"


def test_a_plug_in_part_keeps_its_defaults_and_limits():
    assert sift({"notes": [1, 2, 3]}, Notes).sound == {"notes": [1, 2], "title": "none"}
    assert sift({"notes": [1], "title": 3}, Notes).sound is None


KEYS = st.sampled_from([*FACT, *RECORD, "used", "operations"])
ANY_JSON = st.recursive(
    st.sampled_from([None, True, 1, 10**400, 0.5, "", "add", FACT, RECORD]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@pytest.mark.slow
@given(st.sampled_from([Facts, State]), ANY_JSON, KEYS, st.sampled_from(list(REPLY)[:4]))
def test_no_memory_part_or_description_stops_the_action(kind, value, key, field):
    sound = RECORD if kind is State else {"used": [], "operations": [FACT]}
    inside = {"used": [], "operations": [FACT | {key: value}]}
    for memory in (value, sound | {key: value}, inside):
        store, rejected = written(kind, memory, **{field: value})
        assert store or rejected or memory.get("operations") == []


def test_a_deep_memory_part_is_not_recorded():
    deep = json.loads("[" * 190 + "]" * 190)
    assert written(Facts, {"used": deep}) == ({}, ["memory"])


def next_request(reply, reading, changes=()):
    plan = study()
    action = Action(button=reply.action, frames=1, frame="f" * 64, reading=reading)
    asked = {"step": 0, "frame_before": "f" * 64, "prompt_sha256": "f" * 64, "reads": []}
    decision = Decision(**asked, reply=reply, changes=list(changes), actions=[action], elapsed=0)
    window = WorkingWindow(("f" * 64,)).after(decision, plan.agent)
    return LAYOUT.decision(plan.conditions[0], window, [])


def test_long_text_is_kept_whole_and_cut_for_the_window_and_the_store():
    long = {"observation": SEEN | {"landmarks": ["x" * 81] * 9}, "goal": "g" * 401, "then": ["B"]}
    reply = PLAIN.parse(json.dumps(REPLY | long))
    assert (len(reply.observation.landmarks), len(reply.goal)) == (9, 401)
    shown = json.loads(next_request(reply, Reading()).text)
    stored = written(History, None, **long)[0]["d0"].content
    for kept in (shown["recent"][0] | {"goal": shown["goal"]}, stored):
        assert kept["observation"]["landmarks"] == ["x" * 80] * 8
        assert (kept["goal"], kept["actions"]) == ("g" * 400, ["A"])


def test_the_next_request_tells_of_presses_claims_and_rejections_unless_a_night_fell():
    reply = PLAIN.parse(json.dumps(REPLY | {"then": ["B"], "completed_milestones": ["one"]}))
    changes = [MemoryChange(operation="confirm", key="f9", rejected="unknown id")]
    shown = json.loads(next_request(reply, Reading(), changes).text)
    [past] = shown["recent"]
    assert (past["actions"], past["not_pressed"]) == (["A"], ["B"])
    assert past["completed_milestones"] == ["one"]
    assert shown["memory_rejected"] == [
        {"operation": "confirm", "key": "f9", "problem": "unknown id"}
    ]
    morning = next_request(reply, Reading(boundary="night"), changes)
    assert morning.text == '{"memory":[],"recent":[],"goal":""}'


def test_a_repair_does_not_quote_the_reply():
    request = next_request(PLAIN.parse(TEXT), Reading())
    repair = LAYOUT.repair(request, "runaway " * 5000, "it was cut off")
    assert json.loads(repair.text) == json.loads(request.text) | {
        "rejected": {"problem": "it was cut off"}
    }


@pytest.mark.parametrize(
    ("before", "after", "stops"),
    [
        ("overworld", "overworld", False),
        ("menu", "menu", False),
        ("unknown", "unknown", False),
        ("overworld", "dialog", True),
        ("dialog", "dialog", True),
        ("dialog", "overworld", True),
        ("overworld", "battle", True),
    ],
)
def test_a_list_stops_at_a_new_kind_of_screen_or_page(before, after, stops):
    rules = study().rules
    readings = Reading(screen=before), Reading(screen=after)
    assert drops_later_presses(rules, *readings) == stops
    assert not drops_later_presses(rules.model_copy(update={"lists_end_at": "boundary"}), *readings)


@pytest.mark.parametrize("agent", [{}, {"summary_interval": 30, "window_decisions": 2}])
def test_summary_loses_nothing_at_a_night(agent):
    episode = play(study("summary", agent=agent, scenario="errands"), seed=3)
    assert len(episode.reached) == len(episode.secrets) > 1


def test_the_prompt_says_what_is_scored_and_only_what_is_true_of_the_game():
    parcel = study().conditions[0].prompt
    errands = study(scenario="errands").conditions[0].prompt
    assert "fewer actions" in parcel
    assert "moves one tile" in parcel
    assert "Speed does not count" in errands
    assert "tile" not in errands
    assert "3 times running" in errands


@pytest.mark.parametrize("memory", ["window", "state", "facts"])
def test_every_list_and_text_has_a_limit_in_the_frozen_schema(memory):
    def visit(node):
        if node["type"] == "array":
            assert node["maxItems"] <= 32
            visit(node["items"])
        if node["type"] == "string":
            assert "enum" in node or node["maxLength"]
        for child in node.get("properties", {}).values():
            visit(child)

    plan = study(memory, agent={"max_actions_per_decision": 4})
    visit(json.loads(plan.conditions[0].reply_schema))


class Titled(History):
    class part(Part):
        title: str = Field(max_length=5)

    def write(self, store, turn):
        self.part.model_validate(turn.reply.memory)
        return super().write(store, turn)


def test_conformance_gives_a_policy_only_parts_within_its_own_limits():
    check_policy(Titled)
