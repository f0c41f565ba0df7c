"""A step of a Gymnasium environment against the bare core on the same frames, in CPU time."""

import time
from pathlib import Path
from statistics import median

import gymnasium

from benchmarks.speed.harness import READER, Figure, heading, row, timed, write_study
from parcelrun.emulator import Emulator
from parcelrun.evidence.study import Study
from parcelrun.games.starts import feed, pair_rom

ROUNDS = 3
ACTIONS = 300  # at most
TARGET = 1.2


def against_the_bare_core(scratch: Path) -> list[Figure]:
    """Repeat the presses of a trial of each scenario, and give the medians."""
    heading("Scenario", "Bare core, ms", "A step, ms", "Ratio")
    figures = []
    for scenario in ("parcel", "errands", "season", "rounds"):
        environment = {"scenario": scenario}
        root = write_study(
            scratch / scenario, READER, ["facts"], 1, ACTIONS, environment=environment
        )
        timed("run", root, "--skip-dry-run")
        study = Study(root)
        rounds = [_round(study) for _ in range(ROUNDS)]
        bare, step, ratio = map(median, zip(*rounds, strict=True))
        row(f"`{scenario}`", bare, step, ratio)
        name = f"A Gymnasium step of `{scenario}`, against the bare core's"
        figures.append(Figure(name, ratio, TARGET))
    return figures


def _round(study: Study) -> tuple[float, float, float]:
    """Milliseconds an action, bare and as a step, for the presses of the study's trial."""
    plan = study.plan
    slot = study.slots()[0]
    actions = [action for _, _, action in study.trial(slot).actions()]
    hold = plan.timing.hold_frames
    with Emulator(pair_rom(study, slot.pair)) as emulator:
        feed(emulator, slot.pair.inputs)
        began = time.process_time()
        for action in actions:
            held = plan.scenario.wait_button if action.button == "WAIT" else action.button
            emulator.hold(held, hold)
            emulator.hold("WAIT", action.frames - hold)
        bare = time.process_time() - began
        last_screen = emulator.frame().rgb(1)
    with gymnasium.make(f"parcelrun:Courier-{plan.environment.scenario}-v1") as env:
        env.reset(seed=plan.trials.seed)
        numbers = [plan.environment.buttons.index(action.button) for action in actions]
        began = time.process_time()
        for number in numbers:
            screen = env.step(number)[0]
        stepped = time.process_time() - began
    assert (screen == last_screen).all(), "both must have played the same frames"
    return 1000 * bare / len(actions), 1000 * stepped / len(actions), stepped / bare
