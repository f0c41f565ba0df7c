"""An assembler for the engine's script, and the packer that makes a ROM of it."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from importlib.resources import files

from parcelrun.evidence.readings import Secret
from parcelrun.games.courier import stamps
from parcelrun.games.courier.art import FACINGS, PALETTE
from parcelrun.games.courier.art_sprites import CREATURES, PEOPLE, enlarged
from parcelrun.games.courier.legend import Legend, Note, Status

ROM_START, SCRIPT_OFFSET = 0x0800_0000, 0x1000
SMALLEST_ROM = 512 * 1024  # mGBA may take a smaller file for a multiboot program
PALETTES, CELLS, SPRITES = (0x0500_0000, 0x0500_0200), 0x0600_0000, 0x0601_0000
BOX_LAYER, SIGN_LAYER, GROUND_LAYER = 0x0600_E800, 0x0600_F000, 0x0600_F800
KEYS = {"A": 1, "B": 2, "START": 8, "RIGHT": 16, "LEFT": 32, "UP": 64, "DOWN": 128}
PERSON, STILL, GIANT = 1, 2, 3

Word = int | str | bytes  # a number, a label's address, or the address of this data


class Op(IntEnum):
    END = 0  # return from a routine
    CALL = 1  # routine
    JUMP = 2  # label
    UNLESS = 3  # variable, low, high, label: jump unless it is in that range
    SET = 4  # variable, value. From 0x4000 it is in the save block; below, a Status
    ADD = 5  # variable, amount
    FLAG = 6  # flag
    CARRY = 7  # item: the bag's one content, or 0
    BLIT = 8  # destination, width, height, data
    KEY = 9  # mask: wait for a fresh press and leave it in PRESSED
    ACTOR = 10  # slot, kind, tile, x, y, facing, routine for A. Slot 0 is the hero
    EMPTY = 11  # remove all actors but the hero
    MOVE = 12  # slot, facing, dx, dy, frames
    PAUSE = 13  # frames
    FADE = 14  # 1 to black, 0 back
    ENTER = 15  # map, its cells, x, y, facing: moves the save block
    ROAM = 16  # routine for START: hand the hero to the player, for good


class Script:
    """Play begins at the label "start"."""

    def __init__(self) -> None:
        self.words: list[Word] = [Op.JUMP, "load"]
        self._labels: dict[str, int] = {}
        self._cells = {stamps.CLEAR: 0}
        self._drawn: dict[stamps.Stamp, bytes] = {}
        self._notes = [Note()]

    def do(self, op: Op, *arguments: Word) -> None:
        self.words += [op, *arguments]

    def label(self, name: str) -> None:
        self._labels[name] = ROM_START + SCRIPT_OFFSET + 4 * len(self.words)

    @contextmanager
    def routine(self, name: str) -> Iterator[None]:
        self.label(name)
        yield
        self.do(Op.END)

    @contextmanager
    def when(self, variable: int, low: int, high: int | None = None) -> Iterator[None]:
        after = f"after {len(self.words)}"
        self.do(Op.UNLESS, variable, low, low if high is None else high, after)
        yield
        self.label(after)

    def draw(self, stamp: stamps.Stamp, x: int, y: int, layer: int = SIGN_LAYER) -> None:
        """At a position in cells."""
        if stamp not in self._drawn:
            known = self._cells
            numbers = [known.setdefault(cell, len(known)) for row in stamp for cell in row]
            self._drawn[stamp] = _halfwords(numbers)
        self.do(Op.BLIT, layer + 2 * (32 * y + x), len(stamp[0]), len(stamp), self._drawn[stamp])

    def actor(
        self, slot: int, look: str, x: int, y: int, facing: str = "down", talk: Word = 0
    ) -> None:
        """At a position in pixels."""
        self.do(Op.ACTOR, slot, *_sprites()[0][look], x, y, FACINGS.index(facing), talk)

    def note(self, note: Note | None) -> None:
        """Tell the oracle what the screen means from now on."""
        if note and note not in self._notes:
            self._notes.append(note)
        self.do(Op.SET, Status.NOTE, self._notes.index(note) if note else 0)

    def pack(self, secrets: list[Secret]) -> bytes:
        self._load()
        data_start = ROM_START + SCRIPT_OFFSET + 4 * len(self.words)
        data = bytearray()
        addresses: dict[Word, int] = dict(self._labels.items())
        for word in self.words:
            if isinstance(word, bytes) and word not in addresses:
                addresses[word] = data_start + len(data)
                data += word
        numbers = [w & 0xFFFF_FFFF if isinstance(w, int) else addresses[w] for w in self.words]
        body = _engine() + struct.pack(f"<{len(numbers)}I", *numbers) + data
        legend = Legend(secrets=secrets, notes=self._notes).pack()
        size = max(SMALLEST_ROM, 1 << (len(body) + len(legend)).bit_length())
        return body.ljust(size - len(legend), b"\0") + legend

    def _load(self) -> None:
        cells = b"".join(self._cells)
        assert len(cells) <= BOX_LAYER - CELLS, "the pictures overflow video memory"
        loads = [(address, _halfwords(PALETTE)) for address in PALETTES]
        self.label("load")
        for address, data in [*loads, (CELLS, cells), (SPRITES, _sprites()[1])]:
            self.do(Op.BLIT, address, len(data) // 2, 1, data)
        self.actor(0, "hero", 0, 0)
        self.do(Op.JUMP, "start")


def _halfwords(numbers: list[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}H", *numbers)


@cache
def _sprites() -> tuple[dict[str, tuple[int, int]], bytes]:
    """Each look's kind and first tile, and the pixels of them all."""
    looks = {name: (PERSON, poses) for name, poses in PEOPLE.items()}
    for name, picture in CREATURES.items():
        looks |= {name: (STILL, [picture]), f"giant {name}": (GIANT, [enlarged(picture)])}
    index, pixels = {}, b""
    for name, (kind, poses) in looks.items():
        index[name] = kind, len(pixels) // 32
        pixels += b"".join(cell for pose in poses for row in stamps.cut(pose) for cell in row)
    return index, pixels


@cache
def _engine() -> bytes:
    engine = bytearray(files(__package__).joinpath("engine.bin").read_bytes())
    engine[0xA0:0xB3] = b"COURIER".ljust(12, b"\0") + b"ZCOE00\x96"  # title, code, maker, mark
    engine[0xBD] = -(sum(engine[0xA0:0xBD]) + 0x19) & 0xFF
    return bytes(engine).ljust(SCRIPT_OFFSET, b"\0")
