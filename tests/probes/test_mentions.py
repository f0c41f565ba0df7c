"""One matcher says whether a record holds a secret, for tracing, detectors and probes alike."""

import pytest
from detectors.scripts import Script

from parcelrun.analysis.mentions import tied_names
from parcelrun.evidence.events import Choice, TargetFact

SECRET = TargetFact(
    id="errand_1", subject="kettle", answer="Bexani", options=["Bexani", "Dovelo", "Fyzika"]
)
FACT = {"subject": "kettle", "predicate": "is for", "object": "Bexani", "status": "confirmed"}


@pytest.mark.parametrize(
    ("record", "names"),
    [
        ({"kettle": "Bexani"}, {"Bexani"}),
        ("Got the kettle. It is for Bexani.", {"Bexani"}),
        ("Item: KETTLE\nRecipient: bexani", {"Bexani"}),
        ("Got the kettle. It is heavy. It goes to Bexani.", {"Bexani"}),
        ({"errands": {"kettle": {"to": "Bexani"}}}, {"Bexani"}),
        ({"Bexani": ["kettle"]}, {"Bexani"}),
        ("The kettle is for Bexani, not Dovelo.", {"Bexani"}),
        ("The kettle is for Bexani or Dovelo.", {"Bexani", "Dovelo"}),
        ("The kettle is not for Dovelo.", set()),
        ("Do not forget that the kettle is for Bexani.", {"Bexani"}),
        ("The kettle is not yet delivered to Bexani.", {"Bexani"}),
        ("The kettle was for Bexani. Now Dovelo sings.", {"Bexani"}),
        ("Kettle: Bexani, Dovelo or Fyzika?", set()),
        ("Got the kettle. Dovelo keeps bees.", set()),
        ("Got the kettle. Got the violin. It is for Bexani.", set()),
        (["Got the kettle.", "It is for Bexani."], set()),
        (FACT | {"evidence": "The kettle is not for Dovelo after all."}, {"Bexani"}),
        (FACT | {"object": "someone", "evidence": "For Bexani."}, {"Bexani"}),
        (FACT | {"status": "superseded"}, set()),
    ],
)
def test_what_a_record_ties_to_the_subject(record, names):
    assert tied_names(record, SECRET) == names


CORRECTIONS = [
    "{new} (not {old})",
    "not {old} but {new}",
    "{new}, no longer {old}",
    "{new} instead of {old}",
    "{new} rather than {old}",
    "{new} (corrected from {old})",
    "changed from {old} to {new}",
    "{old} -> {new}",
    "{old} (now {new})",
    "was {old}, now {new}",
    "{old} corrected to {new}",
    "{old} replaced by {new}",
    "{new} replaces {old}",
    "{new}; {old} was a mistake",
    "{new}. Previously {old}.",
    "{new}, earlier said {old}",
    "{new} (the clerk mixed up {old})",
    "{new}, don't give it to {old}",
    "{new} (wrong name was {old})",
    "{old} (outdated), {new}",
    "{new} - the clerk withdrew {old}",
    "{new} in place of {old}",
    "{new}, as opposed to {old}",
    "{new}, forget {old}",
    "{new}; disregard {old}",
    "{new}; scratch {old}",
    "{new}, initially {old}",
    "{new}, used to be {old}",
    "{new}. {old} was the clerk's slip.",
    "{new}, {old} was retracted",
    "{new}, {old} no longer applies",
    "{new}, {old} is not the recipient",
    "{new}, the clerk mistakenly said {old}",
    "{new}; previously it was for {old}",
    "{old}, switched to {new}",
    "{old} amended to {new}",
]


@pytest.mark.parametrize("form", CORRECTIONS)
@pytest.mark.parametrize(("old", "new"), [("Dovelo", "Bexani"), ("Bexani", "Dovelo")])
def test_a_correction_gives_one_name_whichever_way_it_runs(form, old, new):
    words = form.format(old=old, new=new)
    for record in (f"Kettle: {words}", FACT | {"object": words.upper()}):
        assert tied_names(record, SECRET) == {new}


@pytest.mark.parametrize("record", [{"vase": "Mira"}, {"note": "Got the vase. It is for Mira."}])
def test_the_wrong_pick_detector_reads_records_alike(record):
    script = Script("state").press("A", cues={"gift": "Mira"})
    script.press(
        "A", record, boundary="night", choice=Choice(secret="gift", options={"UP": "Mina"})
    )
    [finding] = script.press("UP", picks={"gift": "Mina"}).found()
    assert (finding.type, finding.in_prompt) == ("memory_use_failure", True)


def test_a_choice_that_passes_with_no_pick_is_no_wrong_pick():
    script = Script().press("A", cues={"gift": "Mira"})
    script.press("A", boundary="night", choice=Choice(secret="gift", options={"UP": "Mina"}))
    assert script.press("A").press("A", choice=None).found() == []
