"""Each condition described, and compared with its baselines pair by pair."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from parcelrun.analysis import stats
from parcelrun.analysis.costs import Numbers, explain_gap
from parcelrun.analysis.metrics import NUMERIC_COLUMNS, error_rates, score_within
from parcelrun.analysis.results import Results, TrialResult, total
from parcelrun.analysis.stats import ALPHA, Estimate, Interval, Paired, all_known, difference, ratio
from parcelrun.analysis.timeline import FindingStatus
from parcelrun.evidence.events import StopReason
from parcelrun.evidence.plan import Contrast, Plan, Varied

# The stops that end a trial which still had actions to spend and a mission to play.
EARLY_STOPS: tuple[StopReason, ...] = (
    "COST_BUDGET_EXHAUSTED",
    "TIME_BUDGET_EXHAUSTED",
    "DECISION_BUDGET_EXHAUSTED",
    "INVALID_MODEL_OUTPUT",
    "LOOP_DETECTED",
)
Trials = Sequence[TrialResult]
DELTAS = {
    "delta_progress": "progress",
    "delta_actions": "actions",
    "delta_cost": "total_cost",
    "delta_memory_errors": "memory_errors",
}
AT_EQUAL_ACTIONS = "primary_at_equal_actions"


@dataclass(frozen=True)
class Comparison:
    """One condition less its baseline."""

    condition: str
    baseline: str
    metrics: dict[str, Paired]
    differences: dict[str, list[float]]  # in each pair, for each metric that is a trial's column
    pairs: list[dict[str, float | None]]  # the rows of the table of pairs
    cost_gap: dict[str, float]
    p_adjusted: dict[str, float] = field(default_factory=dict)  # by Holm's method
    varied: Varied = "nothing"
    planned: bool = True  # false: only a joint report brought the two conditions together
    level: float = ALPHA  # an adjusted p under this shows a difference; intervals are at 1 − this

    @property
    def name(self) -> str:
        """The subtraction that it stands for."""
        return f"{self.condition} − {self.baseline}"

    def direction(self, metric: str) -> int:
        """1 if the condition is shown to be higher, -1 if lower, and 0 if neither is shown."""
        if self.p_adjusted.get(metric, 1) >= self.level:
            return 0
        return 1 if (self.metrics[metric].mean or 0) > 0 else -1

    def lead(self, primary: str) -> int:
        """The direction of the primary metric, unless only trials cut short account for it."""
        direction = self.direction(primary)
        if AT_EQUAL_ACTIONS in self.metrics and self.direction(AT_EQUAL_ACTIONS) != direction:
            return 0
        return direction

    def differs_at_the_end(self, primary: str) -> bool:
        """Whether the leader also ended with more points, and did not only earn them sooner."""
        if primary != "progress_area":
            return True
        if AT_EQUAL_ACTIONS in self.metrics:
            return False  # an early stop may be all that set the ends apart
        points = self.metrics["weighted_progress"]
        same_way = (points.mean or 0) * self.lead(primary) > 0
        return same_way and points.p is not None and points.p < self.level


def compare(results: Results, alpha: float = ALPHA) -> list[Comparison]:
    """Make every comparison, and adjust each p for the others of its family.

    The comparisons of the primary metric are one family, and the same at equal actions
    are a second. All the secondary metrics of all the comparisons are the third.
    """
    if not results.complete:
        return []
    plan = results.plan
    trials = results.by_condition()
    comparisons = []
    for contrast in results.contrasts:
        baseline = trials[contrast.baseline]
        comparisons.append(_compare(results, contrast, baseline, trials[contrast.condition], alpha))
    families: dict[str, dict[tuple[int, str], float]] = {}
    for index, comparison in enumerate(comparisons):
        for metric, paired in comparison.metrics.items():
            family = metric if metric in (plan.primary_metric, AT_EQUAL_ACTIONS) else "secondary"
            if paired.p is not None:
                families.setdefault(family, {})[index, metric] = paired.p
    for ps in families.values():
        for (index, metric), p in stats.holm(ps).items():
            comparisons[index].p_adjusted[metric] = p
    return comparisons


def _compare(
    results: Results, contrast: Contrast, baseline: Trials, other: Trials, alpha: float
) -> Comparison:
    plan = results.plan
    both = [*baseline, *other]
    pairs = list(zip(baseline, other, strict=True))
    # The columns to compare, each with the most that two trials can differ by, if there is a most.
    limits: dict[str, float | None] = {
        "path_efficiency": 1,
        "progress_area": 1,
        "progress": 1,
        "weighted_progress": 1,
        "actions": plan.max_actions,
        "total_cost": None,
        "detour_actions": plan.max_actions,
        "repeat_overhead": 1,
        "memory_errors": None,
    }
    if not contrast.planned and any(t.measured.row["memory_judge"] == "raters" for t in both):
        del limits["memory_errors"]  # the two were not judged by the same people
    if results.format < 3:
        del limits["detour_actions"]  # one more test would move the Holm p that it published
    if total(both, "total_cost") is None:
        limits |= {"cost_lower": None, "cost_upper": None}
    differences = {}
    metrics = {}
    for column, limit in limits.items():
        if gaps := all_known(difference(b[column], a[column]) for a, b in pairs):
            differences[column] = gaps
            metrics[column] = stats.sign_flip(gaps, limit, alpha)
    if "progress" in metrics:
        finished = [(b["progress"] == 1) - (a["progress"] == 1) for a, b in pairs]
        metrics["completion"] = stats.completion_test(finished, alpha)
        metrics |= _efficiency(baseline, other)
        budget = plan.max_actions
        for milestone in plan.scenario.listed_milestones:
            id = milestone.id
            gaps = [b.actions_to(id, budget) - a.actions_to(id, budget) for a, b in pairs]
            metrics[f"actions_to_{id}"] = stats.sign_flip(gaps, budget, alpha)
        if any(cut_short_by(plan, trial) for trial in both):
            gaps = [_gap_at_equal_actions(plan, a, b) for a, b in pairs]
            metrics[AT_EQUAL_ACTIONS] = stats.sign_flip(gaps, 1, alpha)
    cost_gap = {}
    if total(both, "cost_upper"):
        spendings = [trial.measured.spending for trial in baseline]
        cost_gap = explain_gap(spendings, [trial.measured.spending for trial in other])
    deltas = {f"delta_{plan.primary_metric}": plan.primary_metric} | DELTAS
    rows = []
    for a, b in pairs:
        row = {name: difference(b[column], a[column]) for name, column in deltas.items()}
        rows.append({"pair": a.slot.pair.number, **row})
    return Comparison(
        condition=contrast.condition,
        baseline=contrast.baseline,
        metrics=metrics,
        differences=differences,
        pairs=rows,
        cost_gap=cost_gap,
        varied=contrast.varied,
        planned=contrast.planned,
        level=alpha,
    )


def _efficiency(baseline: Trials, other: Trials) -> dict[str, Paired]:
    """Points per dollar, or per action where play is free or its cost unknown."""
    paid = total(baseline, "total_cost") and total(other, "total_cost")
    name, spent = ("points_per_dollar", "total_cost") if paid else ("points_per_action", "actions")
    first = [(trial["points"] or 0, trial[spent] or 0) for trial in baseline]
    second = [(trial["points"] or 0, trial[spent] or 0) for trial in other]
    leads = []
    for (points_a, spent_a), (points_b, spent_b) in zip(first, second, strict=True):
        leads.append(difference(points_b * spent_a, points_a * spent_b) or 0)
    gap = difference(
        ratio(total(other, "points"), total(other, spent)),
        ratio(total(baseline, "points"), total(baseline, spent)),
    )
    higher = sum(lead > 0 for lead in leads)
    lower = sum(lead < 0 for lead in leads)
    p = stats.ratio_swap_test(first, second)
    return {name: Paired(len(leads), gap, higher, leads.count(0), lower, p)}


def _gap_at_equal_actions(plan: Plan, a: TrialResult, b: TrialResult) -> float:
    """In the primary metric, with both trials of a pair scored only as far as both could play."""
    cuts = [trial.last_press for trial in (a, b) if cut_short_by(plan, trial)]
    budget = min(cuts, default=plan.max_actions)
    score_a = score_within(plan, a.measured.marks, budget)[plan.primary_metric]
    return score_within(plan, b.measured.marks, budget)[plan.primary_metric] - score_a


def cut_short_by(plan: Plan, trial: TrialResult) -> StopReason | None:
    """The early stop that kept a trial from spending its actions, if one did."""
    if trial.stop is None or trial.stop.reason not in EARLY_STOPS:
        return None
    if (trial["actions"] or 0) < plan.max_actions:
        return trial.stop.reason
    return None


@dataclass(frozen=True)
class Spread:
    """A metric over a condition's trials."""

    mean: float
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class ConditionSummary:
    """A condition, over the trials that count."""

    trials: int
    score: Estimate | None  # the primary metric; null if it is not scored
    primary_interval: Interval | None  # that score's
    completed: int | None  # null if progress is not scored
    completion_interval: Interval | None
    zero_progress: int | None
    stop_reasons: dict[str, int]
    cut_short: dict[str, int]  # trials, by the early stop that ended them
    lost_decisions: int
    picks: int
    metrics: dict[str, Spread | None]  # of each numeric column; null if any value is unknown
    cost_lower: float | None  # in all
    cost_upper: float | None
    cost_per_milestone: float | None  # ratios of sums
    cost_per_milestone_interval: Interval | None
    cost_per_milestone_bounds: Interval  # from cost_lower and cost_upper
    cost_per_point: float | None
    actions_per_milestone: float | None
    actions_to: dict[str, tuple[float, float]]  # restricted mean and its standard error

    def mean(self, column: str) -> float | None:
        """A metric's mean per trial. Null if it is unknown."""
        spread = self.metrics.get(column)
        return spread.mean if spread else None


