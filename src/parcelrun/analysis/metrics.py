"""The metrics of one trial, which are the columns of trials.csv. docs/reference.md defines them.

Each function returns its columns. To change how one is computed, raise its version in
`FORMULAS`. A report records those versions, and `verify` rechecks a formula's columns only at a
matching one, so that mending a formula does not make a stored report look forged.
"""

import hashlib
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import NamedTuple

from parcelrun.analysis import costs
from parcelrun.analysis.costs import Numbers, Spending
from parcelrun.analysis.paths import Days, Detour, Map, find_detours, follow_days, has_places
from parcelrun.analysis.routes import Repeat
from parcelrun.analysis.stats import ratio
from parcelrun.analysis.timeline import Finding, Timeline
from parcelrun.errors import printable
from parcelrun.evidence.events import dollars
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.trial import Trial

Tile = tuple[int, int]  # x, y
Cell = str | int | float | None
Row = dict[str, Cell]
# trials.csv starts with these, and has them even before any trial.
FIRST_COLUMNS = (
    *("trial", "pair", "condition", "stop_reason", "milestones", "progress", "weighted_progress"),
    *("actions", "decisions", "calls", "invalid_outputs", "input_tokens", "output_tokens"),
    *("total_cost", "cost_per_milestone"),
)
SCORES = (
    "milestones",
    "progress",
    "weighted_progress",
    "progress_area",
    "points",
    "path_efficiency",
)
ACTION_CLASSES = (
    *("recovery_actions", "repeated_actions", "battle_actions"),
    *("no_effect_actions", "productive_actions"),
)
ERROR_RATES = (
    *("memory_error_rate", "memory_error_rate_in_prompt"),
    *("material_memory_error_rate", "material_memory_error_rate_in_prompt"),
)
SPREADSHEET_FORMULA = ("=", "+", "-", "@")


@dataclass(frozen=True)
class MilestoneReached:
    """When a trial reached a milestone."""

    milestone: str
    step: int
    actions: int  # spent so far, as is the money
    spend: float
    frame: str
    weighted_progress: float
    efficiency: float = 0  # of a delivery: its shortest route, over the actions of its day


class Move(NamedTuple):
    """A press that began and ended on one map."""

    map: Map
    origin: Tile
    target: Tile
    repeated: bool


@dataclass(frozen=True)
class Judgement:
    """What detectors and raters say of a trial."""

    findings: Sequence[Finding] = ()
    rated: bool = False  # raters' frozen labels cover it
    milestones: Sequence[tuple[str, int]] = ()  # id and step, for those that raters label


@dataclass(frozen=True)
class Measured:
    """A trial's metrics, with the details behind them that figures and comparisons need."""

    row: Row
    marks: list[MilestoneReached]
    spending: Spending
    repeats: list[Repeat]
    moves: Counter[Move]
    detours: list[Detour]
    days: Days | None  # null but on `rounds`
    findings: Sequence[Finding]
    finding_frames: dict[int, str]  # the frame's hash at each step that a finding cites
    trajectory: str  # equal for equal frames and presses


