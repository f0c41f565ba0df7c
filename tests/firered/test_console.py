"""The console, predicates and save blocks, which every game shares, on FireRed's RAM."""

import pytest
from firered.memory import LOADING, PARCEL, Memory
from firered.tour import UNKNOWN_MODE
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.evidence.plan import Scenario
from parcelrun.games.console import Console, SaveBlockOracle
from parcelrun.games.firered.files import Function
from parcelrun.games.firered.game import FireRed
from parcelrun.manifest.study import Predicate

YES = {"map": [4, 1]}
NO = {"map": [1, 4]}


class Timeline(Memory):
    """Changes at given frames, and a picture that moves until `moves_until`."""

    def __init__(self, changes=None, moves_until=0):
        super().__init__()
        self.changes = changes or {}
        self.moves_until = moves_until
        self.held = []

    def hold(self, button, frames):
        for _ in range(frames):
            self.held.append(button)
            self.changes.get(len(self.held), lambda _: None)(self)

    @property
    def sha256(self):
        return f"{min(len(self.held), self.moves_until):064}"


def outside(memory):
    memory.place((3, 0), 6, 8)


def lock(memory):
    memory.lock(True)


def unlock(memory):
    memory.lock(False)


def inside(memory):
    memory.place((4, 0), 4, 8)


@pytest.mark.parametrize(
    ("when", "holds"),
    [
        (YES, True),
        (NO, False),
        ({"flag": 0}, False),
        ({"flag": 0x8FF}, True),
        ({"flag": 0x8FE}, False),
        ({"item": PARCEL}, True),
        ({"item": 0x108}, False),  # a slot with none left
        ({"var": 0x40FF, "equals": 0x1234}, True),
        ({"var": 0x4000, "equals": 0}, True),
        ({"var": 0x40FF, "at_most": 0}, False),
        ({"var": 0x40FF, "mask": 0xFF, "at_least": 0x34, "at_most": 0x34}, True),
        ({"address": 0x0203FFFC, "equals": 0xEF}, True),
        ({"address": 0x0203FFFC, "size": 2, "equals": 0xBEEF}, True),
        ({"address": 0x0203FFFC, "size": 4, "at_least": 0xDEADBEEF}, True),
        ({"address": 0x0203FFFF, "mask": 0x01, "equals": 1}, False),
        ({"all": [YES, YES]}, True),
        ({"all": [YES, NO]}, False),
        ({"any": [NO, YES]}, True),
        ({"any": [NO, NO]}, False),
        ({"not": {"any": [NO, {"not": YES}]}}, True),
    ],
)
def test_predicates(when, holds):
    memory = Memory()
    memory.set_flag(0x8FF)
    memory.set_var(0x40FF, 0x1234)
    memory.set_bag({PARCEL: 1, 0x108: 0})
    memory.put(0x0203FFFC, "I", 0xDEADBEEF)
    assert memory.oracle().bind(Predicate.model_validate(when))() is holds


bound = st.none() | st.integers(-1, 5)


@given(st.integers(0, 4), st.integers(-1, 5), bound, bound)
def test_every_comparison_given_must_hold(value, least, most, equals):
    memory = Memory()
    memory.set_var(0x4001, value)
    test = memory.oracle().bind(Predicate(var=0x4001, at_least=least, at_most=most, equals=equals))
    assert test() == (
        value >= least and (most is None or value <= most) and equals in (None, value)
    )


@given(st.integers(0, 31), st.integers(0, 2**32 - 1), st.integers(1, 999))
def test_reads_follow_the_blocks_and_their_key(slot, key, count):
    memory = Memory()
    blocks = SaveBlockOracle(memory.ram)
    assert blocks.money() == 3000
    memory.point_blocks(4 * slot)
    memory.key = key
    memory.put(memory.block2 + 0xF20, "I", key)
    memory.put(memory.block1 + 0x290, "I", count ^ key)
    memory.set_bag({PARCEL: count})
    memory.place((3, 19), -1, 39)
    assert (blocks.money(), blocks.bag()) == (count, [(PARCEL, count)])
    assert (blocks.map(), blocks.position()) == ((3, 19), (-1, 39))


@given(st.integers(1, 40), st.integers(1, 40))
def test_fixed_holds_and_releases_exactly(hold, release):
    machine = Timeline()
    action = machine.console(settle="fixed", hold_frames=hold, release_frames=release).press("A")
    assert machine.held == ["A"] * hold + ["WAIT"] * release
    assert action.frames == hold + release


def test_ready_waits_for_the_game_and_ignores_a_brief_unlock():
    assert Timeline().console().press("A").frames == 56
    action = Timeline({1: lock, 100: unlock, 105: lock, 200: unlock}).console().press("A")
    assert (action.frames, action.reading.awaits_input) == (208, True)


@pytest.mark.parametrize("cap", [0, 1, 50, 1200])
def test_a_map_that_never_loads_runs_to_the_cap_and_goes_on(cap):
    console = Timeline({1: lambda m: m.callback(LOADING)}).console(settle_cap=cap)
    for _ in range(2):
        action = console.press("A")
        assert (action.frames, action.reading.screen, action.reached) == (48 + cap, "unknown", [])


@pytest.mark.parametrize(("moves_until", "frames"), [(0, 60), (100, 112), (9999, 48 + 202)])
def test_still_waits_for_the_picture_up_to_the_cap(moves_until, frames):
    machine = Timeline(moves_until=moves_until)
    action = machine.console(settle="still", settle_cap=202).press("A")
    assert (action.frames, action.frame) == (frames, machine.sha256)


@pytest.mark.parametrize(("moves_until", "frames"), [(0, 136), (200, 212), (9999, 1248)])
def test_ready_waits_for_a_still_picture_in_an_unknown_mode(moves_until, frames):
    machine = Timeline({1: lambda m: m.callback(UNKNOWN_MODE)}, moves_until)
    assert machine.console().press("A").frames == frames


def test_ready_does_not_take_a_short_load_for_an_unknown_mode():
    changes = {1: lambda m: m.callback(UNKNOWN_MODE), 100: lambda m: m.callback(Function.BAG)}
    action = Timeline(changes).console().press("A")
    assert (action.frames, action.reading.screen) == (108, "menu")


def test_a_milestone_that_holds_only_during_an_action_latches_once():
    console = Timeline({10: outside, 30: inside, 70: outside}).console()
    (reached,) = console.press("DOWN").reached
    assert (reached.milestone, reached.after_frames) == ("left_house", 16)
    assert (console.press("DOWN").reached, console.reached) == ([], ["left_house"])


def test_one_sample_alone_scores_nothing():
    console = Timeline({8: outside, 9: inside, 20: outside, 21: inside}).console()
    assert console.press("DOWN").reached == []


def test_two_samples_may_lie_in_two_actions():
    console = Timeline({48: outside}).console(settle="fixed")
    assert [len(console.press("DOWN").reached) for _ in range(2)] == [0, 1]


def test_a_scenario_can_end_without_success():
    machine = Timeline({60: outside})
    milestones = [{"id": "here", "when": YES}, {"id": "labelled"}]
    scenario = Scenario(task="", milestones=milestones, ends_when={"map": [3, 0]})
    console = Console(machine, machine.oracle(), FireRed.timing, scenario)
    console.press("A")
    assert not console.ended
    console.press("A")
    assert (console.reached, console.ended, console.succeeded) == (["here"], True, False)