def describe(plan: Plan, trials: Trials) -> ConditionSummary:
    """Describe the trials of one condition."""
    costs = all_known(trial["total_cost"] for trial in trials)
    reached = all_known(trial["milestones"] for trial in trials)
    scores = all_known(trial[plan.primary_metric] for trial in trials)
    cost = total(trials, "total_cost")
    lower = total(trials, "cost_lower")
    upper = total(trials, "cost_upper")
    milestones = total(trials, "milestones")
    completed = reached.count(len(plan.scenario.milestones))
    enough = len(reached) >= stats.FEWEST_PAIRS
    score = stats.estimate(scores) if scores else None
    spreads: dict[str, Spread | None] = dict.fromkeys(NUMERIC_COLUMNS)
    for column in spreads:
        if values := all_known(trial[column] for trial in trials):
            spreads[column] = Spread(fmean(values), median(values), min(values), max(values))
    actions_to = {}
    if reached:
        for milestone in plan.scenario.listed_milestones:
            times = [trial.actions_to(milestone.id, plan.max_actions) for trial in trials]
            actions_to[milestone.id] = stats.restricted_mean(times, plan.max_actions)
    return ConditionSummary(
        trials=len(trials),
        score=score,
        primary_interval=score.interval if score else None,
        completed=completed if reached else None,
        completion_interval=stats.wilson(completed, len(trials)) if enough else None,
        zero_progress=reached.count(0) if reached else None,
        stop_reasons=dict(Counter(trial.stop.reason for trial in trials if trial.stop)),
        cut_short=dict(Counter(filter(None, (cut_short_by(plan, trial) for trial in trials)))),
        lost_decisions=int(total(trials, "lost_decisions") or 0),
        picks=sum(trial.picks for trial in trials),
        metrics=spreads,
        cost_lower=lower,
        cost_upper=upper,
        cost_per_milestone=ratio(cost, milestones),
        cost_per_milestone_interval=stats.fieller(costs, reached) if enough else None,
        cost_per_milestone_bounds=(ratio(lower, milestones), ratio(upper, milestones)),
        cost_per_point=ratio(cost, total(trials, "points")),
        actions_per_milestone=ratio(total(trials, "actions"), milestones),
        actions_to=actions_to,
    )


