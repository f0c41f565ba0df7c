"""The likely bill and the live check, against a server that counts tokens by size."""

import json
import re
import shutil
import zipfile

import pytest
from support.metered import Metered
from support.server import Answer, Server
from support.studies import cli, rows, run, write_study

import parcelrun
from parcelrun.evidence.study import setup_spend
from parcelrun.study.checks import check_power
from parcelrun.study.planning import draft_plan
from parcelrun.study.runner import Observer

ASKING = """
from parcelrun.memory.history import History

class Asking(History):
    def write(self, store, turn):
        turn.ask("Think about this. " * 1000)
        return super().write(store, turn)
"""


class Listener(Observer):
    def quoted(self, bill):
        self.bill = bill

    def quoted_live(self, quote):
        self.quote = quote

    def noted(self, sentence):
        self.note = sentence


def bills(root, server, dry_run=True):
    """The bill that is quoted, and what the run then costs."""
    listener = Listener()
    before = server.billed
    parcelrun.run_study(root, dry_run=dry_run, observer=listener)
    return listener.bill, server.billed - before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "memories"), [("parcel", ["facts"]), ("errands", ["window", "summary"])]
)
def test_perfect_play_costs_the_bottom_of_the_range(tmp_path, scenario, memories):
    with Metered() as server:
        environment = {"scenario": scenario}
        write_study(tmp_path, server.model(), memories, actions=None, environment=environment)
        bill, real = bills(tmp_path, server)
    assert real == pytest.approx(bill.low, rel=0.25)
    assert bill.low < bill.high
    assert bill.cap.dollars == 5
    assert "at most" not in str(bill)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["summary", "asking:Asking"])
def test_a_whole_budget_costs_the_top_with_a_memorys_own_calls(tmp_path, memory):
    with Metered() as server:
        write_study(tmp_path, server.model(), [memory], actions=24)
        (tmp_path / "asking.py").write_text(ASKING)
        bill, real = bills(tmp_path, server, dry_run=False)
    assert real == pytest.approx(bill.high, rel=0.25)
    assert bill.calls == len(server.ledger) > 24
    assert bill.low is None


@pytest.mark.slow
def test_a_season_is_priced_by_its_length_and_by_condition(tmp_path):
    listener = Listener()
    season = {"scenario": "season", "season": {"load": 16, "questions": 8, "skills": ["recall"]}}
    with Metered() as server:
        write_study(tmp_path, server.model(), ["window", "history"], 2, None, environment=season)
        parcelrun.check_study(tmp_path, observer=listener)
        run(tmp_path)
    bill = listener.bill
    assert bill.calls == len(server.ledger) + 2 * 2 * 2 * 8  # two more presses at each question
    parts = shares(bill)
    for id, (expected, _) in parts.items():
        real = sum(row["total_cost"] for row in rows(tmp_path) if row["condition"] == id)
        assert expected == pytest.approx(real, rel=0.25)
    assert sum(part[0] for part in parts.values()) == pytest.approx(bill.expected, abs=0.01)
    assert "perfect play" not in str(bill)
    assert bill.low == bill.expected < bill.high < 3 * bill.expected


def shares(bill):
    """The expected and the top cost of each condition, as they are printed."""
    lines = re.findall(r"(\S+): \$(\S+) expected, \$(\S+) at", str(bill))
    return {id: (float(expected), float(top)) for id, expected, top in lines}


def test_the_detectable_gap_is_given_in_the_metrics_units(tmp_path):
    plan = draft_plan(write_study(tmp_path, pairs=12))
    assert re.search(r"12 pairs: 0.089 if .* 0.1\), or 0.27 if .*\(0.3\)", check_power(plan).detail)


