"""The time that a trial takes to get its checksums, in a small study and in a large one."""

import os
import shutil
import time
from pathlib import Path
from statistics import median

from benchmarks.speed.harness import READER, Figure, heading, row, timed, write_study
from benchmarks.speed.replies import MISSION, SEED, world
from parcelrun.evidence.integrity import SUMS, checksum_trial, format_sums, merge_sums, read_sums
from parcelrun.evidence.study import TRIALS

EARLIER_TRIALS = (2, 2000)
ROUNDS = 21


def small_against_large(scratch: Path) -> list[Figure]:
    """Seal copies of one trial, in each study by turns. The earlier trials are only listed."""
    played = write_study(scratch / "played", READER, ["facts"], 1, MISSION, **world(SEED))
    timed("run", played, "--skip-dry-run")
    (trial,) = (played / TRIALS).iterdir()
    roots = [_listing(scratch / str(count), played, count) for count in EARLIER_TRIALS]
    rounds = []
    for number in range(ROUNDS):
        rounds.append([_seal(root, trial, f"new{number}") for root in roots])
    times = [median(column) for column in zip(*rounds, strict=True)]
    heading("Earlier trials", "Files listed", "Sealing a trial, ms", "Merging, once a run, ms")
    for count, root, sealing in zip(EARLIER_TRIALS, roots, times, strict=True):
        listed = len(read_sums(root))
        began = time.perf_counter()
        merge_sums(root)
        row(f"{count:,}", f"{listed:,}", sealing, 1000 * (time.perf_counter() - began))
    small, large = times
    return [Figure("Sealing a trial after 2,000 others, against after 2", large / small, 1.2)]


def _listing(root: Path, played: Path, trials: int) -> Path:
    """A folder whose checksums list the played study's files so many times."""
    files = read_sums(played)
    sums = {}
    for number in range(trials):
        sums |= {f"{number}/{name}": digest for name, digest in files.items()}
    root.mkdir()
    (root / SUMS).write_text(format_sums(sums))
    return root


def _seal(root: Path, trial: Path, name: str) -> float:
    folder = shutil.copytree(trial, root / TRIALS / name, copy_function=os.link)
    began = time.perf_counter()
    checksum_trial(root, folder)
    return 1000 * (time.perf_counter() - began)
