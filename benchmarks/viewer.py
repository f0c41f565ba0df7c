"""How quickly `view` opens and steps through a long trial, in Chromium."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.serving import served
from support.studies import run, write_study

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


def row(name: str, times: list[float]) -> None:
    spread = (median(times), quantiles(times, n=20, method="inclusive")[-1], max(times))
    print(f"| {name} | {len(times)} |", " | ".join(f"{t:,.0f}" for t in spread), "|", flush=True)


def measure(root: Path, steps: int, repeats: int) -> None:
    names = ("First step shown", "Step while the timeline loads", "Timeline shown", "Step")
    times: dict[str, list[float]] = {name: [] for name in names}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(repeats):
            with served("view", root) as (url, _), browser.new_page() as page:
                began = time.perf_counter()
                page.goto(url, wait_until="commit")
                page.locator("#stage[data-shown]").wait_for()
                times[names[0]].append(1000 * (time.perf_counter() - began))
                step = 0
                while not page.text_content("#last"):
                    step += 1
                    times[names[1]].append(page.evaluate(MOVE, ["ArrowRight", step]))
                    time.sleep(0.1)
                times[names[2]].append(1000 * (time.perf_counter() - began))
                moves = [["End", steps - 1], *(["ArrowLeft", steps - n] for n in range(2, 101))]
                times[names[3]] += [page.evaluate(MOVE, move) for move in moves]
    print("| Milliseconds | Samples | Median | 95th percentile | Most |\n|---|---|---|---|---|")
    for name, values in times.items():
        row(name, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5, help="each with a new server")
    parser.add_argument("--study", type=Path, help="keep the trial here, or reuse it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # `history` fills the prompt's memory and changes it at every step.
        root, model = options.study or Path(folder), {"provider": "scripted", "name": "random"}
        run(write_study(root, model, ["history"], actions=options.steps))
        measure(root, options.steps, options.repeats)


if __name__ == "__main__":
    main()
