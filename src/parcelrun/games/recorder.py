"""Inputs from power-on: the form in which a start is stored and shared."""

from parcelrun.emulator.frame import Frame
from parcelrun.emulator.machine import Machine
from parcelrun.manifest.environment import Button


class Recorder:
    """A machine that notes what is held, and for how many frames."""

    def __init__(self, machine: Machine) -> None:
        self.inputs: list[tuple[Button, int]] = []
        self.ram = machine.ram
        self._machine = machine

    def hold(self, button: Button, frames: int) -> None:
        self._machine.hold(button, frames)
        if self.inputs and self.inputs[-1][0] == button:
            frames += self.inputs.pop()[1]
        self.inputs.append((button, frames))

    def frame(self) -> Frame:
        return self._machine.frame()