@dataclass(frozen=True)
class ErrorTally:
    """A condition's memory errors."""

    rated: bool  # raters judged some of its trials
    settled: bool  # every finding has been judged; if not, the rates and the waste are floors
    standings: Counter[FindingStatus]
    kinds: Counter[tuple[str, FindingStatus]]  # by error type, and again by severity
    confirmed: int
    rates: Numbers
    recovery_actions: float | None  # per trial


def tally_errors(trials: Trials) -> ErrorTally:
    """Count the findings in the trials of one condition."""
    standings: Counter[FindingStatus] = Counter()
    kinds: Counter[tuple[str, FindingStatus]] = Counter()
    confirmed = []
    for trial in trials:
        for finding in trial.measured.findings:
            standings[finding.standing] += 1
            kinds[finding.type, finding.standing] += 1
            kinds[finding.severity, finding.standing] += 1
            if finding.confirmed:
                confirmed.append(finding)
    judges = {trial.measured.row["memory_judge"] for trial in trials}
    return ErrorTally(
        rated="raters" in judges,
        settled=bool(trials) and None not in judges and not standings["candidate"],
        standings=standings,
        kinds=kinds,
        confirmed=len(confirmed),
        rates=error_rates(confirmed, total(trials, "decisions")),
        recovery_actions=ratio(total(trials, "recovery_actions"), len(trials)),
    )
