import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from parcelrun import emulator as library
from parcelrun.emulator import EWRAM, EWRAM_SIZE, HEIGHT, WIDTH, Emulator, Frame, Snapshot
from parcelrun.errors import BadInput
from parcelrun.games.registry import load_game
from parcelrun.manifest.study import DEFAULT_BUTTONS, Environment

ROM = load_game("courier").cartridge(Environment(), 1, None)
SYSTEM_CORE = next(Path("/usr/lib").glob("*/libretro/mgba_libretro.so"), None)


def play(emulator, presses):
    """Press each button, then return the frame's hash and the RAM."""
    for button in presses:
        emulator.hold(button, 9)
    return emulator.frame().sha256, emulator.ram.read(EWRAM, EWRAM_SIZE)


@pytest.mark.slow
@given(st.lists(st.sampled_from(DEFAULT_BUTTONS), min_size=1, max_size=8))
def test_a_restored_snapshot_plays_on_like_the_machine_that_took_it(presses):
    with Emulator(ROM) as first, Emulator(ROM) as second:
        first.hold("WAIT", 20)
        snapshot = first.snapshot()
        second.restore(Snapshot.unpack(snapshot.pack()))
        assert second.frame().sha256 == first.frame().sha256
        assert play(first, presses) == play(second, presses)


def test_two_emulators_share_nothing_and_a_reused_core_starts_clean():
    with Emulator(ROM) as first, Emulator(ROM) as second:
        expected = play(first, ["WAIT"] * 4)
        assert play(second, ["WAIT"] * 4 + ["LEFT", "DOWN"]) != expected
        assert play(first, []) == expected
    with Emulator(ROM) as reused:
        assert play(reused, ["WAIT"] * 4) == expected
        assert set(reused.snapshot().flash) == {0xFF}


def test_a_closed_emulator_raises_where_it_would_crash():
    with Emulator(ROM) as emulator:
        pass
    with pytest.raises(AttributeError):
        emulator.hold("A", 1)
    with pytest.raises(ValueError):
        emulator.ram.u8(EWRAM)


@pytest.mark.skipif(SYSTEM_CORE is None, reason="needs libretro-mgba")
def test_a_system_core_draws_the_same_frames_and_its_snapshots_are_refused(monkeypatch):
    presses = ["WAIT"] * 4 + ["DOWN", "LEFT", "WAIT"]
    with Emulator(ROM) as bundled:
        monkeypatch.setenv("PARCELRUN_CORE", str(SYSTEM_CORE))
        with Emulator(ROM) as system:
            assert play(system, presses)[0] == play(bundled, presses)[0]
            if system.version != bundled.version:
                with pytest.raises(BadInput, match="another core"):
                    bundled.restore(system.snapshot())


def test_foreign_and_damaged_snapshots_never_reach_the_core():
    with Emulator(ROM) as emulator:
        snapshot = emulator.snapshot()
        with pytest.raises(BadInput, match="another ROM"):
            emulator.restore(replace(snapshot, rom_sha256="0" * 64))
    packed = snapshot.pack()
    for damaged in (b"", packed[:-1], packed[:99] + b"?" + packed[100:]):
        with pytest.raises(BadInput, match="damaged"):
            Snapshot.unpack(damaged)


def test_a_missing_core_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "SYSTEM_FOLDERS", ())
    monkeypatch.setattr(library.importlib.util, "find_spec", lambda _: None)
    with pytest.raises(BadInput, match=r"No mGBA core.*apt install libretro-mgba.*PARCELRUN_CORE"):
        Emulator(ROM)
    (tmp_path / "core.so").write_text("text")
    monkeypatch.setenv("PARCELRUN_CORE", str(tmp_path / "core.so"))
    with pytest.raises(BadInput, match="not a libretro core"):
        Emulator(ROM)


@pytest.mark.parametrize("colours", [1, 256, 257, 20_000])
@pytest.mark.parametrize("scale", [1, 2, 3])
def test_png_is_lossless(colours, scale):
    codes = np.random.default_rng(colours).choice(1 << 15, colours, replace=False)
    codes[0] = 0x7FFF
    codes = np.resize(codes, (HEIGHT, WIDTH))
    frame = Frame(((codes >> 5) << 6 | codes & 31).astype(np.uint16))
    image = Image.open(io.BytesIO(frame.png(scale))).convert("RGB")
    assert image.size == (WIDTH * scale, HEIGHT * scale)
    assert image.getpixel((scale - 1, scale - 1)) == (255, 255, 255)
    assert Frame.from_png(frame.png(scale), scale).sha256 == frame.sha256


def test_a_picture_with_one_pixel_changed_is_no_frame():
    black = Frame(np.zeros((HEIGHT, WIDTH), np.uint16))
    image = Image.open(io.BytesIO(black.png(2))).convert("RGB")
    image.putpixel((1, 1), (255, 255, 255))
    data = io.BytesIO()
    image.save(data, "PNG")
    with pytest.raises(ValueError, match="not an enlarged"):
        Frame.from_png(data.getvalue(), 2)
