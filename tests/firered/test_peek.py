import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
import zstandard
from firered.memory import LOADING, PARCEL_IDS, Memory, header
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.emulator import Ram
from parcelrun.errors import BadInput
from parcelrun.games.firered.files import REVISIONS, Function
from parcelrun.games.firered.game import FireRed, peek
from parcelrun.games.firered.oracle import EngineState


def real_samples(name):
    """Values from real save states. With no such file, the tests that need them are skipped."""
    path = Path(__file__).parents[3] / "shared/facts" / name
    return json.loads(path.read_text())["samples"] if path.exists() else []


def ram_of(sample):
    ram = Ram()
    for address, data in sample["ram"].items():
        ram.write(int(address, 16), bytes.fromhex(data))
    return ram


def raw(ram, code=b"BPRE", crc=0):
    """An mGBA save state that holds this RAM."""
    head = struct.pack("<III16x4s", 0x01000007, 0, crc, code).ljust(0x19000, b"\0")
    return head + ram.read(0x03000000, 0x8000) + ram.read(0x02000000, 0x40000)


def png(state):
    """The state inside a PNG, as mGBA writes it with a screenshot."""
    chunks = [(b"IHDR", bytes(13)), (b"IDAT", b"gbAs"), (b"gbAs", zlib.compress(state, 1))]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I4s", len(data), kind) + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in [*chunks, (b"IEND", b"")]
    )


def rastate(state, before=b""):
    """RetroArch's blocks: a replay, if one is being recorded, then the state and achievements."""
    blocks = [(b"MEM ", state), (b"ACHV", b"odd"), (b"END ", b"")]
    if before:
        blocks.insert(0, (b"RPLY", before))
    file = b"RASTATE\1"
    for kind, data in blocks:
        file += struct.pack("<4sI", kind, len(data)) + data + bytes(-len(data) % 8)
    return file


def rzip(data, version=1, compress=zlib.compress, chunk_size=0x20000):
    """A file as RetroArch compresses it."""
    file = struct.pack("<6sBcIQ", b"#RZIPv", version, b"#", chunk_size, len(data))
    for start in range(0, len(data), chunk_size):
        packed = compress(data[start : start + chunk_size])
        file += struct.pack("<I", len(packed)) + packed
    return file


@pytest.fixture
def look(tmp_path):
    def look(data):
        path = tmp_path / "game.ss1"
        path.write_bytes(data)
        return peek(path)

    return look


@pytest.mark.parametrize(
    "sample", real_samples("firered-ram.json"), ids=lambda sample: sample["situation"]
)
def test_real_ram(sample, look):
    ram = ram_of(sample)
    expected = sample["expected"]
    state = EngineState(ram, REVISIONS[1])
    seen = look(png(raw(ram)))
    flags = expected["flags_set"] + expected["flags_clear"]
    found = seen | {
        "lab": state.var(0x4055),
        "mart": state.var(0x4057),
        "flags_set": [flag for flag in flags if state.flag_test(int(flag, 16))()],
        "flags_clear": [flag for flag in flags if not state.flag_test(int(flag, 16))()],
        "key_items": [[hex(i), n] for i, n in seen["bag"] if i in range(259, 289) or i > 348],
        "free_to_move": state.free_to_move() and seen["awaits_input"],
        "first_species": next(iter(seen["party_species"]), None),
        "party_count": len(seen["party_species"]),
    }
    assert {key: found[key] for key in expected} == expected
    assert (seen["revision"], seen["screen"]) == ("FireRed 1.1", "overworld")
    assert ("parcel_delivered" in seen["milestones"]) == (expected["lab"] == 6)
    assert ("starter" in seen["milestones"]) == (expected["lab"] >= 3)
    assert look(raw(ram, code=bytes(4))) == seen | {"revision": None}


@pytest.mark.parametrize(
    "sample", real_samples("firered-screens.json"), ids=lambda sample: sample["situation"]
)
def test_real_screens(sample, look):
    ram = ram_of(sample)
    expected = sample["expected"] | {"revision": sample["revision"]}
    seen = look(rzip(rastate(raw(ram))))
    assert {key: seen[key] for key in expected} == expected
    if expected["map"]:
        assert len(seen["party_species"]) == ram.u8(0x02024029)
        assert 0 < seen["money"] < 10_000
        assert all(0 < item < 375 and 0 < count < 100 for item, count in seen["bag"])
    assert bool(seen["milestones"]) == (seen["trusted"] and bool(seen["party_species"]))
    rom = header(version=int(sample["revision"][-1]))
    assert FireRed().oracle(ram, rom, version=1).read() == FireRed().oracle(ram, rom).read()


@pytest.mark.parametrize("revision", range(4))
@pytest.mark.parametrize("wrap", [png, rzip, rastate, lambda state: state + b"extra data"])
def test_each_revision_is_told_by_its_ram(revision, wrap, look):
    memory = Memory(revision)
    memory.finish_mission()
    memory.set_bag({0x169: 1})
    memory.outcome(4)
    assert look(wrap(raw(memory.ram, REVISIONS[revision].code))) == {
        "revision": REVISIONS[revision].name,
        "trusted": True,
        "awaits_input": True,
        "screen": "overworld",
        "map": [3, 0],
        "x": 6,
        "y": 8,
        "facing": "up",
        "bag": [[0x169, 1]],
        "party_species": [1],
        "money": 3000,
        "last_battle": "ran",
        "milestones": PARCEL_IDS,
        "first_badge_milestones": PARCEL_IDS,
    }


