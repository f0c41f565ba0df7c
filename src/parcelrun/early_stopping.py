"""Early stopping: the interim analyses of `analysis.looks`, their log, and its verification.

The pairs beyond an interim analysis are held back until it has been logged. The study stops there
if every planned comparison shows a difference, at the alpha that alpha spending allows it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy  # it loads `special` at its first use
from pydantic import AwareDatetime, Field, ValidationError

from parcelrun import limits
from parcelrun.analysis.comparisons import AT_EQUAL_ACTIONS, Comparison, compare
from parcelrun.analysis.metrics import formula_versions
from parcelrun.analysis.results import Results, gather
from parcelrun.analysis.stats import ALPHA
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Digest, Record, now
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.integrity import SUMS, add_sums, read_sums
from parcelrun.evidence.plan import Pair, Plan, planned_contrasts
from parcelrun.evidence.study import TRIALS, Study, trials_due
from parcelrun.manifest.load import explain

LOOKS = "looks"
POINTS = 1000  # at which the sum's distribution is followed
HALVINGS = 40  # of the range in which a bound lies
DIGITS = 4  # significant
# Raise it with any change to the alphas, the test or the rule that could change a logged number.
VERSION = 1


class InterimTest(Record):
    """One planned comparison at an interim analysis."""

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
    level: float = Field(gt=0, lt=1)  # its alpha: a p under this shows a difference
    tests: list[InterimTest]
    stops: bool  # whether every comparison shows one
    formulas: dict[str, int]  # the versions that gave these numbers

    @property
    def ps(self) -> list[float]:
        """The p of each comparison that could be tested."""
        return [test.p for test in self.tests if test.p is not None]

    @property
    def shown(self) -> int:
        """How many comparisons show a difference."""
        return sum(p < self.level for p in self.ps)


def pairs_due(study: Study, noted: Callable[[str], None]) -> list[Pair]:
    """The pairs that may be played now, once any interim analysis that is due has been logged."""
    plan = study.plan
    planned = plan.trials.pairs
    if not plan.analysis.looks:
        return _unfinished(study, planned)
    checksums = read_sums(study.root)
    for pairs in plan.analysis.looks:
        name = _file_name(pairs)
        if name in checksums:  # one that a kill left without a checksum is never trusted
            interim = _read_interim(study, pairs)
        elif left := _unfinished(study, pairs):
            return left
        else:
            interim = _analyse(gather(study, rated={}), pairs)
            write_whole(study.root / name, interim.model_dump_json(indent=1) + "\n")
            add_sums(study.root, [study.root / name])
            noted(_describe(interim, plan))
        if interim.stops and pairs < planned:
            noted(f"The study stopped early as planned, after {pairs} of {planned} pairs.")
            break
    return []


def _unfinished(study: Study, pairs: int) -> list[Pair]:
    return [pair for pair in study.plan.schedule[:pairs] if trials_due(study, pair)]


def _describe(interim: InterimAnalysis, plan: Plan) -> str:
    ps = interim.ps
    if not ps:
        found = f"only {interim.complete_pairs} are complete, which is too few to test"
    elif len(ps) == 1:
        found = f"p is {ps[0]:.3g}, against an alpha of {interim.level:.3g}"
    else:
        found = f"{interim.shown} of {len(ps)} comparisons have a Holm p under {interim.level:.3g}"
    sentence = f"Interim analysis at {interim.pairs} pairs: {found}."
    if interim.stops or interim.pairs == plan.trials.pairs:
        return sentence
    return f"{sentence} The study goes on."


def require_scores(plan: Plan) -> None:
    """Raise BadInput if a study may stop early, but has no score for a trial once it ends."""
    if not plan.analysis.looks:
        return
    if not plan.scenario.milestones:
        raise BadInput("analysis.looks needs a score to test, and this mission has no milestones.")
    for milestone in plan.scenario.milestones:
        if not milestone.when:
            raise BadInput(
                "analysis.looks needs scores during the run, but raters would label "
                f"'{milestone.id}' afterwards. Give that milestone a `when`, or remove `looks`."
            )


def _analyse(results: Results, pairs: int) -> InterimAnalysis:
    """Test the first pairs of the schedule, which must all have ended."""
    assert results.study
    plan = results.plan
    trials = [trial for trial in results.trials if trial.slot.pair.number <= pairs]
    so_far = replace(results, trials=trials)
    alpha = planned_alphas(plan)[pairs]
    tests = [_interim_test(each, plan.primary_metric) for each in compare(so_far, alpha)]
    if not tests:
        for contrast in results.contrasts:
            names = {"condition": contrast.condition, "baseline": contrast.baseline}
            tests.append(InterimTest(**names, difference=None, p=None))
    return InterimAnalysis(
        study_sha256=results.study.sha256,
        pairs=pairs,
        complete_pairs=len(so_far.complete),
        level=alpha,
        tests=tests,
        stops=is_decisive([test.p for test in tests], alpha),
        formulas=_formulas(),
    )


def _interim_test(comparison: Comparison, primary: str) -> InterimTest:
    """A comparison shows a difference only if the report would name a lead."""
    difference = comparison.metrics[primary].mean
    p = comparison.p_adjusted.get(primary)
    if p is not None and AT_EQUAL_ACTIONS in comparison.metrics:
        at_equal_actions = comparison.metrics[AT_EQUAL_ACTIONS].mean
        same_way = (difference or 0) * (at_equal_actions or 0) > 0
        p = max(p, comparison.p_adjusted[AT_EQUAL_ACTIONS]) if same_way else 1.0
    return InterimTest(
        condition=comparison.condition, baseline=comparison.baseline, difference=difference, p=p
    )


def is_decisive(ps: Iterable[float | None], alpha: float) -> bool:
    """The rule: a study stops once every planned comparison shows a difference.

    To stop at the first would leave the others with too few pairs.
    """
    return all(p is not None and p < alpha for p in ps)


def _formulas() -> dict[str, int]:
    """The version of each formula that an interim analysis rests on."""
    return {"looks": VERSION, "progress": formula_versions()["progress"]}


def planned_alphas(plan: Plan) -> dict[int, float]:
    """The alpha of each of a study's interim analyses, by its number of pairs."""
    looks = plan.analysis.looks
    comparisons = len(planned_contrasts(plan.design, plan.conditions))
    return dict(zip(looks, alpha_spending(looks, comparisons), strict=True))