def measure(timeline: Timeline, condition: PlannedCondition, judgement: Judgement) -> Measured:
    """Compute all of a trial's metrics. A fork's count nothing that it inherits."""
    plan, trial, routes = timeline.plan, timeline.trial, timeline.routes
    recovering = _recovery_steps(judgement.findings, len(trial.decisions))
    scored = plan.scored()
    marks = _milestones_reached(scored, trial, judgement.milestones)
    days = follow_days(plan, trial)
    if days:
        marks = [replace(mark, efficiency=days.efficiency(mark.milestone)) for mark in marks]
    detours = []
    avoidable = None
    if has_places(plan):
        detours = list(find_detours(trial))
        avoidable = sum(each.actions for each in detours)
    bill = costs.Bill(trial)
    spending = bill.split(recovering)
    row: Numbers = dict.fromkeys(SCORES)  # null while raters have yet to label the milestones
    milestones = scored.scenario.milestones
    if milestones and (judgement.rated or all(milestone.when for milestone in milestones)):
        row |= score_within(scored, marks, scored.max_actions)
    used = bill.tokens() | bill.costs(spending)
    is_outside = condition.model.is_outside
    if is_outside and not (trial.helper_calls or condition.model.price):
        used = dict.fromkeys(used)  # it may have called a model of its own
    unknown = costs.unknown_costs(condition, trial)
    row |= costs.counts(plan, trial) | used | unknown
    row |= {
        "cost_per_milestone": ratio(row["total_cost"], len(marks)),
        "cost_per_point": ratio(row["total_cost"], row["points"]),
        "cost_per_action": ratio(row["total_cost"], row["actions"]),
        "actions_per_milestone": ratio(row["actions"], len(marks)),
        "repeats": len(routes.repeats),
        "repeat_overhead": ratio(len(routes.repeated), row["actions"]),
        "detour_actions": avoidable,
    }
    classes, moves = _classify_actions(trial, recovering, routes.repeated)
    can_prove = can_prove_errors(plan) and not is_outside  # which states no beliefs
    decisions = len(trial.own_decisions)
    errors = _memory_errors(can_prove, judgement, decisions, classes["recovery_actions"])
    times = _times(trial, row["milestones"])
    memory = costs.memory_use(timeline, condition, used["memory_cost"]) | unknown
    if is_outside and condition.has_store:  # what its files add to its requests cannot be told
        memory |= dict.fromkeys(("memory_tokens", "memory_token_cost", "memory_total_cost"))
    trajectory = hashlib.sha256(trial.started.frame.encode() if trial.started else b"")
    for _, _, action in trial.actions():
        trajectory.update(f"{action.button}{action.frame}".encode())
    return Measured(
        row={**row, "cost_source": bill.source, **classes, **errors, **times, **memory},
        marks=marks,
        spending=spending,
        repeats=routes.repeats,
        moves=moves,
        detours=detours,
        days=days,
        findings=judgement.findings,
        finding_frames=_finding_frames(trial, judgement.findings),
        trajectory=trajectory.hexdigest(),
    )


def score_within(plan: Plan, marks: Sequence[MilestoneReached], budget: int) -> dict[str, float]:
    """A trial's scores, had it been given only this many actions."""
    milestones = plan.scenario.milestones
    reached_at = {mark.milestone: mark.actions for mark in marks if mark.actions <= budget}
    reached = [milestone for milestone in milestones if milestone.id in reached_at]
    points = math.fsum(milestone.weight for milestone in reached)
    all_points = math.fsum(milestone.weight for milestone in milestones)
    # A milestone counts from the action that reached it to the last of the budget.
    area = math.fsum(m.weight * (budget - reached_at[m.id] + 1) for m in reached)
    scores = {
        "milestones": len(reached),
        "progress": len(reached) / len(milestones),
        "weighted_progress": points / all_points,
        "progress_area": area / max(1, budget) / all_points,
        "points": points,
    }
    if plan.scenario.has_deliveries:
        efficiency = math.fsum(mark.efficiency for mark in marks if mark.actions <= budget)
        scores["path_efficiency"] = efficiency / len(milestones)
    return scores


def _times(trial: Trial, milestones: float | None) -> Numbers:
    finished = [call.finished for call in trial.all_calls if call.finished]
    own = [call for call in finished if call.helper is None]
    latencies = [call.latency for call in own if call.latency is not None]
    return {
        "milestones_per_hour": ratio(milestones, trial.elapsed / 3600),
        "wall_seconds": trial.elapsed,
        "median_latency_seconds": statistics.median(latencies) if latencies else None,
        "backoff_seconds": math.fsum(call.backoff for call in finished),
        "stopped_seconds": math.fsum(resume.stopped_seconds for resume in trial.resumes),
    }


def can_prove_errors(plan: Plan) -> bool:
    """Whether the oracle's silence means anything. It proves no error in a quiz or a region."""
    choices = plan.scenario.choices
    if plan.scenario.has_deliveries or (choices and choices.kind == "question"):
        return False
    return any(milestone.when for milestone in plan.scenario.milestones)


