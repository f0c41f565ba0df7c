"""A fault is planted at each link, in a real trial, and must be attributed to that link."""

import json
from dataclasses import replace

import pytest
from detectors.scripts import Script
from probes.stages import errands_study, rehearsal
from support.studies import write_study

from parcelrun.analysis.timeline import Timeline
from parcelrun.analysis.tracing import trace_targets
from parcelrun.evidence.events import Choice
from parcelrun.evidence.trial import Trial
from parcelrun.games.courier import phrases
from parcelrun.memory.facts import Facts
from parcelrun.memory.registry import BUILT_IN
from parcelrun.players.beliefs import IS_FOR
from parcelrun.players.reader import PLAYERS, Reader
from parcelrun.study import planning


class Hasty(Reader):
    """Asks to turn two pages at once, which would skip the clerk's cue."""

    def decide(self, scene, *rest):
        plan = super().decide(scene, *rest)
        return replace(plan, presses=["A", "A"]) if scene.text == phrases.HANDOVER else plan


class Unwriting(Reader):
    """Says the secret in its observation, but stores nothing of it."""

    def reply(self, *parts):
        answer = super().reply(*parts)
        memory = answer["memory"]
        memory["operations"] = [op for op in memory["operations"] if op["predicate"] != IS_FOR]
        return answer


class Overwriting(Reader):
    """Replaces each stored secret with a hunch, one decision later."""

    def reply(self, scene, noticed, beliefs, plan, form):
        answer = super().reply(scene, noticed, beliefs, plan, form)
        for fact in beliefs.facts.values():
            if fact.claim.predicate == IS_FOR and fact.active and fact.claim.object != "nobody":
                hunch = vars(fact.claim) | {"object": "nobody", "confidence": 0, "evidence": ""}
                answer["memory"]["operations"].append(
                    {"op": "supersede", "fact_id": fact.id, "kind": "objective", **hunch}
                )
        return answer


class Stubborn(Reader):
    """Misses every correction."""

    def notice(self, scene):
        return [] if scene.text.startswith("Sorry") else super().notice(scene)


class Contrary(Reader):
    """Knows the name, and picks the next one."""

    def decide(self, scene, beliefs, *rest):
        names = [sign.split()[-1] for sign in scene.signs]
        for claim in [c for c in beliefs.claims.values() if c.predicate == IS_FOR]:
            if claim.object in names:
                beliefs.learn([replace(claim, object=names[names.index(claim.object) - 1])])
        return super().decide(scene, beliefs, *rest)


class Unreading(Facts):
    def read(self, store):
        return [key for key in super().read(store) if store[key].content["predicate"] != IS_FOR]


@pytest.fixture
def traced(tmp_path, monkeypatch):
    def play(player=Reader, memory="facts", errands=None, policy=None, steps=300, **agent):
        monkeypatch.setitem(PLAYERS, "planted", player)
        if policy:
            monkeypatch.setitem(BUILT_IN, memory, policy)
        if errands:
            errands_study(tmp_path, errands, memories=[memory], agent=agent)
        else:
            write_study(tmp_path, memories=[memory], agent=agent)
        stage = rehearsal(tmp_path)
        [condition] = stage.plan.conditions
        return trace_targets(
            Timeline(stage.plan, stage.play("planted", condition, steps).trial), condition
        )

    return play


def links(secrets):
    return [secret.broken for secret in secrets]


FAULTS = [
    (None, {}),
    ("written", {"player": Unwriting}),
    ("kept", {"player": Overwriting}),
    ("kept", {"memory": "window"}),
    ("retrieved", {"policy": Unreading}),
    ("used", {"player": Contrary}),
]
BUSY = {"count": 4, "delays": [1], "held": 2, "distractors": 1, "corrections": 2}


@pytest.mark.parametrize(("link", "fault"), FAULTS)
def test_errands(traced, link, fault):
    assert links(traced(errands=BUSY, **fault)) == [link] * 4


@pytest.mark.parametrize(("link", "fault"), [*FAULTS, (None, {"player": Hasty})])
def test_parcel(traced, link, fault):
    # Several presses a decision are quicker; the short window keeps the cue out of it.
    [secret] = traced(**fault, max_actions_per_decision=8, window_decisions=4, steps=150)
    assert secret.broken == link
    assert secret.delay is not None


def test_a_cue_that_a_format_1_list_ran_past_was_not_shown(traced, monkeypatch):
    rules = planning.RULES.model_copy(update={"lists_end_at": "boundary"})
    monkeypatch.setattr(planning, "RULES", rules)
    [secret] = traced(player=Hasty, max_actions_per_decision=8, window_decisions=4, steps=150)
    assert (secret.broken, secret.delay) == ("shown", None)


def test_a_lucky_pick_hides_no_broken_link(traced):
    secrets = traced(errands={"count": 12, "recipients": 2, "delays": [0], "cue": "never"})
    assert links(secrets) == ["shown"] * 12
    assert {secret.right for secret in secrets} == {True, False}


@pytest.mark.parametrize("memory", ["state", "history", "summary"])
def test_every_policy_can_be_unbroken(traced, memory):
    assert links(traced(memory=memory, errands=BUSY, summary_interval=1)) == [None] * 4