def report_alpha(results: Results) -> float:
    """The alpha of the interim analysis that ended a study, or else of the next one."""
    if not results.plan.analysis.looks:
        return ALPHA
    logged = read_interims(results.study) if results.study else []
    for interim in logged:
        if interim.stops or interim.pairs == results.plan.trials.pairs:
            return interim.level
    return list(planned_alphas(results.plan).values())[len(logged)]


def alpha_spending(looks: Sequence[int], comparisons: int) -> list[float]:
    """The alpha at each of these numbers of pairs, such that together they spend ALPHA.

    This is Lan and DeMets's method, spending in proportion to the pairs. With no difference, the
    running sum of the paired differences wanders like Brownian motion. Each bound is set so that
    the chance of first crossing one there is its share of ALPHA / `comparisons`. Holm's adjustment
    multiplies the least p by `comparisons`, so the alphas are multiplied too.
    """
    normal = scipy.special.ndtr
    sums = np.zeros(1)  # where the running sum may be, in a study that has not stopped
    chances = np.ones(1)
    alphas = []
    for before, pairs in pairwise([0, *looks]):
        spread = math.sqrt(pairs - before)
        share = ALPHA / comparisons * (pairs - before) / looks[-1]
        low = 0.0
        bound = float(sums.max()) + 10 * spread
        for _ in range(HALVINGS):
            middle = (low + bound) / 2
            if 2 * normal((sums - middle) / spread) @ chances > share:
                low = middle
            else:
                bound = middle
        alpha = comparisons * 2 * normal(-bound / math.sqrt(pairs))
        alphas.append(float(f"{alpha:.{DIGITS}g}"))
        edges = np.linspace(-bound, bound, POINTS + 1)
        chances = np.diff(normal(np.subtract.outer(edges, sums) / spread) @ chances)
        sums = (edges[:-1] + edges[1:]) / 2
    return alphas