def error_rates(confirmed: Sequence[Finding], decisions: float | None) -> Numbers:
    """Confirmed errors per 100 decisions."""
    material = [error for error in confirmed if error.severity != "minor"]
    counts = []
    for errors in (confirmed, material):
        counts += [len(errors), sum(error.in_prompt for error in errors)]
    return {name: ratio(100 * n, decisions) for name, n in zip(ERROR_RATES, counts, strict=True)}


def _memory_errors(can_prove: bool, judgement: Judgement, decisions: int, recovery: int) -> Row:
    """Counts and rates of memory errors. Those that need a judge are null without one."""
    confirmed = [finding for finding in judgement.findings if finding.confirmed]
    standings = Counter(finding.standing for finding in judgement.findings)
    judge = None
    if judgement.rated:
        judge = "raters"
    elif confirmed or (can_prove and not standings["candidate"]):
        judge = "oracle"  # its silence is no verdict while candidates wait for a rater
    return {
        "memory_judge": judge,
        "memory_errors": len(confirmed) if judge else None,
        "memory_recovery_cost": recovery if judge else None,
        **error_rates(confirmed, decisions if judge else None),
        "rater_confirmed_errors": standings["rater-confirmed"] if judgement.rated else None,
        "oracle_proven_errors": standings["oracle-proven"],
        "candidate_errors": standings["candidate"],
        "uncertain_errors": standings["uncertain"],
    }


def _milestones_reached(
    plan: Plan, trial: Trial, labelled: Sequence[tuple[str, int]]
) -> list[MilestoneReached]:
    """The milestones reached, in order. One that raters labelled falls on its step's last press."""
    weights = {milestone.id: milestone.weight for milestone in plan.scenario.milestones}
    all_points = math.fsum(weights.values()) or 1
    labelled_at = defaultdict(list)
    for milestone, step in labelled:
        labelled_at[step].append(milestone)
    lost_at = Counter(lost.step for lost in trial.lost)
    spent = [0.0] * (len(trial.decisions) + 1)
    for call in trial.all_calls:
        spent[call.started.step] += call.cost or 0
    for charge in trial.charges:
        spent[charge.step] += charge.cost
    spent_by = list(accumulate(spent))  # the end of each step
    marks = []
    points = []
    actions = 0
    for decision in trial.own_decisions:
        step = decision.step
        actions += lost_at[step]
        for action in decision.actions:
            actions += 1
            ids = [reached.milestone for reached in action.reached]
            if action is decision.actions[-1]:
                ids += labelled_at.get(step, [])
            for id in ids:
                points.append(weights.get(id, 0))
                share = math.fsum(points) / all_points
                marks.append(
                    MilestoneReached(
                        id, step, actions, dollars(spent_by[step]), action.frame, share
                    )
                )
    return marks


def _classify_actions(
    trial: Trial, recovering: set[int], repeated: set[int]
) -> tuple[dict[str, int], Counter[Move]]:
    """Count the actions by class, and each move. `recovering` holds steps; `repeated`, presses."""
    classes = dict.fromkeys(ACTION_CLASSES, 0) | {"no_effect_actions": len(trial.lost)}
    moves: Counter[Move] = Counter()
    frame = trial.started.frame if trial.started else ""
    first_step = trial.first_step
    for index, (step, before, action) in enumerate(trial.actions()):
        after = action.reading
        unchanged = action.frame == frame or (before.screen == "overworld" and after == before)
        frame = action.frame
        if step < first_step:
            continue  # inherited
        if step in recovering:
            classes["recovery_actions"] += 1
        elif index in repeated:
            classes["repeated_actions"] += 1
        elif before.screen == "battle":
            classes["battle_actions"] += 1
        elif unchanged and not action.reached:
            classes["no_effect_actions"] += 1
        else:
            classes["productive_actions"] += 1
        if before.map and before.map == after.map:
            origin = (before.x or 0, before.y or 0)
            target = (after.x or 0, after.y or 0)
            moves[Move(before.map, origin, target, index in repeated)] += 1
    return classes, moves


