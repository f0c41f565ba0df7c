"""Plays FireRed by RAM: from power-on to the start, and through the parcel mission.

Each press is chosen from the state at that moment, so one that the game misses is made again.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from parcelrun.emulator import Machine
from parcelrun.games.console import BLOCK2_POINTER, Console
from parcelrun.games.firered.files import Function
from parcelrun.games.firered.oracle import (
    ACTION_MENUS,
    BATTLE_CONTROLLER,
    BATTLE_TYPE,
    LAB_SCENE,
    MOVE_MENUS,
    PARTY_COUNT,
    TEXT_WINDOW,
    FireRedOracle,
    party_species,
)
from parcelrun.games.protocol import Stuck
from parcelrun.manifest.study import Button

RECENT_PRESSES = 30  # in a diagnostic

# The boot:
TAP_FRAMES = 2
REST_FRAMES = 8
STEP_FRAMES = 18_000  # five minutes of play; the longest step, Oak's speech, takes about two
CALM_SAMPLES = 3  # free to move this often in a row: the field unlocks briefly before a scene

MENU_CURSOR = 0x0203_ADE6  # in sMenu
START_CURSOR = 0x0203_70F4
START_ENTRIES = 0x0203_70F6
OPTION_ENTRY = 5

# The pointer to the naming screen's data, and two offsets in that data:
NAMING_SCREEN = 0x0203_998C
NAME = 0x1800
NAMING_STATE = 0x1E10

# The same for the option menu:
OPTION_MENU = 0x0203_9620
OPTION_ROW = 0xE
OPTION_STATE = 0x10

TAKES_INPUT = 2  # the state of either screen
PLAYER_NAME = b"\xbb\xff"  # "A". An empty name would give a random one
OPTION_ROWS = {0: 2, 4: 1}  # fast text; button mode LR, which turns the help screen off
# In block 2:
STORED_OPTIONS = 0x13
WANTED_OPTIONS = b"\1\2\0"

BEDROOM_SCENE = 0x4056
OPENED_START_MENU = 0x83E

Move = tuple[str, Button]  # the step's name, and what to tap
# The new game's questions: the step, and the row to answer with.
QUESTIONS = {
    Function.GENDER: ("choosing boy or girl", 0),
    Function.CONFIRM_NAME: ("confirming a name", 0),
    Function.RIVAL_NAME: ("naming the rival", 1),
}
FREE: Move = ("taking control", "WAIT")

# The walker:
Position = tuple[int, int]

# Maps, by group and number:
BEDROOM = (4, 1)
HOUSE = (4, 0)
LAB = (4, 3)
MART = (5, 3)
PALLET = (3, 0)
VIRIDIAN = (3, 1)
ROUTE_1 = (3, 19)

# Values of the lab's scene variable.
NEW = 0
MAY_CHOOSE = 2
BATTLE_DUE = 3
BATTLE_OVER = 4
HAS_PARCEL = 5
FINISHED = 6

STEPS: dict[Position, Button] = {(0, -1): "UP", (0, 1): "DOWN", (-1, 0): "LEFT", (1, 0): "RIGHT"}

LONGEST_HOLD = 16  # frames; a longer press can walk two tiles
STEP_PRESSES = 400  # the longest step needs about 70
WAIT_FRAMES = 7200  # two minutes without the game asking for input
ACTION_CURSOR = 0x0202_3FF8
MOVE_CURSOR = 0x0202_3FFC
TRAINER_BATTLE = 0x08

# Entries of a battle's menus:
FIGHT = 0
RUN = 3
FIRST_MOVE = 0  # each starter's first move does damage


class _Pilot:
    """What the boot and the walker share: the step that they are at, and how they give up."""

    failure: str  # the message, with {step} and {why}

    def __init__(self, oracle: FireRedOracle, step: str) -> None:
        self.oracle = oracle
        self.ram = oracle.ram
        self.step = step
        self.presses: list[Button] = []

    def _stuck(self, why: str) -> Stuck:
        error = Stuck(self.failure.format(step=self.step, why=why))
        recent = self.presses[-RECENT_PRESSES:]
        error.diagnostic = {"step": self.step, **self.oracle.diagnostic(), "recent_presses": recent}
        return error


class Boot(_Pilot):
    """Plays a new game up to the bedroom, or a save up to the first free move."""

    failure = (
        "The boot stuck while {step}: {why}. You can save a start by hand with `parcelrun play`."
    )

    def __init__(self, machine: Machine, oracle: FireRedOracle, from_save: bool) -> None:
        super().__init__(oracle, "powering on")
        self.machine = machine
        self.from_save = from_save

    def run(self) -> None:
        """Tap until the player is free to move. Raises Stuck, naming the step."""
        spent: Counter[str] = Counter()
        calm = 0
        while calm < CALM_SAMPLES:
            move = self._move()
            calm = calm + 1 if move is FREE else 0
            button: Button = "WAIT"
            if move:
                self.step, button = move
            spent[self.step] += TAP_FRAMES + REST_FRAMES
            if spent[self.step] > STEP_FRAMES:
                raise self._stuck(f"the game did not move on in {STEP_FRAMES:,} frames")
            if self.oracle.fading():
                button = "WAIT"
            self.machine.hold(button, TAP_FRAMES)
            self.machine.hold("WAIT", REST_FRAMES)
            if button != "WAIT":
                self.presses.append(button)
        if not self.from_save:
            self._check_bedroom()

    def _move(self) -> Move | None:
        """The step that the game is at and the button to tap. None while a screen loads."""
        match self.oracle.callback():
            case Function.COPYRIGHT:
                return "waiting out the copyright screen", "WAIT"
            case Function.INTRO:
                return "skipping the intro", "START"
            case Function.TITLE:
                return "leaving the title screen", "START"
            case Function.MAIN_MENU:  # with no save the game passes it without input
                shown = self.from_save and Function.MAIN_MENU_INPUT in self.oracle.tasks()
                return "passing the main menu", "A" if shown else "WAIT"
            case Function.NEW_GAME_SCENE if self.from_save:
                raise self._stuck("the game found no save and began a new game")
            case Function.NEW_GAME_SCENE:
                return self._new_game()
            case Function.NAMING:
                return "naming the player", self._name()
            case Function.OPTIONS:
                return "setting the options", self._options()
            case Function.FIELD if self.oracle.in_recap():
                return "skipping the recap", "B"
            case Function.FIELD if self.oracle.trusted():
                return self._continued() if self.from_save else self._bedroom()
        return None

    def _new_game(self) -> Move:
        tasks = self.oracle.tasks()
        if Function.CONTROLS_GUIDE in tasks or Function.PIKACHU_INTRO in tasks:
            return "paging through the guide", "A"
        for task, (step, row) in QUESTIONS.items():
            if task in tasks:
                return step, _towards(self.ram.u8(MENU_CURSOR), row, then="A")
        return "hearing Oak's speech", "A" if self.oracle.page_awaits(TEXT_WINDOW) else "WAIT"

    def _name(self) -> Button:
        screen = self._taking_input(NAMING_SCREEN, NAMING_STATE)
        if screen is None:
            return "WAIT"
        name = self.ram.read(screen + NAME, len(PLAYER_NAME))
        if name == PLAYER_NAME:
            # START jumps to OK, unseen. If both are missed, A types a letter and B then deletes it.
            return "A" if self.presses[-2:] == ["START", "START"] else "START"
        return "A" if name[0] == 0xFF else "B"

    def _options(self) -> Button:
        menu = self._taking_input(OPTION_MENU, OPTION_STATE)
        if menu is None:
            return "WAIT"
        for row, value in OPTION_ROWS.items():
            if self.ram.u16(menu + 2 * row) != value:
                return _towards(self.ram.u16(menu + OPTION_ROW), row, then="RIGHT")
        return "B"  # stores them

    def _taking_input(self, pointer: int, state_offset: int) -> int | None:
        """The address of a screen's data, if that screen takes input now."""
        screen = self.ram.u32(pointer)
        allocated = self.ram.holds(screen, state_offset + 1)
        if allocated and self.ram.u8(screen + state_offset) == TAKES_INPUT:
            return screen
        return None

    def _bedroom(self) -> Move:
        options_set = self._block2(STORED_OPTIONS, len(WANTED_OPTIONS)) == WANTED_OPTIONS
        if Function.START_MENU in self.oracle.tasks():
            cursor = self.ram.u8(START_CURSOR)
            if options_set:  # the menu remembers its cursor
                return "closing the start menu", _towards(cursor, 0, then="B")
            on_entry = self.ram.u8(START_ENTRIES + cursor) == OPTION_ENTRY
            return "opening the options", "A" if on_entry else "DOWN"
        if not self.oracle.free_to_move():
            return "waiting in the bedroom", "WAIT"
        return FREE if options_set else ("opening the start menu", "START")

    def _continued(self) -> Move:
        if self.oracle.free_to_move():
            return FREE
        # A scene can begin on arrival, as after the Hall of Fame.
        return "resuming the save", "B" if self.oracle.awaits_input() else "WAIT"

    def _check_bedroom(self) -> None:
        self.step = "checking the start"
        for what, found, expected in (
            ("map", self.oracle.map(), BEDROOM),
            ("position", self.oracle.position(), (6, 6)),
            ("facing", self.oracle.facing(), "up"),
            ("bedroom scene", self.oracle.var(BEDROOM_SCENE), 1),
            ("lab scene", self.oracle.var(LAB_SCENE), 0),
            ("party size", self.ram.u8(PARTY_COUNT), 0),
            ("money", self.oracle.money(), 3000),
            ("start menu flag", self.oracle.flag_test(OPENED_START_MENU)(), True),
            ("player's name", self._block2(0, len(PLAYER_NAME)).hex(), PLAYER_NAME.hex()),
        ):
            if found != expected:
                raise self._stuck(f"the {what} is {found}, not {expected}")

    def _block2(self, offset: int, size: int) -> bytes:
        return self.ram.read(self.ram.u32(BLOCK2_POINTER) + offset, size)


