"""The pages in a real browser, on real servers."""

import json

import pytest
from playwright.sync_api import expect
from support.labelling import FALSE_CLAIM, MARKUP, SECRETS
from support.serving import served
from support.studies import csv_rows, run, write_study

import parcelrun
from parcelrun.evidence.study import Study
from parcelrun.games.courier.game import Courier
from parcelrun.labelling.collect import Archive, rater_session
from parcelrun.labelling.packet import write_packet
from parcelrun.manifest.study import Environment

pytestmark = pytest.mark.slow


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def begin(page, url):
    page.goto(url)
    expect(page.locator("#guide")).to_contain_text("A memory error is a conflict")
    press(page, "Escape")


def judge(page, verdicts, done=0):
    """Each verdict is a list of keys."""
    for count, keys in enumerate(verdicts, done + 1):
        expect(page.locator("#verdicts")).to_have_attribute("aria-disabled", "false")
        press(page, *keys)
        expect(page.locator("#count")).to_contain_text(f"{count} of")
        expect(page.locator("#status")).to_have_class("good")


def read_prompts(page, count):
    for left in range(count, 0, -1):
        expect(page.locator("#count")).to_contain_text(f"{left} prompt")
        expect(page.locator("#verdicts")).to_have_attribute("aria-disabled", "false")
        press(page, "p")
        expect(page.locator("#held")).to_be_visible()
        expect(page.locator("#verdicts")).to_have_attribute("aria-disabled", "false")
        press(page, "y", "c")
    expect(page.locator("#done")).to_be_visible()


def test_two_raters_disagree_and_the_ruling_reaches_the_report(browser, blind, tmp_path):
    round = Archive(Study(blind)).round
    keys = list(round.brief.windows)
    claims = [key for key, found in round.candidates.items() if found.start_step == FALSE_CLAIM]
    disputed = next(key for key in keys if key not in round.candidates)
    assert len(claims) == 2
    page, bodies = browser.new_page(), []

    def record(route):
        response = route.fetch()
        bodies.append(f"{response.url} {response.headers} {response.body()}")
        route.fulfill(response=response)

    page.route("**/*", record)
    verdicts = ["3sc" if key in claims else "x" for key in keys] + ["1", "2"]
    with served("annotate", blind, "--rater", "Ann") as (url, server):
        begin(page, url)
        judge(page, verdicts[:1])
        assert "I go on" not in "".join(bodies)
        press(page, "w")
        expect(page.locator("#said")).to_contain_text(f"As [name], I go on. {MARKUP}")
        page.unroute_all(behavior="wait")
        server.kill()
        server.wait()
        expect(page.locator("#verdicts")).to_have_attribute("aria-disabled", "false")
        press(page, "x")
        expect(page.locator("#status")).to_contain_text("Not saved: The server did not answer")
    with served("annotate", blind, "--rater", "ann") as (url, _):
        page.goto(url)
        expect(page.locator("#count")).to_contain_text(f"1 of {len(verdicts)}")
        expect(page.locator("#said")).to_contain_text("I go on")
        judge(page, verdicts[1:], done=1)
        read_prompts(page, 2)
        page.goto("about:blank")

    write_packet(rater_session(blind, "bob").material, tmp_path / "packet.zip")
    verdicts[keys.index(disputed)] = "1sc"
    with served("annotate", tmp_path / "packet.zip", "--rater", "bob") as (url, _):
        page.route("**/*", record)
        begin(page, url)
        judge(page, verdicts)
        read_prompts(page, 3)
        expect(page.locator("#done")).to_contain_text("Send back the file packet-bob.jsonl")
        page.unroute_all(behavior="wait")
    Archive(Study(blind)).import_labels(tmp_path / "packet-bob.jsonl", None)
    assert not [secret for secret in SECRETS if secret in "".join(bodies).lower()]
    assert "I go on" in "".join(bodies)
    assert page.title() == "Parcelrun: label"

    before = parcelrun.report_study(blind).trials
    assert [(row["condition"], row["rater_confirmed_errors"]) for row in before] == [
        ("X", None),
        ("Y", None),
    ]
    with served("annotate", blind, "--adjudicate") as (url, _):
        page.goto(url)
        expect(page.locator("#count")).to_have_text("0 of 1")
        expect(page.locator(".given")).to_have_count(2)
        page.locator(".given", has_text="Confirmed: Omission").click()
        expect(page.locator("#verdicts")).to_have_attribute("aria-disabled", "false")
        press(page, "c")
        expect(page.locator("#status")).to_contain_text("give the reason")
        judge(page, [["t", *"Lost.", "Escape", "c"]])
    report = parcelrun.unblind_study(blind)
    trial = round.trials[round.brief.windows[disputed].run_id]
    after = {row["trial"]: row for row in csv_rows(blind / "report/trials.csv")}
    assert {name: row["memory_errors"] for name, row in after.items()} == {
        name: "2" if name == trial else "1" for name in ("p01-left-arm", "p01-right-arm")
    }
    agreement = json.loads((blind / "report/summary.json").read_text())["agreement"]
    assert (agreement["raw_agreement"], agreement["positive_agreement"]) == (1 - 1 / len(keys), 0.8)
    page.goto(report.page.as_uri())
    expect(page.locator("tr", has_text="Disagreements adjudicated")).to_contain_text("1")


