"""The benchmark's sweep on a few seeds, and a faulty player in a real study."""

import pytest
from courier.playing import play, study
from detectors.sweep import ACCIDENTS, FAULTS, faulty, score
from support.studies import run, write_study

from parcelrun.analysis.detectors import DETECTORS, detect
from parcelrun.analysis.timeline import Timeline
from parcelrun.errors import BadInput
from parcelrun.manifest.model import ModelSettings
from parcelrun.players import reader
from parcelrun.players.reader import make_player

pytestmark = pytest.mark.slow


def test_every_injected_fault_is_found_once_and_nothing_else(results):
    assert {result.fault for result in results} == {*reader.FAULTS, "clean"} - {"restart"}
    scores = score(results)
    assert scores.keys() == DETECTORS.keys()
    for detector, counts in scores.items():
        assert counts["found"] == counts["injected"] > 0, detector
        assert counts["false"] == 0, detector


def test_misread_screens_and_slipped_presses_are_never_proven(results):
    for accident in ACCIDENTS:
        played = [result for result in results if result.fault == accident]
        assert sum(result.injected for result in played) > 20
        assert not [finding for result in played for finding in result.others if finding.confirmed]


def test_a_wrong_pick_is_always_proven(results):
    picks = [r.hit for r in results if FAULTS.get(r.fault, [""])[0] == "wrong_pick"]
    assert {(hit.standing, hit.type, hit.in_prompt) for hit in picks} == {
        ("oracle-proven", "omission", False),
        ("oracle-proven", "memory_use_failure", True),
    }


def test_a_study_can_name_a_fault(tmp_path):
    model = {"provider": "scripted", "name": "reader", "options": {"fault": "drop_name"}}
    done = run(write_study(tmp_path, model, ["facts"], actions=300), jobs=1)
    [trial] = map(done.trial, done.slots())
    [finding] = detect(Timeline(done.plan, trial))
    [secret] = trial.started.secrets
    places = [decision.reply.observation.place for decision in trial.decisions]
    houses = [step for step, place in enumerate(places) if place.endswith("House")]
    assert (finding.standing, finding.severity) == ("oracle-proven", "material")
    assert finding.start_step == houses[0] - 1
    assert finding.recovery_step == places.index(f"{secret.answer}'s House") - 1


@pytest.mark.parametrize("fault", reader.FAULTS)
def test_a_faulty_reader_keeps_nothing_and_plays_without_facts(fault):
    for scenario, memory in (("parcel", "state"), ("errands", "window")):
        steps = play(study(memory, options={"fault": fault}, scenario=scenario), 0, limit=12).steps
        forwards = [faulty(fault).ask(step.request, 1) for step in steps]
        assert forwards == [faulty(fault).ask(step.request, 1) for step in steps[::-1]][::-1]


def test_an_unknown_fault_is_refused_with_a_hint():
    with pytest.raises(BadInput, match=r"no fault 'slips'.*slip"):
        make_player(ModelSettings(provider="scripted", name="reader", options={"fault": "slips"}))
