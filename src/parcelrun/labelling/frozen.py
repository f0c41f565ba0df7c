"""Frozen labels, the only ones that change a number: what stands, and how far raters agreed."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, combinations, groupby, permutations
from statistics import fmean
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from parcelrun.analysis.metrics import Judgement
from parcelrun.analysis.timeline import ErrorType, Finding, FindingStatus, Severity
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Record
from parcelrun.evidence.integrity import SUMS
from parcelrun.evidence.study import ANNOTATIONS, Study
from parcelrun.labelling.labels import (
    ErrorLabel,
    Guess,
    Label,
    LabellingRound,
    MilestoneLabel,
    Opening,
    RaterBrief,
    RoomLabel,
    Verdict,
    one_per_decision,
)

FROZEN = f"{ANNOTATIONS}/frozen.json"
STATUS_OF_VERDICT: dict[str, FindingStatus] = {
    "CONFIRMED": "rater-confirmed",
    "UNCERTAIN": "uncertain",
}
MILESTONE_SLACK = 2  # steps by which raters may differ and still agree
LEAST_OVERLAP = 0.5  # of two spans that are the same error
RESAMPLES = 2000
TWO_RATER_FIGURES = (
    "kappa",
    "raw_agreement",
    "positive_agreement",
    "span_f1",
    "span_overlap",
    "span_boundary_error",
)
Figures = dict[str, float | None]  # by the name of a field of `Reliability`
Books = dict[str, dict[str, Label]]  # by rater, then by key
Units = Sequence[Sequence[float]]  # for each thing rated, the values that it was given
Matrix = NDArray[np.float64]
Scale = Literal["nominal", "ordinal", "interval"]


class Case(Record):
    """One window, added span or milestone, with each rater's label for it."""

    key: str
    run_id: str
    added: bool  # a span that a rater found outside the windows
    labels: list[Label]
    disputed: bool
    ruling: Label | None  # the adjudicator's; its notes give the reason

    @property
    def final(self) -> Label:
        """The label that stands: the ruling, or else the later milestone or the shorter span."""
        return self.ruling or max(self.labels, key=lambda label: (_caution(label), label.label_id))

    @property
    def settled(self) -> bool:
        """Whether the raters agree, or the adjudicator has ruled."""
        return not self.disputed or self.ruling is not None

    @property
    def label_ids(self) -> list[str]:
        """The ids of the raters' labels, which change whenever a label does."""
        return sorted(label.label_id for label in self.labels)

    @property
    def error_labels(self) -> list[ErrorLabel]:
        """The raters' labels, unless this is a milestone's case."""
        return [label for label in self.labels if isinstance(label, ErrorLabel)]


class Frozen(Record):
    """annotations/frozen.json: the round, with every rater's last labels and each ruling."""

    raters: list[str]  # R1, R2 and so on, in no order that names them
    round: LabellingRound
    cases: list[Case]
    rooms: list[RoomLabel]
    guesses: list[Guess] = []
    openings: list[Opening] = []  # the adjudicator's too

    @model_validator(mode="after")
    def _cases_fit_the_round(self) -> Self:
        """Check every case, since the file may come from a stranger's bundle."""
        for case in self.cases:
            raters = [label.rater for label in case.labels]
            is_window = case.key in self.round.brief.windows
            if not raters or (is_window and raters != sorted(self.raters)):
                raise ValueError("a rater's label is missing")
            for label in (*case.labels, case.final):
                self.round.brief.check(label)
                is_compared = isinstance(label, ErrorLabel | MilestoneLabel)
                if not is_compared or (is_window and label.key != case.key):
                    raise ValueError("a label is in the wrong case")
        about_trials: list[Guess | Opening] = [*self.guesses, *self.openings]
        for label in about_trials:
            self.round.brief.check(label)
        return self


def read_frozen(study: Study) -> Frozen | None:
    """The study's frozen labels. Null until SHA256SUMS lists them."""
    if study.holds(FROZEN) and f"  {FROZEN}\n".encode() in (study.root / SUMS).read_bytes():
        return _parse((study.root / FROZEN).read_bytes())
    return None


