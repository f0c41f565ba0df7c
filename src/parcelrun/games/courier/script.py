"""Assembles the engine's script and pictures, and packs them into a ROM.

The GBA draws in cells of 8 by 8 pixels. A stamp is a picture cut into those: tiles, text or a box.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from importlib.resources import files
from itertools import chain

import numpy as np

from parcelrun.evidence.events import Region, TargetFact
from parcelrun.games.courier import art
from parcelrun.games.courier.art import Canvas, Picture
from parcelrun.games.courier.oracle import Legend, Note, Status

Stamp = tuple[tuple[bytes, ...], ...]  # rows of cells
Tile = tuple[str, int]  # kind, variant

# The screen's size in cells:
WIDTH = 30
HEIGHT = 20

CLEAR = bytes(64)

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
        self._cells = {CLEAR: 0}
        self._drawn: dict[Stamp, bytes] = {}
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

    def draw(self, stamp: Stamp, x: int, y: int, layer: int = SIGN_LAYER) -> None:
        """Draw a stamp at a position in cells."""
        if stamp not in self._drawn:
            numbers = []
            for cell in chain.from_iterable(stamp):
                numbers.append(self._cells.setdefault(cell, len(self._cells)))
            self._drawn[stamp] = _halfwords(numbers)
        self.do(Op.BLIT, layer + 2 * (32 * y + x), len(stamp[0]), len(stamp), self._drawn[stamp])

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
        for word in self.words:
            if isinstance(word, bytes) and word not in addresses:
                addresses[word] = data_start + len(data)
                data += word
        numbers = [w & 0xFFFF_FFFF if isinstance(w, int) else addresses[w] for w in self.words]
        body = _engine() + struct.pack(f"<{len(numbers)}I", *numbers) + data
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


def cut(picture: Picture) -> Stamp:
    """A picture as rows of cells."""
    height, width = picture.shape
    rows = []
    for y in range(0, height, 8):
        rows.append(tuple(picture[y : y + 8, x : x + 8].tobytes() for x in range(0, width, 8)))
    return tuple(rows)


def _beside(stamps: list[Stamp]) -> Stamp:
    """Stamps of one height, joined from left to right."""
    return tuple(sum(rows, ()) for rows in zip(*stamps, strict=True))


def blank(width: int, height: int) -> Stamp:
    """A clear stamp of this size in cells."""
    return ((CLEAR,) * width,) * height


def ground(tiles: list[list[Tile]]) -> Stamp:
    """A map's tiles as one stamp."""
    stamp: Stamp = ()
    for row in tiles:
        stamp += _beside([_tile(kind, variant) for kind, variant in row])
    return stamp


def banner(text: str) -> Stamp:
    """The strip at the top of the screen that names the place."""
    return _lettering(text.center(WIDTH), "banner")


def plate(text: str) -> Stamp:
    """A signboard: the text, and one cell more at each end."""
    left, right = _ends(height=16, x=6, y=1)
    return _beside([left, _lettering(text, "plate"), right])


def card(text: str) -> Stamp:
    """A signboard of one or two lines, with a little room above and below it."""
    lines = text.split("\n")
    width = max(map(len, lines))
    left, right = _ends(height=16 * len(lines), x=5, y=2)
    styles = ["card"] if len(lines) == 1 else ["card top", "card bottom"]
    middle: Stamp = ()
    for line, style in zip(lines, styles, strict=True):
        middle += _lettering(line.ljust(width), style)
    return _beside([left, middle, right])


@cache
def tab(text: str) -> Stamp:
    """A plate whose lower half lies on the top edge of a panel."""
    upper, lower = plate(text)
    (_, edge, _), _, _ = _frame()
    return upper, tuple(_over(cell, edge) for cell in lower)


def panel(lines: list[str], width: int) -> Stamp:
    """A framed box with two lines of text. The frame is one cell thick."""
    inner = width - 2
    if len(lines) > 2 or max(map(len, lines)) > inner:
        raise ValueError(f"{lines} does not fit its box")
    top, blank_row, bottom = [(start, *[edge] * inner, end) for start, edge, end in _frame()]
    rows = []
    for line in [*lines, ""][:2]:
        for cells in _lettering(line.ljust(inner)):
            rows.append((blank_row[0], *cells, blank_row[-1]))
    return (top, *rows, bottom)


def _over(cell: bytes, ground: bytes) -> bytes:
    """A cell, with the ground showing through where it is clear."""
    return bytes(above or below for above, below in zip(cell, ground, strict=True))


def _lettering(text: str, style: str = "page") -> Stamp:
    return _beside([_letter(letter, style) for letter in text])


@cache
def _tile(kind: str, variant: int) -> Stamp:
    return cut(art.TILES[kind][variant])


@cache
def _letter(letter: str, style: str) -> Stamp:
    paper = Canvas("B" if style == "banner" else "P", 8, 16)
    if style == "banner":
        paper.dashes("Y", 8, (0, 15))
    elif style == "plate":
        paper.dashes("O", 8, (0, 0), (0, 15))
    if style in ("card", "card top"):
        paper.dashes(".", 8, (0, 0)).dashes("O", 8, (0, 1))
    if style in ("card", "card bottom"):
        paper.dashes("O", 8, (0, 15))
    ink = "J" if style == "banner" else "I"
    if letter in (art.HEART, art.LOST_HEART):
        ink = "r"
    paper.picture[art.GLYPHS[letter]] = art.INDEX[ink]
    return cut(paper.picture)


@cache
def _ends(height: int, x: int, y: int) -> tuple[Stamp, Stamp]:
    """A signboard's left and right ends. Its paper starts at this pixel of the left one."""
    end = Canvas(".", 8, height).box("P", x, y, 8 - x, height - y - 1).outline("O").picture
    return cut(end), cut(np.fliplr(end))


@cache
def _frame() -> Stamp:
    frame = Canvas(".", 24, 24).box("B", 2, 1, 20, 22).box("B", 1, 2, 22, 20)
    return cut(frame.box("v", 3, 3, 18, 18).box("P", 4, 4, 16, 16).outline().picture)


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
            pixels += b"".join(chain.from_iterable(cut(pose)))
    return index, pixels


@cache
def _engine() -> bytes:
    """The compiled engine, with a valid GBA header."""
    engine = bytearray(files(__package__).joinpath("engine.bin").read_bytes())
    engine[0xA0:0xB3] = b"COURIER".ljust(12, b"\0") + b"ZCOE00\x96"  # title, code, maker, mark
    engine[0xBD] = -(sum(engine[0xA0:0xBD]) + 0x19) & 0xFF  # the header's checksum
    return bytes(engine).ljust(SCRIPT_OFFSET, b"\0")