def test_what_waits_for_the_next_summary_is_retrieved(traced):
    assert links(traced(memory="summary", errands=BUSY, summary_interval=200)) == [None] * 4


def test_an_evicted_secret_is_not_kept_though_its_neighbour_is(traced):
    secrets = traced(errands={"count": 2, "held": 2, "delays": [0]}, memory_max_records=1)
    assert links(secrets) == ["kept", None]


def test_a_missed_correction_was_not_written(traced):
    secrets = traced(Stubborn, errands=BUSY)
    assert (
        sorted((s.right, s.broken) for s in secrets)
        == [(False, "written")] * 2 + [(True, None)] * 2
    )


def test_with_the_cue_visible_only_use_can_fail(traced):
    errands = {"count": 2, "delays": [1], "cue": "visible"}
    assert links(traced(memory="window", errands=errands)) == [None] * 2
    assert links(traced(Contrary, "window", errands)) == ["used"] * 2


def test_a_secret_whose_choice_is_never_made_is_left_out(traced):
    errands = {"count": 3, "delays": [0, 2]}
    assert [(s.secret, s.delay) for s in traced(errands=errands, steps=5)] == [("errand_1", 0)]
    assert traced(errands=errands, steps=1) == []


class Stalling(Reader):
    """Presses A at every choice, which picks nobody."""

    def decide(self, scene, *rest):
        return replace(super().decide(scene, *rest), presses=["A"])


@pytest.mark.parametrize(("memory", "link"), [("facts", "used"), ("window", "kept")])
def test_a_choice_that_passes_with_no_pick_is_traced_as_a_miss(traced, memory, link):
    secrets = traced(Stalling, memory, {"count": 2, "delays": [0]})
    assert [(s.broken, s.picked, s.right) for s in secrets] == [(link, False, False)] * 2


def test_an_unwritten_cue_counts_though_its_choice_was_never_reached(traced):
    [secret] = traced(Unwriting, errands={"count": 1, "delays": [0]}, steps=1)
    assert (secret.broken, secret.step, secret.picked) == ("written", None, False)


def test_citations_are_judged_only_where_a_fact_held_the_secret(traced):
    class Silent(Reader):
        def reply(self, *parts):
            answer = super().reply(*parts)
            answer["memory"]["used"] = ["f99"]
            return answer

    errands = {"count": 1, "delays": [0]}
    assert traced(errands=errands)[0].cited is True
    assert traced(Silent, errands=errands)[0].cited is False
    assert traced(Unwriting, errands=errands)[0].cited is None
    assert traced(memory="history", errands=errands)[0].cited is None


@pytest.mark.parametrize(
    ("padding", "boundary", "link"), [(0, None, None), (0, "night", "kept"), (80, None, "kept")]
)
def test_the_window_carries_a_name_until_a_night_or_a_cut(tmp_path, padding, boundary, link):
    script = Script("window").press("A", cues={"gift": "Mira"})
    script.press("A", sees="x" * padding + "The vase is for Mira.")
    script.press("A", boundary=boundary, choice=Choice(secret="gift", options={"UP": "Mira"}))
    script.press("UP", picks={"gift": "Mira"})
    trial = Trial(tmp_path)
    trial.started, trial.decisions = script.started, script.decisions
    assert links(trace_targets(Timeline(script.plan, trial), script.plan.conditions[0])) == [link]


@pytest.mark.parametrize(
    ("note", "distractors", "written"),
    [
        ("Deliver {ITEM} -> {NAME}", 1, True),
        ("Errands:\n- {item}: {name} (pending)", 0, True),
        ("I have the {item}. It goes to {name}.", 0, True),
        ("Next stop: {name}", 1, True),
        ("The {item} is for {misspelt}.", 0, False),
        ("I have a {item} to deliver.", 0, False),
    ],
)
def test_free_form_records(traced, note, distractors, written):
    class Writer(Reader):
        def play(self, request, form, random):
            answer = super().play(request, form, random)
            text = "".join(record["recovery_plan"] for record in json.loads(request.text)["memory"])
            for cue in self.notice(self.see(request)):
                words = {"item": cue.subject, "name": cue.object, "misspelt": cue.object[:-1]}
                text = note.format(**words, ITEM=cue.subject.upper(), NAME=cue.object.upper())
            answer["memory"] = form.blank()["memory"] | {"recovery_plan": text}
            return answer

    [secret] = traced(Writer, "state", {"count": 1, "delays": [1], "distractors": distractors})
    assert secret.passed("retrieved") if written else secret.broken == "written"


def test_gossip_about_the_right_person_is_not_the_fact(traced):
    class Gossip(Reader):
        def play(self, request, form, random):
            answer, heard = super().play(request, form, random), self.see(request).text
            old = "".join(record["recovery_plan"] for record in json.loads(request.text)["memory"])
            new = "" if "is for" in heard else " ".join(heard.split())
            answer["memory"] = form.blank()["memory"] | {"recovery_plan": f"{old} {new}"}
            return answer

    errands = {"count": 1, "recipients": 2, "delays": [8], "distractors": 8}
    assert links(traced(Gossip, "state", errands)) == ["written"]
