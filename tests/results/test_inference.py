import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from parcelrun.analysis import stats
from parcelrun.analysis.costs import Spending, explain_gap

# Darwin's maize: the height of each cross-fertilised plant less that of its partner.
MAIZE = [6, 8, 14, 16, 23, 24, 28, 29, 41, -48, 49, 56, 60, -67, 75]


def test_darwins_maize():
    result = stats.sign_flip(MAIZE)
    assert result.p == 1726 / 32768
    assert result.mean == pytest.approx(20.9333, abs=1e-4)
    assert result.interval == pytest.approx((-1 / 6, 41))
    assert (result.higher, result.ties, result.lower) == (13, 0, 2)


def test_the_restricted_mean_of_waltons_flies():
    flies = stats.restricted_mean([6, 9, 9, 9] + [11] * 30, 10)
    assert flies == pytest.approx((9.794118, 0.123245), abs=1e-6)


@pytest.mark.parametrize("value", [0, 0.25])
def test_six_equal_differences_do_not_show_that_all_are_equal(value):
    paired = stats.sign_flip([value] * 6, limit=1)
    unseen = 1 - 0.025 ** (1 / 6)  # the share of pairs that six could all have missed
    expected = (value - unseen * (1 + value), value + unseen * (1 - value))
    assert paired.interval is None
    assert paired.bounded_interval == pytest.approx(expected, abs=0.02)
    assert stats.fieller([3] * 6, [2] * 6) is None


@given(st.integers(0, 15), st.integers(1, 15))
def test_on_two_values_the_bounded_interval_is_clopper_pearsons(yes, no):
    ours = stats.bounded_mean(np.array([1.0] * yes + [0.0] * no), 0, 1)
    assert ours == pytest.approx(scipy.stats.binomtest(yes, yes + no).proportion_ci(), abs=0.02)


def test_the_bounded_interval_covers_a_skewed_mean_that_the_symmetric_one_misses():
    random = np.random.default_rng(0)
    shape = (400, 12)
    ends_early = random.random(shape) < 0.15
    studies = random.uniform(0.05, 0.15, shape) - 0.8 * ends_early
    truth = 0.1 - 0.8 * 0.15
    tests = [stats.sign_flip(gaps, limit=1) for gaps in studies]
    assert np.mean([t.bounded_interval[0] <= truth <= t.bounded_interval[1] for t in tests]) >= 0.95
    assert np.mean([t.interval[0] <= truth <= t.interval[1] for t in tests]) < 0.9


@pytest.mark.parametrize("pairs", [6, 13, 21])
def test_the_smallest_p_is_that_of_a_clean_sweep(pairs):
    assert stats.smallest_p(pairs, 1) == stats.sign_flip([1] * pairs).p
    assert stats.smallest_p(pairs, 4) == 4 * stats.smallest_p(pairs, 1)


def test_five_pairs_are_only_described_and_six_can_just_reach_significance():
    assert stats.sign_flip([1.0] * 5) == stats.Paired(5, 1, 5, 0, 0, standard_error=0)
    assert stats.sign_flip([1, 2, 3, 4, 5, 6]).p == 1 / 32
    assert stats.sign_flip([0.1 + 0.2 - 0.3] * 9).p == 1


@pytest.mark.slow
@pytest.mark.parametrize("pairs", [6, 12])
@pytest.mark.parametrize("draw", ["normal", "skewed", "tied"])
def test_false_positives_stay_at_five_percent(pairs, draw):
    random, shape = np.random.default_rng(pairs), (2000, 2, pairs)
    played = {
        "normal": random.normal(size=shape),
        "skewed": random.lognormal(size=shape) * random.lognormal(size=(2000, 1, pairs)),
        "tied": random.binomial(8, 0.8, shape) / 8,
    }[draw]
    alplayed = np.mean([stats.sign_flip(b - a).p < 0.05 for a, b in played])
    assert alplayed <= 0.05 + 2 * (0.05 * 0.95 / 2000) ** 0.5


@given(st.lists(st.integers(-50, 50), min_size=6, max_size=10))
def test_sign_flip_agrees_with_scipy_and_with_its_own_interval(values):
    ours = stats.sign_flip(values)
    theirs = scipy.stats.permutation_test((np.array(values),), np.sum, permutation_type="samples")
    assert ours.p == pytest.approx(theirs.pvalue)
    if ours.interval:
        assert (ours.p <= 0.05) == (not ours.interval[0] <= 0 <= ours.interval[1])


TENTHS = st.integers(-10, 10) | st.sampled_from([0, 0, 1])
GAPS = st.lists(TENTHS, min_size=6, max_size=26) | st.builds(
    lambda value, count, rest: [value] * count + rest,
    TENTHS,
    st.integers(6, 24),
    st.lists(TENTHS, max_size=7),
)


