"""A frame-exact GBA: mGBA's libretro core, its screen, its RAM and its snapshots.

NumPy and Pillow are imported only for a picture, so that reading RAM alone starts quickly.
"""

from __future__ import annotations

import ctypes as c
import hashlib
import importlib.util
import io
import json
import os
import shutil
import struct
import tempfile
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from isal import isal_zlib

from parcelrun import limits
from parcelrun.errors import BadInput
from parcelrun.manifest.study import Button

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

WIDTH = 240
HEIGHT = 160
FRAME_BYTES = 2 * WIDTH * HEIGHT
_TRUE_COLOUR = 2  # PNG's colour types
_INDEXED = 3
_UP_FILTER = 2  # with no differences after it, it repeats the line above

# The two work RAMs, by bus address:
EWRAM = 0x0200_0000
EWRAM_SIZE = 0x40000
IWRAM = 0x0300_0000
IWRAM_SIZE = 0x8000
FLASH_SIZE = 0x20000
_U16 = struct.Struct("<H").unpack_from
_S16 = struct.Struct("<h").unpack_from
_U32 = struct.Struct("<I").unpack_from

MAGIC = b"parcelrun snapshot 1\n"
DIGEST_SIZE = 32  # of SHA-256

SYSTEM_FOLDERS = ("usr/lib/*/libretro", "usr/lib*/libretro", "usr/local/lib/libretro")
FIX = (
    "Install one (on Debian or Ubuntu: apt install libretro-mgba), "
    "or set PARCELRUN_CORE to the path of an mgba_libretro library."
)
# libretro's joypad ids.
KEYS = {"B": 0, "SELECT": 2, "START": 3, "UP": 4, "DOWN": 5, "LEFT": 6, "RIGHT": 7, "A": 8}
NO_KEY = -1
# A BIOS file that happens to be present, or idle-loop removal, would change RAM.
OPTIONS = {b"mgba_use_bios": b"OFF", b"mgba_idle_optimization": b"Don't Remove"}
# libretro's numbers for three requests of the core, and for one kind of memory.
SET_PIXEL_FORMAT = 10
GET_VARIABLE = 15
SET_MEMORY_MAPS = 0x10000 | 36
SAVE_RAM = 0
# A loaded library cannot be unloaded safely, so a closed emulator leaves its copy of the core
# here, with its version, for the next.
_idle_copies: defaultdict[Path, list[tuple[c.CDLL, str]]] = defaultdict(list)


class Machine(Protocol):
    """What game code needs from an emulator."""

    ram: Ram

    def hold(self, button: Button, frames: int) -> None:
        """Run this many frames with only this button down. WAIT is no button."""

    def frame(self) -> Frame:
        """The picture drawn by the last frame."""


