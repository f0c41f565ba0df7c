"""How far raters agree. A figure that the labels do not define is null."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Level = Literal["nominal", "ordinal", "interval", "ratio"]
Units = Sequence[Sequence[float]]  # for each thing rated, the values that it was given
Span = tuple[int, int]  # the first step, and the one after the last
Matrix = NDArray[np.float64]
LEAST_OVERLAP = 0.5
RESAMPLES = 2000


def alpha(units: Units, level: Level = "nominal") -> float | None:
    """Krippendorff's α. Null if no unit was rated twice, or all values are one."""
    values = sorted({value for unit in units for value in unit})
    return _alpha(_coincidences(units, values), values, level)


def alpha_interval(trials: Sequence[Units]) -> tuple[float, float] | None:
    """95% for nominal α. Whole trials are resampled, since their units are not independent."""
    values = sorted({value for units in trials for unit in units for value in unit})
    parts = np.array([_coincidences(units, values) for units in trials if units])
    if len(parts) < 2:
        return None
    draws = np.random.default_rng(0).integers(len(parts), size=(RESAMPLES, len(parts)))
    alphas = (_alpha(parts[draw].sum(0), values, "nominal") for draw in draws)
    if not (defined := [value for value in alphas if value is not None]):
        return None
    low, high = np.quantile(defined, [0.025, 0.975])
    return float(low), float(high)


def kappa(pairs: Sequence[tuple[Hashable, Hashable]]) -> float | None:
    """Cohen's κ, for two raters' values on each unit."""
    first, second = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    count, chance = len(pairs), sum(first[value] * second[value] for value in first)
    agreed = sum(a == b for a, b in pairs)
    return None if chance == count**2 else (agreed * count - chance) / (count**2 - chance)


def positive_agreement(pairs: Sequence[tuple[bool, bool]]) -> float | None:
    """How often the other rater says yes, given that one does."""
    said = sum(a + b for a, b in pairs)
    return 2 * sum(a and b for a, b in pairs) / said if said else None


def overlap(a: Span, b: Span) -> float:
    """Intersection over union."""
    return max(0, min(a[1], b[1]) - max(a[0], b[0])) / (max(a[1], b[1]) - min(a[0], b[0]))


def match_spans(first: Sequence[Span], second: Sequence[Span]) -> list[tuple[int, int]]:
    """Indices, one to one, of the spans that overlap by half or more."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    if not first or not second:
        return []
    overlaps = np.array([[overlap(a, b) for b in second] for a in first])
    overlaps[overlaps < LEAST_OVERLAP] = 0
    matched = zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
    return [(int(i), int(j)) for i, j in matched if overlaps[i, j]]


@dataclass(frozen=True)
class SpanAgreement:
    f1: float | None  # the share of spans that have a match
    overlap: float | None  # mean, of the matches
    boundary_error: float | None  # mean steps between the matches' ends


def span_agreement(trials: Sequence[tuple[Sequence[Span], Sequence[Span]]]) -> SpanAgreement:
    """From two raters' spans in each trial."""
    count = sum(len(first) + len(second) for first, second in trials)
    matches = [(a[i], b[j]) for a, b in trials for i, j in match_spans(a, b)]
    if not matches:
        return SpanAgreement(0 if count else None, None, None)
    return SpanAgreement(
        2 * len(matches) / count,
        fmean(overlap(a, b) for a, b in matches),
        fmean(abs(a[end] - b[end]) for a, b in matches for end in (0, 1)),
    )


def _coincidences(units: Units, values: list[float]) -> Matrix:
    index, matrix = {value: i for i, value in enumerate(values)}, np.zeros((len(values),) * 2)
    for unit in units:
        for i, a in enumerate(unit):
            for b in (*unit[:i], *unit[i + 1 :]):
                matrix[index[a], index[b]] += 1 / (len(unit) - 1)
    return matrix


def _alpha(coincidences: Matrix, values: list[float], level: Level) -> float | None:
    totals = coincidences.sum(0)
    places = totals.cumsum() - totals / 2 if level == "ordinal" else np.array(values, float)
    gaps = np.subtract.outer(places, places)
    if level == "ratio":
        gaps /= np.where(gaps, np.add.outer(places, places), 1)
    distances = gaps != 0 if level == "nominal" else gaps**2
    if not (expected := (np.outer(totals, totals) * distances).sum()):
        return None
    return float(1 - (totals.sum() - 1) * (coincidences * distances).sum() / expected)
