import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from courier.playing import GAME, booted, play, play_on, study
from hypothesis import given, settings
from hypothesis import strategies as st

from parcelrun.emulator import IWRAM, Ram
from parcelrun.errors import BadInput
from parcelrun.games.console import BLOCK1_POINTER
from parcelrun.games.courier import phrases, world
from parcelrun.games.courier.art import GLYPHS
from parcelrun.games.courier.game import SCENARIOS
from parcelrun.games.courier.oracle import Legend
from parcelrun.games.courier.world import Rng
from parcelrun.games.registry import resolve_scenario
from parcelrun.manifest.study import Environment

SYSTEM_CORE = next(Path("/usr/lib").glob("*/libretro/mgba_libretro.so"), None)
seeds = st.integers(-(2**63), 2**63 - 1)
FINGERPRINT = """
from courier.playing import play, study
episode = play(study(), 5, limit=45)
print(episode.secrets, [action.frame for action in episode.actions])
"""


@pytest.mark.slow
def test_two_processes_give_the_same_frames():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": "7"}
    other = subprocess.check_output([sys.executable, "-c", FINGERPRINT], env=environment, text=True)
    episode = play(study(), 5, limit=45)
    assert other == f"{episode.secrets} {[action.frame for action in episode.actions]}\n"


def test_the_dice_never_change():
    assert Rng(1, "world").shuffled(range(8)) == [7, 6, 0, 1, 2, 3, 4, 5]


@pytest.mark.slow
@pytest.mark.skipif(SYSTEM_CORE is None, reason="needs libretro-mgba")
@pytest.mark.parametrize("scenario", list(SCENARIOS))
def test_the_system_core_plays_the_same_game(scenario, monkeypatch):
    usual = play(study(scenario=scenario), 2)
    monkeypatch.setenv("PARCELRUN_CORE", str(SYSTEM_CORE))
    assert play(study(scenario=scenario), 2).actions == usual.actions


def test_a_restored_snapshot_plays_on_identically():
    plan = study()
    with booted(plan, 3) as console:
        play_on(console, plan, 3, limit=20)
        snapshot = console.machine.snapshot()
        first = play_on(console, plan, 3, limit=40).actions
    with booted(plan, 3) as console:
        console.machine.restore(snapshot)
        again = [console.press(action.button) for action in first]
    assert "battle" in {action.reading.screen for action in first}
    assert [(a.frame, a.reading) for a in again] == [(a.frame, a.reading) for a in first]


def test_the_save_block_moves_on_a_warp_and_is_untrusted_meanwhile():
    with booted(study(), 1) as console:
        machine = console.machine
        oracle = console.oracle
        for button in ("RIGHT", "DOWN", "DOWN"):
            console.press(button)
        before = machine.ram.u32(BLOCK1_POINTER)
        readings = []
        for frame in range(32):
            machine.hold("WAIT" if frame else "DOWN", 1)
            readings.append(oracle.read())
            assert oracle.sample() == (readings[-1].map is not None)
            assert len(np.unique(machine.frame().pixels)) <= 256
        assert machine.ram.u32(BLOCK1_POINTER) != before
    assert list(dict.fromkeys(reading.map for reading in readings)) == [(1, 0), None, (0, 0)]
    assert readings[-1].awaits_input


def test_a_held_button_walks_one_tile():
    with booted(study(hold_frames=120), 1) as console:
        start = console.oracle.read()
        assert console.press("RIGHT").reading.x == start.x + 1


@settings(max_examples=40)
@given(st.binary(min_size=128, max_size=128), st.binary(min_size=8, max_size=8), st.booleans())
def test_the_oracle_survives_any_ram(status, pointers, trusted):
    ram = Ram()
    ram.write(IWRAM, b"\1\0" + status[2:] if trusted else status)
    ram.write(BLOCK1_POINTER, pointers[:3] + b"\2" + pointers[4:])
    oracle = GAME.oracle(ram, GAME.cartridge(Environment(scenario="errands"), 1, None))
    assert oracle.read().map is None or oracle.sample()


@settings(max_examples=15)
@given(seeds, st.sampled_from(["parcel", "errands"]))  # those that list their secrets
def test_answers_change_the_secrets_and_nothing_else(seed, scenario):
    environment = Environment(scenario=scenario)
    rom = GAME.cartridge(environment, seed, None)
    secrets = Legend.of(rom).secrets
    answers = [secret.options.index(secret.answer) for secret in secrets]
    assert GAME.with_answers(environment, seed, answers) == rom
    choices = GAME.scenario(environment).choices
    assert [len(secret.options) for secret in secrets] == [choices.options] * choices.count
    others = Legend.of(GAME.with_answers(environment, seed, [1] * len(answers))).secrets
    assert others == [s.model_copy(update={"answer": s.options[1]}) for s in secrets]


@given(seeds, st.integers(1, 24), st.integers(2, 4))
def test_no_two_people_share_a_name(seed, groups, size):
    people = world.people(Rng(seed, "world"), groups, size)
    assert len({name for group in people for name in group}) == groups * size
    assert all(len({name[0] for name in group}) == size for group in people)


def test_every_letter_has_a_glyph_of_its_own():
    assert len({glyph.tobytes() for glyph in GLYPHS.values()}) == len(GLYPHS)


def test_the_task_names_the_starter_and_the_reader_takes_it():
    plan = study(starter="drizzo")
    scenario = GAME.scenario(plan.environment)
    assert [name for name in phrases.COMPANIONS if name in scenario.task] == ["Drizzo"]
    reading = play(plan, 1, limit=35).actions[-1].reading
    assert reading.party_species == [scenario.starter_species] == [3]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"scenario": "erands"}, "did you mean 'errands'"),
        ({"starter": "Fernbi"}, "did you mean 'Fernby'"),
        ({"buttons": ["UP", "DOWN", "LEFT", "RIGHT"]}, "without A"),
    ],
)
def test_unplayable_settings_are_refused(wrong, message):
    with pytest.raises(BadInput, match=message):
        resolve_scenario(Environment(**wrong))


def test_a_foreign_rom_is_refused():
    with pytest.raises(BadInput, match="not a Courier ROM"):
        GAME.oracle(Ram(), bytes(1024))
