"""Courier's oracle, and the legend at the end of each ROM that tells it what the world means.

Studies keep their ROMs and must replay for ever. So a change to the meaning of anything here
takes a new version of the legend, and the oracle goes on reading the old ones.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal, Self, TypeVar

from pydantic import Field

from parcelrun.emulator import Ram
from parcelrun.errors import BadInput
from parcelrun.evidence.events import (
    BattleResult,
    Choice,
    Reading,
    Record,
    Region,
    Screen,
    TargetFact,
)
from parcelrun.games.console import BLOCK1_POINTER, BLOCK2_POINTER, SaveBlockOracle
from parcelrun.games.courier.art import FACINGS

STATUS_ADDRESS = 0x0300_0000
STATUS_WORDS = 64
SCREENS: tuple[Screen, ...] = ("unknown", "overworld", "battle", "dialog", "menu")
RESULTS: tuple[BattleResult | None, ...] = (None, "won", "lost")


class Status(IntEnum):
    """The engine's 16-bit words that never move. It writes the first six; scripts, the rest."""

    TRUSTED = 0  # 0 while the save block moves
    AWAITS_INPUT = 1
    SCREEN = 2
    FACING = 3
    UNTOUCHED = 4  # nothing has been pressed since this screen began to wait
    PRESSED = 5
    NOTE = 6
    BATTLES = 7
    RESULT = 8
    SPECIES = 9
    LAST_PICK = 10  # the number of the note that holds it
    DAY = 11  # whose delivery is under way, or 0
    PICKS = 16  # in version 1, a word for each target fact: 0, or 1 + the index of the option


class Note(Record):
    """What a screen or a pick means."""

    cues: dict[str, str] = {}
    choice: Choice | None = None
    boundary: Literal["screen", "night"] | None = None
    picks: dict[str, str] = {}


class Legend(Record):
    """A world's target facts, and the notes that its screens refer to by number."""

    version: Literal[1, 2] = 2
    secrets: list[TargetFact]
    notes: list[Note]
    region: Region | None = Field(None, exclude_if=lambda region: region is None)

    def pack(self) -> bytes:
        """The bytes that end a ROM: the legend as JSON, then its length in four bytes."""
        text = self.model_dump_json().encode()
        return text + len(text).to_bytes(4, "little")

    @classmethod
    def of(cls, rom: bytes) -> Self:
        """Read the legend at the end of a ROM. Raises BadInput."""
        size = int.from_bytes(rom[-4:], "little")
        try:
            return cls.model_validate_json(rom[-4 - size : -4])
        except ValueError as error:
            raise BadInput(
                "This is not a Courier ROM, or it is from a newer Parcelrun; try upgrading."
            ) from error


T = TypeVar("T")
_STATUS = struct.Struct(f"<{STATUS_WORDS}H")
_TRUSTED = STATUS_ADDRESS + 2 * Status.TRUSTED
_AWAITS_INPUT = STATUS_ADDRESS + 2 * Status.AWAITS_INPUT
_BLOCK_SIZE = 0x1200


class CourierOracle(SaveBlockOracle):
    """Reads the engine's status words by the legend. It has no state, so it may start anywhere."""

    def __init__(self, ram: Ram, rom: bytes) -> None:
        super().__init__(ram)
        legend = Legend.of(rom)
        self.secrets = legend.secrets
        self.region = legend.region
        self._notes = legend.notes

    def sample(self) -> bool:
        """Whether the save block is in place, so that milestones may be judged."""
        ram = self.ram
        return (
            ram.u16(_TRUSTED) == 1
            and ram.holds(ram.u32(BLOCK1_POINTER), _BLOCK_SIZE)
            and ram.holds(ram.u32(BLOCK2_POINTER), _BLOCK_SIZE)
        )

    def awaits_input(self) -> bool:
        """Whether the game would take a press now."""
        return self.ram.u16(_AWAITS_INPUT) == 1

    def read(self) -> Reading:
        """The state now, with null for whatever cannot be trusted."""
        status = _STATUS.unpack(self.ram.read(STATUS_ADDRESS, _STATUS.size))
        note = _entry(self._notes, status[Status.NOTE]) or Note()
        stale_night = note.boundary == "night" and not status[Status.UNTOUCHED]
        last_pick = _entry(self._notes, status[Status.LAST_PICK]) or Note()
        picks = dict(last_pick.picks)
        # Only a ROM with a version 1 legend writes these words, which keep every pick.
        for secret, word in zip(self.secrets, status[Status.PICKS :], strict=False):
            option = _entry(secret.options, word - 1)
            if option:
                picks[secret.id] = option
        saved: dict[str, Any] = {}
        if self.sample():
            x, y = self.position()
            saved = {"map": self.map(), "x": x, "y": y, "bag": self.bag()}
            saved["facing"] = _entry(FACINGS, status[Status.FACING])
        return Reading(
            screen=_entry(SCREENS, status[Status.SCREEN]) or "unknown",
            awaits_input=self.awaits_input(),
            party_species=[status[Status.SPECIES]] if status[Status.SPECIES] else [],
            battles=status[Status.BATTLES],
            battle_result=_entry(RESULTS, status[Status.RESULT]),
            boundary=None if stale_night else note.boundary,
            cues=note.cues,
            choice=note.choice,
            picks=picks,
            day=status[Status.DAY] or None,
            **saved,
        )


def _entry(table: Sequence[T], index: int) -> T | None:
    return table[index] if 0 <= index < len(table) else None
