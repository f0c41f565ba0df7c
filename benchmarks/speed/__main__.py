"""The speed figures of docs/measurements.md. Name some parts to run only those."""

import os
import platform
import subprocess
import sys
import time
import traceback

from benchmarks.speed import (
    commands,
    decision,
    gym,
    long,
    parallel,
    press,
    replay,
    sealing,
    suite,
    viewer,
)
from benchmarks.speed.harness import heading, new_folder, row

TIMED = {
    "decision": decision.against_the_peer,
    "long": long.a_long_trial,
    "parallel": parallel.many_pairs_against_one,
    "probes": parallel.probes_side_by_side,
    "sealing": sealing.small_against_large,
    "commands": commands.small_against_large,
    "replay": replay.the_demo_and_its_replay,
    "gym": gym.against_the_bare_core,
    "press": press.against_a_bare_tool,
    "viewer": viewer.a_long_trial,
    "suite": suite.the_standard_suite,
}
# These modules time nothing, so they run side by side. Each prints its own targets.
SIMULATED = {"bills": "benchmarks.speed.bills", "looks": "benchmarks.looks"}
PARTS = [*TIMED, *SIMULATED]


def main(names: list[str]) -> None:
    """Run these parts. One that fails stops no other."""
    if unknown := [name for name in names if name not in PARTS]:
        sys.exit(f"There is no part '{unknown[0]}'. The parts are: {' '.join(PARTS)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    began = time.perf_counter()
    failed = run_timed([name for name in names if name in TIMED])
    failed += run_simulated([name for name in names if name in SIMULATED])
    print(f"\nIn all it took {time.perf_counter() - began:.0f} s.")
    if failed:
        sys.exit(f"These parts failed: {' '.join(failed)}")


def run_timed(names: list[str]) -> list[str]:
    """Run one part at a time, and end with a table of their targets. Returns those that failed."""
    figures = []
    failed = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        began = time.perf_counter()
        try:
            figures += TIMED[name](new_folder())
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"\nThis part took {time.perf_counter() - began:.0f} s.")
    if figures:
        print("\n## Targets\n")
        heading("Figure", "Measured", "Target")
        for figure in figures:
            row(*figure.cells())
    return failed


def run_simulated(names: list[str]) -> list[str]:
    """Run all these parts at once. Returns those that failed."""
    running = {}
    for name in names:
        command = [sys.executable, "-m", SIMULATED[name]]
        running[name] = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    for name, process in running.items():
        printed, _ = process.communicate()
        print(f"\n## {name}\n\n{printed}", end="", flush=True)
    return [name for name, process in running.items() if process.returncode]


if __name__ == "__main__":
    main(sys.argv[1:] or PARTS)