@lru_cache(1)
def _parse(data: bytes) -> Frozen:
    try:
        return Frozen.model_validate_json(data)
    except (ValueError, BadInput):
        raise CheckFailed(f"{FROZEN} is damaged.") from None


def gather_cases(round: LabellingRound, books: Books, rulings: dict[str, Label]) -> list[Case]:
    """Put the labels of each thing together. Each rater must have given all that was asked."""
    brief = round.brief

    def case_of(labels: list[Label], added: bool) -> Case:
        key = min(label.key for label in labels)
        agreed = all(_agree(a, b, brief) for a, b in combinations(labels, 2))
        disputed = len(labels) < len(books) or not agreed
        return Case(
            key=key,
            run_id=labels[0].run_id,
            added=added,
            labels=labels,
            disputed=disputed,
            ruling=rulings.get(key) if disputed else None,
        )

    cases = []
    for key in brief.compared():
        cases.append(case_of([book[key] for book in books.values()], added=False))
    for group in _group_added_errors(round, books):
        cases.append(case_of(list(group), added=True))
    return cases


def _group_added_errors(round: LabellingRound, books: Books) -> list[list[ErrorLabel]]:
    """The added errors in groups, each of which holds different raters' labels of one event."""
    brief = round.brief
    groups_by_trial: dict[str, list[list[ErrorLabel]]] = defaultdict(list)
    for book in books.values():
        added = defaultdict(list)
        for key, label in book.items():
            is_added = key not in brief.windows
            if is_added and isinstance(label, ErrorLabel) and label.verdict != "REJECTED":
                added[label.run_id].append(label)  # rejecting one withdraws it
        for run_id, labels in added.items():
            groups = groups_by_trial[run_id]
            new_spans = [_span(label, brief) for label in labels]
            known_spans = [_span(group[0], brief) for group in groups]
            group_of = dict(match_spans(new_spans, known_spans, by_start=round.version > 2))
            for index, label in enumerate(labels):
                if index in group_of:
                    groups[group_of[index]].append(label)
                else:
                    groups.append([label])
    return list(chain.from_iterable(groups_by_trial.values()))


def labels_beside(case: Case, cases: list[Case], brief: RaterBrief) -> list[ErrorLabel]:
    """The errors that raters marked in other cases, at any of the steps of this one's."""
    spans = [_span(label, brief) for label in case.error_labels]
    beside = []
    for other in cases:
        if other is case or other.run_id != case.run_id:
            continue
        for label in other.error_labels:
            shares_steps = any(overlap(_span(label, brief), span) for span in spans)
            if shares_steps and label.verdict != "REJECTED":
                beside.append(label)
    return beside


def _agree(a: Label, b: Label, brief: RaterBrief) -> bool:
    if isinstance(a, MilestoneLabel) and isinstance(b, MilestoneLabel):
        if a.reached_step is None or b.reached_step is None:
            return a.reached_step == b.reached_step
        return abs(a.reached_step - b.reached_step) <= MILESTONE_SLACK
    assert isinstance(a, ErrorLabel) and isinstance(b, ErrorLabel)
    if not (a.confirms and b.confirms):
        return a.verdict == b.verdict
    return (
        a.type == b.type
        and a.severity == b.severity
        and a.in_prompt == b.in_prompt
        and overlap(_span(a, brief), _span(b, brief)) >= LEAST_OVERLAP
    )


def _caution(label: Label) -> float:
    """Higher for the label that claims less."""
    if isinstance(label, ErrorLabel):
        end = math.inf if label.recovery_step is None else label.recovery_step
        return label.start_step - end
    assert isinstance(label, MilestoneLabel)
    return label.reached_step or 0


def _span(label: ErrorLabel, brief: RaterBrief) -> range:
    """The steps of an error, at least one: up to its recovery, or else the trial's end."""
    end = brief.runs[label.run_id].steps if label.recovery_step is None else label.recovery_step
    return range(label.start_step, max(end, label.start_step + 1))


