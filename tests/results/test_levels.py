"""The alphas of interim analyses, and the false positives that they allow."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from parcelrun.analysis.stats import sign_flip
from parcelrun.early_stopping import alpha_spending
from parcelrun.report.tables import confidence

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/looks.py"))
simulate = BENCHMARK["simulate"]


def test_known_levels():
    assert alpha_spending([24], 1) == alpha_spending([24], 22) == [0.05]
    assert alpha_spending([8, 16, 24], 1) == [0.01667, 0.0218, 0.02781]
    # SciPy's own integral says that the three together spend 0.05.
    bounds = -special.ndtri(np.array([0.01667, 0.0218, 0.02781]) / 2) * np.sqrt([8, 16, 24])
    sums = stats.multivariate_normal(cov=np.minimum.outer([8, 16, 24], [8, 16, 24]), seed=0)
    assert 1 - sums.cdf(bounds, lower_limit=-bounds) == pytest.approx(0.05, abs=1e-4)


@settings(max_examples=12)
@given(st.sets(st.integers(6, 400), min_size=2, max_size=6).map(sorted), st.integers(1, 4))
def test_any_looks_spend_alpha_in_proportion_to_their_pairs(looks, comparisons):
    studies = 200_000
    steps = np.random.default_rng(0).normal(0, np.sqrt(np.diff([0, *looks])), (studies, len(looks)))
    ps = 2 * special.ndtr(-np.abs(steps.cumsum(1)) / np.sqrt(looks))
    crossed = np.logical_or.accumulate(comparisons * ps < alpha_spending(looks, comparisons), 1)
    expected = 0.05 / comparisons * np.array(looks) / looks[-1]
    assert np.all(np.abs(crossed.mean(0) - expected) < 4 * np.sqrt(expected / studies))


@pytest.mark.parametrize("conditions", [2, 5])
def test_equal_conditions_seldom_differ(conditions):
    assert (
        0.01 < simulate(conditions, 0, studies=400).claims <= BENCHMARK["most_false_positives"](400)
    )


def test_a_large_effect_stops_early():
    assert 11 < simulate(2, 1, studies=400).mean_pairs <= 14


@given(st.lists(st.integers(-50, 99), min_size=6, max_size=12), st.floats(0.005, 0.049))
def test_a_stricter_level_never_narrows_an_interval(gaps, level):
    usual = sign_flip(gaps, limit=99)
    strict = sign_flip(gaps, limit=99, alpha=level)
    assert strict.p == usual.p
    assert strict.bounded_interval[0] <= usual.bounded_interval[0]
    assert strict.bounded_interval[1] >= usual.bounded_interval[1]
    if level < 2 ** (1 - len(gaps)):
        assert strict.interval == (None, None)
    elif strict.interval and strict.p < level:
        assert strict.interval[0] * strict.interval[1] >= -1e-9


def test_confidence_is_never_rounded_up():
    assert [confidence(level) for level in (0.05, 0.01667, 1e-5)] == ["95%", "98.3%", "99.9%"]