def _recovery_steps(findings: Sequence[Finding], decisions: int) -> set[int]:
    """The steps from each confirmed error to its recovery, or to the trial's end."""
    spans = []
    for finding in findings:
        if finding.confirmed:
            end = decisions if finding.recovery_step is None else finding.recovery_step
            spans.append((finding.start_step, min(end, decisions)))
    steps: set[int] = set()
    covered = 0  # so that many long spans take no more time than one
    for start, end in sorted(spans):
        steps.update(range(max(start, covered), end))
        covered = max(covered, end)
    return steps


def _finding_frames(trial: Trial, findings: Sequence[Finding]) -> dict[int, str]:
    frames = {}
    for finding in findings:
        for step in (finding.prior_step, finding.start_step, finding.recovery_step):
            if step is None:
                continue
            if step < len(trial.decisions):
                frames[step] = trial.decisions[step].frame_before
            else:  # the last press put it right
                frames[step] = trial.decisions[-1].actions[-1].frame
    return frames


@dataclass(frozen=True)
class Formula:
    """Columns whose definition a release may change."""

    version: int
    columns: list[str]


def _formula(version: int, columns: str) -> Formula:
    return Formula(version, columns.split())


# Plain counts and costs have no version, and are rechecked for ever.
PLAIN = """milestones points actions decisions lost_decisions calls helper_calls invalid_outputs
invalid_helper_outputs truncated_outputs rejected_memory_changes failed_calls wrong_starter resumes
input_tokens input_tokens_lower output_tokens output_tokens_lower cached_input_tokens
reasoning_tokens cached_share total_cost cost_lower cost_upper cost_source
reused_calls reused_cost"""
FORMULAS = {
    "progress": _formula(1, "progress weighted_progress progress_area"),
    "cost_parts": _formula(
        1, "input_cost image_cost output_cost retry_cost memory_cost helper_cost uncached_cost"
    ),
    "memory_use": _formula(
        1, "memory_tokens memory_token_cost lookups lookup_cost memory_total_cost"
    ),
    "rates": _formula(
        1,
        "cost_per_milestone cost_per_point cost_per_action actions_per_milestone "
        "milestones_per_hour wall_seconds median_latency_seconds backoff_seconds stopped_seconds",
    ),
    "routes": _formula(1, "repeats repeat_overhead"),
    "paths": _formula(1, "path_efficiency detour_actions"),
    # Raise this one with any change to a detector, or to the routes, which the detectors read.
    "findings": _formula(
        2,
        f"{' '.join(ACTION_CLASSES)} memory_judge memory_errors memory_recovery_cost "
        f"{' '.join(ERROR_RATES)} rater_confirmed_errors oracle_proven_errors candidate_errors "
        "uncertain_errors",
    ),
}
COLUMNS = [*PLAIN.split(), *chain.from_iterable(each.columns for each in FORMULAS.values())]
NUMERIC_COLUMNS = [name for name in COLUMNS if name not in ("cost_source", "memory_judge")]


def formula_versions() -> dict[str, int]:
    """The version of each formula in this release."""
    return {name: formula.version for name, formula in FORMULAS.items()}


def changed_columns(versions: Mapping[str, int]) -> list[str]:
    """The columns that a report with these versions computed in another way than this release."""
    changed = []
    for name, formula in FORMULAS.items():
        if versions.get(name, 1) != formula.version:  # format 1 recorded none
            changed += formula.columns
    return changed


def one_line(text: str) -> str:
    """Text with no line break or control character."""
    return " ".join((text if text.isprintable() else printable(text)).split())


def csv_text(cell: Cell) -> str:
    """A value as a CSV file holds it. Unknown is empty, and no spreadsheet will run any text."""
    if cell is None:
        return ""
    if isinstance(cell, str):
        text = one_line(cell)
        return f"'{text}" if text.startswith(SPREADSHEET_FORMULA) else text
    if isinstance(cell, float):
        return str(float(f"{cell:.12g}"))
    return str(cell)
