"""What `view` shows of trials that have been played, in a real browser."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.helped import Helped
from support.labelling import FALSE_CLAIM, MARKUP, SECRETS, STEPS
from support.server import REPLY, SEEN, Answer, Server, read_request
from support.studies import READER, results, run, write_study

import parcelrun
from parcelrun.evidence.bundle import opened
from parcelrun.evidence.study import Study
from parcelrun.games.courier.game import Courier
from parcelrun.manifest.study import Environment
from parcelrun.report.tables import money
from parcelrun.web.viewer import viewer

pytestmark = pytest.mark.slow
WALK = REPLY | {
    "observation": SEEN | {"place": "hall"},
    "action": "LEFT",
    "then": ["RIGHT", "DOWN"],
}
# Step 2 of `album`: a lookup, a lost decision and its control, an outage, then a press.
MESS = {
    2: Answer('Let me think back. {"lookup": "hall"}'),
    3: Answer(f"I would go left. {MARKUP}"),
    4: Answer("Left, I said!"),
    6: Answer(status=429, headers={"Retry-After": "0"}),
}


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def at(page, shown):
    expect(page.locator("#stage")).to_have_attribute("data-shown", shown)


def pictures(page, where):
    addresses = where.locator("img").evaluate_all("images => images.map((image) => image.src)")
    return [page.request.get(address).body() for address in addresses]


@pytest.fixture
def unblinded(blind):
    (blind / "annotations").mkdir()
    (blind / "annotations/unblinded.json").write_text("{}")
    return blind


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """A study, and every request that its server got, in order."""

    def script(number, body):
        if not read_request(body).images:
            return Answer('{"answer": "I walked about."}')
        return MESS.get(number, Answer(f"Here is my move:\n```json\n{json.dumps(WALK)}\n```"))

    agent = {"window_frames": 2, "max_actions_per_decision": 3, "summary_interval": 2}
    root = tmp_path_factory.mktemp("messy")
    with Server(script) as server:
        write_study(root, server.model(), ["album", "summary"], actions=10, agent=agent)
        run(root, jobs=1)
    return root, [read_request(seen.body) for seen in server.ledger]


def test_each_request_is_shown_as_the_server_got_it(tab, messy):
    root, received = messy
    study = Study(root)
    page = tab(viewer(root))
    shown = []
    for slot in study.slots():
        for step in range(study.trial(slot).step):
            page.evaluate(f"location.hash = '{slot.id}/{step}'")
            at(page, f"{slot.id}/{step}")
            for call in page.locator("#prompt .call").all():
                text = "".join(call.locator(".sent").text_content().split())
                shown.append((text, pictures(page, call)))
            if step == 0:
                assert page.locator(".system").text_content() in [r.system for r in received]
    sent = [("".join(r.text.split()), [image.png for image in r.images]) for r in received]
    assert shown == sent
    assert {len(images) for _, images in sent} >= {0, 1, 2, 4}


def test_a_messy_step_keeps_what_was_sent_apart_from_what_was_not(tab, messy):
    root, received = messy
    page = tab(viewer(root), "#p01-album/2")
    expect(page.locator("#purposes")).to_have_text(
        "decision, lookup, repair, set aside, control, lookup, lookup"
    )
    press(page, "r")
    expect(page.locator("#replies")).to_contain_text(f"I would go left. {MARKUP}")
    expect(page.locator("#replies")).to_contain_text("this decision was lost")
    expect(page.locator("#replies .lookup li")).to_have_count(2)
    expect(page.locator("#said")).to_contain_text("hall (2 results)")
    on_top = pictures(page, page.locator("#also-sent"))
    on_top += pictures(page, page.locator(".frames figure").first)
    assert on_top == [image.png for image in received[7].images]
    expect(page.locator("#presses figcaption")).to_have_text(
        ["Not sent: after press 1, LEFT", "Not sent: after press 2, RIGHT"]
    )
    assert page.title() == "Parcelrun: view"


def test_helper_and_control_calls_are_shown_and_in_the_spend(tab, tmp_path):
    def fault(number, body):
        if body["model"] == "embedder":
            return None
        is_first = '"recent":[]' in read_request(body).text
        return Answer(json.dumps(REPLY)) if is_first else Answer(status=500)

    with Helped(fault) as server:
        blocks = {"agent": {"technical_retries": 0}, "trials": {"max_reruns": 0}}
        blocks["helpers"] = server.helpers()
        write_study(tmp_path, server.model(), ["nearest:Nearest"], **blocks)
        shutil.copy(Path(__file__).parents[2] / "examples/nearest.py", tmp_path)
        with pytest.raises(parcelrun.ParcelrunError, match="could not be completed"):
            run(tmp_path)
    bill = server.helper_bill + sum(s.tokens[0] + 4 * s.tokens[1] for s in server.ledger) / 1e6
    page = tab(viewer(tmp_path))
    expect(page.locator("#spent")).to_have_text(f"Spent so far: {money(bill)}.")
    expect(page.locator("#purposes")).to_have_text("decision, helper")
    first, helper = page.locator("#prompt .sent").all_text_contents()
    assert json.loads(helper)["input"] == server.asked("embedder")[0]["input"]
    expect(page.locator("#undecided .sent")).to_have_count(3)
    failed, control, again = page.locator("#undecided .sent").all_text_contents()
    assert control == first != failed == again


def test_the_fork_command_gives_a_shell_the_words_on_screen(tab, messy, tmp_path):
    root = shutil.copytree(messy[0], tmp_path / "Ann's $HOME `study`\n\x1b1")
    page = tab(viewer(root), "#p01-summary/2")
    at(page, "p01-summary/2")
    press(page, "f")

    def words():
        expect(page.locator("#copy")).to_be_enabled()
        command = page.locator("#command").text_content()
        assert command.isprintable()
        script = f"parcelrun() {{ printf '%s\\0' \"$@\"; }}; {command}"
        return subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]

    start = ["fork", str(root), "p01-summary", "--step", "2", "--out"]
    assert words()[:6] + words()[7:] == [*start, "--wipe"]
    page.select_option("#edit", "forget")
    assert words()[-2:] == ["--forget", "summary"]
    page.select_option("#edit", "set")
    expect(page.locator("#refusal")).to_contain_text("would change nothing")
    content = """{"summary": "It's $(Bo)'s! \\"\\\\ ü"}"""
    page.fill("#content", content)
    assert words()[-3:] == ["--set", "summary", content]
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#copy")
    expect(page.locator("#copied")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#command")
    page.fill("#content", "Bo")
    expect(page.locator("#copy")).to_be_disabled()


def test_a_missing_damaged_or_unknown_trial_shows_nothing_of_another(tab, unblinded):
    trace = unblinded / "trials/p01-right-arm/trace.jsonl"
    whole = trace.read_bytes()
    other = (unblinded / "trials/p01-left-arm/trace.jsonl").read_bytes()
    site = viewer(unblinded)
    for content, why in [
        (whole.replace(b'"call":3,', b'"call":4,'), "p01-right-arm is damaged."),
        (other, "the trace of another trial"),
        (b"", "p01-right-arm has no steps."),
        (None, "p01-right-arm is missing."),
    ]:
        trace.unlink()
        if content is not None:
            trace.write_bytes(content)
        page = tab(site, "#p01-left-arm/5")
        expect(page.locator("#totals")).to_contain_text(f"{STEPS} actions")
        press(page, "j")
        expect(page.locator("#notice")).to_contain_text(why)
        press(page, "ArrowRight", "End")
        for part in ("#stage", "#mapped", "#eventful"):
            expect(page.locator(part)).to_be_hidden()
        assert page.text_content("#totals") in ("", "0 actions · 0 calls · $0.00")
        assert page.url.endswith("#p01-right-arm")
        assert content == b"" or "or more" in page.text_content("#spent")
        page.close()
    page = tab(site, "#p07-left-arm/5")
    expect(page.locator("#notice")).to_contain_text("has no trial “p07-left-arm”")
    expect(page.locator("#stage")).to_be_hidden()


def test_a_bundle_of_anothers_game_says_why_it_has_no_pictures(tab, tmp_path):
    (tmp_path / "game.gba").write_bytes(Courier().cartridge(Environment(), 5, None))
    game = {"game": "rom", "task": "Go out."}
    root = write_study(tmp_path / "own", memories=["window"], actions=1, environment=game)
    (root / "local.yaml").write_text("rom: ../game.gba")
    run(root)
    with opened(parcelrun.export_study(root)) as bundle:
        page = tab(viewer(bundle))
        expect(page.locator("#no-pictures")).to_be_visible()
        expect(page.locator("#totals")).to_contain_text("1 action · 1 call")
        expect(page.locator("#trials")).to_have_text(
            "p01-window · Ended: action budget exhausted, 1 step"
        )
        at(page, "p01-window/0")
        expect(page.locator("img[src]")).to_have_count(0)
        page.close()


def test_a_finding_links_to_where_its_target_fact_was_told(tab, tmp_path):
    errands = {"scenario": "errands"}
    study = run(write_study(tmp_path, actions=200, environment=errands))
    decisions = study.trial(study.find("p01-window")).decisions
    readings = [None, *(decision.actions[-1].reading for decision in decisions)]
    page = tab(viewer(tmp_path), "#p01-window")
    finding = page.locator("#events li", has_text="Target fact told at step").last
    choice = readings[int(finding.locator("span").first.text_content())].choice
    finding.locator(".link").first.focus()
    press(page, "Enter")
    told = int(page.input_value("#step"))
    at(page, f"p01-window/{told}")
    assert choice.secret in readings[told].cues
    expect(page.locator("#events .current")).to_contain_text(readings[told].cues[choice.secret])
    expect(page.locator("#marks .memory")).to_have_count(0)

    press(page, "j")
    at(page, "p01-facts/0")
    expect(page.locator("#marks .memory").first).to_be_visible()
    changed = [d.step for d in study.trial(study.find("p01-facts")).decisions[1:] if d.changes]
    for step in changed[:3]:
        press(page, ".")
        at(page, f"p01-facts/{step}")


def test_a_blind_page_offers_no_fork_and_opens_up_when_it_is_unblinded(tab, blind):
    page = tab(viewer(blind), "#p01-2/3")
    at(page, "p01-2/3")
    press(page, "f", "p", "t")
    expect(page.locator("#fork")).to_be_hidden()
    assert not [word for word in (*SECRETS, "$", "i go on") if word in page.content().lower()]
    (blind / "annotations").mkdir()
    (blind / "annotations/unblinded.json").write_text("{}")
    at(page, "p01-left-arm/0")
    page.locator("#events .plain", has_text="Fabrication").click()
    at(page, f"p01-left-arm/{FALSE_CLAIM}")
    expect(page.locator("#said")).to_contain_text(f"As ZEBRA-9, I go on. {MARKUP}")


def test_fifteen_conditions_fit_and_the_frames_stay_in_sight(tab, tmp_path):
    ids = [f"a-rather-long-name-for-condition-{number}" for number in range(15)]
    conditions = [{"id": id, "memory": "facts", "model": READER} for id in ids]
    run(write_study(tmp_path, actions=2, design="same", conditions=conditions))
    page = tab(viewer(tmp_path))
    expect(page.locator("#states")).to_have_text("15 ended")
    press(page, "t", "m", "r", "p", "o", "f")
    for width, id in [(390, ids[14]), (1280, ids[7])]:
        page.set_viewport_size({"width": width, "height": 720})
        page.locator("#rows button", has_text=id).focus()
        press(page, "Enter")
        at(page, f"p01-{id}/0")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.locator(".system").evaluate("node => node.scrollIntoView(false)")
        assert page.evaluate("scrollY") > 720
        expect(page.locator("#before")).to_be_in_viewport(ratio=1)


def test_a_detour_is_marked_with_the_shorter_way(tab, tmp_path):
    environment = {"scenario": "rounds", "rounds": {"places": 16, "days": 4}}
    write_study(tmp_path, memories=["window"], actions=None, environment=environment)
    run(tmp_path)
    detours = results(tmp_path).trials[0].measured.detours
    detour = next(each for each in detours if each.shorter)
    page = tab(viewer(tmp_path), "#p01-window/0")
    expect(page.locator("#marks .detour")).to_have_count(len(detours))
    event = page.locator("#events li", has=page.locator(".detour")).nth(detours.index(detour))
    expect(event).to_contain_text(f"had been shown {' '.join(detour.shorter)}.")
    event.get_by_role("button").click()
    at(page, f"p01-window/{detour.walked[0].step}")
