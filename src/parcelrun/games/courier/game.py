"""Courier as a Game: a fresh cartridge for each seed."""

from collections.abc import Sequence

from parcelrun.emulator.machine import Machine
from parcelrun.emulator.ram import Ram
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.games.console import Console
from parcelrun.games.courier import errands, parcel
from parcelrun.games.courier.dice import Dice
from parcelrun.games.courier.oracle import CourierOracle
from parcelrun.games.courier.phrases import COMPANIONS
from parcelrun.manifest.base import suggestion
from parcelrun.manifest.environment import Environment, Timing
from parcelrun.manifest.milestones import Scenario

SCENARIOS = ["parcel", "errands"]
NEEDED_BUTTONS = ("UP", "DOWN", "LEFT", "RIGHT", "A")
BOOT_FRAMES = 120  # at most


class Courier:
    built_in = True
    timing = Timing(hold_frames=4, release_frames=4, settle="ready", settle_cap=600)

    def scenario(self, environment: Environment) -> Scenario:
        starter = _checked_starter(environment)
        if environment.scenario == "errands":
            return errands.scenario(environment.errands)
        return parcel.scenario(starter)

    def cartridge(
        self,
        environment: Environment,
        seed: int,
        rom: bytes | None,
        answers: Sequence[int] | None = None,
    ) -> bytes:
        """`answers` sets each secret, by its index in `Secret.options`, and nothing else."""
        _checked_starter(environment)
        if rom is not None:
            raise BadInput("Courier makes its own ROMs. Remove the ROM, or choose another game.")
        settings, is_parcel = environment.errands, environment.scenario == "parcel"
        count, size = (1, len(parcel.DOORS)) if is_parcel else (settings.count, settings.recipients)
        if answers is None:
            secrets = Dice(seed, "secrets")
            answers = [secrets.below(size) for _ in range(count)]
        if len(answers) != count or not all(0 <= answer < size for answer in answers):
            raise BadInput(f"This world needs {count} answers, each from 0 to {size - 1}.")
        dice = Dice(seed, "world")
        if is_parcel:
            return parcel.cartridge(dice, answers)
        return errands.cartridge(settings, dice, answers)

    def check_save(self, save: bytes) -> bytes:
        raise BadInput("Courier has no save files: the seed makes its start. Remove the save.")

    def boot(self, machine: Machine, rom: bytes, from_save: bool) -> None:
        oracle = self.oracle(machine.ram, rom)
        for _ in range(BOOT_FRAMES):
            machine.hold("WAIT", 1)
            if oracle.awaits_input():
                return
        raise CheckFailed(f"Courier did not reach its first screen in {BOOT_FRAMES} frames.")

    def oracle(self, ram: Ram, rom: bytes) -> CourierOracle:
        return CourierOracle(ram, rom)

    def walk(self, console: Console, environment: Environment) -> bool:
        return False  # the scripted `reader` plays it from the screen


def _checked_starter(environment: Environment) -> str:
    """The companion that the task names, once every setting is known to be playable."""
    if environment.scenario not in SCENARIOS:
        hint = suggestion(environment.scenario, SCENARIOS)
        raise BadInput(f"Courier has no scenario '{environment.scenario}'; {hint}")
    if missing := [button for button in NEEDED_BUTTONS if button not in environment.buttons]:
        raise BadInput(f"Courier cannot be finished without {missing[0]}; add it to buttons.")
    starter = environment.starter or COMPANIONS[0]
    if starter.capitalize() not in COMPANIONS:
        raise BadInput(f"Courier has no starter '{starter}'; {suggestion(starter, [*COMPANIONS])}")
    return starter.capitalize()
