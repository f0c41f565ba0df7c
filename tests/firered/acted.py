"""The stand-in, where a study expects an emulator."""

import json

import numpy as np
from firered.stand_in import StandIn

from parcelrun.emulator import FLASH_SIZE, HEIGHT, WIDTH, Frame, Snapshot
from parcelrun.evidence.events import sha256


class Acted:
    """An Emulator whose snapshot is its inputs."""

    hangs_at = None

    def __init__(self, rom, save=None):
        self.rom_sha256 = sha256(rom)
        self._power_on()

    def new_game(self):
        return StandIn(0, "blank", hangs_at=self.hangs_at)

    def _power_on(self):
        self._game = self.new_game()
        self._inputs = []
        self.ram = self._game.ram

    def hold(self, button, frames):
        self._inputs.append((button, frames))
        self._game.hold(button, frames)

    def frame(self):
        return Frame(np.full((HEIGHT, WIDTH), int(self._game.sha256) % 32, np.uint16))

    def snapshot(self):
        state = json.dumps(self._inputs).encode()
        return Snapshot(self.rom_sha256, "stand-in", state, bytes(FLASH_SIZE), self.frame())

    def restore(self, snapshot):
        self._power_on()
        for button, frames in json.loads(snapshot.state):
            self.hold(button, frames)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass
