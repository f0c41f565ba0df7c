"""How quickly `view` opens and steps through a long trial, in Chromium."""

import shutil
import time
from pathlib import Path
from statistics import median, quantiles

from playwright.sync_api import Page, sync_playwright

from benchmarks.speed.harness import Figure, heading, row, served, timed, write_study

STEPS = 10_000
ROUNDS = 5  # each with a new server
MOVES = 100  # in a round, once the timeline is shown
ROWS = ("First step shown", "Step while the timeline loads", "Timeline shown", "Step")
QUIET = ["--disable-background-networking", "--disable-component-update"]
# From a key to the new step's text and decoded picture, with their layout done.
MOVE = """async ([key, shown]) => {
  const began = performance.now(), stage = document.getElementById("stage");
  const arrived = new Promise((done) => new MutationObserver((_, observer) => {
    if (stage.dataset.shown.endsWith(`/${shown}`)) done(observer.disconnect());
  }).observe(stage, { attributeFilter: ["data-shown"] }));
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  await arrived;
  await document.getElementById("after").decode();
  stage.offsetHeight;
  return performance.now() - began;
}"""


def a_long_trial(scratch: Path) -> list[Figure]:
    """Under `history`, the prompt's memory is full and changes at every step."""
    model = {"provider": "scripted", "name": "random"}
    root = write_study(scratch / "study", model, ["history"], 1, STEPS)
    timed("run", root, "--skip-dry-run")
    times: dict[str, list[float]] = {name: [] for name in ROWS}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for _ in range(ROUNDS):
            with served("view", root) as url, browser.new_page() as page:
                _visit(page, url, *times.values())
    heading("Milliseconds", "Samples", "Median", "95th percentile", "Most")
    for name, values in times.items():
        spread = (median(values), quantiles(values, n=20, method="inclusive")[-1], max(values))
        row(name, *(f"{number:,.0f}" for number in (len(values), *spread)))
    slowest = max(*times["Step while the timeline loads"], *times["Step"])
    return [Figure(f"The viewer's slowest step, among {STEPS:,}", slowest, 50, "{:.0f} ms")]


def _visit(page: Page, url: str, first: list, early: list, timeline: list, late: list) -> None:
    """Open the page and step through it. Each list gains the milliseconds of one of the rows."""
    began = time.perf_counter()
    page.goto(url, wait_until="commit")
    page.locator("#stage[data-shown]").wait_for()
    first.append(1000 * (time.perf_counter() - began))
    step = 0
    while not page.text_content("#last"):
        step += 1
        early.append(page.evaluate(MOVE, ["ArrowRight", step]))
        time.sleep(0.1)
    timeline.append(1000 * (time.perf_counter() - began))
    late.append(page.evaluate(MOVE, ["End", STEPS - 1]))
    for back in range(2, MOVES + 1):
        late.append(page.evaluate(MOVE, ["ArrowLeft", STEPS - back]))
