"""A whole study of `season`: its checks, its record and its report."""

import pytest
from support.studies import rows, run, trials, write_study

import parcelrun
from parcelrun.agent.contract import default_template
from parcelrun.analysis.tracing import asked_questions
from parcelrun.errors import CheckFailed
from parcelrun.evidence.study import Study
from parcelrun.games.courier.season import SeasonStory
from parcelrun.manifest.load import load
from parcelrun.manifest.study import Manifest
from parcelrun.study.planning import plan_for

pytestmark = pytest.mark.slow


def season_study(root, memories=("window", "facts"), **dials):
    environment = {"scenario": "season", "season": {"load": 20} | dials}
    return write_study(root, memories=memories, actions=None, environment=environment)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    root = season_study(tmp_path_factory.mktemp("season"))
    parcelrun.run_study(root)
    return root


def test_init_writes_a_study_whose_budget_follows_the_load(tmp_path):
    parcelrun.init_study(tmp_path / "new", scenario="season")
    path = tmp_path / "new/manifest.yaml"
    path.write_text(path.read_text().replace("load: 256", "load: 2048"))
    plan = plan_for(load(path, Manifest), default_template())
    assert plan.max_actions == 3 * (512 + 40) + 4 * 40


def test_the_checks_prove_the_mission_and_certify_the_bound(played):
    checks = {check.name: check for check in Study(played).plan.checks}
    assert checks["dry run"].passed
    assert checks["dry run"].detail == "all milestones are reached, the last at action 13"
    assert checks["chance bound"].passed
    assert "each of 8 choices is byte-identical for all 5" in checks["chance bound"].detail


def test_a_question_that_gave_its_answer_away_would_fail_the_check(tmp_path, monkeypatch):
    honest = SeasonStory._question

    def telling(script, number, asked):
        script.write = lambda text, screen="dialog": SeasonStory.write(
            script, text + "?" if asked.answer == 0 else text, screen
        )
        honest(script, number, asked)
        del script.write

    monkeypatch.setattr(SeasonStory, "_question", telling)
    root = season_study(tmp_path, memories=["window"], skills=["count"], questions=2)
    with pytest.raises(CheckFailed, match="chance bound: when `carrier` plays"):
        parcelrun.run_study(root, dry_run=False)


def test_the_record_tells_each_questions_story(played):
    for trial in trials(played).values():
        questions = asked_questions(trial)
        assert [asked.step for asked in questions] == list(range(5, 13))
        reached = [mark.milestone for _, _, action in trial.actions() for mark in action.reached]
        assert [asked.id for asked in questions if asked.right] == reached
        for asked in questions:
            assert [seen.steps for seen in asked.evidence.values()] == [
                [page - 1] for page in asked.question.pages
            ]
            assert asked.never_shown == (not asked.evidence)
            options = trial.decisions[asked.step - 1].actions[0].reading.choice.options
            assert asked.pick == options[trial.decisions[asked.step].reply.action]


def test_it_verifies_and_reports(played):
    parcelrun.report_study(played)
    assert parcelrun.verify_study(played).replayed
    assert "made no pick" not in (played / "report/index.html").read_text()
    assert [row["memory_errors"] for row in rows(played)] == [None, None]  # unknown, and not 0


def test_no_record_grows_with_the_load_or_the_questions(tmp_path):
    longest = []
    for things, questions in ((32, 10), (200, 70)):
        environment = {"scenario": "season", "season": {"load": things, "questions": questions}}
        blocks = {"environment": environment, "agent": {"memory_max_records": 1}}
        root = write_study(tmp_path / str(things), memories=["history"], actions=None, **blocks)
        [trace] = run(root).root.rglob("trace.jsonl")
        longest.append(max(map(len, trace.read_bytes().splitlines())))
    small, large = longest
    assert large < 1.2 * small