class Emulator:
    """One powered-on cartridge, which runs only inside `hold`. Its `ram` ends when it is closed."""

    busy: ClassVar[Emulator | None] = None  # the one now inside its core, for a watchdog

    def __init__(self, rom: bytes, save: bytes | None = None) -> None:
        self.rom_sha256 = hashlib.sha256(rom).hexdigest()
        self.frames = 0  # emulated so far
        self._rom = rom  # the core keeps the pointer
        self._key = NO_KEY
        self._regions: dict[int, int] = {}
        self._video = (0, 0)  # the picture's address, and the bytes in a row
        self._frame: Frame | None = Frame.from_rows(bytes(FRAME_BYTES))
        self._path = _find_core()
        self._core, self.version = _load_core(self._path)
        self._callbacks = self._connect()
        self._core.retro_init()
        self._core.retro_load_game.restype = c.c_bool
        if not self._core.retro_load_game(c.byref(_GameInfo(None, rom, len(rom), None))):
            raise BadInput("The emulator refused the ROM: it is not a GBA cartridge.")
        self._core.retro_get_memory_data.restype = c.c_void_p
        self._core.retro_serialize_size.restype = c.c_size_t
        self._flash = _view(self._core.retro_get_memory_data(SAVE_RAM), FLASH_SIZE)
        # Erased flash is 0xFF; the bundled core starts it at zero.
        self._flash[:] = (save or b"").ljust(FLASH_SIZE, b"\xff")
        self.ram = Ram(
            _view(self._regions[EWRAM], EWRAM_SIZE), _view(self._regions[IWRAM], IWRAM_SIZE)
        )

    def hold(self, button: Button, frames: int) -> None:
        """Run this many frames with only this button down. WAIT is no button."""
        key = KEYS.get(button, NO_KEY)
        run = self._core.retro_run
        if key != self._key:
            self._key = key
            callback = "input_state" if key == NO_KEY else "pressed"
            self._core.retro_set_input_state(self._callbacks[callback])
        Emulator.busy = self
        for _ in range(frames):
            run()
            self.frames += 1
        Emulator.busy = None
        if frames:
            self._frame = None

    def frame(self) -> Frame:
        """The picture drawn by the last frame."""
        if self._frame is None:
            address, pitch = self._video
            self._frame = Frame.from_rows(_view(address, pitch * HEIGHT))
        return self._frame

    def snapshot(self) -> Snapshot:
        """Take a snapshot and restore it, since a restored machine can drift from others."""
        state = c.create_string_buffer(self._core.retro_serialize_size())
        self._core.retro_serialize(state, c.c_size_t(len(state)))
        taken = Snapshot(self.rom_sha256, self.version, state.raw, bytes(self._flash), self.frame())
        self.restore(taken)
        return taken

    def restore(self, snapshot: Snapshot) -> None:
        """Put the machine back to a snapshot of the same ROM and core. Raises BadInput."""
        if snapshot.rom_sha256 != self.rom_sha256:
            raise BadInput(f"The snapshot is from another ROM (SHA-256 {snapshot.rom_sha256}).")
        if snapshot.core != self.version:
            raise BadInput(
                f"The snapshot is from another core: {snapshot.core}, not {self.version}."
            )
        self._core.retro_reset()  # without it, sprites can vanish
        self._flash[:] = snapshot.flash
        self._core.retro_unserialize(snapshot.state, c.c_size_t(len(snapshot.state)))
        self._frame = snapshot.frame

    def close(self) -> None:
        """Power off, and leave the core for the next emulator. The last frame stays readable."""
        if self._callbacks:
            self.frame()
            self._core.retro_unload_game()
            self._core.retro_deinit()
            self._callbacks = {}
            _idle_copies[self._path].append((self._core, self.version))
            del self._core  # later use must raise, not crash
            self.ram.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> dict[str, Any]:
        """Give the core its callbacks. Returns them, since they must outlive its use of them."""
        environment = c.CFUNCTYPE(c.c_bool, c.c_uint, c.c_void_p)
        video_refresh = c.CFUNCTYPE(None, c.c_void_p, c.c_uint, c.c_uint, c.c_size_t)
        input_state = c.CFUNCTYPE(c.c_int16, c.c_uint, c.c_uint, c.c_uint, c.c_uint)
        # A call into Python costs 1% of a frame, and the core makes twenty a frame. Where the
        # answer is always 0, it is pointed at a function of its own that returns 0.
        zero = self._core.retro_get_region
        callbacks = {
            "environment": environment(self._environment),
            "video_refresh": video_refresh(self._show),
            "input_state": zero,
            "input_poll": zero,
            "audio_sample": zero,
            "audio_sample_batch": zero,
        }
        for name, callback in callbacks.items():
            getattr(self._core, f"retro_set_{name}")(callback)
        # `hold` puts this one in the place of "input_state" while a button is down.
        callbacks["pressed"] = input_state(self._is_pressed)
        return callbacks

    def _is_pressed(self, _port: int, _device: int, _index: int, key: int) -> bool:
        return key == self._key

    def _show(self, address: int | None, _width: int, _height: int, pitch: int) -> None:
        if address:
            self._video = (address, pitch)

    def _environment(self, command: int, data: int) -> bool:
        """Answer a request of the core. False means that it is not supported."""
        if command == GET_VARIABLE:
            variable = _Variable.from_address(data)
            variable.value = OPTIONS.get(variable.key)
            return variable.value is not None
        if command == SET_MEMORY_MAPS:
            memory = _MemoryMap.from_address(data)
            self._regions = {r.start: r.pointer for r in memory.regions[: memory.count]}
        return command in (SET_PIXEL_FORMAT, SET_MEMORY_MAPS)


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
        """Let go of the memory, so that any later read raises."""
        for bank in self._banks.values():
            bank.release()

    def holds(self, address: int, size: int = 1) -> bool:
        """Whether `size` bytes from this address lie in RAM."""
        return (address & 0xFFFFFF) + size <= len(self._banks.get(address >> 24, b""))

    def read(self, address: int, size: int) -> bytes:
        """A copy of `size` bytes from this address."""
        offset = address & 0xFFFFFF
        return bytes(self._banks[address >> 24][offset : offset + size])

    def write(self, address: int, data: bytes) -> None:
        """Overwrite the bytes from this address."""
        offset = address & 0xFFFFFF
        self._banks[address >> 24][offset : offset + len(data)] = data

    def u8(self, address: int) -> int:
        """The byte at this address."""
        return self._banks[address >> 24][address & 0xFFFFFF]

    def u16(self, address: int) -> int:
        """The unsigned 16-bit number at this address."""
        value: int = _U16(self._banks[address >> 24], address & 0xFFFFFF)[0]
        return value

    def s16(self, address: int) -> int:
        """The signed 16-bit number at this address."""
        value: int = _S16(self._banks[address >> 24], address & 0xFFFFFF)[0]
        return value

    def u32(self, address: int) -> int:
        """The unsigned 32-bit number at this address."""
        value: int = _U32(self._banks[address >> 24], address & 0xFFFFFF)[0]
        return value


