"""Estimators that stay honest with few pairs. The unit is always the pair, and unknown is null.

`scipy.stats` has Wilson's interval and McNemar's test, but takes over half a second to import.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np
import scipy  # it loads `special` at its first use
from numpy.typing import NDArray

from parcelrun.manifest.study import FEWEST_PAIRS as FEWEST_PAIRS

DIGITS = 12  # rounding here keeps floating point from breaking a tie
EXACT_PAIRS = 20
SAMPLED_PATTERNS = 20_000
GUESSES = 4096  # subsets from which a rank's mean is first guessed
Floats = NDArray[np.float64]
ALPHA = 0.05
SAMPLED_WEIGHTS = 10_000
MOSTLY = 0.75  # if this share of some values are equal, their spread says too little
Key = TypeVar("Key")
Interval = tuple[float | None, float | None]  # null: unbounded


@dataclass(frozen=True)
class Paired:
    """A condition less its baseline, pair by pair. Under six pairs there is no p or interval."""

    pairs: int
    mean: float | None
    higher: int
    ties: int
    lower: int
    p: float | None = None
    interval: Interval | None = None  # inverts the test; null where it would be a single point
    bounded_interval: Interval | None = None  # the worst case; null unless the metric has a limit
    main_interval: Interval | None = None  # to report: it holds 0 unless p is under alpha
    worst_case: bool = False  # whether that one is made from `bounded_interval`
    standard_error: float | None = None


@dataclass(frozen=True)
class Estimate:
    """A mean score over worlds."""

    mean: float
    standard_error: float | None  # null with one world
    interval: Interval | None = None  # 95%; null with too few worlds
    worst_case: bool = False  # the interval is Gaffke's, since the scores mostly tie


def estimate(scores: Sequence[float]) -> Estimate:
    """The mean of scores from 0 to 1, with a t interval that is cut to that range."""
    mean = statistics.fmean(scores)
    values = np.round(scores, DIGITS)
    error = _standard_error(values)
    if error is None or len(values) < FEWEST_PAIRS:
        return Estimate(mean, error)
    if _mostly_equal(values):
        return Estimate(mean, error, bounded_mean(values, 0, 1), worst_case=True)
    half = error * float(scipy.special.stdtrit(len(values) - 1, 1 - ALPHA / 2))
    return Estimate(mean, error, (max(0.0, mean - half), min(1.0, mean + half)))


def estimate_cost(lower: Sequence[float], upper: Sequence[float]) -> Estimate:
    """The least mean of costs that lie between bounds, with a t interval that covers both."""
    mean = statistics.fmean(lower)
    errors = [_standard_error(np.array(costs)) or 0 for costs in (lower, upper)]
    if len(lower) < FEWEST_PAIRS or not any(errors):
        return Estimate(mean, None)
    below, above = np.multiply(
        errors, scipy.special.stdtrit(len(lower) - 1, 1 - ALPHA / 2)
    ).tolist()
    return Estimate(mean, errors[0], (max(0.0, mean - below), statistics.fmean(upper) + above))


def _standard_error(values: Floats) -> float | None:
    if len(values) < 2:
        return None
    return round(float(values.std(ddof=1)) / math.sqrt(len(values)), DIGITS)


def _mostly_equal(values: Floats) -> bool:
    return max(Counter(values.tolist()).values()) >= MOSTLY * len(values)


def sign_flip(
    differences: Sequence[float], limit: float | None = None, alpha: float = ALPHA
) -> Paired:
    """The exact two-sided test, with intervals at 1 − `alpha`. No difference is beyond ±`limit`."""
    values = np.round(np.array(differences, float), DIGITS)
    pairs = len(values)
    mean = ratio(float(values.sum()), pairs)
    higher = int(np.sum(values > 0))
    lower = int(np.sum(values < 0))
    ties = pairs - higher - lower
    paired = Paired(pairs, mean, higher, ties, lower, standard_error=_standard_error(values))
    if pairs < FEWEST_PAIRS:
        return paired
    ends = _unrejected_shifts(values, alpha)
    interval = _unless_a_point(*ends) if ends else (None, None)
    paired = replace(paired, p=sign_flip_p(values), interval=interval, main_interval=interval)
    if limit is None:
        return paired
    paired = replace(paired, bounded_interval=bounded_mean(values, -limit, limit, alpha))
    if interval is None or 2 * ties > pairs or _mostly_equal(values):
        return _at_worst(paired, alpha, min(map(abs, ends or [0])))
    return paired


def completion_test(differences: Sequence[int], alpha: float) -> Paired:
    """McNemar's test of differences of 1, 0 and −1. On those, the worst case inverts it."""
    paired = sign_flip(differences, 1, alpha)
    if paired.p is None:
        return paired
    return _at_worst(replace(paired, p=mcnemar(paired.lower, paired.higher), interval=None), alpha)


