"""ROMs, saves and scenarios: what is accepted, and how the rest is refused."""

import hashlib
import re
import struct
import zlib
from dataclasses import replace

import pytest
from firered.memory import PARCEL_IDS, header
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.errors import BadInput
from parcelrun.games.firered import files
from parcelrun.games.firered.game import FireRed
from parcelrun.games.registry import resolve_scenario
from parcelrun.manifest.study import Environment

GAME = FireRed()
FULL = 16 * 2**20
LENGTHS = [0xF24, 0xF80, 0xF80, 0xF80, 0xEE8] + [0xF80] * 8 + [0x7D0]


def slot(rotation=0, mark=1):
    """One of a save's two slots, with sound checksums and its sectors rotated."""
    sectors = []
    for id, length in enumerate(LENGTHS):
        data = bytearray([0xC0 + id]) * 0xFF4
        data[0xAC:0xB0] = struct.pack("<I", mark)
        total = sum(word for (word,) in struct.iter_unpack("<I", data[:length])) % 2**32
        checksum = (total // 2**16 + total % 2**16) % 2**16
        sectors.append(data + struct.pack("<HHII", id, checksum, 0x08012025, 1))
    return b"".join(sectors[rotation:] + sectors[:rotation])


def flash(first=b"", second=b""):
    """A whole save, erased where no slot is given."""
    return (first.ljust(0xE000, b"\xff") + second).ljust(0x20000, b"\xff")


SAVE = flash(slot(3), slot(2))


def cartridge(rom):
    return GAME.cartridge(Environment(game="firered"), 0, rom)


def test_a_rom_with_a_listed_hash_is_returned(monkeypatch):
    rom = header(b"BPGE", 1).ljust(FULL, b"\xff")
    listed = replace(files.REVISIONS[3], sha1=hashlib.sha1(rom).hexdigest())
    monkeypatch.setattr(files, "REVISIONS", (*files.REVISIONS[:3], listed))
    assert cartridge(rom) is rom


@pytest.mark.parametrize(
    ("start", "size", "message"),
    [
        (header(), FULL, "unknown: a hack or a bad dump of FireRed 1.0"),
        (header(b"BPGE", 1), FULL + 1, "unknown: a hack or a bad dump of LeafGreen 1.1"),
        (header(), FULL - 1, "truncated: 16,777,215 bytes"),
        (b"", 0, "truncated: 0 bytes"),
        (header(b"BPRD"), 512, "German FireRed"),
        (header(b"BPGJ"), 512, "Japanese LeafGreen"),
        (header(b"BPEE"), 512, "The ROM is of Pokémon Emerald"),
        (header(b"AXVD"), 512, "Pokémon Ruby"),
        (header(b"AXPE"), 512, "Pokémon Sapphire"),
        (bytes(0x134) + b"POKEMON RED", 512, "Pokémon Red, a Game Boy game"),
        (header(b"AMTE"), 512, "another game, with code AMTE"),
        (header(b"\x1b[2J"), 512, "no GBA game code"),
        (header(version=10), 512, "version 10"),
    ],
    ids=range(13),
)
def test_other_roms_are_refused_by_name(start, size, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        cartridge(start.ljust(size, b"\0"))


def test_no_rom():
    with pytest.raises(BadInput, match="--rom"):
        cartridge(None)


@pytest.mark.parametrize("footer", [0, 7, 16, 48])
def test_a_sound_save_loses_only_its_footer(footer):
    for save in (SAVE, flash(second=slot(13))):
        assert GAME.check_save(save + bytes(footer)) == save


def test_a_save_that_retroarch_compressed():
    packed = zlib.compress(SAVE)
    head = struct.pack("<8sIQI", b"#RZIPv\1#", 0x20000, len(SAVE), len(packed))
    assert GAME.check_save(head + packed) == SAVE


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (SAVE[:0x10000], "64 KB"),
        (SAVE[:0x10010], "64 KB"),
        (SAVE + b"\0", "131,073 bytes"),
        (b"", "0 bytes"),
        (flash(), "blank"),
        (bytes(0x20000), "blank"),
        (flash(slot(mark=0)), "another game"),
        (flash(slot()[:0xD000]), "corrupt"),
        (flash(slot(), slot()[:0x1000] * 14), "corrupt"),
    ],
    ids=range(9),
)
def test_other_saves_are_refused_by_name(save, message):
    with pytest.raises(BadInput, match=message):
        GAME.check_save(save)


@given(st.integers(0, 27), st.integers(0, 0x7CF) | st.integers(0xFF4, 0xFFB), st.integers(0, 7))
def test_any_flipped_bit_in_a_section_is_refused(sector, offset, bit):
    save = bytearray(SAVE)
    save[sector * 0x1000 + offset] ^= 1 << bit
    with pytest.raises(BadInput, match=r"corrupt|another game"):
        GAME.check_save(bytes(save))


@given(st.integers(0, 0x20000), st.binary(max_size=64), st.integers(0, 64))
def test_any_save_is_accepted_or_refused(offset, patch, removed):
    save = SAVE[:offset] + patch + SAVE[offset + removed :]
    try:
        assert GAME.check_save(save) == save[:0x20000]
    except BadInput as error:
        assert str(error).startswith("The save")


def test_the_parcel_scenario():
    scenario = GAME.scenario(Environment(game="firered"))
    assert [m.id for m in scenario.milestones] == PARCEL_IDS
    assert [m.weight for m in scenario.milestones] == [1, 1, 2, 2, 2, 3, 4, 5]
    assert (scenario.max_actions, scenario.starter_species) == (1500, 1)


@pytest.mark.parametrize("name", ["parcel", "first-badge"])
def test_the_task_names_the_starter_and_no_coordinates(name):
    scenario = GAME.scenario(Environment(game="firered", scenario=name, starter="squirtle"))
    shown = " ".join([scenario.task, *(m.description for m in scenario.milestones)])
    assert "choose Squirtle" in scenario.task and scenario.starter_species == 7
    assert not re.search(r"\d|Bulbasaur", shown.replace("Route 2", ""))


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"starter": "Charmnder"}, "did you mean 'Charmander'"),
        ({"starter": "Pikachu"}, "use one of Bulbasaur, Squirtle, Charmander"),
        ({"scenario": "first_badge"}, "did you mean 'first-badge'"),
    ],
)
def test_unknown_names_get_a_suggestion(settings, hint):
    with pytest.raises(BadInput, match=hint):
        resolve_scenario(Environment(game="firered", **settings))
