"""A fork of a FireRed trial, with the stand-in where the emulator would be."""

import json
import zipfile

import pytest
from support.server import REPLY, Answer, Server
from support.studies import rows, run, write_study

import parcelrun
from parcelrun.games.starts import local_text

FIRERED = {"game": "firered", "buttons": ["UP", "DOWN", "LEFT", "RIGHT", "A", "B", "WAIT"]}


@pytest.mark.slow
def test_a_bundle_forks_with_the_rom_and_the_forks_bundle_has_no_assets(rom, tmp_path):
    def answer(number, body):
        return Answer(json.dumps(REPLY | {"action": ["LEFT", "RIGHT"][number % 2]}))

    with Server(answer) as server:
        model = server.model()
        parent = write_study(tmp_path / "parent", model, ["history"], 1, 5, environment=FIRERED)
        (parent / "local.yaml").write_text(local_text(rom))
        run(parent)
        run(parent)  # which lists the trials that were played in this process
        bundle = parcelrun.export_study(parent)
        options = {"step": 3, "output": tmp_path / "fork", "pairs": 1, "wipe": True}
        with pytest.raises(parcelrun.BadInput, match="give --rom FILE"):
            parcelrun.fork_study(bundle, "p01-history", **options)
        fork = run(parcelrun.fork_study(bundle, "p01-history", rom=rom, **options))
    run(fork.root)
    assert [row["actions"] for row in rows(fork.root)] == [2, 2]
    reads = [len(fork.trial(slot).decisions[3].reads) for slot in fork.slots()]
    assert reads == [3, 0]
    published = parcelrun.export_study(fork.root)
    for name in zipfile.ZipFile(published).namelist():
        assert not name.endswith((".gba", ".png", ".sav", ".snapshot", "local.yaml", "raw.jsonl"))
    assert not parcelrun.verify_study(published).replayed
    assert parcelrun.verify_study(published, rom=rom).replayed
