import pytest
from firered.memory import LAB, PARCEL_IDS
from firered.stand_in import OAKS, PALLET, ROUTE, SHOP, VIRIDIAN, StandIn

from parcelrun.errors import CheckFailed
from parcelrun.games.firered.game import FireRed
from parcelrun.manifest.study import Environment

WON = 1
LOST = 2
RAN = 4


def walk(machine, **settings):
    console = machine.console(**settings)
    assert FireRed().walk(console, Environment(game="firered", **settings))
    assert console.reached == PARCEL_IDS
    return console.oracle.read()


def failure(machine, **settings):
    with pytest.raises(CheckFailed) as caught:
        walk(machine, **settings)
    return caught.value


@pytest.mark.parametrize(
    ("revision", "starter", "species"),
    [(0, None, 1), (1, "Squirtle", 7), (2, "charmander", 4), (3, "Bulbasaur", 1)],
)
def test_from_power_on_to_the_pokedex(revision, starter, species):
    machine = StandIn(revision, "blank", wild={3: RAN, 30: RAN, 80: RAN})
    FireRed().boot(machine, machine.rom, from_save=False)
    machine.hold("WAIT", 85 * revision)
    reading = walk(machine, starter=starter)
    assert (reading.party_species, reading.bag) == ([species], [])
    assert (reading.battles, reading.battle_result) == (4, "ran")


@pytest.mark.parametrize(
    "timing",
    [
        {"settle": "fixed"},
        {"settle": "still"},
        {"settle": "fixed", "hold_frames": 1, "release_frames": 1},
        {"hold_frames": 16, "release_frames": 2},
        {"hold_frames": 6, "settle_cap": 0},
    ],
)
def test_other_timings(timing):
    assert walk(StandIn(wild={10: RAN}), **timing).battles == 2


def test_a_lost_rival_battle_and_a_whiteout_each_way():
    machine = StandIn(wild={5: LOST, 80: LOST})
    machine.rival_outcome = LOST
    reading = walk(machine)
    assert (reading.battles, reading.battle_result) == (3, "lost")


def test_a_person_in_the_way_and_missed_presses():
    machine = StandIn(deaf_every=5)
    machine.people[PALLET, (9, 8)] = 4000
    walk(machine)
    assert machine.seen.count(("bump", PALLET, (9, 8))) > 20


@pytest.mark.parametrize(
    ("screen", "step"),
    [
        ((0, (4, 1)), "leaving the bedroom"),
        ((0, (4, 0)), "leaving the house"),
        ((0, PALLET), "meeting Oak"),
        ((2, OAKS), "taking the starter"),
        ((3, OAKS), "meeting the rival"),
        ("lab battle", "fighting the rival"),
        ((4, OAKS), "leaving the lab"),
        ((4, PALLET), "leaving Pallet Town"),
        ((4, ROUTE), "going north on Route 1"),
        ("wild battle", "running from a wild battle"),
        ((4, VIRIDIAN), "fetching the parcel"),
        ((5, SHOP), "leaving the Mart"),
        ((5, VIRIDIAN), "leaving Viridian City"),
        ((5, ROUTE), "going south on Route 1"),
        ((5, PALLET), "returning to the lab"),
        ((5, OAKS), "delivering the parcel"),
    ],
)
def test_each_stuck_step_is_named(screen, step):
    error = failure(StandIn(wild={2: RAN}, hangs_at=screen), release_frames=4)
    assert f"stuck while {step}:" in str(error)
    assert error.diagnostic["step"] == step


def test_the_diagnostic_says_where():
    machine = StandIn()
    machine.people[(4, 1), (8, 6)] = float("inf")
    diagnostic = failure(machine, release_frames=4).diagnostic
    assert diagnostic["place"] == [4, 1, 7, 6]
    assert diagnostic["recent_presses"] == ["RIGHT"] * 30


def test_off_the_route():
    machine = StandIn()
    machine.place((4, 1), 2, 3)
    assert "tile (2, 3) of map (4, 1) is off its route" in str(failure(machine))


def test_a_party_that_reads_wrong():
    machine = StandIn()
    machine.set_var(LAB, 3)
    machine.set_party([25])
    assert "the party is [25], not [1]" in str(failure(machine))


def test_a_milestone_that_never_fires():
    machine = StandIn()
    machine.set_flag = lambda flag: flag == 0x829 or StandIn.set_flag(machine, flag)
    assert "the mission is over, but pokedex never fired" in str(failure(machine))


@pytest.mark.parametrize("settings", [{"scenario": "first-badge"}, {"hold_frames": 17}])
def test_without_a_route_nothing_is_pressed(settings):
    machine = StandIn()
    assert not FireRed().walk(machine.console(**settings), Environment(game="firered", **settings))
    assert machine.frames == 0
