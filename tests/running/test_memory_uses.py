"""What lookups and pictures mean for costs, the checks, tracing and probes."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.metered import Metered
from support.server import REPLY, Server, read_request
from support.studies import rows, run, write_study

import parcelrun
from parcelrun.analysis.timeline import Timeline
from parcelrun.analysis.tracing import trace_targets
from parcelrun.errors import CheckFailed
from parcelrun.evidence.study import Study
from parcelrun.evidence.trace import CallLog
from parcelrun.models.errors import TruncationWatcher
from parcelrun.models.protocol import Request, Response, Screenshot
from parcelrun.report.questions import findings
from parcelrun.study import estimate
from parcelrun.study.runner import Observer

ERRANDS = {"scenario": "errands", "errands": {"count": 2, "delays": [2]}}
MEMORIES = ("window", "retrieval", "album", "context", "snaps:Snaps", "shy:Shy")
SNAPS = """
from parcelrun.evidence.events import Entry, MemoryChange
from parcelrun.memory.history import Window

class Snaps(Window):
    def read(self, store):
        return list(store)[-16:]

    def write(self, store, turn):
        entry = Entry(content={}, screenshot=turn.frame_sha256)
        return [MemoryChange(operation="add", key=str(turn.step), entry=entry)]
"""
SHY = """
from parcelrun.memory.history import Retrieval

class Shy(Retrieval):
    def search(self, store, lookup):
        return []
"""


class Listener(Observer):
    def quoted(self, bill):
        self.bill = bill


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    root = tmp_path_factory.mktemp("played")
    (root / "snaps.py").write_text(SNAPS)
    (root / "shy.py").write_text(SHY)
    run(write_study(root, memories=MEMORIES, actions=30, environment=ERRANDS))
    return root


def test_the_estimate_of_memory_tokens_is_near_what_memory_added(played):
    by_condition = {row["condition"]: row for row in rows(played)}
    window = by_condition["window"]
    assert (window["memory_tokens"], window["lookups"], window["memory_total_cost"]) == (0, 0, 0)
    for id in ("retrieval", "album", "context"):
        row = by_condition[id]
        added = row["input_tokens"] - row["calls"] * window["input_tokens"] / window["calls"]
        assert row["memory_tokens"] == pytest.approx(added, rel=0.2)
        dearer = row["total_cost"] - window["total_cost"]
        assert row["memory_total_cost"] == pytest.approx(dearer, rel=0.1)
    album = by_condition["album"]
    assert (album["lookups"], album["retry_cost"]) == (2, 0)
    assert album["lookup_cost"] == album["memory_cost"] > 0


def test_tracing_follows_a_secret_through_lookups_and_pictures(played):
    study = Study(played)
    broken = {}
    for slot in study.slots():
        traced = trace_targets(Timeline(study.plan, study.trial(slot)), slot.condition)
        broken[slot.condition.id] = {each.broken for each in traced}
    assert broken == {
        **{id: {None} for id in ("retrieval", "album", "context", "snaps")},
        "window": {"kept"},
        "shy": {"retrieved"},
    }


def test_probes_edit_results_and_pictures_and_say_what_cannot_be_swapped(played):
    [result] = parcelrun.probe_study(played)
    for id in ("retrieval", "album", "context", "snaps"):
        assert result.conditions[id].accuracy["intact"] == 1
    assert result.conditions["retrieval"].picks["swapped"] == {"decoy": 2}
    assert result.conditions["shy"].accuracy["repaired"] == 1
    assert result.unswapped == {"album": 2, "context": 2}
    assert "On album, no swapped memory could be made at 2 choices" in findings(result)
    parcelrun.verify_study(played)


def test_no_request_of_removed_holds_the_secret(played):
    with Server() as server:
        parcelrun.probe_study(
            played, model="openai-compatible:m", base_url=server.url, variants=["removed"]
        )
        reasons = [server.player.ask(read_request(seen.body), 0).text for seen in server.ledger]
    assert reasons
    assert all("so I guess" in reason for reason in reasons)


def test_a_cut_is_seen_though_each_request_has_one_more_picture(tmp_path):
    watcher = TruncationWatcher(CallLog(tmp_path))
    request = Request("system", "", (), "{}")
    found = []
    for _ in range(14):
        images = (*request.images, Screenshot("", b"x" * 2000))
        request = replace(request, text=request.text + "x" * 400, images=images)
        found.append(watcher.evidence(request, min(4096, 800 + 320 * len(images))))
    assert found[:11] == [None] * 11
    assert "stays at 4,096" in found[11]


@pytest.mark.parametrize("memory", ["album", "context"])
def test_the_bill_covers_what_is_spent_and_the_live_check_sends_every_picture(tmp_path, memory):
    listener = Listener()
    agent = {"context_decisions": 20, "memory_max_images": 6}
    with Metered() as server:
        write_study(
            tmp_path, server.model(), [memory], actions=30, environment=ERRANDS, agent=agent
        )
        parcelrun.check_study(tmp_path, live=True, observer=listener)
        most = max(len(read_request(seen.body).images) for seen in server.ledger)
        before = server.billed
        run(tmp_path)
    assert most == 1 + (20 if memory == "context" else 6)
    assert listener.bill.low == pytest.approx(server.billed - before, rel=0.2)
    assert listener.bill.high > 1.5 * listener.bill.low  # each choice may take three presses


@pytest.mark.parametrize(
    ("found", "rule"),
    [
        ("list(store)", "a list of Entry"),
        ("[Entry(content={}, screenshot='1' * 64)]", "only a turn's `frame_sha256`"),
        ("[Entry(content={'n': next(COUNT)})]", "keep no state"),
    ],
)
def test_conformance_names_what_is_wrong_with_a_search(tmp_path, found, rule):
    header = "import itertools\nfrom parcelrun.evidence.events import Entry\n"
    code = SHY.replace("return []", f"return {found}")
    (tmp_path / "shy.py").write_text(f"{header}COUNT = itertools.count()\n{code}")
    with pytest.raises(CheckFailed, match=rule):
        run(write_study(tmp_path, memories=["shy:Shy"]))


def test_the_top_of_the_bill_covers_a_model_that_makes_every_lookup(tmp_path):
    listener = Listener()
    eager = json.dumps(REPLY | {"goal": "kettle", "lookup": "kettle", "action": "A"})
    with Metered() as server:
        server.player = SimpleNamespace(ask=lambda request, seed: Response(eager))
        write_study(tmp_path, server.model(), ["album"], actions=12, environment=ERRANDS)
        parcelrun.run_study(tmp_path, dry_run=False, observer=listener)
    assert listener.bill.calls == 3 * 12 >= len(server.ledger)
    assert server.billed / len(server.ledger) < listener.bill.high / listener.bill.calls
    assert "every decision makes all the lookups" in str(listener.bill)


@pytest.mark.parametrize(("full_at", "total"), [(1, 1 + 2 + 3 * 4), (4, 1 + 2 + 3 + 4 + 5 + 5)])
def test_a_context_is_billed_as_growing_past_the_sample_until_it_is_full(full_at, total):
    sample = SimpleNamespace(grows_until=full_at)
    assert estimate._extended([1, 2, 3], 6, sample) == total
