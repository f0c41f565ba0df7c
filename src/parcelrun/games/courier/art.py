"""Courier's palette, tiles, figures and letters. A picture is an array of palette indices."""

from collections.abc import Sequence
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from parcelrun.manifest.study import Button

Picture = NDArray[np.uint8]  # 0 is clear
Point = tuple[int, int]
# In pixels:
TILE = 16
CELL = 8  # the square in which the GBA draws, and the width of a letter
LINE = 16  # of text

COLUMNS = 15  # of tiles on the screen
ROWS = 10

FACINGS = ("down", "up", "left", "right")
STEPS = {"down": (0, 1), "up": (0, -1), "left": (-1, 0), "right": (1, 0)}

# A capital is the shade of its small letter. Only text uses the two inks, I and J.
COLOURS = {
    ".": 0x000000, "K": 0x403850, "k": 0x181828, "I": 0x282840, "J": 0xF8F0C8, "P": 0xF8F8E8,
    "g": 0x90D070, "G": 0x70B860, "h": 0xB0E088, "t": 0x48A050, "T": 0x307848, "u": 0x78C058,
    "U": 0x205040, "d": 0xF0D8A0, "D": 0xD8B880, "w": 0x60B0F0, "W": 0x4088D8, "v": 0xC0E8F8,
    "o": 0xB88050, "O": 0x805838, "f": 0xE8C088, "F": 0xD0A070, "c": 0xF8E8C8, "C": 0xD8C8A8,
    "r": 0xE86058, "R": 0xB04048, "b": 0x6088E0, "B": 0x385098, "y": 0xF8D858, "Y": 0xE0A030,
    "m": 0xA878D0, "M": 0x785098, "q": 0x50B8A8, "Q": 0x308880, "e": 0xC8C8D0, "E": 0x9090A8,
    "p": 0xF8A8C0, "s": 0xF8D0A8, "x": 0xF8F8F8, "a": 0xF89040,
}  # fmt: skip
INDEX = {letter: index for index, letter in enumerate(COLOURS)}
# As the GBA stores them: five bits each of blue, green and red.
PALETTE = [(c >> 19) | (c >> 11 & 31) << 5 | (c >> 3 & 31) << 10 for c in COLOURS.values()]


def _drawn(rows: Sequence[str]) -> Picture:
    """The picture that these rows of colour letters spell."""
    return np.array([[INDEX[letter] for letter in row] for row in rows], np.uint8)


def side_by_side(sheet: str) -> list[tuple[str, ...]]:
    """The rows of each drawing on a sheet, where spaces part one drawing from the next."""
    lines = [line.split() for line in sheet.strip().splitlines()]
    return list(zip(*lines, strict=True))


