"""`view` left open beside a run: it recovers, and calls nothing alive that is not."""

import json
import subprocess
import threading

import pytest
from playwright.sync_api import expect
from support.labelling import STEPS
from support.server import REPLY, Answer, Server
from support.serving import served
from support.studies import COMMAND, run, write_study

import parcelrun
from parcelrun.errors import Halted
from parcelrun.evidence.study import Study
from parcelrun.report.tables import money
from parcelrun.study.status import announce_run, latest_run
from parcelrun.web.viewer import viewer

pytestmark = pytest.mark.slow
SLOW = 60_000  # milliseconds, for a whole run to start on a busy machine


def at(page, shown):
    expect(page.locator("#stage")).to_have_attribute("data-shown", shown)


def test_it_follows_again_after_any_request_is_dropped(tab, blind):
    (blind / "annotations").mkdir()
    (blind / "annotations/unblinded.json").write_text("{}")
    trace = blind / "trials/p01-left-arm/trace.jsonl"
    lines = trace.read_bytes().splitlines(keepends=True)
    ends = [index + 1 for index, line in enumerate(lines) if b'"event":"decision"' in line]
    trace.write_bytes(b"".join(lines[: ends[2]]))
    page = tab(viewer(blind), "#p01-left-arm")
    at(page, "p01-left-arm/2")
    expect(page.locator("#ending")).to_contain_text("Interrupted")
    expect(page.locator("#following")).to_be_empty()
    for step, dropped in enumerate(["trials", "runs/*/timeline", "runs/*/steps/*"], 3):
        page.route(f"**/api/{dropped}", lambda route: route.abort())
        with trace.open("ab") as file:
            file.writelines(lines[ends[step - 1] : ends[step]])
        expect(page.locator("#status")).to_contain_text("Not following")
        page.unroute_all()
        at(page, f"p01-left-arm/{step}")
        expect(page.locator("#status")).to_have_text("Up to date")
    page.route("**/timeline", lambda route: route.fulfill(status=502, body="Bad gateway."))
    trace.write_bytes(b"".join(lines[: ends[6]]))
    expect(page.locator("#status")).to_contain_text("Bad gateway. Trying again.")
    page.unroute_all()
    page.route("**/*.png", lambda route: route.abort())
    trace.write_bytes(b"".join(lines))
    at(page, f"p01-left-arm/{STEPS - 1}")
    page.unroute_all()
    expect(page.locator("#after")).to_have_js_property("naturalWidth", 480)
    expect(page.locator("#ending")).to_contain_text("Ended: action budget exhausted")


def test_it_finds_a_restarted_server(host, blind):
    with host.browser.new_page() as page:
        with served("view", blind) as (url, _):
            page.goto(url)
            at(page, "p01-1/0")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#status")).to_contain_text("Not following")
        with served("view", blind):
            at(page, "p01-1/1")
            expect(page.locator("#status")).to_have_text("Up to date")


def test_a_slow_chatty_model_is_followed_until_its_runner_is_killed(tab, tmp_path):
    turns = threading.Semaphore(0)

    def script(number, body):
        turns.acquire(timeout=60)
        if number == 1:
            return Answer(status=503, headers={"Retry-After": "0"})
        return Answer(f"<think>Hm.</think> Sure! {json.dumps(REPLY | {'reason': f'Go {number}'})}")

    with Server(script) as server:
        write_study(tmp_path, server.model(), ["window"], pairs=2)
        page = tab(viewer(tmp_path))
        expect(page.locator("#headline")).to_contain_text("not frozen")
        program = "import parcelrun, sys; parcelrun.run_study(sys.argv[1], jobs=1, dry_run=False)"
        runner = subprocess.Popen([COMMAND[0], "-c", program, tmp_path])
        try:
            expect(page.locator("#undecided")).to_contain_text("Step 0 has 1 call", timeout=SLOW)
            expect(page.locator("#states")).to_have_text("1 running, 1 waiting")
            study = Study(tmp_path)
            trial = study.trial(study.find("p01-window"))
            bound = money(trial.calls[0].started.reserve)
            expect(page.locator("#spent")).to_have_text(f"Spent so far: $0.00 to {bound}.")
            turns.release(2)
            expect(page.locator("#ending")).to_contain_text("Retrying. HTTP 503")
            expect(page.locator("#said")).to_contain_text("Go 0")
            turns.release()
            expect(page.locator("#said")).to_contain_text("Go 2")
            expect(page.locator("#undecided")).to_contain_text("Step 2 has 1 call")
            expect(page.locator("#following")).to_have_text("This page follows it.")
            runner.kill()
            expect(page.locator("#headline")).to_contain_text("The run was killed")
            expect(page.locator("#states")).to_have_text("1 interrupted, 1 waiting")
            expect(page.locator("#following")).to_be_empty()
            trial.refresh()
            paid = sum(call.cost for call in trial.calls[:-1])
            most = paid + trial.calls[-1].started.reserve
            expect(page.locator("#spent")).to_contain_text(f"{money(paid)} to {money(most)}")
        finally:
            runner.kill()
            runner.wait()
            turns.release(100)


def test_a_halted_run_gives_its_cause_and_an_edited_study_is_picked_up(tab, tmp_path):
    def script(number, body):
        if body["model"] == "typo":
            return Answer(status=404, body={"error": {"message": "no model is called typo"}})
        return Answer(json.dumps(REPLY))

    with Server(script) as server:
        write_study(tmp_path, server.model(name="typo"), ["window"], actions=2)
        page = tab(viewer(tmp_path))
        with pytest.raises(Halted):
            run(tmp_path)
        for place in ("#headline", "#ending", "#undecided"):
            expect(page.locator(place)).to_contain_text("no model is called typo")
        expect(page.locator("#states")).to_have_text("1 paused")
        expect(page.locator("#notice")).to_have_text("p01-window has no steps.")
        expect(page.locator("#undecided .sent")).to_contain_text('"recent": []')
        run(write_study(tmp_path, server.model(), ["history"], actions=2))
    expect(page.locator("#headline")).to_have_text("Every trial has ended.")
    expect(page.locator("#stage")).to_be_visible()
    assert "typo" not in page.inner_text("body")
    assert "#p01-history" in page.url


def test_a_cause_from_outside_any_trial_is_shown(tab, tmp_path):
    page = tab(viewer(write_study(tmp_path, {"provider": "scripted", "name": "nobody"})))
    with announce_run(tmp_path):
        expect(page.locator("#headline")).to_contain_text("in its checks")
    with pytest.raises(parcelrun.ParcelrunError) as refusal:
        run(tmp_path)
    expect(page.locator("#headline")).to_contain_text(str(refusal.value))


def test_a_blind_study_says_that_it_is_paused_and_not_why(tab, blind):
    with pytest.raises(Halted), announce_run(blind):
        raise Halted("zebra-9 is down.")
    assert latest_run(blind).cause == "zebra-9 is down."
    page = tab(viewer(blind))
    expect(page.locator("#headline")).to_contain_text("paused")
    assert "zebra" not in page.request.get(f"{page.url.partition('#')[0]}api/trials").text()
