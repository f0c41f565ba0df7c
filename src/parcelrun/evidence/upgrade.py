"""Brings what an earlier format stored to today's form, as it is read. No file is rewritten.

A new setting gets, here, the value that older studies were played with. A new field of a trace
record needs nothing here if its default says what older records meant.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from parcelrun.evidence.events import Closed, Stop
from parcelrun.evidence.plan import FrozenHashes
from parcelrun.manifest.study import SKILLS

FORMAT = 2  # in which new studies are stored
# The columns of trials.csv in the release that brought each format.
FORMAT_1_COLUMNS = """
    trial pair condition stop_reason milestones progress weighted_progress actions decisions calls
    invalid_outputs input_tokens output_tokens total_cost cost_per_milestone included rerun
    progress_area points truncated_outputs rejected_memory_changes failed_calls input_tokens_lower
    output_tokens_lower cached_input_tokens reasoning_tokens cached_share cost_lower cost_upper
    cost_source input_cost image_cost output_cost retry_cost memory_cost uncached_cost
    cost_per_point cost_per_action actions_per_milestone repeats repeat_overhead recovery_actions
    repeated_actions battle_actions no_effect_actions productive_actions memory_judge memory_errors
    memory_recovery_cost memory_error_rate memory_error_rate_in_prompt material_memory_error_rate
    material_memory_error_rate_in_prompt rater_confirmed_errors oracle_proven_errors
    candidate_errors uncertain_errors wrong_starter resumes milestones_per_hour wall_seconds
    median_latency_seconds backoff_seconds stopped_seconds
"""
FORMAT_2_ADDED = """
    lost_decisions helper_calls helper_cost memory_tokens memory_token_cost lookups lookup_cost
    memory_total_cost model memory world
"""


def upgrade_plan(parts: dict[str, Any], format: int) -> None:
    """Add to a stored plan's JSON whatever its format left unsaid."""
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
    parts["environment"]["season"] = {"load": 256, "questions": 40, "skills": SKILLS}  # unused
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


class ReportForm(NamedTuple):
    """What a release put in trials.csv."""

    columns: set[str]
    formulas: dict[str, int]  # the version of each; 1 if it is not listed


def oldest_report(hashes: FrozenHashes, header: Iterable[str]) -> ReportForm:
    """The form of the oldest release that can have written a study's trials.csv."""
    columns = set(FORMAT_1_COLUMNS.split())
    if hashes.format == 1 and columns.issuperset(header):
        return ReportForm(columns, {})
    columns.update(FORMAT_2_ADDED.split(), hashes.columns)
    return ReportForm(columns, hashes.formulas or {"findings": 2})


def upgrade_closing(stop: Stop) -> Closed:
    """The end of a probe set, which format 1 wrote as a trial's stop."""
    given_up = stop.reason == "MANUAL_ABORT"
    return Closed(time=stop.time, step=stop.step, given_up=given_up, elapsed=stop.elapsed)
