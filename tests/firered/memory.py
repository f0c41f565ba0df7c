"""FireRed's RAM, made up. Addresses are spelled out again so that a slip in the source shows."""

import struct
from itertools import permutations

from parcelrun.emulator import Ram
from parcelrun.games.console import Console
from parcelrun.games.firered.files import REVISIONS, Function
from parcelrun.games.firered.game import FireRed
from parcelrun.manifest.study import Environment

LAB = 0x4055
MART = 0x4057
PARCEL = 0x15D
LOADING = 0x0805671D  # CB2_LoadMap in version 1.0
FACING = {"DOWN": 1, "UP": 2, "LEFT": 3, "RIGHT": 4}
PARCEL_IDS = [
    *("left_house", "oak_intercepts", "starter", "rival_battle"),
    *("viridian", "parcel_received", "parcel_delivered", "pokedex"),
]


def header(code=b"BPRE", version=0):
    """A ROM's header with this game code and version."""
    return (bytes(0xAC) + code + bytes(12) + bytes([version])).ljust(0xC0, b"\0")


class Memory:
    """Free to move in the bedroom of a new game. As a Machine, nothing ever happens in it."""

    def __init__(self, revision=0):
        self.ram = Ram()
        self.column = revision
        self.rom = header(REVISIONS[revision].code, REVISIONS[revision].version)
        self.key = 0x1234ABCD
        self.point_blocks(0x10)
        self.put(self.block2 + 0xF20, "I", self.key)
        self.put(self.block1 + 0x290, "I", 3000 ^ self.key)
        self.set_bag({})
        self.place((4, 1), 6, 6)
        self.face("UP")
        self.point(0x030030F0, Function.FIELD_INPUT)
        self.callback(Function.FIELD)
        self.lock(False)

    def hold(self, button, frames):
        pass

    def frame(self):
        return self

    sha256 = "0" * 64

    def oracle(self):
        return FireRed().oracle(self.ram, self.rom)

    def console(self, kind=Console, **settings):
        environment = Environment(game="firered", **settings)
        timing = environment.timing(FireRed.timing)
        return kind(self, self.oracle(), timing, FireRed().scenario(environment))

    def put(self, address, layout, *values):
        self.ram.write(address, struct.pack(f"<{layout}", *values))

    def point(self, address, function):
        known = isinstance(function, Function)
        self.put(address, "I", function.value[self.column] if known else function)

    def callback(self, function):
        self.point(0x030030F4, function)

    def point_blocks(self, offset):
        self.block1 = 0x0202552C + offset
        self.block2 = 0x02024588 + offset
        self.put(0x03005008, "II", self.block1, self.block2)

    def task(self, function, active=True, data1=0):
        self.point(0x03005090 + 3 * 0x28, function)
        self.put(0x03005090 + 3 * 0x28 + 4, "B3xhh", active, 0, data1)

    def start_menu(self, step=Function.START_MENU_INPUT, save_step=0):
        self.point(0x020370F0, step)
        self.point(0x03000FA4, save_step)

    def lock(self, locked, script=True):
        self.put(0x03000F9C, "B", locked)
        self.put(0x03000EA8, "B", 0 if locked and script else 2)

    def fade(self, active):
        self.put(0x02037AB8 + 7, "B", 0x80 * active)

    def printer(self, window, active, state=0):
        self.put(0x02020034 + window * 0x24 + 0x1B, "BB", active, state)

    def message_box(self, running):
        self.put(0x0203709C, "B", 2 * running)

    def await_button(self, waiting):
        self.put(0x03000EB1, "B", 2 if waiting else 1)
        self.point(0x03000EB4, Function.AWAIT_BUTTON)

    def recap(self, state):
        self.put(0x0203ADFA, "B", state)

    def in_battle(self, fighting):
        self.put(0x030030F0 + 0x439, "B", 2 * fighting)

    def outcome(self, value):
        self.put(0x02023E8A, "B", value)

    def place(self, map, x, y):
        self.map = map
        self.tile = (x, y)
        self.put(self.block1, "hhBB", x, y, *map)

    def face(self, direction):
        self.facing = direction
        self.put(0x02036E38 + 0x18, "B", FACING[direction] * 0x11)

    def set_flag(self, number):
        address = self.block1 + 0xEE0 + number // 8
        self.put(address, "B", self.ram.u8(address) | 1 << number % 8)

    def set_var(self, number, value):
        self.put(self.block1 + 0x1000 + 2 * (number - 0x4000), "H", value)

    def var(self, number):
        return self.ram.u16(self.block1 + 0x1000 + 2 * (number - 0x4000))

    def set_bag(self, key_items):
        self.key_items = key_items
        self.put(self.block1 + 0x310, "372H", *[0, self.key & 0xFFFF] * 186)
        for slot, (item, count) in enumerate(key_items.items()):
            self.put(self.block1 + 0x3B8 + 4 * slot, "HH", item, count ^ self.key & 0xFFFF)

    def set_party(self, species, personality=0x9310627D, trainer=0xC6534971):
        self.put(0x02024029, "B", len(species))
        order = list(permutations(range(4)))[personality % 24]
        for slot, number in enumerate(species):
            blocks = [
                (number, 0, 135, 0, 9, 70),
                (33, 45, 0, 0, 0xFFFF, 0),
                (5,) * 6,
                (0xABCD,) * 6,
            ]
            halves = [half for block in order for half in blocks[block]]
            words = struct.unpack("<12I", struct.pack("<24H", *halves))
            stored = [word ^ personality ^ trainer for word in words]
            fields = (personality, trainer, sum(halves) & 0xFFFF, *stored)
            self.put(0x02024284 + 0x64 * slot, "II20xH2x12I", *fields)

    def finish_mission(self):
        for flag in (0x828, 0x829, 0x258, 0x891):
            self.set_flag(flag)
        for var, value in ((0x4050, 1), (LAB, 6), (MART, 2)):
            self.set_var(var, value)
        self.set_party([1])
        self.place((3, 0), 6, 8)
