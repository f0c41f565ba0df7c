"""The screens that the mission never needs, as each version of the scenarios plays them."""

from pathlib import Path

import pytest
from firered.acted import Acted
from firered.memory import Memory
from firered.tour import SCREENS, UNKNOWN_MODE, Tour

import parcelrun
from parcelrun.evidence.bundle import opened
from parcelrun.evidence.study import Study
from parcelrun.games.firered.files import Function as F
from parcelrun.games.firered.game import FireRed
from parcelrun.manifest.study import Environment

STORED = Path(__file__).with_name("format-1.zip")
AT_ONCE = 56  # frames: a press, and three samples
ONCE_OPEN = 132
CAP = 1248


def toured():
    """The action that leads to each screen, by the screen's name."""
    console = Tour().console()
    return {name: console.press("A") for name in list(SCREENS)[1:]}


@pytest.mark.parametrize(
    ("name", "screen", "awaits", "frames"),
    [
        ("PC menu", "menu", True, AT_ONCE),
        ("PC item menu", "menu", True, AT_ONCE),
        ("empty mailbox", "dialog", True, AT_ONCE),
        ("storage menu", "menu", True, AT_ONCE),
        ("blackboard", "menu", True, AT_ONCE),
        ("item PC", "menu", True, ONCE_OPEN),
        ("storage boxes", "menu", True, ONCE_OPEN),
        ("Pokédex", "menu", True, ONCE_OPEN),
        ("Town Map", "menu", True, ONCE_OPEN),
        ("evolving", "dialog", False, CAP),
        ("evolved", "dialog", True, AT_ONCE),
        ("unknown mode", "unknown", None, ONCE_OPEN + 4),
        ("scene", "unknown", None, CAP),
        ("scene after a closed sign", "unknown", None, CAP),
        ("recap", "unknown", None, CAP),
        ("whiteout", "unknown", None, CAP),
    ],
)
def test_how_each_screen_reads_and_settles(name, screen, awaits, frames):
    action = toured()[name]
    assert (action.reading.screen, action.reading.awaits_input) == (screen, awaits)
    assert action.frames == frames


def test_only_a_menu_that_has_just_opened_is_waited_for():
    memory = Memory()
    console = memory.console()
    memory.callback(F.ITEM_PC)
    assert [console.press("A").frames for _ in range(2)] == [ONCE_OPEN, AT_ONCE]
    memory.fade(True)
    assert console.press("A").frames == CAP


def test_side_menus_have_a_place_but_the_boxes_have_no_party():
    actions = toured()
    in_pc = actions["item PC"].reading
    in_boxes = actions["storage boxes"].reading
    assert (in_pc.map, in_pc.party_species) == ((4, 1), [])
    assert (in_boxes.map, in_boxes.party_species) == ((4, 1), None)


def test_an_unknown_mode_is_left_to_the_picture_unless_it_fades():
    memory = Memory()
    memory.callback(UNKNOWN_MODE)
    assert memory.oracle().awaits_input() is None
    memory.fade(True)
    assert memory.oracle().awaits_input() is False


@pytest.mark.parametrize("name", ["parcel", "first-badge"])
def test_new_studies_know_the_side_screens(name):
    version = FireRed().scenario(Environment(game="firered", scenario=name)).version
    tour = Tour()
    tour.show("PC menu")
    assert FireRed().oracle(tour.ram, tour.rom, version).awaits_input() is True


def test_a_format_1_study_replays_on_every_screen(rom, monkeypatch):
    """Commit 5f4f500 played and exported it; its report is left out. Never make it again."""
    monkeypatch.setattr(Acted, "new_game", lambda _: Tour())
    assert parcelrun.verify_study(STORED, rom=rom).replayed
    with opened(STORED) as root:
        study = Study(root)
        trial = study.trial(study.slots()[0])
        assert len({action.frame for _, _, action in trial.actions()}) == len(SCREENS)
    newest = FireRed().oracle
    monkeypatch.setattr(FireRed, "oracle", lambda _, ram, rom, version: newest(ram, rom))
    with pytest.raises(parcelrun.CheckFailed):
        parcelrun.verify_study(STORED, rom=rom)
