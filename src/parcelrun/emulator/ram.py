"""The GBA's two work RAMs, by bus address."""

from struct import Struct

EWRAM, EWRAM_SIZE = 0x0200_0000, 0x40000
IWRAM, IWRAM_SIZE = 0x0300_0000, 0x8000

_U16, _S16, _U32 = Struct("<H").unpack_from, Struct("<h").unpack_from, Struct("<I").unpack_from


class Ram:
    """Live views of an emulator's memory, or blank memory to fill in.

    Reading outside RAM raises: test a pointer from the game with `holds` first.
    """

    def __init__(self, ewram: memoryview | None = None, iwram: memoryview | None = None) -> None:
        self._banks = {
            EWRAM >> 24: ewram or memoryview(bytearray(EWRAM_SIZE)),
            IWRAM >> 24: iwram or memoryview(bytearray(IWRAM_SIZE)),
        }

    def release(self) -> None:
        for bank in self._banks.values():
            bank.release()

    def holds(self, address: int, size: int = 1) -> bool:
        return (address & 0xFFFFFF) + size <= len(self._banks.get(address >> 24, b""))

    def read(self, address: int, size: int) -> bytes:
        offset = address & 0xFFFFFF
        return bytes(self._banks[address >> 24][offset : offset + size])

    def write(self, address: int, data: bytes) -> None:
        offset = address & 0xFFFFFF
        self._banks[address >> 24][offset : offset + len(data)] = data

    def u8(self, address: int) -> int:
        return self._banks[address >> 24][address & 0xFFFFFF]

    def u16(self, address: int) -> int:
        value: int = _U16(self._banks[address >> 24], address & 0xFFFFFF)[0]
        return value

    def s16(self, address: int) -> int:
        value: int = _S16(self._banks[address >> 24], address & 0xFFFFFF)[0]
        return value

    def u32(self, address: int) -> int:
        value: int = _U32(self._banks[address >> 24], address & 0xFFFFFF)[0]
        return value
