"""Replies for the server to give: those that `reader` gave, with a part for each memory."""

from functools import cache
from random import Random

from benchmarks.speed.harness import ENDLESS, READER, new_folder, timed, write_study
from parcelrun.evidence.events import Reply
from parcelrun.evidence.study import Study

MISSION = 170  # decisions
SEED = 100  # of the first world
FACT = {
    "op": "add",
    "fact_id": "",
    "kind": "location",
    "predicate": "lies",
    "object": "north",
    "confidence": 0.9,
    "evidence": "a sign says so",
}


def world(seed: int) -> dict:
    """The settings of one pair whose mission never ends."""
    return {"environment": ENDLESS, "trials": {"pairs": 1, "seed": seed}}


def replies_for(memory: str, seed: int, count: int) -> list[dict]:
    """`reader`'s way through a world, and then a random walk, so that frames do not just repeat.

    Under `facts`, the first eight fill the store, and each later one adds a fact and evicts one.
    """
    replies = []
    for step in range(count):
        reply = _mission(seed)[step % MISSION].model_dump(exclude={"then", "memory"})
        if step >= MISSION:
            reply["action"] = Random(step).choice(["UP", "DOWN", "LEFT", "RIGHT", "A"])
        if memory == "facts":
            added = [FACT | {"subject": f"place {step}.{n}"} for n in range(8 if step < 8 else 1)]
            reply["memory"] = {"used": [], "operations": added}
        replies.append(reply)
    return replies


@cache
def _mission(seed: int) -> list[Reply]:
    root = write_study(new_folder() / "study", READER, ["facts"], 1, MISSION, **world(seed))
    timed("run", root, "--skip-dry-run")
    study = Study(root)
    return [decision.reply for decision in study.trial(study.slots()[0]).decisions]
