"""From pixels to a sight, by matching Courier's tiles, figures and letters."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from parcelrun.games.courier import art
from parcelrun.games.courier.art import CELL, COLUMNS, LINE, ROWS, TILE, Picture, Point, cut
from parcelrun.games.courier.phrases import BRANCHES, DAY_OF, EVENINGS, MORE

# In cells of 8 pixels:
BOX_ROWS = (15, 17)
MENU_COLUMN = 19


@dataclass(frozen=True)
class Line:
    """A run of words below the banner, and the cell at which it starts."""

    row: int
    column: int
    words: str


@dataclass
class Sight:
    """What the reader makes out on one screen. `see` shares it, so change one with `replace`."""

    place: str = ""  # the banner; empty if the screen cannot be read
    text: str = ""  # in the box
    more: bool = False  # the box waits for A
    menu: list[str] = field(default_factory=list)
    cursor: int = 0
    signs: dict[str, Point] = field(default_factory=dict)  # the tile under the middle of each
    ground: dict[Point, str] = field(default_factory=dict)  # the kind of every tile in plain view
    figures: dict[str, Point] = field(default_factory=dict)  # those standing still
    facing: str | None = None  # the hero's
    lines: list[Line] = field(default_factory=list)  # in reading order
    portraits: dict[Point, str] = field(default_factory=dict)  # by the cell at the top left of each
    scenery: list[list[str]] = field(default_factory=list)  # on `rounds`: 4 corners, the postcard

    def portrait_by(self, line: Line) -> str | None:
        """The portrait nearest to the start of a sign. None if the screen has none."""
        start = (line.column, line.row - 1)  # a portrait is a cell taller at each end
        spot = min(self.portraits, key=lambda spot: math.dist(spot, start), default=None)
        return self.portraits[spot] if spot else None

    @cached_property
    def exits(self) -> dict[str, Point]:
        """The roads that leave the screen, left to right, by names such as north-left."""
        roads = {}
        for side, y in (("north", 1), ("south", ROWS - 1)):
            for x in range(COLUMNS):
                if self.ground.get((x, y)) == "path":
                    roads[f"{side}-{BRANCHES[3 * x // COLUMNS]}"] = (x, y)
        return roads


def match(template: str, text: str) -> dict[str, str] | None:
    """The words that fill a phrase's braces, if the text is that phrase."""
    found = _pattern(template).fullmatch(text)
    return found.groupdict() if found else None


