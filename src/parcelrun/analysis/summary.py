"""The numbers of a whole study: its comparisons, cost frontier, accuracy and tracing."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
import scipy  # it loads `special` at its first use

from parcelrun.analysis.comparisons import Comparison, ConditionSummary, compare, describe
from parcelrun.analysis.joining import studies_of
from parcelrun.analysis.metrics import formula_versions
from parcelrun.analysis.results import Results, TrialResult, total
from parcelrun.analysis.stats import ALPHA, FEWEST_PAIRS, Interval, Paired, bounded_mean
from parcelrun.analysis.tracing import BOUND, LINKS, Break, Link, Traced
from parcelrun.early_stopping import early_stop, report_alpha
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.study import SetupSpend, setup_spend
from parcelrun.manifest.study import SKILLS, Skill

# The study's numbers: each condition described, and the comparisons between them.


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
    level: float  # at which it tests: 0.05, or less where there are looks
    stopped_early: bool  # at a planned look; in a joint report, any of its studies
    stopped_after: int | None  # pairs; null if it did not stop early, and in a joint report
    spend_lower: float | None  # of all trials, the excluded too
    spend_upper: float | None
    setup: SetupSpend | None  # live checks and earlier attempts, which that spend leaves out
    conditions: dict[str, ConditionSummary]
    against_baseline: list[Comparison]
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
    level = min(report_alpha(own) for own in studies_of(results))
    compared = compare(results, level)
    studies = [own.study for own in studies_of(results) if own.study]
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
        level=level,
        stopped_early=any(early_stop(study) for study in studies),
        stopped_after=stop.pairs if stop else None,
        spend_lower=total(results.trials, "cost_lower"),
        spend_upper=total(results.trials, "cost_upper"),
        setup=setup_spend(results.study.root) if results.study else None,
        conditions={name: describe(plan, own) for name, own in results.by_condition().items()},
        against_baseline=compared,
        exclusions=results.exclusions,
        comparisons=only.metrics,
        holm={name: p for name, p in only.p_adjusted.items() if name != plan.primary_metric},
        pairs=only.pairs,
        cost_gap=only.cost_gap,
    )


# Score against cost: the conditions that no other beats on both.

OnFrontier = Literal["yes", "no", "perhaps"]  # perhaps: it turns on a cost known only by bounds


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
    """Whether each point is on the frontier, whatever its cost and the others' turn out to be."""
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


# How often each condition chose rightly: by skill, by delay, and on what was never shown.
#
# The unit is the world. A world's choices share one memory, so they are not independent.

MOST_SPANS = 6
# A question that rests on several pages has a short delay, since the last of them counts. Among
# all skills, a memory that is weak at these two would seem to forget.
ONE_PAGE: tuple[Skill, ...] = ("recall", "look")
World = list[Traced]  # the choices that one trial reached


@dataclass(frozen=True)
class Share:
    """The share of some choices that had an outcome: the mean of each world's own share."""

    mean: float
    interval: Interval | None  # 95%; null with too few worlds
    choices: int
    worlds: int  # that had any such choice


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
    curve_skills: list[Skill]  # those that `by_delay` counts
    spans: list[Span]
    conditions: dict[str, ConditionAccuracy]

    @property
    def best_first(self) -> list[str]:
        """The conditions by their share of right answers. The order is no test."""
        means = {}
        for name, own in self.conditions.items():
            means[name] = own.overall.mean if own.overall else 0
        return sorted(means, key=lambda name: -means[name])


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
    curve_skills = skills
    if choices.kind == "question" and asked.intersection(ONE_PAGE):
        curve_skills = [skill for skill in skills if skill in ONE_PAGE]
    delays = {choice.delay for choice in _with_skills(every, curve_skills)}
    spans = spans_of({delay for delay in delays if delay is not None})
    conditions = {}
    for name, trials in results.by_condition().items():
        worlds = [trial.choices for trial in trials]
        in_curve = [_with_skills(world, curve_skills) for world in worlds]
        conditions[name] = ConditionAccuracy(
            overall=share(worlds, lambda _: True, _right),
            by_skill=[_of_skill(worlds, skill) for skill in skills],
            by_delay=[share(in_curve, span.holds, _right) for span in spans],
            false_answers=share(
                worlds, lambda c: c.never_shown, lambda c: c.picked and not c.right
            ),
            denials=share(worlds, lambda c: not c.never_shown, lambda c: c.denied),
            unreached=len(worlds) * choices.count - sum(map(len, worlds)),
        )
    return Accuracy(choices.chance, skills, curve_skills, spans, conditions)


