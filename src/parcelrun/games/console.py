"""Plays actions on a machine and referees them, by an oracle that reads its RAM."""

import struct
from collections.abc import Callable
from functools import lru_cache, partial

from parcelrun.emulator import Frame, Machine, Ram
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Action, Reached, Reading, Region, TargetFact
from parcelrun.evidence.plan import Inputs, Scenario
from parcelrun.manifest.study import Button, Predicate, Timing

SAMPLE_FRAMES = 4  # between two samples by the oracle
# Samples in a row that end a settle. FireRed unlocks for a frame before a scene, and its
# yes/no menu ignores its first five frames.
READY_SAMPLES = 3
_END = ""  # the scenario's end is latched like a milestone; no milestone has this id

RamTest = Callable[[], bool]


class Oracle:
    """The hidden reader of a running game. It never writes, and never raises on any RAM.

    This base can tell only the values at addresses. A game extends it with what it knows.
    """

    secrets: list[TargetFact] = []
    region: Region | None = None

    def __init__(self, ram: Ram) -> None:
        self.ram = ram

    def sample(self) -> bool:
        """Called every few frames. Returns whether milestones may be judged on this frame."""
        return True

    def awaits_input(self) -> bool | None:
        """Whether the game would take a press now. False in an unrecognised state, as a rule.

        None says that only the picture can tell: the game is ready once that is still.
        """
        return False

    def read(self) -> Reading:
        """The state now, with null for whatever cannot be trusted."""
        return Reading()

    def tests(self) -> dict[str, RamTest]:
        """The game's own tests, by the names that `when: {oracle: NAME}` gives."""
        return {}

    def bind(self, predicate: Predicate) -> RamTest:
        """The predicate as a test to call on a trusted sample. Raises BadInput."""
        if children := predicate.all or predicate.any:
            tests = [self.bind(child) for child in children]
            combine = all if predicate.all else any
            return lambda: combine(test() for test in tests)
        if predicate.not_:
            inner = self.bind(predicate.not_)
            return lambda: not inner()
        if predicate.address is not None:
            read = {1: self.ram.u8, 2: self.ram.u16, 4: self.ram.u32}[predicate.size]
            return _comparing(predicate, partial(read, predicate.address))
        if predicate.oracle not in self.tests():
            known = "".join(f", {{oracle: {name}}}" for name in self.tests())
            raise BadInput(
                f"The game's oracle cannot judge {predicate.model_dump(exclude_defaults=True)}. "
                f"It can judge an address{known}."
            )
        return self.tests()[predicate.oracle]


class Console:
    """Presses buttons with a study's timing, and latches each milestone as it is reached."""

    def __init__(self, machine: Machine, oracle: Oracle, timing: Timing, scenario: Scenario):
        if not isinstance(oracle, Oracle):
            raise BadInput("A game's oracle must extend parcelrun.games.console.Oracle.")
        self.machine = machine
        self.oracle = oracle
        self.timing = timing
        self.scenario = scenario
        self.reached: list[str] = []
        self.ended = False
        self._pending: dict[str, RamTest] = {}
        for milestone in scenario.milestones:
            if milestone.when:
                self._pending[milestone.id] = oracle.bind(milestone.when)
        if scenario.ends_when:
            self._pending[_END] = oracle.bind(scenario.ends_when)
        self._held_before: list[str] = []
        self._presses_today = 0
        self._frames = 0
        self._latched: list[Reached] = []

    @property
    def succeeded(self) -> bool:
        """Whether the scenario has milestones and all have been reached."""
        return 0 < len(self.reached) == len(self.scenario.milestones)

    def holding(self) -> list[str]:
        """The milestones not yet reached whose predicate is true on this frame, if trusted."""
        if not self.oracle.sample():
            return []
        return [id for id, test in self._pending.items() if test()]

    def press(self, button: Button) -> Action:
        """One action: hold, release, settle, then a picture and a reading of the same frame."""
        self._frames = 0
        self._latched = []
        self._run(self.scenario.held_for(button), self.timing.hold_frames)
        self._run("WAIT", self.timing.release_frames)
        if self.timing.settle != "fixed":
            self._settle()
        return Action(
            button=button,
            frames=self._frames,
            frame=self.machine.frame().sha256,
            reading=self._with_added_night(self.oracle.read()),
            reached=self._latched,
        )

    def _with_added_night(self, reading: Reading) -> Reading:
        """Presses count from the last night, or the time of the next could carry a secret."""
        self._presses_today += 1
        if self._presses_today == self.scenario.night_every and not reading.is_night:
            reading = reading.model_copy(update={"boundary": "added night"})
        if reading.is_night:
            self._presses_today = 0
        return reading

    def _settle(self) -> None:
        """Wait, up to the cap, until the game has been ready for a few samples in a row.

        Under `still`, or where the oracle cannot tell, ready is a picture equal to the last.
        """
        cap = self._frames + self.timing.settle_cap
        in_a_row = 0
        before = None
        while self._frames < cap:
            ready = self.oracle.awaits_input() if self.timing.settle == "ready" else None
            if ready is None:
                picture = self.machine.frame().sha256
                ready = picture == before
                before = picture
            in_a_row = in_a_row + 1 if ready else 0
            if in_a_row == READY_SAMPLES:
                return
            self._run("WAIT", min(SAMPLE_FRAMES, cap - self._frames))

    def _run(self, button: Button, frames: int) -> None:
        """Hold a button, and look for milestones every few frames."""
        for done in range(0, frames, SAMPLE_FRAMES):
            stride = min(SAMPLE_FRAMES, frames - done)
            self.machine.hold(button, stride)
            self._frames += stride
            holding = self.holding()
            # A slow frame can end in mid-update, so one sample alone proves nothing.
            for id in holding:
                if id in self._held_before:
                    self._latch(id)
            self._held_before = holding

    def _latch(self, id: str) -> None:
        del self._pending[id]
        if id == _END:
            self.ended = True
        else:
            self.reached.append(id)
            self._latched.append(Reached(milestone=id, after_frames=self._frames))


