"""Early stopping: the planned interim analyses, their log, and its verification."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy  # it loads `special` at its first use
from pydantic import AwareDatetime, Field, ValidationError

from parcelrun import limits
from parcelrun.analysis.comparisons import AT_EQUAL_ACTIONS, Comparison, compare
from parcelrun.analysis.metrics import formula_versions
from parcelrun.analysis.results import Results, gather
from parcelrun.analysis.stats import ALPHA, Floats
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Digest, Record, now
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.integrity import SUMS, add_sums, read_sums
from parcelrun.evidence.plan import Pair, Plan, planned_contrasts
from parcelrun.evidence.study import TRIALS, Study, trials_due
from parcelrun.manifest.load import explain

# The log of a study's looks: the points, planned in advance, at which it may stop early.

LOOKS = "looks"


class Tested(Record):
    """One planned comparison at a look."""

    condition: str
    baseline: str
    difference: float | None  # the mean, in the primary metric; null with no complete pair
    # After Holm's adjustment. Where trials were cut short, the larger of it and the p at equal
    # actions. Null with too few complete pairs for a test.
    p: float | None


class InterimAnalysis(Record):
    """What was found once the first pairs of the schedule had all ended."""

    time: AwareDatetime = Field(default_factory=now)
    study_sha256: Digest
    pairs: int  # of the schedule
    complete_pairs: int  # the others failed
    level: float = Field(gt=0, lt=1)  # a p under this shows a difference
    tests: list[Tested]
    stops: bool  # whether every comparison shows one
    formulas: dict[str, int]  # the versions that gave these numbers


def interim_file(pairs: int) -> str:
    """Where a study keeps its look at so many pairs."""
    return f"{LOOKS}/{pairs:02}-pairs.json"


def read_interim(study: Study, pairs: int) -> InterimAnalysis:
    """The logged look at so many pairs. Raises CheckFailed if it is damaged."""
    name = interim_file(pairs)
    try:
        look = InterimAnalysis.model_validate_json(
            limits.read_limited(study.root / name, limits.WHOLE_FILE_BYTES, "look")
        )
    except ValidationError as error:
        raise CheckFailed(f"{name}: {explain(error)}") from None
    if look.pairs != pairs or look.study_sha256 != study.sha256:
        raise CheckFailed(f"{name}: it was recorded for another look or study")
    return look


def read_interims(study: Study) -> list[InterimAnalysis]:
    """The looks that have been logged, in order."""
    planned = study.plan.analysis.looks
    return [read_interim(study, pairs) for pairs in planned if study.holds(interim_file(pairs))]


def early_stop(study: Study) -> InterimAnalysis | None:
    """The look at which a study stopped before its last pair, if it did."""
    for look in read_interims(study):
        if look.stops and look.pairs < study.plan.trials.pairs:
            return look
    return None


# The level of each planned look, such that all the looks together spend ALPHA.
#
# This is Lan and DeMets's method, with alpha spent in proportion to the pairs. Where there is no
# difference, the running sum of the paired differences wanders like Brownian motion. Each look's
# bound is set so that the chance of first crossing a bound there is that look's share of alpha.

POINTS = 1000  # at which the sum's distribution is followed
HALVINGS = 40  # of the range in which a bound lies
DIGITS = 4  # significant


def alpha_spending(looks: Sequence[int], comparisons: int) -> list[float]:
    """For each look, the level under which a p shows a difference, after Holm's adjustment.

    Each comparison has ALPHA / `comparisons` to spend. The adjustment multiplies the least p by
    `comparisons`, so the levels are multiplied too.
    """
    sums = np.zeros(1)  # where the running sum may be, in a study that has not stopped
    chances = np.ones(1)
    before = 0
    levels = []
    for pairs in looks:
        spread = math.sqrt(pairs - before)
        share = ALPHA / comparisons * (pairs - before) / looks[-1]
        bound = _bound(sums, chances, spread, share)
        level = comparisons * 2 * scipy.special.ndtr(-bound / math.sqrt(pairs))
        levels.append(float(f"{level:.{DIGITS}g}"))
        edges = np.linspace(-bound, bound, POINTS + 1)
        under_each_edge = scipy.special.ndtr(np.subtract.outer(edges, sums) / spread) @ chances
        chances = np.diff(under_each_edge)
        sums = (edges[:-1] + edges[1:]) / 2
        before = pairs
    return levels


def _bound(sums: Floats, chances: Floats, spread: float, share: float) -> float:
    """The distance from 0 beyond which the sum's next step takes it with this chance."""
    low = 0.0
    high = float(sums.max()) + 10 * spread
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        crossing = 2 * scipy.special.ndtr((sums - middle) / spread) @ chances
        if crossing > share:
            low = middle
        else:
            high = middle
    return high


