"""Courier's full sweeps, printed as the figures of docs/measurements.md."""

import argparse
import io
import sys
import time
from pathlib import Path
from statistics import median

from PIL import Image
from scipy.stats import binom

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))  # ahead of this file, which has the package's name

from courier.playing import GAME, play, study  # noqa: E402
from courier.sweeps import (  # noqa: E402
    actions_per_milestone,
    errand_hits,
    parcel_runs,
    sibling_requests,
)

from parcelrun.players.reader import make_player  # noqa: E402
from parcelrun.players.see import see  # noqa: E402

SIBLING_WORLDS = 5  # each is played once for every secret
ERRAND_CONDITIONS = (
    ("reader", "window", "once"),
    ("carrier", "window", "once"),
    ("reader", "facts", "never"),
    ("reader", "facts", "once"),
    ("reader", "window", "visible"),
)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def parcel(seeds: range) -> None:
    row("Memory", "Finished", "Actions: median (range)", "Actions per milestone", "Against `facts`")
    baseline = None
    for memory in ("facts", "state", "summary", "history", "window"):
        episodes = parcel_runs(memory, seeds)
        actions = [len(episode.actions) for episode in episodes]
        cost = actions_per_milestone(episodes)
        baseline = baseline or cost
        finished = f"{sum(episode.over for episode in episodes)} of {len(episodes)}"
        spread = f"{median(actions):.0f} ({min(actions)}–{max(actions)})"
        row(f"`{memory}`", finished, spread, f"{cost:.1f}", f"{cost / baseline:.2f}×")


def errands(seeds: range) -> None:
    row("Player", "Memory", "Cue", "Right", "Chance, 95% interval")
    for player, memory, cue in ERRAND_CONDITIONS:
        hits, choices = errand_hits(memory, player, seeds, cue=cue)
        low, high = binom.interval(0.95, choices, 1 / 4)
        right = f"{hits:,} of {choices:,} ({hits / choices:.1%})"
        row(f"`{player}`", f"`{memory}`", f"`{cue}`", right, f"{low:.0f}–{high:.0f}")
    plan = study("window", "carrier", scenario="errands")
    worlds = [sibling_requests(plan, seed) for seed in seeds[:SIBLING_WORLDS]]
    same = [len(set(hashes)) == 1 for world in worlds for hashes in zip(*world, strict=True)]
    print(f"Requests identical across all four secrets: {sum(same)} of {len(same)} choices")


def speed(seeds: range) -> None:
    def milliseconds(job, inputs) -> str:
        start = time.process_time()
        for argument in inputs:
            job(argument)
        return f"{1000 * (time.process_time() - start) / len(inputs):.1f} ms"

    for scenario in ("parcel", "errands"):
        plan = study(scenario=scenario)
        episode = play(plan, seeds[0])
        reader = make_player(plan.conditions[0].model)
        see.cache_clear()
        row(
            f"`{scenario}`",
            milliseconds(lambda s, m=plan: GAME.cartridge(m.environment, s, None), seeds),
            milliseconds(lambda step, r=reader: r.ask(step.request, 0), episode.steps),
            f"{median(action.frames for action in episode.actions):.0f} frames",
        )


def picture(_seeds: range) -> None:
    """The strip that the README shows."""
    steps = play(study(), 1).steps
    errand = play(study(scenario="errands"), 1).steps
    chosen = [
        next(step for step in steps if step.before.map == (0, 0) and step.before.x == 6),
        next(step for step in steps if step.reply.reason == "Choose Guard."),
        next(step for step in steps if step.before.cues),
        next(step for step in errand if step.before.choice),
    ]
    strip = Image.new("RGBA", (488 * len(chosen) - 8, 320))
    for index, step in enumerate(chosen):
        strip.paste(Image.open(io.BytesIO(step.request.images[-1].png)), (488 * index, 0))
    strip.save(ROOT / "docs/images/courier.png", optimize=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (parcel, errands, speed, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--worlds", type=int, default=20)
    arguments = parser.parse_args()
    parts[arguments.part](range(arguments.first_seed, arguments.first_seed + arguments.worlds))
