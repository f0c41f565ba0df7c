"""Brings what an earlier format stored to today's form, as it is read. No file is rewritten.

A new setting gets, here, the value that older studies were played with. A new field of a trace
record needs nothing here if its default says what older records meant.
"""

from typing import Any

from parcelrun.evidence.events import Closed, Stop
from parcelrun.manifest.study import BASIC_SKILLS

FORMAT = 3  # in which new studies are stored
# The columns of trials.csv that format 1 lacks.
FORMAT_2_COLUMNS = {
    *("lost_decisions", "helper_calls", "helper_cost", "memory_tokens", "memory_token_cost"),
    *("lookups", "lookup_cost", "memory_total_cost", "model", "memory", "world"),
}
# For a study that lists no columns or formulas: those that came later, and those past version 1.
LATER_COLUMNS = {
    "invalid_helper_outputs",
    "path_efficiency",
    "detour_actions",
    "reused_calls",
    "reused_cost",
}
FORMAT_2_FORMULAS = {"findings": 2}


def upgrade_plan(parts: dict[str, Any], format: int) -> None:
    """Add to a stored plan's JSON whatever its format left unsaid."""
    if format < 3:
        parts["environment"]["rounds"] = {"places": 49, "days": 12}  # unused
    if format != 1:
        return
    parts["rules"] = {
        "layout": 1,
        "rerun": "pair",
        "bad_decision": "ends_trial",
        "lists_end_at": "boundary",
        "blind_report": "by_letter",
    }
    parts["agent"].update(max_lost_decisions=1, window_drop=1)
    # Layout 1 has no lookups and no pictures in memory, so these three bind nothing.
    parts["agent"].update(max_lookups=2, memory_max_images=16, context_decisions=64)
    parts["analysis"].update(looks=[])
    parts["scenario"].update(version=1, wait_button="WAIT", milestones_in_brief=None)
    parts["scenario"]["choices"] = _choices(parts["environment"])
    # No format 1 scenario uses these.
    parts["environment"]["season"] = {"load": 256, "questions": 40, "skills": BASIC_SKILLS}
    for condition in parts["conditions"]:
        is_plugin = ":" in condition["memory"]
        condition.update(policy_version=None if is_plugin else 1, helpers={}, stateful=False)
        condition["model"]["service_tier"] = None


def _choices(environment: dict[str, Any]) -> dict[str, Any] | None:
    """The choices of a format 1 scenario. Only Courier's two had any."""
    if environment["game"] != "courier":
        return None
    if environment["scenario"] == "parcel":
        return {
            "kind": "secret",
            "count": 1,
            "options": 4,
            "after_night": False,
            "cue": "once",
            "names_recur": False,
        }
    errands = environment["errands"]
    return {
        "kind": "secret",
        "count": errands["count"],
        "options": errands["recipients"],
        "after_night": True,
        "cue": errands["cue"],
        "names_recur": errands["distractors"] > 0,
    }


def upgrade_closing(stop: Stop) -> Closed:
    """The end of a probe set, which format 1 wrote as a trial's stop."""
    given_up = stop.reason == "MANUAL_ABORT"
    return Closed(time=stop.time, step=stop.step, given_up=given_up, elapsed=stop.elapsed)
