import runpy
from pathlib import Path

import numpy as np
import pytest

POWER = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/probe_power.py"))


@pytest.mark.slow
def test_a_probe_costs_one_call_a_choice_and_a_trial_two_at_least(tmp_path):
    trials = POWER["trials"](tmp_path / "study", 1, [0])
    probes = POWER["probes"](tmp_path / "study", ["intact"])
    assert (trials.calls, probes.calls) == (2 * 8 * 2, 2 * 8)
    assert trials.scores.shape == probes.scores.shape == (1, 2)


def test_a_gap_in_every_world_needs_the_fewest_worlds():
    assert POWER["worlds_needed"](np.array([[0.5, 0.75]]), 20) == (6, 1)
