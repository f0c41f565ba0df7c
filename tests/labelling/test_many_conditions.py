"""Blind studies of more than two conditions, from the run to the unblinding."""

import json
import zipfile

import pytest
from starlette.testclient import TestClient
from support.labelling import answer, reject_all
from support.server import Answer, Server
from support.studies import run, write_study

import parcelrun
from parcelrun.evidence.study import Study
from parcelrun.labelling.blinding import measure_blind
from parcelrun.labelling.collect import (
    Archive,
    adjudicator_session,
    labelling,
    rater_session,
    unblind,
)
from parcelrun.labelling.frozen import ratings, read_frozen, room_figures
from parcelrun.labelling.packet import Packet, write_packet
from parcelrun.web.viewer import viewer

pytestmark = pytest.mark.slow

ANIMALS = ("zebra", "quokka", "walrus", "gecko")
STEPS = 12


def client(app):
    return TestClient(app, base_url="http://127.0.0.1")


def run_with_one_rerun(root):
    """The walrus fails at its second decision until its trial is given up, and then recovers."""
    calls = []

    def script(number, body):
        calls.append(body["model"])
        failing = (2, 3, 4, 5, 6, 7, 9)  # the eighth is the control call
        if body["model"] == "walrus" and calls.count("walrus") in failing:
            return Answer(status=500, headers={"Retry-After": "0"})
        return Answer()

    with Server(script) as server:
        conditions = [
            {"id": f"{name}-id", "memory": "facts", "model": server.model(name=name)}
            for name in ANIMALS
        ]
        blocks = {"conditions": conditions, "analysis": {"raters": ["ann", "bob"]}}
        return run(write_study(root, actions=STEPS, design="models", **blocks), jobs=1)


def test_four_conditions_and_a_rerun_stay_blind_until_they_are_unblinded(tmp_path):
    root = tmp_path / "study"
    study = run_with_one_rerun(root)
    counted = {"p01-zebra-id", "p01-quokka-id", "p01r1-walrus-id", "p01-gecko-id"}
    assert {slot.id for slot in study.slots()} == counted | {"p01-walrus-id"}

    page = client(viewer(root))
    replies = [page.get("/api/trials")]
    listed = [trial["name"] for trial in replies[0].json()["trials"]]
    assert listed == ["p01-1", "p01-2", "p01-3", "p01-4"]
    for name in listed:
        replies.append(page.get(f"/api/runs/{name}/timeline"))
        replies.append(page.get(f"/api/runs/{name}/steps/{STEPS - 1}"))

    ann = reject_all(rater_session(root, "ann"))
    write_packet(ann.material, tmp_path / "packet.zip")
    bob = reject_all(rater_session(tmp_path / "packet.zip", "bob"))
    key, window = next(iter(bob.material.brief.windows.items()))
    bob.save({"kind": "opening", "run_id": window.run_id, "part": "memory"})
    bob.save(answer(bob, key, "CONFIRMED"))
    archive = Archive(Study(root))
    assert set(archive.round.trials.values()) == counted
    archive.import_labels(bob.book.path, None)

    judge = adjudicator_session(root)
    page = client(labelling(judge))
    replies.append(page.get("/api/work"))
    assert [dispute["key"] for dispute in replies[-1].json()["disputes"]] == [key]
    ruling = answer(judge, key, "CONFIRMED", notes="It is.", disputed=judge.disputes[0].label_ids)
    replies.append(page.post("/api/labels", json=ruling))
    assert {reply.status_code for reply in replies} == {200}
    seen = [reply.text for reply in replies]
    with zipfile.ZipFile(tmp_path / "packet.zip") as packet:
        seen += [packet.read(name).decode() for name in packet.namelist() if ".json" in name]
    assert not [name for name in ANIMALS if name in " ".join(seen)]

    withheld = parcelrun.report_study(root).trials
    assert [row["trial"] for row in withheld] == ["p01-X", "p01-Y", "p01-Z", "p01-X2"]
    report = parcelrun.unblind_study(root)
    confirmed = {row["trial"]: row["rater_confirmed_errors"] for row in report.trials}
    expected = dict.fromkeys(counted, 0) | {"p01-walrus-id": None}
    assert confirmed == expected | {archive.round.trials[window.run_id]: 1}
    names = json.loads((root / "annotations/unblinded.json").read_text())["arms"]
    assert list(names) == ["X", "Y", "Z", "X2"]
    assert sorted(names.values()) == sorted(f"{name}-id" for name in ANIMALS)
    frozen = read_frozen(Study(root))
    seen = sorted(rater.memory.verdicts for rater in measure_blind(frozen, study.slots()))
    assert seen == [0, 0, 1]  # the adjudicator is the third
    assert room_figures(frozen, counted) is None
    assert parcelrun.verify_study(parcelrun.export_study(root)).trials == 5


def test_each_of_sixty_four_conditions_has_its_own_blind_name_and_labels(tmp_path):
    model = {"provider": "scripted", "name": "random"}
    conditions = [{"id": f"c{number}", "memory": "window", "model": model} for number in range(64)]
    blocks = {"conditions": conditions, "analysis": {"raters": ["ann"]}}
    root = write_study(tmp_path / "study", actions=1, design="same", **blocks)
    run(root, jobs=1)
    listed = client(viewer(root)).get("/api/trials").json()["trials"]
    assert len({trial["name"] for trial in listed}) == 64
    ann = reject_all(rater_session(root, "ann"))
    write_packet(ann.material, tmp_path / "packet.zip")
    assert len(Packet(tmp_path / "packet.zip").brief.runs) == 64
    unblind(Study(root))
    names = json.loads((root / "annotations/unblinded.json").read_text())["arms"]
    assert len(names) == 64
    assert set(ratings(Study(root))) == {f"p01-{id}" for id in names.values()}