def _at_worst(paired: Paired, alpha: float, least_gap: float = 0) -> Paired:
    """The pairs with their worst-case interval, kept on the side of 0 that the test shows.

    There it ends at the least gap that the test allows, had all unseen pairs been ties.
    """
    assert paired.bounded_interval and paired.p is not None and paired.mean is not None
    low, high = (end or 0.0 for end in paired.bounded_interval)
    if paired.p >= alpha:
        low, high = min(low, 0.0), max(high, 0.0)
    elif low <= 0 <= high:
        near = (least_gap or abs(paired.mean) / paired.pairs) * (alpha / 2) ** (1 / paired.pairs)
        low, high = (near, high) if paired.mean > 0 else (low, -near)
    return replace(paired, main_interval=(low, high), worst_case=True)


def _unrejected_shifts(values: Floats, alpha: float) -> tuple[float, float] | None:
    """The shifts that the test keeps lie between two subsets' means. Null if it keeps them all."""
    pairs = len(values)
    if pairs <= EXACT_PAIRS:
        rank = math.ceil(alpha / 2 * 2**pairs) - 1
        if rank < 1:
            return None
        ends = [Subsets(values).ranked_mean(rank), -Subsets(-values).ranked_mean(rank)]
    else:  # the test counts a sampled subset in one tail, and the pairs outside it in the other
        sums = subset_sums(values)
        sums = np.concatenate([sums, values.sum() - sums])
        sizes = np.concatenate([_sizes(pairs), pairs - _sizes(pairs)])
        rank = math.ceil(round(alpha * SAMPLED_PATTERNS, 6)) - int(np.sum(sizes == 0))
        if rank < 1:
            return None
        ends = np.sort(sums[sizes > 0] / sizes[sizes > 0])[[rank - 1, -rank]].tolist()
    low, high = (end if round(end, DIGITS) else 0.0 for end in ends)  # noise must not leave out 0
    return low, high


def sign_flip_p(values: Floats) -> float:
    """The share of the ways to flip these differences' signs that leave as large a total."""
    subsets = Subsets(values)
    # Flipping a subset leaves the total as far from zero if its sum lies outside 0 to the total.
    total = float(values.sum())
    return subsets.count_outside(min(0, total), max(0, total)) / subsets.count


def smallest_p(pairs: int, comparisons: int) -> float:
    """The least p that so many pairs can give, after Holm's adjustment."""
    smallest = 2.0 ** (1 - pairs) if pairs <= EXACT_PAIRS else 1 / SAMPLED_PATTERNS
    return min(1.0, comparisons * smallest)


def holm(ps: dict[Key, float]) -> dict[Key, float]:
    """Each p, adjusted by Holm's method for all the others."""
    adjusted = {}
    largest = 0.0
    for rank, name in enumerate(sorted(ps, key=ps.__getitem__)):
        largest = max(largest, (len(ps) - rank) * ps[name])
        adjusted[name] = min(1.0, largest)
    return adjusted


def bounded_mean(values: Floats, least: float, most: float, alpha: float = ALPHA) -> Interval:
    """Gaffke's interval, at 1 − `alpha`, for the mean of values that lie between two limits.

    It averages the values with random weights, and gives one more weight to a limit, which stands
    for the rare outcome that no pair has shown. With values at the limits it is Clopper-Pearson.
    """
    unseen = _random_weights(0, 1)
    weights = unseen.copy()
    weighted = np.zeros(SAMPLED_WEIGHTS)
    distinct, counts = np.unique(values, return_counts=True)
    for index, value in enumerate(distinct):
        weight = _random_weights(index + 1, int(counts[index]))
        weights += weight
        weighted += weight * value
    tail = max(1, round(alpha / 2 * SAMPLED_WEIGHTS))
    low = np.partition((weighted + unseen * least) / weights, tail - 1)[tail - 1]
    high = np.partition((weighted + unseen * most) / weights, -tail)[-tail]
    return round(float(low), DIGITS), round(float(high), DIGITS)


