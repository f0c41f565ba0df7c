"""Packets out, labels files back. Both come from someone else's machine."""

import codecs
import json
import re
import shutil
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.labelling import SECRETS, STEPS, answer, reject_all
from support.studies import cli

from parcelrun import limits
from parcelrun.errors import BadInput
from parcelrun.evidence.study import Study
from parcelrun.labelling.collect import Archive, rater_session
from parcelrun.labelling.packet import Packet, write_packet

EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=6)), max_size=4)
VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.none())


@pytest.fixture
def packet(blind, tmp_path):
    write_packet(rater_session(blind, "ann").material, tmp_path / "packet.zip")
    return tmp_path / "packet.zip"


@pytest.fixture
def returned(packet):
    return reject_all(rater_session(packet, "Bob")).book.path


def mangled(data, edits):
    for share, cut, put in edits:
        at = int(share * len(data))
        data = data[:at] + put + data[at + cut :]
    return data


def test_a_packet_shows_what_the_study_shows_and_names_nothing(blind, tmp_path):
    assert cli("annotate", blind, "--packet", tmp_path / "p.zip").returncode == 0
    here, away = rater_session(blind, "ann").material, Packet(tmp_path / "p.zip")
    assert away.brief == here.brief
    for run_id in here.brief.runs:
        for step in range(STEPS):
            scene = away.step(run_id, step)
            assert scene == here.step(run_id, step)
            assert away.png(run_id, scene.frame) == here.png(run_id, scene.frame)
    assert scene.reason.startswith("As [name], I go on.")
    assert "[name] saw it" in scene.memory[0]
    with zipfile.ZipFile(tmp_path / "p.zip") as archive:
        assert len({member.date_time for member in archive.infolist()}) == 1
        texts = [archive.read(name).decode() for name in archive.namelist() if ".json" in name]
        text = " ".join(texts + archive.namelist()).lower()
    assert not [secret for secret in SECRETS if secret in text]
    assert not re.search(r'"(time|cost|elapsed|detector|standing|note)"|\bann\b|p01', text)


def test_import_is_idempotent_and_an_older_file_undoes_nothing(blind, packet, returned, tmp_path):
    older = shutil.copy(returned, tmp_path / "older.jsonl")
    session = rater_session(packet, "bob")
    key, count = next(iter(session.book.current())), len(session.book.current())
    for verdict in ("CONFIRMED", "UNCERTAIN", "CONFIRMED"):
        session.save(answer(session, key, verdict, notes="Two\u2028lines\r\né"))
    mailed = codecs.BOM_UTF8 + returned.read_bytes().replace(b"\n", b"\r\n").rstrip()
    (tmp_path / "mailed.jsonl").write_bytes(mailed)
    result = cli("annotate", blind, "--import", tmp_path / "mailed.jsonl")
    assert result.stdout == f"Imported {count + 3} new labels by bob.\n"
    archive = Archive(Study(blind))
    assert archive.import_labels(returned, None) == archive.import_labels(older, None) == ("bob", 0)
    assert archive.book("bob").history() == session.book.history()
    with pytest.raises(BadInput, match="repeats one that was filed under bob"):
        archive.import_labels(returned, "ann")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"round_id": "0" * 16}, "another study"),
        ({"run_id": "0" * 16}, "unknown trial"),
        ({"recovery_step": STEPS}, f"ends at step {STEPS - 1}"),
        ({"verdict": "CONFIRMED"}, "type of error"),
        ({"verdict": "maybe"}, "verdict"),
        ({"rater": "ann"}, "one rater"),
        ({"rater": "../x"}, "rater"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(blind, returned, change, problem):
    labels = [json.loads(line) for line in returned.read_text().splitlines()]
    labels[1] |= change
    returned.write_text("\n".join(json.dumps({k: x[k] for k in list(x)[1:]}) for x in labels))
    archive = Archive(Study(blind))
    with pytest.raises(BadInput, match=f"line 2: .*{problem}"):
        archive.import_labels(returned, None)
    assert archive.book("bob").history() == []


def test_empty_huge_and_deep_files_are_refused(blind, tmp_path):
    archive, path = Archive(Study(blind)), tmp_path / "labels.jsonl"
    cases = {"no labels": b"", "limit": b" " * (limits.LABELS_BYTES + 1), "line 1": b"[" * 10**5}
    for problem, data in cases.items():
        path.write_bytes(data)
        with pytest.raises(BadInput, match=problem):
            archive.import_labels(path, None)


def test_any_labels_file_is_taken_whole_or_refused_clearly(blind, returned):
    data, archive = returned.read_bytes(), Archive(Study(blind))
    first = json.loads(data.splitlines()[0])
    del first["hash"]
    swapped = st.builds(
        lambda key, value: json.dumps(first | {key: value}).encode(),
        st.sampled_from(list(first)),
        VALUES,
    )

    @given(st.binary() | swapped | EDITS.map(lambda edits: mangled(data, edits)))
    def check(content):
        returned.write_bytes(content)
        before, added = len(archive.book("bob").history()), 0
        with suppress(BadInput):
            _, added = archive.import_labels(returned, "bob")
        assert len(Archive(Study(blind)).book("bob").history()) == before + added

    check()


def test_any_packet_is_read_truly_or_refused_clearly(packet):
    data, sound = packet.read_bytes(), Packet(packet)
    scenes = {run_id: sound.step(run_id, 0) for run_id in sound.brief.runs}

    @given(EDITS, st.booleans())
    def check(edits, at_the_end):
        near = [(1 - share / 50 if at_the_end else share / 50, *rest) for share, *rest in edits]
        packet.write_bytes(mangled(data, near))
        with suppress(BadInput):
            assert {run_id: Packet(packet).step(run_id, 0) for run_id in scenes} == scenes

    check()


def test_a_packet_is_refused_past_the_limit_or_beside_other_labels(packet, returned, monkeypatch):
    with zipfile.ZipFile(packet) as archive:
        brief = json.loads(archive.read("packet.json"))
    with zipfile.ZipFile(packet, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("packet.json", json.dumps(brief | {"round_id": "0" * 16}))
    with pytest.raises(BadInput, match="labels of another study"):
        rater_session(packet, "bob")
    with pytest.raises(BadInput, match="rater's name"):
        rater_session(packet, "../bob")
    with pytest.raises(BadInput, match=r"ends in \.zip"):
        write_packet(Packet(packet), returned)
    monkeypatch.setattr(limits, "PACKET_PART_BYTES", 100)
    with pytest.raises(BadInput, match="over the limit"):
        Packet(packet)


def test_two_servers_of_one_rater_lose_nothing(blind):
    sessions = [rater_session(blind, "ann") for _ in range(2)]
    keys = list(sessions[0].material.brief.windows)
    saved = []
    for key in keys:
        for number, session in enumerate(sessions):
            saved.append(session.save(answer(session, key, notes=f"From server {number}.")))
    with sessions[0].book.path.open("ab") as file:
        file.write(b'{"hash":"12')  # a kill in mid-write
    saved.append(sessions[1].save(answer(sessions[1], keys[0])))
    assert rater_session(blind, "ann").book.history() == saved