def _towards(cursor: int, row: int, then: Button) -> Button:
    """The button that moves a cursor to a row, or `then` once it is there."""
    if cursor < row:
        return "DOWN"
    if cursor > row:
        return "UP"
    return then


class Starter(NamedTuple):
    """One of the three Pokémon that Oak offers."""

    name: str
    species: int
    ball_x: int  # the column of its ball on Oak's table


class Walker(_Pilot):
    """Follows the route through a console, and fights or flees each battle on the way."""

    failure = "The reference walker stuck while {step}: {why}."

    def __init__(self, console: Console, oracle: FireRedOracle, starter: Starter) -> None:
        super().__init__(oracle, "starting")
        self.console = console
        self.starter = starter
        self.route = _route(starter.ball_x)
        self.strayed: tuple[Position, Position] | None = None  # map and tile, if off the route

    def run(self) -> None:
        """Press until every milestone is reached. Raises Stuck, naming the step."""
        spent: Counter[str] = Counter()
        waited = 0
        while not self.console.succeeded:
            button = self._button()
            frames = self.console.press(button).frames
            if button == "WAIT":
                waited += frames
            else:
                waited = 0
                spent[self.step] += 1
                self.presses.append(button)
            if waited > WAIT_FRAMES:
                raise self._stuck(f"nothing that it knows came up in {waited:,} frames")
            if spent[self.step] > STEP_PRESSES:
                raise self._stuck(f"{STEP_PRESSES} presses did not get past it")

    def _button(self) -> Button:
        if self.oracle.callback() is Function.BATTLE:
            return self._battle()
        if not self.oracle.awaits_input():
            return "WAIT"
        if self.oracle.free_to_move():
            return self._walk()
        if Function.YES_NO in self.oracle.tasks() and not self.ram.u8(PARTY_COUNT):
            return "A"  # yes to the starter; the nickname that follows gets a no
        return "B"  # unlike A, it cannot begin the same talk again

    def _walk(self) -> Button:
        """The route's button for this tile. A person in the way is bumped until they move."""
        scene = self.oracle.var(LAB_SCENE)
        map = self.oracle.map()
        tile = self.oracle.position()
        if scene >= FINISHED:
            self.step = "finishing"
            milestones = self.console.scenario.milestones
            missed = [m.id for m in milestones if m.id not in self.console.reached]
            raise self._stuck(f"the mission is over, but {', '.join(missed)} never fired")
        party = party_species(self.ram)
        if scene >= BATTLE_DUE and party != [self.starter.species]:
            raise self._stuck(f"the party is {party}, not [{self.starter.species}]")
        leg = self.route.get((scene, map))
        if leg is None or tile not in leg.buttons:
            # The field unlocks for a frame before a scene that then moves the player.
            if self.strayed == (map, tile):
                raise self._stuck(f"tile {tile} of map {map} is off its route")
            self.strayed = (map, tile)
            return "WAIT"
        self.strayed = None
        self.step = leg.step
        button = leg.buttons[tile]
        if button == "A" and self.oracle.facing() != "up":
            return "UP"
        return button

    def _battle(self) -> Button:
        ram = self.ram
        menu = self.oracle.function(BATTLE_CONTROLLER)
        fights = ram.u32(BATTLE_TYPE) & TRAINER_BATTLE
        self.step = "fighting the rival" if fights else "running from a wild battle"
        if menu in ACTION_MENUS:
            return _choose(ram.u8(ACTION_CURSOR), FIGHT if fights else RUN)
        if menu in MOVE_MENUS and fights:
            return _choose(ram.u8(MOVE_CURSOR), FIRST_MOVE)
        return "B" if self.oracle.awaits_input() else "WAIT"


