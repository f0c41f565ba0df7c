"""What the report says of traced secrets: scores, leaks and choices with no pick."""

import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from support.reports import shown
from support.studies import results

from parcelrun.analysis.summary import ChanceBound, summarise_tracing
from parcelrun.analysis.tracing import Story, Traced
from parcelrun.report.questions import tracing_data

PLAYED = Path(__file__).parents[3] / "shared/cases/played.tar.xz"
RIGHT = Traced(
    "errand_1", step=1, delay=0, right=True, broken="kept", story=Story("Who?", "Ana", "Bo", {}, [])
)
WRONG = replace(RIGHT, right=False)
NO_PICK = replace(WRONG, picked=False)


@pytest.fixture(scope="module")
def measured(six_worlds):
    return results(six_worlds)


def with_window_scoring(measured, secrets):
    """The same study, with these twelve secrets in the condition that has no store."""
    left = iter(secrets)
    trials = [
        t if t.slot.condition.has_store else replace(t, traced=[next(left), next(left)])
        for t in measured.trials
    ]
    return replace(measured, trials=trials)


@given(st.integers(1, 300), st.integers(2, 4))
def test_guessing_passes_the_ceiling_in_at_most_one_study_in_twenty(secrets, options):
    ceiling = ChanceBound(secrets, 1 / options).ceiling
    assert binom.sf(ceiling, secrets, 1 / options) <= 0.05
    assert binom.sf(ceiling - 1, secrets, 1 / options) > 0.05


@pytest.mark.parametrize(("right", "odds"), [(6, None), (7, "0.0143"), (12, "5.96e-08")])
def test_a_score_beyond_the_bound_with_no_store_is_a_possible_leak(measured, right, odds):
    scoring = with_window_scoring(measured, [RIGHT] * right + [WRONG] * (12 - right))
    text = shown(scoring).text
    assert tracing_data(scoring, summarise_tracing(scoring))["possible_leaks"] == (
        ["window"] if odds else []
    )
    assert ("Possible leak: window has no store" in text) == bool(odds)
    assert not odds or f"with probability {odds}" in text


def test_a_leak_is_flagged_without_a_certificate_too(measured):
    scoring = with_window_scoring(measured, [RIGHT] * 12)
    uncertified = replace(scoring, plan=scoring.plan.model_copy(update={"checks": []}))
    text = shown(uncertified).text
    assert "No chance bound is claimed" in text
    assert "Possible leak: window" in text


def test_choices_with_no_pick_are_not_told_as_wrong_picks(measured):
    few = shown(with_window_scoring(measured, [RIGHT] + [NO_PICK] * 11)).text
    assert "window made a pick for only 1 of 12 target facts, and got 1 right" in few
    none = shown(with_window_scoring(measured, [NO_PICK] * 12)).text
    assert "window made no pick" in none
    assert "got 0 of 12" not in none


@pytest.mark.skipif(not PLAYED.exists(), reason="the played studies are not at hand")
def test_a_small_model_that_wrote_nothing_and_never_picked(tmp_path):
    with tarfile.open(PLAYED) as archive:
        members = [member for member in archive if "small-model" in member.name]
        archive.extractall(tmp_path, members, filter="data")
    report = shown(results(tmp_path / "small-model"))
    text = report.text
    rows = {label: counts for label, *counts in report.tables["tracing"].rows}
    assert rows["Not written"] == [4, 4]
    assert rows["Choice never reached"] == [12, 12]
    assert "facts made no pick" in text
    assert "got 0 of 16" not in text
