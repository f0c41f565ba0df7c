"""How often the report's 95% intervals hold the true mean, on scores like those of our scenarios.

Run it with: python -m benchmarks.intervals
"""

from collections.abc import Callable

import numpy as np

from parcelrun.analysis.stats import Floats, Interval, estimate, sign_flip

STUDIES = 1000
PAIRS = (6, 12, 20)
POOL = 400_000  # draws, whose mean stands for the true one
RANDOM = np.random.default_rng(0)


def quiz(questions: int, accuracy: float) -> Floats:
    """Shares of right answers, in worlds that differ a little in difficulty."""
    chances = RANDOM.beta(60 * accuracy, 60 * (1 - accuracy), POOL)
    return RANDOM.binomial(questions, chances) / questions


def journey(area: float, stuck: float = 0) -> Floats:
    """Areas under the progress curve, of which some share get stuck near the start."""
    return np.where(RANDOM.random(POOL) < stuck, 0.1, RANDOM.normal(area, 0.05, POOL))


def coverage(pool: Floats, pairs: int, interval_of: Callable[[Floats], Interval | None]) -> str:
    """The share of studies whose interval holds the pool's mean. One with none is a miss."""
    truth = pool.mean()
    hits = 0
    for study in RANDOM.choice(pool, (STUDIES, pairs)):
        low, high = interval_of(study) or (None, None)
        hits += low is not None and high is not None and low <= truth <= high
    return f"{hits / STUDIES:.0%}"


def main() -> None:
    """Print the figures of docs/measurements.md."""
    cases = {
        "`season`: 60% against 45% of 40 questions": (quiz(40, 0.6), quiz(40, 0.45)),
        "`season`: 98% against 93%": (quiz(40, 0.98), quiz(40, 0.93)),
        "`errands`: 90% against 25% of 8": (quiz(8, 0.9), quiz(8, 0.25)),
        "`parcel`: areas of 0.66 against 0.60": (journey(0.66), journey(0.6)),
        "`parcel`: the same, but 15% of the first get stuck": (journey(0.66, 0.15), journey(0.6)),
    }
    print("| Scores | The first's mean, at 6, 12 and 20 pairs | The difference |\n|---|---|---|")
    for name, (first, second) in cases.items():
        own = [coverage(first, n, lambda scores: estimate(scores).interval) for n in PAIRS]
        gaps = [coverage(first - second, n, lambda d: sign_flip(d, 1).main_interval) for n in PAIRS]
        print(f"| {name} | {', '.join(own)} | {', '.join(gaps)} |", flush=True)


if __name__ == "__main__":
    main()
