import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.labelling import frozen

# Krippendorff's own example: four raters, twelve units, a dot for no rating.
RATERS = ("123321412...", "1233224125.3", ".3332342251.", "12332441251.")
UNITS = [[int(value) for value in unit if value != "."] for unit in zip(*RATERS, strict=True)]
PAIRS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=30)
SPANS = st.lists(
    st.builds(lambda at, size: range(at, at + size), st.integers(0, 30), st.integers(1, 9)),
    max_size=6,
)


@pytest.mark.parametrize(
    ("scale", "published"),
    [("nominal", 0.743421), ("ordinal", 0.815388), ("interval", 0.849107)],
)
def test_alpha_matches_krippendorffs_example(scale, published):
    assert frozen.alpha(UNITS, scale) == pytest.approx(published, abs=5e-7)


def test_kappa_matches_artstein_and_poesio():
    pairs = [(0, 0)] * 20 + [(0, 1)] * 20 + [(1, 0)] * 10 + [(1, 1)] * 50
    assert frozen.kappa(pairs) == pytest.approx(0.347826, abs=5e-7)
    assert frozen.positive_agreement(pairs) == 100 / 130


def test_what_the_labels_do_not_define_is_null():
    for units in ([], [[1], [2]], [[1, 1], [1, 1]]):
        assert frozen.alpha(units) is None
        assert frozen.alpha_interval([units, units]) is None
    assert frozen.kappa([]) is frozen.kappa([(1, 1)]) is None
    assert frozen.positive_agreement([(False, False)]) is None
    assert frozen.span_agreement([([], [])])["span_f1"] is None


@given(PAIRS)
def test_alpha_of_two_raters_is_scotts_pi_with_a_small_sample_correction(pairs):
    pooled = frozen.kappa(pairs + [(b, a) for a, b in pairs])
    expected = pooled if pooled is None else pooled + (1 - pooled) / (2 * len(pairs))
    assert frozen.alpha(pairs) == pytest.approx(expected)


def test_the_interval_resamples_trials_and_not_units():
    agreed, opposed = [[0, 0], [1, 1]] * 50, [[0, 1]] * 100
    low, high = frozen.alpha_interval([agreed, opposed])
    assert low < -0.99
    assert high == 1


def test_spans_match_one_to_one_from_half_overlap():
    first = [range(0, 10), range(0, 8), range(20, 24)]
    second = [range(0, 10), range(23, 30)]
    assert frozen.match_spans(first, second) == [(0, 0)]
    found = frozen.span_agreement([(first, second), ([range(0, 4)], [range(0, 2)])])
    assert found == {"span_f1": 4 / 7, "span_overlap": 0.75, "span_boundary_error": 0.5}


@given(SPANS, SPANS)
def test_matches_overlap_and_use_no_span_twice(first, second):
    matches = frozen.match_spans(first, second)
    assert len({i for i, _ in matches}) == len({j for _, j in matches}) == len(matches)
    assert all(frozen.overlap(first[i], second[j]) >= 0.5 for i, j in matches)
    assert len(frozen.match_spans(first, first)) == len(first)
