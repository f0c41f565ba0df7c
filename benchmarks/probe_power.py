"""Calls needed to tell two players apart: 50% from 75% on `errands`, or 60% from 70% on `season`.

Both play real studies and answer real probes. Their worlds are then resampled, to find how many
give the report's own test 80% power. Prints the figures of docs/measurements.md.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import parcelrun
from parcelrun.analysis.results import gather
from parcelrun.analysis.stats import ALPHA, EXACT_PAIRS, FEWEST_PAIRS, sign_flip
from parcelrun.evidence.study import Study
from parcelrun.probes.results import by_world

ACCURACIES = (0.5, 0.75)
# On what was shown. The fifth that was not is always answered rightly, which makes 60% and 70%.
SEASON_ACCURACIES = (0.5, 0.625)
POWER = 0.8
LONGER = {"the default delays": [0, 2, 4, 8], "a delay of 12": [12]}


@dataclass(frozen=True)
class Method:
    scores: np.ndarray  # a row for each world: each player's share of right picks
    calls: float  # for one world, both players together


def trials(root: Path, worlds: int, delays: list[int]) -> Method:
    environment = {"scenario": "errands", "errands": {"delays": delays}}
    return played(root, worlds, environment, ACCURACIES, "facts")


def played(
    root: Path, worlds: int, environment: dict, accuracies: tuple[float, float], memory: str
) -> Method:
    reader = {"provider": "scripted", "name": "reader"}
    manifest = {
        "design": "models",
        "environment": environment,
        "trials": {"pairs": worlds},
        "conditions": [
            {"id": id, "memory": memory, "model": reader | {"options": {"accuracy": accuracy}}}
            for id, accuracy in zip("ab", accuracies, strict=True)
        ],
    }
    root.mkdir()
    (root / "manifest.yaml").write_text(json.dumps(manifest))
    parcelrun.run_study(root, dry_run=False)
    pairs = gather(Study(root), {}).complete
    calls = sum(trial["calls"] for pair in pairs for trial in pair)
    return Method(np.array([[t["progress"] for t in pair] for pair in pairs]), calls / worlds)


def probes(root: Path, variants: list[str]) -> Method:
    sets = parcelrun.probe_study(root, variants=variants)
    scores = np.array([[*by_world(found.replies, "intact").values()] for found in sets]).T
    return Method(scores, sum(found.data["calls"] for found in sets) / len(scores))


def worlds_needed(scores: np.ndarray, resamples: int) -> tuple[int, float]:
    """The fewest worlds that reach the power, and the power that they give."""
    gaps, random = scores[:, 1] - scores[:, 0], np.random.default_rng(0)
    for worlds in range(FEWEST_PAIRS, EXACT_PAIRS + 1):
        tests = [sign_flip(sample) for sample in random.choice(gaps, (resamples, worlds))]
        power = float(np.mean([test.p < ALPHA and test.mean > 0 for test in tests]))
        if power >= POWER:
            return worlds, power
    raise SystemExit("The players hardly differ in these worlds. Collect more.")


def compare(folder: Path, worlds: int, few: int) -> dict[str, Method]:
    """Only the cheapest form of each method is run on every world.

    A dearer form asks the same questions and more, so a few worlds give its number of calls.
    """
    shortest = trials(folder / "shortest", worlds, [0])
    intact = probes(folder / "shortest", ["intact"])
    methods = {"Trials, no delay": shortest}
    for name, delays in LONGER.items():
        longer = trials(folder / name, few, delays)
        assert (longer.scores == shortest.scores[:few]).all(), "the delay changed the picks"
        methods[f"Trials, {name}"] = Method(shortest.scores, longer.calls)
    methods["Probes, intact only"] = intact
    methods["Probes, all variants"] = Method(intact.scores, probes(folder / name, []).calls)
    return methods


def compare_season(folder: Path, worlds: int, few: int) -> dict[str, Method]:
    """The same for `season`. Each form has 40 questions, and a memory that can answer them all."""
    least = {"scenario": "season", "season": {"load": 40, "skills": ["recall"]}}
    shortest = played(folder / "shortest", worlds, least, SEASON_ACCURACIES, "facts")
    usual = played(folder / "usual", few, {"scenario": "season"}, SEASON_ACCURACIES, "album")
    return {
        "Trials, `recall` at a load of 40": shortest,
        "Trials, the default dials, with `album`": Method(shortest.scores, usual.calls),
        "Probes, intact only": probes(folder / "shortest", ["intact"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    scenarios = {"errands": compare, "season": compare_season}
    parser.add_argument("--scenario", choices=scenarios, default="errands")
    parser.add_argument("--worlds", type=int, default=400)
    parser.add_argument("--resamples", type=int, default=4000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        methods = scenarios[options.scenario](Path(folder), options.worlds, min(4, options.worlds))
    print("| Method | Right | Calls a world | Worlds | Power | Calls |\n" + "|---" * 6 + "|")
    for name, method in methods.items():
        worlds, power = worlds_needed(method.scores, options.resamples)
        right = "{:.1%}, {:.1%}".format(*method.scores.mean(0))
        cells = name, right, f"{method.calls:g}", worlds, f"{power:.0%}"
        print("|", " | ".join(map(str, cells)), f"| {worlds * method.calls:,.0f} |")


if __name__ == "__main__":
    main()
