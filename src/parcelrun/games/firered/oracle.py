"""The referee's view of FireRed, read from RAM. No method raises, whatever RAM holds.

Addresses are equal in all four revisions. Names in comments are pret/pokefirered's.
"""

from itertools import permutations
from struct import Struct
from typing import Any

from parcelrun.emulator import Ram
from parcelrun.evidence.events import BattleResult, Facing, Reading, Screen
from parcelrun.games.console import BLOCK1_POINTER, BLOCK2_POINTER, SaveBlockOracle
from parcelrun.games.firered.files import Function, Revision

# The player's party, which the game keeps encrypted and shuffled:
PARTY_COUNT = 0x0202_4029
PARTY = 0x0202_4284
MEMBER_SIZE = 0x64
MOST_MEMBERS = 6
_MEMBER = Struct("<II20xH2x12I")  # personality, trainer id, checksum, four blocks of three words
# Where the block that starts with the species lies, by personality mod 24.
_SPECIES_WORD = [3 * order.index(0) for order in permutations(range(4))]


# In gMain:
CALLBACK1 = 0x0300_30F0
CALLBACK2 = 0x0300_30F4
MAIN_FLAGS = 0x0300_3529

TASKS = 0x0300_5090
SCRIPT_STATUS = 0x0300_0EA8
SCRIPT_MODE = 0x0300_0EB1
SCRIPT_NATIVE = 0x0300_0EB4
FIELD_LOCK = 0x0300_0F9C  # sLockFieldControls
FADE_FLAGS = 0x0203_7ABF  # in gPaletteFade
AVATAR = 0x0203_7078  # gPlayerAvatar
OBJECTS = 0x0203_6E38  # gObjectEvents
PRINTERS = 0x0202_0034  # sTextPrinters
MESSAGE_BOX = 0x0203_709C  # sMessageBoxType
QUEST_LOG = 0x0203_ADFA
IN_HELP = 0x0203_F177
BATTLE_TYPE = 0x0202_2B4C
BATTLE_OUTCOME = 0x0202_3E8A
BATTLE_CONTROLLER = 0x0300_4FE0

# The save blocks lie past these addresses, both by the same offset:
BLOCK1 = 0x0202_552C
BLOCK2 = 0x0202_4588
BLOCK_OFFSETS = range(0, 0x80, 4)

SCRIPT_RUNNING = 0  # in SCRIPT_STATUS
SCRIPT_WAITING = 1  # in SCRIPT_STATUS, while a task of the engine has the screen
SCRIPT_OFF = 2  # in SCRIPT_STATUS
NATIVE_MODE = 2  # in SCRIPT_MODE
REPLAYING = 2  # in QUEST_LOG
LAB_SCENE = 0x4055  # the variable that counts the story's steps in Oak's lab

OBJECT_COUNT = 16
OBJECT_SIZE = 0x24
PRINTER_COUNT = 32
TASK_COUNT = 16
PAGE_ENDS = (1, 2, 3)  # a printer's states that await A or B
FACINGS: dict[int, Facing] = {1: "down", 2: "up", 3: "left", 4: "right"}
_TASK = Struct("<IB5xH28x")  # function, active, data[1]
_PRINTER = Struct("<27xBB7x")  # active, state


MENUS = {
    Function.BAG,
    Function.PARTY,
    Function.SUMMARY,
    Function.CARD,
    Function.OPTIONS,
    Function.NAMING,
    Function.BUY,
}
FIELD_MENUS = {Function.MULTICHOICE, Function.SHOP_MENU}
SAVE_QUESTIONS = {Function.ASK_TO_SAVE, Function.ASK_TO_OVERWRITE}
START_MENU_STEP = 0x0203_70F0  # sStartMenuCallback
SAVE_STEP = 0x0300_0FA4  # sSaveDialogCB

# Side screens are those that the mission never needs. Version 1 of the scenarios knew none.
SIDE_MENUS = {Function.ITEM_PC, Function.STORAGE_BOXES, Function.POKEDEX, Function.TOWN_MAP}
SIDE_FIELD_MENUS = {
    Function.PC_MENU,
    Function.PC_ITEM_MENU,
    Function.PC_STORAGE_MENU,
    Function.CHOICE_GRID,
}
TRANSITIONS = {
    Function.BATTLE_WIPE,
    Function.INIT_BATTLE,
    Function.START_BATTLE,
    Function.WHITEOUT,
    Function.LOAD_MAP,
    Function.CHANGE_MAP,
    Function.FINISH_MAP,
    Function.RETURN_TO_FIELD,
}
# About two seconds. A younger screen may be loading, which is still and black, or may be opening
# with an animation that ignores presses, as the item PC does.
OPENING_SAMPLES = 30

