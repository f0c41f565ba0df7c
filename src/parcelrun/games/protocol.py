"""What Parcelrun needs from a game, and the game `rom`, which has only the defaults."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from parcelrun.emulator import FLASH_SIZE, Machine, Ram
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.plan import Scenario, Traits
from parcelrun.games.console import Console, Oracle
from parcelrun.manifest.study import Environment, Timing

BOOT_FRAMES = 60
HEADER_SIZE = 0xC0
MARK_OFFSET = 0xB2
GBA_MARK = 0x96  # every cartridge has this byte there
SAVE_SIZES = (0x200, 0x2000, 0x8000, 0x10000, FLASH_SIZE)  # EEPROM, SRAM and flash
WALKING_CONTROLS = (
    "A direction turns you that way and moves one tile if it can. A talks, confirms and turns a "
    "page; B goes back."
)


class Game(ABC):
    """The base of every game. Its defaults play a user's own ROM. See docs/play-firered.md."""

    traits = Traits()
    timing = Timing(hold_frames=12, release_frames=36, settle="fixed", settle_cap=600)

    @abstractmethod
    def scenario(self, environment: Environment) -> Scenario:
        """The named scenario, before the manifest's own task and milestones. Raises BadInput."""

    @abstractmethod
    def oracle(self, ram: Ram, rom: bytes) -> Oracle:
        """A fresh oracle. All that it knows comes from these two."""

    def check_timing(self, environment: Environment) -> None:  # noqa: B027 - most games take any
        """Raise BadInput if a new study's timing would lose presses that its score counts."""

    def cartridge(self, environment: Environment, seed: int, rom: bytes | None) -> bytes:
        """The ROM of one pair: built from the seed, or the user's, checked. Raises BadInput."""
        if rom is None or len(rom) < HEADER_SIZE or rom[MARK_OFFSET] != GBA_MARK:
            raise BadInput("The ROM is not a GBA cartridge: it has no GBA header.")
        return rom

    def check_save(self, save: bytes) -> bytes:
        """The flash contents of a user's `.sav` file, without any footer. Raises BadInput."""
        size = len(save) - len(save) % min(SAVE_SIZES)  # emulators append a few bytes of clock
        if size not in SAVE_SIZES:
            raise BadInput(f"The save has {len(save):,} bytes, which no GBA cartridge holds.")
        return save[:size]

    def boot(self, machine: Machine, rom: bytes, from_save: bool) -> None:
        """Play from power-on to the start. Raises CheckFailed, naming the step that stuck."""
        machine.hold("WAIT", BOOT_FRAMES)

    def console(self, machine: Machine, rom: bytes, timing: Timing, scenario: Scenario) -> Console:
        """A console on this machine, refereed by a fresh oracle."""
        return Console(machine, self.oracle(machine.ram, rom), timing, scenario)

    def controls(self, environment: Environment) -> str:
        """What the agent is told that the buttons do."""
        return ""

    def walk(self, console: Console, environment: Environment) -> bool:
        """Play the mission by RAM. False if there is no walker for it. Raises CheckFailed."""
        return False

    def revision(self, rom: bytes) -> str | None:
        """The name of this build of the game. With one, a finished walk leaves a receipt."""
        return None

    def with_answers(
        self, environment: Environment, seed: int, answers: Sequence[int]
    ) -> bytes | None:
        """The seed's ROM with these right options, for the chance bound. Null if it has none."""
        return None


class Stuck(CheckFailed):
    """A game's boot or walker could not go on."""

    diagnostic: dict[str, object] = {}  # stored for a bug report, so it holds no game assets


class AnyRom(Game):
    """The game `rom`: any GBA cartridge, with the user's own task and raw addresses."""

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

    def oracle(self, ram: Ram, rom: bytes) -> Oracle:
        """An oracle that can tell nothing but the values at addresses."""
        return Oracle(ram)