@lru_cache(maxsize=1024)  # memory may hand back every page of a season at each question
def see(png: bytes) -> Sight:
    """Read a screenshot of Courier."""
    picture = _decode(png)
    sight = Sight(portraits=_portraits(picture))
    for row, column, words in _read(picture):
        if row and words != MORE:
            sight.lines.append(Line(row, column, words))
        if row == 0:
            sight.place = words
        elif words == MORE:
            sight.more = True
        elif row not in BOX_ROWS:
            sight.signs[words] = ((2 * column + len(words)) // 4, row // 2)
        elif column > MENU_COLUMN:
            if words.startswith(art.CURSOR):
                sight.cursor = len(sight.menu)
            sight.menu.append(words.removeprefix(art.CURSOR).strip())
        else:
            sight.text = f"{sight.text}\n{words}".lstrip()
    if sight.text.startswith(EVENINGS) or match(DAY_OF, sight.text.partition("\n")[0]):
        sight.scenery = _scenery(picture)
    for spot, tile in zip(_SPOTS, cut(picture[TILE:], TILE, TILE), strict=True):
        if kind := _KINDS.get(tile):
            sight.ground[spot] = kind
        elif figure := _figure(tile):
            name, facing = figure
            sight.figures[name] = spot
            if name == "hero":
                sight.facing = facing
    return sight


def _portraits(picture: Picture) -> dict[Point, str]:
    """Each portrait on the screen, by the cell at its top left."""
    squares = sliding_window_view(picture, _PORTRAITS.shape[1:])[::8, ::8]
    rows, columns = _FACE
    has_face = (squares[:, :, rows, columns] == _PORTRAITS[0, rows, columns]).all(axis=2)
    found = {}
    for y, x in np.argwhere(has_face).tolist():
        fits = ((squares[y, x] == _PORTRAITS) | (_PORTRAITS == 0)).all(axis=(1, 2))
        if fits.any():
            found[x, y] = list(art.PORTRAITS)[fits.argmax()]
    return found


def _scenery(picture: Picture) -> list[list[str]]:
    """The things of each corner of a place, and then the postcard's. Empty if any is unclear."""
    rows = []
    for start in (*art.CORNERS, art.POSTCARD):
        squares = [picture[8 * y : 8 * y + 32, 8 * x : 8 * x + 32] for x, y in art.things_at(start)]
        rows.append([_THINGS.get(square[_INNER].tobytes(), "") for square in squares])
    return rows if all(map(all, rows)) else []


def _decode(png: bytes) -> Picture:
    """Palette indices at the GBA's own size; 0 for a colour that is not Courier's."""
    size = (COLUMNS * TILE, ROWS * TILE)
    image = Image.open(io.BytesIO(png)).resize(size, Image.Resampling.NEAREST)
    image = image.convert("P", palette=Image.Palette.ADAPTIVE)
    red, green, blue = np.reshape(image.getpalette() or [], (-1, 3)).T >> 3
    ours = _INDICES[red | green << 5 | blue << 10].tobytes().ljust(256)
    return np.frombuffer(image.tobytes().translate(ours), np.uint8).reshape(ROWS * TILE, -1)


def _read(picture: Picture) -> Iterator[tuple[int, int, str]]:
    """Each run of words, with the row and column of its first cell."""
    ink = (picture == art.INDEX["I"]) | (picture == art.INDEX["J"])
    for row, top in enumerate(range(0, len(ink) - CELL, CELL)):
        if (strip := ink[top : top + LINE]).any():
            line = "".join([_LETTERS.get(letter, " ") for letter in cut(strip, CELL, LINE)])
            for run in re.finditer(r"\S+(?: \S+)*", line):
                if len(run[0]) > 1:  # one alone is half of a letter from the next row
                    yield row, run.start(), run[0]


@lru_cache(maxsize=4096)
def _figure(tile: bytes) -> tuple[str, str] | None:
    """Who stands on this tile, and facing which way."""
    fits = ((np.frombuffer(tile, np.uint8) == _POSES) | (_POSES == 0)).all(axis=1)
    return list(_FIGURES)[fits.argmax()] if fits.any() else None


def _standing_figures() -> dict[tuple[str, str], Picture]:
    """The picture of each creature and person at rest, by name and facing."""
    figures = {(name, "down"): picture for name, picture in art.CREATURES.items()}
    for name, poses in art.PEOPLE.items():
        standing = poses[::3]  # each is followed by its two strides
        for facing, picture in zip(art.FACINGS, standing, strict=True):
            figures[name, facing] = picture
    return figures


@cache
def _pattern(template: str) -> re.Pattern[str]:
    """A phrase as a regular expression, with a named group for each pair of braces."""
    return re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[\\w ]+)", re.escape(template)))


_INDICES = np.zeros(1 << 15, np.uint8)
_INDICES[art.PALETTE] = range(len(art.PALETTE))
_KINDS = {tile.tobytes(): kind for kind, variants in art.TILES.items() for tile in variants}
_SPOTS = [(x, y) for y in range(1, ROWS) for x in range(COLUMNS)]  # below the banner
_LETTERS = {(glyph > 0).tobytes(): letter for letter, glyph in art.GLYPHS.items()}
_FIGURES = _standing_figures()
_POSES = np.array([picture.ravel() for picture in _FIGURES.values()])
_INNER = np.s_[4:-4, 4:-4]  # of a thing's square, clear of its lawn's edge
_THINGS = {
    art.Canvas("h", 32, 32).paste(picture).picture[_INNER].tobytes(): name
    for name, picture in art.SCENERY.items()
}
_PORTRAITS = np.array(list(art.PORTRAITS.values()))
_FACE = np.argwhere(_PORTRAITS[0] == art.INDEX["s"])[::16].T  # pixels that all portraits share
