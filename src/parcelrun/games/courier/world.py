"""What every scenario is written in: random draws, places, pages, menus, nights, choices."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from parcelrun.evidence.events import Screen, TargetFact
from parcelrun.evidence.plan import Choices, Scenario
from parcelrun.games.courier import art, script
from parcelrun.games.courier.art import COLUMNS, FACINGS, ROWS, STEPS, TILE, Point, side_by_side
from parcelrun.games.courier.oracle import SCREENS, Note, Status
from parcelrun.games.courier.phrases import MORE, NIGHT
from parcelrun.games.courier.script import BOX_LAYER, GROUND_LAYER, KEYS, Op, Script, Tile
from parcelrun.manifest.study import Button, Environment, Milestone, Predicate

T = TypeVar("T")
Plan = tuple[str, ...]  # a map, as rows of KINDS

# In cells:
BOX_ROW = 14
MENU_WIDTH = 11

HERO = 0  # the actor's slot
OPEN = 0  # what the engine is told of a tile with no trigger
SOLID = 1

WAIT_BUTTON: Button = "SELECT"  # how WAIT reaches the game; it does nothing but count as a press
PATIENCE = 3  # presses that a choice waits for
NO_ANSWER = 0  # in PRESSED, after a choice that got none

# The flags of a scenario that is a row of choices:
FINISHED = 0x100
FIRST_HIT = 0x101  # the first of one for each choice

# No pair makes a word, so a name in an agent's notes is never there by accident.
STEMS = ("Bex", "Dov", "Fyz", "Gav", "Hux", "Jev", "Kez", "Lyv", "Muz", "Nyx", "Pov", "Zeb")
ENDINGS = ("ani", "elo", "ika", "omi", "uri", "aro", "eta", "ubo")
PLACES = ("Alder", "Birch", "Clover", "Fennel", "Hazel", "Maple", "Nettle", "Rowan", "Willow")

# Maps, each one screen. A plan gives the nine rows below the banner.
#
# A sign is drawn over the hero, so every tile that one touches is solid.

BRANCHES = (3, 7, 11)  # the columns at which roads leave a fork
FLOWER_ROLL = 236  # from this random byte up, grass has flowers
KINDS = {
    ".": "grass", "*": "flowers", ":": "path", "T": "tree", "~": "water", "o": "rock",
    "=": "fence", "+": "paving", "H": "bridge", "'": "stars", "-": "void", "_": "floor",
    "r": "rug", "#": "wall", "w": "window", "s": "shelf", "p": "plant", "b": "bed",
    "c": "counter", "x": "crate", "m": "mat", ",": "lawn",
}  # fmt: skip
VILLAGE, CRESCENT, TOWN, FORK, CLEARING = side_by_side("""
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
HOME, WORKSHOP, SHOP, HOUSE = side_by_side("""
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
*ROADS, SQUARE, ARENA = side_by_side("""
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
*LANES, PLAZA = side_by_side("""
T::.......TTTTT T::.........~~~ .::.......===== T::..........TT T....+++++....T
T::.........TTT .::.........~~~ T::........***. T::.........o.T .+++++++++++++.
.::..........TT T::..........~~ .::........***. .::..........*T .+++++++++++++.
T::...........T .::..........~~ T::.......===== .::............ .+++++++++++++.
T::..........TT o::..........~~ .::............ T::...........T T*...+++++...*T
.::.........o.T T::.........~~~ T::..........T. .::..........TT TT*.........*TT
T::..........TT .::.........~~~ .::............ T::...........T TTT.........TTT
T::.........TTT T::..........~~ T::.........T.T T::..........TT TTTTTTTTTTTTTTT
T::..*..T.TTTTT T::.o..**....~~ T::.====.**.... T::.**.T..o.TTT TTTTTTTTTTTTTTT
""")
SKY = ("'" * COLUMNS,) * (ROWS - 1)


class Rng:
    """A stream of random draws from a seed. No version of Python can change it.

    Streams with different names are independent.
    """

    def __init__(self, seed: int, stream: str) -> None:
        self._prefix = f"{seed} {stream}"
        self._draws = 0

    def below(self, limit: int) -> int:
        """A number from 0 up to, but not including, the limit."""
        self._draws += 1
        digest = hashlib.sha256(f"{self._prefix} {self._draws}".encode()).digest()
        return int.from_bytes(digest) % limit

    def pick(self, options: Sequence[T]) -> T:
        """One of the options."""
        return options[self.below(len(options))]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        """The items in a random order."""
        return sorted(items, key=lambda _: self.below(1 << 64))


@dataclass
class Place:
    """One map: its tiles, its signs and what happens on its spots."""

    map: tuple[int, int]  # group, number
    name: str
    tiles: list[list[Tile]]
    signs: dict[Point, str] = field(default_factory=dict)  # each centred on its tile
    triggers: dict[Point, str] = field(default_factory=dict)  # the routine run on arrival

    def build(self, style: str, door: Point, sign: str | None = None) -> None:
        """Put up a building of three tiles by three. Only one with a sign can be entered."""
        x, y = door
        for part in range(9):
            row, column = divmod(part, 3)
            self.tiles[y - 2 + row][x - 1 + column] = (style, part)
        if sign:
            self.tiles[y][x] = ("door", 0)
            self.signs[x, y - 1] = sign


class Story(Script, ABC):
    """The script of one world of a scenario, with the words for telling it.

    To add a scenario, extend this in a file of its own and list it in `game.py`.
    """

    buttons: tuple[Button, ...] = ("UP", "DOWN", "LEFT", "RIGHT", "A")  # needed to finish it
    controls = ""  # what the agent is told that they do
    shortest_action = 0  # in frames, if its score counts every press

    def __init__(self, rng: Rng) -> None:
        super().__init__()
        self.rng = rng

    @staticmethod
    @abstractmethod
    def mission(environment: Environment, starter: str) -> Scenario:
        """The task, its milestones and its choices, which are the same in every world."""

    @abstractmethod
    def tell(self, environment: Environment, answers: Sequence[int]) -> list[TargetFact]:
        """Write the world in which these options are right, and return its target facts."""

    def lay_out(self, plan: Plan, changes: dict[Point, str] | None = None) -> list[list[Tile]]:
        """A plan's tiles, with edges joined, and flowers and variants scattered at random."""
        marks = {}
        for y, row in enumerate(plan, 1):
            for x, mark in enumerate(row):
                marks[x, y] = mark
        marks |= changes or {}
        tiles = []
        for y in range(ROWS):
            rolls = self.rng.below(256**COLUMNS).to_bytes(COLUMNS)
            tiles.append([tile_at(marks, x, y, roll) for x, roll in enumerate(rolls)])
        return tiles

    @contextmanager
    def place(self, place: Place) -> Iterator[None]:
        """Define a place. The body adds whoever is there, each time that it is shown."""
        self.label(f"cells {place.map}")
        for y in range(ROWS):
            for x in range(COLUMNS):
                kind, _ = place.tiles[y][x]
                ground = OPEN if kind in art.WALKABLE else SOLID
                self.words.append(place.triggers.get((x, y), ground))
        with self.routine(f"show {place.map}"):
            self.backdrop(place.name, place.tiles)
            for spot, text in place.signs.items():
                self.sign(text, spot)
            yield

    def empty_places(self, *places: Place) -> None:
        """Define places in which there is nobody."""
        for place in places:
            with self.place(place):
                pass

    def backdrop(self, name: str, tiles: list[list[Tile]]) -> None:
        """Clear the screen, then draw the ground and the banner."""
        self.do(Op.EMPTY)
        self.note(None)
        self.close()
        self.draw(script.ground(tiles), 0, 0, GROUND_LAYER)
        self.draw(script.blank(script.WIDTH, script.HEIGHT), 0, 0)
        self.draw(script.banner(name), 0, 0)

    def sign(self, text: str, spot: Point) -> None:
        """Draw a sign centred on a tile."""
        x, y = spot
        self.draw(script.plate(text), 2 * x - (len(text) + 1) // 2, 2 * y)

    def stand(
        self, slot: int, look: str, spot: Point, talk: str = "", facing: str = "down"
    ) -> None:
        """Show a figure on a tile. `talk` is the routine that A runs."""
        x, y = spot
        self.actor(slot, look, TILE * x, TILE * y, facing, talk or 0)

    def step(self, facing: str, frames: int = TILE) -> None:
        """The hero walks a pixel a frame; with no frames, only turns."""
        self.do(Op.MOVE, HERO, FACINGS.index(facing), *STEPS[facing], frames)

    def warp(self, place: Place, spot: Point, facing: str) -> None:
        """Fade out, then arrive at a place."""
        self.do(Op.FADE, 1)
        self.arrive(place, spot, facing)

    def arrive(self, place: Place, spot: Point, facing: str) -> None:
        """Put the hero on a spot of a place, and reveal it."""
        group, number = place.map
        self.do(Op.ENTER, group | number << 8, f"cells {place.map}", *spot, FACINGS.index(facing))
        self.reveal(place)

    def reveal(self, place: Place) -> None:
        """Draw a place and fade in."""
        self.screen("overworld")
        self.do(Op.CALL, f"show {place.map}")
        self.do(Op.FADE, 0)

    def screen(self, screen: Screen) -> None:
        """Tell the oracle which kind of screen this is."""
        self.do(Op.SET, Status.SCREEN, SCREENS.index(screen))

    def write(self, text: str, screen: Screen = "dialog") -> None:
        """Show text in the box, without waiting."""
        self.screen(screen)
        self.draw(script.panel(text.split("\n"), script.WIDTH), 0, BOX_ROW, BOX_LAYER)

    def close(self) -> None:
        """Remove the text box."""
        top = BOX_ROW - 1  # with its tab
        self.draw(script.blank(script.WIDTH, script.HEIGHT - top), 0, top, BOX_LAYER)

    def wait(self, *buttons: str) -> None:
        """Wait for a fresh press of one of these buttons."""
        self.do(Op.KEY, sum(KEYS[button] for button in buttons))

    def say(self, text: str, note: Note | None = None, screen: Screen = "dialog") -> None:
        """Show a page, and wait for it to be turned."""
        self.write(text, screen)
        self.draw(script.tab(MORE), script.WIDTH - len(MORE) - 3, BOX_ROW - 1, BOX_LAYER)
        if note:
            self.note(note)
        buttons = ["A", "B"]
        if screen == "menu":
            buttons.append("START")
        self.wait(*buttons)
        if note:
            self.note(None)
        self.close()

    def say_for_ever(self, text: str) -> None:
        """End the story on a page that comes back whenever it is turned."""
        self.label("rest")
        self.say(text)
        self.do(Op.JUMP, "rest")

    def night(self, sky: Place) -> None:
        """Show a night, which passes by itself.

        The next screen that waits for a press must have a note whose boundary is "night".
        """
        self.warp(sky, (7, 8), "down")  # behind the text box
        self.write(NIGHT)
        self.do(Op.PAUSE, 20)

    def ask(self, note: Note, buttons: Collection[Button]) -> None:
        """Wait for one of these buttons, and give up after PATIENCE presses of any other.

        PRESSED then holds the button's key, or NO_ANSWER. The note's boundary holds only until
        the first press, so that a night falls once.
        """
        answered = f"answered {len(self.words)}"
        for _ in range(PATIENCE):
            self.note(note)
            self.wait(*KEYS)
            for button in buttons:
                with self.when(Status.PRESSED, KEYS[button]):
                    self.do(Op.JUMP, answered)
            note = note.model_copy(update={"boundary": None})
        self.do(Op.SET, Status.PRESSED, NO_ANSWER)
        self.label(answered)
        self.note(None)

    def menu(self, text: str, options: dict[str, str], screen: Screen, back: str = "") -> None:
        """Jumps to the label of whichever of two options is chosen, or on B to `back`."""
        name = f"menu {len(self.words)}"
        left = script.WIDTH - MENU_WIDTH
        self.screen(screen)
        self.draw(script.panel(text.split("\n"), left), 0, BOX_ROW, BOX_LAYER)
        buttons = ["A", "UP", "DOWN"]
        if back:
            buttons.append("B")
        for row, (chosen, target) in enumerate(options.items()):
            lines = [f"{art.CURSOR if option == chosen else ' '} {option}" for option in options]
            self.label(f"{name} {row}")
            self.draw(script.panel(lines, MENU_WIDTH), left, BOX_ROW, BOX_LAYER)
            self.wait(*buttons)
            for button, label in (("A", target), ("B", back)):
                if label:
                    with self.when(Status.PRESSED, KEYS[button]):
                        self.close()
                        self.do(Op.JUMP, label)
            self.do(Op.JUMP, f"{name} {1 - row}")


def row_of_choices(choices: Choices, goals: dict[str, str], screens: int, **own: Any) -> Scenario:
    """A scenario of so many screens, with a milestone for each choice: `goals` describes them.

    `own` holds its task, and any other field of `Scenario`.
    """
    milestones = []
    for flag, (id, description) in enumerate(goals.items(), FIRST_HIT):
        milestones.append(Milestone(id=id, description=description, when=Predicate(flag=flag)))
    return Scenario(
        milestones=milestones,
        choices=choices,
        ends_when=Predicate(flag=FINISHED),
        primary_metric="progress",
        max_actions=3 * screens + 4 * choices.count,  # room to fumble, and to wait out the nights
        wait_button=WAIT_BUTTON,
        **own,
    )


def people(rng: Rng, groups: int, size: int) -> list[list[str]]:
    """Groups of names. All differ and have six letters; in a group, first letters differ too."""
    endings = {stem: rng.shuffled(ENDINGS) for stem in STEMS}
    stems = rng.shuffled(STEMS) * len(ENDINGS)
    names = [stem + endings[stem].pop() for stem in stems[: groups * size]]
    return [rng.shuffled(names[start : start + size]) for start in range(0, len(names), size)]


def tile_at(marks: dict[Point, str], x: int, y: int, roll: int) -> Tile:
    """The tile at one spot. `roll` is a random byte."""
    mark = marks.get((x, y), "-")
    kind = KINDS[mark]
    if kind == "grass" and roll >= FLOWER_ROLL:
        kind = "flowers"
    if kind not in art.JOINED:
        return kind, roll % len(art.TILES[kind])
    ends = 0
    for bit, (dx, dy) in enumerate(STEPS.values()):
        neighbour = marks.get((x + dx, y + dy), mark)
        if neighbour not in (mark, "H"):  # paths and water both run on at a bridge
            ends |= 1 << bit
    return kind, ends
