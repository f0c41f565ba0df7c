"""Mistakes and lost requests on the labelling and play pages. One browser and server."""

import pytest
from playwright.sync_api import expect
from support.labelling import STEPS, answer, error, reject_all
from support.serving import served
from support.studies import write_study

from parcelrun.games.courier.game import Courier
from parcelrun.labelling.collect import adjudicator_session, labelling, rater_session
from parcelrun.manifest.study import Environment
from parcelrun.web.play import PlaySession, player

pytestmark = pytest.mark.slow


@pytest.fixture
def page(tab, blind):
    return rating(tab, blind)


def rating(tab, root):
    page = tab(labelling(rater_session(root, "ann")))
    expect(page.locator("#place")).to_contain_text("Task")
    press(page, "Escape")
    return ready(page)


def ready(page):
    expect(page.locator("#verdicts")).to_have_attribute("aria-disabled", "false")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def says(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def stored(root, kind="error"):
    return [label for label in rater_session(root, "ann").book.history() if label.kind == kind]


def test_a_double_click_or_a_bounced_key_labels_one_window(page, blind):
    page.locator("#REJECTED").click()
    says(page, "Task 1 is saved")
    ready(page)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.route("**/steps/*", lambda route: None)  # the next window never comes
    press(page, "x")
    says(page, "Task 2 is saved")
    press(page, "x", "x")
    page.wait_for_timeout(500)
    press(page, "x")
    expect(page.locator("#place")).to_contain_text("Task 3")
    assert len(stored(blind)) == 2


def test_a_window_whose_frames_did_not_come_takes_no_verdict_until_they_do(page, blind):
    page.route("**/steps/*", lambda route: route.abort())
    press(page, "j")
    says(page, "did not answer")
    page.unroute_all()
    press(page, "x")
    ready(page)
    assert stored(blind) == []


def test_a_dropped_request_is_not_called_saved_and_a_dropped_reply_is_stored_once(page, blind):
    page.route("**/api/labels", lambda route: route.abort())
    press(page, "2", "s", "t", *"Kept", "Escape", "u")
    says(page, "Not saved: The server did not answer")
    expect(page.locator("#count")).to_contain_text("0 of")
    assert stored(blind) == []
    page.unroute_all()
    page.route("**/api/labels", lambda route: (route.fetch(), route.abort()), times=1)
    press(ready(page), "u")
    says(page, "Task 1 is saved")
    assert [(x.type, x.notes) for x in stored(blind)] == [("false_persistence", "Kept")]


def test_unsaved_notes_are_called_unsaved_and_outlast_moving_on(page, blind):
    page.select_option("[name=severity]", "critical")
    press(page, "1", "u")
    says(page, "Task 1 is saved")
    press(page, "k")
    expect(page.locator("#status")).to_have_text("Saved")
    expect(page.locator("[name=severity]")).to_have_value("critical")
    press(page, "t", *"Later", "Escape")
    says(page, "Not saved")
    press(page, "j")
    expect(page.locator("#count")).to_contain_text("1 unsaved draft")
    press(page, "k")
    expect(page.locator("#notes")).to_have_value("Later")
    press(ready(page), "u")
    says(page, "Task 1 is saved")
    assert [(x.severity, x.notes) for x in stored(blind)] == [
        ("critical", ""),
        ("critical", "Later"),
    ]


def test_a_letter_never_changes_a_list_in_focus(page, blind):
    page.select_option("[name=severity]", "minor")
    page.focus("[name=severity]")
    press(page, "1", "c")
    says(page, "Task 1 is saved")
    assert [(x.verdict, x.severity) for x in stored(blind)] == [("CONFIRMED", "minor")]


def test_a_second_tab_replaces_no_label_that_it_has_not_shown(page, tab, blind):
    second = rating(tab, blind)
    press(page, "1", "s", "u")
    says(page, "Task 1 is saved")
    press(second, "x")
    says(second, "another tab")
    expect(second.locator("#UNCERTAIN")).to_have_attribute("aria-pressed", "true")
    assert [label.verdict for label in stored(blind)] == ["UNCERTAIN"]
    press(ready(second), "x")
    says(second, "Task 1 is saved")


def test_a_second_tab_with_a_draft_is_told_of_the_firsts_label_even_after_a_refresh(
    page, tab, blind
):
    second = rating(tab, blind)
    press(second, "2", "s", "j")
    press(page, "1", "s", "t", *"Mine", "Escape", "u")
    says(page, "Task 1 is saved")
    second.evaluate("dispatchEvent(new Event('focus'))")
    expect(second.locator("#count")).to_contain_text("1 of")
    press(second, "k")
    press(ready(second), "c")
    says(second, "another tab")
    expect(second.locator("#given")).to_contain_text("Mine")
    assert [label.type for label in stored(blind)] == ["omission"]
    press(ready(second), "c")
    says(second, "Task 1 is saved")
    assert [label.type for label in stored(blind)] == ["omission", "false_persistence"]


def test_a_note_of_several_lines_runs_no_shortcut_in_any_task(page, blind):
    for move in "kj":  # a guess, then a window
        press(page, move)
        press(ready(page), "t", *"a", "Enter", *"mwx1", "Escape")
        expect(page.locator("#notes")).to_have_value("a\nmwx1")
    assert rater_session(blind, "ann").book.history() == []
    press(page, "x")
    says(page, "Task 1 is saved")
    assert [(x.notes, x.severity) for x in stored(blind)] == [("a\nmwx1", None)]


def test_no_severity_is_given_but_by_the_rater(page, blind):
    press(page, "1", "c")
    says(page, "choose the severity")
    expect(page.locator("#severities")).to_contain_text("critical if the agent cannot recover")
    press(ready(page), "s", "s", "s", "c")
    says(page, "Task 1 is saved")
    assert [label.severity for label in stored(blind)] == ["critical"]


def test_a_draft_outlasts_a_restart_of_the_server(host, blind):
    with host.browser.new_page() as page:
        with served("annotate", blind, "--rater", "ann") as (url, _):
            page.goto(url)
            press(ready(page), "Escape", "t", *"Kept", "Escape")
        with served("annotate", blind, "--rater", "ann") as (new_url, _):
            press(page, "x")
            says(page, "Task 1 is saved")
            assert page.url == new_url != url
    assert [label.notes for label in stored(blind)] == ["Kept"]


def test_raters_of_one_decision_are_matched_and_of_the_same_steps_told_of_each_other(tab, blind):
    ann, bob = (reject_all(rater_session(blind, name)) for name in ("ann", "bob"))
    run_id = next(iter(ann.material.brief.runs))
    ann.save(error(run_id, "a" * 16, 1, 2))
    bob.save(error(run_id, "b" * 16, 1, 9))
    ann.save(error(run_id, "c" * 16, 7, 8))
    page = ready(tab(labelling(adjudicator_session(blind))))
    expect(page.locator("#count")).to_have_text("0 of 2")
    expect(page.locator(".given")).to_have_count(3)
    press(page, "j")
    expect(page.locator("#given")).to_contain_text("steps 1 to 9")
    expect(page.locator("#given")).not_to_contain_text("No other rater")


def test_opening_is_recorded_first_and_lasts_for_the_trial(page, blind):
    expect(page.locator("#stage")).not_to_contain_text("I go on")
    page.route("**/api/labels", lambda route: route.abort())
    press(page, "m")
    says(page, "Not saved")
    expect(page.locator("#memory")).to_be_hidden()
    page.unroute_all()
    press(page, "m")
    expect(page.locator("#records")).to_be_visible()
    press(page, "j", "k")
    page.reload()
    expect(page.locator("#records")).to_be_visible()
    expect(page.locator("#said")).not_to_contain_text("I go on")
    press(ready(page), "x")
    says(page, "Task 1 is saved")
    assert [opening.part for opening in stored(blind, "opening")] == ["memory"]
    assert [(x.saw_memory, x.saw_words) for x in stored(blind)] == [(True, False)]


def test_the_prompt_question_comes_with_the_whole_prompt_and_after_the_verdict(page, blind):
    page.fill("[name=prior]", "0")
    page.fill("[name=start]", "20")
    page.fill("[name=recovery]", "")
    press(page, "Escape", "1", "s", "y", "c")
    expect(page.locator("#count")).to_contain_text("1 prompt to read")
    says(page, "Task 1 is saved")
    press(page, "k", "p")
    expect(page.locator("#held")).to_contain_text("[name] saw it")  # from its memory
    expect(page.locator("#held")).to_contain_text("Step 8")
    expect(page.locator("#held")).not_to_contain_text("Step 7")
    press(ready(page), "y", "c")
    says(page, "Task 1 is saved")
    assert [(x.in_prompt, x.saw_memory) for x in stored(blind)] == [(None, False), (True, False)]


def test_a_second_error_at_one_step_is_refused_until_the_first_is_withdrawn(page, blind):
    press(page, "a", "1", "s")
    press(ready(page), "c")
    says(page, "is saved")
    press(ready(page), "2", "s", "c")
    says(page, "already has an error")
    press(page, "k")
    expect(page.locator("#REJECTED")).to_contain_text("Withdraw")
    press(ready(page), "x")
    expect(page.locator("#place")).to_contain_text("Task 1,")
    press(page, "k")
    expect(page.locator("#question")).to_contain_text("You withdrew this error")
    press(page, "j")
    expect(page.locator("#place")).to_contain_text("Task 1,")
    press(ready(page), "c")
    says(page, "Task 1 is saved")
    assert [x.verdict for x in stored(blind)] == ["CONFIRMED", "REJECTED", "CONFIRMED"]


def test_a_mistyped_step_gets_plain_words_and_is_never_read_as_none(page, blind):
    expect(page.locator("[name=symptom]")).to_contain_text("M4 lost position")
    for typed in ("-1", "2.5", "99", "3e"):
        page.fill("[name=recovery]", "")
        press(page, *typed, "Enter", "x")
        says(page, f"the recovery as a whole number from 0 to {STEPS - 1}")
    assert stored(blind) == []


def test_the_adjudicator_rules_only_on_labels_as_they_stand(tab, blind):
    ann, bob = (reject_all(rater_session(blind, name)) for name in ("ann", "bob"))
    settled, changed, *_ = ann.material.brief.windows
    for key in (settled, changed):
        ann.save(answer(ann, key, "UNCERTAIN"))
    judge = adjudicator_session(blind)
    page = ready(tab(labelling(judge)))
    bob.save(answer(bob, settled, "UNCERTAIN"))
    press(page, "t", *"No", "Escape", "x")
    says(page, "do not dispute")
    expect(page.locator("#count")).to_have_text("0 of 1")
    ann.save(answer(ann, changed, "CONFIRMED"))
    press(ready(page), "t", *"No", "Escape", "x")
    says(page, "a rater has changed a label")
    expect(page.locator("#given")).to_contain_text("Confirmed")
    assert adjudicator_session(blind).book.history() == []
    press(ready(page), "x")
    expect(page.locator("#done")).to_be_visible()


@pytest.mark.parametrize("width", [390, 1280])
def test_tab_and_enter_alone_give_a_verdict_and_nothing_runs_off_the_page(page, blind, width):
    page.set_viewport_size({"width": width, "height": 800})
    for button in ("open-prompt", "REJECTED"):
        reach(ready(page), button)
        press(page, "Enter")
        expect(page.locator("#held")).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") == width
    says(page, "Task 1 is saved")


def reach(page, id):
    for _ in range(40):
        if page.evaluate("document.activeElement.id") == id:
            return
        press(page, "Tab")
    pytest.fail(f"Tab does not reach #{id}")


def test_play_says_saved_only_of_the_saved_screen_and_its_buttons_take_keys(tab, tmp_path):
    (tmp_path / "game.gba").write_bytes(Courier().cartridge(Environment(), 5, None))
    root = write_study(tmp_path, memories=["window"], environment={"game": "rom", "task": "Go."})
    (root / "local.yaml").write_text("rom: game.gba")
    with PlaySession(root) as session:
        page = tab(player(session))
        expect(page.locator("#save")).to_be_visible()
        reach(page, "save")
        press(page, "Enter")
        says(page, "Saved")
        page.locator("#pad button").first.focus()
        press(page, "Space")
        expect(page.locator("#actions")).to_have_text("1 action")
        expect(page.locator("#status")).to_be_empty()
        page.close()
