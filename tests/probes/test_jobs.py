"""Probes that are asked side by side."""

import json
import os
import signal
import threading

import pytest
from probes.test_probing import config
from support.server import Answer, Server

import parcelrun
from parcelrun import BadInput, Halted, probe_study
from parcelrun.evidence.events import CallFinished, CallStarted
from parcelrun.evidence.study import Study
from parcelrun.probes.plan import ProbeCallLog, probe_sets
from parcelrun.study.runner import Observer


def press(answer):
    return json.loads(answer.text)["action"]


def most_in_flight(root):
    [probes] = probe_sets(Study(root))
    most = 0
    now = 0
    for event in ProbeCallLog(probes.folder, lazy=True).trace.read():
        now += isinstance(event, CallStarted) - isinstance(event, CallFinished)
        most = max(most, now)
    return most


def test_replies_out_of_order_and_retries_reach_their_own_questions(world):
    def script(number, body):
        if number in (2, 5):
            return Answer(status=500, headers={"Retry-After": "0.1"})
        return Answer(delay=0.6 if number in (1, 3, 4) else 0.05)

    probe_study(world, samples=2)
    with Server(script) as server:
        [probed] = probe_study(world, model_config=config(world, server), samples=2, jobs=6)
    alone, together = probe_sets(Study(world))
    assert (probed.data["answered"], probed.data["calls"], len(server.ledger)) == (16, 18, 18)
    ends = [together.answers[step].time for step in range(16)]
    assert ends != sorted(ends)
    for step, question in enumerate(together.plan.questions()):
        if question.prompt != question.point.prompts["removed"]:  # there, it guesses
            assert press(together.answers[step]) == press(alone.answers[step])
    parcelrun.verify_study(world)


@pytest.mark.slow
def test_the_cap_counts_calls_in_flight_and_pauses_only_when_nothing_more_fits(world):
    with Server(lambda *_: Answer(delay=0.1)) as server:
        settings = config(world, server, max_output_tokens=400)
        with pytest.raises(Halted, match=r"cap of \$0.03 is reached"):
            probe_study(world, model_config=settings, samples=8, max_cost=0.03, jobs=32)
        [paused] = probe_sets(Study(world))
        reserve = max(call.started.reserve for call in paused.record.calls)
        assert 0.03 - 1.1 * reserve < paused.record.spend().total <= 0.03
        assert 1 < most_in_flight(world) <= 0.03 / (0.9 * reserve)
        parcelrun.verify_study(world)
        [probed] = probe_study(world, model_config=settings, samples=8, jobs=8)
    assert probed.data["answered"] == len(server.ledger) == 64
    parcelrun.verify_study(world)


@pytest.mark.parametrize(("presses", "dropped"), [(1, 0), (2, 4)])
def test_ctrl_c_records_every_call_in_flight_and_a_second_drops_them(world, presses, dropped):
    class Impatient(Observer):
        def stopping(self):
            if presses == 2:
                signal.raise_signal(signal.SIGINT)

    def script(number, body):
        if number == 4:
            os.kill(os.getpid(), signal.SIGINT)
        return Answer(delay=1.5 if 1 <= number <= 4 else 0)

    with Server(script) as server:
        settings = config(world, server)
        with pytest.raises(Halted, match="Ctrl-C"):
            probe_study(world, model_config=settings, observer=Impatient())
        assert len(server.ledger) == 5
        parcelrun.verify_study(world)
        [probed] = probe_study(world, model_config=settings)
        for thread in threading.enumerate():  # a dropped call's late reply must write nothing
            if thread.name.endswith("(_work)"):
                thread.join()
    [probes] = probe_sets(Study(world))
    outcomes = [call.finished.outcome for call in probes.record.calls]
    assert outcomes.count("interrupted") == dropped
    assert len(server.ledger) == probed.data["calls"] == 8 + dropped
    parcelrun.verify_study(world)


def test_a_refused_key_costs_one_call_and_bad_jobs_none(world):
    with Server(lambda *_: Answer(status=401)) as server:
        with pytest.raises(BadInput, match="--jobs must be"):
            probe_study(world, model_config=config(world, server), jobs=0)
        with pytest.raises(Halted, match="not accepted"):
            probe_study(world, model_config=config(world, server), jobs=8)
    assert len(server.ledger) == 1
