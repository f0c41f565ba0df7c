"""choices.csv, and the report's accuracy by skill, by delay and on what was never shown."""

import json
from dataclasses import replace

import pytest
from courier.season_studies import season_study
from hypothesis import given
from hypothesis import strategies as st
from probes.stages import errands_study
from support.reports import shown
from support.studies import csv_rows, results, run, trials, write_study

import parcelrun
from parcelrun.analysis.summary import (
    GROUPED_SPANS,
    MOST_SPANS,
    share,
    spans_of,
    summarise_accuracy,
)
from parcelrun.analysis.tracing import Story, Traced

COLUMNS = ["trial", "condition", "pair", "step", "skill", "delay", "right", "broken_link"]
COLUMNS += ["question", "answer", "pick", "cue_steps", "cues", "queries", "found"]
STORY = Story("Who?", "Ana", "Bo", {}, [])
RIGHT = Traced("question_1", step=1, delay=0, right=True, broken=None, story=STORY)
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
    near = [RIGHT, *[replace(RIGHT, skill="order")] * 4]
    far = [replace(RIGHT, delay=9), replace(WRONG, skill="look", delay=9)]
    measured = results(season)
    trials = [replace(trial, traced=near + far) for trial in measured.trials]
    found = summarise_accuracy(replace(measured, trials=trials))
    assert [each.mean for each in found.conditions["album"].by_delay] == [1, 1]


def test_the_ranking_puts_the_best_first(season):
    album, window = shown(results(season)).tables["ranking"].shown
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
    assert len(spans) == (GROUPED_SPANS if len(delays) > MOST_SPANS else len(delays))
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
    assert "22 choices of window, 22 choices of album" in shown(cut).text


def test_a_trial_that_was_cut_short_is_not_called_faultless(season):
    measured = results(season)
    right = [replace(RIGHT, skill="recall"), replace(RIGHT, skill="look")]
    cut = replace(measured, trials=[replace(trial, traced=right) for trial in measured.trials])
    assert shown(cut).column("overview", "Weakest skills") == ["24 questions never reached"] * 2


def test_a_quiz_has_accuracy_and_nothing_of_a_journey(season):
    report = shown(results(season))
    assert {"skills", "forgetting", "false-answers"} < set(report.figures)
    assert report.column("overview", "Accuracy")[0] == "1.000"
    for word in ("Progress", "Actions", "route", "Oracle-proven", "milestone"):
        assert word not in report.text


def test_a_score_links_to_its_misses_and_each_names_its_trial_and_steps(season):
    report = shown(results(season))
    assert 'href="#misses-0"' in report.html and 'id="misses-0"' in report.html
    missed = [row for row in csv_rows(season / "report/choices.csv") if row["right"] == "0"]
    assert len(missed) == report.text.count("Picked: ") > 0
    for row in missed:
        step, cue = json.loads(row["cue_steps"])[0], json.loads(row["cues"])[0]
        assert f"{row['question']} Right: {row['answer']}. Picked: {row['pick']}." in report.text
        assert f"{row['trial']}, step {row['step']};" in report.text
        assert f"Step {step} showed: {cue}" in report.text


def test_a_row_has_the_pages_and_lookups_of_its_question(season):
    trial = trials(season)["p01-album"]
    seen = {step: before for step, before, _ in trial.actions()}
    rows = [row for row in csv_rows(season / "report/choices.csv") if row["trial"] == "p01-album"]
    for row in rows:
        choice = seen[int(row["step"])].choice
        lookups = trial.lookups_at(int(row["step"]))
        assert (row["answer"], row["pick"]) == (choice.question.answer,) * 2
        assert json.loads(row["cue_steps"]) == [page - 1 for page in choice.question.pages]
        assert json.loads(row["queries"]) == [lookup.query for lookup in lookups]
        assert list(map(len, json.loads(row["found"]))) == [len(each.found) for each in lookups]
        assert row["skill"] == "order" or choice.question.subjects[0] in row["question"]
    assert any(row["queries"] != "[]" for row in rows)


def choices_of(root):
    return csv_rows(parcelrun.report_study(root).page.with_name("choices.csv"))


def test_errands_has_rows_and_a_correction_is_an_update(tmp_path):
    errands = {"count": 2, "held": 2, "corrections": 1, "delays": [0]}
    run(errands_study(tmp_path, errands, memories=["facts"]))
    told = sorted((row["skill"], row["right"], row["broken_link"]) for row in choices_of(tmp_path))
    assert told == [("recall", "1", ""), ("update", "1", "")]


def test_parcel_has_one_row(tmp_path):
    run(write_study(tmp_path, memories=["facts"], actions=None))
    [row] = choices_of(tmp_path)
    assert (row["question"], row["right"], row["broken_link"]) == ("Who gets the parcel?", "1", "")
    assert int(row["delay"]) > 0
