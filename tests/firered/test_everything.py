"""FireRed under a grid and under each built-in memory, on the mock game.

test_fork.py and test_gym.py cover forks and the Gymnasium environment.
"""

import json

import pytest
from support.helped import Helped
from support.server import REPLY, Answer, Server
from support.studies import csv_rows, run, trials, write_study

import parcelrun
from parcelrun.games.starts import local_text
from parcelrun.memory.registry import BUILT_IN

# The checks press at random, and the mock has only part of the start menu.
FIRERED = {"game": "firered", "buttons": ["UP", "DOWN", "LEFT", "RIGHT", "A", "B", "WAIT"]}
ON_A_LIBRARY = ("mem0", "langmem")
ACTIONS = 3
KETTLE = "The red kettle is for Bexani."
STATE = {
    "current_goal": KETTLE,
    "location": {"map_label": "bedroom", "local_landmarks": [], "confidence": 1},
    "last_action": "",
    "last_action_effect": "",
    "completed_checkpoints": [],
    "route_memory": [],
    "open_questions": [],
    "recovery_plan": "",
}
FACT = {
    "op": "add",
    "fact_id": "",
    "kind": "event",
    "subject": "red kettle",
    "predicate": "is for",
    "object": "Bexani",
    "confidence": 1,
    "evidence": "It was shown.",
}
# The reply's `memory`, under the memories that the model writes to.
PARTS = {
    "state": STATE,
    "facts": {"operations": [FACT], "used": []},
    "notes": {"files": [{"name": "plan", "text": KETTLE}]},
}


def play(root, rom):
    (root / "local.yaml").write_text(local_text(rom))
    run(root)
    run(root)  # which lists the trials that were played in this process
    assert parcelrun.verify_study(root).replayed


@pytest.mark.slow
def test_a_grid_is_compared_within_its_rows_and_columns(rom, tmp_path):
    def answer(number, body):
        return Answer(json.dumps(REPLY | {"action": body["model"].upper()}), model=body["model"])

    with Server(answer) as server:
        conditions = []
        for name in ("left", "wait"):
            for memory in ("window", "history"):
                model = server.model(name=name)
                conditions.append({"id": f"{name}-{memory}", "memory": memory, "model": model})
        blocks = {"design": "grid", "conditions": conditions, "environment": FIRERED}
        root = write_study(tmp_path / "study", actions=ACTIONS, **blocks)
        play(root, rom)
    rows = parcelrun.report_study(root).trials
    assert len({row["world"] for row in rows}) == 1
    no_effect = {row["condition"]: row["no_effect_actions"] for row in rows}
    assert no_effect["left-window"] == no_effect["left-history"] < ACTIONS
    assert no_effect["wait-window"] == no_effect["wait-history"] == ACTIONS
    comparisons = csv_rows(root / "report/comparisons.csv")
    assert {(row["condition"], row["baseline"]) for row in comparisons} == {
        ("left-history", "left-window"),
        ("wait-history", "wait-window"),
        ("wait-window", "left-window"),
        ("wait-history", "left-history"),
    }


@pytest.mark.parametrize(
    "memory",
    [pytest.param(m, marks=pytest.mark.slow) if m in ON_A_LIBRARY else m for m in BUILT_IN],
)
def test_each_memory_but_window_hands_back_what_was_seen(memory, rom, tmp_path):
    reply = REPLY | {"action": "LEFT", "lookup": "kettle"}
    reply["observation"] = REPLY["observation"] | {"landmarks": [KETTLE]}
    if memory in PARTS:
        reply["memory"] = PARTS[memory]

    def answer(number, body):
        return Answer(json.dumps(reply)) if body["model"] == "my-vlm" else None

    with Helped(answer) as server:
        blocks = {"environment": FIRERED, "agent": {"window_decisions": 0, "max_lookups": 1}}
        if memory in ON_A_LIBRARY:
            blocks["helpers"] = server.helpers()
        root = write_study(tmp_path / "study", server.model(), [memory], 1, ACTIONS, **blocks)
        play(root, rom)
        last_request = server.asked("my-vlm")[-1]["messages"][-1]
    (trial,) = trials(root).values()
    assert len(trial.decisions) == ACTIONS
    assert ("Bexani" in json.dumps(last_request)) == (memory != "window")