@lru_cache(128)  # drawing them is the slow part, and comparisons share most
def _random_weights(seed: int, count: int) -> Floats:
    """Draws of the weight that so many equal values have together."""
    return np.random.default_rng(seed).standard_gamma(count, SAMPLED_WEIGHTS)


def ratio_swap_test(
    baseline: Sequence[tuple[float, float]], other: Sequence[tuple[float, float]]
) -> float | None:
    """The p for an equal Σtop / Σbottom in two conditions, by swapping them within pairs."""
    if len(baseline) < FEWEST_PAIRS:
        return None
    tops, bottoms = np.array(baseline, float).T
    other_tops, other_bottoms = np.array(other, float).T
    # Swapping all the other pairs instead only turns the gap round, so the last pair can stay.
    swapped = len(baseline) - 1 if len(baseline) <= EXACT_PAIRS else len(baseline)
    moved_top = subset_sums((other_tops - tops)[:swapped])
    moved_bottom = subset_sums((other_bottoms - bottoms)[:swapped])
    bottom = bottoms.sum() + moved_bottom
    other_bottom = other_bottoms.sum() - moved_bottom
    if min(bottom.min(), other_bottom.min()) <= 0:
        return None
    gaps = (other_tops.sum() - moved_top) / other_bottom - (tops.sum() + moved_top) / bottom
    sizes = np.abs(gaps)  # the first is the one that was observed
    return float(np.mean(sizes >= sizes[0] - 1e-12 * sizes.max()))


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share."""
    z = float(scipy.special.ndtri(1 - ALPHA / 2))
    centre = (successes + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def mcnemar(only_first: int, only_second: int) -> float:
    """McNemar's exact p, from the pairs in which only one of two conditions finished."""
    tail = scipy.special.bdtr(min(only_first, only_second), only_first + only_second, 0.5)
    return min(1.0, 2 * float(tail))


def fieller(tops: Sequence[float], bottoms: Sequence[float]) -> Interval | None:
    """Fieller's 95% interval for Σtops / Σbottoms. It takes both means to be nearly normal."""
    pairs = len(tops)
    if pairs < FEWEST_PAIRS:
        return None
    top = np.mean(tops)
    bottom = np.mean(bottoms)
    spread = np.cov(tops, bottoms) / pairs * scipy.special.stdtrit(pairs - 1, 1 - ALPHA / 2) ** 2
    # The ends are the roots of a·r² − 2b·r + c.
    a = bottom**2 - spread[1, 1]
    b = top * bottom - spread[0, 1]
    c = top**2 - spread[0, 0]
    if a <= 0:
        return None, None
    root = math.sqrt(max(0.0, b**2 - a * c))
    return _unless_a_point((b - root) / a, (b + root) / a)


def _unless_a_point(low: float, high: float) -> Interval | None:
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
        return None
    return float(low), float(high)


def restricted_mean(times: Sequence[float], cap: float) -> tuple[float, float]:
    """The mean of times cut at a cap, and its standard error: Kaplan-Meier's, with one cap."""
    cut = [min(time, cap) for time in times]
    return statistics.fmean(cut), statistics.pstdev(cut) / math.sqrt(len(cut))


def detectable_effect(pairs: int, power: float = 0.8, alpha: float = ALPHA) -> float:
    """The gap that the t-test finds, in standard deviations of the differences. Needs 3 pairs."""
    from scipy import optimize  # slow to import, and only `check` needs it

    critical = scipy.special.stdtrit(pairs - 1, 1 - alpha / 2)

    def shortfall(shift: float) -> float:
        return float(1 - scipy.special.nctdtr(pairs - 1, shift, critical) - power)

    return float(optimize.brentq(shortfall, 0, 2 * critical + 3)) / math.sqrt(pairs)


