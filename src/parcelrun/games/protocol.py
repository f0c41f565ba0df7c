"""What Parcelrun needs from a game."""

from typing import Protocol

from parcelrun.emulator import Machine, Ram
from parcelrun.evidence.plan import Scenario
from parcelrun.games.console import Console, Oracle
from parcelrun.manifest.study import Environment, Timing


class Game(Protocol):
    """A kind of cartridge: its scenarios, its ROMs, how it starts and its oracle."""

    built_in: bool  # its ROMs and frames are ours to publish
    timing: Timing  # the defaults

    def scenario(self, environment: Environment) -> Scenario:
        """The named scenario, before the manifest's own task and milestones. Raises BadInput."""

    def cartridge(self, environment: Environment, seed: int, rom: bytes | None) -> bytes:
        """The ROM of one pair: built from the seed, or the user's, checked. Raises BadInput."""

    def check_save(self, save: bytes) -> bytes:
        """The flash contents of a user's `.sav` file. Raises BadInput."""

    def boot(self, machine: Machine, rom: bytes, from_save: bool) -> None:
        """Play from power-on to the start. Raises CheckFailed, naming the step that stuck."""

    def oracle(self, ram: Ram, rom: bytes) -> Oracle:
        """A fresh oracle. All that it knows comes from these two."""

    def walk(self, console: Console, environment: Environment) -> bool:
        """Play the mission by RAM. False if there is no walker for it. Raises CheckFailed."""
