"""The cap on a whole study: it pauses, it is never passed, and it changes no result."""

import json
import multiprocessing
import os
import time
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import REPLY, Answer, Server
from support.studies import cli, rows, trials, write_study

import parcelrun
from parcelrun.budget import Budget, Cap, SharedCap, last_cap, share_cap
from parcelrun.evidence.trace import CallLog
from parcelrun.study.runner import Observer

PAYING = """
from parcelrun.memory.history import History

class Paying(History):
    def write(self, store, turn):
        turn.charge("embedding", 0.25)
        return super().write(store, turn)
"""


class Listener(Observer):
    def __init__(self):
        self.said = ""

    def quoted(self, bill):
        self.bill = bill
        self.said += str(bill)

    def noted(self, sentence):
        self.said += sentence


def run(root, **options):
    parcelrun.run_study(root, dry_run=False, **options)


def billed(server):
    return sum(seen.tokens[0] + 4 * seen.tokens[1] for seen in server.ledger) / 1e6


def presses(root):
    return {
        id: [action.button for _, _, action in trial.actions()]
        for id, trial in trials(root).items()
    }


@pytest.mark.slow
def test_32_trials_never_pass_the_cap_and_a_higher_one_gives_the_same_presses(tmp_path):
    with Server(lambda *_: Answer(delay=0.05)) as server:
        model = server.model(max_output_tokens=400)
        capped = write_study(tmp_path / "a", model, ["window"], pairs=32, actions=3)
        with pytest.raises(parcelrun.Halted, match=r"cap of \$0.04.*--max-cost"):
            run(capped, jobs=32, max_cost=0.04)
        reserve = max(
            call.started.reserve for trial in trials(capped).values() for call in trial.calls
        )
        assert 32 * reserve > 0.04  # so trials had to wait for each other
        assert 0.04 - 1.5 * reserve < billed(server) <= 0.04
        calls = len(server.ledger)
        with pytest.raises(parcelrun.Halted, match=r"cap of \$0.04"):
            run(capped, jobs=1)
        assert billed(server) <= 0.04
        run(capped, jobs=8, max_cost=1)
    assert calls < len(server.ledger) == 96
    table = rows(capped)
    assert {row["stop_reason"] for row in table} == {"ACTION_BUDGET_EXHAUSTED"}
    assert sum(row["total_cost"] for row in table) == pytest.approx(billed(server))
    free = write_study(tmp_path / "b", memories=["window"], pairs=32, actions=3)
    run(free)
    assert presses(capped) == presses(free)


def test_a_call_of_unknown_cost_counts_at_its_reserve(tmp_path):
    with Server(lambda *_: Answer(json.dumps(REPLY), usage={})) as server:
        write_study(tmp_path, server.model(max_output_tokens=10_000), ["window"], actions=9)
        with pytest.raises(parcelrun.Halted, match="unknown cost counts at the most"):
            run(tmp_path, max_cost=0.11)
    assert len(server.ledger) == 2


def test_a_paid_study_has_a_cap_that_a_resume_keeps(tmp_path):
    listener = Listener()
    usage = {"prompt_tokens": 2000, "completion_tokens": 500_000}  # $2 a call
    with Server(lambda *_: Answer(json.dumps(REPLY), usage=usage)) as server:
        write_study(tmp_path, server.model(), ["window"], actions=9)
        for _ in range(2):
            with pytest.raises(parcelrun.Halted, match=r"cap of \$5:"):
                run(tmp_path, observer=listener)
            assert len(server.ledger) == 2
        assert listener.said.count("Cap: $5 on the whole study, by default") == 2
        (tmp_path / "cap.json").unlink()
        with pytest.raises(parcelrun.Halted, match=r"cap of \$5:"):
            run(tmp_path)


def test_a_cap_that_the_user_set_outlives_a_failed_check(tmp_path, monkeypatch):
    with Server() as server:
        write_study(tmp_path, server.model(api_key_env="A_KEY"), ["window"])
        with pytest.raises(parcelrun.BadInput, match="A_KEY"):
            run(tmp_path, max_cost=0.000001)
        monkeypatch.setenv("A_KEY", "k")
        with pytest.raises(parcelrun.Halted, match="cap"):
            run(tmp_path)
    assert server.ledger == []
    assert last_cap(tmp_path).set_by_user


def test_a_model_with_no_price_is_said_to_be_uncapped_and_a_cap_is_refused(tmp_path):
    listener = Listener()
    with Server() as server:
        conditions = [
            {"id": "a", "model": server.model()},
            {"id": "b", "model": server.model(name="homemade", price=None)},
        ]
        write_study(tmp_path, actions=1, design="models", conditions=conditions)
        with pytest.raises(parcelrun.BadInput, match="cannot be enforced: homemade"):
            run(tmp_path, max_cost=1)
        run(tmp_path, observer=listener)
    assert "No cap applies to calls to homemade" in listener.said
    assert listener.bill.cap.dollars == 5