# Planned early stopping: what a look finds, and whether the study stops there.

# Raise it with any change to the levels, the test or the rule that could change a look's numbers.
VERSION = 1


def planned_alphas(plan: Plan) -> dict[int, float]:
    """The level of each of a study's looks, by its number of pairs."""
    looks = plan.analysis.looks
    comparisons = len(planned_contrasts(plan.design, plan.conditions))
    return dict(zip(looks, alpha_spending(looks, comparisons), strict=True))


def is_decisive(ps: Iterable[float | None], level: float) -> bool:
    """The rule: a study stops once every planned comparison shows a difference.

    To stop at the first would leave the others with too few pairs.
    """
    return all(p is not None and p < level for p in ps)


def interim_formulas() -> dict[str, int]:
    """The version of each formula that a look rests on."""
    return {"looks": VERSION, "progress": formula_versions()["progress"]}


def analyse_interim(results: Results, pairs: int) -> InterimAnalysis:
    """Test the first pairs of the schedule, which must all have ended."""
    assert results.study
    plan = results.plan
    trials = [trial for trial in results.trials if trial.slot.pair.number <= pairs]
    so_far = replace(results, trials=trials)
    level = planned_alphas(plan)[pairs]
    tests = [_tested(each, plan.primary_metric) for each in compare(so_far, level)]
    if not tests:
        for contrast in results.contrasts:
            names = {"condition": contrast.condition, "baseline": contrast.baseline}
            tests.append(Tested(**names, difference=None, p=None))
    return InterimAnalysis(
        study_sha256=results.study.sha256,
        pairs=pairs,
        complete_pairs=len(so_far.complete),
        level=level,
        tests=tests,
        stops=is_decisive([test.p for test in tests], level),
        formulas=interim_formulas(),
    )


def report_alpha(results: Results) -> float:
    """The level of the look which ended a study, or else of the one that it is heading for."""
    if not results.plan.analysis.looks:
        return ALPHA
    logged = read_interims(results.study) if results.study else []
    for look in logged:
        if look.stops or look.pairs == results.plan.trials.pairs:
            return look.level
    return list(planned_alphas(results.plan).values())[len(logged)]


def _tested(comparison: Comparison, primary: str) -> Tested:
    """A comparison's part in a look. It shows a difference only if the report would name a lead."""
    difference = comparison.metrics[primary].mean
    p = comparison.p_adjusted.get(primary)
    if p is not None and AT_EQUAL_ACTIONS in comparison.metrics:
        at_equal_actions = comparison.metrics[AT_EQUAL_ACTIONS].mean
        same_way = (difference or 0) * (at_equal_actions or 0) > 0
        p = max(p, comparison.p_adjusted[AT_EQUAL_ACTIONS]) if same_way else 1.0
    return Tested(
        condition=comparison.condition, baseline=comparison.baseline, difference=difference, p=p
    )


# Holds back the pairs beyond a look until that look has been taken and logged.


def require_scores(plan: Plan) -> None:
    """Raise BadInput if a study has looks, but no score for a trial as soon as it ends."""
    if not plan.analysis.looks:
        return
    if not plan.scenario.milestones:
        raise BadInput("analysis.looks needs a score to test, and this mission has no milestones.")
    for milestone in plan.scenario.milestones:
        if not milestone.when:
            raise BadInput(
                "analysis.looks needs scores during the run, but raters would label "
                f"'{milestone.id}' afterwards. Give that milestone a `when`, or remove the looks."
            )


def pairs_due(study: Study, noted: Callable[[str], None]) -> list[Pair]:
    """The pairs that may be played now, once any look that is due has been taken."""
    looks = study.plan.analysis.looks
    if not looks:
        return _unfinished(study, study.plan.trials.pairs)
    sealed = read_sums(study.root)
    for pairs in looks:
        if interim_file(pairs) in sealed:
            look = read_interim(study, pairs)
        elif left := _unfinished(study, pairs):
            return left
        else:
            look = _log_look(study, pairs)
            noted(_findings(study, look))
        if look.stops and pairs < looks[-1]:
            noted(f"The study stopped early as planned, after {pairs} of {looks[-1]} pairs.")
            break
    return []


