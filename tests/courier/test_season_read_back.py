"""What the reader, the report and the viewer make of `season`."""

from dataclasses import replace
from itertools import combinations

import pytest
from courier.season_studies import season_study
from support import reports
from support.studies import results, run

import parcelrun
from parcelrun.analysis.tracing import asked_questions
from parcelrun.evidence.study import Study
from parcelrun.games.courier import phrases
from parcelrun.labelling.packet import ShownTrial
from parcelrun.players.season import ReadQuestion, gather, solve
from parcelrun.web.steps import timeline_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def quiz(tmp_path_factory):
    root = tmp_path_factory.mktemp("quiz")
    run(season_study(root, ["window", "history"], {"load": 16, "skills": ["count"]}, pairs=7))
    return root


def test_the_first_caller_is_named_only_if_all_four_are_remembered():
    buttons = {"Ana": "UP", "Bo": "RIGHT", "Cy": "DOWN", "Di": "LEFT"}
    question = ReadQuestion(phrases.WHO_FIRST, {}, buttons)
    calls = [f"Day {day}: {name} calls on you." for day, name in enumerate(buttons, 1)]
    for count in range(5):
        for kept in combinations(calls, count):
            solution = solve(question, gather(" ".join(kept), []))
            assert len(solution.used) == count
            assert solution.answer == ("Ana" if count == 4 else None)


def test_a_quiz_is_not_reported_as_a_journey(quiz):
    report = parcelrun.report_study(quiz)
    assert report.result.startswith(
        "“history” gave more right answers than “window”; "
        "“history” answered every question rightly (a ceiling). "
        "The primary metric, share of questions answered rightly, is"
    )
    page = report.page.read_text()
    assert ">Accuracy<" in page
    for word in ("got further", "How far", "Finished", "7 finished"):
        assert word not in page


def test_milestones_of_the_users_own_are_not_called_answers(quiz):
    measured = results(quiz)
    plan = measured.plan
    environment = plan.environment.model_copy(update={"milestones": plan.scenario.milestones})
    own = replace(measured, plan=plan.model_copy(update={"environment": environment}))
    assert "Finished" in reports.shown(own).tables["overview"].columns


def test_the_timeline_marks_each_call_even_on_pages_that_follow_each_other(quiz):
    study = Study(quiz)
    neighbours = 0
    for slot in study.counted_slots():
        shown = ShownTrial(study, slot, blind=False)
        shown.trial.read_until(100)
        told = timeline_of(shown, blind=False).told
        for asked in asked_questions(shown.trial):
            steps = [each.step for each in told if each.secret == asked.id]
            assert steps == [page - 1 for page in asked.question.pages]
            neighbours += any(step + 1 in steps for step in steps)
    assert neighbours