def early_stop(study: Study) -> InterimAnalysis | None:
    """The interim analysis at which a study stopped before its last pair, if it did."""
    for interim in read_interims(study):
        if interim.stops and interim.pairs < study.plan.trials.pairs:
            return interim
    return None


def read_interims(study: Study) -> list[InterimAnalysis]:
    """The interim analyses that have been logged, in order."""
    planned = study.plan.analysis.looks
    return [_read_interim(study, pairs) for pairs in planned if study.holds(_file_name(pairs))]


def _read_interim(study: Study, pairs: int) -> InterimAnalysis:
    """The interim analysis logged at so many pairs. Raises CheckFailed if it is damaged."""
    name = _file_name(pairs)
    data = limits.read_limited(study.root / name, limits.WHOLE_FILE_BYTES, "interim analysis")
    try:
        interim = InterimAnalysis.model_validate_json(data)
    except ValidationError as error:
        raise CheckFailed(f"{name}: {explain(error)}") from None
    if interim.pairs != pairs or interim.study_sha256 != study.sha256:
        raise CheckFailed(f"{name}: it was recorded for another interim analysis or study")
    return interim


def _file_name(pairs: int) -> str:
    """Where a study keeps its interim analysis at so many pairs."""
    return f"{LOOKS}/{pairs:02}-pairs.json"


def interim_problems(results: Results, study: Study, notes: list[str]) -> Iterator[str]:
    """All that is wrong with where a study stopped. What was not rechecked is added to `notes`.

    Which trials the log allows, and that each decision follows from its own numbers, holds for
    ever. The numbers are computed again only by the versions of the formulas that made them.
    """
    logged = {interim.pairs: interim for interim in read_interims(study)}
    for pairs in study.plan.analysis.looks:
        name = _file_name(pairs)
        interim = logged.get(pairs)
        if interim:
            yield from (
                f"{name}: {problem}" for problem in _problems_of(results, study, interim, notes)
            )
        if interim and not interim.stops:
            continue
        cause = f"the study stopped at {pairs} pairs" if interim else f"{name} is missing"
        later = [trial for trial in results.trials if trial.slot.pair.number > pairs]
        if later:
            yield f"{TRIALS}/{later[0].name}: it was played, though {cause}"
        if max(logged, default=0) > pairs:
            yield f"{_file_name(max(logged))}: it was logged, though {cause}"
        return


def _problems_of(
    results: Results, study: Study, interim: InterimAnalysis, notes: list[str]
) -> Iterator[str]:
    if _file_name(interim.pairs) not in read_sums(study.root):
        yield f"not in {SUMS}; if the run was killed, `parcelrun run` logs it again"
    statuses = [study.status(pair) for pair in study.plan.schedule[: interim.pairs]]
    complete = sum(status.complete for status in statuses)
    failed = sum(status.failed for status in statuses)
    planned = {(each.condition, each.baseline) for each in results.contrasts}
    if complete != interim.complete_pairs or complete + failed < interim.pairs:
        yield "some of the pairs that it analysed are missing or unfinished"
    elif {(test.condition, test.baseline) for test in interim.tests} != planned:
        yield "its comparisons are not the planned ones"
    elif interim.stops != is_decisive([test.p for test in interim.tests], interim.level):
        yield "whether it stops does not follow from its p-values and its alpha"
    elif interim.formulas != _formulas():
        notes.append(
            f"The alpha and p-values of the interim analysis at {interim.pairs} pairs were not "
            "rechecked, because another version of the formulas made them."
        )
    elif sum(pair[0].slot.pair.number <= interim.pairs for pair in results.complete) < complete:
        notes.append(f"The interim analysis at {interim.pairs} pairs was made while `verify` ran.")
    elif not _agree(interim, _analyse(results, interim.pairs)):
        yield "its alpha, p-values or decision are not what the trials give"


def _agree(logged: InterimAnalysis, fresh: InterimAnalysis) -> bool:
    """Whether two are the same, but for the last digits, in which machines can differ."""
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
