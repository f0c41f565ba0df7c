"""The numbers of a whole study: its comparisons, cost frontier, accuracy and tracing.

For choices the unit is the world. A world's choices share one memory, so they are not independent.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, permutations
from operator import attrgetter, itemgetter
from statistics import fmean
from typing import Literal

import numpy as np
import scipy  # it loads `special` at its first use

from parcelrun.analysis.comparisons import Comparison, ConditionSummary, compare, describe
from parcelrun.analysis.joining import settings_of, studies_of
from parcelrun.analysis.metrics import formula_versions
from parcelrun.analysis.results import Results, total
from parcelrun.analysis.stats import ALPHA, Estimate, Paired, all_known, estimate, holm, sign_flip
from parcelrun.analysis.tracing import BOUND, LINKS, Traced
from parcelrun.early_stopping import early_stop, report_alpha
from parcelrun.evidence.events import compact, dollars
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.study import SetupSpend, setup_spend
from parcelrun.manifest.study import SKILLS, Skill

OnFrontier = Literal["yes", "no", "perhaps"]  # perhaps: it turns on a cost known only by bounds
MOST_SPANS = 6  # with more delays than this, they are grouped into fewer
GROUPED_SPANS = 4
World = list[Traced]  # the choices that one trial reached
Test = Callable[[Traced], bool]


@dataclass(frozen=True)
class FactorEffect:
    """What one value of a setting adds to the primary metric, with all other settings equal."""

    memory: str
    factor: str
    value: str
    baseline: str  # the first value that the manifest gives it
    matches: int  # how many couples of conditions differ in this alone; each world averages them
    paired: Paired
    p_adjusted: float | None  # by Holm's method, among these effects


def differing_settings(conditions: Sequence[PlannedCondition]) -> dict[str, dict[str, str]]:
    """For each condition's id, its value of each setting that is not the same in all."""
    every = {condition.id: settings_of(condition) for condition in conditions}
    found: dict[str, dict[str, str]] = {id: {} for id in every}
    has_outside = any(condition.model.is_outside for condition in conditions)
    models = {compact(own["Model"]) for own in every.values()}
    for name in dict.fromkeys(chain.from_iterable(every.values())):
        # An outside agent differs from any other in all its settings, so its name stands for them.
        variants = {compact([own["Model"], own.get(name)]) for own in every.values()}
        if has_outside and name.startswith("model.") and len(variants) == len(models):
            continue
        values = {id: own.get(name) for id, own in every.items()}
        if len(set(map(compact, values.values()))) > 1:
            for id, value in values.items():
                text = value if isinstance(value, str) else compact(value)
                found[id][name] = "not set" if value is None else text
    return found


def factor_effects(results: Results, alpha: float) -> list[FactorEffect]:
    """The main effects of each ablation: a memory whose options are crossed with other settings."""
    metric = results.plan.primary_metric
    scores = {id: all_known(t[metric] for t in own) for id, own in results.by_condition().items()}
    if results.blind or not all(scores.values()):
        return []
    effects = []
    for memory in dict.fromkeys(condition.memory for condition in results.conditions):
        own = [condition for condition in results.conditions if condition.memory == memory]
        matched = _matched(differing_settings(own))
        is_ablated = any(condition.memory_options != own[0].memory_options for condition in own)
        if is_ablated and any(len(couples) > 1 for couples in matched.values()):
            for (factor, value, baseline), couples in matched.items():
                gaps = np.mean([np.subtract(scores[b], scores[a]) for a, b in couples], axis=0)
                paired = sign_flip(gaps.tolist(), 1, alpha)
                effects.append(
                    FactorEffect(memory, factor, value, baseline, len(couples), paired, None)
                )
    ps = holm({n: each.paired.p for n, each in enumerate(effects) if each.paired.p is not None})
    return [replace(each, p_adjusted=ps.get(n)) for n, each in enumerate(effects)]


def _matched(settings: dict[str, dict[str, str]]) -> dict[tuple[str, ...], list[tuple[str, str]]]:
    """The couples of conditions that differ in one setting, by its name, value and first value."""
    matched: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for factor, first in next(iter(settings.values())).items():
        for a, b in permutations(settings, 2):
            value = settings[b][factor]
            if value != first and settings[a] == settings[b] | {factor: first}:
                matched[factor, value, first].append((a, b))
    return matched