def test_a_rater_marks_a_milestone_a_room_and_a_span(browser, tmp_path):
    (tmp_path / "game.gba").write_bytes(Courier().cartridge(Environment(), 5, None))
    game = {"game": "rom", "task": "Go out.", "milestones": [{"id": "out"}, {"id": "far"}]}
    root = write_study(tmp_path, memories=["window"], actions=20, environment=game)
    (root / "local.yaml").write_text("rom: game.gba")
    run(root)
    page = browser.new_page()
    with served("annotate", root, "--rater", "ann") as (url, _):
        begin(page, url)
        page.locator("#tasks button").last.click()
        judge(page, [["ArrowRight", "ArrowRight", "1"], ["n"]])
        press(page, "o", *"Hall", "Enter")
        expect(page.locator("#marks .room")).to_have_attribute("title", "Hall")
        expect(page.locator("#count")).to_have_text("2 of 4")  # a window, and the rooms
        press(page, "a", "ArrowLeft", "E", "Shift+ArrowRight", "R", "5", "s", "s")
        expect(page.locator("#verdicts")).to_have_attribute("aria-disabled", "false")
        press(page, "c")
        expect(page.locator("#tasks .CONFIRMED")).to_have_count(1)
        expect(page.locator("#question")).to_contain_text("Which rooms")
        judge(page, [["f"], ["x"]], done=3)
    milestone, missed, room, span, named, _ = rater_session(root, "ann").book.history()
    assert (milestone.reached_step, missed.reached_step) == (2, None)
    assert named.kind == "rooms"
    assert (room.step, room.room) == (2, "Hall")
    assert (span.evidence.prior_memory_step, span.start_step, span.recovery_step) == (1, 2, 11)
    assert (span.type, span.severity, len(span.evidence.frame_refs)) == (
        "duplicate_objective",
        "material",
        2,
    )


def test_play_moves_the_courier_and_shows_the_oracle(browser):
    page = browser.new_page()
    with served("play") as (url, _):
        page.goto(url)
        expect(page.locator("#reading")).to_contain_text("overworld")
        press(page, "Enter")
        expect(page.locator("#reading")).not_to_contain_text("overworld")
        expect(page.locator("#actions")).to_have_text("1 action")
        page.locator("#restart").click()
        expect(page.locator("#reading")).to_contain_text("overworld")
        press(page, "t", "ArrowLeft")
        expect(page.locator("#reading")).to_contain_text("left")
        expect(page.locator("#save")).to_be_hidden()
