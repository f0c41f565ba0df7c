import pytest
from firered.stand_in import ROUTE, StandIn
from support.walks import avoidable, detours_of

from parcelrun.games.console import Console
from parcelrun.games.firered.game import FireRed
from parcelrun.manifest.study import Environment

RAN = 4


class Logged(Console):
    """Keeps its presses, and paces to and fro this many times at the first step up Route 1."""

    paces = 0

    def press(self, button):
        before = self.oracle.read()
        self.actions.append(super().press(button))
        if self.paces and button == "UP" and before.map == self.actions[-1].reading.map == ROUTE:
            self.actions += map(super().press, ["DOWN", "UP"] * self.paces)
            self.paces = 0
        return self.actions[-1]


def walked(machine, paces=0, **settings):
    console = machine.console(Logged, **settings)
    console.actions, console.paces = [], paces
    start = console.oracle.read()
    assert FireRed().walk(console, Environment(game="firered", **settings))
    return start, console.actions


@pytest.mark.parametrize("starter", ["Bulbasaur", "Squirtle", "Charmander"])
def test_the_walker_makes_no_detour(starter):
    assert detours_of(*walked(StandIn(wild={3: RAN, 30: RAN}), starter=starter)) == []


def test_a_planted_loop_is_counted_but_for_the_step_that_was_new():
    # The first DOWN shows the way back. Of the seven presses after it, one is needed.
    assert avoidable(*walked(StandIn(), paces=4)) == 6