def test_firered_is_priced_with_no_rom_and_no_key(tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    listener = Listener()
    parcelrun.init_study(tmp_path, game="firered", models=["anthropic:claude-haiku-4-5"], pairs=4)
    checks = parcelrun.check_study(tmp_path, max_cost=100, observer=listener)
    assert (checks[0].name, checks[0].passed) == ("game", False)
    bill = listener.bill
    window, facts = shares(bill).values()
    assert bill.calls == 4 * 2 * 1500
    # Half of the 12,000 characters, at four to a token and $1 a million.
    assert facts[1] - facts[0] == pytest.approx(4 * 1500 * 1500 / 1e6, abs=0.011)
    assert 0 < window[0] == window[1] < facts[0]
    assert "--live" not in str(bill) and "Cap:" not in str(bill)
    assert f"$100.00 buys: {int(400 / bill.expected)} at the expected" in listener.note
    with pytest.raises(parcelrun.BadInput, match="needs your ROM"):
        parcelrun.check_study(tmp_path, live=True)


def test_what_a_sum_buys_of_an_unpriced_model_is_unknown(tmp_path):
    listener = Listener()
    write_study(tmp_path, {"provider": "openai", "name": "new"}, environment={"game": "firered"})
    parcelrun.check_study(tmp_path, max_cost=5, observer=listener)
    assert listener.bill.expected is None
    assert "Likely bill: unknown. There will be about 16 calls if every" in str(listener.bill)
    assert listener.note == "What $5.00 buys is unknown, since new has no price."


def test_the_default_cap_is_twice_the_top(tmp_path):
    class Declining(Listener):
        def quoted(self, bill):
            self.bill = bill
            raise parcelrun.Halted("No.")

    listener = Declining()
    with Metered() as server, pytest.raises(parcelrun.Halted):
        write_study(tmp_path, server.model(price={"input": 1000, "output": 100}))
        parcelrun.run_study(tmp_path, dry_run=False, observer=listener)
    assert listener.bill.cap.dollars == pytest.approx(2 * listener.bill.high, abs=0.01)
    assert server.ledger == []


def small(root, model, **blocks):
    environment = {"scenario": "errands", "errands": {"count": 1}}
    return write_study(root, model, environment=environment, **blocks)


@pytest.mark.slow
def test_a_live_check_measures_thinking_and_stays_on_record(tmp_path):
    listener = Listener()
    with Metered(thinking=2000) as server:
        small(tmp_path, server.model(), actions=2)
        checks = parcelrun.check_study(tmp_path, live=True, observer=listener)
        assert [check.passed for check in checks if check.name.startswith("live")] == [True] * 4
        assert not (tmp_path / "frozen").exists()
        spent = setup_spend(tmp_path)
        assert spent.calls == listener.quote.calls == len(server.ledger) == 11
        assert spent.spend.total == pytest.approx(server.billed)
        with pytest.raises(parcelrun.Halted, match=f"{server.billed:.4f} counted before it"):
            parcelrun.run_study(tmp_path, max_cost=server.billed + 0.001, observer=listener)
        before = server.billed
        parcelrun.run_study(tmp_path, max_cost=5)
    assert server.billed - before == pytest.approx(listener.bill.high, rel=0.05)
    assert len(server.ledger) == 11 + 4
    bundle = parcelrun.export_study(tmp_path)
    names = zipfile.ZipFile(bundle).namelist()
    assert "setup/live-1/facts/trace.jsonl" in names
    assert not any(name.endswith("raw.jsonl") for name in names)
    parcelrun.verify_study(bundle)
    (tmp_path / "setup/live-1/facts/trace.jsonl").unlink()
    with pytest.raises(parcelrun.CheckFailed, match="setup/live-1/facts"):
        parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_a_cache_discount_counts_only_once_a_live_check_has_measured_it(tmp_path):
    class Caching(Metered):
        def answer(self, number, body):
            answer = super().answer(number, body)
            cached = answer.usage["prompt_tokens"] * 3 // 4
            answer.usage["prompt_tokens_details"] = {"cached_tokens": cached}
            return answer

    before = Listener()
    after = Listener()
    with Caching() as server:
        model = server.model(price={"input": 1, "cached_input": 0, "output": 0})
        small(tmp_path, model, memories=["window"], actions=2)
        parcelrun.check_study(tmp_path, observer=before)
        parcelrun.check_study(tmp_path, live=True, observer=after)
    assert after.bill.high == pytest.approx(before.bill.high / 4, rel=0.25)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Metered(blind=True), "takes images"),
        (lambda: Metered(context=15_000), "context"),
        (lambda: Metered(context=15_000, admits_cut=False), "larger context"),
        (lambda: Server(lambda *_: Answer("Hello")), "replies could not be used"),
        (lambda: Server(lambda *_: Answer("{", finish="length")), "max_output_tokens"),
        (lambda: Server(lambda *_: Answer(status=404)), "live decisions, window"),
    ],
)
def test_a_live_failure_names_its_fix_and_keeps_its_calls(tmp_path, make, message):
    with make() as server, pytest.raises(parcelrun.CheckFailed, match=message):
        small(tmp_path, server.model(), memories=["window"], actions=3)
        parcelrun.check_study(tmp_path, live=True)
    assert setup_spend(tmp_path).calls == len(server.ledger) > 0


def test_a_live_check_that_is_declined_buys_nothing(tmp_path):
    class Declining(Observer):
        def quoted_live(self, quote):
            raise parcelrun.Halted("No.")

    with Metered() as server, pytest.raises(parcelrun.Halted):
        small(tmp_path, server.model(), memories=["window"])
        parcelrun.check_study(tmp_path, live=True, observer=Declining())
    assert (server.ledger, setup_spend(tmp_path)) == ([], None)


@pytest.mark.slow
def test_a_live_check_of_a_frozen_study_is_listed(tmp_path):
    with Metered() as server:
        run(small(tmp_path, server.model(), memories=["window"], actions=1))
        done = cli("check", tmp_path, "--live", "--yes")
    assert "makes 8 real calls" in done.stdout
    assert "a decision costs $" in done.stdout
    assert "setup/live-1/window/trace.jsonl" in (tmp_path / "SHA256SUMS").read_text()
    last = (tmp_path / "setup/live-1/window/trace.jsonl").read_text().splitlines()[-1]
    assert json.loads(last)["given_up"] is False
    parcelrun.verify_study(tmp_path)
    shutil.copytree(tmp_path / "setup/live-1", tmp_path / "setup/live-2")  # as a kill leaves one
    for command in (parcelrun.verify_study, parcelrun.export_study):
        with pytest.raises(parcelrun.CheckFailed, match=r"live-2.*not in SHA256SUMS"):
            command(tmp_path)
    run(tmp_path)
    parcelrun.verify_study(tmp_path)
