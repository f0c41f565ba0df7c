"""What the commands tell someone who uses them for the first time."""

import gzip
import zipfile

import pytest
from support.server import Server
from support.studies import cli, run, write_study

from parcelrun.errors import BadInput
from parcelrun.games.firered.files import check_rom


def test_export_prints_the_hash_that_verify_prints_for_the_bundle(tmp_path):
    study = run(write_study(tmp_path, memories=("window",), actions=2))
    line = f"Study hash: {study.sha256}\n"
    assert line in cli("export", tmp_path).stdout
    assert line in cli("verify", tmp_path / "bundle.zip").stdout


@pytest.mark.slow
def test_a_budget_too_small_for_the_mission_is_named_before_money_is_spent(tmp_path):
    with Server() as server:
        model = server.model(price={"input": 1, "output": 4})
        write_study(tmp_path, model, memories=("window",), actions=12)
        checked = cli("check", tmp_path).stdout
    assert "and a trial has 12, so expect no trial to finish" in checked
    assert "perfect play" not in checked


def test_a_packed_rom_is_not_called_damaged(tmp_path):
    with zipfile.ZipFile(tmp_path / "rom.zip", "w") as archive:
        archive.writestr("rom.gba", bytes(512))
    for packed in ((tmp_path / "rom.zip").read_bytes(), gzip.compress(bytes(512))):
        with pytest.raises(BadInput, match="Unpack it"):
            check_rom(packed)
