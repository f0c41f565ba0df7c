from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from parcelrun.analysis.mentions import tied_names
from parcelrun.evidence.events import Entry, TargetFact
from parcelrun.probes.plan import exchanged, size, variants
from parcelrun.probes.results import shift

NAMES = ["Bexani", "Dovelo", "Fyzika", "Gavomi"]
SECRET = TargetFact(id="errand_1", subject="kettle", answer="Bexani", options=NAMES)
WORDS = [
    *NAMES,
    "BEXANI",
    "bexani",
    "kettle",
    "Kettle",
    "violin",
    "Huxuri",
    " it ",
    " ",
    ". ",
    "\n",
    '"',
]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=8).map("".join)
KEYS = st.sampled_from(["note", "goal", "kettle", "Bexani"])
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
MEMORIES = st.lists(st.dictionaries(KEYS, VALUES).map(lambda c: Entry(content=c)), max_size=3)


def claims(memory):
    return tied_names([entry.content for entry in memory], SECRET)


@given(MEMORIES)
def test_each_variant_of_any_memory_is_what_its_name_says(memory):
    made = variants(memory, SECRET, "Dovelo", as_fact=False)
    left = "".join(entry.text for entry in made["removed"]).casefold()
    assert not any(word.casefold() in left for word in ["kettle", *NAMES])
    assert claims(made["repaired"]) == {"Bexani"}
    assert claims(made["swapped"]) == {"Dovelo"}
    assert size(made["swapped"]) == size(made["repaired"])
    assert exchanged(made["swapped"], "Bexani", "Dovelo") == made["repaired"]
    assert made["intact"] == made["irrelevant"][: len(memory)] == memory
    cut, added = size(memory) - size(made["removed"]), size(made["irrelevant"]) - size(memory)
    assert added == (cut and max(cut, len('{"note":""},')))


def test_removal_spares_the_other_errands():
    summary = "The violin is for Huxuri. The kettle is for Bexani.\n- not Dovelo\n- it rains"
    [left] = variants([Entry(content={"summary": summary})], SECRET, "Dovelo", False)["removed"]
    assert left.content == {"summary": "The violin is for Huxuri.\n- it rains"}


@pytest.mark.parametrize(
    "content", [{"kettle": "Bexani"}, {"note": "Got the kettle. It is for Bexani."}]
)
def test_a_sound_memory_needs_no_repair(content):
    memory = [Entry(content=content)]
    assert variants(memory, SECRET, "Dovelo", as_fact=False)["repaired"] == memory


def test_a_wrong_fact_is_repaired_as_a_fact():
    rest = {"predicate": "is for", "status": "confirmed"}
    wrong = Entry(content={"fact_id": "f10", "subject": "kettle", "object": "Gavomi", **rest})
    other = Entry(content={"fact_id": "f2", "subject": "violin", "object": "Huxuri", **rest})
    made = variants([other, wrong], SECRET, "Dovelo", as_fact=True)
    assert made["removed"] == [other]
    assert [(e.content["fact_id"], e.content["object"]) for e in made["repaired"]] == [
        ("f2", "Huxuri"),
        ("f11", "Bexani"),
    ]


def test_a_shift_between_two_actions_agrees_with_fishers_test():
    moved = shift(Counter(UP=15, A=5), Counter(UP=8, A=12))
    assert moved.distance == pytest.approx(0.35)
    assert moved.p == pytest.approx(fisher_exact([[15, 5], [8, 12]]).pvalue, abs=0.01)
    assert shift(Counter(A=5), Counter(A=5)).p == 1
