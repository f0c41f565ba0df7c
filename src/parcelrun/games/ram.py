"""Place, flags, variables and bag in FireRed's layout, which Courier shares."""

from parcelrun.games.console import comparing
import struct
from functools import lru_cache, partial

from parcelrun.emulator import Ram
from parcelrun.games.console import Oracle, RamTest
from parcelrun.manifest.study import Predicate

BLOCK1_POINTER = 0x0300_5008
BLOCK2_POINTER = 0x0300_500C
# In block 1:
MAP = 0x4
MONEY = 0x290
BAG = 0x310
FLAGS = 0xEE0
VARS = 0x1000

KEY = 0xF20  # in block 2
BAG_SLOTS = 186
FIRST_VAR = 0x4000
_BAG = struct.Struct(f"<{2 * BAG_SLOTS}H")


class SaveBlockOracle(Oracle):
    """The oracle of a game with this layout, whose milestones may name a map, flag, var or item."""

    def __init__(self, ram: Ram) -> None:
        super().__init__(ram)
        self.blocks = SaveBlocks(ram)

    def bind(self, predicate: Predicate) -> RamTest:
        """The predicate as a test to call on a trusted sample. Raises BadInput."""
        blocks = self.blocks
        if predicate.map is not None:
            return lambda: blocks.map() == predicate.map
        if predicate.flag is not None:
            return blocks.flag_test(predicate.flag)
        if predicate.item is not None:
            return lambda: any(item == predicate.item for item, _ in blocks.bag())
        if predicate.var is not None:
            return comparing(predicate, partial(blocks.var, predicate.var))
        return super().bind(predicate)


class SaveBlocks:
    """Reads the game's two save blocks in RAM.

    Use only on a trusted sample. The blocks move, so every read follows the pointer anew.
    """

    def __init__(self, ram: Ram) -> None:
        self.ram = ram

    def position(self) -> tuple[int, int]:
        """The player's tile, as x and y."""
        block = self.ram.u32(BLOCK1_POINTER)
        return self.ram.s16(block), self.ram.s16(block + 2)

    def map(self) -> tuple[int, int]:
        """The map's group and number."""
        place = self.ram.u16(self.ram.u32(BLOCK1_POINTER) + MAP)
        return place & 0xFF, place >> 8

    def flag(self, number: int) -> bool:
        """Whether this story flag is set."""
        return self.flag_test(number)()

    def flag_test(self, number: int) -> RamTest:
        """A test of a story flag. It is quick, since a scenario may watch hundreds each sample."""
        u8 = self.ram.u8
        u32 = self.ram.u32
        offset = FLAGS + (number >> 3)
        bit = 1 << (number & 7)
        return lambda: u8(u32(BLOCK1_POINTER) + offset) & bit != 0

    def var(self, number: int) -> int:
        """The value of this story variable."""
        return self.ram.u16(self.ram.u32(BLOCK1_POINTER) + VARS + 2 * (number - FIRST_VAR))

    def money(self) -> int:
        """The player's money."""
        return self.ram.u32(self.ram.u32(BLOCK1_POINTER) + MONEY) ^ self._key()

    def bag(self) -> list[tuple[int, int]]:
        """Item and count, over all pockets."""
        slots = self.ram.read(self.ram.u32(BLOCK1_POINTER) + BAG, _BAG.size)
        return list(_items(slots, self._key() & 0xFFFF))

    def _key(self) -> int:
        """The number with which the game hides money and counts, by exclusive or."""
        return self.ram.u32(self.ram.u32(BLOCK2_POINTER) + KEY)


@lru_cache(maxsize=4)  # the bag is read at every sample and seldom changes
def _items(slots: bytes, key: int) -> tuple[tuple[int, int], ...]:
    words = _BAG.unpack(slots)
    pairs = zip(words[::2], words[1::2], strict=True)
    return tuple((item, count ^ key) for item, count in pairs if item and count != key)