class Subsets:
    """Every subset of some values, or a seeded sample, as a left part joined to a right part.

    Twenty pairs have a million subsets. Each is a subset of the first ten joined to one of the last
    ten, so two lists of a thousand stand for them all, at a twentieth of the time to list them.
    """

    def __init__(self, values: Floats) -> None:
        split = len(values) // 2 if len(values) <= EXACT_PAIRS else 0
        self._left = subset_sums(values[:split])
        self._right = subset_sums(values[split:])
        self._left_sizes = _sizes(split)
        self._right_sizes = _sizes(len(values) - split)
        self._slack = 1e-12 * float(np.abs(values).sum())  # sums this close are equal
        self.count = len(self._left) * len(self._right)

    def count_outside(self, low: float, high: float) -> int:
        """How many subsets sum to `low` or less, or to `high` or more."""
        left = np.sort(self._left)  # the shorter of the two
        starts = np.searchsorted(left, low + self._slack - self._right, "right")
        ends = np.searchsorted(left, high - self._slack - self._right, "left")
        return self.count - int(np.maximum(ends - starts, 0).sum())

    def ranked_mean(self, rank: int) -> float:
        """The mean with this rank among the subsets that are not empty. The least has rank 1."""
        lefts, rights = _some_subsets(len(self._left), len(self._right))
        sizes = self._left_sizes[lefts] + self._right_sizes[rights]
        guesses = np.sort((self._left[lefts] + self._right[rights]) / np.maximum(sizes, 1))
        step = 1 + int(1.25 * GUESSES * rank / self.count)
        for guess in [*guesses[step::step], np.abs(self._left).max() + np.abs(self._right).max()]:
            # Only the means under a guess are listed. Those that tie with it are only counted.
            left = self._left - guess * self._left_sizes
            right = self._right - guess * self._right_sizes
            order = np.argsort(right)
            up_to = np.searchsorted(right[order], self._slack - left, "right")
            if up_to.sum() > rank:  # the empty subset is among them
                break
        under = np.searchsorted(right[order], -self._slack - left, "left")
        if under.sum() < rank:
            return float(guess)
        partners = order[np.arange(under.sum()) - np.repeat(under.cumsum() - under, under)]
        sums = np.repeat(self._left, under) + self._right[partners]
        sizes = np.repeat(self._left_sizes, under) + self._right_sizes[partners]
        return float(np.partition(sums / sizes, rank - 1)[rank - 1])


def subset_sums(values: Floats) -> Floats:
    """The sum over every subset of the pairs, or over a seeded sample. The empty one is first."""
    if len(values) > EXACT_PAIRS:
        sums = np.zeros(SAMPLED_PATTERNS)
        for value, chosen in zip(values, _sampled_subsets(len(values)), strict=True):
            sums[1:] += value * chosen
        return sums
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums


@lru_cache(2)  # every comparison of a study has the same number of pairs
def _sizes(pairs: int) -> Floats:
    return subset_sums(np.ones(pairs))


@lru_cache(1)
def _some_subsets(lefts: int, rights: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    random = np.random.default_rng(0)
    return random.integers(lefts, size=GUESSES), random.integers(rights, size=GUESSES)


@lru_cache(1)
def _sampled_subsets(pairs: int) -> list[NDArray[np.bool_]]:
    """For each pair, which of the sampled subsets hold it."""
    random = np.random.default_rng(0)
    return [random.integers(0, 2, SAMPLED_PATTERNS - 1).astype(bool) for _ in range(pairs)]


def ratio(top: float | None, bottom: float | None) -> float | None:
    """The quotient. Null if either is unknown, or the bottom is zero."""
    if top is None or not bottom:
        return None
    return top / bottom


def difference(value: float | None, baseline: float | None) -> float | None:
    """How far a value is above a baseline. Null if either is unknown."""
    if value is None or baseline is None:
        return None
    return round(value - baseline, DIGITS)


def all_known(values: Iterable[float | None]) -> list[float]:
    """The values, or none of them if any is unknown."""
    known = []
    for value in values:
        if value is None:
            return []
        known.append(value)
    return known


def sum_of_known(values: Iterable[float | None]) -> float | None:
    """The sum of those values that are known. Null if none is."""
    known = [value for value in values if value is not None]
    return round(sum(known), DIGITS) if known else None