def ratings(study: Study) -> dict[str, Judgement]:
    """What the frozen labels say of each trial that they cover, by its id."""
    frozen = read_frozen(study)
    if frozen is None:
        return {}
    round = frozen.round
    findings = defaultdict(list)
    milestones = defaultdict(list)
    for case in frozen.cases:
        label = case.final
        if finding := _finding(case, round):
            findings[case.run_id].append(finding)
        elif isinstance(label, MilestoneLabel) and label.reached_step is not None:
            milestones[case.run_id].append((label.milestone, label.reached_step))
    judgements = {}
    for run_id, trial_id in round.trials.items():
        if round.version > 1:  # of two errors at one decision, the proven one counts
            findings[run_id].sort(key=lambda finding: finding.standing != "oracle-proven")
        counted = one_per_decision(findings[run_id])
        judgements[trial_id] = Judgement(counted, rated=True, milestones=milestones[run_id])
    return judgements


def _finding(case: Case, round: LabellingRound) -> Finding | None:
    """What stands of a case of an error. Null if there is nothing to report."""
    label = case.final
    candidate = round.candidates.get(case.key)
    proven = candidate is not None and candidate.standing == "oracle-proven"
    if proven and round.version > 1:
        return candidate
    if not isinstance(label, ErrorLabel):
        return None
    if label.verdict == "REJECTED" or label.type is None or label.severity is None:
        if candidate:
            return candidate.model_copy(update={"standing": "rejected"})
        return None
    if proven and label.verdict == "UNCERTAIN":
        return candidate  # doubt does not undo a proof
    return Finding(
        standing="oracle-proven" if proven else STATUS_OF_VERDICT[label.verdict],
        detector=candidate.detector if candidate else None,
        type=label.type,
        symptom=label.symptom,
        severity=label.severity,
        prior_step=label.evidence.prior_memory_step,
        start_step=label.start_step,
        recovery_step=label.recovery_step,
        in_prompt=bool(label.in_prompt),
        note=label.notes or (candidate.note if candidate else "A rater found this."),
    )


def rejected_proofs(frozen: Frozen) -> int:
    """Count the errors that the oracle proved and the raters rejected."""
    count = 0
    for case in frozen.cases:
        candidate = frozen.round.candidates.get(case.key)
        proven = candidate is not None and candidate.standing == "oracle-proven"
        if proven and isinstance(case.final, ErrorLabel) and case.final.verdict == "REJECTED":
            count += 1
    return count


def second_errors(frozen: Frozen) -> int:
    """Count the confirmed errors that share a decision with another, and so do not count."""
    decisions = []
    for case in frozen.cases:
        if (finding := _finding(case, frozen.round)) and finding.confirmed:
            decisions.append((case.run_id, finding.start_step))
    return len(decisions) - len(set(decisions))


@dataclass(frozen=True)
class RoomFigures:
    """Means over walks. A walk is the rooms that one rater named in one trial, in order."""

    walks: int
    rooms: float  # different ones
    returns: float  # entries into a room that was visited before


def room_figures(frozen: Frozen, trial_ids: Collection[str]) -> RoomFigures | None:
    """The rooms of these trials, such as one condition's. Null if raters named none."""
    walks = defaultdict(list)
    for label in sorted(frozen.rooms, key=lambda label: label.step):
        if frozen.round.trials.get(label.run_id) in trial_ids:
            walks[label.run_id, label.rater].append(label.room.casefold())
    if not walks:
        return None
    rooms = fmean(len(set(walk)) for walk in walks.values())
    # A room that is named twice running was entered once.
    entries = fmean(len(list(groupby(walk))) for walk in walks.values())
    return RoomFigures(walks=len(walks), rooms=rooms, returns=entries - rooms)


