"""The raters' labels side by side, and the statistics of their agreement."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, permutations
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from parcelrun.evidence.events import Record
from parcelrun.labelling.labels import ErrorLabel, Label, MilestoneLabel
from parcelrun.labelling.rounds import RaterBrief

# The statistics of agreement between raters. A figure that the labels do not define is null.

Level = Literal["nominal", "ordinal", "interval"]
Units = Sequence[Sequence[float]]  # for each thing rated, the values that it was given
Matrix = NDArray[np.float64]
LEAST_OVERLAP = 0.5
RESAMPLES = 2000


class StepSpan(NamedTuple):
    """A stretch of steps."""

    start: int
    end: int  # the step after its last


@dataclass(frozen=True)
class SpanAgreement:
    """How well two raters' spans match."""

    f1: float | None  # the share of spans that have a match
    overlap: float | None  # mean, of the matches
    boundary_error: float | None  # mean steps between the matches' ends


def alpha(units: Units, level: Level = "nominal") -> float | None:
    """Krippendorff's α. Null if no unit was rated twice, or all values are one."""
    values = _distinct_values(units)
    return _alpha(_coincidences(units, values), values, level)


def alpha_interval(trials: Sequence[Units]) -> tuple[float, float] | None:
    """The 95% interval of nominal α. It resamples whole trials, whose units are not independent."""
    values = _distinct_values(list(chain.from_iterable(trials)))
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


def overlap(a: StepSpan, b: StepSpan) -> float:
    """Intersection over union."""
    intersection = max(0, min(a.end, b.end) - max(a.start, b.start))
    union = max(a.end, b.end) - min(a.start, b.start)
    return intersection / union


def match_spans(first: Sequence[StepSpan], second: Sequence[StepSpan]) -> list[tuple[int, int]]:
    """Indices, one to one, of the spans that overlap by half or more."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    if not first or not second:
        return []
    overlaps = np.zeros((len(first), len(second)))
    for row, span in enumerate(first):
        overlaps[row] = [overlap(span, other) for other in second]
    overlaps[overlaps < LEAST_OVERLAP] = 0
    rows, columns = linear_sum_assignment(overlaps, maximize=True)
    return [(int(i), int(j)) for i, j in zip(rows, columns, strict=True) if overlaps[i, j]]


def span_agreement(
    trials: Sequence[tuple[Sequence[StepSpan], Sequence[StepSpan]]],
) -> SpanAgreement:
    """Compare two raters' spans, trial by trial."""
    count = 0
    overlaps = []
    gaps = []
    for first, second in trials:
        count += len(first) + len(second)
        for i, j in match_spans(first, second):
            overlaps.append(overlap(first[i], second[j]))
            gaps.append(abs(first[i].start - second[j].start))
            gaps.append(abs(first[i].end - second[j].end))
    if not overlaps:
        return SpanAgreement(f1=0 if count else None, overlap=None, boundary_error=None)
    return SpanAgreement(2 * len(overlaps) / count, fmean(overlaps), fmean(gaps))


def _distinct_values(units: Units) -> list[float]:
    return sorted(set(chain.from_iterable(units)))


def _coincidences(units: Units, values: list[float]) -> Matrix:
    """Krippendorff's matrix: how often each two values were given to the same unit."""
    index = {value: position for position, value in enumerate(values)}
    matrix = np.zeros((len(values), len(values)))
    for unit in units:
        for a, b in permutations(unit, 2):
            matrix[index[a], index[b]] += 1 / (len(unit) - 1)
    return matrix


def _alpha(coincidences: Matrix, values: list[float], level: Level) -> float | None:
    totals = coincidences.sum(axis=0)
    distances = _distances(values, totals, level)
    observed = (coincidences * distances).sum()
    expected = (np.outer(totals, totals) * distances).sum()
    if not expected:
        return None
    return float(1 - (totals.sum() - 1) * observed / expected)


def _distances(values: list[float], totals: Matrix, level: Level) -> Matrix:
    """How much it counts to confuse each two values, which were given `totals` times."""
    if level == "nominal":
        return 1 - np.identity(len(values))
    middle_ranks = totals.cumsum() - totals / 2
    places = middle_ranks if level == "ordinal" else np.array(values, float)
    distances: Matrix = np.subtract.outer(places, places) ** 2
    return distances


# The raters' labels side by side: where they agree, and what stands in the end.

MILESTONE_SLACK = 2  # steps by which raters may differ and still agree
Books = dict[str, dict[str, Label]]  # by rater, then by key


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


def span_of(label: ErrorLabel, brief: RaterBrief) -> StepSpan:
    """The steps of an error, at least one: up to its recovery, or else the trial's end."""
    end = label.recovery_step
    if end is None:
        end = brief.runs[label.run_id].steps
    return StepSpan(label.start_step, max(end, label.start_step + 1))


def gather_cases(brief: RaterBrief, books: Books, rulings: dict[str, Label]) -> list[Case]:
    """Put the labels of each thing together. Each rater must have given all that was asked."""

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
    for group in _matched_spans(brief, books):
        cases.append(case_of(list(group), added=True))
    return cases


def _added_labels(brief: RaterBrief, book: dict[str, Label]) -> dict[str, list[ErrorLabel]]:
    """The errors that one rater added, by `run_id`. Rejecting one withdraws it."""
    added = defaultdict(list)
    for key, label in book.items():
        if key in brief.windows or not isinstance(label, ErrorLabel):
            continue
        if label.verdict != "REJECTED":
            added[label.run_id].append(label)
    return added


def _matched_spans(brief: RaterBrief, books: Books) -> list[list[ErrorLabel]]:
    """The added errors in groups, each of which holds different raters' labels of one event."""
    groups_by_trial: dict[str, list[list[ErrorLabel]]] = defaultdict(list)
    for book in books.values():
        for run_id, labels in _added_labels(brief, book).items():
            groups = groups_by_trial[run_id]
            new_spans = [span_of(label, brief) for label in labels]
            known_spans = [span_of(group[0], brief) for group in groups]
            group_of = dict(match_spans(new_spans, known_spans))
            for index, label in enumerate(labels):
                if index in group_of:
                    groups[group_of[index]].append(label)
                else:
                    groups.append([label])
    return list(chain.from_iterable(groups_by_trial.values()))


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
        and overlap(span_of(a, brief), span_of(b, brief)) >= LEAST_OVERLAP
    )


def _caution(label: Label) -> float:
    """Higher for the label that claims less."""
    if isinstance(label, ErrorLabel):
        end = math.inf if label.recovery_step is None else label.recovery_step
        return label.start_step - end
    assert isinstance(label, MilestoneLabel)
    return label.reached_step or 0
