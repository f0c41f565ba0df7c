"""From a low score to its cause, in `view`."""

import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient
from support.studies import run, write_study

from parcelrun.web.viewer import viewer

SEASON = {"scenario": "season", "season": {"load": 40}}


@pytest.fixture(scope="module")
def season(tmp_path_factory):
    root = tmp_path_factory.mktemp("season")
    return run(write_study(root, memories=["window", "album"], actions=None, environment=SEASON))


def asked_in(study, name):
    """The step, choice and pick of each question, straight from the trace."""
    trial = study.trial(study.find(name))
    picks = trial.picks()
    return [
        (step, seen.choice, picks[seen.choice.secret])
        for step, seen, _ in trial.actions()
        if seen.choice
    ]


def at(page, shown):
    expect(page.locator("#stage")).to_have_attribute("data-shown", shown)


@pytest.mark.parametrize("name", ["p01-window", "p01-album"])
def test_each_question_and_the_oracle_of_its_step_are_as_the_trace_has_them(season, name):
    page = TestClient(viewer(season.root), base_url="http://127.0.0.1")
    shown = page.get(f"/api/runs/{name}/timeline").json()["questions"]
    trial = season.trial(season.find(name))
    assert shown
    for question, (step, choice, pick) in zip(shown, asked_in(season, name), strict=True):
        answer = choice.question.answer
        assert (question["step"], question["answer"], question["pick"]) == (step, answer, pick)
        assert question["right"] == (pick == answer)
        assert question["queries"] == [
            [step, x.query, len(x.found)] for x in trial.lookups_at(step)
        ]
        scene = page.get(f"/api/runs/{name}/steps/{step}").json()
        assert scene["reading"]["choice"]["question"]["answer"] == answer
        assert scene["outcome"]["picks"] == {choice.secret: pick}
        assert "choice" not in scene["outcome"]
    while (overview := page.get("/api/trials").json())["behind"]:
        pass
    (listed,) = [each for each in overview["trials"] if each["name"] == name]
    assert listed["milestones"] == sum(question["right"] for question in shown)
    assert overview["milestones"] == len(shown)


def test_a_blind_quiz_shows_no_question_and_offers_no_fork(tmp_path):
    environment = {"scenario": "season", "season": {"load": 16}}
    run(
        write_study(
            tmp_path, actions=None, environment=environment, analysis={"raters": ["a", "b"]}
        )
    )
    page = TestClient(viewer(tmp_path), base_url="http://127.0.0.1")
    assert page.get("/api/runs/p01-1/timeline").json().keys() == {"steps", "reached"}
    assert page.get("/api/runs/p01-1/steps/6").json().keys() == {"frame", "presses"}
    assert [each["milestones"] for each in page.get("/api/trials").json()["trials"]] == [None] * 2
    refusal = page.post("/api/runs/p01-1/fork", json={"step": 6, "edit": "wipe"})
    assert refusal.text.startswith("The study is blind")


@pytest.mark.slow
def test_two_clicks_lead_from_a_low_score_to_a_miss_and_a_third_to_its_page(tab, season):
    misses = [x for x in asked_in(season, "p01-window") if x[2] != x[1].question.answer]
    step, choice, pick = misses[0]
    page = tab(viewer(season.root), "#p01-album")
    at(page, "p01-album/0")
    page.focus("#trials")
    page.select_option("#trials", "p01-window")
    at(page, "p01-window/0")
    page.keyboard.press("ArrowRight")
    at(page, "p01-window/1")
    expect(page.locator("#marks .wrong")).to_have_count(len(misses))
    page.click("#next-miss")
    at(page, f"p01-window/{step}")
    answer = choice.question.answer
    expect(page.locator("#asked dd").nth(1)).to_contain_text(answer)
    expect(page.locator("#asked dd").nth(2)).to_contain_text(pick)
    expect(page.locator("#asked")).to_be_in_viewport()
    page.locator("#asked .link").nth(1).click()
    at(page, f"p01-window/{choice.question.pages[0] - 1}")
    page.locator("#asked .link").first.click()
    at(page, f"p01-window/{step}")


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1280])
def test_panels_open_in_sight_and_a_found_picture_is_enlarged(tab, season, width):
    asked = asked_in(season, "p01-album")
    step = next(step for step, choice, _ in asked if choice.question.pages)
    page = tab(viewer(season.root), f"#p01-album/{step}")
    page.set_viewport_size({"width": width, "height": 720})
    small = page.locator("#found img").first
    small.click()
    large = page.locator(".enlarged img")
    assert large.get_attribute("src") == small.get_attribute("src")
    assert large.bounding_box()["width"] > 2 * small.bounding_box()["width"]
    page.keyboard.press("Escape")
    page.keyboard.press("r")
    expect(page.locator("#replies h3").first).to_be_in_viewport(ratio=1)
    page.keyboard.press("f")
    expect(page.locator("#copy")).to_be_enabled()
    expect(page.locator("#copy")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == width
