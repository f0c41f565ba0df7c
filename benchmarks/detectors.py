"""Prints the figures of docs/measurements.md. Each seed takes about two seconds of CPU."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))  # ahead of this folder

from detectors.sweep import ACCIDENTS, FAULTS, runs, score


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def main(seeds: range) -> None:
    results = [run for seed in seeds for run in runs(seed)]
    row("Detector", "Faults", "Injected", "Found", "Proven", "False", "Precision", "Recall")
    for detector, n in score(results).items():
        faults = ", ".join(f"`{fault}`" for fault, (by, _) in FAULTS.items() if by == detector)
        precision, recall = n["found"] / (n["found"] + n["false"]), n["found"] / n["injected"]
        counts = (n[name] for name in ("injected", "found", "proven", "false"))
        row(f"`{detector}`", faults, *counts, f"{precision:.3f}", f"{recall:.3f}")
    print()
    row("Control", "Trials", "Decisions", "Accidents", "Oracle-proven", "Candidates")
    for control in ("clean", *ACCIDENTS):
        played = [run for run in results if run.fault == control]
        found = [finding for run in played for finding in run.others]
        names = sorted(finding.detector for finding in found if not finding.confirmed)
        totals = (sum(run.decisions for run in played), sum(run.injected for run in played))
        candidates = ", ".join(f"{names.count(name)} `{name}`" for name in dict.fromkeys(names))
        proven = len(found) - len(names)
        row(f"`{control}`", len(played), *(f"{n:,}" for n in totals), proven, candidates or 0)
    print()
    for run in results:
        if run.fault in FAULTS and (run.others or not run.hit):
            extra = [(finding.detector, finding.start_step) for finding in run.others]
            print(f"seed {run.seed}, {run.fault}: {'found' if run.hit else 'missed'}", *extra)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=6000)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    main(range(options.first_seed, options.first_seed + options.seeds))
