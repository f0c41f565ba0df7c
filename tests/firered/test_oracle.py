import random

import pytest
from firered.memory import LAB, LOADING, MART, PARCEL, PARCEL_IDS, Memory
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.games.firered.files import Function as F

u32 = st.integers(0, 2**32 - 1)


def reached(memory):
    console = memory.console(settle="fixed")
    console.press("WAIT")
    return console.reached


def finished():
    memory = Memory()
    memory.finish_mission()
    return memory


def test_a_finished_game_scores_everything():
    assert reached(finished()) == PARCEL_IDS


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda m: m.recap(2), id="recap"),
        pytest.param(lambda m: m.recap(3), id="recap's last scene"),
        pytest.param(lambda m: m.callback(F.TITLE), id="title screen"),
        pytest.param(lambda m: m.callback(F.MAIN_MENU), id="main menu"),
        pytest.param(lambda m: m.callback(F.NEW_GAME_SCENE), id="new game over a save"),
        pytest.param(lambda m: m.callback(LOADING), id="blocks moving"),
        pytest.param(lambda m: m.callback(F.FIELD.value[1]), id="another revision"),
        pytest.param(lambda m: m.put(0x03005008, "I", m.block1 + 4), id="one pointer moved"),
        pytest.param(lambda m: m.put(0x03005008, "II", 0, 0), id="null pointers"),
        pytest.param(lambda m: m.point_blocks(0x80), id="pointers too far"),
    ],
)
def test_untrusted_states_score_nothing_and_read_null(spoil):
    memory = finished()
    spoil(memory)
    assert reached(memory) == []
    assert memory.oracle().read().model_dump(exclude_defaults=True) == {}
    assert not memory.oracle().awaits_input()


def test_the_recaps_emptied_bag_is_no_delivery():
    memory = Memory()
    memory.set_var(LAB, 5)
    memory.recap(2)
    console = memory.console(settle="fixed")
    console.press("B")
    memory.set_bag({PARCEL: 1})
    memory.recap(1)  # recording, as in normal play
    console.press("WAIT")
    assert console.reached == ["rival_battle"]
    memory.set_bag({})
    console.press("A")
    assert console.reached == ["rival_battle", "parcel_delivered"]


def test_a_lost_rival_battle_counts_only_as_a_battle_and_only_once_over():
    memory = Memory()
    memory.place((4, 3), 7, 8)
    memory.set_var(LAB, 3)
    memory.outcome(1)  # stale
    console = memory.console(settle="fixed")
    memory.in_battle(True)
    for callback, outcome in ((LOADING, 1), (F.BATTLE, 0), (F.BAG, 0), (F.BATTLE, 2)):
        memory.callback(callback)
        memory.outcome(outcome)
        reading = console.press("A").reading
        assert (reading.battles, reading.battle_result) == (0, None)
    memory.in_battle(False)
    memory.callback(F.FIELD)
    assert (console.press("A").reading.battle_result, console.reached) == ("lost", [])
    memory.set_var(LAB, 4)
    memory.set_flag(0x258)
    reading = console.press("A").reading
    assert (reading.battles, reading.battle_result) == (1, "lost")
    assert console.reached == ["rival_battle"]


def test_a_whiteout_with_the_parcel_scores_nothing_more():
    memory = Memory()
    memory.set_var(LAB, 5)
    memory.set_var(MART, 1)
    memory.set_bag({PARCEL: 1})
    memory.place((3, 19), 12, 20)
    console = memory.console(settle="fixed")
    console.press("DOWN")
    assert console.reached == ["rival_battle", "parcel_received"]
    memory.callback(LOADING)
    memory.set_bag({})  # between the pointers' move and the copy
    assert console.press("A").reached == []
    memory.set_bag({PARCEL: 1})
    memory.place((4, 0), 8, 5)
    memory.callback(F.FIELD)
    assert console.press("A").reached == []


def test_near_misses_score_nothing():
    memory = Memory()
    memory.place((4, 3), 6, 12)  # the lab can be entered early
    memory.set_flag(0x828)  # set just before the party grows
    assert reached(memory) == []
    memory.place((3, 20), 9, 70)  # Route 2, not Pewter City
    console = memory.console(scenario="first-badge")
    assert console.holding() == ["route_2"]


def locked(memory):
    memory.lock(True)


def battle(memory):
    memory.in_battle(True)
    memory.callback(F.BATTLE)


def text(memory):
    memory.lock(True)
    memory.message_box(True)


def start_menu(memory):
    memory.lock(True, script=False)
    memory.task(F.START_MENU)
    memory.start_menu()


def saving(save_step):
    return [start_menu, lambda m: m.start_menu(0x0806F5DD, save_step)]  # StartCB_Save2


def shop_text(state):
    return [lambda m: m.callback(F.BUY), lambda m: m.printer(2, True, state)]


