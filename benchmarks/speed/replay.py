"""The demo, and then its `verify` against the bare core, both held to one processor."""

import os
import time
from pathlib import Path

from benchmarks.speed.harness import Figure, heading, row, timed
from parcelrun.emulator import Emulator
from parcelrun.evidence.study import Study
from parcelrun.games.starts import feed, pair_rom


def the_demo_and_its_replay(scratch: Path) -> list[Figure]:
    """The demo has written its report, so `verify` checks those rows too."""
    root = scratch / "demo"
    demo = timed("demo", "--out", root).seconds
    study = Study(root)
    hold = study.plan.timing.hold_frames
    decisions = 0
    plays = []
    for slot in study.slots():
        trial = study.trial(slot)
        decisions += len(trial.decisions)
        inputs = list(slot.pair.inputs)
        for _, _, action in trial.actions():
            inputs += [(action.button, hold), ("WAIT", action.frames - hold)]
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
    heading("Decisions", "`demo`, s", "Bare core, s", "`verify`, s")
    row(f"{decisions:,}", demo, bare, whole)
    return [
        Figure("`verify`'s speed, against the bare core's", bare / whole, 0.7, is_floor=True),
        Figure("Evidence for a decision", size, 15, "{:.1f} KB"),
    ]
