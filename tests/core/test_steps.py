import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.agent.layouts import layout_of
from parcelrun.evidence.context import Steps
from parcelrun.evidence.study import Study
from parcelrun.evidence.trial import Trial


@pytest.mark.slow
@given(st.lists(st.integers(0, 60), min_size=1, max_size=6))
def test_steps_read_lazily_and_in_any_order_hold_what_was_sent(finished, wanted):
    study = Study(finished)
    slot = study.find("p01-facts")
    trial = Trial(study.folder(slot), lazy=True)
    steps = Steps(trial, study.plan.agent)
    for step in wanted:
        assert trial.read_until(step)
        view = steps[step]
        request = layout_of(study.plan).decision(slot.condition, view.window, view.memory)
        assert request.sha256 == view.decision.prompt_sha256
        assert view.memory == tuple(map(steps.store_before(step).get, view.decision.reads))
        assert steps.window_before(step).frames == view.window.frames
    assert len(steps) == max(wanted) + 1
