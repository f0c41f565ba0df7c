"""choices.csv, and the report's accuracy by skill, by delay and on what was never shown."""

from dataclasses import replace

import pytest
from courier.season_studies import season_study
from hypothesis import given
from hypothesis import strategies as st
from probes.stages import errands_study
from support.studies import csv_rows, results, run, write_study

import parcelrun
from parcelrun.analysis.summary import MOST_SPANS, share, spans_of, summarise_accuracy
from parcelrun.analysis.tracing import Traced
from parcelrun.report import questions as page
from parcelrun.report.tables import Plot

COLUMNS = ["trial", "condition", "pair", "step", "skill", "delay", "right", "broken_link"]
RIGHT = Traced("question_1", step=1, delay=0, right=True, broken=None)
WRONG = replace(RIGHT, right=False)


@pytest.fixture(scope="module")
def season(tmp_path_factory):
    root = tmp_path_factory.mktemp("season")
    run(season_study(root, ["window", "album"], {"load": 36, "questions": 14}, pairs=2))
    parcelrun.report_study(root)
    return root


def accuracy(worlds):
    return share(worlds, lambda choice: True, lambda choice: choice.right)


def test_the_rows_add_up_to_each_trials_score(season):
    rows = csv_rows(season / "report/choices.csv")
    assert list(rows[0]) == COLUMNS
    for trial in csv_rows(season / "report/trials.csv"):
        own = [row for row in rows if row["trial"] == trial["trial"]]
        assert [int(row["step"]) for row in own] == list(range(9, 23))
        assert sum(int(row["right"]) for row in own) == int(trial["milestones"])


def test_a_player_that_always_denies_gives_no_false_answer_and_recalls_nothing(season):
    window, album = summarise_accuracy(results(season)).conditions.values()
    assert (window.false_answers.mean, window.denials.mean) == (0, 1)
    assert (album.false_answers.mean, album.denials.mean) == (0, 0)
    assert {each.mean for each in window.by_delay} == {0}
    assert {each.mean for each in [*album.by_delay, *album.by_skill]} == {1}


def test_the_mix_of_skills_does_not_look_like_forgetting(season):
    near = [RIGHT, replace(WRONG, skill="look"), *[replace(RIGHT, skill="order")] * 4]
    far = [replace(choice, delay=9) for choice in near[:2]]
    measured = results(season)
    trials = [replace(trial, traced=near + far) for trial in measured.trials]
    found = summarise_accuracy(replace(measured, trials=trials))
    assert [each.mean for each in found.conditions["album"].by_delay] == [0.5, 0.5]


def test_the_ranking_puts_the_best_first(season):
    album, window = page.ranking(results(season)).rows
    assert album == ["album", *["100%"] * 8]
    assert window[0] == "window"


def test_the_page_lists_no_question_by_its_number(season):
    for name in ("index.html", "comparisons.csv"):
        text = (season / "report" / name).read_text()
        assert "question_1" not in text
        assert "question 1" not in text.lower()


def test_many_choices_in_one_world_do_not_narrow_the_interval():
    worlds = [[RIGHT, WRONG]] * 3 + [[RIGHT]] * 3
    assert accuracy(worlds).mean == 0.75
    assert accuracy([world * 50 for world in worlds]).interval == accuracy(worlds).interval
    assert accuracy([world * 50 for world in worlds[1:]]).interval is None
    assert accuracy([[], []]) is None


@given(st.sets(st.integers(0, 600)))
def test_each_delay_falls_in_one_span(delays):
    spans = spans_of(delays)
    assert len(spans) == min(MOST_SPANS, len(delays))
    for delay in delays:
        assert sum(span.holds(replace(RIGHT, delay=delay)) for span in spans) == 1


def test_no_pick_is_no_false_answer_and_unreached_choices_are_told(season):
    silent = replace(WRONG, delay=None, picked=False, never_shown=True)
    measured = results(season)
    trials = [
        replace(t, traced=[RIGHT, silent, replace(silent, picked=True)]) for t in measured.trials
    ]
    cut = replace(measured, trials=trials)
    assert summarise_accuracy(cut).conditions["album"].false_answers.mean == 0.5
    assert "22 choices of window, 22 choices of album" in page.remembered(cut, None).blocks[0]


@pytest.mark.parametrize("count", [1, 9, 21])
def test_every_figure_names_every_condition(season, monkeypatch, count):
    measured = results(season)
    found = summarise_accuracy(measured)
    conditions = {f"c{number}": found.conditions["album"] for number in range(count)}
    monkeypatch.setattr(page, "summarise_accuracy", lambda _: replace(found, conditions=conditions))
    plots = [block for block in page.remembered(measured, None).blocks if isinstance(block, Plot)]
    assert [plot.name for plot in plots] == ["skills", "forgetting", "false-answers"]
    for plot in plots:
        texts = plot.figure.findobj(lambda part: hasattr(part, "get_text"))
        assert set(conditions) <= {text.get_text() for text in texts}


def test_errands_has_rows_and_a_correction_is_an_update(tmp_path):
    errands = {"count": 2, "held": 2, "corrections": 1, "delays": [0]}
    run(errands_study(tmp_path, errands, memories=["facts"]))
    rows = page.choices_table(results(tmp_path)).rows
    told = sorted((skill, right, broken) for *_, skill, _, right, broken in rows)
    assert told == [("recall", 1, None), ("update", 1, None)]


def test_parcel_has_one_row(tmp_path):
    run(write_study(tmp_path, memories=["facts"], actions=None))
    [[*_, skill, delay, right, broken]] = page.choices_table(results(tmp_path)).rows
    assert (skill, right, broken) == ("recall", 1, None)
    assert delay > 0
