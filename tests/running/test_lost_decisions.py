"""A kill at any record, among lost decisions, changes no press, seed or result."""

import json
import shutil
from random import Random

from support.server import REPLY
from support.studies import run, write_study

from parcelrun.evidence.context import Steps
from parcelrun.evidence.trace import TRACE
from parcelrun.evidence.trial import Trial
from parcelrun.games.starts import console_at_start, pair_rom
from parcelrun.models.caller import Signals
from parcelrun.models.protocol import Response
from parcelrun.study.loop import play_trial
from parcelrun.verify.trial import TraceAudit


class Erratic:
    """Its reply depends on the seed alone, and is bad more often than not after the first."""

    def __init__(self):
        self.sent = {}

    def ask(self, request, seed):
        random = Random(seed)
        if json.loads(request.text)["recent"] and random.random() < 0.65:
            return Response(text="No.")
        reply = REPLY | {"action": random.choice(["UP", "DOWN", "LEFT"]), "reason": str(seed)}
        return Response(text=json.dumps(reply))


def outcome(trial):
    lost = [each.step for each in trial.lost]
    replies = [call.answer.text for call in trial.calls if call.answer]
    return lost, replies, [action for _, _, action in trial.actions()], trial.stop.reason


def test_a_kill_at_any_record_changes_nothing(tmp_path):
    study = run(write_study(tmp_path / "study", memories=["window"], actions=8))
    [slot] = study.slots()
    signals = Signals(study.root)
    signals.reset()

    def play(folder):
        rom = pair_rom(study, slot.pair)
        with console_at_start(study.plan, slot.pair, rom, None) as console:
            play_trial(study.plan, study.sha256, slot, Trial(folder), console, Erratic(), signals)
        trial = Trial(folder)
        steps = Steps(trial, study.plan.agent)
        assert list(TraceAudit(study, slot, trial, trial.started, steps).problems()) == []
        return trial

    whole = play(tmp_path / "whole")
    assert len(whole.lost) >= 2
    lines = (whole.folder / TRACE).read_bytes().splitlines(keepends=True)
    for kept in range(1, len(lines)):
        folder = shutil.copytree(whole.folder, tmp_path / str(kept))
        (folder / TRACE).write_bytes(b"".join(lines[:kept]))
        assert outcome(play(folder)) == outcome(whole)
