import json
import pickle

import pytest
from firered.memory import LAB
from firered.stand_in import StandIn

from parcelrun.errors import CheckFailed
from parcelrun.games.console import Recorder
from parcelrun.games.firered.game import FireRed


def boot(machine, from_save=False):
    recorder = Recorder(machine)
    FireRed().boot(recorder, machine.rom, from_save)
    return recorder.inputs


def failure(machine, from_save=False):
    with pytest.raises(CheckFailed) as caught:
        boot(machine, from_save)
    return caught.value


@pytest.mark.parametrize("revision", range(4))
def test_a_new_game_reaches_the_bedroom_and_its_inputs_replay(revision):
    machine = StandIn(revision, "blank")
    again = StandIn(revision, "blank")
    for button, frames in boot(machine):
        again.hold(button, frames)
    reading = again.oracle().read()
    assert (reading.screen, reading.awaits_input) == ("overworld", True)
    assert (reading.map, reading.x, reading.y, reading.facing) == ((4, 1), 6, 6, "up")
    assert again.ram.read(again.block2 + 0x13, 3) == bytes([1, 2, 0])
    assert again.start_cursor == 0


@pytest.mark.parametrize("deaf_every", [3, 4, 5, 6, 7, 11])
def test_missed_taps_change_nothing(deaf_every):
    machine = StandIn(0, "blank", deaf_every=deaf_every)
    boot(machine)
    assert machine.ram.read(machine.block2, 2) == b"\xbb\xff"
    assert machine.ram.read(machine.block2 + 0x13, 3) == bytes([1, 2, 0])


@pytest.mark.parametrize("revision", range(4))
@pytest.mark.parametrize(("scenes", "options"), [(4, b"\0\0\0"), (0, b"\2\1\4")])
def test_a_save_is_taken_past_the_recap_with_its_options_kept(revision, scenes, options):
    machine = StandIn(revision, "save")
    machine.recap_scenes = scenes
    machine.finish_mission()
    machine.ram.write(machine.block2 + 0x13, options)
    boot(machine, from_save=True)
    reading = machine.oracle().read()
    assert (reading.map, reading.x, reading.y, reading.awaits_input) == ((3, 0), 6, 8, True)
    assert machine.ram.read(machine.block2 + 0x13, 3) == options


@pytest.mark.parametrize(
    ("start", "screen", "step"),
    [
        ("blank", "copyright", "waiting out the copyright screen"),
        ("blank", "intro", "skipping the intro"),
        ("blank", "main menu", "passing the main menu"),
        ("blank", "guide", "paging through the guide"),
        ("blank", "speech", "hearing Oak's speech"),
        ("blank", "gender", "choosing boy or girl"),
        ("blank", "naming", "naming the player"),
        ("blank", "confirm", "confirming a name"),
        ("blank", "rival", "naming the rival"),
        ("blank", "arrival", "waiting in the bedroom"),
        ("blank", (0, (4, 1)), "opening the start menu"),
        ("blank", "start menu", "opening the options"),
        ("blank", "options", "setting the options"),
        ("blank", "start menu again", "closing the start menu"),
        ("save", "title", "leaving the title screen"),
        ("save", "recap", "skipping the recap"),
        ("save", "resuming", "resuming the save"),
    ],
)
def test_each_stuck_step_is_named(start, screen, step):
    error = failure(StandIn(1, start, hangs_at=screen), from_save=start == "save")
    assert f"stuck while {step}:" in str(error)
    assert error.diagnostic["step"] == step


def test_a_game_that_never_starts_leaves_a_small_diagnostic():
    machine = StandIn(3, "blank")
    machine.hold = lambda button, frames: None
    error = pickle.loads(pickle.dumps(failure(machine)))  # it may cross between processes
    assert "powering on" in str(error)
    assert (error.diagnostic["callback2"], error.diagnostic["place"]) == ("00000000", None)
    assert len(json.dumps(error.diagnostic)) < 1000


def test_a_save_that_the_game_ignores_is_no_new_game():
    assert "found no save" in str(failure(StandIn(0, "blank"), from_save=True))


def test_a_new_game_is_never_begun_over_a_save():
    assert "passing the main menu" in str(failure(StandIn(0, "save")))


@pytest.mark.parametrize(
    ("spoil", "what"),
    [
        (lambda m: m.place((4, 1), 5, 6), "position is (5, 6)"),
        (lambda m: m.place((4, 0), 6, 6), "map is (4, 0)"),
        (lambda m: m.face("DOWN"), "facing is down"),
        (lambda m: m.set_var(LAB, 2), "lab scene is 2"),
        (lambda m: m.set_party([1]), "party size is 1"),
        (lambda m: m.put(m.block1 + 0x290, "I", m.key), "money is 0"),
    ],
)
def test_a_start_that_is_not_the_canonical_one_is_refused(spoil, what):
    machine = StandIn(0, "blank")
    spoil(machine)
    assert f"checking the start: the {what}" in str(failure(machine))