@dataclass(frozen=True)
class Reliability:
    """How far the raters agreed before adjudication.

    A figure that the labels do not define is null. A figure for two raters is the mean over
    every two of them.
    """

    raters: int
    windows: int
    unflagged_windows: int
    unflagged_confirmed: int  # errors that the detectors missed
    added_spans: int
    disagreements: int
    alpha: float | None  # of the verdicts on windows, as are the next four
    alpha_interval: tuple[float, float] | None
    kappa: float | None
    raw_agreement: float | None
    positive_agreement: float | None
    type_alpha: float | None  # among labels that confirm, as is the next
    severity_alpha: float | None
    milestone_alpha: float | None
    span_f1: float | None  # of added spans; a window's span is given, and would flatter
    span_overlap: float | None
    span_boundary_error: float | None


def reliability(frozen: Frozen) -> Reliability:
    """Work out every figure of agreement."""
    windows = [case for case in frozen.cases if case.key in frozen.round.brief.windows]
    unflagged = [case.final for case in windows if case.key not in frozen.round.candidates]
    verdicts = []
    verdicts_by_trial = defaultdict(list)
    types = []
    severities = []
    for case in windows:
        given = [get_args(Verdict).index(label.verdict) for label in case.error_labels]
        verdicts.append(given)
        verdicts_by_trial[case.run_id].append(given)
        confirming = [label for label in case.error_labels if label.confirms]
        types.append([get_args(ErrorType).index(label.type) for label in confirming])
        severities.append([get_args(Severity).index(label.severity) for label in confirming])
    twos = [_compare_two(frozen, windows, *two) for two in combinations(frozen.raters, 2)]
    means = {}
    for figure in TWO_RATER_FIGURES:
        means[figure] = _mean(two[figure] for two in twos)
    return Reliability(
        raters=len(frozen.raters),
        windows=len(windows),
        unflagged_windows=len(unflagged),
        unflagged_confirmed=sum(isinstance(x, ErrorLabel) and x.confirms for x in unflagged),
        added_spans=sum(case.added for case in frozen.cases),
        disagreements=sum(case.disputed for case in frozen.cases),
        alpha=alpha(verdicts),
        alpha_interval=alpha_interval(list(verdicts_by_trial.values())),
        type_alpha=alpha(types),
        severity_alpha=alpha(severities, "ordinal"),
        milestone_alpha=alpha(_milestone_steps(frozen), "interval"),
        **means,
    )


def _compare_two(frozen: Frozen, windows: list[Case], first: str, second: str) -> Figures:
    """The figures that are defined for exactly two raters."""
    brief = frozen.round.brief
    verdicts = []
    confirmations = []
    for case in windows:
        by_rater = {label.rater: label for label in case.error_labels}
        verdicts.append((by_rater[first].verdict, by_rater[second].verdict))
        confirmations.append((by_rater[first].confirms, by_rater[second].confirms))
    added = defaultdict(list)
    for case in frozen.cases:
        if case.added:
            for label in case.error_labels:
                added[label.run_id, label.rater].append(_span(label, brief))
    return {
        "kappa": kappa(verdicts),
        "raw_agreement": _mean(a == b for a, b in verdicts),
        "positive_agreement": positive_agreement(confirmations),
        **span_agreement([(added[id, first], added[id, second]) for id in brief.runs]),
    }


def _milestone_steps(frozen: Frozen) -> Units:
    """The steps that raters gave each milestone. Never counts as the trial's length."""
    units = []
    for case in frozen.cases:
        steps = []
        for label in case.labels:
            if isinstance(label, MilestoneLabel):
                never = frozen.round.brief.runs[label.run_id].steps
                steps.append(never if label.reached_step is None else label.reached_step)
        units.append(steps)
    return units


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def alpha(units: Units, scale: Scale = "nominal") -> float | None:
    """Krippendorff's α. Null if no unit was rated twice, or all values are one."""
    values = sorted(set(chain(*units)))
    return _alpha(_coincidences(units, values), values, scale)


