"""The metrics of one trial, which are the columns of trials.csv. docs/metrics.md defines them.

Each field of a group in `Metrics` is a column. To change how one is computed, raise its version in
`FORMULAS`. A report records those versions, and `verify` rechecks a formula's columns only at a
matching one, so that mending a formula does not make a stored report look forged.
"""

import hashlib
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, chain
from typing import Literal, NamedTuple, Self, get_type_hints

from parcelrun.analysis.costs import (
    CostParts,
    Costs,
    Counts,
    MemoryUse,
    Spending,
    Tokens,
    split_spending,
)
from parcelrun.analysis.routes import Repeat, RouteWatcher
from parcelrun.analysis.stats import ratio
from parcelrun.analysis.timeline import Finding
from parcelrun.errors import printable
from parcelrun.evidence.events import dollars
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.trial import Trial

Map = tuple[int, int]  # group, number
Tile = tuple[int, int]  # x, y
Cell = str | int | float | None
Row = dict[str, Cell]
# trials.csv starts with these, and has them even before any trial.
FIRST_COLUMNS = (
    *("trial", "pair", "condition", "stop_reason", "milestones", "progress", "weighted_progress"),
    *("actions", "decisions", "calls", "invalid_outputs", "input_tokens", "output_tokens"),
    *("total_cost", "cost_per_milestone"),
)
TEXT_COLUMNS = ("cost_source", "memory_judge")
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
class Score:
    """The milestones that a trial reached. All is null while raters have yet to label them."""

    milestones: int | None = None
    progress: float | None = None
    weighted_progress: float | None = None
    progress_area: float | None = None
    points: float | None = None

    @classmethod
    def within(cls, plan: Plan, marks: Sequence[MilestoneReached], budget: int) -> Self:
        """The progress, had the trial been given only this many actions."""
        milestones = plan.scenario.milestones
        reached_at = {mark.milestone: mark.actions for mark in marks if mark.actions <= budget}
        reached = [milestone for milestone in milestones if milestone.id in reached_at]
        points = math.fsum(milestone.weight for milestone in reached)
        all_points = math.fsum(milestone.weight for milestone in milestones)
        # A milestone counts from the action that reached it to the last of the budget.
        area = math.fsum(m.weight * (budget - reached_at[m.id] + 1) for m in reached)
        return cls(
            milestones=len(reached),
            progress=len(reached) / len(milestones),
            weighted_progress=points / all_points,
            progress_area=area / max(1, budget) / all_points,
            points=points,
        )


@dataclass(frozen=True)
class Routes:
    """How much of a trial went on walking a route again."""

    repeats: int
    repeat_overhead: float | None


@dataclass
class ActionClasses:
    """A trial's actions, each counted in the first class that fits."""

    recovery_actions: int = 0
    repeated_actions: int = 0
    battle_actions: int = 0
    no_effect_actions: int = 0
    productive_actions: int = 0


@dataclass(frozen=True)
class Efficiency:
    """What a unit of progress took. Null at zero progress."""

    cost_per_milestone: float | None
    cost_per_point: float | None
    cost_per_action: float | None
    actions_per_milestone: float | None


@dataclass(frozen=True)
class Times:
    """How long a trial took. Backing off and standing stopped are not in `wall_seconds`."""

    milestones_per_hour: float | None
    wall_seconds: float
    median_latency_seconds: float | None
    backoff_seconds: float
    stopped_seconds: float

    @classmethod
    def of(cls, trial: Trial, milestones: int | None) -> Self:
        """Read them from the trace."""
        finished = [call.finished for call in trial.all_calls if call.finished]
        own = [call for call in finished if call.helper is None]
        latencies = [call.latency for call in own if call.latency is not None]
        return cls(
            milestones_per_hour=ratio(milestones, trial.elapsed / 3600),
            wall_seconds=trial.elapsed,
            median_latency_seconds=statistics.median(latencies) if latencies else None,
            backoff_seconds=math.fsum(call.backoff for call in finished),
            stopped_seconds=math.fsum(resume.stopped_seconds for resume in trial.resumes),
        )


