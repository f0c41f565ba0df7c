"""From the manifest's environment to a game and its scenario."""

from parcelrun.emulator import FLASH_SIZE, Machine, Ram
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Reading, TargetFact
from parcelrun.evidence.plan import Scenario
from parcelrun.games.console import Console
from parcelrun.games.courier.game import Courier
from parcelrun.games.firered.game import FireRed
from parcelrun.games.protocol import Game
from parcelrun.manifest.study import Environment, Timing

# Any other GBA cartridge. Nothing is known of it but the addresses that the user gives.

BOOT_FRAMES = 60
HEADER_SIZE = 0xC0
MARK_OFFSET = 0xB2
GBA_MARK = 0x96  # every cartridge has this byte there
SAVE_SIZES = (0x200, 0x2000, 0x8000, 0x10000, FLASH_SIZE)  # EEPROM, SRAM and flash


class NoOracle:
    """The oracle of an unknown game. It can tell nothing."""

    secrets: list[TargetFact] = []

    def sample(self) -> bool:
        """Always True: the user's addresses are judged on every sample."""
        return True

    def awaits_input(self) -> bool:
        """Always False, as for any unrecognised state."""
        return False

    def read(self) -> Reading:
        """A reading in which all is unknown."""
        return Reading()


class AnyRom:
    """The game `rom`: any GBA cartridge, with the user's own task and milestones."""

    built_in = False
    timing = Timing(hold_frames=12, release_frames=36, settle="fixed", settle_cap=600)

    def scenario(self, environment: Environment) -> Scenario:
        """The user's task, once the settings are known to need no oracle."""
        if not environment.task:
            raise BadInput("game: rom needs environment.task, the text that the agent is given.")
        if environment.settle == "ready":
            raise BadInput("settle: ready needs an oracle. With game: rom, use fixed or still.")
        for milestone in environment.milestones or []:
            if milestone.when and any(leaf.address is None for leaf in milestone.when.leaves()):
                raise BadInput(
                    f"Milestone '{milestone.id}': with game: rom, test raw addresses. "
                    "map, flag, var and item need FireRed's layout."
                )
        return Scenario(task=environment.task, milestones=[])

    def cartridge(self, environment: Environment, seed: int, rom: bytes | None) -> bytes:
        """The user's ROM, if it has a GBA header."""
        if rom is None or len(rom) < HEADER_SIZE or rom[MARK_OFFSET] != GBA_MARK:
            raise BadInput("The ROM is not a GBA cartridge: it has no GBA header.")
        return rom

    def check_save(self, save: bytes) -> bytes:
        """The save without any footer, if a GBA cartridge could hold it."""
        size = len(save) - len(save) % min(SAVE_SIZES)  # emulators append a few bytes of clock
        if size not in SAVE_SIZES:
            raise BadInput(f"The save has {len(save):,} bytes, which no GBA cartridge holds.")
        return save[:size]

    def boot(self, machine: Machine, rom: bytes, from_save: bool) -> None:
        """Wait one second from power-on."""
        machine.hold("WAIT", BOOT_FRAMES)

    def oracle(self, ram: Ram, rom: bytes) -> NoOracle:
        """An oracle that can tell nothing."""
        return NoOracle()

    def walk(self, console: Console, environment: Environment) -> bool:
        """False: an unknown game has no walker."""
        return False


# From the manifest's environment to a game and its scenario.

GAMES: dict[str, Game] = {"courier": Courier(), "firered": FireRed(), "rom": AnyRom()}


def resolve_scenario(environment: Environment) -> Scenario:
    """The game's scenario, with the manifest's own task and milestones in place."""
    scenario = GAMES[environment.game].scenario(environment)
    if environment.task is not None:
        scenario = scenario.model_copy(update={"task": environment.task})
    if environment.milestones is not None:
        own = {"milestones": environment.milestones, "milestones_in_brief": None}
        scenario = scenario.model_copy(update=own)
    return scenario
