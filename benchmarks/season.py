"""The sweeps of `season`, printed as the figures of docs/measurements.md."""

import argparse
import io
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.stats import binom

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))  # ahead of this folder, which has a courier.py

from courier.playing import GAME, play, study  # noqa: E402
from courier.season_studies import LAST_SIXTEEN, decision_cost, hits  # noqa: E402
from courier.sweeps import one_button_hits, season_hits  # noqa: E402

SMALL_LOAD = 32
MEMORIES = ("window", "facts", "notes", LAST_SIXTEEN, "state", "summary", "history", "retrieval")
SCALED = ("window", "facts", "notes", "retrieval", "album", "state")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def chance(seeds: range) -> None:
    """Players with no memory, which must score one in five."""

    def show(player: str, right: int, answers: int) -> None:
        low, high = binom.interval(0.95, answers, 1 / 5)
        row(player, f"{right} of {answers:,} ({right / answers:.1%})", f"{low:.0f}–{high:.0f}")

    row("Player", "Right", "Chance, 95% interval")
    for player in ("reader", "carrier"):
        show(f"`{player}` under `window`", *season_hits("window", player, seeds, load=SMALL_LOAD))
    show("Always LEFT", *one_button_hits("LEFT", seeds, load=SMALL_LOAD))


def scores(seeds: range, memories: Sequence[str], dials: dict, **agent: int) -> dict[str, str]:
    """What `reader` scores under each memory, in a study of these dials."""
    with tempfile.TemporaryDirectory() as folder:
        trials = {"pairs": len(seeds), "seed": seeds.start}
        found = hits(Path(folder), memories, dials, trials=trials, agent=agent)
    return {name: f"{right / asked:.0%} of {asked}" for name, (right, asked) in found.items()}


def memories(seeds: range) -> None:
    """`reader` on `recall`, under each policy at the default caps."""
    small = scores(seeds, MEMORIES, {"load": 16, "skills": ["recall"]})
    large = scores(seeds, MEMORIES, {"load": 2048, "skills": ["recall"]})
    row("Memory", "Load 16", "Load 2,048")
    for name in small:
        row(f"`{name}`", small[name], large[name])


def pictures(seeds: range) -> None:
    """What only screenshots answer, and that all of them together answer everything."""
    row("Memory", "Skills", "Right")
    for name, score in scores(seeds, ["retrieval", "album"], {"skills": ["look"]}).items():
        row(f"`{name}`", "`look`", score)
    whole = scores(seeds, ["context"], {}, context_decisions=104)
    row("`context`, with `context_decisions: 104`", "All", whole["context"])


def scale(seeds: range) -> None:
    """What a decision costs at the largest load, against a load of 64."""
    start = time.process_time()
    GAME.cartridge(study(scenario="season", season={"load": 2048}).environment, seeds.start, None)
    print(f"Making a ROM with a load of 2,048 takes {time.process_time() - start:.2f} s.")
    row("Memory", "CPU time (ms)", "Trace (kB)", "With frames (kB)")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        decision_cost(root / "first", "facts", 16)  # the first trial also fills caches
        for memory in SCALED:
            means = []
            for load in (64, 2048):
                costs = [
                    decision_cost(root / f"{memory}{load}-{n}", memory, load, n) for n in seeds
                ]
                means.append(np.mean([astuple(cost) for cost in costs], axis=0) * [1e3, 1e-3, 1e-3])
            cells = [f"{a:.1f} to {b:.1f} (×{b / a:.2f})" for a, b in zip(*means, strict=True)]
            row(f"`{memory}`", *cells)


def strip(_seeds: range) -> None:
    """The strip that docs/choose-a-scenario.md shows."""
    steps = play(study(scenario="season", season={"load": 56}), 5).steps
    questions = {step.before.choice.question.skill: step for step in steps if step.before.choice}
    meeting = steps[questions["look"].before.choice.question.pages[0] - 1]
    chosen = [meeting, questions["link"], questions["look"]]
    strip = Image.new("RGBA", (488 * len(chosen) - 8, 320))
    for index, step in enumerate(chosen):
        strip.paste(Image.open(io.BytesIO(step.request.images[-1].png)), (488 * index, 0))
    strip.save(ROOT / "docs/images/season.png", optimize=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (chance, memories, pictures, scale, strip)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--worlds", type=int, default=100)
    arguments = parser.parse_args()
    parts[arguments.part](range(arguments.first_seed, arguments.first_seed + arguments.worlds))