def alpha_interval(trials: Sequence[Units]) -> tuple[float, float] | None:
    """The 95% interval of nominal α. It resamples whole trials, whose units are not independent."""
    values = sorted(set(chain(*chain(*trials))))
    matrices = np.array([_coincidences(units, values) for units in trials if units])
    count = len(matrices)
    if count < 2:
        return None
    alphas = []
    for draw in np.random.default_rng(0).integers(count, size=(RESAMPLES, count)):
        resampled = _alpha(matrices[draw].sum(axis=0), values, "nominal")
        if resampled is not None:
            alphas.append(resampled)
    if not alphas:
        return None
    low, high = np.quantile(alphas, [0.025, 0.975])
    return float(low), float(high)


def kappa(ratings: Sequence[tuple[Hashable, Hashable]]) -> float | None:
    """Cohen's κ, from two raters' values for each unit."""
    first = Counter(a for a, _ in ratings)
    second = Counter(b for _, b in ratings)
    # Both shares are scaled by the square of the count, which keeps them whole numbers.
    everything = len(ratings) ** 2
    agreed = len(ratings) * sum(a == b for a, b in ratings)
    by_chance = sum(first[value] * second[value] for value in first)
    if by_chance == everything:
        return None
    return (agreed - by_chance) / (everything - by_chance)


def positive_agreement(ratings: Sequence[tuple[bool, bool]]) -> float | None:
    """How often the other rater says yes, given that one does."""
    yeses = sum(a + b for a, b in ratings)
    both = sum(a and b for a, b in ratings)
    return 2 * both / yeses if yeses else None


def overlap(a: range, b: range) -> float:
    """Intersection over union."""
    intersection = max(0, min(a.stop, b.stop) - max(a.start, b.start))
    union = max(a.stop, b.stop) - min(a.start, b.start)
    return intersection / union


def match_spans(
    first: Sequence[range], second: Sequence[range], by_start: bool = False
) -> list[tuple[int, int]]:
    """Indices, one to one, of the spans that overlap by half or more.

    With `by_start`, two that start at one step match before any others, however they end.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    if not first or not second:
        return []
    overlaps = np.zeros((len(first), len(second)))
    for row, span in enumerate(first):
        overlaps[row] = [overlap(span, other) for other in second]
    overlaps[overlaps < LEAST_OVERLAP] = 0
    if by_start:
        same = np.equal.outer([span.start for span in first], [span.start for span in second])
        overlaps[same] = overlaps.sum() + 1
    rows, columns = linear_sum_assignment(overlaps, maximize=True)
    return [(int(i), int(j)) for i, j in zip(rows, columns, strict=True) if overlaps[i, j]]


def span_agreement(trials: Sequence[tuple[Sequence[range], Sequence[range]]]) -> Figures:
    """Compare two raters' spans: the share with a match, and the matches' mean overlap and gap."""
    count = 0
    overlaps = []
    gaps = []
    for first, second in trials:
        count += len(first) + len(second)
        for i, j in match_spans(first, second):
            overlaps.append(overlap(first[i], second[j]))
            gaps += [abs(first[i].start - second[j].start), abs(first[i].stop - second[j].stop)]
    f1 = 2 * len(overlaps) / count if count else None
    return {"span_f1": f1, "span_overlap": _mean(overlaps), "span_boundary_error": _mean(gaps)}


def _coincidences(units: Units, values: list[float]) -> Matrix:
    """Krippendorff's matrix: how often each two values were given to the same unit."""
    index = {value: position for position, value in enumerate(values)}
    matrix = np.zeros((len(values), len(values)))
    for unit in units:
        for a, b in permutations(unit, 2):
            matrix[index[a], index[b]] += 1 / (len(unit) - 1)
    return matrix


def _alpha(coincidences: Matrix, values: list[float], scale: Scale) -> float | None:
    totals = coincidences.sum(axis=0)
    if scale == "nominal":
        distances = 1 - np.identity(len(values))
    else:
        middle_ranks = totals.cumsum() - totals / 2
        places = middle_ranks if scale == "ordinal" else np.array(values, float)
        distances = np.subtract.outer(places, places) ** 2
    observed = (coincidences * distances).sum()
    expected = (np.outer(totals, totals) * distances).sum()
    if not expected:
        return None
    return float(1 - (totals.sum() - 1) * observed / expected)