ACTION_MENUS = {Function.CHOOSE_ACTION, Function.LAB_CHOOSE_ACTION}
MOVE_MENUS = {Function.CHOOSE_MOVE, Function.LAB_CHOOSE_MOVE}
BATTLE_MENUS = ACTION_MENUS | MOVE_MENUS
RESULTS: dict[int, BattleResult] = {1: "won", 2: "lost", 3: "draw", 4: "ran", 7: "caught"}
TEXT_WINDOW = 0
ADVICE_WINDOW = 24  # for Oak's advice in the lab battle

LEVEL_UP_BOX = 0x0202_3FE2
LEVEL_UP_PAGES = (6, 8)
# The old man's and the Teachy TV's lessons play themselves, with a borrowed bag and party.
LESSON_BATTLES = 0x200 | 0x10000
BAG_LOCATION = 0x0203_AD00  # in gBagMenuState
LESSON_BAGS = range(6, 11)


class EngineState(SaveBlockOracle):
    """A live view of the engine of one running game."""

    def __init__(self, ram: Ram, revision: Revision) -> None:
        super().__init__(ram)
        self.revision = revision

    def function(self, pointer: int) -> Function | None:
        """The known function that the pointer at this address names, or None."""
        return self.revision.functions.get(self.ram.u32(pointer))

    def callback(self) -> Function | None:
        """The screen's main loop. None while one loads, and on screens that we do not know."""
        return self.function(CALLBACK2)

    def _task_addresses(self) -> dict[int, int]:
        """Each running task's function, with the task's second data field."""
        tasks = _TASK.iter_unpack(self.ram.read(TASKS, TASK_COUNT * _TASK.size))
        return {address: data for address, active, data in tasks if active}

    def tasks(self) -> dict[Function, int]:
        """The running tasks whose function is known, each with its second data field."""
        known = self.revision.functions
        return {known[at]: data for at, data in self._task_addresses().items() if at in known}

    def in_recap(self) -> bool:
        """Whether the recap after Continue is playing. It shows old flags and an emptied bag."""
        return self.ram.u8(QUEST_LOG) >= REPLAYING

    def blocks_in_place(self) -> bool:
        """Whether the pointers to both save blocks are possible and agree."""
        offset = self.ram.u32(BLOCK1_POINTER) - BLOCK1
        return offset in BLOCK_OFFSETS and self.ram.u32(BLOCK2_POINTER) - BLOCK2 == offset

    def trusted(self) -> bool:
        """Whether the save blocks may be read for milestones.

        The blocks never move under the field's loop, and the title screen is not the field.
        """
        return self.callback() is Function.FIELD and not self.in_recap() and self.blocks_in_place()

    def in_battle(self) -> bool:
        """Whether a battle is on, even behind its bag and party screens."""
        return bool(self.ram.u8(MAIN_FLAGS) & 0x02)

    def fading(self) -> bool:
        """Whether the screen is fading in or out."""
        return bool(self.ram.u8(FADE_FLAGS) & 0x80)

    def locked(self) -> bool:
        """Whether a script or a menu has taken the controls of the field."""
        return self.ram.u8(FIELD_LOCK) != 0 or self.ram.u8(SCRIPT_STATUS) != SCRIPT_OFF

    def free_to_move(self) -> bool:
        """Whether the player can walk now.

        Can hold for one frame just before a scene, so look more than once.
        """
        running, between_tiles, _, _, held_back = self.ram.read(AVATAR + 2, 5)
        busy = running or between_tiles or held_back or self.ram.u8(IN_HELP)
        return self.trusted() and not (busy or self.locked() or self.fading())

    def page_awaits(self, window: int) -> bool:
        """Whether the text in this window has stopped for A or B."""
        return self._printers().get(window) in PAGE_ENDS

    def printing(self) -> bool:
        """Whether text is still appearing in any window."""
        return any(state not in PAGE_ENDS for state in self._printers().values())

    def _printers(self) -> dict[int, int]:
        """The state of each window's text printer, where one is active."""
        printers = _PRINTER.iter_unpack(self.ram.read(PRINTERS, PRINTER_COUNT * _PRINTER.size))
        return {window: state for window, (active, state) in enumerate(printers) if active}

    def script_awaits(self) -> bool:
        """Whether a script waits at a message's last page. Its function alone goes stale."""
        return (
            self.ram.u8(SCRIPT_STATUS) == SCRIPT_RUNNING
            and self.ram.u8(SCRIPT_MODE) == NATIVE_MODE
            and self.function(SCRIPT_NATIVE) is Function.AWAIT_BUTTON
        )

    def facing(self) -> Facing | None:
        """The way that the player faces, or None."""
        player = self.ram.u8(AVATAR + 5)
        if player >= OBJECT_COUNT:
            return None
        return FACINGS.get(self.ram.u8(OBJECTS + player * OBJECT_SIZE + 0x18) & 0xF)

    def diagnostic(self) -> dict[str, object]:
        """The engine's numbers at this moment, which are safe to attach to a bug report."""
        ram = self.ram
        found: dict[str, object] = {
            "revision": self.revision.name,
            "callback1": f"{ram.u32(CALLBACK1):08X}",
            "callback2": f"{ram.u32(CALLBACK2):08X}",
            "script_native": f"{ram.u32(SCRIPT_NATIVE):08X}",
            "battle_controller": f"{ram.u32(BATTLE_CONTROLLER):08X}",
            "battle_type": f"{ram.u32(BATTLE_TYPE):08X}",
            "block1": f"{ram.u32(BLOCK1_POINTER):08X}",
            "block2": f"{ram.u32(BLOCK2_POINTER):08X}",
            "script_status": ram.u8(SCRIPT_STATUS),
            "script_mode": ram.u8(SCRIPT_MODE),
            "field_lock": ram.u8(FIELD_LOCK),
            "message_box": ram.u8(MESSAGE_BOX),
            "quest_log": ram.u8(QUEST_LOG),
            "in_help": ram.u8(IN_HELP),
            "party_count": ram.u8(PARTY_COUNT),
            "tasks": [f"{address:08X}" for address in self._task_addresses()],
            "fading": self.fading(),
            "in_battle": self.in_battle(),
            "waiting_windows": [n for n in range(PRINTER_COUNT) if self.page_awaits(n)],
            "avatar": list(ram.read(AVATAR, 7)),
        }
        if not self.trusted():
            return found | {"place": None, "lab_scene": None}
        place = [*self.map(), *self.position()]
        return found | {"place": place, "lab_scene": self.var(LAB_SCENE)}


