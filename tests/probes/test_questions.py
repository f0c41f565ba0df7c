"""Tracing and probes on the questions of `season`, whose names and words recur."""

from collections import Counter

import pytest
from courier.season_studies import season_study
from hypothesis import given
from hypothesis import strategies as st
from probes.stages import rehearsal
from support.studies import results, run

import parcelrun
from parcelrun.analysis.mentions import may_state, pairs_alone
from parcelrun.analysis.timeline import Timeline
from parcelrun.analysis.tracing import asked_questions, trace_targets
from parcelrun.evidence.events import TargetFact
from parcelrun.games.courier import phrases
from parcelrun.memory.facts import Facts
from parcelrun.memory.registry import BUILT_IN
from parcelrun.players.reader import PLAYERS, Reader
from parcelrun.players.season import notices_in

IN_WORDS = ["recall", "update", "link", "order", "count", "place"]
NAMES = ["Bexani", "Dovuno", "Kezuro", "Muzori"]
KETTLE = TargetFact(id="q", subject="red kettle", answer="Bexani", options=NAMES)


@pytest.mark.parametrize(
    ("record", "surely", "maybe"),
    [
        ("The red kettle is for Bexani.", True, True),
        ("blue lamp: Dovuno, red kettle: Bexani, red lamp: Kezuro, tin jug: Muzori", True, True),
        ({"red kettle": "Bexani", "blue kettle": "Dovuno"}, True, True),
        ({"red kettle": "Gavumi", "blue kettle": "Bexani"}, False, True),
        ("Bexani:\nredKettle", False, True),
        ({"kettle": {"red": "Bexani"}}, False, True),
        ("Bexani: blue lamp, red kettle", False, True),
        ("red kettle: Gavumi, blue kettle: Bexani", False, True),
        ("red kettle: Bexani, now Dovuno", False, True),
        ("The red kettle is not for Bexani.", False, True),
        ("I delivered kettle and lamp to Bexani.", False, False),
        ("The red lamp is for Bexani. The blue kettle is for Bexani.", False, False),
        ("The red kettle is for Dovuno.", False, False),
    ],
)
def test_the_strict_and_the_loose_search(record, surely, maybe):
    assert pairs_alone(record, KETTLE) == surely
    assert may_state(record, KETTLE.subject, KETTLE.answer) == maybe


@given(
    st.dictionaries(
        st.sampled_from(["red kettle", "blue kettle", "red lamp", "blue lamp"]),
        st.sampled_from([*NAMES, "Gavumi"]),
    ),
    st.sampled_from(["{} is for {}", "{}: {}", "{}->{}", "{1} gets the {0}"]),
    st.sampled_from([". ", ", ", "; ", "\n", " | ", " and "]),
)
def test_a_list_of_pairs_is_read_rightly_whatever_else_it_holds(pairs, form, between):
    text = between.join(form.format(item, name) for item, name in pairs.items())
    holds = pairs.get(KETTLE.subject) == KETTLE.answer
    assert pairs_alone(text, KETTLE) == holds
    assert may_state(text, KETTLE.subject, KETTLE.answer) or not holds


def rewriting(rewrite):
    """A reader that stores other operations in place of its own."""

    class Rewriter(Reader):
        def play_season(self, *parts):
            answer = super().play_season(*parts)
            answer["memory"]["operations"] = rewrite(answer["memory"]["operations"])
            return answer

    return Rewriter


class Unreading(Facts):
    def read(self, store):
        return []


class Lingering(Reader):
    """Looks at each page twice."""

    def play_season(self, sight, request, *rest):
        answer = super().play_season(sight, request, *rest)
        if sight.more and f'"place":"{sight.place}"' not in request.text:
            answer["action"] = "WAIT"
        return answer


class Denying(Reader):
    def play_season(self, *parts):
        return super().play_season(*parts) | {"action": "B"}