@dataclass(frozen=True)
class StudySummary:
    """All the numbers of a study. summary.json holds these fields."""

    experiment_id: str
    study_sha256: str | None
    formulas: dict[str, int]  # the version of each
    planned_pairs: int
    complete_pairs: int
    failed_pairs: int
    distinct_pairs: int  # by their frames and presses; all the complete pairs count all the same
    primary_metric: str
    level: float  # its alpha: 0.05, or less where there are interim analyses
    stopped_early: bool  # at an interim analysis; in a joint report, any of its studies
    stopped_after: int | None  # pairs; null if it did not stop early, and in a joint report
    spend_lower: float | None  # of all trials, the excluded too, without reused replies
    spend_upper: float | None
    setup: SetupSpend | None  # live checks and earlier attempts, which that spend leaves out
    conditions: dict[str, ConditionSummary]
    against_baseline: list[Comparison]
    factors: list[FactorEffect]
    exclusions: dict[str, str]
    # Short ways to the only comparison of a study of two conditions. Empty in any other study.
    comparisons: dict[str, Paired]
    holm: dict[str, float]  # the adjusted p of every metric but the primary
    pairs: list[dict[str, float | None]]
    cost_gap: dict[str, float]

    @property
    def interim(self) -> bool:
        """Whether some pairs are still to be played."""
        if self.stopped_after:
            return False
        return self.complete_pairs + self.failed_pairs < self.planned_pairs


def summarise(results: Results) -> StudySummary:
    """Compute the study's numbers from its trials."""
    plan = results.plan
    alpha = min(map(report_alpha, studies_of(results)))
    compared = compare(results, alpha)
    stop = early_stop(results.study) if results.study else None
    only = compared[0] if len(compared) == 1 else Comparison("", "", {}, {}, [], {})
    trajectories = set()
    for pair in results.complete:
        trajectories.add(tuple(trial.measured.trajectory for trial in pair))
    return StudySummary(
        experiment_id=plan.experiment_id,
        study_sha256=results.study.sha256 if results.study else None,
        formulas=formula_versions(),
        planned_pairs=plan.trials.pairs,
        complete_pairs=len(results.complete),
        failed_pairs=results.failed_pairs,
        distinct_pairs=len(trajectories),
        primary_metric=plan.primary_metric,
        level=alpha,
        stopped_early=any(own.study and early_stop(own.study) for own in studies_of(results)),
        stopped_after=stop.pairs if stop else None,
        spend_lower=_spend(results, "cost_lower"),
        spend_upper=_spend(results, "cost_upper"),
        setup=setup_spend(results.study.root) if results.study else None,
        conditions={name: describe(plan, own) for name, own in results.by_condition().items()},
        against_baseline=compared,
        factors=factor_effects(results, alpha),
        exclusions=results.exclusions,
        comparisons=only.metrics,
        holm={name: p for name, p in only.p_adjusted.items() if name != plan.primary_metric},
        pairs=only.pairs,
        cost_gap=only.cost_gap,
    )


def _spend(results: Results, bound: str) -> float | None:
    cost = total(results.trials, bound)
    if cost is None:
        return None
    return abs(dollars(cost - (total(results.trials, "reused_cost") or 0)))  # never -0.0


@dataclass(frozen=True)
class Point:
    """A condition's mean score, and the bounds of its mean cost per trial."""

    score: float
    least: float
    most: float  # infinite if some calls have no known price


def points(summary: StudySummary) -> dict[str, Point]:
    """The point of each condition that has a score, and of whose cost anything is known."""
    found = {}
    for name, own in summary.conditions.items():
        score = own.mean(summary.primary_metric)
        least = own.mean("cost_lower")
        most = own.mean("cost_upper")
        if score is None or least is None or (most is None and not least):
            continue
        found[name] = Point(score, least, math.inf if most is None else most)
    return found


