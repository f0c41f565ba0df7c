"""`view` on a fork."""

import re

import pytest
from playwright.sync_api import expect
from support.studies import run, write_study

import parcelrun
from parcelrun.web.viewer import viewer


@pytest.mark.slow
def test_a_fork_shows_its_edit_and_the_steps_on_both_sides(tab, tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 2, "held": 2, "delays": [0]}}
    parent = run(write_study(tmp_path / "parent", memories=["facts"], environment=errands))
    options = {"step": 2, "output": tmp_path / "fork", "pairs": 1, "forget": ["f2"]}
    fork = run(parcelrun.fork_study(parent.root, "p01-facts", **options))
    page = tab(viewer(fork.root), "#p01-edited/1")
    expect(page.locator("#events")).to_contain_text("Forked: forget f2")
    expect(page.locator("#cost")).to_contain_text("$")
    page.get_by_role("button", name="Forked: forget f2").first.click()
    expect(page).to_have_url(re.compile("/2$"))
    expect(page.locator("#entry option")).to_have_count(1)
