"""A user's own cartridge. A Courier world stands in for one that may not be published."""

import io
import json
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.studies import rows, run

import parcelrun
from parcelrun.emulator import Emulator, Snapshot
from parcelrun.games.console import BLOCK1_POINTER
from parcelrun.games.courier.game import Courier
from parcelrun.games.firered import game as firered
from parcelrun.games.starts import read_rom
from parcelrun.manifest.study import Environment

ROM = Courier().cartridge(Environment(), 5, None)


@pytest.fixture
def study(tmp_path):
    with zipfile.ZipFile(tmp_path / "my game.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Game.GBA", ROM)
        archive.writestr("__MACOSX/._Game.GBA", "")
    (tmp_path / "game.sav").write_bytes(b"\x07" * 0x8000)
    files = {"rom": tmp_path / "my game.zip", "save": tmp_path / "game.sav"}
    root = parcelrun.init_study(
        tmp_path / "s", game="rom", models=["scripted:reader"], pairs=2, **files
    )
    edit(root, "max_actions: 1500", "max_actions: 10")
    return root


def edit(root, old, new):
    (root / "manifest.yaml").write_text((root / "manifest.yaml").read_text().replace(old, new))


def moved_milestone(root, inside="not"):
    """The save block's pointer changes on the first warp."""
    with Emulator(ROM) as emulator:
        emulator.hold("WAIT", 60)
        same = {"address": BLOCK1_POINTER, "size": 4, "equals": emulator.ram.u32(BLOCK1_POINTER)}
    when = json.dumps({"not": same} if inside == "not" else same)
    edit(root, "  # milestones:", f"  milestones: [{{id: warped, when: {when}}}]\n  #")


def test_a_raw_address_milestone_scores_and_the_bundle_holds_nothing_of_the_game(study, tmp_path):
    moved_milestone(study)
    parcelrun.run_study(study)
    assert {row["stop_reason"] for row in rows(study)} == {"SUCCESS"}
    assert parcelrun.verify_study(study).replayed
    assert "image/png" in parcelrun.report_study(study).page.read_text()
    parcelrun.animate_trial(study, "p01-facts")
    with zipfile.ZipFile(parcelrun.export_study(study)) as bundle:
        private = (".gba", ".sav", ".snapshot", ".png", ".gif", "local.yaml", "raw.jsonl")
        assert not [name for name in bundle.namelist() if name.endswith(private)]
        contents = b"".join(map(bundle.read, bundle.namelist()))
        bundle.extractall(copy := tmp_path / "elsewhere")
    assert not any(word in contents for word in (b"image/png", b"my game", bytes(tmp_path)))
    assert "not replayed" in parcelrun.verify_study(copy).notes[0]
    assert "needs the save" in parcelrun.verify_study(copy, rom=tmp_path / "my game.zip").notes[0]
    (copy / "start/start.sav").write_bytes((tmp_path / "game.sav").read_bytes())
    for _ in range(2):
        assert parcelrun.verify_study(copy, rom=tmp_path / "my game.zip").replayed
    assert {p.name for p in copy.rglob("frames/*")} == {p.name for p in study.rglob("frames/*")}


def test_with_no_milestones_progress_is_unknown(study):
    run(study)
    report = parcelrun.report_study(study)
    assert {
        (row["actions"], row["progress"], row["memory_error_rate"]) for row in report.trials
    } == {(10, None, None)}
    assert "not scored" in report.result
    idles = [pair["inputs"] for pair in json.loads((study / "frozen/schedule.json").read_text())]
    assert idles[0] != idles[1]


def test_a_milestone_that_holds_at_the_start_is_refused(study):
    moved_milestone(study, inside="")
    with pytest.raises(parcelrun.CheckFailed, match="warped would score without a press"):
        run(study)


@pytest.mark.parametrize(
    ("field", "message"), [("rom_sha256", "another ROM"), ("core", "another core")]
)
def test_a_foreign_snapshot_is_refused_before_freezing(study, field, message):
    path = study / "start/start.snapshot"
    path.write_bytes(replace(Snapshot.unpack(path.read_bytes()), **{field: "other"}).pack())
    with pytest.raises(parcelrun.BadInput, match=message):
        run(study)
    assert not (study / "frozen").exists()


def test_another_rom_is_refused(study, tmp_path):
    (tmp_path / "other.gba").write_bytes(Courier().cartridge(Environment(), 6, None))
    (study / "local.yaml").write_text("rom: ../other.gba")
    with pytest.raises(parcelrun.BadInput, match="another ROM"):
        run(study)
    with pytest.raises(parcelrun.BadInput, match=r"FireRed"):
        parcelrun.init_study(tmp_path / "new", game="firered", rom=tmp_path / "other.gba")
    assert not (tmp_path / "new").exists()


def test_a_stuck_firered_boot_leaves_the_study_and_a_diagnostic(tmp_path, monkeypatch):
    """On the real emulator, a cartridge with FireRed's header never shows FireRed's states."""
    (tmp_path / "a.gba").write_bytes(ROM[:0xA0] + b"POKEMON FIREBPRE" + ROM[0xB0:])
    monkeypatch.setattr(firered.FireRed, "cartridge", lambda _, environment, seed, rom: rom)
    with pytest.raises(parcelrun.CheckFailed, match=r"diagnostic\.json.*parcelrun play"):
        parcelrun.init_study(tmp_path / "s", game="firered", rom=tmp_path / "a.gba")
    assert json.loads((tmp_path / "s/check/diagnostic.json").read_text())
    assert (tmp_path / "s/manifest.yaml").exists()


@given(st.integers(0, 330), st.binary(min_size=1, max_size=6))
def test_a_damaged_zip_gives_its_rom_or_a_clear_error(tmp_path, at, junk):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("game.gba", ROM[:300])
    damaged = data.getvalue()[: 2 + at] + junk + data.getvalue()[2 + at + len(junk) :]
    (tmp_path / "a.zip").write_bytes(damaged)
    try:
        assert read_rom(tmp_path / "a.zip") == ROM[:300]
    except parcelrun.BadInput as error:
        assert "a.zip" in str(error)