class FireRedOracle(EngineState):
    """Reads a running FireRed, and counts its battles as they end.

    A replay compares readings and frame counts, so what a released version reads never changes.
    """

    def __init__(self, ram: Ram, revision: Revision, knows_side_screens: bool = True) -> None:
        super().__init__(ram, revision)
        self._battle_is_on = self.in_battle()
        self._battles = 0
        self._result: BattleResult | None = None
        self._knows_side_screens = knows_side_screens
        self._main_loop = self.ram.u32(CALLBACK2)
        self._screen_age = OPENING_SAMPLES  # in samples; the first screen counts as open

    def sample(self) -> bool:
        """Note a new screen or a battle's end. Returns whether milestones may be judged now."""
        main_loop = self.ram.u32(CALLBACK2)
        self._screen_age = self._screen_age + 1 if main_loop == self._main_loop else 0
        self._main_loop = main_loop
        # The outcome byte stays stale into the next battle, so read it only as one ends.
        was_in_battle = self._battle_is_on
        self._battle_is_on = self.in_battle()
        if was_in_battle and not self._battle_is_on:
            self._battles += 1
            self._result = self.last_outcome() or "other"
        return self.trusted()

    def last_outcome(self) -> BattleResult | None:
        """How the last battle ended. None during a battle, and before the first."""
        outcome = self.ram.u8(BATTLE_OUTCOME)
        if not outcome or self.in_battle():
            return None
        return RESULTS.get(outcome, "other")

    def awaits_input(self) -> bool | None:
        """Whether the game is known to take a press now. None in an unknown full-screen mode."""
        _, awaits_input = self._screen()
        return awaits_input

    def read(self) -> Reading:
        """The state now, with null for whatever cannot be trusted."""
        screen, awaits_input = self._screen()
        placed = self._game_is_loaded()
        # The storage boxes count the party again only as they close.
        owned = placed and not self._in_lesson() and self.callback() is not Function.STORAGE_BOXES
        known: dict[str, Any] = {}
        if placed:
            x, y = self.position()
            known = {"map": self.map(), "x": x, "y": y, "facing": self.facing()}
        if owned:
            known |= {"bag": self.bag(), "party_species": party_species(self.ram)}
        return Reading(
            screen=screen,
            awaits_input=None if screen == "unknown" else awaits_input,
            battles=self._battles,
            battle_result=self._result,
            **known,
        )

    def _game_is_loaded(self) -> bool:
        """Whether the save blocks hold the game being played.

        Blocks move only while a screen loads, so they also hold still in battles and menus.
        """
        callback = self.callback()
        if callback is Function.NAMING:  # it also comes before a new game begins
            playing = self.function(CALLBACK1) is Function.FIELD_INPUT or self.in_battle()
        elif callback in SIDE_MENUS:
            playing = self._knows_side_screens
        else:
            playing = callback in MENUS or callback in (Function.FIELD, Function.BATTLE)
        return playing and not self.in_recap() and self.blocks_in_place()

    def _in_lesson(self) -> bool:
        if self.in_battle():
            return bool(self.ram.u32(BATTLE_TYPE) & LESSON_BATTLES)
        return self.callback() is Function.BAG and self.ram.u8(BAG_LOCATION) in LESSON_BAGS

    def _screen(self) -> tuple[Screen, bool | None]:
        """The kind of screen, and whether it is known to take a press now."""
        screen, awaits_input = self._main_screen()
        if screen == "unknown" and self._knows_side_screens:
            return self._side_screen()
        return screen, awaits_input

    def _main_screen(self) -> tuple[Screen, bool]:
        callback = self.callback()
        if self.ram.u8(IN_HELP):  # help halts the game beneath it and changes nothing else
            return "unknown", False
        if callback is Function.BATTLE:
            return "battle", (
                self.function(BATTLE_CONTROLLER) in BATTLE_MENUS
                or self.page_awaits(TEXT_WINDOW)
                or self.page_awaits(ADVICE_WINDOW)
                or self.ram.u8(LEVEL_UP_BOX) in LEVEL_UP_PAGES
            )
        if callback in MENUS:
            return "menu", not (self.fading() or self.printing() or self._in_lesson())
        if self.trusted():
            return self._field()
        return "unknown", False

    def _field(self) -> tuple[Screen, bool]:
        tasks = self.tasks()
        if Function.WHITEOUT_TEXT in tasks:  # no script runs yet; the task holds its window
            return "dialog", self.page_awaits(tasks[Function.WHITEOUT_TEXT])
        if Function.START_MENU in tasks:  # it also runs all through saving
            choosing = self.function(START_MENU_STEP) is Function.START_MENU_INPUT
            asking = self.function(SAVE_STEP) in SAVE_QUESTIONS
            return "menu", (choosing or asking) and not self.fading()
        if not FIELD_MENUS.isdisjoint(tasks):
            return "menu", not self.fading()
        if Function.YES_NO in tasks or self.script_awaits():
            return "dialog", True
        if self.ram.u8(MESSAGE_BOX):  # without it the printer may be stale, from a closed sign
            return "dialog", self.page_awaits(TEXT_WINDOW)
        if self.locked():  # it may show a scene, a finished message or a PC's menu
            return "unknown", False
        return "overworld", self.free_to_move()

    def _side_screen(self) -> tuple[Screen, bool | None]:
        callback = self.callback()
        is_open = self._screen_age >= OPENING_SAMPLES and not self.fading()
        if self.ram.u8(IN_HELP):
            return "unknown", False
        if self.trusted():
            return self._side_field()
        if callback in SIDE_MENUS:
            return "menu", is_open and not self.printing()
        if callback is Function.EVOLUTION:
            return "dialog", self.page_awaits(TEXT_WINDOW)
        if callback is Function.FIELD or callback in TRANSITIONS or not is_open:
            return "unknown", False
        return "unknown", None

    def _side_field(self) -> tuple[Screen, bool]:
        if not SIDE_FIELD_MENUS.isdisjoint(self.tasks()):
            return "menu", not self.fading()
        # The PC prints its own messages, such as that of an empty mailbox, while its script waits.
        if self.ram.u8(SCRIPT_STATUS) == SCRIPT_WAITING and self.page_awaits(TEXT_WINDOW):
            return "dialog", not self.fading()
        return "unknown", False  # a scene, whose pauses are still too


def party_species(ram: Ram) -> list[int] | None:
    """The species of each member of the party, in the game's own numbering.

    None if a checksum fails, as it does in mid-decryption.
    """
    count = ram.u8(PARTY_COUNT)
    if count > MOST_MEMBERS:
        return None
    species = []
    for address in range(PARTY, PARTY + count * MEMBER_SIZE, MEMBER_SIZE):
        personality, trainer, checksum, *stored = _MEMBER.unpack(ram.read(address, _MEMBER.size))
        words = [word ^ personality ^ trainer for word in stored]
        if sum(word + (word >> 16) for word in words) & 0xFFFF != checksum:
            return None
        species.append(words[_SPECIES_WORD[personality % 24]] & 0xFFFF)
    return species if all(species) else None
