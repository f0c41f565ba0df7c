"""FireRed as a Game, and the oracle's reading of a save state."""

import struct
from pathlib import Path
from typing import Any

from parcelrun.emulator import EWRAM_SIZE, IWRAM_SIZE, Machine, Ram
from parcelrun.errors import BadInput
from parcelrun.evidence.plan import Scenario
from parcelrun.games.console import Console
from parcelrun.games.firered.files import (
    REVISIONS,
    Function,
    Revision,
    check_rom,
    check_save,
    from_header,
    read_state,
    with_code,
)
from parcelrun.games.firered.oracle import (
    CALLBACK1,
    EngineState,
    FireRedOracle,
    chosen_scenario,
    chosen_starter,
    scenarios,
)
from parcelrun.games.firered.walker import LONGEST_HOLD, Boot, Walker
from parcelrun.games.ram import bind
from parcelrun.manifest.study import Environment, Timing

# FireRed as a Game.


class FireRed:
    """The game `firered`: the user's own FireRed or LeafGreen."""

    built_in = False
    # Twelve frames turn the player and walk one tile, whichever way they faced.
    timing = Timing(hold_frames=12, release_frames=36, settle="ready", settle_cap=1200)

    def scenario(self, environment: Environment) -> Scenario:
        """The named mission, with the starter in its task."""
        return chosen_scenario(environment)

    def cartridge(self, environment: Environment, seed: int, rom: bytes | None) -> bytes:
        """The user's ROM, if it is one of the four supported builds."""
        if rom is None:
            raise BadInput("FireRed needs your own ROM: give it to `parcelrun init` with --rom.")
        check_rom(rom)
        return rom

    def check_save(self, save: bytes) -> bytes:
        """The flash contents of a sound FireRed save."""
        return check_save(save)

    def boot(self, machine: Machine, rom: bytes, from_save: bool) -> None:
        """Play from power-on to the bedroom, or to where the save was made."""
        Boot(machine, EngineState(machine.ram, from_header(rom)), from_save).run()

    def oracle(self, ram: Ram, rom: bytes, version: int | None = None) -> FireRedOracle:
        """A fresh oracle for this ROM's revision, and this version of a scenario or the newest."""
        return FireRedOracle(EngineState(ram, from_header(rom)), knows_side_screens=version != 1)

    def walk(self, console: Console, environment: Environment) -> bool:
        """Play the parcel mission by RAM. False for another mission, or too long a press."""
        if environment.scenario != "parcel" or console.timing.hold_frames > LONGEST_HOLD:
            return False
        assert isinstance(console.oracle, FireRedOracle)
        Walker(console, console.oracle, chosen_starter(environment)).run()
        return True


# The oracle's reading of an mGBA save state. It needs no ROM and no emulator.

# Where each part lies in a state:
ROM_CRC = 8
GAME_CODE = slice(0x1C, 0x20)
IWRAM_AT = 0x19000
EWRAM_AT = 0x21000

READ_FIELDS = {"screen", "map", "x", "y", "facing", "bag", "party_species"}


def peek(path: Path) -> dict[str, Any]:
    """Read a save state into plain JSON values. Null means that the oracle cannot tell."""
    dump = memoryview(read_state(path))
    ram = Ram(dump[EWRAM_AT : EWRAM_AT + EWRAM_SIZE], dump[IWRAM_AT : IWRAM_AT + IWRAM_SIZE])
    (crc,) = struct.unpack_from("<I", dump, ROM_CRC)
    fitting = _fitting_revisions(ram, bytes(dump[GAME_CODE]), crc, path)
    state = EngineState(ram, fitting[0])
    oracle = FireRedOracle(state)
    reading = oracle.read()
    trusted = state.trusted()

    def holding(scenario: str) -> list[str]:
        if not trusted:
            return []
        milestones = scenarios()[scenario].milestones
        return [m.id for m in milestones if m.when and bind(m.when, ram)()]

    return {
        "revision": fitting[0].name if len(fitting) == 1 else None,
        "trusted": trusted,
        "awaits_input": bool(oracle.awaits_input()),
        **reading.model_dump(mode="json", include=READ_FIELDS),
        "money": state.blocks.money() if reading.map else None,
        "last_battle": oracle.last_outcome() if trusted else None,
        "milestones": holding("parcel"),
        "first_badge_milestones": holding("first-badge"),
    }


def _fitting_revisions(ram: Ram, code: bytes, crc: int, path: Path) -> list[Revision]:
    """The revisions that a save state may be of.

    A state holds the game code but no version. The CRC tells, or else the functions in RAM.
    """

    def known_functions(revision: Revision) -> int:
        state = EngineState(ram, revision)
        in_play = state.function(CALLBACK1) is Function.FIELD_INPUT
        known_screen = state.callback() is not None
        return in_play + known_screen + len(state.tasks())

    def evidence(revision: Revision) -> tuple[bool, int]:
        return revision.crc32 == crc, known_functions(revision)

    # A bare copy of RAM has no code; it is read if it shows the game's functions.
    bare = not any(code) and any(known_functions(revision) for revision in REVISIONS)
    candidates = REVISIONS if bare else with_code(code, f"The save state {path}")
    best = max(map(evidence, candidates))
    return [revision for revision in candidates if evidence(revision) == best]
