"""What the report says of traced secrets: scores, leaks and choices with no pick."""

import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from support.studies import results

from parcelrun.analysis.summary import ChanceBound, summarise_tracing
from parcelrun.analysis.tracing import Traced
from parcelrun.report import questions as page
from parcelrun.report.tables import Table

PLAYED = Path(__file__).parents[3] / "shared/cases/played.tar.xz"
RIGHT = Traced("errand_1", step=1, delay=0, right=True, broken="kept")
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


def said(section):
    return str([block for block in section.blocks if isinstance(block, str | list)])


@given(st.integers(1, 300), st.integers(2, 4))
def test_guessing_passes_the_ceiling_in_at_most_one_study_in_twenty(secrets, options):
    ceiling = ChanceBound(secrets, 1 / options).ceiling
    assert binom.sf(ceiling, secrets, 1 / options) <= 0.05
    assert binom.sf(ceiling - 1, secrets, 1 / options) > 0.05


@pytest.mark.parametrize(("right", "odds"), [(6, None), (7, "0.0143"), (12, "5.96e-08")])
def test_a_score_beyond_the_bound_with_no_store_is_a_possible_leak(measured, right, odds):
    scoring = with_window_scoring(measured, [RIGHT] * right + [WRONG] * (12 - right))
    section = page.tracing(scoring, None)
    assert section.data["tracing"]["possible_leaks"] == (["window"] if odds else [])
    assert ("Possible leak: window has no store" in said(section)) == bool(odds)
    assert not odds or f"with probability {odds}" in said(section)


def test_a_leak_is_flagged_without_a_certificate_too(measured):
    scoring = with_window_scoring(measured, [RIGHT] * 12)
    uncertified = replace(scoring, plan=scoring.plan.model_copy(update={"checks": []}))
    text = said(page.tracing(uncertified, None))
    assert "No chance bound is claimed" in text
    assert "Possible leak: window" in text


def test_choices_with_no_pick_are_not_told_as_wrong_picks(measured):
    few = said(page.tracing(with_window_scoring(measured, [RIGHT] + [NO_PICK] * 11), None))
    assert "window made a pick for only 1 of 12 secrets, and got 1 right" in few
    none = said(page.tracing(with_window_scoring(measured, [NO_PICK] * 12), None))
    assert "window made no pick" in none
    assert "0 of 12" not in none


@pytest.mark.parametrize("count", [1, 5, 64])
def test_any_number_of_conditions_is_rendered(measured, monkeypatch, count):
    found = summarise_tracing(measured)
    conditions = [replace(found.conditions[n % 2], name=f"c{n}") for n in range(count)]
    monkeypatch.setattr(page, "summarise_tracing", lambda _: replace(found, conditions=conditions))
    *_, plot, table = page.tracing(measured, None).blocks
    names = [condition.name for condition in conditions]
    assert names in (table.columns[1:], [row[0] for row in table.rows])
    legends = [text for legend in plot.figure.legends for text in legend.get_texts()]
    labels = [*legends, *plot.figure.axes[0].get_yticklabels()]
    assert set(names) <= {label.get_text() for label in labels}


@pytest.mark.skipif(not PLAYED.exists(), reason="the played studies are not at hand")
def test_a_small_model_that_wrote_nothing_and_never_picked(tmp_path):
    with tarfile.open(PLAYED) as archive:
        members = [member for member in archive if "small-model" in member.name]
        archive.extractall(tmp_path, members, filter="data")
    section = page.tracing(results(tmp_path / "small-model"), None)
    [table] = [block for block in section.blocks if isinstance(block, Table)]
    rows = {label: counts for label, *counts in table.rows}
    assert rows[page.BREAKS["written"]] == [4, 4]
    assert rows["Choice never reached"] == [12, 12]
    assert "facts made no pick" in said(section)
    assert "0 of 16" not in said(section)