@pytest.fixture
def traced(tmp_path, monkeypatch):
    def play(skills, player=Reader, memory="facts", policy=None, **agent):
        """The first broken links of the questions that were shown."""
        monkeypatch.setitem(PLAYERS, "planted", player)
        if policy:
            monkeypatch.setitem(BUILT_IN, memory, policy)
        dials = {"load": 36, "questions": 12, "skills": skills}
        stage = rehearsal(season_study(tmp_path, [memory], dials, agent=agent))
        [condition] = stage.plan.conditions
        found = trace_targets(
            Timeline(stage.plan, stage.play("planted", condition, 99).trial), condition
        )
        assert all(each.broken is None for each in found if each.never_shown)
        return {each.broken for each in found if not each.never_shown}

    return play


@pytest.mark.parametrize(
    ("link", "fault"),
    [
        (None, {}),
        (None, {"player": Lingering}),
        ("written", {"player": rewriting(lambda operations: [])}),
        ("kept", {"memory": "window"}),
        ("retrieved", {"policy": Unreading}),
        ("used", {"player": Denying}),
    ],
)
def test_a_planted_fault_is_found_at_its_link(traced, link, fault):
    assert traced(IN_WORDS, **fault) == {link}


def test_what_a_cap_pushed_out_was_not_kept(traced):
    assert traced(["recall"], memory_max_records=18) == {None, "kept"}


@pytest.mark.parametrize(("memory", "link"), [("album", None), ("retrieval", "unknown")])
def test_a_look_is_traced_in_pictures_and_never_in_words(traced, memory, link):
    assert traced(["look"], memory=memory) == {link}


def test_a_call_noted_without_its_day_is_unknown(traced):
    def undated(operations):
        return [op | {"object": "called"} for op in operations]

    assert traced(["order", "count"], rewriting(undated)) == {"unknown"}


def test_an_answer_that_was_worked_out_needs_no_clues(traced):
    known = {}  # by trade

    def joined(operations):
        made = []
        for op in operations:
            [notice] = notices_in(op["object"])
            words = known.setdefault(notice.words["trade"], {})
            words["item" if notice.phrase == phrases.FOR_TRADE else "name"] = notice.words
            if len(words) == 2:
                item = words["item"]["item"]
                name = words["name"]["name"]
                made.append(op | {"subject": item, "predicate": "goes to", "object": name})
        return made

    # The reader cannot read this form back, so it reaches the request and is not used.
    assert traced(["link"], rewriting(joined)) == {"used"}


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """Each reply's pick, by condition, skill and variant. `facts` is too small for the load."""
    root = tmp_path_factory.mktemp("questions")
    dials = {"load": 36, "questions": 14}
    study = run(
        season_study(root, ["facts", "album"], dials, pairs=2, agent={"memory_max_records": 12})
    )
    [result] = parcelrun.probe_study(root)
    asked = {}
    for slot in study.slots():
        asked |= {(slot.id, each.step): each for each in asked_questions(study.trial(slot))}
    picks = {}
    for reply in result.replies:
        question = asked[reply.point.trial, reply.point.step]
        skill = "never shown" if question.never_shown else question.question.skill
        by_variant = picks.setdefault((reply.point.condition, skill), {})
        by_variant.setdefault(reply.variant, Counter())[reply.pick, reply.action == "B"] += 1
    return root, picks


@pytest.mark.parametrize("memory", ["facts", "album"])
def test_each_edit_does_to_the_reader_what_it_is_meant_to(probed, memory):
    _, picks = probed
    assert set(picks[memory, "never shown"]) == {"intact"}
    for skill in [*IN_WORDS, "look"]:
        own = picks[memory, skill]
        assert set(own["removed"]) == {("other", True)}
        assert own["irrelevant"]["other", True] == own["intact"]["other", True]
        assert set(own.get("repaired", [])) == ({("right", False)} if skill != "look" else set())
        has_a_name = skill in ("recall", "update", "link", "order")
        assert set(own.get("swapped", [])) == ({("decoy", False)} if has_a_name else set())


def test_no_unbroken_question_is_missed_and_the_probes_verify(probed):
    root, _ = probed
    for trial in results(root).counted:
        assert "used" not in {choice.broken for choice in trial.choices}
    parcelrun.verify_study(root)
