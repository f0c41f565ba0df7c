"""FireRed as a Game, with the missions in scenarios.yaml, and its reading of a save state."""

import struct
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import RootModel

from parcelrun.emulator import EWRAM_SIZE, IWRAM_SIZE, Machine, Ram
from parcelrun.errors import BadInput
from parcelrun.evidence.plan import Scenario, Traits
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
from parcelrun.games.firered.oracle import CALLBACK1, EngineState, FireRedOracle
from parcelrun.games.firered.walker import LONGEST_HOLD, Boot, Starter, Walker
from parcelrun.games.protocol import WALKING_CONTROLS, Game
from parcelrun.manifest.load import load, suggestion
from parcelrun.manifest.study import Environment, Timing

STARTERS = (Starter("Bulbasaur", 1, 8), Starter("Squirtle", 7, 9), Starter("Charmander", 4, 10))

# Where each part lies in an mGBA save state:
ROM_CRC = 8
GAME_CODE = slice(0x1C, 0x20)
IWRAM_AT = 0x19000
EWRAM_AT = 0x21000

READ_FIELDS = {"screen", "map", "x", "y", "facing", "bag", "party_species"}


class FireRed(Game):
    """The game `firered`: the user's own FireRed or LeafGreen."""

    traits = Traits(
        reads_screens=True,
        reads_position=True,
        scenarios=["parcel", "first-badge"],
        caveat="Models may have read FireRed's walkthroughs, and all pairs start from one save.",
    )
    # Twelve frames turn the player and walk one tile, whichever way they faced.
    timing = Timing(hold_frames=12, release_frames=36, settle="ready", settle_cap=1200)

    def scenario(self, environment: Environment) -> Scenario:
        """The named mission, with the starter in its task."""
        starter = _chosen_starter(environment)
        scenario = _scenarios()[environment.scenario]
        task = scenario.task.format(starter=starter.name)
        return scenario.model_copy(update={"task": task, "starter_species": starter.species})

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
        Boot(machine, self.oracle(machine.ram, rom), from_save).run()

    def oracle(self, ram: Ram, rom: bytes, version: int | None = None) -> FireRedOracle:
        """A fresh oracle for this ROM's revision, and this version of a scenario or the newest."""
        return FireRedOracle(ram, from_header(rom), knows_side_screens=version != 1)

    def console(self, machine: Machine, rom: bytes, timing: Timing, scenario: Scenario) -> Console:
        """A console whose oracle reads as it did at this version of the scenario."""
        return Console(machine, self.oracle(machine.ram, rom, scenario.version), timing, scenario)

    def controls(self, environment: Environment) -> str:
        """Every mission is walked through."""
        return WALKING_CONTROLS

    def revision(self, rom: bytes) -> str:
        """The title and version that the ROM's header gives."""
        return from_header(rom).name

    def walk(self, console: Console, environment: Environment) -> bool:
        """Play the parcel mission by RAM. False for another mission, or too long a press."""
        if environment.scenario != "parcel" or console.timing.hold_frames > LONGEST_HOLD:
            return False
        assert isinstance(console.oracle, FireRedOracle)
        Walker(console, console.oracle, _chosen_starter(environment)).run()
        return True


@cache
def _scenarios() -> dict[str, Scenario]:
    """Every mission, by name."""
    path = Path(__file__).with_name("scenarios.yaml")
    return load(path, RootModel[dict[str, Scenario]], "scenario file").root


def _chosen_starter(environment: Environment) -> Starter:
    """The starter that the manifest names, or Bulbasaur. Raises BadInput."""
    name = environment.starter or STARTERS[0].name
    for starter in STARTERS:
        if starter.name.lower() == name.lower():
            return starter
    hint = suggestion(name, [starter.name for starter in STARTERS])
    raise BadInput(f"environment.starter: FireRed has no starter '{name}'; {hint}")


def peek(path: Path) -> dict[str, Any]:
    """Read a save state, with no ROM, into JSON values. Null: the oracle cannot tell."""
    dump = memoryview(read_state(path))
    ram = Ram(dump[EWRAM_AT : EWRAM_AT + EWRAM_SIZE], dump[IWRAM_AT : IWRAM_AT + IWRAM_SIZE])
    (crc,) = struct.unpack_from("<I", dump, ROM_CRC)
    fitting = _fitting_revisions(ram, bytes(dump[GAME_CODE]), crc, path)
    oracle = FireRedOracle(ram, fitting[0])
    reading = oracle.read()
    trusted = oracle.trusted()
    return {
        "revision": fitting[0].name if len(fitting) == 1 else None,
        "trusted": trusted,
        "awaits_input": bool(oracle.awaits_input()),
        **reading.model_dump(mode="json", include=READ_FIELDS),
        "money": oracle.money() if reading.map else None,
        "last_battle": oracle.last_outcome() if trusted else None,
        "milestones": _holding(oracle, "parcel"),
        "first_badge_milestones": _holding(oracle, "first-badge"),
    }


def _holding(oracle: FireRedOracle, scenario: str) -> list[str]:
    """The scenario's milestones that hold now, if the state is trusted."""
    milestones = _scenarios()[scenario].milestones
    return [m.id for m in milestones if m.when and oracle.trusted() and oracle.bind(m.when)()]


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