class Frame:
    """One picture of the GBA's screen."""

    def __init__(self, pixels: NDArray[np.uint16]) -> None:
        self.pixels = pixels  # HEIGHT × WIDTH, RGB565 with green's low bit clear

    @classmethod
    def from_rows(cls, data: bytes | memoryview) -> Frame:
        """A copy of the picture in these rows of RGB565, which may be wider than the screen."""
        import numpy as np

        rows = np.frombuffer(data, np.uint16).reshape(HEIGHT, -1)
        return cls(rows[:, :WIDTH] & np.uint16(0xFFDF))

    @cached_property
    def sha256(self) -> str:
        """The hash of the pixels. A PNG's bytes would depend on its encoder."""
        return hashlib.sha256(self.pixels.data).hexdigest()

    def rgb(self, scale: int) -> NDArray[np.uint8]:
        """The picture as rows of red, green and blue bytes, enlarged `scale` times."""
        picture = _every_colour().take(self.pixels, 0)
        if scale == 1:
            return picture
        return picture.repeat(scale, 1).repeat(scale, 0)

    def png(self, scale: int) -> bytes:
        """The picture as a PNG, enlarged `scale` times. Pillow would be slower than the game."""
        import numpy as np

        pixels = self.pixels.astype(np.intp)
        present = np.zeros(1 << 16, np.bool_)
        present[pixels] = True
        colours = np.flatnonzero(present)
        if len(colours) <= 256:
            wide = np.empty((1 << 16, scale), np.uint8)  # each colour's index, `scale` times
            wide[colours] = np.arange(len(colours))[:, None]
            rows = wide.take(pixels, 0)
            colour_type = _INDEXED
            palette = _chunk(b"PLTE", _every_colour()[colours].tobytes())
        else:
            rows = self.rgb(1).repeat(scale, 1)
            colour_type = _TRUE_COLOUR
            palette = b""
        # Each row becomes `scale` lines, and each line starts with the byte that names its filter.
        lines = np.zeros((HEIGHT, scale, 1 + rows.size // HEIGHT), np.uint8)
        lines[:, 0, 1:] = rows.reshape(HEIGHT, -1)
        lines[:, 1:, 0] = _UP_FILTER
        header = struct.pack(">IIBBBBB", WIDTH * scale, HEIGHT * scale, 8, colour_type, 0, 0, 0)
        body = _chunk(b"IDAT", isal_zlib.compress(lines.data, 1))
        # ISA-L leaves the CPU's wide registers in use, and the core then runs a fifth slower.
        # Any of NumPy's vector loops frees them.
        np.invert(self.pixels[0])
        return b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header) + palette + body + _chunk(b"IEND")

    @classmethod
    def from_png(cls, png: bytes, scale: int) -> Frame:
        """Read a PNG. Raises ValueError unless it is exactly some frame at this scale."""
        import numpy as np
        from PIL import Image

        try:
            image = Image.open(io.BytesIO(png), formats=["PNG"])
            if image.size != (WIDTH * scale, HEIGHT * scale):
                raise ValueError("wrong size")
            large = np.asarray(image.convert("RGB"))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError("not a PNG") from error
        red, green, blue = np.moveaxis(large[::scale, ::scale] >> 3, 2, 0).astype(np.uint16)
        frame = cls(np.ascontiguousarray(red << 11 | green << 6 | blue, np.uint16))
        if not np.array_equal(large, frame.rgb(scale)):
            raise ValueError("not an enlarged GBA screen")
        return frame


@cache
def _every_colour() -> NDArray[np.uint8]:
    """The red, green and blue bytes of each RGB565 value. White is 255."""
    import numpy as np

    levels = np.array([level << 3 | level >> 2 for level in range(32)], np.uint8)
    values = np.arange(1 << 16, dtype=np.uint16)
    return np.stack([levels.take(values >> shift & 31) for shift in (11, 6, 0)], 1)


def _chunk(tag: bytes, data: bytes = b"") -> bytes:
    return struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))