def frontier(placed: dict[str, Point]) -> dict[str, OnFrontier]:
    """Whether no other beats each point on score and cost, whatever the costs turn out to be."""
    answers: dict[str, OnFrontier] = {}
    for name, own in placed.items():
        others = [other for other_name, other in placed.items() if other_name != name]
        if any(_beats(other.score - own.score, own.least - other.most) for other in others):
            answers[name] = "no"
        elif any(_beats(other.score - own.score, own.most - other.least) for other in others):
            answers[name] = "perhaps"
        else:
            answers[name] = "yes"
    return answers


def _beats(gain: float, saving: float) -> bool:
    """Whether one is no worse on either count, and better on one. Rounding errors are ties."""
    margins = [round(gain, 12), round(saving, 12)]
    return min(margins) >= 0 and max(margins) > 0


@dataclass(frozen=True)
class Share(Estimate):
    """The share of some choices that had an outcome: the mean of each world's own share."""

    choices: int = 0
    worlds: int = 0  # that had any such choice


@dataclass(frozen=True)
class Span:
    """A range of delays, with both its ends."""

    shortest: int
    longest: int

    def holds(self, choice: Traced) -> bool:
        """Whether a choice's delay lies in it."""
        return choice.delay is not None and self.shortest <= choice.delay <= self.longest


@dataclass(frozen=True)
class ConditionAccuracy:
    """One condition's choices, over the complete pairs. A share of no choices is null."""

    overall: Share | None
    by_skill: list[Share | None]  # in the order of `Accuracy.skills`
    by_delay: list[Share | None]  # in the order of `Accuracy.spans`
    false_answers: Share | None  # of what was never shown: it picked one of the other options
    denials: Share | None  # of what was shown: it answered that it never was
    unreached: int  # choices; no share counts them


@dataclass(frozen=True)
class Accuracy:
    """The choices of a study."""

    chance: float
    skills: list[Skill]
    curve_skills: list[Skill]  # the one that `by_delay` counts
    spans: list[Span]
    conditions: dict[str, ConditionAccuracy]

    def weakest(self, name: str) -> list[tuple[Skill, float]]:
        """The skills at which a condition missed any question, with its share, lowest first."""
        shares = zip(self.skills, self.conditions[name].by_skill, strict=True)
        missed = [(skill, share.mean) for skill, share in shares if share and share.mean < 1]
        return sorted(missed, key=itemgetter(1))


def summarise_accuracy(results: Results) -> Accuracy | None:
    """The numbers over the complete pairs. Null if no trial of those picked anything."""
    choices = results.plan.scenario.choices
    every: list[Traced] = []
    for trial in results.counted:
        every += trial.choices
    if not (choices and any(choice.picked for choice in every)):
        return None
    asked = {choice.skill for choice in every}
    skills = [skill for skill in SKILLS if skill in asked]
    # One skill, since skills differ in both delay and difficulty: a mix would look like forgetting.
    # Only `recall` and `look` rest on one page, so only their delays cover the whole range.
    curve_skills = sorted(skills, key=lambda skill: skill not in ("recall", "look"))[:1]
    spans = spans_of({c.delay for c in every if c.skill in curve_skills and c.delay is not None})
    conditions = {}
    for name, trials in results.by_condition().items():
        worlds = [trial.choices for trial in trials]
        in_curve = [list(filter(partial(_has_skill, curve_skills), world)) for world in worlds]
        conditions[name] = ConditionAccuracy(
            overall=share(worlds, lambda _: True),
            by_skill=[share(worlds, partial(_has_skill, [skill])) for skill in skills],
            by_delay=[share(in_curve, span.holds) for span in spans],
            false_answers=share(
                worlds, lambda c: c.never_shown, lambda c: c.picked and not c.right
            ),
            denials=share(worlds, lambda c: not c.never_shown, lambda c: c.denied),
            unreached=len(worlds) * choices.count - sum(map(len, worlds)),
        )
    return Accuracy(choices.chance, skills, curve_skills, spans, conditions)


