"""Maps, each one screen. A plan gives the nine rows below the banner.

A sign is drawn over the hero, so every tile that one touches is solid.
"""

from dataclasses import dataclass, field

from parcelrun.games.courier.art import COLUMNS, ROWS, STEPS
from parcelrun.games.courier.art_tiles import JOINED, TILES, WALKABLE
from parcelrun.games.courier.dice import Dice
from parcelrun.games.courier.stamps import Tile

Point = tuple[int, int]
BRANCHES = (3, 7, 11)  # the columns at which roads leave a fork
KINDS = {
    ".": "grass", "*": "flowers", ":": "path", "T": "tree", "~": "water", "o": "rock",
    "=": "fence", "+": "paving", "H": "bridge", "'": "stars", "-": "void", "_": "floor",
    "r": "rug", "#": "wall", "w": "window", "s": "shelf", "p": "plant", "b": "bed",
    "c": "counter", "x": "crate", "m": "mat",
}  # fmt: skip


def _plans(sheet: str) -> list[tuple[str, ...]]:
    return list(zip(*map(str.split, sheet.strip().splitlines()), strict=True))


VILLAGE, CRESCENT, TOWN, FORK, CLEARING = _plans("""
TTTTTTT:TTTTTTT TTT...T:T...TTT TTTTTTTTTTTTTTT TTT:TTT:TTT:TTT TTTTTTTTTTTTTTT
T......:.T...TT TTT...T:T...TTT T....T...T....T TTT:TTT:TTT:TTT TTTTTTTTTTTTTTT
T......:.T...TT T*....*:*....*T T.............T T..:...:...:..T TTT..~~~~~..TTT
T*...*.:.*...*T T...:::::::...T T....*...*....T T..:::::::::..T TT..o~~~~~...TT
T..:...:...:..T T......:......T T===+++++++===T ~~~~~~~~~~~~~~~ T.....~~~..o..T
T..:::::::::..T T.T...T:T...T.T T~~.+++++++.**T T..:::::::::..T T.o...........T
T~~~...:..===.T T*....*:*....*T T~~....:....**T T..:...:...:..T T.............T
T~~~~..:TTTTTTT T...:::::::...T TT.....:.....TT TTT:TTT:TTT:TTT TTTTTTTTTTTTTTT
TTTTTTT:TTTTTTT TTTTTTTTTTTTTTT TTTTTTT:TTTTTTT TTT:TTT:TTT:TTT TTTTTTTTTTTTTTT
""")
HOME, WORKSHOP, SHOP, HOUSE = _plans("""
--------------- --------------- --------------- ---------------
---##w###w##--- -##w#######w##- --##w#####w##-- ---#w#####w#---
---b___ss__p--- -scccccccccccs- --ssxs___sxss-- ---ss_____pb---
---_________--- -_____________- --ccccc_ccccc-- ---_________---
---___rrr_cc--- -_____rrr_____- --___________-- ---c__rrr___---
---___rrr___--- -x____rrr____x- --x___rrr____-- ---___rrr___---
---p________--- -xx__________p- --xx__rrr___p-- ---p_______p---
-------m------- -------m------- -------m------- -------m-------
--------------- --------------- --------------- ---------------
""")
*ROADS, SQUARE, ARENA = _plans("""
TTTTTTTTTTTTTTT TTTTTTTTTTTTTTT TT.....TT...TTT TTT*.+++++.*TTT TTTTTTTTTTTTTTT
TTT..TTTT..TTTT ~~~~~~~~~~~~~~~ T.***...T.....T T*...+++++...*T ...............
T.....o......TT ......o........ =======.======= .+++++++++++++. ...............
::::::::::::::: ::::::::::::::: ::::::::::::::: .+++++++++++++. ...............
..T.........o.. ............... ............... T*...+++++...*T .:::::...:::::.
TTTT...TT...TTT T..**...T...**T ..~~~....====.. TT*..+++++..*TT .:::::...:::::.
TTTTTTTTTTTTTTT TTTTTTTTTTTTTTT ..~~~.......... TTT..+++++..TTT ...............
TTTTTTTTTTTTTTT TTTTTTTTTTTTTTT T.............T TTTT.......TTTT ...............
TTTTTTTTTTTTTTT TTTTTTTTTTTTTTT TTTTTTTTTTTTTTT TTTTTTTTTTTTTTT ...............
""")
SKY = ("'" * COLUMNS,) * (ROWS - 1)


@dataclass
class Place:
    map: tuple[int, int]  # group, number
    name: str
    tiles: list[list[Tile]]
    signs: dict[Point, str] = field(default_factory=dict)  # each centred on its tile
    triggers: dict[Point, str] = field(default_factory=dict)  # the routine run on arrival

    def build(self, style: str, door: Point, sign: str | None = None) -> None:
        x, y = door
        for part in range(9):
            self.tiles[y - 2 + part // 3][x - 1 + part % 3] = (style, part)
        if sign:
            self.tiles[y][x] = ("door", 0)
            self.signs[x, y - 1] = sign

    def walkable(self, x: int, y: int) -> bool:
        return self.tiles[y][x][0] in WALKABLE


def lay_out(
    plan: tuple[str, ...], dice: Dice, changes: dict[Point, str] | None = None
) -> list[list[Tile]]:
    """The plan's tiles, with edges joined, and flowers and variants scattered by the dice."""
    marks = {(x, y): mark for y, row in enumerate(plan, 1) for x, mark in enumerate(row)}
    marks |= changes or {}

    def tile(x: int, y: int, roll: int) -> Tile:
        mark = marks.get((x, y), "-")
        kind = "flowers" if mark == "." and roll >= 236 else KINDS[mark]
        if kind not in JOINED:
            return kind, roll % len(TILES[kind])
        ends = (marks.get((x + dx, y + dy), mark) not in mark + "H" for dx, dy in STEPS.values())
        return kind, sum(end << bit for bit, end in enumerate(ends))

    rolls = [dice.below(256**COLUMNS).to_bytes(COLUMNS) for _ in range(ROWS)]
    return [[tile(x, y, roll) for x, roll in enumerate(row)] for y, row in enumerate(rolls)]