def share(
    worlds: list[World], among: Callable[[Traced], bool], outcome: Callable[[Traced], bool]
) -> Share | None:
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
    interval = bounded_mean(np.array(shares), 0, 1) if len(shares) >= FEWEST_PAIRS else None
    return Share(fmean(shares), interval, choices, len(shares))


def spans_of(delays: set[int]) -> list[Span]:
    """A few ranges that cover these delays, with about as many of them in each."""
    groups = np.array_split(sorted(delays), MOST_SPANS)
    return [Span(int(group[0]), int(group[-1])) for group in groups if len(group)]


def chance_score(plan: Plan) -> float | None:
    """What guessing scores on the primary metric. Null unless that is the share of right picks."""
    choices = plan.scenario.choices
    if not (choices and choices.after_night) or plan.environment.milestones:
        return None
    return choices.chance if plan.primary_metric in ("progress", "weighted_progress") else None


def _with_skills(choices: list[Traced], skills: list[Skill]) -> list[Traced]:
    return [choice for choice in choices if choice.skill in skills]


def _of_skill(worlds: list[World], skill: Skill) -> Share | None:
    return share(worlds, lambda choice: choice.skill == skill, _right)


def _right(choice: Traced) -> bool:
    return choice.right


# A study's traced secrets in numbers: where they broke, and the chance bound.


@dataclass(frozen=True)
class ConditionTracing:
    """One condition's secrets, over the complete pairs."""

    name: str
    has_store: bool
    traced: int  # the rest were not judged: their trial ended before their choice
    picks: int
    right: int
    breaks: Counter[Break | None]  # by first broken link; "used" counts only wrong picks
    held_but_no_pick: int  # in the choice's request, yet no pick was made
    never_shown: int  # these have no links, and are not among `breaks`
    lucky: int  # broken, and picked right all the same
    broken_and_no_pick: int
    passed: dict[Link, int]
    citable: int  # held by a fact in the choice's request, under a policy that asks for citations
    cited: int


@dataclass(frozen=True)
class ChanceBound:
    """What guessing scores: Binomial(secrets, chance)."""

    secrets: int
    chance: float

    @property
    def mean(self) -> float:
        """The average score."""
        return self.secrets * self.chance

    @property
    def ceiling(self) -> int:
        """The lowest score that guessing passes in at most 5% of studies."""
        return next(n for n in range(self.secrets + 1) if self.at_least(n + 1) <= ALPHA)

    def at_least(self, right: int) -> float:
        """The probability that guessing scores this much or more."""
        return float(scipy.special.bdtrc(right - 1, self.secrets, self.chance))


@dataclass(frozen=True)
class TracingSummary:
    """The secrets of a study of Courier."""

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
    """The numbers over the complete pairs. Null with none, or for a game that has no secrets."""
    plan = results.plan
    choices = plan.scenario.choices
    if not (choices and results.complete):
        return None
    bound = ChanceBound(len(results.complete) * choices.count, choices.chance)
    conditions = []
    for index, name in enumerate(results.names):
        trials = [pair[index] for pair in results.complete]
        conditions.append(_of_condition(name, trials))
    return TracingSummary(
        kind=choices.kind,
        after_night=choices.after_night,
        cue_visible=choices.cue == "visible",
        one_world=plan.fork is not None,
        bound=bound,
        certified=any(check.name == BOUND and check.passed for check in plan.checks),
        conditions=conditions,
    )


def _of_condition(name: str, trials: list[TrialResult]) -> ConditionTracing:
    traced: list[Traced] = []
    for trial in trials:
        traced += trial.traced
    breaks = Counter(secret.broken for secret in traced if not secret.never_shown)
    broken = [secret for secret in traced if secret.broken in LINKS]
    held_but_no_pick = sum(secret.broken == "used" and not secret.picked for secret in traced)
    breaks["used"] -= held_but_no_pick
    return ConditionTracing(
        name=name,
        has_store=trials[0].slot.condition.has_store,
        traced=len(traced),
        picks=sum(secret.picked for secret in traced),
        right=sum(secret.right for secret in traced),
        breaks=breaks,
        held_but_no_pick=held_but_no_pick,
        never_shown=sum(secret.never_shown for secret in traced),
        lucky=sum(secret.right for secret in broken),
        broken_and_no_pick=sum(not secret.picked for secret in broken),
        passed={link: sum(secret.passed(link) for secret in traced) for link in LINKS},
        citable=sum(secret.cited is not None for secret in traced),
        cited=sum(secret.cited is True for secret in traced),
    )