def require_agreement(paired, alpha):
    low, high = paired.main_interval
    if low is None:
        assert paired.p >= alpha
    else:
        assert low < high
        assert (paired.p < alpha) == (not low <= 0 <= high)
        assert low <= round(paired.mean, 12) <= high


@settings(max_examples=300)
@given(GAPS, st.sampled_from([0.05, 0.01667, 0.04]))
def test_no_interval_contradicts_its_p_or_is_a_point(tenths, alpha):
    require_agreement(stats.sign_flip(np.divide(tenths, 10), 1, alpha), alpha)
    require_agreement(stats.completion_test(np.sign(tenths), alpha), alpha)


@pytest.mark.parametrize("seed", range(3))
def test_a_sampled_test_changes_its_mind_at_the_ends_of_its_interval(seed):
    values = np.random.default_rng(seed).normal(0.3, 1, 30)
    low, high = stats.sign_flip(values).interval
    shifts = [low - 1e-7, low + 1e-7, high - 1e-7, high + 1e-7]
    assert [stats.sign_flip_p(values - each) < 0.05 for each in shifts] == [1, 0, 0, 1]


def test_a_mean_gets_a_t_interval_cut_to_its_range_unless_its_scores_mostly_tie():
    scores = [0.875, 0.9, 0.95, 0.975, *[0.925] * 8]
    found = stats.estimate(scores)
    assert found.interval == pytest.approx(scipy.stats.ttest_1samp(scores, 0).confidence_interval())
    assert found.standard_error == pytest.approx(scipy.stats.sem(scores))
    assert stats.estimate([1, 1, 1, 1, 0.9, 0.2]).interval[1] == 1
    perfect = stats.estimate([1] * 12)
    assert perfect.worst_case and not found.worst_case
    assert perfect.interval == pytest.approx((0.025 ** (1 / 12), 1), abs=0.01)


def test_many_pairs_are_sampled_repeatably():
    values = np.random.default_rng(0).normal(0.3, 1, 60)
    assert stats.sign_flip(values) == stats.sign_flip(values)
    assert stats.sign_flip(values).p == pytest.approx(
        scipy.stats.ttest_1samp(values, 0).pvalue, abs=0.005
    )


@given(st.integers(0, 30), st.integers(1, 30))
def test_wilson_and_mcnemar_agree_with_scipy(yes, no):
    test = scipy.stats.binomtest(yes, yes + no)
    assert stats.wilson(yes, yes + no) == pytest.approx(
        test.proportion_ci(method="wilson"), abs=1e-12
    )
    assert stats.mcnemar(yes, no) == pytest.approx(test.pvalue)
    assert stats.mcnemar(0, 0) == 1


def test_holm():
    assert stats.holm({"a": 0.01, "b": 0.04, "c": 0.03}) == pytest.approx(
        {"a": 0.03, "c": 0.06, "b": 0.06}
    )


def test_detectable_effects():
    effects = [stats.detectable_effect(pairs) for pairs in (3, 5, 10, 20)]
    assert effects == pytest.approx([3.3, 1.7, 1.0, 0.66], abs=0.04)


def test_ratios():
    costs = [1, 2, 3, 4, 5, 9]
    assert stats.fieller(costs, [2] * 6) == pytest.approx(
        np.divide(scipy.stats.ttest_1samp(costs, 0).confidence_interval(), 2)
    )
    assert stats.fieller(costs, [0, 0, 0, 0, 0, 20]) == (None, None)
    a, b = [(0, 1)] * 15, [(points, 1) for points in MAIZE]
    assert stats.ratio_swap_test(a, b) == 1726 / 32768


def spending(decisions=10, text=100, reply=10, price=1e-6, retries=0.0):
    read, written = decisions * text, decisions * reply
    return Spending(decisions, read, 0, written, read * price, written * 4 * price, retries, 0, 0)


@pytest.mark.parametrize(
    ("change", "part", "gap"),
    [
        ({"decisions": 20}, "decisions, outside recovery", 0.0014),
        ({"text": 200}, "prompt length", 0.001),
        ({"reply": 20}, "reply length", 0.0004),
        ({"price": 2e-6}, "token price", 0.0014),
        ({"retries": 0.5}, "retries and repairs", 0.5),
    ],
)
def test_a_cost_gap_with_one_cause_is_put_down_to_it(change, part, gap):
    parts = explain_gap([spending()], [spending(**change)])
    assert parts == pytest.approx(dict.fromkeys(parts, 0) | {part: gap})


TRIALS = st.lists(
    st.builds(spending, *[st.integers(0, 999)] * 3, st.floats(0, 1e-4), st.floats(0, 1)), min_size=1
)


@given(TRIALS, TRIALS)
def test_the_parts_add_up_to_the_gap(a, b):
    means = [np.mean([t.input_cost + t.output_cost + t.retries for t in own]) for own in (a, b)]
    assert sum(explain_gap(a, b).values()) == pytest.approx(means[1] - means[0], abs=1e-8)
