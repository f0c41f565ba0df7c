"""Simulates studies with planned looks, under the product's own levels, test and rule.

Run it with: python -m benchmarks.looks
"""

import math
from dataclasses import dataclass

import numpy as np

from parcelrun.analysis.stats import ALPHA, holm, sign_flip_p
from parcelrun.early_stopping import alpha_spending, is_decisive

LOOKS = (8, 16, 24)
STUDIES = 4000
MOST_MEAN_PAIRS = 14  # at an effect of 1 standard deviation


@dataclass(frozen=True)
class Simulated:
    """What became of many studies."""

    claims: float  # the share whose report shows a difference in any comparison
    mean_pairs: float


def simulate(conditions: int, effect: float, studies: int) -> Simulated:
    """Each condition but the baseline gains `effect` standard deviations of the differences."""
    random = np.random.default_rng(conditions)
    levels = alpha_spending(LOOKS, conditions - 1)
    claims = 0
    played = 0
    for _ in range(studies):
        scores = random.normal(0, math.sqrt(0.5), (conditions, LOOKS[-1]))
        differences = scores[1:] - scores[0] + effect  # they share a baseline, as in a study
        for pairs, level in zip(LOOKS, levels, strict=True):
            raw = [sign_flip_p(own[:pairs]) for own in differences]
            ps = holm(dict(enumerate(raw))).values()
            if is_decisive(ps, level):
                break
        claims += min(ps) < level
        played += pairs
    return Simulated(claims / studies, played / studies)


def most_false_positives(studies: int) -> float:
    """ALPHA, with two standard errors of sampling."""
    return ALPHA + 2 * math.sqrt(ALPHA * (1 - ALPHA) / studies)


def main() -> None:
    """Print each figure beside its target, and fail if one is missed."""
    print(f"{STUDIES:,} simulated studies a line, with looks at {LOOKS} and normal scores.")
    limit = most_false_positives(STUDIES)
    met = []
    for conditions in (2, 5):
        share = simulate(conditions, 0, STUDIES).claims
        print(f"{conditions} equal conditions: {share:.1%} false positives (at most {limit:.1%}).")
        met.append(share <= limit)
    gain = simulate(2, 1, STUDIES)
    print(
        f"An effect of 1 SD: shown in {gain.claims:.1%}, after {gain.mean_pairs:.1f} of "
        f"{LOOKS[-1]} pairs on average (at most {MOST_MEAN_PAIRS})."
    )
    met.append(gain.mean_pairs <= MOST_MEAN_PAIRS)
    if not all(met):
        raise SystemExit("A target was missed.")


if __name__ == "__main__":
    main()