def share(worlds: list[World], among: Test, outcome: Test = attrgetter("right")) -> Share | None:
    """How often some of the choices had an outcome. Null if there are no such choices."""
    shares = []
    choices = 0
    for world in worlds:
        outcomes = [outcome(choice) for choice in world if among(choice)]
        if outcomes:
            shares.append(fmean(outcomes))
            choices += len(outcomes)
    if not shares:
        return None
    return Share(**vars(estimate(shares)), choices=choices, worlds=len(shares))


def _has_skill(skills: list[Skill], choice: Traced) -> bool:
    return choice.skill in skills


def spans_of(delays: set[int]) -> list[Span]:
    """A few ranges that cover these delays, with about as many of them in each."""
    groups = np.array_split(
        sorted(delays), GROUPED_SPANS if len(delays) > MOST_SPANS else MOST_SPANS
    )
    return [Span(int(group[0]), int(group[-1])) for group in groups if len(group)]


def chance_score(plan: Plan) -> float | None:
    """What guessing scores on the primary metric. Null unless that is the share of right picks."""
    choices = plan.scenario.choices
    if not (choices and choices.after_night) or plan.environment.milestones:
        return None
    if plan.primary_metric in ("progress", "weighted_progress"):
        return choices.chance
    return None


@dataclass(frozen=True)
class ConditionTracing:
    """One condition's target facts or questions, over the complete pairs."""

    name: str
    has_store: bool
    traced: list[Traced]  # the rest were not judged: their trial ended before their choice

    @property
    def right(self) -> int:
        """How many were picked rightly."""
        return sum(choice.right for choice in self.traced)

    @property
    def counts(self) -> Counter[str]:
        """How many broke at each link, and how many had each other fate that a report names."""
        counts: Counter[str] = Counter()
        for each in self.traced:
            counts["never shown" if each.never_shown else each.broken or "unbroken"] += 1
            counts["picked"] += each.picked
            counts["unused with no pick"] += each.broken == "used" and not each.picked
            counts["broken but right"] += each.broken in LINKS and each.right
            counts["broken with no pick"] += each.broken in LINKS and not each.picked
            counts["citable"] += each.cited is not None
            counts["cited"] += bool(each.cited)
        return counts


@dataclass(frozen=True)
class ChanceBound:
    """What guessing scores: Binomial(choices, chance)."""

    choices: int
    chance: float

    @property
    def ceiling(self) -> int:
        """The lowest score that guessing passes in at most 5% of studies."""
        return next(n for n in range(self.choices + 1) if self.at_least(n + 1) <= ALPHA)

    def at_least(self, right: int) -> float:
        """The probability that guessing scores this much or more."""
        return float(scipy.special.bdtrc(right - 1, self.choices, self.chance))


@dataclass(frozen=True)
class TracingSummary:
    """The target facts or questions of a study of Courier."""

    kind: str  # "secret" or "question"
    after_night: bool  # each choice is one press after a night
    cue_visible: bool  # the screen gives the answer at each choice
    one_world: bool  # as in a fork, where a fixed habit can be right in every pair
    bound: ChanceBound
    certified: bool  # whether preflight showed that an agent with no store can only guess
    conditions: list[ConditionTracing]

    @property
    def possible_leaks(self) -> list[ConditionTracing]:
        """The conditions with no store that beat guessing, where the night should prevent it."""
        if not self.after_night or self.cue_visible or self.one_world:
            return []
        ceiling = self.bound.ceiling
        return [c for c in self.conditions if not c.has_store and c.right > ceiling]


def summarise_tracing(results: Results) -> TracingSummary | None:
    """The numbers over the complete pairs. Null with none, or for a game that has no choices."""
    plan = results.plan
    choices = plan.scenario.choices
    if not (choices and results.complete):
        return None
    bound = ChanceBound(len(results.complete) * choices.count, choices.chance)
    conditions = []
    for name, trials in results.by_condition().items():
        traced = list(chain.from_iterable(trial.traced for trial in trials))
        conditions.append(ConditionTracing(name, trials[0].slot.condition.has_store, traced))
    return TracingSummary(
        kind=choices.kind,
        after_night=choices.after_night,
        cue_visible=choices.cue == "visible",
        one_world=plan.fork is not None,
        bound=bound,
        certified=any(check.name == BOUND and check.passed for check in plan.checks),
        conditions=conditions,
    )
