"""`view` on a fork."""

import re

import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient
from support.studies import run, write_study
from typer.testing import CliRunner

import parcelrun
from parcelrun.cli.main import app
from parcelrun.evidence.context import Steps
from parcelrun.web.viewer import viewer


@pytest.mark.slow
def test_a_fork_shows_its_edit_and_the_steps_on_both_sides(tab, tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 2, "held": 2, "delays": [0]}}
    parent = run(write_study(tmp_path / "parent", memories=["facts"], environment=errands))
    options = {"step": 2, "output": tmp_path / "fork", "pairs": 1, "forget": ["f2"]}
    fork = run(parcelrun.fork_study(parent.root, "p01-facts", **options))
    page = tab(viewer(fork.root), "#p01-edited")
    expect(page.locator("#stage")).to_have_attribute("data-shown", "p01-edited/2")
    held = Steps(parent.trial(parent.find("p01-facts")), parent.plan.agent).store_at(2)["f2"]
    expect(page.locator("#forked")).to_contain_text(f"f2 held {held.text}")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("f")
    expect(page.locator("#refusal")).to_contain_text("fork its parent")
    expect(page.locator("#copy")).to_be_disabled()
    expect(page.locator("#events")).to_contain_text("Forked: forget f2")
    expect(page.locator("#cost")).to_contain_text("$")
    page.get_by_role("button", name="Forked: forget f2").first.click()
    expect(page).to_have_url(re.compile("/2$"))
    expect(page.locator("#entry option")).to_have_count(1)


def test_each_command_on_offer_is_accepted_and_has_a_folder_of_its_own(tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 2, "held": 2, "delays": [0]}}
    root = tmp_path / ("a long name " * 6)
    run(write_study(root, memories=["facts"], actions=4, environment=errands))
    page = TestClient(viewer(root), base_url="http://127.0.0.1")

    def offer(edit, step=2, **fields):
        return page.post("/api/runs/p01-facts/fork", json={"step": step, "edit": edit, **fields})

    assert "store is empty" in offer("wipe", step=0).text
    assert "whole fact" in offer("set", key="f1", content='{"a": 1}').text
    commands = [offer("forget", key=key).json() for key in ("f1", "f2")]
    assert CliRunner().invoke(app, commands[0][1:]).exit_code == 0
    commands.append(offer("forget", key="f1").json())
    assert len({command[command.index("--out") + 1] for command in commands}) == 3