def _unfinished(study: Study, pairs: int) -> list[Pair]:
    return [pair for pair in study.plan.schedule[:pairs] if trials_due(study, pair)]


def _log_look(study: Study, pairs: int) -> InterimAnalysis:
    """Take a look and seal it. One that a kill left unsealed is taken anew, and never trusted."""
    look = analyse_interim(gather(study, rated={}), pairs)
    path = study.root / interim_file(pairs)
    write_whole(path, look.model_dump_json(indent=1) + "\n")
    add_sums(study.root, [path])
    return look


def _findings(study: Study, look: InterimAnalysis) -> str:
    ps = [test.p for test in look.tests if test.p is not None]
    shown = sum(p < look.level for p in ps)
    if not ps:
        found = f"only {look.complete_pairs} are complete, which is too few to test"
    elif len(ps) == 1:
        found = f"p is {ps[0]:.3g}, against a level of {look.level:.3g}"
    else:
        found = f"{shown} of {len(ps)} comparisons have a Holm p under {look.level:.3g}"
    goes_on = not look.stops and look.pairs < study.plan.trials.pairs
    sentence = f"Look at {look.pairs} pairs: {found}."
    return f"{sentence} The study goes on." if goes_on else sentence


# Did a study with planned looks stop where its rule says, and nowhere else?
#
# Which trials a look allows, and that its decision follows from its own numbers, holds for ever.
# The numbers are computed again only by the versions of the formulas that made them.


def interim_problems(results: Results, study: Study, notes: list[str]) -> Iterator[str]:
    """All that is wrong with a study's looks. What was not rechecked is added to `notes`."""
    logged = {look.pairs: look for look in read_interims(study)}
    for pairs in study.plan.analysis.looks:
        name = interim_file(pairs)
        look = logged.get(pairs)
        if look:
            yield from (f"{name}: {problem}" for problem in _of_look(results, study, look, notes))
        if look and not look.stops:
            continue
        cause = f"the study stopped at {pairs} pairs" if look else f"{name} is missing"
        later = [trial for trial in results.trials if trial.slot.pair.number > pairs]
        if later:
            yield f"{TRIALS}/{later[0].name}: it was played, though {cause}"
        if max(logged, default=0) > pairs:
            yield f"{interim_file(max(logged))}: it was logged, though {cause}"
        return


def _of_look(
    results: Results, study: Study, look: InterimAnalysis, notes: list[str]
) -> Iterator[str]:
    if interim_file(look.pairs) not in read_sums(study.root):
        yield f"not in {SUMS}; if the run was killed, `parcelrun run` takes the look again"
    statuses = [study.status(pair) for pair in study.plan.schedule[: look.pairs]]
    complete = sum(status.complete for status in statuses)
    failed = sum(status.failed for status in statuses)
    planned = {(each.condition, each.baseline) for each in results.contrasts}
    if complete != look.complete_pairs or complete + failed < look.pairs:
        yield "some of the pairs that it looked at are missing or unfinished"
    elif {(test.condition, test.baseline) for test in look.tests} != planned:
        yield "its comparisons are not the planned ones"
    elif look.stops != is_decisive([test.p for test in look.tests], look.level):
        yield "whether it stops does not follow from its p-values and its level"
    elif look.formulas != interim_formulas():
        notes.append(
            f"The level and p-values of the look at {look.pairs} pairs were not rechecked, "
            "because another version of the formulas made them."
        )
    elif sum(pair[0].slot.pair.number <= look.pairs for pair in results.complete) < complete:
        notes.append(f"The look at {look.pairs} pairs was taken while `verify` ran.")
    elif not _agree(look, analyse_interim(results, look.pairs)):
        yield "its level, p-values or decision are not what the trials give"


def _agree(logged: InterimAnalysis, fresh: InterimAnalysis) -> bool:
    """Whether two looks are the same, but for the last digits, in which machines can differ."""
    if logged.stops != fresh.stops or len(logged.tests) != len(fresh.tests):
        return False
    for old, new in zip(logged.tests, fresh.tests, strict=True):
        if not (_close(old.p, new.p) and _close(old.difference, new.difference)):
            return False
    return _close(logged.level, fresh.level)


def _close(a: float | None, b: float | None) -> bool:
    if a is None or b is None:
        return a is b
    return math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-9)
