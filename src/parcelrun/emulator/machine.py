"""A frame-exact GBA. It runs only inside `hold`."""

import ctypes as c
import hashlib
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from parcelrun.emulator.frame import HEIGHT, WIDTH, Frame
from parcelrun.emulator.library import find_core, idle_copies, load_core
from parcelrun.emulator.ram import EWRAM, EWRAM_SIZE, IWRAM, IWRAM_SIZE, Ram
from parcelrun.emulator.snapshot import FLASH_SIZE, Snapshot
from parcelrun.errors import BadInput
from parcelrun.manifest.environment import Button

# libretro's joypad ids.
KEYS = {"B": 0, "SELECT": 2, "START": 3, "UP": 4, "DOWN": 5, "LEFT": 6, "RIGHT": 7, "A": 8}
# A BIOS file that happens to be present, or idle-loop removal, would change RAM.
OPTIONS = {b"mgba_use_bios": b"OFF", b"mgba_idle_optimization": b"Don't Remove"}
SET_PIXEL_FORMAT, GET_VARIABLE, SET_MEMORY_MAPS, SAVE_RAM = 10, 15, 0x10000 | 36, 0


class Machine(Protocol):
    """What game code needs from an emulator."""

    ram: Ram

    def hold(self, button: Button, frames: int) -> None:
        """Run this many frames with only this button down. WAIT is no button."""

    def frame(self) -> Frame:
        """The picture drawn by the last frame."""


class _Game(c.Structure):
    _fields_ = (("path", c.c_char_p), ("data", c.c_char_p), ("size", c.c_size_t), ("_", c.c_char_p))


class _Variable(c.Structure):
    _fields_ = (("key", c.c_char_p), ("value", c.c_char_p))


class _Region(c.Structure):
    _fields_ = (
        ("flags", c.c_uint64),
        ("pointer", c.c_void_p),
        *((name, c.c_size_t) for name in ("offset", "start", "select", "disconnect", "length")),
        ("space", c.c_char_p),
    )


class _MemoryMap(c.Structure):
    _fields_ = (("regions", c.POINTER(_Region)), ("count", c.c_uint))


def _view(address: int, size: int) -> memoryview:
    return memoryview((c.c_uint8 * size).from_address(address)).cast("B")


class Emulator:
    """One powered-on cartridge. Close it, or use it in a `with`; its `ram` ends with it."""

    busy: ClassVar["Emulator | None"] = None  # the one now inside its core, for a watchdog

    def __init__(self, rom: bytes, save: bytes | None = None) -> None:
        self.rom_sha256 = hashlib.sha256(rom).hexdigest()
        self.frames = 0  # emulated so far
        self._rom = rom  # the core keeps the pointer
        self._key = -1
        self._regions: dict[int, int] = {}
        self._video = (0, 0)
        self._frame: Frame | None = Frame(np.zeros((HEIGHT, WIDTH), np.uint16))
        self._path = find_core()
        self._core, self.version = load_core(self._path)
        self._callbacks = self._connect()
        self._core.retro_init()
        self._core.retro_load_game.restype = c.c_bool
        if not self._core.retro_load_game(c.byref(_Game(None, rom, len(rom), None))):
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
        key, run = KEYS.get(button, -1), self._core.retro_run
        if key != self._key:
            self._key = key
            self._core.retro_set_input_state(
                self._callbacks["input_state" if key < 0 else "pressed"]
            )
        Emulator.busy = self
        for _ in range(frames):
            run()
            self.frames += 1
        Emulator.busy = None
        if frames:
            self._frame = None

    def frame(self) -> Frame:
        if self._frame is None:
            address, pitch = self._video
            rows = np.frombuffer(_view(address, pitch * HEIGHT), np.uint16).reshape(HEIGHT, -1)
            self._frame = Frame(rows[:, :WIDTH] & np.uint16(0xFFDF))
        return self._frame

    def snapshot(self) -> Snapshot:
        """Also restores it: a restored run can drift from one that was never restored."""
        state = c.create_string_buffer(self._core.retro_serialize_size())
        self._core.retro_serialize(state, c.c_size_t(len(state)))
        taken = Snapshot(self.rom_sha256, self.version, state.raw, bytes(self._flash), self.frame())
        self.restore(taken)
        return taken

    def restore(self, snapshot: Snapshot) -> None:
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
        if self._callbacks:
            self.frame()
            self._core.retro_unload_game()
            self._core.retro_deinit()
            self._callbacks = {}
            idle_copies(self._path).append((self._core, self.version))
            del self._core  # later use must raise, not crash
            self.ram.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> dict[str, Any]:
        """Returns the callbacks, which must outlive the core's use of them."""
        uint, size, pointer = c.c_uint, c.c_size_t, c.c_void_p
        # A call into Python costs 1% of a frame, and the core makes twenty a frame. Where the
        # answer is always 0, it is pointed at a function of its own that returns 0.
        zero = self._core.retro_get_region
        callbacks = {
            "environment": c.CFUNCTYPE(c.c_bool, uint, pointer)(self._environment),
            "video_refresh": c.CFUNCTYPE(None, pointer, uint, uint, size)(self._show),
            "pressed": c.CFUNCTYPE(c.c_int16, uint, uint, uint, uint)(
                lambda _port, _device, _index, key: key == self._key
            ),
            **dict.fromkeys(
                ("input_state", "input_poll", "audio_sample", "audio_sample_batch"), zero
            ),
        }
        for name in callbacks.keys() - {"pressed"}:
            getattr(self._core, f"retro_set_{name}")(callbacks[name])
        return callbacks

    def _show(self, address: int | None, _width: int, _height: int, pitch: int) -> None:
        if address:
            self._video = (address, pitch)

    def _environment(self, command: int, data: int) -> bool:
        if command == GET_VARIABLE:
            variable = _Variable.from_address(data)
            variable.value = OPTIONS.get(variable.key)
            return variable.value is not None
        if command == SET_MEMORY_MAPS:
            memory = _MemoryMap.from_address(data)
            self._regions = {r.start: r.pointer for r in memory.regions[: memory.count]}
        return command in (SET_PIXEL_FORMAT, SET_MEMORY_MAPS)
