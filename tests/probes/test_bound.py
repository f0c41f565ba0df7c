from dataclasses import replace

import pytest
from probes.stages import SHORT, errands_study, rehearsal

import parcelrun
from parcelrun.errors import CheckFailed
from parcelrun.evidence.context import AgentContext, PastDecision
from parcelrun.evidence.events import Observation
from parcelrun.evidence.study import Study, is_frozen
from parcelrun.study.dry_run import certify


def test_a_run_freezes_the_certificate(six_worlds):
    [check] = [check for check in Study(six_worlds).plan.checks if check.name == "chance bound"]
    assert check.passed
    assert check.detail.endswith("this covers window")


def test_parcel_has_no_such_check(finished):
    assert "chance bound" not in [check.name for check in Study(finished).plan.checks]


def test_it_holds_with_every_dial_turned(tmp_path):
    dials = {"count": 2, "recipients": 3, "delays": [1], "held": 2, "corrections": 1}
    agent = {"window_frames": 3, "max_actions_per_decision": 4}
    root = errands_study(tmp_path, dials | {"distractors": 1}, agent=agent)
    assert certify(rehearsal(root)).passed


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"errands": SHORT | {"cue": "visible"}}, "on the screen"),
        ({"environment": {"scenario": "errands", "errands": SHORT, "settle_cap": 10}}, "timing"),
        ({"memories": ("state", "facts")}, "every condition has a store"),
        (
            {"model": {"provider": "parcelrun.players.player:RandomPlayer", "name": "m"}},
            "model of window is a plug-in",
        ),
    ],
)
def test_what_cannot_be_certified_is_not(tmp_path, settings, reason):
    check = certify(rehearsal(errands_study(tmp_path, **settings)))
    assert not check.passed
    assert reason in check.detail


def keep_goal(context, before, decision):
    return {"goal": decision.reply.goal}


def keep_pictures(context, before, decision):
    return {"frames": (*before.frames, *context.window.frames)[-2:]}


def keep_last_arrow(context, before, decision):
    """Only a player that spells the secret in its presses gains by this."""
    blank = Observation(screen="unknown", landmarks=[], change="", place="", certainty="low")
    arrows = [past.reply for past in before.recent if past.reply.action != "A"][-1:]
    replies = [reply.model_copy(update={"observation": blank}) for reply in arrows]
    return {"recent": tuple(PastDecision(0, reply) for reply in replies)}


@pytest.mark.parametrize("leak", [keep_goal, keep_pictures, keep_last_arrow])
def test_a_leak_through_the_night_stops_the_study(tmp_path, monkeypatch, leak):
    follow = AgentContext.follow

    def leaky(context, decision):
        before = context.window
        follow(context, decision)
        if decision.ends_in_night:
            context.window = replace(context.window, **leak(context, before, decision))

    monkeypatch.setattr(AgentContext, "follow", leaky)
    root = errands_study(tmp_path, {"count": 1, "delays": [0]}, agent={"window_frames": 2})
    with pytest.raises(CheckFailed, match=r"chance bound: when `carrier` plays.*errand_1"):
        parcelrun.run_study(root, dry_run=False)
    assert not is_frozen(root)
