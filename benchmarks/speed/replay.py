"""The demo, and then its `verify` against the bare core, both held to one processor."""

import os
import time
from pathlib import Path

from benchmarks.speed.harness import Figure, heading, row, timed
from parcelrun.emulator import Emulator
from parcelrun.evidence.study import Study
from parcelrun.games.starts import feed, pair_rom


def the_demo_and_its_replay(scratch: Path) -> list[Figure]:
    """`verify` adds about the same to any decision, so the ratio falls with an action's frames."""
    heading("Scenario", "Decisions", "Frames each", "`demo`, s", "Bare core, s", "`verify`, s")
    return [*_figures(scratch, "parcel"), *_figures(scratch, "rounds")]


def _figures(scratch: Path, scenario: str) -> list[Figure]:
    """The demo has written its report, so `verify` checks those rows too."""
    root = scratch / scenario
    demo = timed("demo", "--scenario", scenario, "--out", root).seconds
    study = Study(root)
    hold = study.plan.timing.hold_frames
    decisions = 0
    frames = 0
    plays = []
    for slot in study.slots():
        trial = study.trial(slot)
        decisions += len(trial.decisions)
        inputs = list(slot.pair.inputs)
        for _, _, action in trial.actions():
            inputs += [(action.button, hold), ("WAIT", action.frames - hold)]
            frames += action.frames
        plays.append((pair_rom(study, slot.pair), inputs))
    processors = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(processors)})
    try:
        began = time.perf_counter()
        for rom, inputs in plays:
            with Emulator(rom) as emulator:
                feed(emulator, inputs)
        bare = time.perf_counter() - began
        whole = timed("verify", root).seconds
    finally:
        os.sched_setaffinity(0, processors)
    size = sum(path.stat().st_size for path in root.glob("trials/**/*.*")) / decisions / 1000
    row(f"`{scenario}`", f"{decisions:,}", f"{frames / decisions:.0f}", demo, bare, whole)
    speed = f"`verify`'s speed on `{scenario}`, against the bare core's"
    return [
        Figure(speed, bare / whole, 0.7, is_floor=True),
        Figure(f"Evidence for a decision of `{scenario}`", size, 15, "{:.1f} KB"),
    ]
