"""The same play in other words has the same findings."""

import re

import pytest
from detectors.sweep import FAULTS, findings
from hypothesis import given, settings
from hypothesis import strategies as st

from parcelrun.analysis.timeline import Timeline
from parcelrun.analysis.tracing import trace_targets
from parcelrun.evidence.events import Decision

FREE_TEXT = {"goal", "reason", "landmarks", "change", "place"}
FREE_TEXT |= {"subject", "predicate", "object", "evidence"}
SYNONYMS = {
    "dead end": ["cul-de-sac", "pond with one exit", "no way through"],
    "deliver": ["bring", "take", "hand"],
    "is for": ["goes to", "belongs to"],
    "holds": ["has", "contains"],
    "carries": ["has", "is holding"],
    "nothing": ["no item", "empty"],
    "road": ["path", "way"],
    "town": ["city", "settlement"],
    "north": ["up"],
    "go": ["head", "walk"],
    "to do": ["pending", "open"],
    "_": [" "],
}
ITEMS = {"parcel": ["package", "box"], "banjo": ["instrument"], "receipt": ["slip"]}
FILLERS = ["", "", " (confirmed)", ", verify", "; not blocked", " - blocked?", ". Make sure"]
CASES = [str, str.upper, str.lower, str.title]
EXPECTED = {
    "errands": [],
    "parcel": [],
    "reworded-goal": [],
    "two-dead-ends": [],
    "no-claims-after-night": [],
    "cue-skipped": [],
    "facts-in-goal": [],
    "retry-says-confirmed": [("retried_path", 26)],
    "stale-objective": [("stale_fact", 35), ("stale_fact", 48)],
    "correction-reversed": [("wrong_pick", 8)],
}


def reword(value, random, synonyms, free=False):
    """Each text is reworded apart, so that no two need stay alike."""
    if isinstance(value, dict):
        return {key: reword(v, random, synonyms, key in FREE_TEXT) for key, v in value.items()}
    if isinstance(value, list):
        return [reword(item, random, synonyms, free) for item in value]
    if not (free and isinstance(value, str)):
        return value
    for word, others in synonyms.items():
        pattern = word if word == "_" else rf"\b{word}\b"
        value = re.sub(pattern, random.choice([word, *others]), value, flags=re.IGNORECASE)
    value = value.rstrip(".!") + random.choice(FILLERS) + random.choice(["", ".", "!"])
    return random.choice(CASES)(value.replace(". ", random.choice([". ", "; ", "! "])))


def require_same_findings(random, plan, scenario, started, decisions):
    """Calling the item something else may change a wrong pick's type and standing, but no more."""

    def found(synonyms):
        records = [reword(d.model_dump(), random, synonyms) for d in decisions]
        return findings(plan, scenario, started, list(map(Decision.model_validate, records)))

    def events(some):
        return [(f.detector, f.prior_step, f.start_step, f.recovery_step) for f in some]

    original = findings(plan, scenario, started, decisions)
    assert found(SYNONYMS) == original
    assert events(found(SYNONYMS | ITEMS)) == events(original)


@pytest.mark.parametrize("fault", ["clean", "misread", "slip", *FAULTS])
@settings(max_examples=3)
@given(random=st.randoms(use_true_random=True))
def test_scripted_play_reworded(results, fault, random):
    run = random.choice([run for run in results if run.fault == fault])
    require_same_findings(random, *run.played)


@pytest.mark.parametrize("name", EXPECTED)
@settings(max_examples=5)
@given(random=st.randoms(use_true_random=True))
def test_a_real_models_replies_reworded(played, name, random):
    plan, trial = played[name]
    require_same_findings(random, plan, plan.scenario, trial.started, trial.decisions)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_models_replies_as_they_are(played, name):
    plan, trial = played[name]
    found = findings(plan, plan.scenario, trial.started, trial.decisions)
    assert [(finding.detector, finding.start_step) for finding in found] == EXPECTED[name]
    broken = [
        t.broken for t in trace_targets(Timeline(plan, trial), plan.conditions[0]) if t.broken
    ]
    assert broken == {"correction-reversed": ["written"], "cue-skipped": ["shown"]}.get(name, [])