def _choose(cursor: int, wanted: int) -> Button:
    """The next press to choose an entry of a 2×2 menu: bit 0 is its column, bit 1 its row."""
    if (cursor ^ wanted) & 1:
        return "RIGHT" if wanted & 1 else "LEFT"
    if (cursor ^ wanted) & 2:
        return "DOWN" if wanted & 2 else "UP"
    return "A"


class _Leg(NamedTuple):
    """The way across one map at one point of the story."""

    step: str
    buttons: dict[Position, Button]  # A means: face up, then press it


def _leg(
    step: str, corners: list[Position], then: Button, joining: list[Position] | None = None
) -> _Leg:
    """Straight runs between corners. `joining` is a second way onto them, after a whiteout."""
    buttons = {corners[-1]: then}
    for (x, y), (end_x, end_y) in [*pairwise(corners), *pairwise(joining or [])]:
        length = abs(end_x - x) + abs(end_y - y)
        dx = (end_x - x) // length
        dy = (end_y - y) // length
        for tile in range(length):
            buttons[x + tile * dx, y + tile * dy] = STEPS[dx, dy]
    return _Leg(step, buttons)


def _route(ball_x: int) -> dict[tuple[int, Position], _Leg]:
    """The leg for each lab scene and map."""
    from_home = [(6, 8), (12, 8)]
    house = _leg("leaving the house", [(10, 2), (4, 2), (4, 8)], "DOWN", [(8, 5), (8, 8), (4, 8)])
    north = [(13, 39), (13, 34), (8, 34), (8, 27), (12, 27), (12, 24), (10, 24), (10, 19)]
    return {
        (NEW, BEDROOM): _leg("leaving the bedroom", [(6, 6), (10, 6), (10, 2)], "LEFT"),
        (NEW, HOUSE): house,
        (NEW, PALLET): _leg("meeting Oak", [*from_home, (12, 1)], "WAIT"),
        (MAY_CHOOSE, LAB): _leg("taking the starter", [(6, 4), (6, 5), (ball_x, 5)], "A"),
        # Down first: the rival now stands before his own ball, which can be in the way.
        (BATTLE_DUE, LAB): _leg(
            "meeting the rival", [(ball_x, 5), (ball_x, 6), (7, 6), (7, 8)], "WAIT"
        ),
        (BATTLE_OVER, LAB): _leg("leaving the lab", [(7, 8), (6, 8), (6, 12)], "DOWN"),
        (BATTLE_OVER, HOUSE): house,
        (BATTLE_OVER, PALLET): _leg(
            "leaving Pallet Town", [(16, 14), (12, 14), (12, 3), (13, 3), (13, 0)], "UP", from_home
        ),
        (BATTLE_OVER, ROUTE_1): _leg(
            "going north on Route 1", [*north, (16, 19), (16, 4), (13, 4), (13, 0)], "UP"
        ),
        (BATTLE_OVER, VIRIDIAN): _leg(
            "fetching the parcel", [(25, 39), (22, 39), (22, 20), (36, 20)], "UP"
        ),
        (HAS_PARCEL, MART): _leg("leaving the Mart", [(4, 3), (4, 7)], "DOWN"),
        (HAS_PARCEL, VIRIDIAN): _leg(
            "leaving Viridian City", [(36, 20), (36, 29), (25, 29), (25, 39)], "DOWN"
        ),
        (HAS_PARCEL, ROUTE_1): _leg(
            "going south on Route 1",
            [(13, 0), (13, 14), (9, 14), (9, 19), (12, 19), (12, 39)],
            "DOWN",
        ),
        (HAS_PARCEL, HOUSE): house,
        (HAS_PARCEL, PALLET): _leg(
            "returning to the lab", [(12, 0), (12, 14), (16, 14)], "UP", from_home
        ),
        (HAS_PARCEL, LAB): _leg("delivering the parcel", [(6, 12), (6, 4)], "A"),
    }