@pytest.mark.parametrize("cap", [0, -1, float("nan"), float("inf")])
def test_a_cap_must_be_an_amount(tmp_path, cap):
    with pytest.raises(parcelrun.BadInput, match="above 0"):
        run(write_study(tmp_path), max_cost=cap)


@pytest.mark.slow
def test_a_policys_charges_are_in_the_bill_and_under_the_cap(tmp_path):
    listener = Listener()
    write_study(tmp_path, memories=["charging:Paying"], actions=8)
    (tmp_path / "charging.py").write_text(PAYING)
    with pytest.raises(parcelrun.Halted, match="cap"):
        run(tmp_path, max_cost=1, observer=listener)
    assert listener.bill.paid
    assert listener.bill.high == pytest.approx(8 * 0.25, rel=0.05)
    (trial,) = trials(tmp_path).values()
    assert (len(trial.charges), trial.stop) == (3, None)


@pytest.mark.slow
def test_an_episode_takes_a_cap(tmp_path):
    write_study(tmp_path)
    (tmp_path / "model.yaml").write_text("{provider: scripted, name: reader}")
    files = ["--manifest", tmp_path / "manifest.yaml", "--model-config", tmp_path / "model.yaml"]
    done = cli("episode", *files, "--output", tmp_path / "out", "--max-cost", "0.001")
    assert done.returncode == 1
    assert "paused at its cap of $0.001" in done.stderr


ONE_DOLLAR = Cap(dollars=1, set_by_user=True)


def test_a_trial_waits_for_anothers_reserve(tmp_path):
    share_cap(tmp_path, ONE_DOLLAR, {})
    first = Budget(CallLog(tmp_path / "trials/first"), None)
    second = Budget(CallLog(tmp_path / "trials/second"), None)
    waits = []

    def wait(seconds):
        waits.append(seconds)
        if len(waits) == 3:
            first.settle(0.8, 0.1)

    first.reserve(0.8, wait)
    second.reserve(0.8, wait)
    assert len(waits) == 3
    second.settle(0.8, 0.8)
    with pytest.raises(parcelrun.Halted, match=r"\$0.9000 counted"):
        first.reserve(0.2, wait)


@pytest.mark.slow
def test_waiting_for_room_is_not_charged_to_a_trials_clock(tmp_path):
    with Server(lambda *_: Answer(json.dumps(REPLY), delay=0.4)) as server:
        model = server.model(max_output_tokens=100_000)  # a reserve of $0.40, so one at a time
        write_study(tmp_path, model, ["window"], pairs=4, actions=1)
        run(tmp_path, jobs=4, max_cost=0.5)
    calls = [trial.calls[0] for trial in trials(tmp_path).values()]
    calls.sort(key=lambda call: call.started.time)
    assert all(one.finished.time <= next.started.time for one, next in pairwise(calls))
    assert all(call.finished.elapsed < call.finished.latency + 0.3 for call in calls)


def hold_and_die(root):
    account = SharedCap(root, "killed", 0)
    account.hold(0.8)
    os._exit(1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_nobody_waits_for_a_dead_trial_and_its_ledger_corrects_its_row(tmp_path):
    share_cap(tmp_path, ONE_DOLLAR, {})
    process = multiprocessing.get_context("fork").Process(target=hold_and_die, args=(tmp_path,))
    process.start()
    process.join()
    other = SharedCap(tmp_path, "other", 0)
    began = time.monotonic()
    with pytest.raises(parcelrun.Halted):
        other.hold(0.8)
    assert time.monotonic() - began < 5
    SharedCap(tmp_path, "killed", 0)  # its call never reached its ledger, so it was never sent
    assert other.hold(0.8)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 40), st.integers(0, 100)), max_size=12))
def test_a_call_is_made_just_when_its_reserve_fits(tmp_path, calls):
    share_cap(tmp_path, ONE_DOLLAR, {"setup/live-1/a": 0.1, "0": 0.2})
    accounts = [
        SharedCap(tmp_path, "0", 0.2),
        SharedCap(tmp_path, "1", 0),
        SharedCap(tmp_path, "2", 0),
    ]
    spent = 3000  # in hundredths of a cent
    for trial, cents, percent in calls:
        if spent + 100 * cents > 10_000:
            with pytest.raises(parcelrun.Halted):
                accounts[trial].hold(cents / 100)
            continue
        assert accounts[trial].hold(cents / 100)
        accounts[trial].settle(cents * (percent - 100) / 10_000)
        spent += cents * percent
