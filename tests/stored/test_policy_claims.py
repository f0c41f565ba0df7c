"""A plan cannot spare its policy the rerun by describing one that no release had."""

import pytest

from parcelrun.evidence.study import Study
from parcelrun.verify.trial import memory_problems


@pytest.mark.parametrize(
    "claim",
    [
        {"policy_version": 99},
        {"policy_version": 0},
        {"policy_version": None},
        {"stateful": True},
        {"memory": "facts2"},
        {"memory": "own:Facts"},
    ],
)
def test_a_policy_that_never_was_is_a_problem(stored, claim):
    plan = Study(stored("paused")).plan
    assert not list(memory_problems(plan))
    forged = plan.condition("facts").model_copy(update=claim)
    [problem] = memory_problems(plan.model_copy(update={"conditions": [forged]}))
    assert "no release up to this one has the memory" in problem