@dataclass(frozen=True)
class ErrorRates:
    """Confirmed errors per 100 decisions. `in_prompt`: the fact was still in the request."""

    any_fact: float | None
    in_prompt: float | None
    material: float | None
    material_in_prompt: float | None

    @classmethod
    def of(cls, confirmed: Sequence[Finding], decisions: int) -> Self:
        """The rates of these errors."""
        material = [error for error in confirmed if error.severity != "minor"]
        return cls(
            any_fact=ratio(100 * len(confirmed), decisions),
            in_prompt=ratio(100 * sum(error.in_prompt for error in confirmed), decisions),
            material=ratio(100 * len(material), decisions),
            material_in_prompt=ratio(100 * sum(error.in_prompt for error in material), decisions),
        )


@dataclass(frozen=True)
class MemoryErrors:
    """Counts and rates of memory errors. Those that need a judge are null without one."""

    memory_judge: Literal["raters", "oracle"] | None
    memory_errors: int | None
    memory_recovery_cost: int | None
    memory_error_rate: float | None
    memory_error_rate_in_prompt: float | None
    material_memory_error_rate: float | None
    material_memory_error_rate_in_prompt: float | None
    rater_confirmed_errors: int | None
    oracle_proven_errors: int
    candidate_errors: int
    uncertain_errors: int

    @classmethod
    def of(cls, plan: Plan, judgement: Judgement, decisions: int, recovery: int) -> Self:
        """Count a trial's findings. `recovery` is the actions spent recovering from them."""
        confirmed = [finding for finding in judgement.findings if finding.confirmed]
        standings = Counter(finding.standing for finding in judgement.findings)
        has_oracle = any(milestone.when for milestone in plan.scenario.milestones)
        choices = plan.scenario.choices
        if choices and choices.kind == "question":
            has_oracle = False  # no detector judges a wrong answer, so silence proves nothing
        judge: Literal["raters", "oracle"] | None = None
        if judgement.rated:
            judge = "raters"
        elif confirmed or (has_oracle and not standings["candidate"]):
            judge = "oracle"  # its silence is no verdict while candidates wait for a rater
        rates = ErrorRates.of(confirmed, decisions) if judge else ErrorRates(None, None, None, None)
        return cls(
            memory_judge=judge,
            memory_errors=len(confirmed) if judge else None,
            memory_recovery_cost=recovery if judge else None,
            memory_error_rate=rates.any_fact,
            memory_error_rate_in_prompt=rates.in_prompt,
            material_memory_error_rate=rates.material,
            material_memory_error_rate_in_prompt=rates.material_in_prompt,
            rater_confirmed_errors=standings["rater-confirmed"] if judgement.rated else None,
            oracle_proven_errors=standings["oracle-proven"],
            candidate_errors=standings["candidate"],
            uncertain_errors=standings["uncertain"],
        )


@dataclass(frozen=True)
class Metrics:
    """A trial's metrics, in groups."""

    progress: Score
    counts: Counts
    tokens: Tokens
    costs: Costs
    cost_parts: CostParts
    rates: Efficiency
    routes: Routes
    classes: ActionClasses
    errors: MemoryErrors
    times: Times
    memory_use: MemoryUse


@dataclass(frozen=True)
class Measured:
    """A trial's metrics, with the details behind them that figures and comparisons need."""

    metrics: Metrics
    marks: list[MilestoneReached]
    spending: Spending
    repeats: list[Repeat]
    moves: Counter[Move]
    findings: Sequence[Finding]
    finding_frames: dict[int, str]  # the frame's hash at each step that a finding cites
    trajectory: str  # equal for equal frames and presses

    @cached_property
    def row(self) -> Row:
        """Every metric, by the name of its column."""
        row: Row = {}
        for group in vars(self.metrics).values():
            row |= vars(group)
        return row


