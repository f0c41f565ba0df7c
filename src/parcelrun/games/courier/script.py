"""Assembles the engine's script and pictures, and packs them into a ROM.

The GBA draws in cells of 8 by 8 pixels, so each picture is cut into those, and each is stored once.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache, lru_cache
from importlib.resources import files
from itertools import count

import numpy as np

from parcelrun.evidence.events import Region, TargetFact
from parcelrun.games.courier import art
from parcelrun.games.courier.art import CELL, INDEX, LINE, Canvas, Picture, cut
from parcelrun.games.courier.oracle import Legend, Note, Status

Tile = tuple[str, int]  # kind, variant

# The screen's size in cells:
WIDTH = 30
HEIGHT = 20

ROM_START = 0x0800_0000
SCRIPT_OFFSET = 0x1000
SMALLEST_ROM = 512 * 1024  # mGBA may take a smaller file for a multiboot program

# Addresses in video memory:
PALETTES = (0x0500_0000, 0x0500_0200)
CELLS = 0x0600_0000
SPRITES = 0x0601_0000
BOX_LAYER = 0x0600_E800
SIGN_LAYER = 0x0600_F000
GROUND_LAYER = 0x0600_F800

KEYS = {"A": 1, "B": 2, "SELECT": 4, "START": 8, "RIGHT": 16, "LEFT": 32, "UP": 64, "DOWN": 128}

# Kinds of actor:
PERSON = 1
STILL = 2
GIANT = 3

Word = int | str | bytes  # a number, a label's address, or the address of this data


class Op(IntEnum):
    """The engine's instructions. Each comment starts with the arguments."""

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
    """A program for the engine, being written. Play begins at the label "start"."""

    def __init__(self) -> None:
        self.words: list[Word] = [Op.JUMP, "load"]
        self.region: Region | None = None  # for the legend
        self._labels: dict[str, int] = {}
        self._cells = defaultdict(count(1).__next__, {bytes(CELL * CELL): 0})  # numbered as met
        self._drawn: dict[object, bytes] = {}  # the numbers of each picture's cells
        self._notes = [Note()]
        self._note_numbers = {Note().model_dump_json(): 0}

    def do(self, op: Op, *arguments: Word) -> None:
        """Add one instruction."""
        self.words += [op, *arguments]

    def label(self, name: str) -> None:
        """Name the address of the next instruction."""
        self._labels[name] = ROM_START + SCRIPT_OFFSET + 4 * len(self.words)

    @contextmanager
    def routine(self, name: str) -> Iterator[None]:
        """Make the body a routine that can be called by this name."""
        self.label(name)
        yield
        self.do(Op.END)

    @contextmanager
    def when(self, variable: int, low: int, high: int | None = None) -> Iterator[None]:
        """Run the body only if the variable equals `low`, or lies from `low` to `high`."""
        after = f"after {len(self.words)}"
        self.do(Op.UNLESS, variable, low, low if high is None else high, after)
        yield
        self.label(after)

    def draw(self, picture: Picture, x: int, y: int, layer: int = SIGN_LAYER) -> None:
        """Draw a picture at a position in cells."""
        key = picture.shape, picture.tobytes()
        if key not in self._drawn:
            self._drawn[key] = _halfwords([self._cells[cell] for cell in cut(picture)])
        height, width = picture.shape
        self.do(Op.BLIT, layer + 2 * (32 * y + x), width // CELL, height // CELL, self._drawn[key])

    def actor(
        self, slot: int, look: str, x: int, y: int, facing: str = "down", talk: Word = 0
    ) -> None:
        """Show a figure at a position in pixels. `talk` is the routine that A runs."""
        looks, _ = _sprites()
        kind, first_tile = looks[look]
        self.do(Op.ACTOR, slot, kind, first_tile, x, y, art.FACINGS.index(facing), talk)

    def note(self, note: Note | None) -> None:
        """Tell the oracle what the screen means from now on."""
        self.do(Op.SET, Status.NOTE, self._number(note) if note else 0)

    def pick(self, target: str, option: str) -> None:
        """Tell the oracle that this option has been picked."""
        self.do(Op.SET, Status.LAST_PICK, self._number(Note(picks={target: option})))

    def pack(self, secrets: list[TargetFact]) -> bytes:
        """The finished ROM: the engine, the script, its data and the legend."""
        self._load()
        data_start = ROM_START + SCRIPT_OFFSET + 4 * len(self.words)
        data = bytearray()
        addresses: dict[Word, int] = dict(self._labels.items())
        for word in dict.fromkeys(self.words):
            if isinstance(word, bytes):
                addresses[word] = data_start + len(data)
                data += word
        numbers = [addresses.get(word, word) for word in self.words]
        body = _engine() + struct.pack(f"<{len(numbers)}i", *numbers) + data
        legend = Legend(secrets=secrets, notes=self._notes, region=self.region).pack()
        size = max(SMALLEST_ROM, 1 << (len(body) + len(legend)).bit_length())
        return body.ljust(size - len(legend), b"\0") + legend

    def _number(self, note: Note) -> int:
        """A note's place in the legend, to which it is added if it is new."""
        text = note.model_dump_json()
        if text not in self._note_numbers:
            self._note_numbers[text] = len(self._notes)
            self._notes.append(note)
        return self._note_numbers[text]

    def _load(self) -> None:
        """Write the first routine, which copies the colours and pictures to video memory."""
        cells = b"".join(self._cells)
        assert len(cells) <= BOX_LAYER - CELLS, "the pictures overflow video memory"
        loads = dict.fromkeys(PALETTES, _halfwords(art.PALETTE))
        _, sprite_pixels = _sprites()
        loads |= {CELLS: cells, SPRITES: sprite_pixels}
        self.label("load")
        for address, data in loads.items():
            self.do(Op.BLIT, address, len(data) // 2, 1, data)
        self.actor(0, "hero", 0, 0)
        self.do(Op.JUMP, "start")


@cache
def blank(width: int, height: int) -> Picture:
    """A clear picture of this size in cells."""
    return Canvas(".", CELL * width, CELL * height).picture


def ground(tiles: list[list[Tile]]) -> Picture:
    """A map's tiles as one picture."""
    rows = [np.concatenate([art.TILES[kind][n] for kind, n in row], 1) for row in tiles]
    return np.concatenate(rows)


@cache
def banner(text: str) -> Picture:
    """The strip at the top of the screen that names the place, in the light ink."""
    strip = Canvas("B", CELL * WIDTH, LINE).dashes("Y", CELL * WIDTH, (0, LINE - 1))
    picture = strip.write(text.center(WIDTH), 0, 0).picture
    return np.where(picture == INDEX["I"], INDEX["J"], picture)


@lru_cache(maxsize=2048)
def plate(text: str, x: int = 6, y: int = 1) -> Picture:
    """A signboard: the text, and one cell more at each end. Its paper starts at this pixel."""
    lines = text.split("\n")
    board = Canvas(".", CELL * (max(map(len, lines)) + 2), LINE * len(lines))
    height, width = board.picture.shape
    board.box("O", x - 1, y, width - 2 * x + 2, height - y - 1)
    board.box("O", x, y - 1, width - 2 * x, height - y + 1)
    return board.box("P", x, y, width - 2 * x, height - y - 1).write(text, CELL, 0).picture


def card(text: str) -> Picture:
    """A signboard of one or two lines, with a little room above it."""
    return plate(text, x=5, y=2)


@cache
def tab(text: str) -> Picture:
    """A plate whose lower half lies on the top edge of a panel."""
    edge = _frame(len(text) + 4)[:CELL, CELL:-CELL]
    return Canvas(".", CELL * (len(text) + 2), LINE).paste(edge, 0, CELL).paste(plate(text)).picture


def panel(lines: list[str], width: int) -> Picture:
    """A framed box with two lines of text. The frame is one cell thick."""
    if len(lines) > 2 or max(map(len, lines)) > width - 2:
        raise ValueError(f"{lines} does not fit its box")
    box = Canvas(".", CELL * width, 3 * LINE).paste(_frame(width))
    return box.write("\n".join(lines), CELL, CELL).picture


@cache
def _frame(width: int) -> Picture:
    frame = Canvas(".", CELL * width, 3 * LINE)
    for colour, x, y in (("B", 2, 1), ("B", 1, 2), ("v", 3, 3), ("P", 4, 4)):
        frame.box(colour, x, y, CELL * width - 2 * x, 3 * LINE - 2 * y)
    return frame.outline().picture


def _halfwords(numbers: list[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}H", *numbers)


@cache
def _sprites() -> tuple[dict[str, tuple[int, int]], bytes]:
    """Each look's kind and first tile, and the pixels of them all."""
    looks = {name: (PERSON, poses) for name, poses in art.PEOPLE.items()}
    for name, picture in art.CREATURES.items():
        looks[name] = (STILL, [picture])
        looks[f"giant {name}"] = (GIANT, [art.enlarged(picture)])
    index = {}
    pixels = b""
    for name, (kind, poses) in looks.items():
        index[name] = kind, len(pixels) // 32
        for pose in poses:
            pixels += b"".join(cut(pose))
    return index, pixels


@cache
def _engine() -> bytes:
    """The compiled engine, with a valid GBA header."""
    engine = bytearray(files(__package__).joinpath("engine.bin").read_bytes())
    engine[0xA0:0xB3] = b"COURIER".ljust(12, b"\0") + b"ZCOE00\x96"  # title, code, maker, mark
    engine[0xBD] = -(sum(engine[0xA0:0xBD]) + 0x19) & 0xFF  # the header's checksum
    return bytes(engine).ljust(SCRIPT_OFFSET, b"\0")
