"""Place, flags, variables and bag, in FireRed's layout. Courier uses the same one."""

import struct
from functools import lru_cache

from parcelrun.emulator.ram import Ram

BLOCK1_POINTER, BLOCK2_POINTER = 0x0300_5008, 0x0300_500C
MAP, MONEY, BAG, FLAGS, VARS = 0x4, 0x290, 0x310, 0xEE0, 0x1000  # in block 1
KEY = 0xF20  # in block 2
BAG_SLOTS, FIRST_VAR = 186, 0x4000
_BAG = struct.Struct(f"<{2 * BAG_SLOTS}H")


class SaveBlocks:
    """Use only on a trusted sample. The blocks move, so every read follows the pointer anew."""

    def __init__(self, ram: Ram) -> None:
        self.ram = ram

    def position(self) -> tuple[int, int]:
        block = self.ram.u32(BLOCK1_POINTER)
        return self.ram.s16(block), self.ram.s16(block + 2)

    def map(self) -> tuple[int, int]:
        place = self.ram.u16(self.ram.u32(BLOCK1_POINTER) + MAP)
        return place & 0xFF, place >> 8

    def flag(self, number: int) -> bool:
        byte = self.ram.u8(self.ram.u32(BLOCK1_POINTER) + FLAGS + (number >> 3))
        return bool(byte >> (number & 7) & 1)

    def var(self, number: int) -> int:
        return self.ram.u16(self.ram.u32(BLOCK1_POINTER) + VARS + 2 * (number - FIRST_VAR))

    def money(self) -> int:
        return self.ram.u32(self.ram.u32(BLOCK1_POINTER) + MONEY) ^ self._key()

    def bag(self) -> list[tuple[int, int]]:
        """Item and count, over all pockets."""
        slots = self.ram.read(self.ram.u32(BLOCK1_POINTER) + BAG, _BAG.size)
        return list(_items(slots, self._key() & 0xFFFF))

    def _key(self) -> int:
        return self.ram.u32(self.ram.u32(BLOCK2_POINTER) + KEY)


@lru_cache(maxsize=4)  # the bag is read at every sample and seldom changes
def _items(slots: bytes, key: int) -> tuple[tuple[int, int], ...]:
    words = _BAG.unpack(slots)
    pairs = zip(words[::2], words[1::2], strict=True)
    return tuple((item, count ^ key) for item, count in pairs if item and count != key)