@pytest.mark.parametrize("revision", range(4))
def test_screens(revision):
    cases = [
        ("overworld", True, []),
        ("overworld", True, [lambda m: m.printer(0, True, 2)]),  # stale, from a closed sign
        ("overworld", True, [lambda m: m.await_button(True)]),  # stale: the script is off
        ("overworld", True, [lambda m: m.task(F.START_MENU, active=False)]),
        ("overworld", False, [lambda m: m.fade(True)]),
        ("overworld", False, [lambda m: m.put(0x0203707A, "B", 2)]),
        ("overworld", False, [lambda m: m.put(0x0203707B, "B", 1)]),
        ("overworld", False, [lambda m: m.put(0x0203707E, "B", 1)]),
        ("unknown", None, [lambda m: m.put(0x0203F177, "B", 1)]),  # help
        ("unknown", None, [locked]),
        ("unknown", None, [locked, lambda m: m.await_button(False)]),
        ("dialog", True, [locked, lambda m: m.await_button(True)]),
        ("dialog", True, [locked, lambda m: m.task(F.YES_NO)]),
        *[("dialog", n in (1, 2, 3), [text, lambda m, n=n: m.printer(0, 1, n)]) for n in range(7)],
        ("dialog", False, [lambda m: m.task(F.WHITEOUT_TEXT, data1=1)]),
        ("dialog", False, [lambda m: m.task(F.WHITEOUT_TEXT, data1=-1)]),
        (
            "dialog",
            True,
            [lambda m: m.task(F.WHITEOUT_TEXT, data1=1), lambda m: m.printer(1, 1, 2)],
        ),
        ("menu", True, [start_menu]),
        ("menu", True, [start_menu, lambda m: m.printer(0, True, 0)]),  # stale, from a sign
        ("menu", True, saving(F.ASK_TO_SAVE)),
        ("menu", True, saving(F.ASK_TO_OVERWRITE)),
        ("menu", False, saving(0x0806F955)),  # SaveDialogCB_DoSave
        *[("menu", state in (1, 2, 3), shop_text(state)) for state in range(7)],
        ("menu", True, [locked, lambda m: m.task(F.SHOP_MENU)]),
        ("menu", False, [start_menu, lambda m: m.fade(True)]),
        ("menu", True, [lambda m: m.callback(F.PARTY)]),
        ("menu", True, [battle, lambda m: m.callback(F.BAG)]),
        ("menu", False, [lambda m: m.callback(F.SUMMARY), lambda m: m.fade(True)]),
        ("battle", False, [battle]),
        ("battle", False, [battle, lambda m: m.printer(0, True, 0)]),
        ("battle", True, [battle, lambda m: m.printer(0, True, 2)]),
        ("battle", True, [battle, lambda m: m.printer(24, True, 3)]),
        ("battle", True, [battle, lambda m: m.put(0x02023FE2, "B", 8)]),
        ("battle", True, [battle, lambda m: m.point(0x03004FE0, F.CHOOSE_MOVE)]),
        ("battle", True, [battle, lambda m: m.point(0x03004FE0, F.LAB_CHOOSE_ACTION)]),
    ]
    for number, (screen, awaits, changes) in enumerate(cases):
        memory = Memory(revision)
        for change in changes:
            change(memory)
        reading = memory.oracle().read()
        assert (number, reading.screen, reading.awaits_input) == (number, screen, awaits)
        assert memory.oracle().awaits_input() is bool(awaits)


@pytest.mark.parametrize("callback", [F.BATTLE, F.BAG, F.NAMING])
def test_battles_and_menus_show_place_and_party_but_do_not_score(callback):
    memory = finished()
    memory.callback(callback)
    reading = memory.oracle().read()
    assert (reading.map, reading.party_species, reading.bag) == ((3, 0), [1], [])
    assert reached(memory) == []


def test_naming_the_player_comes_before_any_place():
    memory = finished()
    memory.point(0x030030F0, 0)
    memory.callback(F.NAMING)
    assert (memory.oracle().read().screen, memory.oracle().read().map) == ("menu", None)


def test_a_lessons_bag_is_not_the_players():
    in_battle = finished()
    in_bag = finished()
    battle(in_battle)
    in_battle.put(0x02022B4C, "I", 0x204)
    in_bag.callback(F.BAG)
    in_bag.put(0x0203ACFC + 4, "B", 10)
    for memory in (in_battle, in_bag):
        reading = memory.oracle().read()
        assert (reading.map, reading.bag, reading.party_species) == ((3, 0), None, None)


@given(st.lists(st.integers(1, 411), max_size=6), u32, u32, st.integers(0, 47))
def test_any_party_decrypts_and_a_changed_byte_is_caught(species, personality, trainer, byte):
    memory = Memory()
    memory.set_party(species, personality, trainer)
    assert memory.oracle().read().party_species == species
    memory.put(0x020242A4 + byte, "B", memory.ram.u8(0x020242A4 + byte) ^ 1)
    assert memory.oracle().read().party_species == (None if species else [])


@given(u32, st.sampled_from(list(F)), st.sampled_from(list(F)), st.booleans(), st.booleans())
def test_no_ram_makes_it_raise(seed, callback, task, in_place, in_play):
    memory = Memory(seed % 4)
    noise = random.Random(seed)
    memory.ram.write(0x02000000, noise.randbytes(0x40000))
    memory.ram.write(0x03000000, noise.randbytes(0x8000))
    memory.callback(F.FIELD if seed % 3 == 0 else callback)
    memory.task(task, data1=noise.randrange(-99, 99))
    if in_place:
        memory.point_blocks(noise.randrange(0, 0x80, 4))
    if in_play:
        memory.recap(0)
        memory.put(0x0203F177, "B", 0)
        memory.put(0x02024029, "B", noise.randrange(8))
    console = memory.console(scenario="first-badge", settle_cap=8)
    action = console.press("A")
    assert in_place or (action.reading.map is None and not action.reached)
    assert console.oracle.diagnostic()
