"""What `view` says of a whole study, and what it must not give away."""

import asyncio
import shutil
import threading

import pytest

from parcelrun.errors import CheckFailed
from parcelrun.evidence.plan import PlannedHelper
from parcelrun.evidence.study import Study
from parcelrun.labelling.blinding import numbered_slots
from parcelrun.manifest.model import ModelSettings
from parcelrun.study.status import EVENTS_PER_TURN, RunStatus
from parcelrun.web.steps import timeline_of
from parcelrun.web.viewer import FrozenStudy


def test_what_a_paid_helper_model_spends_is_not_called_simulated(finished):
    frozen = FrozenStudy(finished)
    assert asyncio.run(frozen.overview()).simulated
    paid = PlannedHelper(model=ModelSettings(provider="openai", name="any"), pricing=None)
    frozen.study.plan.conditions[-1].helpers["chat"] = paid
    assert not asyncio.run(frozen.overview()).simulated


def test_a_trial_that_is_read_in_slices_has_the_totals_of_its_whole_trace(finished):
    study = Study(finished)
    status = RunStatus(study)
    status.look()
    for slot in study.slots():
        followed, trial = status.trials[slot.id], study.trial(slot)
        assert followed.stop == trial.stop.reason  # before any of it is read
        slices = 0
        while followed.behind:
            followed.read_turn()
            slices += 1
        assert slices > 1
        assert (followed.steps, followed.actions) == (trial.step, len(list(trial.actions())))
        assert followed.cost == followed.most_cost == trial.spend().total


def test_a_step_need_not_wait_for_an_overview_that_is_reading_the_traces(finished, monkeypatch):
    monkeypatch.setattr("parcelrun.web.viewer.READING_SECONDS", 60)

    async def chances_for_other_requests():
        overview = asyncio.create_task(FrozenStudy(finished).overview())
        chances = 0
        while not overview.done():
            chances += 1
            await asyncio.sleep(0)
        assert not overview.result().behind
        return chances

    lines = sum(path.read_bytes().count(b"\n") for path in finished.glob("trials/*/trace.jsonl"))
    assert asyncio.run(chances_for_other_requests()) >= lines / EVENTS_PER_TURN


def test_a_damaged_trace_stops_a_run_but_not_the_viewer(finished, tmp_path):
    root = shutil.copytree(finished, tmp_path / "damaged")
    trace = root / "trials/p01-facts/trace.jsonl"
    trace.write_bytes(trace.read_bytes().replace(b'"call":3,', b'"call":4,'))
    with pytest.raises(CheckFailed, match="the hash chain breaks"):
        RunStatus(Study(root)).refresh()
    frozen = FrozenStudy(root)
    while (overview := asyncio.run(frozen.overview())).behind:
        pass
    assert [trial.name for trial in overview.trials if trial.state == "damaged"] == ["p01-facts"]
    assert overview.spent.endswith("or more")


def test_the_hash_in_a_blind_report_does_not_give_the_numbering_of_trials(finished):
    study = Study(finished)
    numbering = numbered_slots(study)
    for digit in "0123456789abcdef":
        study.sha256 = digit * 64
        assert numbered_slots(study) == numbering


def test_a_running_trial_shows_steps_but_does_not_grow_while_its_timeline_is_made(
    study_copy, monkeypatch
):
    trace = study_copy / "trials/p01-facts/trace.jsonl"
    lines = trace.read_bytes().splitlines(keepends=True)
    trace.write_bytes(b"".join(lines[:61]))
    viewed = FrozenStudy(study_copy).trial("p01-facts")
    begun, may_end = threading.Event(), threading.Event()

    def slow_timeline(*arguments):
        begun.set()
        assert may_end.wait(30)
        return timeline_of(*arguments)

    async def visit():
        timeline = asyncio.create_task(viewed.timeline())
        await asyncio.to_thread(begun.wait)
        trace.write_bytes(b"".join(lines))
        later = asyncio.create_task(viewed.page_step(40))
        for step in range(20):
            assert (await viewed.page_step(step)).calls
            await asyncio.sleep(0)
        may_end.set()
        assert (await timeline).steps == 20
        assert (await later).calls

    monkeypatch.setattr("parcelrun.web.steps.timeline_of", slow_timeline)
    asyncio.run(visit())