def test_a_battle_has_a_place_but_no_milestones(look):
    memory = Memory(3)
    memory.finish_mission()
    memory.point(0x030030F0, LOADING)
    memory.callback(Function.BATTLE)
    memory.point(0x03004FE0, Function.CHOOSE_ACTION)
    seen = look(raw(memory.ram, b"BPGE"))
    assert (seen["revision"], seen["screen"]) == ("LeafGreen 1.1", "battle")
    assert (seen["map"], seen["party_species"], seen["awaits_input"]) == ([3, 0], [1], True)
    assert (seen["trusted"], seen["milestones"]) == (False, [])


@pytest.mark.parametrize("name", ["mgba.ss1", "retroarch.state"])
def test_a_file_that_an_emulator_wrote(name):
    """mGBA 0.10.1 and RetroArch 1.14 ran a home-made ROM that loops over RAM made with Memory."""
    seen = peek(Path(__file__).with_name(name))
    assert (seen["revision"], seen["screen"]) == ("FireRed 1.1", "dialog")
    assert (seen["map"], seen["party_species"], seen["awaits_input"]) == ([3, 0], [1], True)
    assert seen["milestones"] == PARCEL_IDS


@pytest.mark.parametrize(
    ("code", "crc", "revision"),
    [
        (b"BPRE", 0xDD88761C, "FireRed 1.0"),
        (b"BPRE", 0x84EE4776, "FireRed 1.1"),
        (b"BPGE", 0xD69C96CC, "LeafGreen 1.0"),
        (b"BPGE", 0xDAFFECEC, "LeafGreen 1.1"),
        (b"BPRE", 1, None),
    ],
)
def test_while_loading_only_the_crc_tells(code, crc, revision, look):
    seen = look(raw(Ram(), code, crc))
    assert seen.pop("revision") == revision and seen.pop("screen") == "unknown"
    assert not any(seen.values())


VBA_STATE = b"\x0a\0\0\0POKEMON FIREBPRE".ljust(0xB0000, b"A")
GAME_BOY_STATE = struct.pack("<I12x16s", 0x00400003, b"PM_CRYSTAL\0BYTE\xc0").ljust(0x11800, b"\0")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "not an mGBA save state"),
        (lambda: bytes(0x20000), "a .sav file holds no RAM"),
        (lambda: png(b"").replace(b"gbAs", b"tEXt"), "not an mGBA save state"),
        (lambda: png(raw(Ram()))[:-30], "damaged"),
        (lambda: png(raw(Ram()) + bytes(2**23)), "damaged"),  # stops at the limit
        (lambda: bytes(2**22 + 1), "over the limit"),
        (lambda: rzip(raw(Ram()))[:-30], "damaged"),
        (lambda: rzip(raw(Ram()))[:12], "damaged"),
        (lambda: rzip(raw(Ram()), version=3), "damaged"),
        (lambda: rzip(raw(Ram()) + bytes(2**22)), "damaged"),  # too large to unpack
        (lambda: rastate(raw(Ram()) + bytes(99))[:-99], "damaged"),
        (lambda: rastate(b"", before=raw(Ram())), "damaged"),
        (lambda: rzip(rastate(VBA_STATE)), "RetroArch with the mGBA core"),
        (lambda: rzip(rastate(GAME_BOY_STATE)), "Pokémon Crystal, a Game Boy game"),
        (lambda: rzip(raw(Ram(), b"BPEE")), "Pokémon Emerald"),
        (lambda: png(raw(Ram(), b"AXVJ")), "Pokémon Ruby"),
        (lambda: raw(Ram(), b"AXPE"), "Pokémon Sapphire"),
        (lambda: raw(Ram(), b"AMTE"), "another game, with code AMTE"),
        (lambda: raw(Ram(), b"BPRF"), "French FireRed"),
        (lambda: bytes(0x61000), "no GBA game code"),
    ],
)
def test_other_files_are_refused(make, message, look):
    with pytest.raises(BadInput, match=message):
        look(make())


RAW = raw(Memory().ram)
WATCHED = [0x1C, 0x1C0F0, 0x1E008, 0x1E090, 0x45029, 0x58078]  # code, callbacks, pointers, ...


PACKED = [png(RAW), rzip(rastate(RAW)), rastate(RAW)]


@given(st.binary(max_size=20), st.integers(0, 20), st.integers(0x1000, 0x80000))
def test_any_layout_of_a_retroarch_state_reads_alike(look, replay, extra, chunk_size):
    file = rzip(rastate(RAW + bytes(extra), before=replay), chunk_size=chunk_size)
    assert look(file) == look(RAW)


def test_a_state_compressed_with_zstandard(look):
    file = rzip(rastate(RAW), version=2, compress=zstandard.compress)
    assert look(file) == look(RAW)
    for damaged in (file[:-5], file[:24] + bytes(4) + file[28:]):
        with pytest.raises(BadInput, match="damaged"):
            look(damaged)


@given(
    st.none() | st.sampled_from(range(len(PACKED))),
    st.sampled_from(WATCHED),
    st.integers(0, 32) | st.integers(0, 0x900),
    st.binary(max_size=12),
)
def test_any_damage_is_read_or_refused(look, packing, watched, offset, patch):
    data, at = (RAW, watched + offset % 8) if packing is None else (PACKED[packing], offset)
    try:
        seen = look(data[:at] + patch + data[at + len(patch) :])
    except BadInput:
        return
    assert json.loads(json.dumps(seen)) == seen
    assert seen["trusted"] or not seen["milestones"]


def test_it_loads_no_numeric_library():
    script = "import sys, parcelrun.games.firered.game; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