@dataclass(frozen=True)
class Snapshot:
    """A machine's whole state, with the ROM and the core that it belongs to.

    It is checked before the core sees it: the core reports success for states that it ignored,
    and hangs on corrupt ones.
    """

    rom_sha256: str
    core: str
    state: bytes
    flash: bytes  # the core's state holds neither the flash nor the picture
    frame: Frame

    def pack(self) -> bytes:
        """The snapshot as the bytes of a file, compressed and with a checksum."""
        header = json.dumps([self.rom_sha256, self.core]).encode() + b"\n"
        body = zlib.compress(header + self.frame.pixels.tobytes() + self.flash + self.state)
        return MAGIC + hashlib.sha256(body).digest() + body

    @classmethod
    def unpack(cls, data: bytes) -> Snapshot:
        """Read what `pack` wrote. Raises BadInput if it is damaged."""
        signed = data.removeprefix(MAGIC)
        digest = signed[:DIGEST_SIZE]
        body = signed[DIGEST_SIZE:]
        if not data.startswith(MAGIC) or hashlib.sha256(body).digest() != digest:
            raise BadInput("The snapshot is damaged, or was not written by Parcelrun.")
        contents = zlib.decompressobj().decompress(body, limits.STATE_BYTES)
        header, _, rest = contents.partition(b"\n")
        rom_sha256, core = json.loads(header)
        frame = Frame.from_rows(rest[:FRAME_BYTES])
        rest = rest[FRAME_BYTES:]
        return cls(rom_sha256, core, state=rest[FLASH_SIZE:], flash=rest[:FLASH_SIZE], frame=frame)


def keep_freed_buffers() -> None:
    """Make this whole process keep freed memory for reuse, which halves the time of `Frame.png`.

    Once it has freed a block of this size, glibc stops returning smaller ones to the system.
    Only Parcelrun's own worker processes call this.
    """
    bytes(8 * limits.MIB)


def _find_core() -> Path:
    """The core's file: the one that PARCELRUN_CORE names, the bundled one or the system's."""
    if chosen := os.environ.get("PARCELRUN_CORE"):
        if not Path(chosen).is_file():
            raise BadInput(f"PARCELRUN_CORE names {chosen}, which is not a file. {FIX}")
        return Path(chosen)
    # Importing stable_retro would take half a second; only its file is needed.
    package = importlib.util.find_spec("stable_retro")
    bundled = [Path(package.origin).parent / "cores"] if package and package.origin else []
    for folder in chain(bundled, *map(Path("/").glob, SYSTEM_FOLDERS)):
        for suffix in ("so", "dylib", "dll"):
            core = folder / f"mgba_libretro.{suffix}"
            if core.is_file():
                return core
    raise BadInput(f"No mGBA core was found. {FIX}")


def core_version() -> str:
    """The name and version of the core that an emulator would use."""
    core = _find_core()
    library, version = _load_core(core)
    _idle_copies[core].append((library, version))
    return version


def _load_core(core: Path) -> tuple[c.CDLL, str]:
    """Load a private copy of the core, and return it with its version.

    Two users of one file would share one machine.
    """
    with suppress(IndexError):
        return _idle_copies[core].pop()
    info = _SystemInfo()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            library = c.CDLL(str(shutil.copy(core, folder)))
            library.retro_get_system_info(c.byref(info))
        except (OSError, AttributeError) as error:
            raise BadInput(f"{core} is not a libretro core for this machine. {FIX}") from error
    if info.name != b"mGBA":
        raise BadInput(f"{core} is not mGBA. {FIX}")
    return library, f"mGBA {info.version.decode().strip()}"


class _SystemInfo(c.Structure):
    """libretro's `retro_system_info`: a name, a version, and fields that only need room."""

    _fields_ = (("name", c.c_char_p), ("version", c.c_char_p), ("_", c.c_void_p * 2))


class _GameInfo(c.Structure):
    """libretro's `retro_game_info`."""

    _fields_ = (("path", c.c_char_p), ("data", c.c_char_p), ("size", c.c_size_t), ("_", c.c_char_p))


class _Variable(c.Structure):
    """libretro's `retro_variable`: one option of the core."""

    _fields_ = (("key", c.c_char_p), ("value", c.c_char_p))


class _Region(c.Structure):
    """libretro's `retro_memory_descriptor`."""

    _fields_ = (
        ("flags", c.c_uint64),
        ("pointer", c.c_void_p),
        ("offset", c.c_size_t),
        ("start", c.c_size_t),
        ("select", c.c_size_t),
        ("disconnect", c.c_size_t),
        ("length", c.c_size_t),
        ("space", c.c_char_p),
    )


class _MemoryMap(c.Structure):
    """libretro's `retro_memory_map`."""

    _fields_ = (("regions", c.POINTER(_Region)), ("count", c.c_uint))


def _view(address: int, size: int) -> memoryview:
    return memoryview((c.c_uint8 * size).from_address(address)).cast("B")