def measure(
    plan: Plan,
    condition: PlannedCondition,
    trial: Trial,
    routes: RouteWatcher,
    judgement: Judgement,
) -> Measured:
    """Compute all of a trial's metrics. A fork's count nothing that it inherits."""
    recovering = _recovery_steps(judgement.findings, len(trial.decisions))
    scored = plan.scored()
    marks = _milestones_reached(scored, trial, judgement.milestones)
    spending = split_spending(trial, recovering)
    progress = Score()
    milestones = scored.scenario.milestones
    if milestones and (judgement.rated or all(milestone.when for milestone in milestones)):
        progress = Score.within(scored, marks, scored.max_actions)
    counts = Counts.of(plan, trial)
    costs = Costs.of(trial)
    cost_parts = CostParts.of(trial, costs, spending)
    classes, moves = _classify_actions(trial, recovering, routes.repeated)
    trajectory = hashlib.sha256(trial.started.frame.encode() if trial.started else b"")
    for _, _, action in trial.actions():
        trajectory.update(f"{action.button}{action.frame}".encode())
    metrics = Metrics(
        progress=progress,
        counts=counts,
        tokens=Tokens.of(trial),
        costs=costs,
        cost_parts=cost_parts,
        rates=Efficiency(
            cost_per_milestone=ratio(costs.total_cost, len(marks)),
            cost_per_point=ratio(costs.total_cost, progress.points),
            cost_per_action=ratio(costs.total_cost, counts.actions),
            actions_per_milestone=ratio(counts.actions, len(marks)),
        ),
        routes=Routes(len(routes.repeats), ratio(len(routes.repeated), counts.actions)),
        classes=classes,
        errors=MemoryErrors.of(plan, judgement, counts.decisions, classes.recovery_actions),
        times=Times.of(trial, progress.milestones),
        memory_use=MemoryUse.of(plan, condition, trial, cost_parts.memory_cost),
    )
    return Measured(
        metrics=metrics,
        marks=marks,
        spending=spending,
        repeats=routes.repeats,
        moves=moves,
        findings=judgement.findings,
        finding_frames=_finding_frames(trial, judgement.findings),
        trajectory=trajectory.hexdigest(),
    )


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
    costs = [0.0] * (len(trial.decisions) + 1)
    for call in trial.all_calls:
        costs[call.started.step] += call.cost or 0
    for charge in trial.charges:
        costs[charge.step] += charge.cost
    spent_by = list(accumulate(costs))  # the end of each step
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
) -> tuple[ActionClasses, Counter[Move]]:
    """Count the actions by class, and each move. `recovering` holds steps; `repeated`, presses."""
    classes = ActionClasses(no_effect_actions=len(trial.lost))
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
            classes.recovery_actions += 1
        elif index in repeated:
            classes.repeated_actions += 1
        elif before.screen == "battle":
            classes.battle_actions += 1
        elif unchanged and not action.reached:
            classes.no_effect_actions += 1
        else:
            classes.productive_actions += 1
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


def columns_of(group: type) -> list[str]:
    """The columns of a group of metrics."""
    return [field.name for field in fields(group)]


COLUMNS = list(chain.from_iterable(map(columns_of, get_type_hints(Metrics).values())))
NUMERIC_COLUMNS = [name for name in COLUMNS if name not in TEXT_COLUMNS]
# A column that is in none of these is a plain count or cost, and is rechecked for ever.
FORMULAS = {
    "progress": Formula(1, ["progress", "weighted_progress", "progress_area"]),
    "cost_parts": Formula(1, columns_of(CostParts)),
    "memory_use": Formula(1, columns_of(MemoryUse)),
    "rates": Formula(1, columns_of(Efficiency) + columns_of(Times)),
    "routes": Formula(1, columns_of(Routes)),
    # Raise this one with any change to a detector, or to the routes, which the detectors read.
    "findings": Formula(2, columns_of(ActionClasses) + columns_of(MemoryErrors)),
}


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
    return " ".join(printable(text).split())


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
