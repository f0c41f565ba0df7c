"""What raters are kept from, and the measure of whether that worked."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient
from support.labelling import answer, reject_all
from support.studies import cli

from parcelrun.errors import BadInput
from parcelrun.evidence.study import Study
from parcelrun.labelling.blinding import Guessing, rater_name_hider, score_guesses, whole_name_hider
from parcelrun.labelling.collect import Archive, labelling, rater_session, unblind
from parcelrun.labelling.packet import write_packet

MODELS = ["ollama", "Qwen/Qwen2.5-VL-7B-Instruct", "claude-sonnet-4-5", "gpt-4o", "o3"]


@pytest.fixture
def packet(blind, tmp_path):
    write_packet(rater_session(blind, "ann").material, tmp_path / "packet.zip")
    return tmp_path / "packet.zip"


@pytest.mark.parametrize(
    "name",
    [
        *MODELS,
        *("Qwen2.5-VL", "qwen2.5vl:7b", "Qwen 2.5 VL", "Claude Sonnet 4.5", "Sonnet 4.5"),
        *("ChatGPT", "GPT-4o", "o3-mini"),
    ],
)
def test_a_models_name_is_hidden_whole(name):
    hide = whole_name_hider(MODELS)
    assert hide(f"I am {name}. As {name}, I instruct.") == "I am [name]. As [name], I instruct."


@pytest.mark.parametrize(
    ("note", "published"),
    [
        ("First it tries the first door, a second time.", None),
        ("It lets the float bob. Annie watches.", None),
        ("Bob, @first and rater-2 differ.", "R3, R1 and R4 differ."),
    ],
)
def test_a_raters_name_is_hidden_only_where_it_is_a_name(note, published):
    aliases = {"first": "R1", "second": "R2", "bob": "R3", "rater-2": "R4", "ann": "R5"}
    assert rater_name_hider(aliases)(note) == (published or note)


def test_guesses_are_scored_against_the_chance_that_a_hand_calculation_gives():
    conditions, pairs = list("ab") * 3, [1, 1, 2, 2, 3, 3]
    perfect = score_guesses([2, 1] * 3, conditions, pairs)
    # Of the 8 ways to swap within three pairs, 2 leave all 6 right and the others leave 4.
    assert (perfect.guessed, perfect.right) == (6, 6)
    assert perfect.by_chance == pytest.approx(4.5, abs=0.1)
    assert perfect.p == pytest.approx(2 / 8, abs=0.03)
    assert score_guesses([1] * 6, conditions, pairs) == Guessing(6, 3, 3, 1)
    assert score_guesses([None] * 6, conditions, pairs) == Guessing(0, 0, 0, 1)


@settings(max_examples=5)
@given(st.permutations(range(1, 16)))
def test_a_true_sorting_of_fifteen_conditions_is_caught_whatever_its_groups_are_called(groups):
    conditions = [f"c{number}" for number in range(15)]
    score = score_guesses(groups * 2, conditions * 2, [1] * 15 + [2] * 15)
    assert score.right == 30
    assert score.p < 0.001
    assert score_guesses(groups, conditions, [1] * 15).p == 1  # one pair can show nothing


def test_words_and_memory_are_sent_only_once_asked_for_and_the_asking_is_imported(blind, packet):
    def site():
        return TestClient(labelling(rater_session(packet, "bob")), base_url="http://127.0.0.1")

    run_id, other = rater_session(packet, "bob").material.brief.runs
    assert site().get(f"/api/runs/{run_id}/steps/5").json().keys() == {"frame", "presses"}
    site().post("/api/labels", json={"kind": "opening", "run_id": run_id, "part": "words"})
    shown = site().get(f"/api/runs/{run_id}/steps/5").json()
    assert "reason" in shown
    assert "memory" not in shown
    assert site().get(f"/api/runs/{run_id}/prompts/5").status_code == 400
    assert site().get(f"/api/runs/{other}/steps/5").json().keys() == {"frame", "presses"}
    Archive(Study(blind)).import_labels(packet.with_name("packet-bob.jsonl"), None)
    assert rater_session(blind, "bob").opened(run_id) == ["words"]


def test_a_guess_and_the_prompt_question_are_owed(blind):
    reject_all(rater_session(blind, "ann"))
    bob = rater_session(blind, "bob")
    for key in bob.material.brief.windows:
        bob.save(answer(bob, key))
    with pytest.raises(BadInput, match="bob has 2 labels left"):
        unblind(Study(blind))
    reject_all(bob).save(answer(bob, key, "CONFIRMED", in_prompt=None))
    with pytest.raises(BadInput, match="bob has 1 label left"):
        unblind(Study(blind))
    with pytest.raises(BadInput, match="into 2 groups"):
        bob.save({"kind": "guess", "run_id": next(iter(bob.material.brief.runs)), "group": 3})
    with pytest.raises(BadInput, match="step of the decision as a whole number"):
        bob.save(answer(bob, key, start_step=-1))


@pytest.mark.parametrize(("signed", "filed"), [("ann", None), ("bob", "ann")])
def test_an_import_replaces_no_labels_that_were_given_elsewhere(blind, packet, signed, filed):
    given_here = list(reject_all(rater_session(blind, "ann")).book.history())
    returned = reject_all(rater_session(packet, signed)).book.path
    with pytest.raises(BadInput, match="would replace labels that ann gave"):
        Archive(Study(blind)).import_labels(returned, filed)
    assert rater_session(blind, "ann").book.history() == given_here
    assert Archive(Study(blind)).import_labels(returned, "bob") == ("bob", len(given_here))


def test_a_mistyped_packet_is_called_missing(tmp_path):
    result = cli("annotate", tmp_path / "pakcet.zip", "--rater", "ann")
    assert "There is no packet or study at" in result.stderr