class Recorder:
    """A machine that notes what is held and for how long: the form in which a start is stored."""

    def __init__(self, machine: Machine) -> None:
        self.inputs: Inputs = []
        self.ram = machine.ram
        self._machine = machine

    def hold(self, button: Button, frames: int) -> None:
        """Hold a button and note it. Two holds of one button in a row are noted as one."""
        self._machine.hold(button, frames)
        if self.inputs and self.inputs[-1][0] == button:
            _, earlier_frames = self.inputs.pop()
            frames += earlier_frames
        self.inputs.append((button, frames))

    def frame(self) -> Frame:
        """The picture drawn by the last frame."""
        return self._machine.frame()


def _comparing(predicate: Predicate, read: Callable[[], int]) -> RamTest:
    """A test that the value that `read` gives, masked, lies within the predicate's bounds."""
    mask = -1 if predicate.mask is None else predicate.mask
    low = max(n for n in (0, predicate.at_least, predicate.equals) if n is not None)
    high = min(n for n in (1 << 32, predicate.at_most, predicate.equals) if n is not None)
    return lambda: low <= read() & mask <= high


# Place, flags, variables and bag in FireRed's layout, which Courier shares.
BLOCK1_POINTER = 0x0300_5008
BLOCK2_POINTER = 0x0300_500C
# In block 1:
MAP = 0x4
MONEY = 0x290
BAG = 0x310
FLAGS = 0xEE0
VARS = 0x1000

KEY = 0xF20  # in block 2
BAG_SLOTS = 186
FIRST_VAR = 0x4000
_BAG = struct.Struct(f"<{2 * BAG_SLOTS}H")


class SaveBlockOracle(Oracle):
    """The oracle of a game with this layout, whose milestones may name a map, flag, var or item.

    Read the two save blocks only on a trusted sample. They move, so each read follows the pointer.
    """

    def bind(self, predicate: Predicate) -> RamTest:
        """The predicate as a test to call on a trusted sample. Raises BadInput."""
        if predicate.map is not None:
            return lambda: self.map() == predicate.map
        if predicate.flag is not None:
            return self.flag_test(predicate.flag)
        if predicate.item is not None:
            return lambda: any(item == predicate.item for item, _ in self.bag())
        if predicate.var is not None:
            return _comparing(predicate, partial(self.var, predicate.var))
        return super().bind(predicate)

    def position(self) -> tuple[int, int]:
        """The player's tile, as x and y."""
        block = self.ram.u32(BLOCK1_POINTER)
        return self.ram.s16(block), self.ram.s16(block + 2)

    def map(self) -> tuple[int, int]:
        """The map's group and number."""
        place = self.ram.u16(self.ram.u32(BLOCK1_POINTER) + MAP)
        return place & 0xFF, place >> 8

    def flag_test(self, number: int) -> RamTest:
        """A test of a story flag. It is quick, since a scenario may watch hundreds each sample."""
        u8 = self.ram.u8
        u32 = self.ram.u32
        offset = FLAGS + (number >> 3)
        bit = 1 << (number & 7)
        return lambda: u8(u32(BLOCK1_POINTER) + offset) & bit != 0

    def var(self, number: int) -> int:
        """The value of this story variable."""
        return self.ram.u16(self.ram.u32(BLOCK1_POINTER) + VARS + 2 * (number - FIRST_VAR))

    def money(self) -> int:
        """The player's money."""
        return self.ram.u32(self.ram.u32(BLOCK1_POINTER) + MONEY) ^ self._key()

    def bag(self) -> list[tuple[int, int]]:
        """Item and count, over all pockets."""
        slots = self.ram.read(self.ram.u32(BLOCK1_POINTER) + BAG, _BAG.size)
        return list(_items(slots, self._key() & 0xFFFF))

    def _key(self) -> int:
        """The number with which the game hides money and counts, by exclusive or."""
        return self.ram.u32(self.ram.u32(BLOCK2_POINTER) + KEY)


@lru_cache(maxsize=4)  # the bag is read at every sample and seldom changes
def _items(slots: bytes, key: int) -> tuple[tuple[int, int], ...]:
    words = _BAG.unpack(slots)
    pairs = zip(words[::2], words[1::2], strict=True)
    return tuple((item, count ^ key) for item, count in pairs if item and count != key)