def cut(picture: Picture, width: int = CELL, height: int = CELL) -> list[bytes]:
    """The pixels of each piece of this size, in reading order."""
    pieces = picture.reshape(len(picture) // height, height, -1, width).swapaxes(1, 2)
    pixels: list[bytes] = np.frombuffer(pieces.tobytes(), f"V{width * height}").tolist()
    return pixels


class Canvas:
    """A picture being painted. Each brush returns the canvas, so that strokes can be chained."""

    def __init__(self, colour: str = ".", width: int = TILE, height: int = TILE) -> None:
        self.picture: Picture = np.full((height, width), INDEX[colour], np.uint8)

    def box(self, colour: str, x: int, y: int, width: int, height: int) -> Self:
        """Fill a rectangle."""
        self.picture[y : y + height, x : x + width] = INDEX[colour]
        return self

    def oval(self, colour: str, x: int, y: int, width: int, height: int) -> Self:
        """Fill the oval that fits a rectangle."""
        rows, columns = np.indices(self.picture.shape)
        across = 2 * (columns - x) + 1 - width
        down = 2 * (rows - y) + 1 - height
        inside = (across * height) ** 2 + (down * width) ** 2 <= (width * height) ** 2
        self.picture[inside] = INDEX[colour]
        return self

    def dashes(self, colour: str, length: int, *points: Point) -> Self:
        """Draw a level line of this length from each point."""
        for x, y in points:
            self.box(colour, x, y, length, 1)
        return self

    def paste(self, picture: Picture, x: int = 0, y: int = 0) -> Self:
        """Lay a picture on top, but for its clear pixels."""
        height, width = picture.shape
        np.copyto(self.picture[y : y + height, x : x + width], picture, where=picture > 0)
        return self

    def write(self, text: str, x: int, y: int) -> Self:
        """Write lines of text."""
        for row, line in enumerate(text.splitlines()):
            self.paste(np.concatenate([GLYPHS[letter] for letter in line], 1), x, y + LINE * row)
        return self

    def outline(self, colour: str = "K") -> Self:
        """Colour each clear pixel that touches a painted one."""
        filled = np.pad(self.picture > 0, 1)
        beside = filled[:-2, 1:-1] | filled[2:, 1:-1] | filled[1:-1, :-2] | filled[1:-1, 2:]
        self.picture[beside & (self.picture == 0)] = INDEX[colour]
        return self

    def on(self, ground: "Canvas") -> Picture:
        """The finished picture, with the ground showing through its clear pixels."""
        return np.where(self.picture > 0, self.picture, ground.picture)


# The ground, furniture and buildings: each tile by its kind and variant.

WALKABLE = {"grass", "flowers", "path", "paving", "bridge", "floor", "rug", "mat", "door"}
JOINED = ("path", "water", "rug", "lawn")  # a variant has a bit for each of FACINGS that ends
ROOFS = {"home": "r", "workshop": "q", "shop": "b", "house": "m", "barn": "y"}
# Where the tufts stand in each variant of grass.
_TUFTS: list[list[Point]] = [[(3, 4)], [(10, 11)], [(9, 2), (2, 11)], []]


def _grass(variant: int = 0) -> Canvas:
    ground = Canvas("g")
    for x, y in _TUFTS[variant]:
        ground.dashes("G", 1, (x, y), (x + 1, y + 1), (x + 3, y + 1), (x + 4, y), (x + 2, y + 2))
    return ground.dashes("h", 2, (12, 7), (5, 14))


def _flowers(petal: str) -> Picture:
    bed = _grass(3)
    flower = _drawn([row.replace("*", petal) for row in (".**.", "*YY*", "*YY*", ".**.", "Tt.t")])
    return bed.paste(flower, 2, 2).paste(flower, 9, 8).picture


def _edged(middle: Canvas, ends: int, rim: str, outside: str) -> Picture:
    """Draws a border on each side that ends, with round corners between two such sides."""
    rows, columns = np.indices((TILE, TILE))
    sides = (TILE - 1 - rows, rows, columns, TILE - 1 - columns)
    gap = [side if ends >> bit & 1 else side + TILE for bit, side in enumerate(sides)]
    vertical = np.minimum(gap[0], gap[1])
    horizontal = np.minimum(gap[2], gap[3])
    depth = np.minimum(np.minimum(vertical, horizontal), vertical + horizontal - 3)
    border = np.where(depth < 1, Canvas(outside).picture, Canvas(rim).picture)
    return np.where(depth < 2, border, middle.picture)


def _floor() -> Canvas:
    return Canvas("f").dashes("F", 16, (0, 7), (0, 15)).box("F", 4, 0, 1, 7).box("F", 12, 8, 1, 7)


def _wall() -> Canvas:
    wall = Canvas("c").box("C", 3, 0, 1, 16).box("C", 11, 0, 1, 16)
    return wall.box("O", 0, 0, 16, 2).box("o", 0, 12, 16, 3).box("O", 0, 15, 16, 1)


def _window() -> Picture:
    pane = Canvas("O", 10, 9).box("w", 1, 1, 8, 7).box("v", 1, 1, 8, 3)
    return pane.box("O", 5, 0, 1, 9).box("x", 0, 8, 10, 1).picture


def _outdoors() -> dict[str, list[Picture]]:
    tree = Canvas().box("O", 6, 11, 4, 4).oval("T", 1, 1, 14, 12).oval("t", 2, 1, 12, 9)
    tree.oval("u", 4, 2, 6, 4).dashes("T", 2, (9, 6), (4, 8)).dashes("h", 2, (5, 3)).outline("U")
    shade = _grass(3).oval("G", 1, 11, 14, 5)
    leafy = tree.on(shade)
    rock = Canvas().oval("E", 2, 4, 12, 10).oval("e", 3, 4, 9, 7).dashes("x", 3, (5, 6)).outline()
    fence = Canvas().box("o", 0, 6, 16, 2).box("o", 0, 10, 16, 2)
    fence.box("f", 3, 3, 2, 11).box("f", 11, 3, 2, 11).outline("O")
    bridge = Canvas("f").dashes("o", 16, (0, 3), (0, 7), (0, 11), (0, 15))
    path = Canvas("d").dashes("D", 2, (4, 4), (10, 11)).dashes("c", 1, (11, 5), (5, 10))
    water = Canvas("w").dashes("v", 3, (3, 5), (9, 11)).dashes("W", 3, (5, 6), (11, 12))
    paving = Canvas("c").dashes("C", 16, (0, 7), (0, 15)).box("C", 3, 0, 1, 7).box("C", 11, 8, 1, 7)
    return {
        "grass": [_grass(variant).picture for variant in range(4)],
        "flowers": [_flowers(petal) for petal in "xpr"],
        "path": [_edged(path, ends, "D", "g") for ends in range(16)],
        "water": [_edged(water, ends, "W", "G") for ends in range(16)],
        "lawn": [_edged(Canvas("h"), ends, "G", "g") for ends in range(16)],
        "tree": [leafy, leafy, leafy, tree.dashes("r", 2, (4, 6), (10, 4), (9, 9)).on(shade)],
        "rock": [rock.on(shade)],
        "fence": [fence.on(_grass(3))],
        "bridge": [bridge.box("O", 0, 0, 2, 16).box("O", 14, 0, 2, 16).picture],
        "paving": [paving.picture],
        "stars": [
            Canvas("k").dashes("y", 1, (3, 4)).picture,
            Canvas("k").box("v", 10, 8, 1, 3).box("v", 9, 9, 3, 1).picture,
            *[Canvas("k").picture] * 3,
        ],
    }


def _indoors() -> dict[str, list[Picture]]:
    shelf = Canvas("O").box("o", 1, 0, 14, 15).box("K", 2, 2, 12, 5).box("K", 2, 9, 12, 5)
    for index, colour in enumerate("rybqpx"):
        row, column = divmod(index, 3)
        shelf.box(colour, 3 + 4 * column - row, 3 + 7 * row, 3, 4)
    plant = Canvas().box("R", 5, 10, 6, 5).box("r", 4, 9, 8, 2).oval("t", 2, 1, 12, 8)
    bed = Canvas().box("o", 1, 1, 14, 14).box("x", 3, 2, 10, 4).box("b", 2, 7, 12, 7)
    counter = Canvas("o").box("c", 0, 1, 16, 8).dashes("O", 16, (0, 0), (0, 9), (0, 15))
    crate = Canvas().box("Y", 2, 3, 12, 11).box("y", 2, 3, 12, 4).box("r", 7, 3, 2, 11)
    mat = Canvas("R").box("r", 1, 0, 14, 15).box("x", 6, 3, 4, 4)
    for row in range(5):
        mat.box("x", 3 + row, 7 + row, 10 - 2 * row, 1)
    rug = Canvas("q").dashes("v", 2, (3, 3), (11, 11)).dashes("Q", 2, (11, 3), (3, 11))
    return {
        "void": [Canvas("k").picture],
        "floor": [_floor().picture],
        "rug": [_edged(rug, ends, "c", "Q") for ends in range(16)],
        "wall": [_wall().picture],
        "window": [_wall().paste(_window(), 3, 3).picture],
        "shelf": [shelf.picture],
        "plant": [plant.oval("u", 4, 2, 5, 3).outline().on(_floor())],
        "bed": [bed.dashes("v", 12, (2, 7), (2, 8)).outline().on(_floor())],
        "counter": [counter.picture],
        "crate": [crate.outline().on(_floor())],
        "mat": [mat.picture],
    }


def _building(style: str) -> list[Picture]:
    """Three tiles by three, in reading order."""
    roof = ROOFS[style]
    shade = roof.upper()
    house = Canvas(".", 48, 48).box("c", 3, 28, 42, 19).box("C", 3, 30, 42, 2)
    house.box("E", 3, 44, 42, 3).box("e", 35, 1, 6, 6)
    for y in range(5, 30):
        inset = max(1, 9 - y)
        house.box(shade if y % 5 == 4 else roof, inset, y, 48 - 2 * inset, 1)
        if y > 9:
            house.dashes(shade, 1, *((x, y) for x in range(4 + y // 5 % 2 * 4, 46, 8)))
    house.paste(_window(), 5, 33).paste(_window(), 33, 33).outline()
    if style != "barn":
        house.box("K", 17, 32, 14, 16).box("o", 18, 33, 12, 15).box("O", 23, 33, 1, 15)
        house.box("v", 20, 35, 8, 3).box("y", 27, 41, 2, 2)
    whole = house.on(Canvas("g", 48, 48))
    return [whole[y : y + TILE, x : x + TILE] for y in (0, 16, 32) for x in (0, 16, 32)]


TILES = _outdoors() | _indoors() | {style: _building(style) for style in ROOFS}
TILES["door"] = [TILES["home"][7]]


# People, creatures and emblems. A figure that faces us is drawn by its left half.

# 1 hat, 2 its brim, 3 hair, 4 shirt, 5 trousers. Front, back, then the whole left side.
_BODY = """
........ ........ ................
.....111 .....111 ......11111.....
....1111 ....1111 .....1111111....
...11111 ...11111 ....111111111...
...22222 ...11111 ..22222211111...
...33sss ...33333 ....ssss33333...
...3sKss ...33333 ....sKsss3333...
...ssKss ...s3333 ....sKssss333...
....psss ....s333 .....sspsss3....
.....444 .....444 ......4444......
...44444 ...44444 .....444444.....
...s4444 ...s4444 .....44s444.....
....5555 ....5555 ......5555......
....555. ....555. ......5555......
....OOO. ....OOO. .....OOOO.......
........ ........ ................
"""
_SIDE_STRIDE = [".....55.555.....", "....OOO..OO....."]
OUTFITS = {
    "hero": "rROyB",
    "mother": "ooopM",
    "mentor": "eeexQ",
    "rival": "aaaBK",
    "clerk": "bBYvB",
    "neighbour": "yYOmM",
}
# The hats and coats of portraits, each with its shade. Each colour has a plain name.
CLOTHES = {"red": "rR", "blue": "bB", "yellow": "yY", "green": "tT", "pink": "pm", "white": "xe"}
_CREATURES = """
........ ........ ........ ........ ........
...tt... .......y ........ ..m..... ........
...tuu.. ..a...yy .......v ..mm.... ...E..E.
....tuut ..aa..yr ......vw ..mpm... ...EE.EE
.......t ..apa.rr .....vww ..mppmmm .E.EEEEE
....hhhh ..aaaaaa ....wwww ...mmmmm .EEEEEEE
...hhhhh ..aaaaaa ...wwwww ..mmmmmm ..EEEooo
..hhhhhh ..aaxKaa ..wwxKww ..mmKymm .EEEoooo
..hhxKhh .aaaKKaa .WwwKKww ..mmKKmm ..EoxKoo
..hhKKhh .ccaaacK .Wwpwwww .mmmmmmp .EEoKKof
..hphhhT ..cccccc .WwwwwvK ..mmmmxK ..EooffK
..hhhhhh ...aaccc ..wwwvvv ...Mmmee ..Eoffff
..uhhhcc ...aaccc ..Wwwvvv ...Mmeee ...ooofF
...uuhcc ...aaacc ...WWwvv ...MMmee ...ooooo
...tt... ...OO... ..WW.... ...MM... ...OO...
........ ........ ........ ........ ........
"""
SPECIES = ("Fernby", "Embert", "Drizzo", "Duskit", "Burrel")  # numbered from 1


def _whole(half: Sequence[str]) -> list[str]:
    """A symmetric drawing, from its left half."""
    return [row + row[::-1] for row in half]


def _figure(rows: Sequence[str], outfit: str = "12345") -> Picture:
    """An outlined picture. The outfit's five colours replace the digits 1 to 5."""
    dress = str.maketrans("12345", outfit)
    return Canvas().paste(_drawn([row.translate(dress) for row in rows])).outline().picture


def _person(outfit: str) -> list[Picture]:
    """For each of FACINGS: standing, then a stride with each foot."""
    front, back, side = side_by_side(_BODY)
    poses = []
    for rows in (_whole(front), _whole(back)):
        stride = _figure([*rows[:13], "....555..OOO....", "....OOO.........", rows[15]], outfit)
        poses += [_figure(rows, outfit), stride, np.fliplr(stride)]
    stride = _figure([*side[:13], *_SIDE_STRIDE, side[15]], outfit)
    left = [_figure(side, outfit), stride, stride]
    return poses + left + [np.fliplr(pose) for pose in left]


def enlarged(small: Picture) -> Picture:
    """Twice the size, with diagonals smoothed by the Scale2x rule."""
    padded = np.pad(small, 1)
    large = np.empty((2 * len(small), 2 * len(small)), np.uint8)
    above_below = padded[:-2, 1:-1], padded[2:, 1:-1]
    left_right = padded[1:-1, :-2], padded[1:-1, 2:]
    for y in (0, 1):
        for x in (0, 1):
            near = above_below[y]
            side = left_right[x]
            corner = (near == side) & (near != left_right[1 - x]) & (side != above_below[1 - y])
            large[y::2, x::2] = np.where(corner, near, small)
    return large


def look(hat: str, coat: str) -> str:
    """The key of the portrait with these clothes."""
    return f"{hat} hat, {coat} coat"


def _portrait(hat: str, coat: str) -> Picture:
    facing_us, *_ = _person(CLOTHES[hat] + "O" + CLOTHES[coat])
    return enlarged(facing_us)


def _emblems() -> dict[str, Picture]:
    parcel = Canvas().box("Y", 2, 3, 12, 10).box("y", 2, 3, 12, 4).box("r", 7, 3, 2, 10)
    letter = Canvas().box("x", 2, 4, 12, 8)
    for step in range(5):
        letter.dashes("E", 1, (2 + step, 4 + step), (13 - step, 4 + step))
    letter.box("r", 7, 8, 2, 2)
    bell = Canvas().box("Y", 7, 2, 2, 2).oval("y", 4, 3, 8, 9).box("y", 4, 7, 8, 4)
    bell.box("Y", 3, 11, 10, 1).box("O", 7, 12, 2, 2).box("c", 6, 5, 1, 3)
    # It has no arrow, so that it says nothing of the walk.
    signpost = Canvas().box("o", 7, 9, 2, 5).box("f", 2, 2, 12, 7)
    signpost.dashes("O", 8, (4, 4)).dashes("O", 5, (4, 6))
    canvases = {"parcel": parcel, "letter": letter, "bell": bell, "signpost": signpost}
    return {name: enlarged(canvas.outline().picture) for name, canvas in canvases.items()}


PEOPLE = {name: _person(outfit) for name, outfit in OUTFITS.items()}
CREATURES = {
    name: _figure(_whole(half))
    for name, half in zip(SPECIES, side_by_side(_CREATURES), strict=True)
}
# Beside the signs of `season`, each 32 pixels square:
PORTRAITS = {look(hat, coat): _portrait(hat, coat) for hat, coat in product(CLOTHES, CLOTHES)}
PICTURES = PORTRAITS | _emblems()


# The places of `rounds`.

CROSSING = (7, 3)  # a tile
ARMS: dict[Button, list[Point]] = {  # the tiles of each road, from the crossing outwards
    "UP": [(7, y) for y in (2, 1, 0)],
    "DOWN": [(7, y) for y in (4, 5, 6)],
    "LEFT": [(x, 3) for x in range(6, -1, -1)],
    "RIGHT": [(x, 3) for x in range(8, COLUMNS)],
}
# In cells of 8 pixels, the top left of the first thing of each row of three:
CORNERS = ((1, 1), (17, 1), (1, 9), (17, 9))
POSTCARD = (17, 15)


def things_at(cell: Point) -> list[Point]:
    """The top left cell of each thing in the row that starts at this one."""
    x, y = cell
    return [(x + 4 * number, y) for number in range(3)]


def _scenery() -> dict[str, Picture]:
    """Things that differ in shape, in colour and in their first letter."""
    barrel = Canvas().oval("o", 3, 1, 10, 14).box("o", 5, 2, 6, 12).box("f", 6, 2, 1, 12)
    barrel.box("O", 4, 4, 8, 1).box("O", 4, 11, 8, 1).dashes("O", 6, (5, 1), (5, 14))
    campfire = Canvas().oval("a", 4, 5, 8, 8).oval("a", 6, 1, 4, 8).box("a", 4, 4, 1, 4)
    campfire.oval("y", 6, 7, 4, 6).box("O", 2, 12, 12, 2).dashes("o", 5, (3, 14), (9, 14))
    duck = Canvas().oval("x", 4, 7, 10, 6).oval("x", 3, 2, 5, 6).box("x", 12, 6, 2, 3)
    duck.box("a", 1, 4, 3, 2).box("K", 5, 3, 1, 2).dashes("e", 4, (8, 10)).box("a", 7, 13, 3, 2)
    flag = Canvas().box("O", 3, 1, 1, 14).box("p", 4, 2, 10, 6).box("E", 2, 13, 3, 2)
    house = Canvas().box("c", 3, 8, 10, 7).box("O", 5, 10, 3, 5).box("w", 9, 10, 3, 3)
    for row in range(6):
        house.box("m", 6 - row, 2 + row, 4 + 2 * row, 1)
    lamp = Canvas().box("k", 7, 7, 2, 7).box("k", 5, 13, 6, 2).box("k", 5, 2, 6, 6)
    lamp.box("k", 7, 1, 2, 1).box("y", 6, 3, 4, 4)
    mushroom = Canvas().oval("r", 2, 2, 12, 12).box(".", 0, 9, 16, 7).box("c", 6, 9, 4, 5)
    mushroom.box("x", 4, 6, 2, 2).box("x", 7, 3, 2, 2).box("x", 10, 6, 2, 2)
    pond = Canvas().oval("W", 1, 4, 14, 10).oval("w", 2, 5, 12, 8).dashes("v", 3, (4, 7), (8, 10))
    rock = Canvas().oval("E", 2, 6, 12, 9).oval("E", 4, 3, 7, 8).oval("e", 5, 4, 4, 5)
    sunflower = Canvas().box("t", 7, 9, 2, 6).box("t", 4, 12, 8, 1).oval("y", 3, 1, 10, 10)
    sunflower.oval("O", 6, 4, 4, 4).dashes("Y", 1, (5, 3), (10, 3), (5, 8), (10, 8))
    tree = Canvas().box("O", 7, 12, 2, 3)
    for row, half in enumerate((1, 2, 3, 2, 3, 4, 5, 3, 4, 5, 6), 1):
        tree.box("T", 8 - half, row, 2 * half, 1)
    umbrella = Canvas().oval("B", 1, 1, 14, 13).box("x", 7, 1, 2, 7).box(".", 0, 7, 16, 9)
    umbrella.box("O", 7, 7, 1, 8).dashes("O", 3, (5, 14)).box("O", 5, 13, 1, 1)
    things = {
        "barrel": barrel, "campfire": campfire, "duck": duck, "flag": flag, "house": house,
        "lamp": lamp, "mushroom": mushroom, "pond": pond, "rock": rock, "sunflower": sunflower,
        "tree": tree, "umbrella": umbrella,
    }  # fmt: skip
    return {name: enlarged(canvas.outline().picture) for name, canvas in things.items()}


SCENERY = _scenery()  # each 32 pixels square
BLANK_POSTCARD = Canvas("R", 112, 48).box("x", 2, 2, 108, 44).box("h", 6, 6, 100, 36).picture


# Courier's letters. Each fills a cell of 8 by 16 pixels.

CURSOR = "▶"
HEART = "♥"
LOST_HEART = "♡"
ARROWS = {"UP": "↑", "DOWN": "↓", "LEFT": "←", "RIGHT": "→"}

# A glyph five wide is made bold; one seven wide is used as drawn.
_SHEETS = {
    "ABCDEFGHIJKLM": """
.###. ####. .###. ####. ##### ##### .###. #...# .###. ..### #...# #.... ##...##
#...# #...# #...# #...# #.... #.... #...# #...# ..#.. ....# #..#. #.... ###.###
#...# #...# #.... #...# #.... #.... #.... #...# ..#.. ....# #.#.. #.... #######
##### ####. #.... #...# ####. ####. #..## ##### ..#.. ....# ##... #.... ##.#.##
#...# #...# #.... #...# #.... #.... #...# #...# ..#.. ....# #.#.. #.... ##...##
#...# #...# #...# #...# #.... #.... #...# #...# ..#.. #...# #..#. #.... ##...##
#...# ####. .###. ####. ##### #.... .#### #...# .###. .###. #...# ##### ##...##
""",
    "NOPQRSTUVWXYZ": """
##...## .###. ####. .###. ####. .#### ##### #...# #...# ##...## #...# #...# #####
###..## #...# #...# #...# #...# #.... ..#.. #...# #...# ##...## #...# #...# ....#
####.## #...# #...# #...# #...# #.... ..#.. #...# #...# ##...## .#.#. .#.#. ...#.
##.#### #...# ####. #...# ####. .###. ..#.. #...# #...# ##.#.## ..#.. ..#.. ..#..
##..### #...# #.... #...# #..#. ....# ..#.. #...# #...# ####### .#.#. ..#.. .#...
##...## #...# #.... #..#. #...# ....# ..#.. #...# .#.#. ###.### #...# ..#.. #....
##...## .###. #.... .##.# #...# ####. ..#.. .###. ..#.. ##...## #...# ..#.. #####
""",
    "abcdefghijklm": """
..... #.... ..... ....# ..... ..### ..... #.... ..#.. ...#. #.... .##.. .......
..... #.... ..... ....# ..... .#... ..... #.... ..... ..... #.... ..#.. .......
.###. ####. .###. .#### .###. ####. .#### ####. .##.. ..##. #...# ..#.. ######.
....# #...# #...# #...# #...# .#... #...# #...# ..#.. ...#. #..#. ..#.. ##.#.##
.#### #...# #.... #...# ##### .#... #...# #...# ..#.. ...#. ###.. ..#.. ##.#.##
#...# #...# #.... #...# #.... .#... #...# #...# ..#.. ...#. #..#. ..#.. ##.#.##
.#### ####. .#### .#### .#### .#... .#### #...# .###. ...#. #...# .###. ##.#.##
..... ..... ..... ..... ..... ..... ....# ..... ..... ...#. ..... ..... .......
..... ..... ..... ..... ..... ..... .###. ..... ..... ###.. ..... ..... .......
""",
    "nopqrstuvwxyz": """
..... ..... ..... ..... ..... ..... ..... ..... ..... ....... ..... ..... .....
..... ..... ..... ..... ..... ..... .#... ..... ..... ....... ..... ..... .....
####. .###. ####. .#### #..## .#### ####. #...# #...# ##...## #...# #...# #####
#...# #...# #...# #...# ###.. #.... .#... #...# #...# ##.#.## .#.#. #...# ...#.
#...# #...# #...# #...# #.... .###. .#... #...# #...# ##.#.## ..#.. #...# ..#..
#...# #...# #...# #...# #.... ....# .#... #...# .#.#. ####### .#.#. #...# .#...
#...# .###. ####. .#### #.... ####. ..### .#### ..#.. .##.##. #...# .#### #####
..... ..... #.... ....# ..... ..... ..... ..... ..... ....... ..... ....# .....
..... ..... #.... ....# ..... ..... ..... ..... ..... ....... ..... .###. .....
""",
    "0123456789": """
.###. ..#.. .###. ####. ...#. ##### .###. ##### .###. .###.
#...# .##.. #...# ....# ..##. #.... #.... ....# #...# #...#
#..## ..#.. ....# ....# .#.#. ####. #.... ...#. #...# #...#
#.#.# ..#.. ..##. .###. #..#. ....# ####. ..#.. .###. .####
##..# ..#.. .#... ....# ##### ....# #...# ..#.. #...# ....#
#...# ..#.. #.... ....# ...#. ....# #...# ..#.. #...# ....#
.###. ##### ##### ####. ...#. ####. .###. ..#.. .###. .###.
""",
    ".,!?':": """
..... ..... ..#.. .###. ..#.. .....
..... ..... ..#.. #...# ..#.. .....
..... ..... ..#.. ....# .#... .#...
..... ..... ..#.. ...#. ..... .....
..... ..... ..#.. ..#.. ..... .....
.#... .#... ..... ..... ..... .#...
.#... .#... ..#.. ..#.. ..... .....
..... #.... ..... ..... ..... .....
""",
}
_SYMBOLS = {
    "▶♥♡↑↓←→": """
.#..... ....... ....... ...#... ..###.. ....... .......
.##.... .##.##. .##.##. ..###.. ..###.. ...#... ...#...
.###... ####### #..#..# .#####. ..###.. ..##... ...##..
.####.. ####### #.....# ####### ..###.. .###### ######.
.#####. ####### #.....# ..###.. ..###.. ####### #######
.####.. .#####. .#...#. ..###.. ####### .###### ######.
.###... ..###.. ..#.#.. ..###.. .#####. ..##... ...##..
.##.... ...#... ...#... ..###.. ..###.. ...#... ...#...
.#..... ....... ....... ..###.. ...#... ....... .......
"""
}
_TOP = 3


def _glyphs(sheets: dict[str, str], tall_rows: tuple[int, ...]) -> dict[str, Picture]:
    """Each letter's picture. The `tall_rows` of a drawing are doubled."""
    glyphs = {}
    for letters, sheet in sheets.items():
        for letter, rows in zip(letters, side_by_side(sheet), strict=True):
            ink = "r" if letter in (HEART, LOST_HEART) else "I"
            dots = _drawn([row.replace("#", ink) for row in rows])
            row_heights = [2 if row in tall_rows else 1 for row in range(len(rows))]
            dots = dots.repeat(row_heights, axis=0)
            glyph = Canvas(".", CELL, LINE).paste(dots, 1, _TOP)
            if len(rows[0]) == 5:  # bold: once more, a pixel to the right
                glyph.paste(dots, 2, _TOP)
            glyphs[letter] = glyph.picture
    return glyphs


GLYPHS = {" ": Canvas(".", CELL, LINE).picture} | _glyphs(_SHEETS, (1, 5)) | _glyphs(_SYMBOLS, ())
